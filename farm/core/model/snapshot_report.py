"""What is said about snapshots over the API."""

from typing import Any, Literal

from farm.core import limits
from farm.core.errors import FarmError
from farm.core.model.record import Record

DiffForm = Literal["patch", "readable", "stat", "files"]

TOO_LARGE = (
    f"the files to send are over the limit of {limits.PACK_BYTES // limits.MIB:,} MiB, compressed; "
    "have git ignore the large ones, or narrow `keep`"
)

_CHANGES = {"A": "added", "D": "deleted", "R": "renamed"}


class Origin(Record):
    """What tells the repository that a run began in."""

    head: str | None  # none before its first commit
    history: tuple[str, ...]  # the latest commits up to that, and the first
    project: str | None
    repo: str | None


class SnapshotRange(Record):
    """The snapshots between which a run, or one of its steps, worked."""

    run: str
    flow: str
    live: bool
    changed: bool  # whether the working files differ between the two
    before: str | None
    after: str | None
    why_none: str | None  # if there is no `after`
    head: str | None  # these two are of `after`
    tree: str
    # Only for a pull:
    title: str = ""
    origin: Origin | None = None  # none if it began outside any repository
    for_branch: str | None = None  # a snapshot with what a branch needs of `after`

    def require_after(self) -> str:
        if self.after is None:
            raise FarmError(self.why_none)
        return self.after


class ChangedFile(Record):
    path: str
    change: Literal["added", "deleted", "renamed", "modified"]
    old_path: str | None
    lines_added: int | None = None  # not counted in a binary file
    lines_deleted: int | None = None


def read_changed_files(listing: bytes) -> list[ChangedFile]:
    """From the form `files`: git's `--raw` records, which its `--numstat` ones follow in the same order."""
    fields = (it.decode(errors="backslashreplace") for it in listing.split(b"\0")[:-1])
    files: list[dict[str, Any]] = []
    uncounted = iter(files)
    for field in fields:
        if field.startswith(":"):
            change = _CHANGES.get(field.split()[-1][0], "modified")
            old_path = next(fields) if change == "renamed" else None
            files.append({"path": next(fields), "change": change, "old_path": old_path})
            continue
        added, deleted, path = field.split("\t", 2)
        if not path:
            next(fields), next(fields)
        next(uncounted).update({} if added == "-" else {"lines_added": added, "lines_deleted": deleted})
    return [ChangedFile.model_validate(it) for it in files]
