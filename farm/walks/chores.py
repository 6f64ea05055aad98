"""A walk's writes to the outside. Each is journaled, goes through the outbox, and is safe to repeat."""

from typing import Annotated, Literal

from pydantic import Field

from farm.flows.model import Snapshot
from farm.records import Record

TRACKER, BRANCH = "ticket", "branch"  # the outbox's kinds


class Label(Record):
    kind: Literal["label"] = "label"
    add: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()


class OpenMailbox(Record):
    """Makes it unless there is one of its title, and writes its description."""

    kind: Literal["mailbox"] = "mailbox"
    mailbox: str  # a node's name, here and below; none means the ticket itself
    description: str


class SetStatus(Record):
    """A conflict if the status is now neither this nor an expected one, in any letter case: a person has set it."""

    kind: Literal["status"] = "status"
    mailbox: str | None = None
    status: str
    expected: tuple[str, ...]
    only_look: bool = False  # for a conflict, before a visit that changes no status


class Assign(Record):
    kind: Literal["assign"] = "assign"
    mailbox: str | None = None
    assignee: str


class Comment(Record):
    """Ends with a blank line and `<!-- marker -->`, and is left out if a comment there has that already."""

    kind: Literal["comment"] = "comment"
    mailbox: str | None = None
    text: str
    marker: str


class Sync(Record):
    """Commits what is uncommitted, takes in people's commits and pushes the branch. Its result is a snapshot.

    Without a snapshot it only fetches: the ticket's branch if there is one, and else the repository's base.
    """

    kind: Literal["sync"] = "sync"
    snapshot: Snapshot | None = None
    message: str = ""  # of the commit, if one is needed


Chore = Annotated[Label | OpenMailbox | SetStatus | Assign | Comment | Sync, Field(discriminator="kind")]


class Errand(Record):
    """A chore as the outbox holds it."""

    walk: str
    number: int  # of the entry that issued it
    repo: str
    ticket: str
    claim: str  # the label that its mailboxes get
    branch: str
    chore: Chore


def lane(kind: str, repo: str, walk: str) -> str:
    return f"{kind} {repo}/{walk}"
