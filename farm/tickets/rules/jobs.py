"""A walk's jobs, each with one action on its tracker, branch or forge. Each is journaled, and is safe to repeat."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from farm.core.model.flow import Snapshot
from farm.core.model.landing import Candidate
from farm.core.model.pull_request import MergeMethod, PullTerms
from farm.core.model.record import Record
from farm.core.model.signals import SessionUpdate

KINDS = TRACKER_JOB, BRANCH_JOB, FORGE_JOB = "ticket", "branch", "forge"  # the outbox's; a walk has a lane for each
TRACKER_POLL, PULL_REQUEST_POLL, BRANCH_POLL = "tracker polls", "pull request polls", "branch polls"  # periodic jobs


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


class PostSessionUpdate(Record):
    kind: Literal["narrate"] = "narrate"
    id: str
    narration: SessionUpdate


class Link(Record):
    kind: Literal["link"] = "link"
    url: str
    title: str


class OpenPull(Record):
    """Or updates the open one. Its result is the pull request, with the branch's tip as its head."""

    kind: Literal["pull"] = "pull"
    title: str
    body: str
    draft: bool = False
    number: int | None = None  # of the walk's own, which a person may have merged or closed meanwhile


class MergePull(Record):
    """It may be sent long after it was decided, so it looks once more at the checks and the reviews."""

    kind: Literal["merge"] = "merge"
    number: int
    commit: str
    terms: PullTerms
    were_red: tuple[str, ...] = ()
    approvals: tuple[str, ...] = ()  # the ids of those that count
    tree: str | None = None  # that has passed; it is merged only if that is what the base then has


class BuildCandidate(Record):
    """Merges the ticket's commit with what is ahead of it in the landing queue. Its result is a `Candidate`."""

    kind: Literal["candidate"] = "candidate"
    commit: str
    base: str | None = None  # the branch
    onto: str | None = None  # the commit of the candidate ahead; without one, the base as it is now
    touched: bool
    snapshot: Snapshot  # the ticket's files
    known: Candidate | None = None  # the last, whose files will do if the tree is the same


class Land(Record):
    """Moves the base to that tree with git alone, if merging the commit there still gives it."""

    kind: Literal["land"] = "land"
    commit: str
    base: str | None = None
    tree: str
    method: MergeMethod
    title: str
    summary: str


class SyncBranch(Record):
    """Commits what is uncommitted, takes in people's commits and pushes the branch. Its result is a snapshot.

    Without a snapshot it only fetches: the ticket's branch if there is one, and else the repository's base.
    """

    kind: Literal["sync"] = "sync"
    snapshot: Snapshot | None = None
    message: str = ""  # of the commit, if one is needed: its title
    summary: str = ""  # and its body
    restore: bool = False  # it pushes even a branch that a person has deleted
    keep_base: bool = False  # it also stores a snapshot of the base
    update: bool = False  # it merges the base in, unless that conflicts
    delete: str | None = None  # a commit that is merged: it deletes the branch if that is still there


TrackerAction = Label | OpenMailbox | SetStatus | Assign | Comment | PostSessionUpdate | Link
ForgeAction = OpenPull | MergePull
LandingAction = BuildCandidate | Land
Action = Annotated[TrackerAction | ForgeAction | LandingAction | SyncBranch, Field(discriminator="kind")]


class WalkJob(Record):
    """As the outbox holds it."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    walk: str
    number: int  # of the entry that issued it
    repo: str
    ticket: str
    claim: str  # the label that its mailboxes get
    branch: str
    action: Action = Field(alias="chore")  # the stored key


def kind_of(action: Action) -> str:
    if isinstance(action, ForgeAction | LandingAction):
        return FORGE_JOB
    return BRANCH_JOB if isinstance(action, SyncBranch) else TRACKER_JOB


def lane(kind: str, repo: str, walk: str) -> str:
    return f"{kind} {repo}/{walk}"


def purpose_of(action: Action) -> str:
    """Completes "farm wants to ..."."""
    match action:
        case SyncBranch() if action.delete:
            return "delete its branch"
        case BuildCandidate() | Land():
            return "merge it with its base" if isinstance(action, BuildCandidate) else "merge it"
        case SyncBranch():
            return "bring its branch up to date" if action.snapshot else "fetch its repository"
        case Label():
            return f"change the labels {', '.join((*action.add, *action.remove))}"
        case PostSessionUpdate():
            return "tell its agent session"
        case Link():
            return "link its pull request"
        case OpenPull():
            return "open or update its pull request"
        case MergePull():
            return "merge its pull request"
    whom = f"the sub-ticket for {action.mailbox}" if action.mailbox else "the ticket"
    match action:
        case OpenMailbox():
            return f"open {whom}"
        case SetStatus():
            return "read its status" if action.only_look else f"set {whom} to {action.status}"
        case Assign():
            return f"assign {whom} to {action.assignee}"
        case Comment():
            return f"comment on {whom}"
