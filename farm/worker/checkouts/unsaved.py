"""A worker's `unsaved/`: files that are in no snapshot. `core.expiry` removes them in time, and sooner if told here."""

import time
from collections.abc import Mapping
from pathlib import Path

from farm.core import limits
from farm.core.directories import move_tree
from farm.core.disk import Room, room_in
from farm.core.expiry import folders_in, follow_notice, give_notice, withdraw_short_notice
from farm.worker.checkouts.bulk import Bulk
from farm.worker.file_trees import size_of

_MEASURE_SECONDS = 60


class Unsaved:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._sizes: dict[Path, int] = {}
        self._measure_at = 0.0
        self.bulks: list[Bulk] = []  # that have their notice

    @property
    def size(self) -> int:
        """As of the last `tidy`."""
        return sum(self._sizes.values())

    def take(self, directory: Path, name: str) -> Path:
        self.root.mkdir(mode=0o700, exist_ok=True)
        return move_tree(directory, self.root / name)

    def give_notice_to_bulk(self, folder: Path) -> str | None:
        """Of one that has just been taken. Returns the notice, if there is any need of one."""
        if folder.parent != self.root or not (bulk := Bulk.of(folder)):
            return None
        self.bulks.append(bulk)
        return bulk.notice

    def tidy(self) -> None:
        """A folder has a short notice for as long as it is in the way."""
        for bulk in tuple(self.bulks):
            if not bulk.folder.exists() or bulk.follow_notice():
                self.bulks.remove(bulk)
                self._sizes = {it: size for it, size in self._sizes.items() if it != bulk.folder}
        room, known = room_in(self.root), self._sizes
        if time.monotonic() >= self._measure_at and in_the_way(known, room):  # a person may have thinned one out
            known, self._measure_at = {}, time.monotonic() + _MEASURE_SECONDS
        self._sizes = {it: known[it] if it in known else size_of(it) for it in folders_in(self.root)}
        going = in_the_way(self._sizes, room)
        for folder in self._sizes:
            if folder in going:
                give_notice(folder, limits.SHORT_NOTICE_DAYS)
                follow_notice(folder, only_when_due=True)
            else:
                withdraw_short_notice(folder)


def in_the_way(sizes: Mapping[Path, int], room: Room) -> set[Path]:
    """The fewest without which the rest are within their bound, and the disk is not short, if they can help that."""
    if room.lacks_inodes:
        return set(sizes)
    total, lack, going = sum(sizes.values()), room.least - room.free, set()
    excess = max(total - room.share, lack if lack <= total else 0)
    for folder in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess > 0:
            going.add(folder)
        excess -= sizes[folder]
    return going
