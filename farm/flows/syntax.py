"""The YAML parser's events, and its complaints with a likely cause added."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from farm.flows.problems import Place, shortened

_REMEMBERED_BYTES = 2048
_NEARBY_CHARACTERS = 400
_ADVICE_BY_NEARBY_TEXT = {
    "[\x85\xa0\u200b\u2028\u2029]": "there is an invisible character ({}) here or in the text just above; retype it",
    "^```": "remove the Markdown fence around the file",
    r"\$\{\{.?\Z": "put quotes around text with ${{{{ }}}} in it, if it stands in [brackets] or {{braces}}",
    r"^\s*//": 'a comment starts with "#", not "//"',
}
_ADVICE_BY_COMPLAINT = {
    "mapping values are not allowed": 'check the indentation, and put quotes around text that holds ": "',
    "'\\t'": "use spaces, not tabs, outside quotes",
    "cannot start any token": "put quotes around this text",
    "unknown escape character": "use single quotes around text with backslashes",
    "<block end>": "check the indentation and the quotes",
    "end of stream": "a quote or bracket is not closed",
}


@dataclass
class Unreadable(Exception):
    """Nothing after this place can be judged."""

    place: Place
    message: str


def parse_events(data: bytes, file: str) -> Iterator[Any]:
    if len(data) <= _REMEMBERED_BYTES:
        with suppress(Unreadable):  # read again below, so that what precedes the mistake is judged too
            return iter(_remembered_events(data))
    return _events(data, file)


@lru_cache(maxsize=32)
def _remembered_events(data: bytes) -> tuple[Any, ...]:
    """Programs submit the same small flow over and over, and parsing is most of what that costs them."""
    return tuple(_events(data, ""))


def _events(data: bytes, file: str) -> Iterator[Any]:
    yaml = YAML(typ="safe", pure=True)  # the C parser follows YAML 1.1, and flows are written in 1.2
    line = 1
    try:
        for event in yaml.parse(data):
            line = event.end_mark.line + 1
            yield event
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        message = f"not valid YAML: {shortened(str(error.problem))}"
        if error.context and error.context_mark:
            message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
        if advice := _advice(str(error.problem), mark):
            message += f"; {advice}"
        raise Unreadable(Place(file, mark.line + 1, mark.column + 1), message) from None
    except ReaderError as error:
        if error.encoding == "unicode":
            before = data.decode(yaml.reader.encoding or "utf-8", "replace")[: error.position]
            message = f"the control character U+{error.character:04X} is not allowed; save the file as UTF-8 text"
        else:
            before = data[: error.position].decode(error.encoding, "replace")
            message = f"the byte 0x{error.character:02X} is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise Unreadable(Place(file, before.count("\n") + 1, len(before) - before.rfind("\n")), message) from None
    except (AssertionError, OverflowError, ValueError):
        # How the parser meets `%YAML 1.9` and an escape beyond Unicode.
        raise Unreadable(Place(file, line), "not valid YAML: a directive or an escape is out of range") from None


def _advice(complaint: str, mark: Any) -> str | None:
    before = mark.buffer[max(mark.pointer - _NEARBY_CHARACTERS, 0) : mark.pointer]
    *above, line = before.split("\n")
    last_above = next((it for it in reversed(above) if it.strip(" \t\r")), "")
    nearby = f"{last_above}\n{line}" + mark.buffer[mark.pointer : mark.pointer + len("```")]
    for pattern, advice in _ADVICE_BY_NEARBY_TEXT.items():
        if found := re.search(pattern, nearby, re.MULTILINE):
            return advice.format(f"U+{ord(found[0][0]):04X}")
    return next((advice for words, advice in _ADVICE_BY_COMPLAINT.items() if words in complaint), None)
