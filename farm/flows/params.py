"""Holding the values given for a flow's parameters against their declarations."""

import json
from collections.abc import Mapping

from pydantic import JsonValue

from farm.errors import FarmError
from farm.flows.model import Flow, Param
from farm.flows.problems import quoted
from farm.flows.spelling import Speller

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


class BadParams(FarmError):
    pass


def fits(param: Param, value: JsonValue) -> bool:
    return type(value) in _TYPES[param.type]


def with_defaults(flow: Flow, given: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    return {name: given.get(name, param.default) for name, param in flow.params.items()}


def check_params(flow: Flow, given: Mapping[str, JsonValue]) -> None:
    whose = f"the flow {quoted(flow.name)}"
    for name, value in given.items():
        if name not in flow.params:
            known = f"; it takes {', '.join(flow.params)}" if flow.params else "; it takes none"
            raise BadParams(f"{whose} has no parameter {quoted(name)}{Speller(flow.params).hint(name) or known}")
        if not fits(param := flow.params[name], value):
            shown = json.dumps(value, ensure_ascii=False)[:60]
            raise BadParams(f"the parameter {quoted(name)} of {whose} must be of type {param.type}, not {shown}")
    if missing := [name for name, value in with_defaults(flow, given).items() if value is None]:
        described = (name + (f" ({about})" if (about := flow.params[name].description) else "") for name in missing)
        raise BadParams(f"{whose} needs a value for {', '.join(described)}")
