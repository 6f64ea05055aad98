"""POST /api/gc: removes now, and with no notice, what retention would."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query

from farm.coordinator.journal.retention import Cutoffs
from farm.core import limits
from farm.core.model.farm_report import Removal
from farm.server.access import Owner
from farm.server.collector import Collector
from farm.server.link import Link
from farm.server.retention import Policy


class GarbageCollection:
    def __init__(self, link: Link, policy: Policy) -> None:
        self._link, self._policy = link, policy
        self.router = APIRouter(prefix="/api")
        self.router.post("/gc")(self.collect)

    def collect(
        self,
        _: Owner,
        days: Annotated[float | None, Query(ge=0, le=limits.RETENTION_DAYS)] = None,
        dry_run: bool = False,
    ) -> Removal:
        now = datetime.now(UTC)
        cutoffs = self._policy.at(now) if days is None else Cutoffs(*[now - timedelta(days=days)] * 2)
        return self._link.call(Collector.find, cutoffs) if dry_run else self._link.call(Collector.remove, cutoffs)
