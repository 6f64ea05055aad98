"""Holding the values given for a flow's parameters against their declarations."""

import json
import math
import re
from collections.abc import Mapping

from pydantic import JsonValue
from pydantic_core import to_json

from farm import limits
from farm.errors import FarmError
from farm.flows.model import Flow, Param
from farm.flows.problems import printable, quoted, shortened
from farm.flows.spelling import Speller

TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_LARGE = f"pass the limit of {limits.PARAMS_BYTES // limits.MIB} MiB; keep large data in a file, and pass its path"


class BadParams(FarmError):
    pass


def fits(param: Param, value: JsonValue) -> bool:
    return type(value) in TYPES[param.type]


def with_defaults(flow: Flow, given: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    return {name: given.get(name, param.default) for name, param in flow.params.items()}


def declared(flow: Flow, name: str) -> Param:
    if name not in flow.params:
        known = f"; it takes {shortened(', '.join(flow.params), 500) or 'none'}"
        advice = Speller(flow.params).hint(name) or known
        raise BadParams(printable(f"the flow {quoted(flow.name)} has no parameter {quoted(name)}{advice}"))
    return flow.params[name]


def refusal(flow: Flow, name: str, cause: str) -> BadParams:
    return BadParams(printable(f"the parameter {quoted(name)} of the flow {quoted(flow.name)} {cause}"))


def check_params(flow: Flow, given: Mapping[str, JsonValue], remedy: str = "") -> None:
    """`remedy` says how to give a value, with NAME for the parameter's name."""
    for name, value in given.items():
        param = declared(flow, name)
        if cause := objection_to_value(value):
            raise refusal(flow, name, cause)
        if not fits(param, value):
            shown = shortened(json.dumps(value, ensure_ascii=False), 60)
            raise refusal(flow, name, f"must be of type {param.type}, not {shown}")
    if len(to_json(given)) > limits.PARAMS_BYTES:
        raise BadParams(printable(f"the parameters of the flow {quoted(flow.name)} together {_TOO_LARGE}"))
    if missing := [name for name, value in with_defaults(flow, given).items() if value is None]:
        about = {name: shortened(" ".join(flow.params[name].description.split())) for name in missing}
        described = shortened(", ".join(f"{name} ({text})" if text else name for name, text in about.items()), 1000)
        advice = f"; {remedy.replace('NAME', missing[0])}" if remedy else ""
        raise BadParams(printable(f"the flow {quoted(flow.name)} needs a value for {described}{advice}"))


def objection_to_value(value: object) -> str | None:
    """Why the journal or an expression could not hold it. It stops at a limit, even in a list that holds itself."""
    size, waiting = 0, [(value, 0)]
    while waiting:
        part, depth = waiting.pop()
        size += 1 + (len(part) if isinstance(part, str | list | tuple | Mapping) else 0)
        if size > limits.PARAMS_BYTES:
            return f"would {_TOO_LARGE}"
        if not isinstance(part, list | tuple | Mapping):
            if cause := _objection_to_scalar(part):
                return cause
        elif depth == limits.NESTING:
            return f"is nested deeper than the limit of {limits.NESTING} levels"
        elif isinstance(part, Mapping) and not all(isinstance(key, str) for key in part):
            return "has a key that is not text"
        else:
            waiting += ((it, depth + 1) for it in ((*part, *part.values()) if isinstance(part, Mapping) else part))
    return None


def _objection_to_scalar(value: object) -> str | None:
    match value:
        case str() if "\0" in value:
            return "must not hold a NUL character"
        case str() if not value.isascii() and _SURROGATE.search(value):
            return "holds text that is not valid UTF-8"
        case float() if not math.isfinite(value):
            return f"holds {value}, which is not a number that JSON can hold"
        case int() if not -(2**63) <= value < 2**63:
            return "holds a whole number that does not fit in 64 bits; pass it as text"
        case str() | float() | int() | None:
            return None
    return f"holds a {type(value).__name__}, which JSON cannot hold; pass text, a number, a boolean, a list or a dict"
