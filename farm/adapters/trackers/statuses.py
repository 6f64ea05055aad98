"""Beads' statuses, which the built-in tracker has too."""

from collections.abc import Collection

from farm.flows.problems import either, quoted
from farm.tickets.model import CLAIM, Statuses

USUAL = Statuses(open="open", working="in_progress", done="closed")
BEADS = ("open", "in_progress", "blocked", "deferred", "hooked", "closed")


def among(status: str, known: Collection[str]) -> str | None:
    """As the tracker spells it."""
    return next((name for name in known if name.casefold() == status.casefold()), None)


def unknown(status: str, known: Collection[str]) -> str:
    return f"the tracker has no status {quoted(status)}; use {either(known)}"


def is_claimed(labels: Collection[str]) -> bool:
    return any(label.startswith(CLAIM) for label in labels)
