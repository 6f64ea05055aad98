"""The pull requests of a repository on Gitea or Forgejo, with their checks and reviews."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from typing import TypeVar
from urllib.parse import quote, urljoin

from pydantic import TypeAdapter

from farm.adapters.forges.forge import Forge, NotMerged, Outdated, end_of_job_log
from farm.adapters.forges.issues import User, project_in
from farm.adapters.forges.kind import Address
from farm.adapters.http.json_api import JsonApi
from farm.adapters.trackers.tracker import Refused, TrackerError, sanitized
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

T = TypeVar("T")

_PAGE_SIZE = 50  # a server may give fewer
_STAMPS = 20  # it reads git for each one that it lists
_MOST_PAGES = 1000
_STATUSES_KEPT = 1000
_TITLE_CHARACTERS = 250
_DRAFT = "WIP: "
_DRAFT_MARK = re.compile(r"(?:\s*(?:WIP:|\[WIP\]))+\s*", re.IGNORECASE)  # all that makes one a draft
_VERDICTS = {"APPROVED": True, "REQUEST_CHANGES": False}
_BEHIND = "behind the base branch"
_CHOICE = re.compile(r"\{([^{}]*)\}")

_JOB = re.compile(r"/.*/actions/runs/\d+/jobs/\d+")  # another CI's address has a host
_LACKING = (403, 404)  # before Gitea 1.25, or once the log has expired


class _Side(Record):
    label: str  # the branch's name, even once it is deleted
    sha: str
    repo_id: int


class _Pull(Record):
    number: int
    html_url: str
    title: str
    body: str = ""
    state: str
    merged: bool
    mergeable: bool
    merge_base: str = ""
    updated_at: str = ""
    head: _Side
    base: _Side


class _Status(Record):
    id: int
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class _Review(Record):
    id: int
    user: User | None = None
    state: str
    body: str = ""
    commit_id: str = ""
    dismissed: bool = False
    official: bool = False
    stale: bool = False  # a push has altered the change since


class _Remark(Record):
    path: str
    body: str
    position: int = 0
    original_position: int = 0


class _Project(Record):
    default_branch: str
    archived: bool
    has_pull_requests: bool
    permissions: dict[str, bool]
    allow_merge_commits: bool = False
    allow_squash_merge: bool = False
    allow_rebase: bool = False


class _Branch(Record):
    protected: bool
    user_can_merge: bool
    enable_status_check: bool
    status_check_contexts: tuple[str, ...] | None = None
    effective_branch_protection_name: str = ""  # only an administrator is told


class _Protection(Record):
    block_on_outdated_branch: bool = False
    ignore_stale_approvals: bool = False


class _RunOrJob(Record):
    id: int
    html_url: str


class _Listing(Record):
    workflow_runs: list[_RunOrJob] | None = None
    jobs: list[_RunOrJob] | None = None


_LISTING, _BRANCH, _PROTECTION = TypeAdapter(_Listing), TypeAdapter(_Branch), TypeAdapter(_Protection)
_PULL, _PULLS, _STATUSES = TypeAdapter(_Pull), TypeAdapter(list[_Pull]), TypeAdapter(list[_Status])
_REVIEWS, _REMARKS = TypeAdapter(list[_Review]), TypeAdapter(list[_Remark])
_COMMITS = TypeAdapter(list[object])
_PROJECT, _USER, _USERS = TypeAdapter(_Project), TypeAdapter(User), TypeAdapter(list[User])


class GiteaForge(Forge):
    def __init__(self, address: Address) -> None:
        self._api = JsonApi.of(address.account, "token")
        self._address, self._path = address, f"/repos/{address.project}"
        self._checked = lru_cache(_STATUSES_KEPT)(self._check)  # a status never changes, so its log is read once

    def check_access(self) -> None:
        project, name = self._api.ask("GET", self._path).read(_PROJECT), self._address.project
        if project.archived or not project.has_pull_requests:
            raise Refused(f"{name} is archived, or its pull requests are turned off; change that in its settings")
        if not project.permissions.get("push"):
            raise Refused(f"{self._user.login} may not write to {name}; add that user as a collaborator")
        # There is no pull request 0, and the token's scope is checked before that is found.
        self._api.ask("PATCH", f"{self._path}/pulls/0", {}, expecting=(404,))
        self._api.ask("GET", "/user")

    def default_branch(self) -> str:
        return self._api.ask("GET", self._path).read(_PROJECT).default_branch

    def rules(self, base: str) -> MergeRules:
        it = self._api.ask("GET", self._path).read(_PROJECT)
        allowed = {"merge": it.allow_merge_commits, "squash": it.allow_squash_merge, "rebase": it.allow_rebase}
        methods = [name for name, is_allowed in allowed.items() if is_allowed]
        if not (branch := self._branch(base)):
            return MergeRules(methods=methods, queue=False)
        protection, checks = self._protection(branch), branch.status_check_contexts or ("*",)  # then any will do
        return MergeRules(
            methods=methods,
            checks=checks if branch.enable_status_check else (),
            up_to_date=protection.block_on_outdated_branch if protection else None,
            queue=False,
            may_merge=branch.user_can_merge,
        )

    def is_named_by(self, required: str, check: str) -> bool:
        """It is a glob, which may have `{one,other}` and escapes."""
        if choice := _CHOICE.search(required):
            before, after = required[: choice.start()], required[choice.end() :]
            return any(self.is_named_by(before + it + after, check) for it in choice[1].split(","))
        return fnmatchcase(check, re.sub(r"\\([*?[])|\\(.)", lambda it: it[2] or f"[{it[1]}]", required))

    def stamps(self) -> dict[int, str]:
        pulls = self._api.ask("GET", f"{self._path}/pulls?state=all&sort=recentupdate&limit={_STAMPS}").read(_PULLS)
        return {it.number: f"{it.updated_at} {it.state} {it.head.sha}" for it in pulls}

    def texts(self, number: int) -> PullTexts:
        pull = self._pull(number)
        return PullTexts(title=_without_draft_mark(pull.title), body=pull.body)

    def find(self, branch: str) -> PullRequest | None:
        pulls = self._pages("/pulls?state=open&", _PULLS)
        own = (it for it in pulls if (it.head.label, it.head.repo_id) == (branch, it.base.repo_id))
        return next(map(_pull_request, own), None)

    def get(self, number: int) -> PullRequest:
        """Gitea reads whether it is merged before whether it is closed, so during a merge it may seem only closed."""
        for _ in range(2):
            pull = _pull_request(self._pull(number))
            if pull.state != "closed":
                break
        return pull

    def open(self, proposal: Proposal) -> PullRequest:
        wanted = {"head": proposal.branch, "base": proposal.base, **_texts(proposal, draft=proposal.draft)}
        reply = self._api.ask("POST", f"{self._path}/pulls", wanted, expecting=(404,))
        if reply.status == 404:  # its list of branches lags behind a push, so this may pass
            raise TrackerError(f"{self._address.project} lacks the branch {proposal.branch} or {proposal.base}")
        return _pull_request(reply.read(_PULL))

    def update(self, number: int, proposal: Proposal) -> PullRequest:
        texts = _texts(proposal, draft=self.get(number).draft)
        return _pull_request(self._api.ask("PATCH", f"{self._path}/pulls/{number}", texts).read(_PULL))

    def checks(self, commit: str) -> list[Check]:
        # The oldest first, so that a status which arrives meanwhile moves none to another page.
        statuses = self._pages(f"/statuses/{quote(commit, safe='')}?sort=highestindex&", _STATUSES)
        latest = {it.context: it for it in sorted(statuses, key=lambda it: it.id)}
        return [self._checked(commit, latest[name]) for name in sorted(latest)]

    def reviews(self, number: int) -> list[PullReview]:
        verdicts = (it for it in self._pages(f"/pulls/{number}/reviews?", _REVIEWS) if it.state in _VERDICTS)
        latest = {it.user: it for it in sorted(verdicts, key=lambda it: it.id) if it.user}
        # A review is `official` if its author's approval counts, but stops being so once another is requested.
        objects = any(not (it.official or it.dismissed or _VERDICTS[it.state]) for it in latest.values())
        writers = self._api.ask("GET", f"{self._path}/assignees").read(_USERS) if objects else []
        stale = {user for user, it in latest.items() if it.stale and _VERDICTS[it.state]}
        if stale and self._protection_of(self._pull(number)).ignore_stale_approvals:
            latest = {user: it for user, it in latest.items() if user not in stale}
        return [
            PullReview(
                id=str(it.id), by=user.login, approves=_VERDICTS[it.state], commit=it.commit_id, text=sanitized(it.body)
            )
            for user, it in latest.items()
            if not it.dismissed and user.id > 0 and user != self._user
            if it.official or (user in writers and not _VERDICTS[it.state])
        ]

    def remarks(self, number: int, review: PullReview) -> list[Remark]:
        found = self._api.ask("GET", f"{self._path}/pulls/{number}/reviews/{int(review.id)}/comments").read(_REMARKS)
        return [
            Remark(path=sanitized(it.path), line=it.position or it.original_position or None, text=sanitized(it.body))
            for it in found
        ]

    def merge(self, number: int, commit: str, method: MergeMethod) -> None:
        """For a moment after a push to the base, Gitea would merge a branch that its own rule forbids."""
        if self._is_behind(pull := self._pull(number), commit) and self._protection_of(pull).block_on_outdated_branch:
            raise Outdated(f"the branch is behind {pull.base.label}")
        wanted = {"Do": method, "head_commit_id": commit}
        reply = self._api.ask("POST", f"{self._path}/pulls/{number}/merge", wanted, expecting=(405, 409, 422, 423))
        if reply.status >= 400:
            said = self._api.message(reply)
            raise (Outdated if _BEHIND in said and self._is_behind(self._pull(number), commit) else NotMerged)(said)

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        return project_in(delivery) == self._address.project.casefold() and "issue" not in delivery.payload

    def close(self) -> None:
        self._api.close()

    @cached_property
    def _user(self) -> User:
        return self._api.ask("GET", "/user").read(_USER)

    def _pull(self, number: int) -> _Pull:
        return self._api.ask("GET", f"{self._path}/pulls/{number}").read(_PULL)

    def _branch(self, name: str) -> _Branch | None:
        reply = self._api.ask("GET", f"{self._path}/branches/{quote(name)}", expecting=(404,))
        return reply.read(_BRANCH) if reply.status == 200 else None

    def _protection(self, branch: _Branch) -> _Protection | None:
        """None if the token may not know."""
        if not (name := quote(branch.effective_branch_protection_name, safe="")):
            return None if branch.protected else _Protection()
        reply = self._api.ask("GET", f"{self._path}/branch_protections/{name}", expecting=(403, 404))
        return reply.read(_PROTECTION) if reply.status == 200 else None

    def _protection_of(self, pull: _Pull) -> _Protection:
        """Of its base, as far as the token may know."""
        branch = self._branch(pull.base.label)
        return (branch and self._protection(branch)) or _Protection()

    def _is_behind(self, pull: _Pull, commit: str) -> bool:
        """By git, since what Gitea has noted of that lags behind a push to either branch."""
        if pull.head.sha != commit or pull.merge_base == pull.base.sha:
            return False
        query = f"sha={pull.base.sha}&not={quote(commit, safe='')}&limit=1&stat=false&files=false&verification=false"
        reply = self._api.ask("GET", f"{self._path}/commits?{query}", expecting=(404,))  # if it counts none
        return reply.status == 200 and bool(reply.read(_COMMITS))

    def _check(self, commit: str, status: _Status) -> Check:
        name, link = sanitized(status.context), sanitized(status.target_url)
        url = urljoin(self._address.server, link) if link.startswith("/") and link[1:2].isalnum() else link or None
        if status.status not in ("failure", "error", "warning"):  # the forge itself merges over none of these
            skipped = status.status == "skipped"
            return Check(
                name=name,
                state="passed" if skipped or status.status == "success" else "pending",
                url=url,
                skipped=skipped,
            )
        output = f"{status.description}\n{_job_log(self._api, self._path, commit, link)}".strip()
        return Check(name=name, state="failed", url=url, output=sanitized(output))

    def _pages(self, path: str, shape: TypeAdapter[list[T]]) -> Iterator[T]:
        for page in range(1, _MOST_PAGES + 1):
            if not (found := self._api.ask("GET", f"{self._path}{path}limit={_PAGE_SIZE}&page={page}").read(shape)):
                return
            yield from found
        raise TrackerError(f"{self._address.server} gave more than the limit of {_MOST_PAGES} pages")


def _without_draft_mark(title: str) -> str:
    mark = _DRAFT_MARK.match(title)
    return title[mark.end() if mark else 0 :]


def _texts(proposal: Proposal, *, draft: bool) -> dict[str, str]:
    title = _DRAFT * draft + _without_draft_mark(proposal.title)
    return {"title": sanitized(title[:_TITLE_CHARACTERS]), "body": sanitized(proposal.body)}


def _pull_request(pull: _Pull) -> PullRequest:
    return PullRequest(
        number=pull.number,
        url=pull.html_url,
        state="merged" if pull.merged else "open" if pull.state == "open" else "closed",
        head=pull.head.sha,
        base=pull.base.label,
        draft=bool(_DRAFT_MARK.match(pull.title)),
        mergeable=pull.mergeable,
    )


def _job_log(api: JsonApi, project: str, commit: str, address: str) -> str:
    """Its end, or nothing. The status of a job of Gitea's own Actions says only that it failed.

    `project` is the repository's path in the API, and `address` the status's link.
    """
    if not _JOB.fullmatch(address):
        return ""
    runs = _listed(api, f"{project}/actions/runs?head_sha={quote(commit, safe='')}&status=failure").workflow_runs
    for run in (it for it in runs or () if it.html_url.endswith(address.rpartition("/jobs/")[0])):
        jobs = _listed(api, f"{project}/actions/runs/{run.id}/jobs?status=failure").jobs
        for job in (it for it in jobs or () if it.html_url.endswith(address)):
            reply = api.ask("GET", f"{project}/actions/jobs/{job.id}/logs", expecting=_LACKING)
            return end_of_job_log(reply.content) if reply.status == 200 else ""
    return ""


def _listed(api: JsonApi, path: str) -> _Listing:
    reply = api.ask("GET", path, expecting=_LACKING)
    return reply.read(_LISTING) if reply.status == 200 else _Listing()
