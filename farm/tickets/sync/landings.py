"""The landing queue's work in git: it makes candidates, and lets the base move only to a tree that has passed.

Whatever the queue believes, each landing merges anew with the base as the git host has it, and compares the trees.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from farm.core.model.landing import Candidate
from farm.core.text import printable
from farm.git import snapshot
from farm.git.branch_record import BranchRecords
from farm.git.command import CannotDeliver, GitError
from farm.git.committer import CannotSign, Committer
from farm.git.landing import gained_by, landing_commit
from farm.git.merge import merge_commits
from farm.git.message import commit_message
from farm.git.publisher import Publisher, open_branch
from farm.git.remote import PushRefused, Remote
from farm.git.snapshot import Snapshot
from farm.git.store import Store
from farm.tickets.rules.events import Done, Failed
from farm.tickets.rules.jobs import BuildCandidate, Land, LandingAction, WalkJob
from farm.tickets.sync.connections import Trackers

_PUSH_TRIES = 3
_CONFLICTS_KEPT = 100


@dataclass(frozen=True)
class Base:
    """As the git host has it now."""

    remote: Remote
    name: str
    tip: str
    branch_tip: str | None  # of the ticket's branch

    def gives(self, head: str, tree: str) -> bool:
        """Whether merging that commit here gives that tree."""
        return merge_commits(self.remote.store.git, self.tip, head) == (tree, [])

    def is_in(self, head: str) -> bool:
        return self.remote.store.git.reaches(head, self.tip)

    def has_gone_past(self, tree: str) -> bool:
        """Whether it has moved since, and never to that tree."""
        if not (now := self.remote.tip_of(self.name)) or now == self.tip:
            return False
        self.remote.fetch_base(now)
        listed = ("--first-parent", "--no-commit-header", "--format=%T", now, f"^{self.tip}")
        git = self.remote.store.git
        return tree not in (git.tree_of(self.tip), *git.text("rev-list", *listed).split())


class Landings:
    """For any thread. Each job is safe to repeat."""

    def __init__(self, store: Store, records: BranchRecords, trackers: Trackers) -> None:
        self._store, self._git, self._records, self._trackers = store, store.git, records, trackers

    def carry_out(self, job: WalkJob, action: LandingAction) -> Done | Failed:
        """Raises `FarmError` for what may pass."""
        try:
            with open_branch(self._store, self._records, job.walk, job.branch, owner=job.walk) as publisher:
                if isinstance(action, BuildCandidate):
                    return Done(job.number, candidate=self._build(job, action, publisher))
                with self.alone(job.repo):
                    return self._land(job, action, publisher)
        except (PushRefused, CannotDeliver, CannotSign) as error:
            return Failed(job.number, printable(f"cannot merge {job.branch} into its base: {error}"), refused=True)

    def alone(self, repo: str) -> AbstractContextManager[None]:
        """A landing may be under way for a ticket that has just left the queue."""
        return self._store.locked(f"landing-{repo}")

    def base_of(self, job: WalkJob, name: str | None, head: str) -> Base:
        """The store then has both. Raises `FarmError`."""
        tips = (remote := self._remote(job.repo, name)).tips_with_base(job.branch)
        if not (tips.base and tips.base_name):
            raise CannotDeliver(f"the repository has no branch {remote.base or 'that HEAD names'}")
        remote.fetch_base(tips.base)
        self._fetch(remote, job, head)
        return Base(remote, tips.base_name, tips.base, tips.branch)

    def _build(self, job: WalkJob, action: BuildCandidate, publisher: Publisher) -> Candidate:
        git, head, remote = self._git, action.commit, self._remote(job.repo, action.base)
        onto = action.onto or self.base_of(job, action.base, head).tip
        self._fetch(remote, job, head)
        tree, conflicts = merge_commits(git, onto, head)
        facts = {
            "onto": git.tree_of(onto),
            "touched": action.touched,
            "is_on_base": not action.onto,
            "is_branch": tree == git.tree_of(head),
            "gained": () if action.onto else gained_by(git, onto, head, conflicts),
        }
        if conflicts:
            return Candidate.model_validate(facts | {"conflicts": conflicts[:_CONFLICTS_KEPT]})
        if action.known and action.known.tree == tree:
            return action.known.model_copy(update=facts)
        farm = Committer(git)
        commit = farm.write(farm.draft(tree, f"Merge branch '{job.branch}'", [*dict.fromkeys((onto, head))]))
        earlier = snapshot.read(git, action.snapshot) if self._store.known([action.snapshot]) else Snapshot()
        files = publisher.files_at(commit, earlier, remote)
        # So that a gate which compares with the base sees this ticket's change alone.
        tracking = {f"refs/remotes/origin/{it}": onto for it in ("HEAD", action.base) if it}
        publisher.kept |= {onto, head, *self._store.known([action.snapshot])}
        with self._store.unpruned():
            kept = publisher.keep("candidate", replace(files, refs={**files.refs, **tracking}))
        made = {"commit": commit, "tree": tree, "snapshot": kept, "files": files.tree}
        return Candidate.model_validate(facts | made)

    def _land(self, job: WalkJob, action: Land, publisher: Publisher) -> Done:
        record, git, head = publisher.record, self._git, action.commit
        failure: GitError | None = None
        before = None
        for _ in range(_PUSH_TRIES):
            base = self.base_of(job, action.base, head)
            offered = self._store.known(record.landings.get(head, ()))
            if any(git.reaches(base.tip, it) for it in offered):
                return Done(job.number, landing="landed")
            if failure and base.tip == before:
                refusal = PushRefused(str(failure))
                raise refusal if refusal.is_final else failure
            if base.branch_tip != head:
                return Done(job.number, landing="branch_moved")
            if not base.gives(head, action.tree):
                return Done(job.number, landing="base_moved")
            if action.tree == git.tree_of(base.tip):
                return Done(job.number, landing="landed")
            title = f"Merge {action.title}" if action.method == "merge" else action.title
            message = commit_message(title, action.summary, "Ticket", job.ticket)
            commit = landing_commit(git, base.remote.committer, action.method, base.tip, head, action.tree, message)
            record.landings = {head: [*offered[-_PUSH_TRIES:], commit]}
            self._records.save(record)  # first, or after a crash a squash might not be known for this work
            try:
                base.remote.push(base.name, commit, expected=base.tip)
            except GitError as error:
                failure, before = error, base.tip
            else:
                return Done(job.number, landing="landed")
        raise failure or GitError("the base keeps moving")

    def _fetch(self, remote: Remote, job: WalkJob, head: str) -> None:
        if not self._store.known([head]):
            remote.fetch_tip(job.walk, head)

    def _remote(self, repo: str, base: str | None) -> Remote:
        connected = self._trackers.of(repo)
        remote = Remote(self._store, repo, connected.source, connected.base)
        if base:
            remote.aim_at(f"refs/heads/{base}")
        return remote
