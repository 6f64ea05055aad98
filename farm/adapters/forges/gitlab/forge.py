"""The merge requests of a project on GitLab."""

import re
from datetime import UTC, datetime
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.forge import Forge, NotMerged, Outdated
from farm.adapters.forges.gitlab.api import UNSETTLED, GitLabApi, Project
from farm.adapters.forges.gitlab.pipelines import WHOLE, Pipelines
from farm.adapters.forges.gitlab.quick_actions import as_written
from farm.adapters.forges.gitlab.reviews import remarks_of, reviews_of, versions_of
from farm.adapters.forges.gitlab.webhooks import kind_of
from farm.adapters.forges.kind import Address
from farm.adapters.http.json_api import Reply
from farm.adapters.trackers.tracker import Refused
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
from farm.core.text import either

_TITLE_CHARACTERS = 240  # of 255, with the mark of a draft
_STAMPS = 50
_DRAFT = "Draft: "
_DRAFT_MARK = re.compile(r"^(?:\s*(?:draft:|\[draft\]|\(draft\)))+\s*", re.IGNORECASE)  # all that makes one a draft
_NOT_KNOWN_TO_MERGE = ("unchecked", "checking", "preparing", "approvals_syncing", "conflict")
_REFUSALS = (400, 401, 403, 405, 406, 409, 422)
_BOARDED = re.compile(r"(?:started a|added this merge request to the|enabled automatic add to) \[?merge train")
_OBSTACLES = {
    "ci_must_pass": "a pipeline must pass",
    "ci_still_running": "its pipeline is still running",
    "not_approved": "it lacks approvals that the project requires",
    "discussions_not_resolved": "its threads must be resolved",
    "merge_request_blocked": "another merge request blocks it",
}


class _Request(Record):
    iid: int
    web_url: str
    title: str
    description: str | None = None
    state: str
    updated_at: datetime
    draft: bool = False
    sha: str | None = None  # none for a moment after it is opened
    target_branch: str
    source_project_id: int | None = None
    target_project_id: int
    detailed_merge_status: str = "unchecked"
    has_conflicts: bool = False
    merge_when_pipeline_succeeds: bool = False  # any automatic merge, and so also on a train


class _Allowed(Record):
    access_level: int | None = None
    user_id: int | None = None
    group_id: int | None = None
    deploy_key_id: int | None = None


class _Protection(Record):
    name: str  # in which * stands for anything
    merge_access_levels: tuple[_Allowed, ...] = ()
    push_access_levels: tuple[_Allowed, ...] = ()


_REQUEST, _REQUESTS, _PROTECTIONS = TypeAdapter(_Request), TypeAdapter(list[_Request]), TypeAdapter(list[_Protection])


class GitLabForge(Forge):
    def __init__(self, address: Address) -> None:
        self._api = GitLabApi(address)
        self._pipelines = Pipelines(self._api)

    def check_access(self) -> None:
        self._api.require_writable("merge_requests")
        if self._api.project().jobs_enabled:
            self._api.get("/pipelines?per_page=1")

    def default_branch(self) -> str:
        if not (branch := self._api.project(afresh=True).default_branch):
            raise Refused(f"{self._api.address.project} has no branch yet; push one")
        return branch

    def find(self, branch: str) -> PullRequest | None:
        found = self._api.listed("/merge_requests", _REQUESTS, f"state=opened&source_branch={quote(branch, safe='')}")
        return next((self._pull_request(it) for it in found if it.source_project_id == it.target_project_id), None)

    def get(self, number: int) -> PullRequest:
        return self._pull_request(self._request(number))

    def stamps(self) -> dict[int, str]:
        """Soon after a change a review may leave no mark, so such a request's stamp is new each time."""
        found = self._api.get(f"/merge_requests?order_by=updated_at&sort=desc&per_page={_STAMPS}").read(_REQUESTS)
        now = datetime.now(UTC)
        return {
            it.iid: f"{min(now, it.updated_at + UNSETTLED)} {it.state} {it.sha} {it.detailed_merge_status}"
            for it in found
        }

    def texts(self, number: int) -> PullTexts:
        request = self._request(number)
        return PullTexts(title=as_written(_DRAFT_MARK.sub("", request.title)), body=as_written(request.description))

    def open(self, proposal: Proposal) -> PullRequest:
        branches = {"source_branch": proposal.branch, "target_branch": proposal.base}
        reply = self._api.send("POST", "/merge_requests", branches | _texts(proposal, draft=proposal.draft))
        return self._pull_request(reply.read(_REQUEST))

    def update(self, number: int, proposal: Proposal) -> PullRequest:
        texts = _texts(proposal, draft=self._request(number).draft)
        return self._pull_request(self._api.send("PUT", _path(number), texts).read(_REQUEST))

    def checks(self, commit: str) -> list[Check]:
        return self._pipelines.checks(commit)

    def reviews(self, number: int) -> list[PullReview]:
        return reviews_of(self._api, _path(number))

    def remarks(self, number: int, review: PullReview) -> list[Remark]:
        return remarks_of(self._api, _path(number), review)

    def rules(self, base: str) -> MergeRules:
        project = self._api.project(afresh=True)
        return MergeRules(
            methods=_methods_of(project),
            checks=(WHOLE,) if project.only_allow_merge_if_pipeline_succeeds else (),
            up_to_date=project.merge_method != "merge" and not project.has_trains,
            queue=project.has_trains,
            may_merge=self._may_merge_into(base),
        )

    def merge(self, number: int, commit: str, method: MergeMethod) -> None:
        """Never as an automatic merge, which GitLab would carry out later, whatever people have said by then."""
        project, wanted = self._api.project(afresh=True), {"sha": commit, "squash": method == "squash"}
        if method not in (methods := _methods_of(project)):  # GitLab would take its own in silence
            raise NotMerged(f"{self._api.address.project} allows only the mergeMethod {either(methods)}")
        if not project.has_trains:
            reply = self._api.send("PUT", f"{_path(number)}/merge", wanted, expecting=_REFUSALS)
        elif self._is_on_train(number, commit):
            return
        else:
            reply = self._api.send("POST", f"/merge_trains{_path(number)}", wanted, expecting=_REFUSALS)
        if reply.status >= 400:
            raise self._refusal(reply, self._request(number), commit)

    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        kind = kind_of(delivery, self._api.address.project)
        return kind in ("merge_request", "pipeline", "push") or (kind == "note" and "merge_request" in delivery.payload)

    def close(self) -> None:
        self._api.close()

    def _request(self, number: int) -> _Request:
        return self._api.get(_path(number)).read(_REQUEST)

    def _pull_request(self, request: _Request) -> PullRequest:
        is_open = request.state in ("opened", "locked")  # the second while it is being merged
        return PullRequest(
            number=request.iid,
            url=request.web_url,
            state="open" if is_open else "merged" if request.state == "merged" else "closed",
            head=request.sha or "",
            base=request.target_branch,
            draft=request.draft,
            mergeable=not request.has_conflicts and request.detailed_merge_status not in _NOT_KNOWN_TO_MERGE,
            queued=is_open and request.merge_when_pipeline_succeeds and self._api.project().has_trains,
        )

    def _is_on_train(self, number: int, commit: str) -> bool:
        """Raises `NotMerged` if it has been, with that commit. Only GitLab's notes remember that."""
        if (request := self._request(number)).sha != commit:
            raise NotMerged("the branch has moved")
        if request.merge_when_pipeline_succeeds or request.state != "opened":
            return True
        pushes = [it.created_at for it in versions_of(self._api, _path(number)) if it.head_commit_sha == commit]
        notes = self._api.notes(_path(number), "only_activity")
        said = [it.deed for it in notes if pushes and it.created_at > pushes[0] and "merge train" in it.deed]
        if any(map(_BOARDED.match, said)):
            raise NotMerged(f"it has left the merge train: {self._api.shown(said[-1].partition(' [Learn more]')[0])}")
        return False

    def _refusal(self, reply: Reply, request: _Request, commit: str) -> NotMerged:
        """The request could be read, so a 401 is not the token's fault."""
        status, base = request.detailed_merge_status, request.target_branch
        if request.sha != commit:
            return NotMerged("the branch has moved")
        if reply.status in (401, 403):
            return NotMerged(f"{self._api.me.username} may not merge into {base}; allow that in the branch's rules")
        if status == "need_rebase":
            return Outdated(f"the branch is behind {base}")
        if status == "mergeable":
            return NotMerged(self._api.message(reply))
        return NotMerged(_OBSTACLES.get(status) or f"its merge status is {self._api.shown(status)}")

    def _may_merge_into(self, base: str) -> bool | None:
        """By default GitLab lets only Maintainers merge into the default branch."""
        if self._api.get("/protected_branches?per_page=1", expecting=(403, 404)).status != 200:
            return None
        protections = [
            it
            for it in self._api.listed("/protected_branches", _PROTECTIONS)
            if re.fullmatch(".*".join(map(re.escape, it.name.split("*"))), base)
        ]
        allowed = [one for it in protections for one in (*it.merge_access_levels, *it.push_access_levels)]
        roles = [it.access_level for it in allowed if not (it.user_id or it.group_id or it.deploy_key_id)]
        is_named = any(it.user_id == self._api.me.id for it in allowed)
        if not protections or is_named or any(role and role <= self._api.own_role() for role in roles):
            return True
        return None if any(it.group_id for it in allowed) else False


def _path(number: int) -> str:
    return f"/merge_requests/{number}"


def _texts(proposal: Proposal, *, draft: bool) -> dict[str, str]:
    title = _DRAFT_MARK.sub("", " ".join(proposal.title.split()))[:_TITLE_CHARACTERS] or proposal.branch
    return {"title": _DRAFT * draft + title, "description": proposal.body}


def _methods_of(project: Project) -> tuple[MergeMethod, ...]:
    """The project decides whether there is a merge commit. The caller may at most ask to squash."""
    own: MergeMethod = "rebase" if project.merge_method == "ff" else "merge"
    if project.squash_option == "always":
        return ("squash",)
    return (own,) if project.squash_option == "never" else (own, "squash")
