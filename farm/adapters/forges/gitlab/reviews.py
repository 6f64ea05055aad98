"""Approvals and requests for changes on GitLab, which ties neither to a commit nor to the comments made with it."""

from datetime import datetime

from pydantic import TypeAdapter

from farm.adapters.forges.gitlab.api import GitLabApi, Note, Person
from farm.adapters.trackers.tracker import milliseconds, sanitized
from farm.core.model.pull_request import PullReview, Remark
from farm.core.model.record import Record

_APPROVED, _REQUESTED = "approved this merge request", "requested changes"


class _Approval(Record):
    user: Person
    approved_at: datetime | None = None  # an older server does not tell


class _Approvals(Record):
    """Not its `approved`, which is true with no approver where no rule asks for one."""

    approved_by: tuple[_Approval, ...] = ()


class _Reviewer(Record):
    user: Person
    state: str


class Version(Record):
    """What a push has made of a merge request."""

    head_commit_sha: str | None = None
    created_at: datetime


_APPROVALS, _REVIEWERS, _VERSIONS = TypeAdapter(_Approvals), TypeAdapter(list[_Reviewer]), TypeAdapter(list[Version])


def versions_of(api: GitLabApi, path: str) -> list[Version]:
    """The newest first."""
    return sorted(api.listed(f"{path}/versions", _VERSIONS), key=lambda it: it.created_at, reverse=True)


def reviews_of(api: GitLabApi, path: str) -> list[PullReview]:
    """A request for changes stands until its author approves, or is taken off the reviewers."""

    def counts(person: Person) -> bool:
        return person.id != api.me.id and api.is_writer(person.id)

    approvals = {it.user: it.approved_at for it in api.get(f"{path}/approvals").read(_APPROVALS).approved_by}
    approvals = {person: at for person, at in approvals.items() if counts(person)}
    others = [it for it in api.get(f"{path}/reviewers").read(_REVIEWERS) if it.user not in approvals]
    notes = api.notes(path) if others or None in approvals.values() else []
    verdicts = {it.author: it for it in notes if it.deed in (_APPROVED, _REQUESTED)}
    requests = {by for by, it in verdicts.items() if it.deed == _REQUESTED}
    objectors = [
        it.user for it in others if (it.state == "requested_changes" or it.user in requests) and counts(it.user)
    ]
    versions = versions_of(api, path) if approvals or objectors else []

    def review(by: Person, at: datetime | None, *, approves: bool) -> PullReview:
        if not at and (note := verdicts.get(by)) and note.deed == (_APPROVED if approves else _REQUESTED):
            at = note.created_at
        said = (it.body or "" for it in _said_with_verdict(notes, by.username) if not it.position and not approves)
        return PullReview(
            id=f"{by.id}-{'approval' if approves else 'request'}-{milliseconds(at) if at else 0}",
            by=by.username,
            approves=approves,
            # Both times are by GitLab's clock. An approval of unknown time is of no commit.
            commit=next((it.head_commit_sha or "" for it in versions if at and it.created_at < at), ""),
            text=sanitized("\n\n".join(said)),
        )

    return [
        *(review(by, at, approves=True) for by, at in approvals.items()),
        *(review(by, None, approves=False) for by in objectors),
    ]


def remarks_of(api: GitLabApi, path: str, review: PullReview) -> list[Remark]:
    return [
        Remark(path=sanitized(at.new_path or ""), line=at.new_line or at.old_line, text=sanitized(it.body or ""))
        for it in _said_with_verdict(api.notes(path), review.by)
        if (at := it.position)
    ]


def _said_with_verdict(notes: list[Note], by: str) -> list[Note]:
    """A person's comments since their verdict before the latest."""
    own = [it for it in notes if it.author.username == by]
    verdicts = [place for place, it in enumerate(own) if it.deed in (_APPROVED, _REQUESTED)]
    return [it for it in own[verdicts[-2] if len(verdicts) > 1 else 0 :] if it.is_comment]
