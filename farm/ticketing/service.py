"""The coordinator's work for tickets beside its loop, put together."""

from farm.checkouts.store import Store
from farm.coordinator import proposals
from farm.coordinator.leadership import Coordinator
from farm.flows.problems import quoted
from farm.ticketing import inbox
from farm.ticketing.added import Added
from farm.ticketing.branch_watching import BranchWatching
from farm.ticketing.branches import Branches
from farm.ticketing.catalog import BadWorkflow, terms_of
from farm.ticketing.errands import Errands
from farm.ticketing.listener import Listener
from farm.ticketing.polling import Polling
from farm.ticketing.pulls import Pulls
from farm.ticketing.run_pulls import RunPulls
from farm.ticketing.trackers import Trackers
from farm.ticketing.watching import Watching
from farm.tickets.model import Terms, Ticket
from farm.walks.chores import KINDS, Errand, ForgeChore


class Ticketing:
    def __init__(self, coordinator: Coordinator, public_url: str | None) -> None:
        """Before the coordinator runs."""
        self.trackers = Trackers(coordinator.database)
        store = Store(coordinator.home)
        branches, pulls = Branches(store, self.trackers), Pulls(store, self.trackers)
        self.branches, self.branch_watching = branches, BranchWatching(coordinator, self.trackers, branches)
        self.watching = Watching(coordinator, self.trackers, pulls)
        self._errands = Errands(coordinator, self.trackers, branches, pulls, self._after_errand, public_url)
        self.added: Added = Added(coordinator.database, lambda: self.polling.poke_all())
        self.polling: Polling = Polling(
            coordinator,
            self.added,
            self.trackers,
            branches,
            self._errands.hurry,
            lambda repo: self.inbox.catch_up(repo),
        )
        listener = Listener(coordinator, self.added.read, self.polling.poke, self.branch_watching.answer)
        self.inbox: inbox.Inbox = inbox.Inbox(
            coordinator, self.trackers, listener, self.polling.poke, self.watching.poke
        )
        coordinator.send_errands_to(proposals.KIND, RunPulls(coordinator, store, self.trackers))
        for kind in KINDS:
            coordinator.send_errands_to(kind, self._errands)
        for kind in inbox.KINDS:
            coordinator.send_errands_to(kind, self.inbox)

    def terms_for(self, repo: str, workflow_name: str, ticket: Ticket) -> Terms:
        """With the workflow as it is defined now. Raises `BadWorkflow`."""
        workflow = self.added.read().get(workflow_name)
        if workflow is None or repo not in workflow.repos:
            raise BadWorkflow(
                f"the repository {repo} has no workflow {quoted(workflow_name)} any more; `farm workflow add` it again"
            )
        return terms_of(self.trackers.of(repo), workflow, ticket)

    def poke(self, repo: str) -> None:
        """After a person has done something: polls the repository now, and tries its failed writes again."""
        self.polling.poke(repo)
        self.watching.poke(repo)
        self._errands.hurry(repo)

    def _after_errand(self, errand: Errand) -> None:
        self.polling.offer_room()
        if isinstance(errand.chore, ForgeChore):
            self.watching.poke(errand.repo)
