"""Webhooks and signals, from when they are stored until they are handled.

They wait in the outbox's table, which gives them all that they need: a key that drops copies, a lane for each ticket,
another try after a failure, and a replay by the next leader.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import Engine

from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import Job, JobFailed
from farm.coordinator.jobs.runner import STANDBY_ERRORS, cause_to_show
from farm.coordinator.journal import repositories
from farm.coordinator.services import Services
from farm.core import limits
from farm.core.clock import now_ms
from farm.core.errors import FarmError
from farm.core.ids import id_from
from farm.core.model.record import Record
from farm.core.model.signals import Signal, WebhookDelivery
from farm.tickets.rules.jobs import PULL_REQUEST_POLL, TRACKER_POLL
from farm.tickets.store import seen_signals
from farm.tickets.sync.connections import ConnectedRepo, Trackers
from farm.tickets.sync.pull_request_poller import PullRequestPoller
from farm.tickets.sync.signals import SignalHandler

logger = logging.getLogger(__name__)

KINDS = WEBHOOK, SIGNAL = "webhook", "signal"

_WEBHOOK_TRIED_MS = 3_600_000  # after which one that still fails is left to polling
_OVERLAP_MS = 120_000  # for clocks that differ, and for listings that lag
_ROUNDING_MS = 1000  # some trackers tell whole seconds
_OLDEST_MS = (limits.OUTBOX_KEPT_DAYS - 1) * 86_400_000  # after which a copy might no longer be known for one


class InboxFull(FarmError):
    pass


_COMMIT = re.compile(rb'"([0-9a-f]{40}|[0-9a-f]{64})"')
_COMMITS_KEPT = 50


class _Item(Record):
    repo: str
    at: int
    delivery: WebhookDelivery | None = None
    of_forge: bool = False
    commits: tuple[str, ...] = ()  # that a forge's webhook names, which is all that is kept of it
    signal: Signal | None = None


@dataclass(frozen=True)
class WebhookTarget:
    """A repository's tracker or its forge, with the secret that its webhooks must be signed with."""

    repo: ConnectedRepo
    secret: str
    of_forge: bool


class WebhookIntake:
    def __init__(self, database: Engine, trackers: Trackers) -> None:
        self._database, self._trackers = database, trackers

    def targets(self, sender: str) -> Iterator[WebhookTarget]:
        with self._database.connect() as connection:
            rows = repositories.listed(connection)
        for row in rows:
            try:
                repo = self._trackers.of_row(row)
            except TrackerError:
                continue  # its polls say why, and the other repositories must still hear
            for (kind, of_forge), variable in repo.webhook_variables.items():
                if kind == sender and (secret := os.environ.get(variable, "").strip()):
                    yield WebhookTarget(repo, secret, of_forge)

    def store(self, targets: Iterable[WebhookTarget], delivery: WebhookDelivery, body: bytes | bytearray) -> None:
        """By any coordinator. A copy is known by its body, since no sender signs its headers."""
        jobs = []
        for target in targets:
            repo, party = target.repo, target.repo.forge if target.of_forge else target.repo.tracker
            if party and party.is_concerned_by(delivery):
                item = _Item(
                    repo=repo.name,
                    at=now_ms(),
                    of_forge=target.of_forge,
                    commits=_commits_in(body) if target.of_forge else (),
                    delivery=None if target.of_forge else delivery,
                )
                # A lane for each kind of event, so that a comment which cannot be fetched holds up no session.
                lane = f"{WEBHOOK} {repo.name}/{'forge' if target.of_forge else id_from(delivery.event)}"
                jobs.append(_job(WEBHOOK, lane, body, item))
        with self._database.connect() as connection:
            if any(outbox.count_waiting(connection, it.lane) >= limits.WAITING_WEBHOOKS for it in jobs):
                raise InboxFull(f"{limits.WAITING_WEBHOOKS:,} webhooks wait for this repository, which is the limit")
            outbox.enqueue(connection, jobs)


class Inbox:
    def __init__(
        self, services: Services, trackers: Trackers, handler: SignalHandler, pulls: PullRequestPoller
    ) -> None:
        self._pulls = pulls
        self._database, self._jobs, self._trackers, self._handler = services.database, services.jobs, trackers, handler

    def catch_up(self, repo: ConnectedRepo) -> None:
        """On what webhooks have missed. Raises `TrackerError`."""
        now = now_ms()
        with self._database.connect() as connection:
            began, reached = seen_signals.cursor_of(connection, repo.name, now - _ROUNDING_MS)
        self._hear(repo, repo.tracker.signals_since(max(began, reached - _OVERLAP_MS, now - _OLDEST_MS)))
        with self._database.connect() as connection:
            seen_signals.advance(connection, repo.name, now)

    def __call__(self, job: Job) -> None:
        item = _Item.model_validate(job.payload)
        try:
            self._handle(self._trackers.of(item.repo), item)
        except Refused as refusal:
            logger.warning("dropping a %s of %s: %s", job.kind, item.repo, refusal)
        except TrackerError as error:
            if item.delivery and now_ms() - item.at > _WEBHOOK_TRIED_MS:
                return
            raise JobFailed(cause_to_show(error), retry_after=error.retry_after) from None
        except STANDBY_ERRORS:
            raise
        except Exception as error:  # which would else hold up its lane for good
            logger.error("dropping a %s of %s: %s", job.kind, item.repo, cause_to_show(error))

    def _handle(self, repo: ConnectedRepo, item: _Item) -> None:
        if item.signal:
            self._handler.respond(repo, item.signal)
        elif item.delivery:
            with self._database.connect() as connection:
                began = seen_signals.began(connection, repo.name) or 0
            # Farm has no record of what was said earlier, and so would not know a replay of it.
            signals = repo.tracker.signals_in(item.delivery)
            self._hear(repo, [it for it in signals if it.kind == "change" or it.at >= began])
        else:
            self._pulls.hear(repo.name, item.commits)
            self._jobs.run_now(PULL_REQUEST_POLL, repo.name)

    def _hear(self, repo: ConnectedRepo, signals: list[Signal]) -> None:
        said = [it for it in signals if it.kind != "change" and it.at > now_ms() - _OLDEST_MS]
        if said:
            with self._database.connect() as connection:
                for it in said:  # at once, so that a walk which this poll starts speaks in the session
                    if it.session and it.trusted:
                        seen_signals.note_session(connection, repo.name, it)
                outbox.enqueue(connection, [_signal_job(repo.name, it) for it in said])
            self._jobs.wake()
        if any(it.kind == "change" for it in signals):
            self._jobs.run_now(TRACKER_POLL, repo.name)


def _signal_job(repo: str, signal: Signal) -> Job:
    return _job(
        SIGNAL, f"{SIGNAL} {repo}/{signal.key}", signal.id.encode(), _Item(repo=repo, at=signal.at, signal=signal)
    )


def _job(kind: str, lane: str, identity: bytes | bytearray, item: _Item) -> Job:
    key = hashlib.sha256(f"{kind} {item.repo} {item.of_forge}\0".encode() + identity).hexdigest()
    return Job(kind, lane, key, item.model_dump(mode="json"))


def _commits_in(body: bytes | bytearray) -> list[str]:
    return [it.decode() for it in dict.fromkeys(map(bytes, _COMMIT.findall(body)))][:_COMMITS_KEPT]
