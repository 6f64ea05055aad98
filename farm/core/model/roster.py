"""Which workers there are, what each can take, and the queues that lead to them."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from farm.core.model.flow import AnyStep, Flow, ModelStep
from farm.core.model.record import Record
from farm.core.model.touched import Certainty, sandboxed
from farm.core.protocol import PROTOCOL
from farm.core.text import some_of

NONE_SERVING = "no worker is serving yet; `farm worker` starts one"
WITHOUT_CGROUPS = "has no cgroups, so it keeps to its steps' bounds by measuring, which lets them overshoot"
WHEN_SICK = "mend that, and it serves again by itself"

_FOR_SECRETS = "export it and start a worker, or for the local farm run `farm down`, so that it starts again with it"


@dataclass(frozen=True)
class Needs:
    """What a worker must have to take a step."""

    labels: frozenset[str] = frozenset()
    clis: frozenset[str] = frozenset()
    store: bool = False  # a way to the snapshots
    secrets: frozenset[str] = frozenset()
    protocol: int = PROTOCOL  # a worker with an earlier one would give the step another meaning
    sandbox: bool = False  # a way to make one, or its owner's word to go without

    @classmethod
    def of(cls, step: AnyStep, touched: Certainty, holder: Flow, top: Flow) -> "Needs":
        """`holder` is the flow that the step is written in, and `top` is the run's own."""
        has_files, confined = step.checkout != "none", sandboxed(step, touched)
        flows_secrets = holder.secrets if confined != "surely" or (has_files and top.setup) else ()
        is_new = top.shell == "bash" or confined != "never" or _is_new_in_protocol_2(step)
        is_new |= has_files and bool(top.setup_inputs or top.setup_memory_limit)
        secrets = frozenset((*flows_secrets, *step.secrets))
        return cls(
            frozenset(step.labels), frozenset(step.clis), has_files, secrets, 2 if is_new else 1, confined != "never"
        )

    @classmethod
    def joined(cls, parts: "Collection[Needs]") -> "Needs":
        return cls(
            frozenset(label for it in parts for label in it.labels),
            frozenset(cli for it in parts for cli in it.clis),
            any(it.store for it in parts),
            frozenset(name for it in parts for name in it.secrets),
            max((it.protocol for it in parts), default=1),
            any(it.sandbox for it in parts),
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> "Needs":
        labels, clis, store, secrets, *later = json.loads(text)
        protocol, sandbox = later[0] if later else 1, any(later[1:2])
        return cls(frozenset(labels), frozenset(clis), store, frozenset(secrets), protocol, sandbox)

    def to_json(self) -> str:
        """A worker of protocol 1 names a queue by the first four alone, and so finds none that has a fifth."""
        later = [self.protocol, True] if self.sandbox else [self.protocol] if self.protocol > 1 else []
        return json.dumps([sorted(self.labels), sorted(self.clis), self.store, sorted(self.secrets), *later])

    @cached_property
    def queue(self) -> str:
        """Every worker that meets these needs consumes this queue."""
        if self == Needs(protocol=self.protocol):
            return f"farm.any.{self.protocol}" if self.protocol > 1 else "farm.any"
        return f"farm.needs.{hashlib.sha256(self.to_json().encode()).hexdigest()[:16]}"


def _is_new_in_protocol_2(step: AnyStep) -> bool:
    """Scripts stop at a failure, a step has secrets and services of its own, and gates judge what is delivered.

    Models that only judge or answer take no settings from the checkout.
    """
    only_reads = isinstance(step, ModelStep) and step.access != "write"
    has_new_keys = bool(step.secrets or step.services or step.memory_limit) or step.clean_gates
    return step.shell == "bash" or only_reads or has_new_keys or any(it.type == "review" for it in step.gates)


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
    secrets: tuple[str, ...] = ()  # of the variables that live runs ask for, the names of those that it has
    checkouts: str | None = None  # the directory that holds them; none if it cannot reach the snapshot store
    held: tuple[str, ...] = ()  # some of the runs that it has a checkout of
    asks_after: tuple[str, ...] = ()  # runs whose files it would remove, by whether the farm has them
    environments: tuple[str, ...] = ()  # the `setup_family` of some that it has built
    # None until a live run has needed one. "off" is its owner's word to run steps without.
    sandbox: Literal["ready", "off", "unavailable"] | None = None
    sandbox_problem: str | None = None  # why it is unavailable, and the remedy
    no_cgroups: str | None = None  # why it has none
    protocol: int = PROTOCOL
    run: str | None = None  # the one run that an attached worker serves
    state: Literal["connecting", "serving", "sick", "draining", "stopped", "silent"] = "serving"
    sickness: str | None = None  # why it takes no attempts for now
    stays_for: str | None = None  # the only copies of some work, without which it would have left, being idle
    expiring: tuple[str, ...] = ()  # in words, the first of the folders in its home that are about to be removed

    @property
    def own_queue(self) -> str:
        return queue_of_attached_run(self.run) if self.run else queue_of_worker(self.id)

    def meets(self, needs: Needs) -> bool:
        has_store = self.checkouts is not None
        equipped = needs.clis.issubset(self.clis) and needs.secrets.issubset(self.secrets)
        equipped &= not needs.sandbox or self.sandbox in ("ready", "off")
        is_recent = self.protocol >= needs.protocol
        return needs.labels.issubset(self.labels) and equipped and has_store >= needs.store and is_recent


@dataclass(frozen=True)
class Roster:
    """The workers heard from within the last lease."""

    workers: Mapping[str, Worker] = field(default_factory=dict)
    is_complete: bool = False  # everyone has had a lease to announce itself, so whoever is absent is lost
    unreachable: bool = False  # Redis could not be asked
    checkouts_held: Counter[str] = field(default_factory=Counter)  # live runs, by worker id

    def able(self, needs: Needs) -> list[Worker]:
        return [worker for worker in self._serving(None) if worker.meets(needs)]

    def consumers_of(self, queue: str, needs: Needs) -> list[Worker]:
        """Of a queue that holds a step with these needs."""
        if queue.startswith((queue_of_worker(""), queue_of_attached_run(""))):
            return [it for it in self.workers.values() if it.state == "serving" and it.own_queue == queue]
        return self.able(needs)

    def attached_to(self, run_id: str) -> list[Worker]:
        return self._serving(run_id)

    def serving(self, worker_id: str) -> Worker | None:
        worker = self.workers.get(worker_id)
        return worker if worker and worker.state == "serving" else None

    def may_be_back_at_once(self, worker_id: str) -> bool:
        """After Redis has been away, a worker that is not heard from may only be reconnecting."""
        return not self.is_complete and (worker_id not in self.workers or self.workers[worker_id].state == "connecting")

    def burden(self, worker: Worker, added: int = 0) -> float:
        return (self.checkouts_held[worker.id] + added) / worker.slots

    def home_for(self, needs: Needs, setup_family: str = "") -> Worker | None:
        """For a checkout with these needs: a worker that has room and its environment, or else the least burdened."""

        def cost(worker: Worker) -> tuple[bool, float, bool, float, str]:
            burden, must_build = self.burden(worker, added=1), setup_family not in worker.environments
            return must_build or burden > 1, burden, must_build, worker.busy / worker.slots, worker.id

        return min(self.able(needs), key=cost, default=None)

    def explain_lack(self, needs: Needs) -> str:
        """Why nobody meets these needs."""
        if sick := [it for it in self.workers.values() if it.state == "sick" and it.meets(needs)]:
            first = min(sick, key=lambda it: it.name)
            return f"worker {first.name} could take it, but is sick: {first.sickness}; {WHEN_SICK}"
        workers = self._serving(None)
        labels = needs.labels.difference(*(worker.labels for worker in workers))
        clis = needs.clis.difference(*(worker.clis for worker in workers))
        secrets = needs.secrets.difference(*(worker.secrets for worker in workers))
        if labels or clis or secrets:
            lack = f"no live worker has {_spell(Needs(labels, clis, secrets=secrets))}"
            return f"{lack}; {_FOR_SECRETS}" if secrets else lack
        if not workers:
            return NONE_SERVING
        otherwise_able = [it for it in workers if it.meets(replace(needs, protocol=it.protocol, sandbox=False))]
        if recent := [worker for worker in otherwise_able if worker.protocol >= needs.protocol]:
            return explain_no_sandbox(recent)
        if old := [worker.name for worker in otherwise_able]:
            return f"the workers that could take it are of an earlier release; upgrade farm on {some_of(old, 3)}"
        if needs.store and all(worker.checkouts is None for worker in workers):
            return "no live worker can fetch the run's files; start one with FARM_URL and FARM_TOKEN set"
        return f"no single live worker has {_spell(needs)}"

    def _serving(self, run_id: str | None) -> list[Worker]:
        return [worker for worker in self.workers.values() if worker.state == "serving" and worker.run == run_id]


def why_it_stays(folders: str) -> str:
    return f"is idle, but stays while it has the only copy of the work in {folders}; take that away, and it leaves"


def explain_no_sandbox(workers: Collection[Worker]) -> str:
    """Of workers that lack nothing else."""
    if untried := [worker.name for worker in workers if worker.sandbox is None]:
        return f"it needs a sandbox, and {some_of(untried, 3)} has yet to say whether it can make one; see its log"
    first = min(workers, key=lambda worker: worker.name)
    who = "no worker that could take it can" if len(workers) > 1 else "its worker cannot"
    return f"it needs a sandbox, and {who} make one; on {first.name}: {first.sandbox_problem or 'see its log'}"


def _spell(needs: Needs) -> str:
    labels = (f"the label {label}" for label in sorted(needs.labels))
    clis = (f"the CLI {cli}" for cli in sorted(needs.clis))
    secrets = (f"the secret {name} in its environment" for name in sorted(needs.secrets))
    return " and ".join([*labels, *clis, *secrets, *(["a way to the run's files"] if needs.store else [])])
