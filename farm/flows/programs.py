"""Whether the program that a command starts with is there. Nothing is run to find out."""

import os
import re
import shlex
import shutil
from functools import cache

from farm.flows.defaults import checkout_of
from farm.flows.draft import Draft
from farm.flows.problems import Report, Severity, quoted
from farm.flows.shapes import Entry

_SHELL_WORDS = frozenset(
    """! { ( . : [ alias break case cd command continue echo eval exec exit export false for getopts hash if kill local
    printf pwd read readonly return set shift test times trap true type ulimit umask unalias unset until wait while
    """.split()  # noqa: SIM905
)
# Atomic groups, since possessive quantifiers misread before Python 3.11.5.
_WORD = r"""(?:[^\s;&|<>()'"\\`]|\\.|'[^']*'|"(?>(?:[^"\\`]|\\.)*)")"""
_BEFORE_THE_PROGRAM = re.compile(
    rf"(?>(?:[\s;]|\\\n|&&|#[^\n]*|[0-9]?(?:>>|[<>][&|]?)[ \t]*(?>{_WORD}+)|[A-Za-z_]\w*=(?>{_WORD}*)(?![(`]))*)",
    re.DOTALL,
)
_PROGRAM = re.compile(rf"\(|(?>{_WORD}+)(?![ \t]*\(\)|[(`])", re.DOTALL)
_EXAMINED_CHARACTERS = 8192


def first_word(command: str) -> str | None:
    """The first word after comments, assignments and redirections, or None if only the shell could tell."""
    head = command[:_EXAMINED_CHARACTERS]
    skipped = _BEFORE_THE_PROGRAM.match(head)
    start = skipped.end() if skipped else 0
    if re.search(r"\$[({]", head[:start]):  # a substitution may hold spaces, so its end is unknown
        return None
    word = _PROGRAM.match(head, start)
    if word is None or word.end() == _EXAMINED_CHARACTERS or re.search(r"[$*?~=\n]|\[.", word[0]):
        return None
    return shlex.split(word[0])[0]


def check_programs(draft: Draft, report: Report, severity: Severity) -> None:
    """Looks from the current directory, which is where `farm run` would work."""
    find = cache(shutil.which)
    for step in draft.steps:
        if step.get("type") != "deterministic" or "command" not in step:
            continue
        place, word = step.nodes["command"], first_word(step["command"])
        if word is None:
            report.add("note", place, "only the shell can tell which program this starts", "command_unprovable")
        elif "/" in word and (cause := _why_not_executable(word, step)):
            # farm's form lets one step build what a later one runs.
            may_be_built = draft.form == "farm" and any(step.get(key) for key in ("dependsOn", "input"))
            advice = ", so an earlier step has to see to that" if may_be_built else ""
            if draft.form == "farm" and not may_be_built and step is not draft.steps[0]:
                advice = '; if another step makes it, name that one in "dependsOn"'
            report.add(
                "warning" if may_be_built else severity, place, f"{quoted(word)} {cause}{advice}", "command_missing"
            )
        elif "/" in word or word in _SHELL_WORDS or find(word, path=step.get("env", {}).get("PATH")):
            report.add("note", place, f"{quoted(word)} is there; what it does is not checked", "unprovable_effects")
        else:
            report.warn(place, f"{quoted(word)} is not on this machine's PATH", "command_unresolved")


def _why_not_executable(word: str, step: Entry) -> str | None:
    if checkout_of(step) == "none" and not word.startswith("/"):
        return 'cannot be in the empty directory that "checkout: none" starts in'
    # os.path, since Path drops the "./" that keeps `which` off PATH, and raises for a name that is too long.
    path = os.path.join(os.curdir, step.get("cwd", ""), word)  # noqa: PTH118
    if shutil.which(path):
        return None
    if os.path.isfile(path):  # noqa: PTH113
        return "is not executable (see chmod +x)"
    if word.startswith("/"):
        return "does not exist"
    return f"is not in {quoted(step['cwd']) if step.get('cwd') else 'the current directory'}, where the step starts"
