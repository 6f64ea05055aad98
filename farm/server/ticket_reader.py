"""The API's view of tickets. A walk's comes from the journal alone, so a tracker that is down hides nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from farm.adapters.trackers.tracker import Refused, Tracker
from farm.coordinator.forge_access import NoSuchRepository
from farm.coordinator.jobs import outbox
from farm.coordinator.journal import repositories
from farm.core.errors import NotFound, Refusal
from farm.core.model.run_report import RunReport
from farm.core.model.ticket_report import CommentReport, LocalTicket, RetryReport, TicketReport, UntakenTicket
from farm.core.text import either, printable, quoted
from farm.server.services import ApiServices
from farm.server.ticket_report import WalkHistory, describe_walk
from farm.tickets.catalog import why_untaken
from farm.tickets.local_tracker import LocalTracker
from farm.tickets.rules import jobs
from farm.tickets.rules.state import Walk
from farm.tickets.service import TicketService
from farm.tickets.store import walk_queries, workflows
from farm.tickets.sync.poll_rules import was_moved_to_a_start_node


@dataclass(frozen=True)
class TicketRef:
    repo: str
    key: str  # as its tracker spells it
    walk: str | None = None
    parent: str = ""  # if it is a mailbox of the built-in tracker


class TicketReader:
    def __init__(self, services: ApiServices, report_of: Callable[[str], RunReport]) -> None:
        self._database, self._tickets, self._link = services.database, services.tickets, services.link
        self._report_of = report_of

    def find(self, key: str, repo: str | None, workflow: str | None) -> TicketRef:
        found, walks_by_workflow = self._find(key, repo, workflow)
        if found.parent:
            raise NotFound(f"{found.key} is a mailbox; its ticket is {found.parent}")
        if len(walks_by_workflow) > 1:
            raise Refusal(f"ticket {found.key} has had several walks; add --workflow {either(walks_by_workflow)}")
        return TicketRef(found.repo, found.key, next(iter(walks_by_workflow.values()), None))

    def find_any(self, key: str, repo: str | None) -> TicketRef:
        """A ticket, whichever workflows it has been through, or a mailbox."""
        return self._find(key, repo, None)[0]

    def with_last_walk(self, repo: str, key: str) -> TicketRef:
        with self._database.connect() as connection:
            last = walk_queries.last_of(walk_queries.of_ticket(connection, repo, key))
        return TicketRef(repo, key, last.id if last else None)

    def is_about_to_reenter(self, repo: str, key: str) -> bool:
        """Whether a ticket that waits or has ended has a new status, at which its workflow lets one in."""
        with self._database.connect() as connection:
            had = walk_queries.of_ticket(connection, repo, key)
        if not had or any(it.status in ("running", "blocked") for it in had):
            return False
        added, ticket = self._tickets.added.read(), self._tickets.trackers.of(repo).tracker.ticket(key)
        return any(it.workflow in added and was_moved_to_a_start_node(ticket, added[it.workflow], it) for it in had)

    def walk(self, found: TicketRef) -> Walk:
        with self._database.connect() as connection:
            if found.walk and (walk := walk_queries.WALKS.load(connection, found.walk)):
                return walk
        untaken = self.report(found).untaken
        raise Refusal(f"no workflow has taken ticket {found.key}{f': {untaken.why}' if untaken else ''}")

    def report(self, found: TicketRef) -> TicketReport:
        report = self._of_walk(found.walk) if found.walk else self._of_untaken(found)
        if report.tracker != "local":
            return report
        tracker = LocalTracker(self._database, found.repo)  # which is there even if the repository has been removed
        return report.model_copy(update={"local": _local(tracker, found.key, with_mailboxes=True)})

    def untaken(self, repo: str | None, limit: int) -> list[UntakenTicket]:
        with self._database.connect() as connection:
            rows = walk_queries.local_without_walk(connection, repo, LocalTracker.statuses.done, limit)
        reports = (self._of_untaken(TicketRef(row["repo"], row["key"])) for row in rows)
        return [
            UntakenTicket(key=it.key, repo=it.repo, title=it.title, why=it.untaken.why) for it in reports if it.untaken
        ]

    def require_known(self, repo: str | None, workflow: str | None) -> None:
        """For a filter that has found nothing."""
        with self._database.connect() as connection:
            walked = partial(walk_queries.listed, connection, status=None, limit=1)
            if repo is not None and not (repositories.named(connection, repo) or walked(repo, None)):
                raise NoSuchRepository(repo)
            if workflow is not None and not (workflows.named(connection, workflow) or walked(None, workflow)):
                raise NotFound(f"no workflow is named {quoted(workflow)}; `farm workflow list` lists them")

    def _find(self, key: str, repo: str | None, workflow: str | None) -> tuple[TicketRef, dict[str, str]]:
        with self._database.connect() as connection:
            walked = walk_queries.walks_with_key(connection, printable(key))
            local = walk_queries.local_with_key(connection, printable(key)) if workflow is None else ()
        walked = [it for it in walked if workflow in (None, it["workflow"])]
        known = {TicketRef(it["repo"], it["key"], parent=it.get("parent", "")) for it in (*walked, *local)}
        matches = [it for it in known if repo in (None, it.repo)]
        if not matches:
            return self._in_its_tracker(key, repo, workflow), {}
        found = _only_one(key, matches)
        return found, {it["workflow"]: it["id"] for it in walked if (it["repo"], it["key"]) == (found.repo, found.key)}

    def _in_its_tracker(self, key: str, repo: str | None, workflow: str | None) -> TicketRef:
        if workflow is not None:
            raise NotFound(
                f"the workflow {quoted(workflow)} has taken no ticket {quoted(key)}; `farm tickets` lists them"
            )
        if repo is None:
            remedy = "`farm tickets` lists them, and with --repo farm asks that repository's tracker"
            raise NotFound(f"the farm knows no ticket {quoted(key)}; {remedy}")
        try:
            return TicketRef(repo, self._tickets.trackers.of(printable(repo)).tracker.ticket(key).key)
        except Refused as refusal:
            raise NotFound(str(refusal)) from None

    def _of_walk(self, id: str) -> TicketReport:
        with self._database.connect() as connection:
            entries = walk_queries.WALKS.entries_of(connection, id)
            walk = Walk.replay(id, entries)
            words = walk_queries.words_in(connection, [visit.run for visit in walk.visits])
            lanes = [jobs.lane(kind, walk.terms.repo, id) for kind in jobs.KINDS]
            retries = outbox.retries(connection, lanes).values() if walk.pending else ()
            today = workflows.named(connection, walk.terms.workflow.name) if walk.queued_at is not None else None
            place = walk_queries.places(connection).get(id) if walk.landing.joined else None
        report = describe_walk(
            WalkHistory(walk, entries, words, self._report_of(walk.run) if walk.run else None, today, place)
        )
        wait = report.waiting_for
        if wait and walk.phase == "watching" and (failure := self._poll_failure(jobs.PULL_REQUEST_POLL, report.repo)):
            wait = wait.model_copy(update={"detail": f"{wait.detail}; but farm cannot poll {failure}"})
            report = report.model_copy(update={"waiting_for": wait})
        # Of two, the one that the walk waits for.
        awaited = wait.detail if wait else ""
        retry = max(retries, key=lambda it: (it.last_error in awaited, it.attempt), default=None)
        return report.model_copy(update={"retry": retry and RetryReport(**vars(retry))})

    def _of_untaken(self, found: TicketRef) -> TicketReport:
        repo = self._tickets.trackers.of(found.repo)
        ticket = repo.tracker.ticket(found.key)
        with self._database.connect() as connection:
            live = walk_queries.count_live(connection)
        untaken = why_untaken(repo, ticket, self._tickets.added.read(), live)
        if untaken.soon and (failure := self._poll_failure(jobs.TRACKER_POLL, repo.name)):
            untaken = untaken.model_copy(update={"why": f"{untaken.why}, but the last poll failed: {failure}"})
        return TicketReport(
            key=ticket.key,
            repo=repo.name,
            title=ticket.title,
            body=ticket.body,
            url=ticket.url,
            tracker=repo.kind.name,
            untaken=untaken,
        )

    def _poll_failure(self, job: str, repo: str) -> str | None:
        return self._link.call(TicketService.poll_failures, job).get(repo)


def _only_one(key: str, matches: Sequence[TicketRef]) -> TicketRef:
    if len(names := sorted({it.repo for it in matches})) > 1:
        raise Refusal(f"several repositories have a ticket {quoted(key)}; add --repo {either(names)}")
    return max(matches, key=lambda it: it.key == key)


def _local(tracker: Tracker, key: str, *, with_mailboxes: bool) -> LocalTicket:
    ticket = tracker.ticket(key)
    mailboxes = sorted(tracker.mailboxes(key).values(), key=lambda it: (len(it), it)) if with_mailboxes else ()
    return LocalTicket(
        key=key,
        title=ticket.title,
        status=ticket.status,
        labels=list(ticket.labels),
        assignees=list(ticket.assignees),
        comments=[CommentReport(author=it.author, text=it.text) for it in tracker.comments(key)],
        mailboxes=[_local(tracker, it, with_mailboxes=False) for it in mailboxes],
    )
