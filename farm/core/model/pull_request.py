"""A pull request, as every forge tells of it. Journals keep these: add fields, and rename none."""

from typing import Literal, get_args

from pydantic import Field

from farm.core.model.landing import BaseCommit
from farm.core.model.record import Record

MergeMethod = Literal["merge", "squash", "rebase"]


class Proposal(Record):
    """What farm wants a pull request to be."""

    branch: str
    base: str
    title: str
    body: str
    draft: bool = False  # only when it is opened, since a person may mark it ready


class PullRequest(Record):
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    head: str  # the commit, which may lag behind a push
    base: str  # the branch
    draft: bool = False
    mergeable: bool = False  # also false while the forge has yet to work it out
    queued: bool = False  # it is in the forge's own merge queue


class PullTexts(Record):
    """As they stand on the forge, where people edit them too."""

    title: str  # without what marks a draft
    body: str


class MergeRules(Record):
    """What a forge asks of a merge into one branch. None: the token may not know."""

    methods: tuple[MergeMethod, ...] | None = None  # those that it allows
    checks: tuple[str, ...] | None = None  # those that it requires, as `Forge.is_named_by` reads them
    up_to_date: bool | None = None  # a branch must hold the base's latest commit
    queue: bool | None = None  # a pull request must go through the forge's own merge queue
    may_merge: bool | None = None  # farm's account may

    def method_for(self, named: MergeMethod | None) -> MergeMethod:
        """A named one stands, so that a forge which has ceased to allow it says so."""
        allowed: list[MergeMethod] = [it for it in get_args(MergeMethod) if it in (self.methods or ())]
        return named or next(iter(allowed), "merge")


class Check(Record):
    """The latest result under one name, for one commit."""

    name: str
    state: Literal["pending", "passed", "failed"]
    url: str | None = None
    output: str = ""  # of one that failed: all that the forge tells
    skipped: bool = False  # it passes without having run
    required: bool = False  # by the forge, so it counts whatever the workflow says


class Remark(Record):
    """A review's comment on a place in the change."""

    path: str
    line: int | None = None
    text: str


class PullReview(Record):
    id: str
    by: str
    approves: bool  # or else it asks for changes
    commit: str  # the one that its author was shown
    text: str = ""
    at: int | None = None  # from a forge that may later name another commit for it


class PullStatus(Record):
    """One look at a pull request. Checks and conflicts are those of its head."""

    pull: PullRequest
    checks: tuple[Check, ...] = ()
    reviews: tuple[PullReview, ...] = ()
    remarks: dict[str, tuple[Remark, ...]] = Field(default_factory=dict)  # by review, for new requests for changes
    conflicts: tuple[str, ...] = ()  # with the base, by file
    gained: tuple[BaseCommit, ...] = ()  # the commits on the base that those are with

    @property
    def approvers(self) -> list[str]:
        return [it.by for it in self.reviews if it.approves and it.commit == self.pull.head]

    def without_texts(self) -> "PullStatus":
        checks = tuple(it.model_copy(update={"output": ""}) for it in self.checks)
        reviews = tuple(it.model_copy(update={"text": ""}) for it in self.reviews)
        return PullStatus(pull=self.pull, checks=checks, reviews=reviews, conflicts=self.conflicts)


class PullTerms(Record):
    """Those of a `pullRequest` node."""

    merge: bool = False
    merge_method: MergeMethod | None = None  # by default one that the forge allows
    draft: bool = False
    checks: tuple[str, ...] | None = None  # those that count; by default all, of which there must be one
