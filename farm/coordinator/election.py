"""The coordinator: it stands by until it holds the lock in Postgres, leads while it does, and then stands by again."""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing, suppress

from redis import RedisError
from sqlalchemy.exc import DBAPIError

from farm.coordinator.journal.database import cause_of
from farm.coordinator.journal.writer import Writer
from farm.coordinator.loop import AggregateFactory, Loop
from farm.coordinator.services import Services
from farm.core.errors import FarmError
from farm.core.fence import Deposed
from farm.core.redis_client import TERM, LeadLost
from farm.tasks.app import make_app

logger = logging.getLogger(__name__)

_STANDBY_SECONDS = 0.25
LEAST_PATIENCE_MS = 15_000  # with a loop that is busy, or waits for Redis


class Coordinator:
    def __init__(self, services: Services, extensions: Sequence[AggregateFactory] = ()) -> None:
        self._services, self._extensions = services, extensions
        self._app = make_app(services.config.redis_url)
        self._loop: Loop | None = None
        self._stopping = threading.Event()
        self._least_term = 0

    def run(self) -> None:
        """Returns when stopped. Raises only what no waiting can mend."""
        services, patience_ms = self._services, max(self._services.lease_ms, LEAST_PATIENCE_MS)
        stand_by = services.leader.stand_by
        while not self._stopping.is_set():
            try:
                if writer := Writer.try_to_lead(services.database, patience_ms, services.home, services.lease_ms):
                    self._lead(writer)
                else:
                    stand_by("another coordinator leads")
            except DBAPIError as error:
                stand_by(f"Postgres is out of reach ({cause_of(error)})")
            except Deposed:
                stand_by("Postgres has ended its lead")
            except LeadLost:
                stand_by("a coordinator with a later term has written to Redis")
                # Winning the lock after this proves that one gone, even if Postgres's clock has been set back.
                with suppress(RedisError):
                    self._least_term = int(services.redis.get(TERM) or 0) + 1
            except FarmError:
                raise
            except Exception:
                logger.exception("the coordinator met an error of its own, and starts again from the journal")
                stand_by("it is starting again")
            self._stopping.wait(_STANDBY_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        if loop := self._loop:
            loop.inbox.put(None)
        self._services.evaluator.close()

    def _lead(self, writer: Writer) -> None:
        services, writer.term = self._services, max(writer.term, self._least_term)
        try:
            with closing(writer):
                services.store.break_locks()
                loop = self._loop = Loop(services, writer, self._app, self._extensions)
                with services.leader.term(loop.inbox.put, writer.fence), services.jobs.term(writer.fence):
                    logger.info("leading, with %d live runs", len(loop.runs.live))
                    if not self._stopping.is_set():
                        loop.run()
        finally:
            self._loop = None
            services.just_ended.clear()
            services.on_term_end()
