"""Finds secrets in the contents of files, in the forms that masking knows."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from farm.worker.attempt import Attempt
from farm.worker.processes.output import forms_of

_SHORTEST = 8  # anything shorter is in some file by chance
_SHORTEST_WRAPPED = 32  # a shorter one with gaps in it could be ordinary words
_GAPS, _WIDEST_GAP = b" \t\r\n", 64


@dataclass(frozen=True)
class Secret:
    value: str
    name: str | None = None  # of its variable

    def __str__(self) -> str:
        return f"the secret {self.name}" if self.name else "a model's key"

    @cached_property
    def forms(self) -> set[bytes]:
        """One line of it does not count, since a key's first is in every library that reads keys."""
        least = len(_closed_up(self.value.encode(errors="surrogateescape")))
        return {it for it in forms_of(self.value) if len(_closed_up(it)) >= least}

    @cached_property
    def clues(self) -> list[bytes]:
        """Each form has one of these, and a plain search for them is far quicker than the pattern."""
        forms = set(map(_closed_up, self.forms))
        return [form for form in forms if not any(other in form for other in forms - {form})]

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """A long one may be wrapped or indented."""
        gap = b"[%s]{0,%d}" % (_GAPS, _WIDEST_GAP)

        def spelled(form: bytes) -> bytes:
            is_long = len(closed := _closed_up(form)) >= _SHORTEST_WRAPPED
            return gap.join(re.escape(bytes([it])) for it in closed) if is_long else re.escape(form)

        return re.compile(b"|".join(map(spelled, sorted(self.forms, key=len, reverse=True))))


def declared(attempt: Attempt, names: Iterable[str]) -> list[Secret]:
    offered = attempt.worker_env.offered
    return [Secret(value, name) for name in set(names) if len(value := offered.get(name, "").strip()) >= _SHORTEST]


def all_known(attempt: Attempt) -> list[Secret]:
    """With the keys of its models."""
    named = declared(attempt, attempt.secret_names)
    keys = attempt.secrets.values - {it.value for it in named}
    return [*named, *(Secret(it) for it in keys if len(it) >= _SHORTEST)]


def found_in(pieces: Iterable[bytes], secrets: Collection[Secret]) -> dict[Secret, int]:
    """Each with the number of the first line that has it."""
    found: dict[Secret, int] = {}
    data, line = b"", 1
    for more in pieces:
        if data:
            cut = max(0, len(data) - 4 * max(len(form) for it in secrets for form in it.forms))
            data, line = data[cut:], line + data.count(b"\n", 0, cut)
        data += more
        closed = _closed_up(data)
        for it in secrets:
            if it not in found and any(clue in closed for clue in it.clues) and (match := it.pattern.search(data)):
                found[it] = line + data.count(b"\n", 0, match.start())
    return found


def replaced(data: bytes, secrets: Collection[Secret], mask: str) -> bytes:
    for it in sorted(found_in([data], secrets), key=lambda it: (-len(it.value), it.value)):
        data = it.pattern.sub(mask.encode(), data)
    return data


def _closed_up(data: bytes) -> bytes:
    return data.translate(None, _GAPS)
