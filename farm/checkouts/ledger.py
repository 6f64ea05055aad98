"""What the store remembers of one ticket's branch, since git cannot tell whose a commit is.

Without its ledger every commit on a branch counts as a person's, so losing one loses no commit.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from farm.checkouts.store import Store


@dataclass
class Ledger:
    seen: str | None = None  # where the branch last stood
    offered: str | None = None  # by the last push, which may have arrived although it failed
    offered_by: int = -1  # the number of that push's sync
    theirs: list[str] = field(default_factory=list)  # where people have put the branch
    merges: list[str] = field(default_factory=list)  # farm's own
    given: dict[str, str] = field(default_factory=dict)  # by a sync's number: the snapshot that a visit got from it
    times: dict[str, int] = field(default_factory=dict)  # of farm's commits, so that a repeat makes the same ones
    aside: dict[str, str] = field(default_factory=dict)  # branch to commit, for those pushed during a conflict
    conflict: str | None = None  # the last that was found, until a sync succeeds

    def see(self, tip: str | None) -> None:
        if tip and tip not in (self.seen, self.offered, *self.theirs):
            self.theirs.append(tip)
        if tip != self.seen:
            self.offered = self.offered if tip == self.offered else None
        self.seen = tip

    def time_of(self, what: str) -> int:
        return self.times.setdefault(what, int(time.time()))

    def given_before(self, number: int) -> str | None:
        earlier = [it for it in map(int, self.given) if it < number]
        return self.given[str(max(earlier))] if earlier else None


class LedgerFile:
    def __init__(self, store: Store, walk: str) -> None:
        self._store, self._folder = store, store.ledgers / walk

    @contextmanager
    def opened(self) -> Iterator[Ledger]:
        """For one sync at a time. It is saved at the end, whatever happens."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._store.locked(str(self._folder.relative_to(self._store.path) / "sync")):
            path = self._folder / "ledger.json"
            ledger = Ledger(**json.loads(path.read_bytes())) if path.exists() else Ledger()
            try:
                yield ledger
            finally:
                self.save(ledger)

    def save(self, ledger: Ledger) -> None:
        draft = self._folder / "ledger.draft"
        with draft.open("w") as file:
            json.dump(asdict(ledger), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._folder / "ledger.json")
