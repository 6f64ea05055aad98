"""Keeps track of the workers, and tells them what concerns them, their disks or their running agents."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from redis import Redis
from sqlalchemy import Connection

from farm.coordinator.journal import queries
from farm.coordinator.runs import Runs
from farm.core import protocol
from farm.core.clock import now_ms
from farm.core.model.messages import CoordinatorMessage, News
from farm.core.model.roster import Needs, Worker
from farm.engine.budget import is_spent
from farm.engine.orders import messages_of
from farm.tasks.presence import Presence
from farm.tasks.transport import ReplySender

logger = logging.getLogger(__name__)


_REMIND_SECONDS = 60
_KOMBU_KEYS = ("binding", "binding_permanent")  # what a consumer leaves for each queue
# Kombu lists every worker here, and drops the list only once none is left. Its broadcasts do not use it.
_EVERY_WORKER = "_kombu.binding.farm.pidbox"


_REPEAT_SECONDS = 3  # a message may be lost


class WorkerRegistry:
    def __init__(self, runs: Runs, redis: Redis, replies: ReplySender, term: int, lease_ms: int) -> None:
        self._runs, self._redis, self._presence, self._replies = runs, redis, Presence(redis), replies
        self._private_queues: set[str] = set()
        self._term, self._lease_ms = term, lease_ms
        self._asked_for = {Needs()}
        self._told: set[tuple[str, str]] = set()  # (worker id, what), until the next reminder
        self._remind_at = 0.0

    @property
    def has_new_needs(self) -> bool:
        return not self._runs.needs.keys() <= self._asked_for

    def refresh(self, journal: Connection) -> dict[str, Worker]:
        """The workers that this coordinator can work with."""
        if time.monotonic() >= self._remind_at:
            self._told, self._remind_at = set(), time.monotonic() + _REMIND_SECONDS
        workers = self._refuse_incompatible(self._presence.workers(self._lease_ms))
        self._presence.ask_for(self._term, self._runs.needs)
        if self.has_new_needs:
            self.wake(workers)
        self._asked_for = {Needs(), *self._runs.needs}
        self._name_ended_runs(workers, journal)
        self._say_which_are_known(workers, journal)
        self._drop_dead_queues(workers)
        return workers

    def wake(self, worker_ids: Iterable[str]) -> None:
        self._replies.answer(dict.fromkeys(worker_ids, CoordinatorMessage(look_again=True)))

    def _refuse_incompatible(self, workers: dict[str, Worker]) -> dict[str, Worker]:
        for worker in list(workers.values()):
            if refusal := protocol.objection(worker.protocol, "worker"):
                del workers[worker.id]
                if worker.state != "stopped" and self._is_news(worker.id, f"refusal of process {worker.pid}"):
                    logger.warning("refusing worker %s: %s", worker.name, refusal)
                    self._replies.answer({worker.id: CoordinatorMessage(refusal=refusal)})
        return workers

    def _name_ended_runs(self, workers: Mapping[str, Worker], journal: Connection) -> None:
        spare = {
            worker.id: [run for run in worker.held if run not in self._runs.live and self._is_news(worker.id, run)]
            for worker in workers.values()
        }
        if candidates := {run for runs in spare.values() for run in runs}:
            # A run that the journal does not know may be from after its backup: those files could be the only copy.
            ended, walks = queries.ended_among(journal, candidates), queries.walks_among(journal, candidates)
            if walks:  # a walk's checkout waits between its visits, so it is asked about until the walk ends
                ended |= queries.ended_walks_among(journal, walks)
                self._told -= {(id, walk) for id, held in spare.items() for walk in held if walk in walks}
            named = {id: [run for run in runs if run in ended] for id, runs in spare.items()}
            self._replies.answer({id: CoordinatorMessage(ended=runs) for id, runs in named.items() if runs})

    def _say_which_are_known(self, workers: Mapping[str, Worker], journal: Connection) -> None:
        asking = [it for it in workers.values() if it.asks_after and it.state not in ("stopped", "silent")]
        if asked := {run for it in asking for run in it.asks_after}:
            known = queries.known_among(journal, asked) | queries.walks_among(journal, asked)
            answers = {it.id: {run: run in known for run in it.asks_after} for it in asking}
            self._replies.answer({id: CoordinatorMessage(known=its) for id, its in answers.items()})

    def _drop_dead_queues(self, workers: Mapping[str, Worker]) -> None:
        """Their attempts have been recalled, and nobody will ever consume the messages."""
        alive = {it.own_queue for it in workers.values()}
        if dead := self._private_queues - alive:
            bindings = (f"_kombu.{kind}.{queue}" for queue in dead for kind in _KOMBU_KEYS)
            self._redis.delete(*dead, *bindings, _EVERY_WORKER)
        self._private_queues = alive

    def _is_news(self, worker_id: str, what: str) -> bool:
        known = (worker_id, what) in self._told
        self._told.add((worker_id, what))
        return not known


class MessageRelay:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._sent: dict[str, tuple[int, bool]] = {}  # by token, until the next repeat
        self._repeat_at = 0.0

    def due(self) -> dict[str, CoordinatorMessage]:
        """By worker id. Only what is committed may be asked for."""
        if time.monotonic() >= self._repeat_at:
            self._sent, self._repeat_at = {}, time.monotonic() + _REPEAT_SECONDS
        messages: defaultdict[str, CoordinatorMessage] = defaultdict(CoordinatorMessage)
        now = now_ms()
        for run in self._runs.live.values():
            for attempt in run.open.values():
                step = run.steps[attempt.step]
                unheard = len(step.messages) > max(attempt.told, attempt.heard)
                spent = attempt.allowance is not None and is_spent(run, step, self._runs.daily_spend, now)
                gist = (len(step.messages), spent)
                if attempt.worker_id and (unheard or spent) and self._sent.get(attempt.token) != gist:
                    self._sent[attempt.token] = gist
                    news = News(messages=messages_of(step) if unheard else (), out_of_budget=spent)
                    messages[attempt.worker_id].news[attempt.token] = news
        return messages
