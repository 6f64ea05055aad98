"""The coordinator's work for tickets, put together."""

from collections.abc import Callable

from sqlalchemy import Connection

from farm.coordinator.runs import Runs
from farm.coordinator.services import Resources, Services
from farm.core.errors import BadInput, Refusal
from farm.core.model.ticket import Terms, Ticket
from farm.core.model.ticket_report import Applied, Recovered
from farm.core.text import quoted
from farm.tickets.applying import apply_to_live
from farm.tickets.catalog import terms_of
from farm.tickets.open_walks import OpenWalks, WalkClient
from farm.tickets.recovery import Recovery
from farm.tickets.rules.jobs import BRANCH_POLL, KINDS, PULL_REQUEST_POLL, TRACKER_POLL
from farm.tickets.store.workflows import AddedWorkflows
from farm.tickets.sync import inbox
from farm.tickets.sync.branch_poller import BranchPoller
from farm.tickets.sync.branches import Branches
from farm.tickets.sync.connections import Trackers
from farm.tickets.sync.jobs import WalkJobs
from farm.tickets.sync.landings import Landings
from farm.tickets.sync.outages import Outages
from farm.tickets.sync.poll_log import PollLog
from farm.tickets.sync.pull_request_poller import PullRequestPoller
from farm.tickets.sync.pull_requests import PullRequests
from farm.tickets.sync.session_keeper import SESSION_KEEPING, SessionKeeper
from farm.tickets.sync.signals import SignalHandler
from farm.tickets.sync.tracker_poller import TrackerPoller


class TicketResources:
    """Workflows, trackers and branches, which the API's process opens too."""

    def __init__(self, resources: Resources, on_new_workflows: Callable[[], None] = lambda: None) -> None:
        self.added = AddedWorkflows(resources.database, on_new_workflows)
        self.trackers = Trackers(resources.database)
        self.branches = Branches(resources.store, resources.branch_records, self.trackers)

    def terms_for(self, repo: str, workflow_name: str, ticket: Ticket) -> Terms:
        """With the workflow as it is defined now. Raises `BadInput`."""
        workflow = self.added.read().get(workflow_name)
        if workflow is None or repo not in workflow.repos:
            raise BadInput(
                f"the repository {repo} has no workflow {quoted(workflow_name)} any more; `farm workflow add` it again"
            )
        return terms_of(self.trackers.of(repo), workflow, ticket)


class TicketService(TicketResources):
    def __init__(self, services: Services, public_url: str | None) -> None:
        """Gives the job runner its work, so it comes before the coordinator runs."""
        self._services, jobs = services, services.jobs
        walks = self.walks = WalkClient(services.leader)
        super().__init__(services, lambda: jobs.run_now(TRACKER_POLL))
        added, trackers, branches = self.added, self.trackers, self.branches
        landings = Landings(services.store, services.branch_records, trackers)
        pulls = PullRequests(services.store, trackers, landings)
        polls = self._polls = {job: PollLog(services, job) for job in (TRACKER_POLL, PULL_REQUEST_POLL)}
        self.branch_poller = BranchPoller(walks, trackers, branches)
        of_pulls = PullRequestPoller(walks, trackers, pulls, polls[PULL_REQUEST_POLL])
        signals = inbox.Inbox(services, trackers, SignalHandler(services, walks, added, self.branch_poller), of_pulls)
        outages = self._outages = Outages(services)
        of_trackers = TrackerPoller(services, walks, added, trackers, branches, outages, signals, polls[TRACKER_POLL])

        jobs.repeat_for_each(TRACKER_POLL, of_trackers.repos, of_trackers.poll)
        jobs.repeat_for_each(PULL_REQUEST_POLL, of_pulls.repos, of_pulls.poll)
        jobs.repeat_for_each(BRANCH_POLL, self.branch_poller.repos, self.branch_poller.poll)
        jobs.repeat(SESSION_KEEPING, SessionKeeper(services.database, walks, trackers).keep)
        walk_jobs = WalkJobs(services, walks, trackers, branches, pulls, landings, outages, of_trackers, public_url)
        for kind in KINDS:
            jobs.handle(kind, walk_jobs)
        for kind in inbox.KINDS:
            jobs.handle(kind, signals)

    def open_walks(self, connection: Connection, runs: Runs) -> OpenWalks:
        """For a new term's loop."""
        return OpenWalks(connection, runs, self.walks, self.added, self._services.notifies)

    def note_workflows(self) -> None:
        """After one has been added or removed."""
        self.added.read()

    def apply_workflow(self, name: str, by: str) -> list[Applied]:
        workflow = self.added.read().get(name)  # unless it has been removed again
        return list(apply_to_live(self._services.leader, self.trackers, workflow, by)) if workflow else []

    def recover(self, by: str, *, dry_run: bool) -> list[Recovered]:
        if not (added := self.added.read()):
            raise Refusal("the farm has no workflow; first `farm repo add` and `farm workflow add` what it had")
        recovery = Recovery(self._services.database, self.walks, self.trackers, self.branches)
        return list(recovery.recover(added, by, dry_run=dry_run))

    def poll_failures(self, job: str) -> dict[str, str]:
        """The causes, by repository."""
        return self._polls[job].failures()

    def poll_now(self, repo: str) -> None:
        """After a person has done something: polls the repository now, and tries its failed writes again."""
        self._services.jobs.run_now(TRACKER_POLL, repo)
        self._services.jobs.run_now(PULL_REQUEST_POLL, repo)
        self._outages.retry_now(repo)
