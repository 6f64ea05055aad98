"""POST /api/gc: removes now, and with no notice, what retention would."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Query

from farm.coordinator.journal.retention import Cutoffs
from farm.core import limits
from farm.core.model.farm_report import Removal
from farm.server.access import Owner
from farm.server.retention import Retention


class GarbageCollection:
    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self.router = APIRouter(prefix="/api")
        self.router.post("/gc")(self.collect)

    def collect(
        self,
        _: Owner,
        days: Annotated[float | None, Query(ge=0, le=limits.RETENTION_DAYS)] = None,
        dry_run: bool = False,
    ) -> Removal:
        now, collector = datetime.now(UTC), self._retention.collector
        cutoffs = self._retention.policy.at(now) if days is None else Cutoffs(*[now - timedelta(days=days)] * 2)
        return collector.find(cutoffs) if dry_run else collector.remove(cutoffs)
