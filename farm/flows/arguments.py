"""The values that a person gives for a flow's parameters: `-p NAME=VALUE` texts, or Python's own values."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import JsonValue

from farm import limits
from farm.flows.model import Flow
from farm.flows.params import BadParams, check_params, declared, fits, objection_to_value, refusal
from farm.flows.problems import printable, quoted

Given = Mapping[str, object] | Collection[str]

_EXAMPLES = {"integer": "3", "number": "0.5", "boolean": "true", "array": '["a", "b"]', "object": '{"key": "value"}'}
_WHOLE_NUMBER = re.compile("[-+]?[0-9]{1,100}")
_NUMBER = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


class _RepeatedKey(Exception):
    pass


def values_for(flow: Flow, given: Given) -> dict[str, JsonValue]:
    """All that the flow needs, or `BadParams`."""
    if isinstance(given, Mapping):
        values, remedy = _from_python(flow, given), 'give it with params={"NAME": ...}'
    else:
        values, remedy = from_texts(flow, given), "give it with -p NAME=VALUE"
    check_params(flow, values, remedy)
    return values


def from_texts(flow: Flow, texts: Iterable[str]) -> dict[str, JsonValue]:
    values: dict[str, JsonValue] = {}
    for name, equals, text in (argument.partition("=") for argument in texts):
        if not equals:
            raise BadParams(printable(f'-p takes NAME=VALUE, and {quoted(name)} has no "="'))
        kind = declared(flow, name).type
        if name in values:
            remedy = f"; give a list as JSON: -p '{name}={_EXAMPLES[kind]}'" if kind == "array" else "; keep one"
            raise refusal(flow, name, f"is given twice{remedy}")
        values[name] = text if kind == "string" else _parsed(flow, name, text)
        if cause := objection_to_value(values[name]):
            raise refusal(flow, name, cause)
    return values


def _parsed(flow: Flow, name: str, text: str) -> JsonValue:
    param, word, detail = flow.params[name], text.strip(), ""
    value: JsonValue = {"true": True, "false": False}.get(word.lower())
    if _NUMBER.fullmatch(word):
        value = int(word) if _WHOLE_NUMBER.fullmatch(word) else float(word)
    elif word.startswith(("[", "{")):
        try:
            value = json.loads(word, object_pairs_hook=_without_repeats)
        except RecursionError:
            raise refusal(flow, name, f"is nested deeper than the limit of {limits.NESTING} levels") from None
        except _RepeatedKey as repeated:
            raise refusal(flow, name, f"has the key {quoted(str(repeated))} twice") from None
        except ValueError as error:
            detail = f", which is not JSON ({str(error).partition(';')[0]})"
    if not fits(param, value):
        example = f"{name}={_EXAMPLES[param.type]}"
        example = f"'{example}'" if " " in example else example
        raise refusal(
            flow, name, f"must be of type {param.type}, not {quoted(text)}{detail}; write it like -p {example}"
        )
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise _RepeatedKey(key)
        found[key] = value
    return found


def _from_python(flow: Flow, given: Mapping[str, object]) -> dict[str, JsonValue]:
    """Tuples become lists, other mappings dicts, and subclasses such as enums their plain values."""
    for name, value in given.items():
        declared(flow, str(name))
        if cause := objection_to_value(value):
            raise refusal(flow, name, cause)
    return {name: json.loads(json.dumps(value, default=dict)) for name, value in given.items()}
