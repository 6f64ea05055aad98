"""The messages of farm's own commits. Their words come from tickets and agents, so no git host may act on them."""

import re
import textwrap
from collections.abc import Iterable, Sized
from typing import Literal

from farm.core import limits
from farm.core.untrusted_text import inert

_TITLE_CHARACTERS = 200
_LINE_CHARACTERS = 72
# Git hosts act on these in a commit's message: `fixes #12` closes an issue, and `[skip ci]` stops the checks.
_CLOSING = re.compile(
    r"\b((?:clos|fix|resolv|reopen|implement|complet)[a-z]{0,3})\b[: ]*(?=(?:issues? )?\S*(?:[#!/-]\d))", re.IGNORECASE
)
_SKIPPING = re.compile(r"\[((?:skip|no)[ -]\w+|\w+[ -]skip)\]", re.IGNORECASE)
_LIKE_A_TRAILER = re.compile(r"\b(\w+-(?:by|checks|of|run|ticket)) ?:", re.IGNORECASE)
_MERGE_OF_STEP = "Merge step "
_TRAILER = re.compile(r"Farm-(?:Run|Ticket): .*")


def commit_message(title: str, body: str, of: Literal["Run", "Ticket"], name: str) -> str:
    """A title that is too long for the subject is given whole in the body."""
    subject = _cut(title := harmless_title(title), _LINE_CHARACTERS)
    said = inert(_LIKE_A_TRAILER.sub(r"\1", _cut(_harmless(body), limits.COMMIT_BODY_CHARACTERS)))
    paragraphs = ("" if subject == title else _LIKE_A_TRAILER.sub(r"\1", title), said)
    wrapped = (textwrap.fill(it, _LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False) for it in paragraphs)
    return "\n\n".join([subject, *filter(None, wrapped), f"Farm-{of}: {_harmless(name)}"])


def harmless_title(text: str) -> str:
    """One line, on which no git host acts."""
    return _harmless(text)[:_TITLE_CHARACTERS] or "Update files"


def is_farms(message: str) -> bool:
    return bool(_TRAILER.fullmatch(message.rstrip().rpartition("\n")[2]))


def merge_of_step(step: str) -> str:
    return f"{_MERGE_OF_STEP}{step}"


def is_merge_of_step(message: str, parents: Sized) -> bool:
    return len(parents) == 2 and message.startswith(_MERGE_OF_STEP) and "\n" not in message.rstrip()


def squashed(messages: Iterable[str]) -> str:
    """Each paragraph once, the oldest first, and farm's trailer last."""
    paragraphs = dict.fromkeys(part for it in messages for part in it.strip().split("\n\n") if part)
    return "\n\n".join(sorted(paragraphs, key=is_farms))


def _harmless(text: str) -> str:
    line = " ".join("".join(it if it.isprintable() else " " for it in text).split())
    return _SKIPPING.sub(r"(\1)", _CLOSING.sub(r"\1 - ", line))


def _cut(line: str, characters: int) -> str:
    """After a word, unless that would lose most of it."""
    if len(line) <= characters:
        return line
    words = line[: characters - 2].rpartition(" ")[0]
    return (words if len(words) > characters // 2 else line[: characters - 3]).rstrip(" ,;:.-") + "..."
