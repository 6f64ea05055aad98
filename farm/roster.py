"""Which workers there are, what each can take, and the queues that lead to them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from farm.flows.model import ModelStep, Step
from farm.protocol import PROTOCOL
from farm.records import Record


@dataclass(frozen=True)
class Needs:
    """What a worker must have to take a step."""

    labels: frozenset[str] = frozenset()
    clis: frozenset[str] = frozenset()

    @classmethod
    def of(cls, steps: Iterable[Step]) -> "Needs":
        steps = tuple(steps)
        return cls(
            frozenset(label for step in steps for label in step.labels),
            frozenset(step.cli for step in steps if isinstance(step, ModelStep)),
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> "Needs":
        labels, clis = json.loads(text)
        return cls(frozenset(labels), frozenset(clis))

    def to_json(self) -> str:
        return json.dumps([sorted(self.labels), sorted(self.clis)])

    @cached_property
    def queue(self) -> str:
        """Every worker that meets these needs consumes this queue."""
        if not self.labels and not self.clis:
            return "farm.any"
        return f"farm.needs.{hashlib.sha256(self.to_json().encode()).hexdigest()[:16]}"


def queue_of_worker(worker_id: str) -> str:
    return f"farm.worker.{worker_id}"


def queue_of_attached_run(run_id: str) -> str:
    return f"farm.run.{run_id}"


class Worker(Record):
    """What a worker announces about itself."""

    id: str  # stays the same over restarts, for as long as its checkouts do
    name: str
    host: str
    pid: int
    slots: int
    busy: int = 0
    labels: tuple[str, ...] = ()
    clis: tuple[str, ...] = ()
    checkouts: str | None = None  # the directory that holds them; none if it cannot reach the snapshot store
    held: tuple[str, ...] = ()  # some of the runs that it has a checkout of
    protocol: int = PROTOCOL
    run: str | None = None  # the one run that an attached worker serves
    state: Literal["connecting", "serving", "draining", "stopped", "silent"] = "serving"

    def meets(self, needs: Needs) -> bool:
        return needs.labels.issubset(self.labels) and needs.clis.issubset(self.clis)


@dataclass(frozen=True)
class Roster:
    """The workers heard from within the last lease."""

    workers: Mapping[str, Worker] = field(default_factory=dict)
    settled: bool = False  # everyone has had a lease to announce itself, so whoever is absent is lost
    unreachable: bool = False  # Redis could not be asked
    checkouts_held: Counter[str] = field(default_factory=Counter)  # live runs, by worker id

    def able(self, needs: Needs) -> list[Worker]:
        return [worker for worker in self._serving(None) if worker.meets(needs)]

    def attached_to(self, run_id: str) -> list[Worker]:
        return self._serving(run_id)

    def serves(self, worker_id: str) -> bool:
        return worker_id in self.workers and self.workers[worker_id].state == "serving"

    def has_lost(self, worker_id: str) -> bool:
        return self.settled and worker_id not in self.workers

    def home_for(self, needs: Needs) -> Worker | None:
        """The least burdened worker that can hold a checkout with these needs."""
        return min(
            self.able(needs),
            key=lambda worker: (self.checkouts_held[worker.id] / worker.slots, worker.busy / worker.slots, worker.id),
            default=None,
        )

    def explain_lack(self, needs: Needs) -> str:
        """Why nobody meets these needs."""
        workers = self._serving(None)
        labels = needs.labels.difference(*(worker.labels for worker in workers))
        clis = needs.clis.difference(*(worker.clis for worker in workers))
        if labels or clis:
            return f"no live worker has {_spell(Needs(labels, clis))}"
        if not workers:
            return "no worker is running; start one with `farm worker`"
        return f"no single live worker has {_spell(needs)}"

    def _serving(self, run_id: str | None) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.state == "serving" and worker.run == run_id]


def _spell(needs: Needs) -> str:
    labels = (f"the label {label}" for label in sorted(needs.labels))
    return " and ".join([*labels, *(f"the CLI {cli}" for cli in sorted(needs.clis))])
