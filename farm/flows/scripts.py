"""The structure of a shell script, as far as it decides whether a failure is noticed."""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

JUMPS = frozenset(("exit", "return", "break", "continue"))

_BLOCKS = frozenset(
    """program compound_statement subshell do_group if_statement elif_clause else_clause while_statement case_item
    command_substitution process_substitution""".split()  # noqa: SIM905
)
_CONDITION_ENDS = {"if_statement": "then", "elif_clause": "then", "while_statement": "do_group"}
# The grammar nests these otherwise than the shell does, so they are flattened and put together anew.
_FLATTENED = frozenset(("list", "pipeline", "negated_command", "redirected_statement", "heredoc_redirect"))
_NO_CODE = frozenset(("comment", "heredoc_body", "heredoc_end"))
_KEYWORD = re.compile(rb"!\s+(\{|if|for|while|until|case)\s")
# Valid shell that the grammar stumbles over, and text of the same length and structure that it can read.
_STAND_INS = {rb"<<<": b"<  ", rb"<>": b"< ", rb"(?<=[0-9])#(?=\$)": b"+", rb"(?<!\$)\$(?=\|)": b"_"}
_ON_ONE_LINE = frozenset(
    ("command", "declaration_command", "unset_command", "variable_assignments", "file_redirect", "redirected_statement")
)
_READINGS = 20
_SHELLS = frozenset(("sh", "bash", "dash", "ash", "ksh", "zsh"))


class Unreadable(Exception):
    def __init__(self, line: int) -> None:
        super().__init__(
            f"has a mistake near its line {line}, or syntax that farm cannot follow, so a failure under `!`, before "
            "`&&` or in a pipe could be missed. Mend it or, to run it as it is, begin it with #!/bin/bash -eo pipefail"
        )


@dataclass
class Pipeline:
    """`! a | b`, or a single command. Its places count bytes, and leave out the `!`."""

    start: int
    end: int
    negated: bool
    last_start: int = 0  # of its last command
    # The words of each; a compound one's kind, or its last jump.
    commands: list[list[str]] = field(default_factory=list)
    followed_by: str = ""  # `&&`, `||`, or `&` for the background


@dataclass
class Statement:
    """Pipelines that are joined by `&&` and `||`."""

    start: int
    line: int
    pipelines: list[Pipeline]
    is_condition: bool  # of an `if`, `while` or `until`
    is_last: bool  # of its block, and that is no loop's


def interpreter_of(script: str) -> list[str]:
    """The words of its `#!` line."""
    first = script.lstrip("\ufeff \t\r\n").partition("\n")[0]
    return first[2:].split() if first.startswith("#!") else []


def gets_checks(script: str, interpreter: list[str]) -> bool:
    """Under a `#!` line, that is bash with `pipefail`, which makes some pipes lie without them."""
    return any(word.rpartition("/")[2] == "bash" for word in interpreter) and "pipefail" in script


def needs_checks(script: str) -> bool:
    """Whether it may hold what `bash -eo pipefail` gets wrong. Most scripts do not, and are never parsed."""
    return bool(re.search(r"!\s|&&", script) or ("|" in script and re.search(r"(grep|\brg|\bhead)\b", script)))


def statements_of(script: bytes) -> Iterator[Statement]:
    """At every depth. Raises `Unreadable`."""
    root, negated = _parse(script)
    line_starts = [0, *(it.end() for it in re.finditer(b"\n", script))]
    if root.has_error:
        while inner := next((it for it in root.children if it.has_error), None):
            root = inner
        raise Unreadable(bisect(line_starts, root.start_byte))
    for block in (node for node in _descendants(root) if node.type in _BLOCKS and not _is_backquoted(node)):
        condition_end = _CONDITION_ENDS.get(block.type)
        body = [it for it in block.children if it.type not in _NO_CODE]
        for place, node in enumerate(body):
            condition_end = None if node.type == condition_end else condition_end
            if node.is_named and not node.type.endswith(("_clause", "do_group")):
                follows = (it.type for it in body[place + 1 : place + 3] if it.is_named)
                is_last = block.type != "do_group" and all(it.endswith("_clause") for it in follows)
                start, pipelines = negated.get(node.start_byte, node.start_byte), _pipelines(node, negated)
                if pipelines:
                    if [it.type for it in body[place + 1 : place + 2]] == ["&"]:
                        pipelines[-1].followed_by = "&"
                    yield Statement(start, bisect(line_starts, start), pipelines, condition_end is not None, is_last)


def hidden_failure(script: str, interpreter: list[str]) -> str | None:
    """How a script under a shell of its own choosing can fail and still exit with 0. Raises `Unreadable`."""
    if _SHELLS.isdisjoint(word.rpartition("/")[2] for word in interpreter) or not re.search("[\n;|]", script.strip()):
        return None
    if re.search(r"\bset \+e", script):
        return None  # it is meant
    options = " ".join(interpreter)
    for statement in sorted(statements_of(script.encode()), key=lambda it: it.start):
        last = statement.pipelines[-1]
        options += "".join(f" {' '.join(it.commands[0])}" for it in statement.pipelines if it.commands[0][0] == "set")
        stops = re.search(r" -[A-Za-z]*e|errexit", options)
        if statement.is_condition or last.commands[-1][0] == "exit":
            continue
        if "pipefail" not in options and any(_may_fail(it) for it in last.commands[:-1]) and not last.negated:
            return f"the pipe in its line {statement.line} has the exit code of its last command"
        is_chained = any(it.followed_by == "&&" for it in statement.pipelines[-2:])
        is_exempt = (last.negated or is_chained) and not gets_checks(script, interpreter)
        if not statement.is_last and (is_exempt or (not stops and _may_fail(last.commands[-1]))):
            return f"it goes on after a failure in its line {statement.line}"
    return None


def _may_fail(words: list[str]) -> bool:
    harmless = ("echo", "printf", "set", ":", "true", "function_definition", "declaration_command", "word")
    return words[0] not in harmless and not words[0].startswith("variable_assignment")


def _parse(script: bytes) -> tuple["Node", dict[int, int]]:
    """What the grammar misreads is changed, byte for byte, until it reads it as the shell does.

    It takes `! {` and `! if` for commands, so each such `!` is blanked, and noted by where its command starts.
    """
    from tree_sitter import Parser

    for pattern, stand_in in _STAND_INS.items():
        script = re.sub(pattern, stand_in, script)
    parser, negated = Parser(_bash()), {}
    for _ in range(_READINGS):
        root, mended = parser.parse(script).root_node, bytearray(script)
        for node in _descendants(root):
            if node.type == "!" and (found := _KEYWORD.match(script, node.start_byte)):
                negated[found.start(1)], mended[node.start_byte] = node.start_byte, ord(" ")
            elif node.type in _ON_ONE_LINE and (gap := _line_end_inside(node, script)):
                mended[gap] = b";".ljust(gap.stop - gap.start)
        if mended == script:
            return root, negated
        script = bytes(mended)
    raise Unreadable(1)


def _line_end_inside(command: "Node", script: bytes) -> slice | None:
    """The grammar lets some commands run on into the next line, as the last of a pipe of three can."""
    words = [it for it in command.children if it.type != "comment"]
    gaps = (slice(before.end_byte, after.start_byte) for before, after in pairwise(words))
    return next((gap for gap in gaps if re.search(rb"(?<!\\)\n", script[gap])), None)


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _descendants(root: "Node") -> Iterator["Node"]:
    todo = [root]
    while todo:
        yield (node := todo.pop())
        if node.type not in _NO_CODE and not _is_backquoted(node):
            todo += reversed(node.children)


def _is_backquoted(node: "Node") -> bool:
    """Such a command is left alone, since the grammar joins two that stand side by side."""
    return node.child_count > 0 and node.children[0].type == "`"


def _pipelines(statement: "Node", negated: dict[int, int]) -> list[Pipeline]:
    pipelines: list[Pipeline] = []
    todo, bang, awaited = [statement], False, "pipeline"
    while todo:
        node = todo.pop()
        if node.type in _FLATTENED:
            todo += reversed(node.children)
        elif node.type == "!":
            bang = not bang
        elif node.type in ("&&", "||"):
            pipelines[-1].followed_by, awaited = node.type, "pipeline"
        elif node.type in ("|", "|&"):
            awaited = "command"
        elif node.type not in _NO_CODE:
            if awaited == "pipeline":
                pipelines.append(Pipeline(node.start_byte, node.end_byte, bang or node.start_byte in negated))
            if awaited:
                pipelines[-1].commands.append(_words(node))
                pipelines[-1].last_start = node.start_byte
            pipelines[-1].end, bang, awaited = node.end_byte, False, ""
    return pipelines


def _words(node: "Node") -> list[str]:
    inner = [it for it in node.named_children if it.type != "comment"] if node.type == "compound_statement" else []
    if inner and inner[-1].type == "command" and (words := _words(inner[-1]))[0] in JUMPS:
        return words
    if node.type != "command":
        return ["((" if node.child_count and node.children[0].type == "((" else node.type]
    parts = (*node.children_by_field_name("name"), *node.children_by_field_name("argument"))
    return [(it.text or b"").decode() for it in parts] or [node.type]
