"""What the parts of a coordinator share, whether it leads or stands by. Any thread may use all of it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from redis import RedisError
from sqlalchemy.exc import DBAPIError

from farm.coordinator import notices
from farm.coordinator.ended_runs import EndedRuns
from farm.coordinator.jobs.outbox import Job
from farm.coordinator.jobs.runner import JobRunner
from farm.coordinator.journal.branch_records import PostgresBranchRecords
from farm.coordinator.journal.database import cause_of, open_database
from farm.coordinator.journal.fitness import objections_to_postgres
from farm.coordinator.leader import Leader
from farm.coordinator.logs import LogStore
from farm.coordinator.metrics import Counters
from farm.core.errors import FarmError
from farm.core.model.doctor import Check, Finding
from farm.core.redis_client import connect
from farm.core.redis_fitness import require_fit_redis
from farm.engine.state import RunState
from farm.flows.expressions.evaluator import Evaluator
from farm.git.store import Store


@dataclass(frozen=True)
class Config:
    database_url: str
    redis_url: str
    home: Path
    lease_seconds: float
    notify_url: str | None = None


class Resources:
    """The servers and the files, which the API's process opens too."""

    def __init__(self, config: Config) -> None:
        self.config, self.home, self.lease_ms = config, config.home, round(config.lease_seconds * 1000)
        self.database, self.redis = open_database(config.database_url), connect(config.redis_url)
        self.logs, self.store = LogStore(self.home / "logs"), Store(self.home)
        self.branch_records = PostgresBranchRecords(self.database)
        self.evaluator = Evaluator()
        self.notifies = config.notify_url is not None


class Services(Resources):
    def __init__(self, config: Config) -> None:
        """An absent or unfit server is refused now. Once it has started, the coordinator waits out any outage."""
        super().__init__(config)
        try:
            for objection in objections_to_postgres(self.database):
                raise FarmError(f"cannot use the Postgres of FARM_DATABASE_URL: {objection}")
            require_fit_redis(self.redis)
        except DBAPIError as error:
            raise FarmError(f"cannot use the Postgres of FARM_DATABASE_URL: {cause_of(error)}") from None
        except RedisError as error:
            raise FarmError(f"cannot use the Redis of FARM_REDIS_URL: {error}") from None
        self.leader, self.counters, self.jobs = Leader(), Counters(), JobRunner(self.database)
        self.just_ended = EndedRuns()
        # After a commit: of the runs whose status may be new, whether each is running.
        self.on_statuses: Callable[[Mapping[str, bool]], None] = lambda _: None
        self.on_term_end: Callable[[], None] = lambda: None
        # For each kind of step that the coordinator carries out: a run's jobs that belong in the outbox just now.
        self.step_jobs: list[Callable[[RunState], Iterable[Job]]] = []
        self.is_traced: Callable[[str], bool] = lambda _: False  # asked with the id of each new run
        self.checks: dict[str, Check] = {}  # for `farm doctor`, of parts that are not always there
        if config.notify_url:
            self.jobs.handle(notices.KIND, notices.NoticeSender(config.notify_url), notices.RETRIES)

    def findings(self) -> list[Finding]:
        return [finding for check in self.checks.values() for finding in check()]
