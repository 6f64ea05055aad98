"""The outbox's destination for walks' chores. A result is in the walk's journal before its parcel is settled."""

import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from sqlalchemy.exc import SQLAlchemyError

from farm.adapters.trackers.tracker import TrackerError, storable
from farm.coordinator.leadership import Coordinator
from farm.coordinator.requests import NotLeading, SteerWalk
from farm.engine.decision import Refusal
from farm.journal import hearing, outbox
from farm.journal.outbox import Parcel, Undelivered
from farm.links import ticket_page
from farm.ticketing.branches import Branches
from farm.ticketing.causes import cause_to_show
from farm.ticketing.outages import Outage
from farm.ticketing.pulls import Pulls
from farm.ticketing.tracker_chores import carry_out
from farm.ticketing.trackers import Trackers
from farm.walks import chores
from farm.walks.chores import Errand, ForgeChore, Narrate, Sync
from farm.walks.events import AwaitCommit, Done, Troubled


class Errands:
    def __init__(
        self,
        coordinator: Coordinator,
        trackers: Trackers,
        branches: Branches,
        pulls: Pulls,
        on_told: Callable[[Errand], None],
        public_url: str | None,
    ) -> None:
        self._coordinator, self._trackers, self._branches, self._on_told = coordinator, trackers, branches, on_told
        self._pulls, self._public_url = pulls, public_url
        self._outages: dict[tuple[str, str], Outage] = {}
        self._busy: dict[str, int] = {}  # by lane, the thread

    def __call__(self, parcel: Parcel) -> None:
        # A thread of this process's last term as the leader may still be in the middle of the same write.
        if self._busy.setdefault(parcel.lane, threading.get_ident()) != threading.get_ident():
            raise Undelivered("an earlier try is still under way")
        try:
            self._deliver(parcel.kind, Errand.model_validate(parcel.payload))
        except NotLeading as error:
            raise Undelivered(str(error)) from None
        finally:
            del self._busy[parcel.lane]

    def hurry(self, repo: str, walk: str = "") -> None:
        """Cuts short the back-off of the repository's errands, or of one walk's."""
        for kind in chores.KINDS:
            self._outage(kind, repo).end()
            self._make_due(kind, repo, walk)

    def _deliver(self, kind: str, errand: Errand) -> None:
        walk = self._coordinator.open_walk(errand.walk)
        if walk is None or (pending := walk.pending.get(errand.number)) is None:
            self._tell(errand, AwaitCommit())  # of its result, or of its withdrawal
            return
        known, outage = pending.trouble, self._outage(kind, errand.repo)
        if hindrance := outage.hindrance(errand.walk):
            if not known and isinstance(errand.chore, Sync):
                self._tell(errand, self._branches.sync(errand, str(hindrance)))  # the walk goes on from its commit
            elif not (known and known.overdue):
                self._tell(errand, Troubled(errand.number, str(hindrance), snapshot=known.snapshot if known else None))
            raise hindrance
        page = ticket_page(self._public_url, errand.repo, errand.ticket, walk.terms.workflow.name)
        result, retry_after = self._try(errand, page)
        if isinstance(result, Troubled) and not (result.conflict or result.refused):
            outage.note_failure(errand.walk, result.error, retry_after)
        elif outage.end():
            self._make_due(kind, errand.repo)
        self._tell(errand, result)
        if isinstance(result, Troubled):
            raise Undelivered(storable(result.error), retry_after=retry_after)

    def _try(self, errand: Errand, page: str | None) -> tuple[Done | Troubled, timedelta]:
        try:
            if isinstance(errand.chore, Sync):
                return self._branches.sync(errand), timedelta()
            if isinstance(errand.chore, ForgeChore):
                return self._pulls.carry_out(errand, errand.chore), timedelta()
            return carry_out(self._trackers.of(errand.repo).tracker, self._addressed(errand), page), timedelta()
        except Exception as error:
            retry_after = error.retry_after if isinstance(error, TrackerError) else timedelta()
            return Troubled(errand.number, cause_to_show(error)), retry_after

    def _addressed(self, errand: Errand) -> Errand:
        if not isinstance(chore := errand.chore, Narrate):
            return errand
        with self._coordinator.database.connect() as connection:
            session = hearing.session_of(connection, errand.repo, errand.ticket)
        narration = chore.narration.model_copy(update={"session": session})
        return errand.model_copy(update={"chore": chore.model_copy(update={"narration": narration})})

    def _tell(self, errand: Errand, result: Done | Troubled | AwaitCommit) -> None:
        with suppress(Refusal):  # the journal has no such walk
            self._coordinator.ask(SteerWalk(errand.walk, result)).result()
        self._on_told(errand)

    def _outage(self, kind: str, repo: str) -> Outage:
        return self._outages.setdefault((kind, repo), Outage())

    def _make_due(self, kind: str, repo: str, walk: str = "") -> None:
        with suppress(SQLAlchemyError), self._coordinator.database.connect() as connection:
            if outbox.hurry(connection, [kind], chores.lane(kind, repo, walk)):
                self._coordinator.stir_outbox()
