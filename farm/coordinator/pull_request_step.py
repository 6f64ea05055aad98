"""The coordinator's side of a `pullRequest` step: its job in the outbox, and carrying that out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial

from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.forge_access import Connections, GitHost
from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import Job, JobFailed
from farm.coordinator.jobs.runner import cause_to_show, seconds_asked_by
from farm.coordinator.journal import repositories
from farm.coordinator.journal.branch_records import key_of_runs_branch, place_of
from farm.coordinator.services import Services
from farm.core.model import run_journal
from farm.core.model.pull_request import Proposal
from farm.core.model.record import Record
from farm.core.untrusted_text import inert
from farm.engine.decision import JobDelayed, JobDone, JobEvent, JobJoined, JobRefused
from farm.engine.state import RunState
from farm.git import snapshot
from farm.git.command import CannotDeliver
from farm.git.committer import CannotSign
from farm.git.merge import Conflict
from farm.git.message import commit_message, harmless_title
from farm.git.publisher import Publisher, PushRequest, open_branch
from farm.git.remote import PushRefused, Remote

KIND = "proposal"


class ProposalJob(Record):
    run: str
    repo: str
    ref: str | None
    start: str  # the snapshot
    proposal: run_journal.PullProposed
    judges_merges: bool = False

    @property
    def place(self) -> str:
        return place_of(self.repo, self.proposal.branch)


class Unjudged(Exception):
    """People's commits make these files of the run's, and no gate has seen them."""

    def __init__(self, snapshot: str, tree: str) -> None:
        self.snapshot, self.tree = snapshot, tree


def add_pull_request_jobs(services: Services, hosts: Connections[GitHost]) -> None:
    services.step_jobs.append(_jobs_of)
    services.jobs.handle(KIND, PullRequestJobs(services, hosts))


def _jobs_of(run: RunState) -> Iterator[Job]:
    start = run.start
    for step in run.with_jobs_out():
        if isinstance(proposal := step.job, run_journal.PullProposed):
            assert start.repo
            assert start.snapshot
            wanted = ProposalJob(
                run=run.id,
                repo=start.repo,
                ref=start.ref,
                start=start.snapshot,
                proposal=proposal,
                judges_merges=start.judges_merges,
            )
            # A lane for each branch, so that runs which share one write to it in order.
            lane = f"runs' pull requests in {start.repo}/{wanted.place}"
            again = f"-{proposal.at:x}-{proposal.judged}" if proposal.judged else ""
            yield Job(KIND, lane, f"{run.id}-proposal-{step.index}{again}", wanted.model_dump(mode="json"))


class PullRequestJobs:
    def __init__(self, services: Services, hosts: Connections[GitHost]) -> None:
        self._services, self._store, self._hosts = services, services.store, hosts

    def __call__(self, queued: Job) -> None:
        """The result is in the run's journal before the job is gone. Safe to repeat."""
        job, tell = ProposalJob.model_validate(queued.payload), self._services.leader.apply
        step = job.proposal.step
        try:
            result: JobEvent = JobDone(step, self._publish(job, queued.key))
        except Unjudged as merge:
            result = JobJoined(step, merge.snapshot, merge.tree, job.proposal.judged)
        except (Refused, CannotSign, CannotDeliver) as refusal:
            result = JobRefused(step, cause_to_show(refusal))
        except Exception as error:
            tell(job.run, JobDelayed(step, cause := cause_to_show(error))).result()
            raise JobFailed(cause, retry_after=timedelta(seconds=seconds_asked_by(error))) from None
        tell(job.run, result).result()

    def _publish(self, job: ProposalJob, key: str) -> run_journal.Pull | None:
        """None if there is nothing to propose."""
        wanted, store = job.proposal, self._store
        name, title = wanted.branch, inert(harmless_title(wanted.title))  # which a squash makes it
        with open_branch(
            store, self._services.branch_records, key_of_runs_branch(job.repo, name), name, job.run
        ) as publisher:
            connect = partial(self._remote, job.repo)
            if not (commits := commit_run(publisher, connect, job.start, wanted.snapshot, wanted.title)):
                return None
            host, remote = self._hosts.of(job.repo), connect()
            forge = host.require_forge()
            base = _base_for(job, remote, default := forge.default_branch())
            if name in (base, default, _as_branch(host.base)):
                raise Refused(f"{name} is the base or the default branch, to which farm never pushes; name another")
            with self._services.database.connect() as connection:
                if ticket := repositories.ticket_on_branch(connection, host.name, name):
                    raise Refused(f"{name} is the branch of the ticket {ticket}; name another")
            if wanted.unchecked and (found := forge.find(name)) and not found.draft:
                raise Refused(f"{found.url} is no draft, so it gets no files that a failed step has left")
            self._require_wanted(key)
            remote.aim_at(base)
            vet = partial(self._require_judged, job, publisher, remote, commits[1]) if job.judges_merges else None
            if not (head := push_run(publisher, remote, *commits, vet)):
                return None
            self._require_wanted(key)
            pull = forge.propose(Proposal(branch=name, base=base, title=title, body=wanted.body, draft=wanted.draft))
        return run_journal.Pull(number=pull.number, url=pull.url, branch=name, commit=head)

    def _remote(self, repo: str) -> Remote:
        host = self._hosts.of(repo)
        return Remote(self._store, host.name, host.source, host.base)

    def _require_judged(self, job: ProposalJob, publisher: Publisher, remote: Remote, work: str, head: str) -> None:
        if not job.proposal.judged and publisher.tree_of(head) == publisher.tree_of(work):
            return
        files = publisher.files_at(head, snapshot.read(publisher.git, job.proposal.snapshot), remote)
        if files.tree != job.proposal.judged:
            with self._store.unpruned():
                raise Unjudged(publisher.keep("joined", files), files.tree)

    def _require_wanted(self, key: str) -> None:
        """The commit that ends the step withdraws its job."""
        with self._services.database.connect() as connection:
            is_wanted = outbox.waiting_among(connection, [key])
        if not is_wanted:
            raise TrackerError("its step was being stopped")


def _base_for(job: ProposalJob, remote: Remote, default: str) -> str:
    """`--ref` and the repository's base may also be tags or commits, into which nothing can be merged."""
    if named := job.proposal.base:
        if not remote.tip_of(named):
            raise Refused(f"the repository {remote.name} has no branch {named} to merge into")
        return named
    return next((it for it in map(_as_branch, (job.ref, remote.base)) if it and remote.tip_of(it)), default)


def commit_run(
    publisher: Publisher, connect: Callable[[], Remote], start: str, end: str, title: str
) -> tuple[str, str] | None:
    """From two snapshots: the commit that the run began at and the one with its work, unless it changed no file."""
    git = publisher.git
    first, last = snapshot.read(git, start), snapshot.read(git, end)
    if not first.head:
        raise Refused("the run began with no commit, so there is nothing to build a branch on")
    if not (last.head and git.are_related(last.head, first.head)):
        last = replace(first, tree=last.tree)  # its `.git` was deleted or begun anew, so only the files count
    run = publisher.record.first_runs.setdefault(f"{last.tree} {last.head}", publisher.owner)
    message = commit_message(title, "", "Run", run)
    publisher.published.add(first.head)
    publisher.published.verify(last, connect)
    # Other branches may be a person's working tree's.
    commit = publisher.commit(replace(last, refs=last.fetched), message, first.head)
    return None if publisher.tree_of(commit) == publisher.tree_of(first.head) else (first.head, commit)


def push_run(
    publisher: Publisher, remote: Remote, began: str, commit: str, vet: Callable[[str], None] | None = None
) -> str | None:
    """Replaces all of farm's earlier work that it may. Gives the branch's tip, or None if the base has the work."""
    git, name, record = publisher.git, publisher.branch, publisher.record
    tips = publisher.fetch(remote)
    if not (base := tips.base):
        raise Refused(f"the repository has no branch {remote.base} to merge into")
    if not git.are_related(commit, base):
        raise Refused(f"the run's files share no history with the branch {remote.base}")
    tip, persons = tips.branch, None if git.reaches(base, began) else began
    work = publisher.adopt(remote, PushRequest(commit, known_tip=tip, persons_commit=persons, vet=vet))
    if git.reaches(base, commit := work.commit):
        return None
    if tip and not git.are_related(commit, tip):
        raise Refused(f"the run's files share no history with the branch {name}; name another")
    if tip and commit == record.published and tip in record.theirs and not git.reaches(tip, commit):
        raise Refused(f"a person has rewritten this work on {name}, so it is not pushed again")
    try:
        pushed = publisher.push(remote, tips, work)
    except Conflict as conflict:
        raise Refused(
            f"the run's work conflicts with people's commits on {name}, in {conflict.files}; nothing was pushed. "
            f"Get it with `farm pull {publisher.owner}` and merge it by hand, or name another `branch`"
        ) from None
    except PushRefused as refusal:
        if refusal.is_final:
            raise Refused(f"the git host refuses the branch {name}: {refusal}") from None
        raise
    record.published = pushed.work
    return pushed.head if pushed.on_host else None


def _as_branch(ref: str | None) -> str | None:
    return ref and ref.removeprefix("refs/heads/")
