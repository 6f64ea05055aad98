"""How names, amounts, long lists, commands to type and the nearest right spelling read in a message."""

import difflib
import json
import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

MASK = "***"

_LONGEST_QUOTE = 100


_LONGEST_TYPO = 64
_COMPARISONS = 50_000


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def some_of(names: Sequence[str], most: int) -> str:
    """Such as `a, b and 3 more`."""
    named = ", ".join(names[:most])
    return f"{named} and {len(names) - most:,} more" if len(names) > most else named


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor, and that shows characters which would be invisible."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(text: str, length: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= length else text[:length] + "..."


def quoted(text: str) -> str:
    return json.dumps(shortened(text), ensure_ascii=False)


def either(words: Iterable[str]) -> str:
    *others, last = map(quoted, words)
    return f"{', '.join(others)} or {last}" if others else last


def as_argument(step: str) -> str:
    return f"{'-- ' if step.startswith('-') else ''}{printable(shlex.quote(step))}"


def ways_to_answer(run_id: str, step: str, question: str | None) -> list[str]:
    """They name the question, since they may be typed long after they were read."""
    which = f"--question {question}"
    words = f"{which} {as_argument(step)}" if step.startswith("-") else f"{as_argument(step)} {which}"
    return [f"farm {verb} {run_id} {words}" for verb in ("approve", "reject")]


def _folded(word: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", word)).casefold()


class Speller:
    """Another letter case or word separator is always recognised.

    A typo takes a comparison with every word, so those are rationed: thousands of wrong ids in a flow of thousands
    of steps would otherwise take quadratic time.
    """

    def __init__(self, words: Iterable[str], synonyms: Mapping[str, str] | None = None) -> None:
        self._words = words
        self._synonyms = synonyms or {}
        self._comparisons_left = _COMPARISONS
        self._typos: dict[str, str | None] = {}

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {_folded(word): word for word in self._words}

    def nearest(self, word: str) -> str | None:
        folded = _folded(word)
        if found := self._by_folded.get(folded) or self._by_folded.get(_folded(self._synonyms.get(folded, folded))):
            return found
        if folded not in self._typos and len(folded) <= _LONGEST_TYPO and self._comparisons_left > 0:
            self._comparisons_left -= len(self._by_folded)
            matches = difflib.get_close_matches(folded, self._by_folded, n=1, cutoff=0.7)
            self._typos[folded] = self._by_folded[matches[0]] if matches else None
        return self._typos.get(folded)

    def hint(self, word: str) -> str:
        """The end of a message, or nothing if no word is near."""
        nearest = self.nearest(word)
        if nearest is None or nearest == word:
            return ""
        looks_the_same = unicodedata.normalize("NFC", nearest) == unicodedata.normalize("NFC", word)
        note = " (its accents are encoded differently)" if looks_the_same else ""
        return f"; did you mean {quoted(nearest)}?{note}"


def size_in_words(size: int) -> str:
    """As `memoryLimit` is written: 512M, or 1.5G."""
    power = min(max((size.bit_length() - 1) // 10, 1), 4)
    return f"{size / 1024**power:.4g}{'KMGT'[power - 1]}"
