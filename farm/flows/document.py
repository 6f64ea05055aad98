"""A YAML or JSON file as a tree in which every value knows its place and how it was typed.

The tree is built from the parser's events, so that the limits stop a file before it is expanded or recursed into.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from farm.core import limits
from farm.core.text import quoted, shortened
from farm.flows.expressions.templates import OPENING
from farm.flows.problems import INVALID_SPEC, Place, Problems
from farm.flows.size import TOO_MANY_STEPS, excess, too_large, where_too_large

_REMEMBERED_BYTES = 2048
_NEARBY_CHARACTERS = 400
_ADVICE_BY_NEARBY_TEXT = {
    "[\x85\xa0\u200b\u2028\u2029]": "there is an invisible character ({}) here or in the text just above; retype it",
    "^```": "remove the Markdown fence around the file",
    r"\$\{\{.?\Z": "put quotes around text with ${{{{ }}}} in it, if it stands in [brackets] or {{braces}}",
    r"(- |[\[,] ?)(\*|\[[0-9a-fA-F]*:[0-9a-fA-F:]+\]).{0,3}\Z": 'put quotes around text that starts with "*" or "["',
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

MERGE_KEY = "<<"

# The core schema of YAML 1.2, in which `no`, `on`, `1:30` and dates are text.
_WORDS: dict[str, bool | float | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{sign + word: math.inf for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,300})|(?P<prefixed>0o[0-7]{1,300}|0x[0-9a-fA-F]{1,200})"
    r"|(?P<float>[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?)"
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_TEXT_TAG = "tag:yaml.org,2002:str"
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}


@dataclass
class _Unreadable(Exception):
    """Nothing after this place can be judged."""

    place: Place
    message: str


def _parse_events(data: bytes, file: str) -> Iterator[Any]:
    if len(data) <= _REMEMBERED_BYTES:
        with suppress(_Unreadable):  # read again below, so that what precedes the mistake is judged too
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
        raise _Unreadable(Place(file, mark.line + 1, mark.column + 1), message) from None
    except ReaderError as error:
        if error.encoding == "unicode":
            before = data.decode(yaml.reader.encoding or "utf-8", "replace")[: error.position]
            message = f"the control character U+{error.character:04X} is not allowed; save the file as UTF-8 text"
        else:
            before = data[: error.position].decode(error.encoding, "replace")
            message = f"the byte 0x{error.character:02X} is not valid {error.encoding.upper()}; save the file as UTF-8"
        raise _Unreadable(Place(file, before.count("\n") + 1, len(before) - before.rfind("\n")), message) from None
    except (AssertionError, OverflowError, ValueError):
        # How the parser meets `%YAML 1.9` and an escape beyond Unicode.
        raise _Unreadable(Place(file, line), "not valid YAML: a directive or an escape is out of range") from None


def _advice(complaint: str, mark: Any) -> str | None:
    before = mark.buffer[max(mark.pointer - _NEARBY_CHARACTERS, 0) : mark.pointer]
    *above, line = before.split("\n")
    last_above = next((it for it in reversed(above) if it.strip(" \t\r")), "")
    nearby = f"{last_above}\n{line}" + mark.buffer[mark.pointer : mark.pointer + len("```")]
    for pattern, advice in _ADVICE_BY_NEARBY_TEXT.items():
        if found := re.search(pattern, nearby, re.MULTILINE):
            return advice.format(f"U+{ord(found[0][0]):04X}")
    return next((advice for words, advice in _ADVICE_BY_COMPLAINT.items() if words in complaint), None)


@dataclass(slots=True, eq=False)
class Node(Place):
    value: Any = None  # a scalar, list[Node] or dict[str, Node]
    text: str = ""  # a scalar as it was typed
    keys: "dict[str, Node] | None" = None
    source: str = ""  # of a text with templates: as it stands in the file, so that each can be pointed at
    # With aliases written out:
    values: int = 1
    characters: int = 0
    depth: int = 0

    @property
    def entries(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> "list[Node]":
        return self.value if isinstance(self.value, list) else []

    def key(self, name: str) -> "Node":
        """Where the key itself stands."""
        return (self.keys or {})[name]

    def describe(self) -> str:
        match self.value:
            case None:
                return self.text or "empty"
            case dict():
                return "a map"
            case list():
                return "a list"
            case str():
                return f"the text {quoted(self.text)}"
            case bool():
                return f"the boolean {self.text}"
        return f"the number {self.text[:40]}"


@dataclass
class Document:
    root: Node
    merging: list[Node]  # the maps that hold a `<<`, each after those it may draw on

    def merge(self, problems: Problems) -> None:
        for node in self.merging:
            merged = node.entries.pop(MERGE_KEY)
            for source in merged.items or [merged]:
                if source.keys is None or node.keys is None:
                    problems.error(source, f'"<<" merges a map or a list of maps, not {source.describe()}')
                    continue
                for name, value in source.entries.items():
                    node.entries.setdefault(name, value)
                    node.keys.setdefault(name, source.keys[name])


def read_document(path: Path, problems: Problems, code: str = INVALID_SPEC) -> Document | None:
    """Returns None, having reported why, for a file that cannot be made into a tree."""
    whole = Place(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(limits.FLOW_FILE_BYTES + 1)
    except OSError as error:
        cause = f"cannot read the file: {error.strerror}"
        problems.error(whole, cause, "input_unreadable" if code == INVALID_SPEC else code)
        return None
    if len(data) > limits.FLOW_FILE_BYTES:
        problems.error(whole, f"the file is larger than the limit of {limits.FLOW_FILE_BYTES // limits.MIB} MiB", code)
        return None
    if found := where_too_large(data):
        problems.error(Place(whole.file, *found[:2]), found[2], code)
        return None
    try:
        return _Builder(whole.file, problems, code).build(_parse_events(data, whole.file))
    except _Unreadable as error:
        problems.error(error.place, error.message, code)
        return None


def node_of(value: Any) -> Node:
    """JSON data that came from no file, so that shapes can judge it too."""
    if isinstance(value, dict):
        keys = {key: node_of(key) for key in value}
        return Node("", value={key: node_of(it) for key, it in value.items()}, keys=keys)
    if isinstance(value, list):
        return Node("", value=[node_of(it) for it in value])
    return Node("", value=value, text=value if isinstance(value, str) else json.dumps(value))


def _plain_value(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return float(text) if number["float"] else int(text, 10 if number["decimal"] else 0)
    return text


class _Builder:
    def __init__(self, file: str, problems: Problems, code: str) -> None:
        self._file, self._problems, self._code = file, problems, code
        self._anchors: dict[str, Node] = {}
        self._merging: list[Node] = []
        self._values = self._characters = 0
        self._has_aliases = False

    def build(self, stream: Iterator[Any]) -> Document:
        root = None
        for event in stream:
            if isinstance(event, events.NodeEvent):
                node = self._node(event, stream, depth=0)
                if node.value is None:
                    continue
                if root is not None:
                    raise _Unreadable(node, 'a second YAML document starts here; remove the "---" or split the file')
                root = node
        if root is None:
            raise _Unreadable(Place(self._file, 1, 1), "the file is empty")
        return Document(root, self._merging)

    def _node(self, event: Any, stream: Iterator[Any], depth: int, is_steps: bool = False) -> Node:
        node = Node(self._file, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, node, depth)
        if event.tag is not None and event.tag not in _CORE_TAGS:
            message = f'YAML reads {quoted(event.tag)} as a tag; put quotes around text that starts with "!"'
            self._problems.error(node, message, self._code)
        if isinstance(event, events.ScalarEvent):
            self._fill_scalar(node, event)
        elif depth >= limits.NESTING:
            self._too_deep(node)
        elif isinstance(event, events.SequenceStartEvent):
            self._fill_list(node, stream, depth, is_steps)
        else:
            self._fill_map(node, stream, depth)
        self._count(node, 1, len(node.text))
        if event.anchor is not None:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, place: Place, depth: int) -> Node:
        if (node := self._anchors.get(anchor)) is None:
            message = f'{quoted("*" + anchor)} names no anchor that ends above it; quote text that starts with "*"'
            raise _Unreadable(place, message)
        if depth + node.depth > limits.NESTING:
            self._too_deep(place)
        self._has_aliases = True
        self._count(place, node.values, node.characters)
        return node

    def _fill_scalar(self, node: Node, event: Any) -> None:
        text = event.value
        if not text.isascii() and _SURROGATE.search(text):
            # JSON writes a character beyond U+FFFF as two escapes.
            text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            if text.count("\ufffd") > event.value.count("\ufffd"):
                self._problems.error(node, "this text holds a lone surrogate (\\ud800 to \\udfff)", self._code)
        is_text = event.tag == _TEXT_TAG or (event.tag is None and event.style is not None)
        node.text, node.characters = text, len(text)
        node.value = text if is_text else _plain_value(text)
        if OPENING in text:
            node.source = event.start_mark.buffer[event.start_mark.pointer : event.end_mark.pointer]

    def _fill_list(self, node: Node, stream: Iterator[Any], depth: int, is_steps: bool) -> None:
        node.value, node.depth = [], 1
        while not isinstance(event := next(stream), events.SequenceEndEvent):
            item = self._child(node, event, stream, depth)
            if is_steps and len(node.value) == limits.STEPS:
                raise _Unreadable(item, TOO_MANY_STEPS)
            node.value.append(item)

    def _fill_map(self, node: Node, stream: Iterator[Any], depth: int) -> None:
        node.value, node.keys, node.depth = {}, {}, 1
        while not isinstance(event := next(stream), events.MappingEndEvent):
            key = self._child(node, event, stream, depth)
            value = self._child(node, next(stream), stream, depth, is_steps=depth == 0 and key.text == "steps")
            if isinstance(key.value, dict | list):
                message = f'a key must be text, not {key.describe()}; put quotes around text that starts with "{{"'
                self._problems.error(key, message, self._code)
            elif first := node.keys.get(key.text):
                message = f"the key {quoted(key.text)} on line {key.line} repeats the one on line {first.line}"
                self._problems.error(key, message, self._code)
            else:
                node.keys[key.text], node.value[key.text] = key, value
        if MERGE_KEY in node.keys:
            self._merging.append(node)

    def _child(self, parent: Node, event: Any, stream: Iterator[Any], depth: int, is_steps: bool = False) -> Node:
        child = self._node(event, stream, depth + 1, is_steps)
        parent.values += child.values
        parent.characters += child.characters
        parent.depth = max(parent.depth, child.depth + 1)
        return child

    def _count(self, place: Place, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if limit := excess(self._values, self._characters):
            raise _Unreadable(place, too_large(limit, has_aliases=self._has_aliases))

    def _too_deep(self, place: Place) -> NoReturn:
        raise _Unreadable(place, f"the nesting is deeper than the limit of {limits.NESTING} levels")
