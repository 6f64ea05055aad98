"""The structure of a shell script, as far as it decides whether a failure is noticed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_BLOCKS = frozenset(
    """program compound_statement subshell do_group if_statement elif_clause else_clause while_statement case_item
    command_substitution process_substitution""".split()  # noqa: SIM905
)
_CONDITION_ENDS = {"if_statement": "then", "elif_clause": "then", "while_statement": "do_group"}
# The grammar nests these otherwise than the shell does, so they are flattened and put together anew.
_FLATTENED = frozenset(("list", "pipeline", "negated_command", "redirected_statement", "heredoc_redirect"))
_NO_CODE = frozenset(("comment", "heredoc_body", "heredoc_end"))
_KEYWORD = re.compile(rb"!\s+(\{|if|for|while|until|case)\s")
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
    commands: list[list[str]] = field(default_factory=list)  # the words of each; a compound one has only its kind
    followed_by: str = ""  # `&&`, `||`, or `&` for the background


@dataclass
class Statement:
    """Pipelines that are joined by `&&` and `||`."""

    start: int
    line: int
    pipelines: list[Pipeline]
    is_condition: bool  # of an `if`, `while` or `until`
    is_last: bool  # of its block, and that is no loop's

    @property
    def end(self) -> int:
        return self.pipelines[-1].end


def interpreter_of(script: str) -> list[str]:
    """The words of its `#!` line."""
    first = script.lstrip("\ufeff \t\r\n").partition("\n")[0]
    return first[2:].split() if first.startswith("#!") else []


def needs_checks(script: str) -> bool:
    """Whether it may hold what `bash -eo pipefail` gets wrong. Most scripts do not, and are never parsed."""
    return bool(re.search(r"!\s|&&", script) or ("|" in script and re.search(r"(grep|\brg|\bhead)\b", script)))


def statements_of(script: bytes) -> Iterator[Statement]:
    """At every depth. Raises `Unreadable`."""
    root, negated = _parse(script)
    if root.has_error:
        while inner := next((it for it in root.children if it.has_error), None):
            root = inner
        raise Unreadable(root.start_point.row + 1)
    for block in (node for node in _descendants(root) if node.type in _BLOCKS):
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
                    yield Statement(start, node.start_point.row + 1, pipelines, condition_end is not None, is_last)


def hidden_failure(script: str, interpreter: list[str]) -> str | None:
    """How a script that farm adds no checks to can fail and still exit with 0. Raises `Unreadable`."""
    if _SHELLS.isdisjoint(word.rpartition("/")[2] for word in interpreter) or not re.search("[\n;|]", script.strip()):
        return None
    options = " ".join((*interpreter, *re.findall(r"(?m)(?:^|;)\s*set( [^\n;]*)", script)))
    stops = re.search(r" -[a-z]*e|errexit", options)
    for statement in statements_of(script.encode()):
        last = statement.pipelines[-1]
        if statement.is_condition or last.commands[-1][0] == "exit":
            continue
        if "pipefail" not in options and any(_may_fail(it) for it in last.commands[:-1]) and not last.negated:
            return f"the pipe in its line {statement.line} has the exit code of its last command"
        is_exempt = last.negated or any(it.followed_by == "&&" for it in statement.pipelines[-2:])
        if not statement.is_last and (is_exempt or (not stops and _may_fail(last.commands[-1]))):
            return f"it goes on after a failure in its line {statement.line}"
    return None


def _may_fail(words: list[str]) -> bool:
    harmless = ("echo", "printf", "set", ":", "true", "function_definition", "declaration_command", "word")
    return words[0] not in harmless and not words[0].startswith("variable_assignment")


def _parse(script: bytes) -> tuple["Node", dict[int, int]]:
    """The grammar misreads `! {` and `! if`, so each such `!` is blanked, and noted by where its command starts."""
    from tree_sitter import Parser

    parser, negated, blanked = Parser(_bash()), {}, bytearray(script)
    root = parser.parse(script).root_node
    for node in _descendants(root) if _KEYWORD.search(script) else ():
        if node.type == "!" and (found := _KEYWORD.match(script, node.start_byte)):
            negated[found.start(1)], blanked[node.start_byte] = node.start_byte, ord(" ")
    return parser.parse(bytes(blanked)).root_node if negated else root, negated


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _descendants(root: "Node") -> Iterator["Node"]:
    todo = [root]
    while todo:
        yield (node := todo.pop())
        if node.type not in _NO_CODE:
            todo += reversed(node.children)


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
            pipelines[-1].end, bang, awaited = node.end_byte, False, ""
    return pipelines


def _words(node: "Node") -> list[str]:
    if node.type != "command":
        return ["((" if node.child_count and node.children[0].type == "((" else node.type]
    parts = (*node.children_by_field_name("name"), *node.children_by_field_name("argument"))
    return [(it.text or b"").decode() for it in parts] or [node.type]
