"""A worker's `unsaved/`: files that are in no snapshot. `core.expiry` removes them in time, and sooner if told here."""

from contextlib import suppress
from pathlib import Path

from farm.core import limits
from farm.core.directories import files_among, move_tree, walk
from farm.core.disk import room_in
from farm.core.expiry import folders_in, follow_notice, give_notice
from farm.worker.file_trees import size_of


class Unsaved:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._sizes: dict[Path, int] = {}

    def take(self, directory: Path, name: str) -> Path:
        self._root.mkdir(mode=0o700, exist_ok=True)
        return move_tree(directory, self._root / name)

    def make_fit(self, folder: Path) -> list[str]:
        """Drops large files of one that has just come, or a step could fill the disk for good. Returns their names."""
        if folder.parent != self._root:
            return []
        excess, dropped = sum(self._measured().values()) - room_in(self._root).share, list[str]()
        if excess <= 0 and not room_in(self._root).is_short:
            return dropped
        files = files_among(folder, (inner + it for inner, _, names in walk(folder) for it in names), skip_closed=True)
        with suppress(OSError):
            for size, path in sorted(((status.st_blocks * 512, path) for path, status in files), reverse=True):
                if size < limits.UNSAVED_LARGE_BYTES or (excess <= 0 and not room_in(self._root).is_tight):
                    break
                (folder / path).unlink()
                excess -= size
                dropped.append(path)
        self._sizes.pop(folder, None)
        return dropped

    def tidy(self) -> None:
        """The oldest get short notice, until the rest fit. On a disk that is short of room all do."""
        room, sizes = room_in(self._root), self._measured()
        excess = sum(sizes.values()) - (0 if room.is_short else room.share)
        for folder in sorted(sizes, key=lambda it: it.lstat().st_ctime) if excess > 0 else ():
            if excess > 0:
                give_notice(folder, limits.SHORT_NOTICE_DAYS)
                follow_notice(folder, only_when_due=True)
            excess -= sizes[folder]

    def _measured(self) -> dict[Path, int]:
        known = self._sizes
        self._sizes = sizes = {it: known[it] if it in known else size_of(it) for it in folders_in(self._root)}
        return dict(sizes)
