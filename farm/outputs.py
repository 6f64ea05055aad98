"""Steps' outputs as JSON: their text, and the parts that paths select."""

import json

from pydantic import JsonValue

from farm.flows.model import ValuePath


class NoSuchPath(Exception):
    """Its text is the path."""


def compact(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def select(value: JsonValue, path: ValuePath) -> JsonValue:
    for part in path:
        if isinstance(value, dict) and isinstance(part, str) and part in value:  # noqa: SIM114
            value = value[part]
        elif isinstance(value, list) and isinstance(part, int) and 0 <= part < len(value):
            value = value[part]
        else:
            raise NoSuchPath(compact(list(path)))
    return value
