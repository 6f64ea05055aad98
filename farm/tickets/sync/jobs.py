"""Carries out walks' jobs. The commit of a job's result takes it out of the outbox.

Each write to a tracker looks before it writes, so one whose reply was lost is not made twice.
"""

from datetime import timedelta
from typing import assert_never

from farm.adapters.trackers.tracker import NoTransition, Refused, Tracker, TrackerError, sanitized
from farm.coordinator.jobs.outbox import Job, JobFailed
from farm.coordinator.jobs.runner import cause_to_show
from farm.coordinator.services import Services
from farm.core.model.ticket import mailbox_title
from farm.core.text import quoted
from farm.core.urls import ticket_page
from farm.tickets.open_walks import WalkClient
from farm.tickets.recovery import markers_on
from farm.tickets.rules import jobs
from farm.tickets.rules.events import Done, Failed
from farm.tickets.rules.jobs import (
    Assign,
    BuildCandidate,
    Comment,
    ForgeAction,
    Label,
    Land,
    LandingAction,
    Link,
    MergePull,
    OpenMailbox,
    OpenPull,
    PostSessionUpdate,
    SetStatus,
    SyncBranch,
    WalkJob,
)
from farm.tickets.rules.tracker_updates import status_check
from farm.tickets.store import seen_signals
from farm.tickets.sync.branches import Branches
from farm.tickets.sync.connections import Trackers
from farm.tickets.sync.landings import Landings
from farm.tickets.sync.outages import Outages
from farm.tickets.sync.pull_requests import PullRequests
from farm.tickets.sync.tracker_poller import TrackerPoller


def carry_out(tracker: Tracker, job: WalkJob, page: str | None = None) -> Done | Failed:
    """`page` is the address of the ticket's story. Raises `TrackerError` for what may pass."""
    try:
        conflict = _write(tracker, job, page)
    except Refused as refusal:
        if isinstance(job.action, SetStatus) and job.action.only_look:  # no visit starts for a ticket that is gone
            remedy = f"restore it, or `farm ticket cancel {job.ticket}`"
            return Failed(job.number, f"{job.ticket} cannot be read: {refusal}; {remedy}", conflict=True)
        return Done(job.number, refusal=str(refusal))
    return Failed(job.number, conflict, conflict=True) if conflict else Done(job.number)


def _write(tracker: Tracker, job: WalkJob, page: str | None) -> str | None:
    """Returns the conflict, if there is one."""
    match action := job.action:
        case Label():
            tracker.label(job.ticket, action.add, action.remove)
        case OpenMailbox():
            if key := _find(tracker, job, action.mailbox):
                tracker.set_description(key, action.description)
            else:
                title = mailbox_title(job.ticket, action.mailbox)
                tracker.add_mailbox(job.ticket, title, action.description, job.claim)
        case SetStatus():
            return _set_status(tracker, _require(tracker, job, action.mailbox), action)
        case Assign():
            tracker.assign(_require(tracker, job, action.mailbox), action.assignee)
        case Comment():
            key = _find(tracker, job, action.mailbox) or job.ticket  # a report outlives its mailbox
            if action.marker not in markers_on(tracker, key):
                link = f"\n\n[See it in farm]({page})" if page else ""
                tracker.comment(key, f"{action.text}{link}\n\n<!-- {action.marker} -->")
        case PostSessionUpdate():
            tracker.update_session(job.ticket, action.id, action.narration, page)
        case Link():
            tracker.link(job.ticket, action.url, action.title)
        case SyncBranch() | OpenPull() | MergePull() | BuildCandidate() | Land():
            raise AssertionError("not a tracker's action")
        case _:
            assert_never(action)
    return None


def _set_status(tracker: Tracker, key: str, action: SetStatus) -> str | None:
    status = tracker.ticket(key).status
    if status.casefold() == action.status.casefold():
        return None
    name = f"the mailbox {key} of {action.mailbox}" if action.mailbox else key
    is_expected = status.casefold() in {it.casefold() for it in action.expected}
    if not is_expected and not (action.mailbox and tracker.has_first_status(key)):
        return (
            f"{name} has been given the status {quoted(status)}; "
            f"set it back to {quoted(action.expected[0])}, and farm goes on by itself, or cancel the walk"
        )
    try:
        if not action.only_look:
            tracker.set_status(key, action.status)
    except (NoTransition, Refused) as refusal:
        cause = f"{name} cannot go from {quoted(status)} to {quoted(action.status)}: {refusal}"
        if action.mailbox:  # whose status only informs, and so must hold up nothing
            raise Refused(cause) from None
        return f"{cause}; allow that or set it yourself, and farm goes on by itself"
    return None


def _find(tracker: Tracker, job: WalkJob, mailbox: str | None) -> str | None:
    if mailbox is None:
        return job.ticket
    return tracker.mailboxes(job.ticket).get(mailbox_title(job.ticket, mailbox))


def _require(tracker: Tracker, job: WalkJob, mailbox: str | None) -> str:
    if key := _find(tracker, job, mailbox):
        return key
    raise Refused(f"{job.ticket} has no mailbox for {mailbox}")


class WalkJobs:
    def __init__(
        self,
        services: Services,
        walks: WalkClient,
        trackers: Trackers,
        branches: Branches,
        pulls: PullRequests,
        landings: Landings,
        outages: Outages,
        poller: TrackerPoller,
        public_url: str | None,
    ) -> None:
        self._services, self._walks, self._outages, self._poller = services, walks, outages, poller
        self._trackers, self._branches, self._pulls, self._public_url = trackers, branches, pulls, public_url
        self._landings = landings

    def __call__(self, queued: Job) -> None:
        job = WalkJob.model_validate(queued.payload)
        if (walk := self._walks.get(job.walk)) is None or job.number not in walk.pending:
            walk = self._walks.get_after_commit(job.walk)
        if walk is None or job.number not in walk.pending:
            return
        known, outage = walk.pending[job.number].failure, self._outages.of(queued.kind, job.repo)
        if outage_error := outage.outage_error(job.walk):
            if not known and isinstance(job.action, SyncBranch):
                self._tell(job, self._branches.sync(job, str(outage_error)))  # the walk goes on from its commit
            elif not (known and known.overdue):
                self._tell(job, Failed(job.number, str(outage_error), snapshot=known.snapshot if known else None))
            raise outage_error
        page = ticket_page(self._public_url, job.repo, job.ticket, walk.terms.workflow.name)
        # A merge that is tried again may be days after the look at the ticket that came before it.
        look = status_check(walk) if known and isinstance(job.action, Land | MergePull) else None
        result, retry_after = self._try(job, page, look)
        if isinstance(result, Failed) and not (result.conflict or result.refused):
            outage.note_failure(job.walk, result.error, retry_after)
        elif outage.end():
            self._outages.make_due(queued.kind, job.repo)
        self._tell(job, result)
        if isinstance(result, Failed):
            raise JobFailed(sanitized(result.error), retry_after=retry_after)

    def _try(self, job: WalkJob, page: str | None, look: SetStatus | None) -> tuple[Done | Failed, timedelta]:
        try:
            if look and (conflict := _set_status(self._trackers.of(job.repo).tracker, job.ticket, look)):
                return Failed(job.number, conflict, refused=True), timedelta()
            if isinstance(job.action, SyncBranch):
                return self._branches.sync(job), timedelta()
            if isinstance(job.action, ForgeAction):
                return self._pulls.carry_out(job, job.action), timedelta()
            if isinstance(job.action, LandingAction):
                return self._landings.carry_out(job, job.action), timedelta()
            return carry_out(self._trackers.of(job.repo).tracker, self._with_session(job), page), timedelta()
        except Exception as error:
            retry_after = error.retry_after if isinstance(error, TrackerError) else timedelta()
            return Failed(job.number, cause_to_show(error)), retry_after

    def _with_session(self, job: WalkJob) -> WalkJob:
        if not isinstance(action := job.action, PostSessionUpdate):
            return job
        with self._services.database.connect() as connection:
            session = seen_signals.session_of(connection, job.repo, job.ticket)
        narration = action.narration.model_copy(update={"session": session})
        return job.model_copy(update={"action": action.model_copy(update={"narration": narration})})

    def _tell(self, job: WalkJob, result: Done | Failed) -> None:
        self._walks.apply(job.walk, result)
        self._poller.poll_if_room()
        if isinstance(job.action, ForgeAction) or (isinstance(job.action, SyncBranch) and job.action.update):
            self._services.jobs.run_now(jobs.PULL_REQUEST_POLL, job.repo)
