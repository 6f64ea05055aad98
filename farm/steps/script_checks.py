"""Adds to a script the checks that `bash -eo pipefail` leaves out or gets wrong. Every line keeps its number.

`-e` passes over a failure under `!` or before `&&`. `pipefail` turns "grep found it" into "it did not" when grep's
early exit breaks the pipe, which makes `! big-output | grep -q TODO` succeed.
"""

import re
from collections.abc import Iterator
from itertools import takewhile

from farm.flows.scripts import Pipeline, Statement, needs_checks, statements_of

BROKEN_PIPE = 141

_SEARCHES = frozenset(("grep", "egrep", "fgrep", "zgrep", "rg", "pgrep"))
_TESTS = frozenset(("test_command", "test", "[", "command", "type", "hash", "which", "cmp", "(("))
_JUMPS = frozenset(("exit", "return", "break", "continue"))
_STOP = "; (exit $?)"  # a failure that `-e` heeds. After `||` it would turn `-e` off inside the command before it.

_Wrap = tuple[int, int, str, str]  # from, to, and what goes before and after


def with_checks(script: str) -> str:
    """Raises `Unreadable`."""
    if not needs_checks(script):
        return script
    source = script.encode()
    wraps = [wrap for statement in statements_of(source) for wrap in _wraps(statement)]
    # Wraps nest, and an outer one comes first among those that span the same.
    opening = ((start, 1, -end, number, text) for number, (start, end, text, _) in enumerate(wraps))
    closing = ((end, 0, -start, -number, text) for number, (start, end, _, text) in enumerate(wraps))
    parts, position = [], 0
    for place, *_, text in sorted((*opening, *closing)):
        parts += [source[position:place].decode(), text]
        position = place
    return "".join((*parts, source[position:].decode()))


def _wraps(statement: Statement) -> Iterator[_Wrap]:
    pipelines, last = statement.pipelines, statement.pipelines[-1]
    conditions = len(pipelines) if statement.is_condition else _conditions_in(pipelines)
    work = pipelines[conditions:]
    is_exempt = last.negated or (len(work) > 1 and work[-2].followed_by == "&&")
    if work and is_exempt and last.followed_by != "&":
        if not conditions:
            yield statement.start, last.end, "", _STOP
        else:
            yield work[0].start, last.end, "{ ", f"{_STOP}; }}"
    for number, pipeline in enumerate(pipelines):
        is_tested = statement.is_condition or pipeline is not last
        if ending := _verdict(pipeline, is_tested=is_tested, is_claim=number >= conditions):
            yield pipeline.start, pipeline.end, "{ ", f"{ending}; }}"


def _conditions_in(pipelines: list[Pipeline]) -> int:
    """How many at the start only choose whether the rest runs, as in `[ -f .env ] && . .env` or `try && break`."""
    if len(pipelines) > 1 and pipelines[-1].commands[-1][0] in _JUMPS and pipelines[-2].followed_by == "&&":
        return len(pipelines) - 1
    tests = len(list(takewhile(_is_test, pipelines)))
    leads_to_work = 0 < tests < len(pipelines) and all(it.followed_by == "&&" for it in pipelines[tests - 1 : -1])
    return tests if leads_to_work else 0


def _verdict(pipeline: Pipeline, *, is_tested: bool, is_claim: bool) -> str | None:
    """What must follow a pipeline so that its exit code is the answer that its writer meant."""
    *feeders, reader = pipeline.commands
    answer = f"PIPESTATUS[{len(feeders)}]"
    if pipeline.negated and is_claim:
        # "It is not so" needs an answer: a command that broke, or is missing, has given none.
        broke = (f"PIPESTATUS[{number}] > {int(_is_search(words))}" for number, words in enumerate(feeders))
        unanswered = f"{answer} > 1" if _is_search(reader) else f"{answer} == 126 || {answer} == 127"
        return f" || (({' || '.join((f'{answer} == 0', unanswered, *broke))}))"
    if not feeders:
        return None
    only_prints = len(feeders) == 1 and feeders[0][0] in ("echo", "printf")
    if only_prints and (_is_search(reader) or reader[0] == "head"):
        return f' || (exit "${{{answer}}}")'
    if not (is_tested and _is_question(reader)):
        return None
    if pipeline.negated or pipeline.followed_by == "||":  # what follows deals with a failure, so it gets every one
        codes = (f"PIPESTATUS[{number}]" for number in range(len(feeders)))
        fed = (f"({code} == 0 || {code} == {BROKEN_PIPE})" for code in codes)
        return f" || (({' && '.join((f'{answer} == 0', *fed))}))"
    return f' || (exit "${{{answer}}}")'


def _is_search(words: list[str]) -> bool:
    """Such a command exits with 1 when it finds nothing."""
    return words[0] in _SEARCHES or (words[0] in ("git", "xargs") and not _SEARCHES.isdisjoint(words))


def _is_question(words: list[str]) -> bool:
    """A search, but for `grep -v` without `-q`, which only filters."""
    flags = "".join(word for word in words if re.fullmatch("-[A-Za-z]+", word))
    return _is_search(words) and ("v" not in flags or "q" in flags)


def _is_test(pipeline: Pipeline) -> bool:
    return pipeline.negated or pipeline.commands[-1][0] in _TESTS or _is_question(pipeline.commands[-1])
