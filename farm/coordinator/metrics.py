"""Counts and logs what has been committed. The counts are this process's own, and begin at nothing."""

import logging
from collections.abc import Iterable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, disable_created_metrics

from farm.coordinator.journal.queries import Addition
from farm.core.logs import Facts, activity
from farm.core.model import run_journal
from farm.engine.state import RunState

_DELAYS = (0.005, 0.025, 0.1, 0.5, 1, 5, 30, 60, 300, 1800)
_ENDINGS = ("succeeded", "failed", "canceled")


class Counters:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = at = CollectorRegistry()
        self._delay = Histogram(
            "farm_dispatch_delay_seconds",
            "From an attempt's issue until a worker has it.",
            buckets=_DELAYS,
            registry=at,
        )
        self._attempts = Counter("farm_attempts", "Attempts that workers have ended.", ["reason"], registry=at)
        self._lost = Counter("farm_leases_lost", "Attempts that ended with no outcome.", ["reason"], registry=at)
        self._runs = Counter("farm_runs_ended", "Runs that have ended.", ["status"], registry=at)
        # A series that first appears at 1 shows no increase.
        for reason in set(get_args(run_journal.LossReason)) - {"canceled"}:
            self._lost.labels(reason)
        for status in _ENDINGS:
            self._runs.labels(status)
        self._attempts.labels("worker_error")

    def collect(self) -> list[Metric]:
        return list(self._registry.collect())

    def note(self, additions: Iterable[Addition]) -> None:
        tells = activity.isEnabledFor(logging.INFO)
        for run, _, entry in additions:
            if isinstance(entry, run_journal.AttemptStarted):
                self._delay.observe(max(entry.at - run.attempts[entry.token].issued_at, 0) / 1000)
            elif isinstance(entry, run_journal.AttemptFinished):
                self._attempts.labels(entry.outcome.reason).inc()
            elif isinstance(entry, run_journal.AttemptLost) and entry.reason != "canceled":
                self._lost.labels(entry.reason).inc()
            elif isinstance(entry, run_journal.RunEnded):
                self._runs.labels(run.status).inc()
            if tells and (facts := _facts(run, entry)):
                is_odd = entry.kind in ("attempt.lost", "report.refused") and facts["reason"] != "canceled"
                level = logging.WARNING if is_odd else logging.INFO
                activity.log(level, entry.kind, extra={"facts": facts})


def _facts(run: RunState, entry: run_journal.Entry) -> Facts | None:
    """Names and reasons alone: no output, prompt or parameter."""
    ticket = str(run.start.visit.ticket.get("key")) if run.start.visit else None
    facts: Facts = {"run": run.id, "flow": run.start.flow.name, "ticket": ticket}
    match entry:
        case run_journal.RunStarted():
            return facts
        case run_journal.RunEnded():
            return facts | {"reason": entry.reason}
        case run_journal.AttemptStarted() | run_journal.ReportRefused():
            reason = None
        case run_journal.AttemptFinished():
            reason = str(entry.outcome.reason)
        case run_journal.AttemptLost():
            reason = entry.reason
        case _:
            return None
    attempt, taken = run.attempts.get(entry.token), run.by_id[entry.step].taken
    number = next((number for number, it in enumerate(taken, 1) if it is attempt), None)
    return facts | {
        "step": entry.step,
        "attempt": number,
        "worker": attempt.worker if attempt else None,
        "reason": reason,
    }
