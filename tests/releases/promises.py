"""The lines in which the public surface is written down, and which changes to them break a user's program.

A line is `ITEM: HOW TYPE | TYPE`. Farm `takes` an optional input, `needs` a required one and `gives` an output. An
ITEM's last word names it within the rest. A line with no colon only says that the item exists.
"""

from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
UNRELEASED = HERE / "unreleased.txt"


class Promise(NamedTuple):
    how: str
    types: frozenset


def releases():
    """Each release's folder."""
    return sorted(path for path in HERE.glob("[0-9]*") if path.is_dir())


def line(item, how, types):
    return f"{item}: {how} {' | '.join(sorted(set(types)))}"


def read(path):
    return [it for it in path.read_text().splitlines() if it and not it.startswith("#")]


def broken(released, today):
    """A sentence for each promise among the released lines that today's do not keep."""
    then, now = _parse(released), _parse(today)
    found = [f"{item} {why}" for item, old in then.items() if (why := _breach(item, old, now.get(item)))]
    owners = {*then, *map(_owner, then)}
    new = (item for item, it in now.items() if it.how == "needs" and item not in then and _owner(item) in owners)
    return found + [f"{item} is new, and required" for item in new]


def _owner(item):
    return item.rpartition(" ")[0]


def _parse(lines):
    parsed = {}
    for item, _, rest in (it.partition(": ") for it in lines):
        how, _, types = rest.partition(" ")
        parsed[item] = Promise(how, frozenset(filter(None, types.split(" | "))))
    return parsed


def _breach(item, old, new):
    if new is None:
        return "is gone"
    if new.how == "needs" and old.how != "needs":
        return "has become required"
    if lost := old.types - new.types:
        return f"is no longer {' | '.join(sorted(lost))}"
    # Readers are told to expect new kinds and reasons, but no new status and no new type.
    gained = {it for it in new.types - old.types if not it.startswith('"') or item.endswith("status")}
    if old.how == "gives" and gained:
        return f"can now be {' | '.join(sorted(gained))}"
    return None
