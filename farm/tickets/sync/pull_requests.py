"""Tickets' pull requests: looking at one, and the jobs that open and merge it. For any thread."""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from farm.adapters.forges.forge import NotMerged, Outdated
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.core.errors import FarmError
from farm.core.model.landing import BaseCommit
from farm.core.model.pull_request import MergeRules, Proposal, PullRequest, PullStatus
from farm.git.landing import gained_by
from farm.git.merge import merge_commits
from farm.git.message import harmless_title
from farm.git.remote import Remote, Tips
from farm.git.store import Store
from farm.tickets.rules.events import Done
from farm.tickets.rules.jobs import ForgeAction, MergePull, OpenPull, WalkJob
from farm.tickets.rules.pull_state import awaited
from farm.tickets.sync.connections import ConnectedRepo, Trackers
from farm.tickets.sync.landings import Landings

_COMPARISONS_KEPT = _RULES_KEPT = 1000
_RULES_SECONDS = 60  # for which a look believes them


class PullRequests:
    def __init__(self, store: Store, trackers: Trackers, landings: Landings) -> None:
        self._store, self._trackers, self._landings = store, trackers, landings
        self._conflicts = lru_cache(_COMPARISONS_KEPT)(self._compare)
        self._rules = lru_cache(_RULES_KEPT)(self._read_rules)
        self._doubted: set[str] = set()  # by URL: refused a merge, and not found mergeable by the forge since

    def carry_out(self, job: WalkJob, action: ForgeAction) -> Done:
        """Safe to repeat. Raises `FarmError` for what may pass."""
        try:
            repo = self._trackers.of(job.repo)
            if isinstance(action, OpenPull):
                return Done(job.number, pull=self._open(repo, job, action))
            with self._landings.alone(job.repo):
                return self._merge(repo, job, action)
        except Refused as refusal:
            return Done(job.number, refusal=str(refusal))

    def stamps(self, repo: ConnectedRepo) -> dict[int, str] | None:
        return repo.require_forge().stamps()

    def look(
        self, repo: ConnectedRepo, walk: str, branch: str, known: PullRequest, answered: Collection[str]
    ) -> PullStatus | None:
        """None while the forge lags behind a push, and would tell of an older commit's checks."""
        forge = repo.require_forge()
        pull = forge.get(known.number)
        if pull.mergeable or pull.state != "open":
            self._doubted.discard(pull.url)
        if pull.state != "open":
            return PullStatus(pull=pull, checks=forge.checks(pull.head), reviews=forge.reviews(pull.number))
        conflicts: tuple[str, ...] = ()
        gained: tuple[BaseCommit, ...] = ()
        if pull.head != known.head or not pull.mergeable:
            tips = self._remote(repo, pull.base).tips_with_base(branch)
            if tips.branch != pull.head:
                return None
            if tips.base and not pull.mergeable:  # git knows why not, and names the files
                conflicts, gained = self._conflicts(repo.name, walk, tips)
        reviews = forge.reviews(pull.number)
        new = (it for it in reviews if not it.approves and it.id not in answered)
        remarks = {it.id: tuple(forge.remarks(pull.number, it)) for it in new}
        # Whether it is mergeable comes and goes while the forge thinks, and would fill the journal. Once that has
        # cost a merge it is told, so that the forge's change of mind is news, which ends the pause before the next try.
        steady = pull.model_copy(update={"mergeable": not conflicts and pull.url not in self._doubted})
        rules = self._rules(repo.name, pull.base, int(time.monotonic() // _RULES_SECONDS))
        checks = forge.checks_under(rules, pull.head)
        return PullStatus(
            pull=steady, checks=checks, reviews=reviews, remarks=remarks, conflicts=conflicts, gained=gained
        )

    def _read_rules(self, repo: str, base: str, _period: int) -> MergeRules:
        return self._trackers.of(repo).require_forge().rules(base)

    def _open(self, repo: ConnectedRepo, job: WalkJob, action: OpenPull) -> PullRequest:
        forge, branch = repo.require_forge(), job.branch
        tips = self._remote(repo, repo.base).tips_with_base(branch)
        if action.number and (own := forge.get(action.number)).state != "open":
            has_more = own.state == "merged" and tips.branch not in (None, own.head)
            if not has_more and not forge.find(branch):
                return own
        if not tips.branch:
            raise Refused(f"the branch {branch} is not on the git host, so the forge has no changes to show")
        if not tips.base or self._is_merged(repo, job.walk, tips):
            raise Refused(f"the branch {branch} has no changes")
        base = tips.base_name or forge.default_branch()
        title = harmless_title(action.title)  # which a squash makes it
        pull = forge.propose(Proposal(branch=branch, base=base, title=title, body=action.body, draft=action.draft))
        return pull.model_copy(update={"head": tips.branch})

    def _merge(self, repo: ConnectedRepo, job: WalkJob, action: MergePull) -> Done:
        forge = repo.require_forge()
        if (pull := forge.get(action.number)).state != "open" or pull.queued:
            return Done(job.number, pull=pull)
        if pull.head != action.commit:
            raise Refused(f"the branch has moved on from {action.commit[:8]}")
        standing = (it for it in forge.reviews(action.number) if not it.approves or it.id in action.approvals)
        reviews = [it.model_copy(update={"commit": action.commit}) for it in standing]  # farm may have updated it
        rules = forge.rules(pull.base)
        status = PullStatus(pull=pull, checks=forge.checks_under(rules, action.commit), reviews=reviews)
        if lack := awaited(action.terms, status, action.were_red):
            raise Refused(f"it now waits for {lack.what}")
        base = self._landings.base_of(job, pull.base, action.commit)
        if not (action.tree and base.gives(action.commit, action.tree)):
            return Done(job.number, landing="base_moved")
        try:
            forge.merge(action.number, action.commit, rules.method_for(action.terms.merge_method))
        except NotMerged as refusal:
            if isinstance(refusal, Outdated) and not base.is_in(action.commit):
                return Done(job.number, landing="behind")
            if pull.mergeable and forge.get(action.number).mergeable:
                raise
            self._doubted.add(pull.url)
            remedy = f"if that lasts, a push to {pull.base} makes it compare again"
            raise Refused(f"it has yet to find it mergeable, and says: {refusal}; {remedy}") from None
        if (pull := forge.get(action.number)).state == "open" and not pull.queued:
            raise TrackerError(f"the forge has taken the merge of {pull.url}, but does not show it yet")
        with suppress(FarmError):  # no forge lets farm say where the base must be
            if pull.state == "merged" and base.has_gone_past(action.tree):
                return Done(job.number, pull=pull, landing="untested")
        return Done(job.number, pull=pull)

    def _is_merged(self, repo: ConnectedRepo, walk: str, tips: Tips) -> bool:
        tip, base = self._fetched(repo, walk, tips)
        return self._store.git.reaches(base, tip)

    def _compare(self, repo: str, walk: str, tips: Tips) -> tuple[tuple[str, ...], tuple[BaseCommit, ...]]:
        git, (tip, base) = self._store.git, self._fetched(self._trackers.of(repo), walk, tips)
        conflicts = tuple(merge_commits(git, tip, base)[1])
        return conflicts, gained_by(git, base, tip, conflicts) if conflicts else ()

    def _fetched(self, repo: ConnectedRepo, walk: str, tips: Tips) -> tuple[str, str]:
        assert tips.branch
        assert tips.base
        remote = self._remote(repo, repo.base)
        remote.fetch_base(tips.base)
        if not self._store.has(tips.branch):
            remote.fetch_tip(walk, tips.branch)
        return tips.branch, tips.base

    def _remote(self, repo: ConnectedRepo, base: str | None) -> Remote:
        return Remote(self._store, repo.name, repo.source, base)
