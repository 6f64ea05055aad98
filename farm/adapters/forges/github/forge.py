"""The pull requests of a repository on GitHub, with their checks and reviews."""

import time
from datetime import datetime
from math import inf
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.forge import Forge, NotMerged, Outdated
from farm.adapters.forges.github import merge_queue
from farm.adapters.forges.github.api import GitHubApi
from farm.adapters.forges.github.checks import Checks
from farm.adapters.forges.github.rules import read_rules
from farm.adapters.forges.issues import User, project_in
from farm.adapters.forges.kind import Address
from farm.adapters.trackers.tracker import milliseconds, sanitized
from farm.core.model.pull_request import (
    Check,
    MergeMethod,
    MergeRules,
    Proposal,
    PullRequest,
    PullReview,
    PullTexts,
    Remark,
)
from farm.core.model.record import Record
from farm.core.model.signals import WebhookDelivery
from farm.core.text import some_of

EVENTS = ("pull_request", "pull_request_review", "check_run", "check_suite", "workflow_run", "status", "push")

_TITLE_CHARACTERS = 250
_VERDICTS = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
_STAMPS = 50
_NAMED = 5
_QUEUE_SECONDS = 600  # for which it is believed that a branch has one, or none


class _Repository(Record):
    id: int


class _Side(Record):
    ref: str
    sha: str
    repo: _Repository | None = None


class _Pull(Record):
    number: int
    html_url: str
    title: str
    body: str | None = None
    state: str
    updated_at: str
    merged_at: str | None = None
    draft: bool = False
    mergeable: bool | None = None
    mergeable_state: str = ""
    head: _Side
    base: _Side


class _Review(Record):
    id: int
    user: User | None = None
    state: str
    body: str | None = None
    commit_id: str | None = None
    submitted_at: datetime | None = None


class _Remark(Record):
    path: str
    body: str
    line: int | None = None
    original_line: int | None = None
    pull_request_review_id: int | None = None


class _Push(Record):
    after: str
    timestamp: datetime


class _Comparison(Record):
    behind_by: int


_PULL, _PULLS = TypeAdapter(_Pull), TypeAdapter(list[_Pull])
_REVIEWS, _REMARKS = TypeAdapter(list[_Review]), TypeAdapter(list[_Remark])
_PUSHES, _COMPARISON = TypeAdapter(list[_Push]), TypeAdapter(_Comparison)


class GitHubForge(Forge):
    def __init__(self, address: Address) -> None:
        self._api = GitHubApi(address)
        self._checks = Checks(self._api)
        self._queues: dict[str, tuple[bool, float]] = {}  # by base: whether it has one, and when that was read

    def check_access(self) -> None:
        base = self._api.require_writable().default_branch
        self._api.get("/pulls?per_page=1", needs="read pull requests")
        self._checks.try_access(base)
        self._api.try_writing("/pulls", {"head": base, "base": base}, "write pull requests")
        self._api.try_writing("/git/refs", {"ref": "", "sha": "0" * 40}, "write contents")

    def rules(self, base: str) -> MergeRules:
        """A required check that the token cannot see would be awaited for ever, so then GitHub alone waits for them."""
        rules = read_rules(self._api, base)
        self._queues[base] = bool(rules.queue), time.monotonic()
        return rules.model_copy(update={"checks": None}) if rules.checks and not self._checks.sees_all(base) else rules

    def stamps(self) -> dict[int, str]:
        pulls = self._api.get(f"/pulls?state=all&sort=updated&direction=desc&per_page={_STAMPS}").read(_PULLS)
        return {it.number: f"{it.updated_at} {it.state} {it.head.sha}" for it in pulls}

    def texts(self, number: int) -> PullTexts:
        pull = self._pull(number)
        return PullTexts(title=pull.title, body=pull.body or "")

    def default_branch(self) -> str:
        return self._api.project().default_branch

    def find(self, branch: str) -> PullRequest | None:
        head = quote(f"{self._api.address.project.partition('/')[0]}:{branch}", safe="")
        pulls = self._api.listed("/pulls", _PULLS, f"state=open&head={head}")
        return next((_pull_request(it) for it in pulls if (it.head.ref, it.head.repo) == (branch, it.base.repo)), None)

    def get(self, number: int) -> PullRequest:
        pull = _pull_request(self._pull(number))
        if pull.state == "open" and self._has_queue(pull.base):
            return pull.model_copy(update={"queued": merge_queue.place_of(self._api, number).is_in_merge_queue})
        return pull

    def open(self, proposal: Proposal) -> PullRequest:
        wanted = {"head": proposal.branch, "base": proposal.base, "draft": proposal.draft, **_texts(proposal)}
        return _pull_request(self._api.send("POST", "/pulls", wanted).read(_PULL))

    def update(self, number: int, proposal: Proposal) -> PullRequest:
        return _pull_request(self._api.send("PATCH", f"/pulls/{number}", _texts(proposal)).read(_PULL))

    def checks(self, commit: str) -> list[Check]:
        return self._checks.of(commit)

    def reviews(self, number: int) -> list[PullReview]:
        verdicts = (it for it in self._api.listed(f"/pulls/{number}/reviews", _REVIEWS) if it.state in _VERDICTS)
        latest = {it.user.login: it for it in verdicts if it.user and it.user.type != "Bot"}
        pushes = self._pushes(number) if any(it.state == "APPROVED" for it in latest.values()) else []
        return [
            PullReview(
                id=str(it.id),
                by=by,
                approves=it.state == "APPROVED",
                commit=_reviewed_commit(it, pushes),
                text=sanitized(it.body or ""),
                at=milliseconds(it.submitted_at) if it.submitted_at else None,
            )
            for by, it in latest.items()
            if it.state != "DISMISSED" and by != self._api.user and self._api.may(by)
        ]

    def remarks(self, number: int, review: PullReview) -> list[Remark]:
        """The review's own listing of them tells no lines."""
        return [
            Remark(path=sanitized(it.path), line=it.line or it.original_line, text=sanitized(it.body))
            for it in self._api.listed(f"/pulls/{number}/comments", _REMARKS)
            if str(it.pull_request_review_id) == review.id
        ]

    def merge(self, number: int, commit: str, method: MergeMethod) -> None:
        """The rules are heeded first, since GitHub would let an administrator's token pass over them."""
        pull = self._pull(number)
        if pull.head.sha != commit:
            raise NotMerged(f"the branch has moved on from {commit[:8]}")
        if pull.mergeable_state == "unstable" and not self._checks.sees_all(commit):
            self._require_no_unseen_check(pull)
        if (rules := self.rules(pull.base.ref)).queue:
            self._enqueue(number, commit)
            return
        self._require_up_to_date(pull, rules)
        wanted = {"sha": commit, "merge_method": method}
        reply = self._api.send("PUT", f"/pulls/{number}/merge", wanted, expecting=(405, 409, 422))
        if reply.status >= 400:
            if (pull := self._pull(number)).head.sha == commit:  # its words blame the checks, as "expected"
                self._require_up_to_date(pull, rules)
            raise NotMerged(self._api.message(reply))

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        return delivery.event in EVENTS and project_in(delivery) == self._api.address.project.casefold()

    def close(self) -> None:
        self._api.close()

    def _pull(self, number: int) -> _Pull:
        return self._api.get(f"/pulls/{number}").read(_PULL)

    def _has_queue(self, base: str) -> bool:
        has_one, read_at = self._queues.get(base, (False, -inf))
        return has_one if time.monotonic() < read_at + _QUEUE_SECONDS else bool(self.rules(base).queue)

    def _require_up_to_date(self, pull: _Pull, rules: MergeRules) -> None:
        """`mergeable_state` lags behind a push, and has room for only one of several causes."""
        if rules.up_to_date or pull.mergeable_state == "behind":
            rest = f"/compare/{quote(pull.base.ref, safe='')}...{pull.head.sha}?per_page=1"
            if self._api.get(rest, keep=False).read(_COMPARISON).behind_by:
                raise Outdated(f"the branch is behind {pull.base.ref}")

    def _require_no_unseen_check(self, pull: _Pull) -> None:
        if all(it.state == "passed" for it in self.checks(pull.head.sha)):
            raise NotMerged("a check that farm's token cannot read has not passed; an App or a classic token can")

    def _enqueue(self, number: int, commit: str) -> None:
        if (place := merge_queue.place_of(self._api, number)).is_in_merge_queue:
            return
        removal = place.last_removal
        if removal and not any(it.after == commit and it.timestamp > removal.created_at for it in self._pushes(number)):
            tested = self.checks(removal.before_commit.oid) if removal.before_commit else []
            failed = [it.name for it in tested if it.state == "failed"]
            why = sanitized(removal.reason or "no reason given").replace("_", " ")
            which = f": {some_of(failed, _NAMED)}" if failed else ""
            raise NotMerged(f"GitHub's merge queue dropped {commit[:8]} ({why}{which}); queue it again, or push to it")
        merge_queue.enqueue(self._api, place, commit)

    def _pushes(self, number: int) -> list[_Push]:
        """To its branch, the newest first. An old Enterprise Server tells of none."""
        branch = self._pull(number).head.ref
        pages = self._api.pages("/activity", f"ref={quote(f'refs/heads/{branch}', safe='')}", expecting=(404,))
        return [it for page in pages if page.status == 200 for it in page.read(_PUSHES)]


def _reviewed_commit(review: _Review, pushes: list[_Push]) -> str:
    """GitHub moves an approval to a later commit with the same diff. Its times of pushes show that, by one clock."""
    named, at = review.commit_id or "", review.submitted_at
    earlier = [it.after for it in pushes if at and it.timestamp < at]
    is_moved = named not in earlier and any(it.after == named for it in pushes)
    return next(iter(earlier), "") if is_moved else named


def _texts(proposal: Proposal) -> dict[str, str]:
    return {"title": sanitized(proposal.title[:_TITLE_CHARACTERS]), "body": sanitized(proposal.body)}


def _pull_request(pull: _Pull) -> PullRequest:
    return PullRequest(
        number=pull.number,
        url=pull.html_url,
        state="merged" if pull.merged_at else "open" if pull.state == "open" else "closed",
        head=pull.head.sha,
        base=pull.base.ref,
        draft=pull.draft,
        mergeable=bool(pull.mergeable),
    )
