"""Runs all that the leader does off its loop: the jobs in the outbox, and periodic ones.

Whatever is due gets a thread, so a server that hangs holds up only its own work. The threads are daemons: none may
hold up a stop, and whatever is cut short is done again by the next leader.
"""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from math import inf

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from farm.adapters.plugins import origin_of
from farm.adapters.trackers.tracker import TrackerError, sanitized
from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.outbox import LONGEST_RETRY_AFTER, Job, JobFailed, NotYet, group_of
from farm.core import limits
from farm.core.errors import FarmError, NotLeading
from farm.core.fence import Fence, behind

logger = logging.getLogger(__name__)

STANDBY_ERRORS = (SQLAlchemyError, NotLeading)  # no job's fault; the coordinator says why

_SCAN, _FIND_KEYS = "the outbox", "periodic jobs"
_SCAN_SECONDS = 2  # for what other coordinators enqueue
_JITTER = 1.2  # jobs fail in crowds, which this breaks up


@dataclass(frozen=True)
class Retries:
    """The pause after a failure doubles from the first to the longest."""

    first_seconds: float = 2
    longest_seconds: float = 300
    give_up_after: timedelta | None = None

    def pause(self, earlier_failures: int) -> timedelta:
        seconds = min(self.first_seconds * 2 ** min(earlier_failures, 10), self.longest_seconds / _JITTER)
        return timedelta(seconds=seconds * random.uniform(1, _JITTER))


@dataclass(frozen=True)
class Pause:
    """Until a periodic job's next run."""

    seconds: float
    at_least: float = 0  # even after `run_now`


@dataclass
class _Timer:
    run: Callable[[], Pause]
    is_wanted: bool = True
    is_running: bool = False
    due_at: float = 0
    not_before: float = 0

    @property
    def starts_at(self) -> float:
        return max(self.due_at, self.not_before) if self.is_wanted and not self.is_running else inf


class JobRunner:
    """It outlasts terms, so that nothing starts while a thread of an earlier term is still at the same work."""

    def __init__(self, database: Engine) -> None:
        self._database = database
        self._kinds: dict[str, tuple[Callable[[Job], None], Retries]] = {}
        self._keyed: dict[str, tuple[Callable[[str], Pause], Callable[[], Collection[str]]]] = {}
        self._timers: dict[tuple[str, str], _Timer] = {}  # by name and key
        self._busy_lanes: set[str] = set()
        self._timers_changed = threading.Condition()
        self._term_over = threading.Event()
        self._term_over.set()
        self._fence: Fence | None = None
        self.repeat(_SCAN, self._scan)
        self.repeat(_FIND_KEYS, self._find_keys)
        self.repeat("pruning", self._prune)

    def kinds(self) -> list[str]:
        return list(self._kinds)

    def handle(self, kind: str, handler: Callable[[Job], None], retries: Retries | None = None) -> None:
        """`handler` raises `JobFailed` or `NotYet`, keeps a time limit of its own, and may get the same job again."""
        self._kinds[kind] = handler, retries or Retries()

    def repeat(self, name: str, run: Callable[[], Pause]) -> None:
        self._timers[name, ""] = _Timer(run)

    def repeat_for_each(self, name: str, keys: Callable[[], Collection[str]], run: Callable[[str], Pause]) -> None:
        """`keys` is asked each second for what has work, such as repositories. Each has a timer of its own."""
        self._keyed[name] = run, keys

    def is_repeating(self, name: str, key: str) -> bool:
        timer = self._timers.get((name, key))
        return timer is not None and timer.is_wanted and not self._term_over.is_set()

    def wake(self) -> None:
        """After the outbox has changed."""
        self.run_now(_SCAN)

    def run_now(self, name: str, key: str | None = None) -> None:
        """Runs a periodic job now, or again if it is running: for that key, or for all."""
        with self._timers_changed:
            for (its_name, its_key), timer in self._timers.items():
                if its_name == name and key in (None, its_key):
                    timer.due_at = 0
            if name in self._keyed and not (key and self.is_repeating(name, key)):
                self._timers[_FIND_KEYS, ""].due_at = 0
            self._timers_changed.notify_all()

    @contextmanager
    def term(self, fence: Fence | None = None) -> Iterator[None]:
        """Runs jobs meanwhile, behind the fence. Its end waits for none."""
        self._fence = fence
        with behind(fence), self._database.connect() as connection:
            # Whoever restarts a farm has often just mended what held them up.
            outbox.retry_now(connection, [kind for kind, (_, it) in self._kinds.items() if not it.give_up_after])
        over = self._term_over = threading.Event()
        self.wake()
        threading.Thread(target=self._run_timers, args=(over,), name="jobs", daemon=True).start()
        try:
            yield
        finally:
            over.set()
            self.wake()

    def _run_timers(self, over: threading.Event) -> None:
        with self._timers_changed:
            while not over.is_set():
                now = time.monotonic()
                for (name, _), timer in self._timers.items():
                    if timer.starts_at <= now:
                        timer.is_running = _start(name, self._fire, name, timer)
                        timer.due_at = inf if timer.is_running else now + 1
                self._timers_changed.wait(min(*(it.starts_at - now for it in self._timers.values()), _SCAN_SECONDS))

    def _fire(self, name: str, timer: _Timer) -> None:
        pause = Pause(1, at_least=0.1)
        with _outlasting_errors(name), behind(self._fence):
            pause = timer.run()
        with self._timers_changed:
            now = time.monotonic()
            timer.is_running, timer.not_before = False, now + pause.at_least
            timer.due_at = min(timer.due_at, now + pause.seconds)
            self._timers_changed.notify_all()

    def _find_keys(self) -> Pause:
        for name, (run, find) in self._keyed.items():
            with _outlasting_errors(name):
                keys = find()
                with self._timers_changed:
                    for key in keys:
                        self._timers.setdefault((name, key), _Timer(partial(run, key)))
                    for (its_name, key), timer in self._timers.items():
                        if its_name == name and timer.is_wanted != (key in keys):
                            timer.is_wanted, timer.due_at = key in keys, 0
        return Pause(1)

    def _prune(self) -> Pause:
        with self._database.connect() as connection:
            outbox.prune(connection, timedelta(days=limits.OUTBOX_KEPT_DAYS), self.kinds())
        return Pause(3600)

    def _scan(self) -> Pause:
        """Gives a thread to each lane whose first job is due. Those of one group share a few."""
        over = self._term_over
        with self._database.connect() as connection:
            lanes = outbox.lanes(connection, self.kinds())
        busy = self._busy_lanes.copy()
        waits = {lane: wait.total_seconds() for lane, wait in lanes.items() if lane not in busy}
        threads = Counter(map(group_of, busy))
        for lane in sorted(waits, key=waits.__getitem__):
            if waits[lane] <= 0 and threads[group_of(lane)] < limits.JOBS_AT_ONCE:
                threads[group_of(lane)] += 1
                self._busy_lanes.add(lane)
                if not _start("lane", self._drain_lane, lane, over):
                    self._busy_lanes.discard(lane)
        return Pause(min([_SCAN_SECONDS, *(wait for wait in waits.values() if wait > 0)]))

    def _drain_lane(self, lane: str, over: threading.Event) -> None:
        try:
            while True:
                with behind(self._fence):
                    with self._database.connect() as connection:
                        job = outbox.next_due(connection, lane, self.kinds())
                    if job is None or over.is_set():
                        return
                    failure = self._try(job)
                if not (failure and over.is_set()):  # the next leader owes it no pause
                    self._note(job, failure)
        except STANDBY_ERRORS:
            over.wait(_SCAN_SECONDS)  # or a database that takes no writes would cause a flood of repeats
        finally:
            self._busy_lanes.discard(lane)
            self.wake()

    def _try(self, job: Job) -> JobFailed | NotYet | None:
        try:
            self._kinds[job.kind][0](job)
        except (JobFailed, NotYet) as failure:
            return failure
        except NotLeading:
            raise
        except Exception as error:
            return JobFailed(f"it could not be sent ({type(error).__name__})")  # its text might hold a secret
        return None

    def _note(self, job: Job, failure: JobFailed | NotYet | None) -> None:
        """In the present term, which need not be the job's: what is done need not be done again."""
        retries = self._kinds[job.kind][1]
        with behind(self._fence), self._database.connect() as connection:
            if failure is None:
                outbox.finish(connection, job.key, None)
            elif isinstance(failure, NotYet):
                outbox.postpone(connection, job.key, timedelta(seconds=1), None)
            elif retries.give_up_after and (failure.permanent or job.age > retries.give_up_after):
                logger.warning("%s: gave up on %s: %s", job.lane, job.key, failure)
                outbox.finish(connection, job.key, str(failure))
            else:
                if not job.failures:
                    logger.warning("%s: will try %s again: %s", job.lane, job.key, failure)
                pause = max(retries.pause(job.failures), min(failure.retry_after, LONGEST_RETRY_AFTER))
                outbox.postpone(connection, job.key, pause, str(failure))


@contextmanager
def _outlasting_errors(name: str) -> Iterator[None]:
    try:
        yield
    except STANDBY_ERRORS:
        pass
    except Exception:
        logger.exception("the coordinator met an error of its own with %s, and tries again", name)


def _start(name: str, target: Callable[..., None], *arguments: object) -> bool:
    """False while the system allows no further thread."""
    with _outlasting_errors(name):
        threading.Thread(target=target, args=arguments, name=name, daemon=True).start()
        return True
    return False


def cause_to_show(error: Exception) -> str:
    """What may be stored and shown of it. The text of an error that is not farm's own might hold a secret."""
    if isinstance(error, FarmError):
        return sanitized(str(error))
    if isinstance(error, SQLAlchemyError):
        return "Postgres was out of reach"
    package, place = origin_of(error)
    logger.error("an unexpected %s at %s", type(error).__name__, place)
    return f"{f'the package {package}' if package else 'farm'} met an error of its own ({type(error).__name__})"


def seconds_asked_by(error: Exception | None) -> float:
    """For which a server wants to be left alone."""
    return min(error.retry_after, LONGEST_RETRY_AFTER).total_seconds() if isinstance(error, TrackerError) else 0
