"""GET /metrics, for Prometheus, and GET /api/activity, by which the local farm knows when to stop.

Only the leader tells of the whole farm, so that sums over coordinators are right.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from redis import RedisError
from sqlalchemy.exc import SQLAlchemyError

from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.runner import JobRunner
from farm.coordinator.journal import queries
from farm.coordinator.leader import Leader, Load
from farm.coordinator.metrics import Counters
from farm.core.errors import NotLeading
from farm.core.model.roster import Roster, Worker
from farm.server.access import Viewer
from farm.server.services import ApiServices
from farm.tasks.presence import Presence
from farm.tickets.open_walks import WalkClient
from farm.tickets.store import walk_queries

_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_LABEL_SETS = 1000  # that are remembered, so that a backlog falls to 0 and does not just vanish


class Metrics(Collector):
    def __init__(self, services: ApiServices) -> None:
        self._services = services
        self._label_sets = {""}
        self._needs = {("", "", "false")}
        self._load: Load | None = None
        self._spent = [0.0, 0.0, 0.0]  # at its highest: an agent may correct its figure, and a fall reads as a reset
        self.router = APIRouter()
        self.router.get("/metrics", response_class=Response)(self.metrics)

    def metrics(self, _: Viewer) -> Response:
        return Response(generate_latest(self), media_type=_TEXT)

    def collect(self) -> Iterator[Metric]:
        services, link, workers = self._services, self._services.link, None
        leads = link.call(Leader.lead) is not None
        with suppress(RedisError):
            workers = Presence(services.redis).workers(services.lease_ms)
        yield GaugeMetricFamily("farm_leading", "Whether this coordinator leads.", int(leads))
        yield GaugeMetricFamily("farm_redis_up", "Whether it reaches Redis.", int(workers is not None))
        yield from link.call(Counters.collect)
        with suppress(NotLeading):  # as when Redis holds up the loop, and the last one must do
            self._load = link.call(Leader.current_load)
        if leads:
            if self._load:
                yield from self._of_work(self._load, workers)
            with suppress(SQLAlchemyError):
                yield from self._of_database()

    def _of_work(self, load: Load, workers: Mapping[str, Worker] | None) -> Iterator[Metric]:
        yield _gauge("farm_runs", "Live runs.", "status", load.statuses, ("running", "waiting"))
        backlog, unserved, roster = Counter[str](), Counter[str](), Roster(workers or {})
        for needs, steps in load.backlog.items():
            backlog[_joined(needs.labels)] += steps
            unserved[_joined(needs.labels)] += 0 if roster.able(needs) else steps
        known = self._label_sets = set(sorted(self._label_sets | backlog.keys(), key=len)[:_LABEL_SETS])
        yield _gauge("farm_backlog_steps", "Steps that wait only for a worker's slot.", "labels", backlog, known)
        yield self._backlog_by_need(load)
        if workers is None:
            return
        yield _gauge("farm_unserved_steps", "Those of them that no worker could take.", "labels", unserved, known)
        shared = [it for it in workers.values() if it.run is None and it.state != "stopped"]
        yield _gauge("farm_workers", "Workers.", "state", Counter(it.state for it in shared), ("serving",))
        slots, busy = Counter[str](), Counter[str]()
        for worker in (it for it in shared if it.state == "serving"):
            slots[_joined(worker.labels)] += worker.slots
            busy[_joined(worker.labels)] += worker.busy
        yield _gauge("farm_slots", "Slots of serving workers.", "labels", slots, ("",))
        yield _gauge("farm_busy_slots", "Those of them that run a step.", "labels", busy, ("",))

    def _backlog_by_need(self, load: Load) -> Metric:
        steps = Counter[tuple[str, str, str]]()
        for needs, count in load.backlog.items():
            steps[_joined(needs.labels), _joined(needs.clis), str(needs.sandbox).lower()] += count
        self._needs = set(sorted(self._needs | steps.keys(), key=lambda it: len("".join(it)))[:_LABEL_SETS])
        about = "Steps that wait only for a slot, by what its worker must have."
        family = GaugeMetricFamily("farm_backlog_by_need", about, labels=["labels", "clis", "sandbox"])
        for need in sorted(self._needs | steps.keys()):
            family.add_metric(need, steps[need])
        return family

    def _of_database(self) -> Iterator[Metric]:
        with self._services.database.connect() as connection:
            tickets, (waiting, lag) = walk_queries.count_by_status(connection), outbox.backlog_by_kind(connection)
            self._spent = list(map(max, self._spent, queries.spend_in_all(connection)))
        tokens_in, tokens_out, dollars = self._spent
        yield _gauge("farm_tickets", "Live walks.", "status", tickets, ("running", "waiting", "blocked"))
        kinds = set(self._services.link.call(JobRunner.kinds)) - {outbox.EVENT}
        yield _gauge("farm_outbox_writes", "Writes to the outside that wait.", "kind", waiting, kinds)
        yield _gauge("farm_outbox_lag_seconds", "The age of the oldest of them.", "kind", lag, kinds)
        yield CounterMetricFamily("farm_spend_dollars", "What models have cost, as far as they are priced.", dollars)
        tokens = CounterMetricFamily("farm_spend_tokens", "Tokens to and from models.", labels=["direction"])
        tokens.add_metric(["in"], tokens_in)
        tokens.add_metric(["out"], tokens_out)
        yield tokens


def _gauge(name: str, about: str, label: str, values: Mapping[str, float], always: Iterable[str]) -> Metric:
    family = GaugeMetricFamily(name, about, labels=[label])
    for key in sorted({*values, *always}):
        family.add_metric([key], values.get(key, 0))
    return family


def _joined(labels: Iterable[str]) -> str:
    return ",".join(sorted(labels))


class Activity:
    def __init__(self, services: ApiServices) -> None:
        self._services = services
        self._last_page_at = 0.0
        self.router = APIRouter(prefix="/api")
        self.router.get("/activity")(self.activity)

    def note_page_view(self) -> None:
        self._last_page_at = time.monotonic()

    def activity(self, _: Viewer) -> dict[str, int | float]:
        load = self._services.link.call(Leader.current_load)
        last_active = max(self._last_page_at, self._services.runs.last_halt_at)
        return {
            "live_runs": load.active,
            "submitted_runs": load.submitted,
            "idle_seconds": 0 if load.active else time.monotonic() - last_active,
            "busy_walks": self._services.link.call(WalkClient.count_busy),
        }
