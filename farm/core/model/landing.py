"""What the landing queue tests. Journals keep these: add fields, and rename none."""

from farm.core.model.flow import Snapshot
from farm.core.model.record import Record


class BaseCommit(Record):
    """One that the base has gained since a ticket's branch left it."""

    commit: str
    subject: str
    files: tuple[str, ...]  # the first few


class Candidate(Record):
    """A ticket's branch, merged with the base and the changes ahead of it in the queue."""

    onto: str  # the tree that it was merged with
    is_on_base: bool = False  # that was the base itself, as the git host had it
    is_branch: bool = False  # it has the files of the branch, which is up to date
    conflicts: tuple[str, ...] = ()  # by file; with any, it has no commit
    commit: str | None = None
    tree: str | None = None  # as the base would have it
    snapshot: Snapshot | None = None
    files: str | None = None  # that snapshot's tree, which is what a verdict names
    touched: bool = False  # an agent may have written in the changes ahead
    gained: tuple[BaseCommit, ...] = ()  # if it is on the base; the newest first
