"""Turns a run's entries into spans, each as it ends. The same entries always give the same spans.

They hold names, reasons and numbers alone: an error's text, like a question's, may quote a prompt or an output.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from farm.core.model import run_journal
from farm.core.model.attempt import TimedPart, Timeline
from farm.engine import transitions
from farm.engine.state import ENDINGS, AttemptState, Phase, RunState, StepState
from farm.engine.usage import Used

Attributes = Mapping[str, str | int | float | None]

_RUN = "run"
_WAITS_FOR: dict[Phase, str] = {
    "claiming": "surface",
    "ready": "worker",
    "sleeping": "retry",
    "asking": "person",
    "job": "pull request",
    "merged": "merge",
}


@dataclass(frozen=True, slots=True)
class Span:
    run: str
    key: str  # unique in its run; its id follows from the two
    parent: str | None  # a key too
    name: str
    start: int
    end: int
    attributes: Attributes
    error: str | None = None  # a reason's name


class RunTrace:
    """It replays the run, so that what waits and what has ended is just what the engine says."""

    def __init__(self, id: str) -> None:
        self._id = id
        self._run: RunState
        self.size = 0  # of the entries that it has taken
        self.has_ended = False
        self._began: dict[int, int] = {}  # when each step was let go, by its index
        self._phases: dict[int, tuple[Phase, int]] = {}  # and since when
        self._queued_at: int | None = None  # for a slot of its concurrency key

    def take(self, entry: run_journal.Entry) -> list[Span]:
        spans: list[Span] = []
        if isinstance(entry, run_journal.RunStarted):
            run = self._run = transitions.begin(self._id, entry)
            run.moves = [(it, it.phase) for it in run.steps if it.phase != "blocked"]
        elif isinstance(entry, run_journal.AttemptFinished | run_journal.AttemptLost):
            step = self._run.by_id[entry.step]
            name = "check" if step.check else "merge" if step.merging else "attempt"
            transitions.apply(self._run, entry)
            spans += self._of_attempt(name, step, entry)
        else:
            transitions.apply(self._run, entry)
        moves, self._run.moves = self._run.moves or [], []
        for number, (step, phase) in enumerate(moves):
            spans += self._of_move(step, phase, entry.at, f"wait {self.size}.{number}")
        spans += self._of_run(entry.at)
        self.size += 1
        return spans

    def _of_run(self, at: int) -> Iterator[Span]:
        run, start = self._run, self._run.start
        if not run.has_permit and run.reason is None:
            self._queued_at = at if self._queued_at is None else self._queued_at
        elif self._queued_at is not None:
            yield from self._wait(f"wait {self.size}", _RUN, "concurrency", self._queued_at, at)
            self._queued_at = None
        if run.reason:
            self.has_ended = True
            attributes = {
                "farm.flow": start.flow.name,
                "farm.status": run.status,
                "farm.reason": run.reason,
                "farm.ticket": str(start.visit.ticket.get("key")) if start.visit else None,
                "farm.retry_of": start.retry_of,
                **_spend(run.used),
            }
            error = run.reason if run.status == "failed" else None
            yield Span(run.id, _RUN, None, f"run {start.flow.name}", start.at, at, attributes, error)

    def _of_move(self, step: StepState, phase: Phase, at: int, wait_key: str) -> Iterator[Span]:
        before, since = self._phases.get(step.index, ("blocked", at))
        if phase == before:
            return
        if before in _WAITS_FOR:
            yield from self._wait(wait_key, _key(step.index), _WAITS_FOR[before], since, at)
        if phase not in ENDINGS:
            self._phases[step.index] = phase, at
            self._began.setdefault(step.index, at)
            return
        self._phases.pop(step.index, None)
        began = self._began.pop(step.index, at)
        if phase == "dropped" and before == "blocked" and not step.group:
            return
        attributes = {
            "farm.step": step.id,
            "farm.status": phase,
            "farm.reason": step.reason,
            "farm.reused_from": step.reused_from,
        }
        parent = _RUN if step.parent is None else _key(step.parent)
        name, error = f"step {step.definition.id}", (step.reason or phase) if phase == "failed" else None
        yield Span(self._id, _key(step.index), parent, name, began, at, attributes, error)

    def _of_attempt(
        self, name: str, step: StepState, entry: run_journal.AttemptFinished | run_journal.AttemptLost
    ) -> Iterator[Span]:
        attempt, end = self._run.attempts[entry.token], entry.at
        outcome = entry.outcome if isinstance(entry, run_journal.AttemptFinished) else None
        timeline = outcome.timeline if outcome else None
        start = _start_of(attempt, timeline, end)
        yield from self._wait(f"wait {entry.token}", _key(step.index), "slot", attempt.issued_at, start)
        if attempt.started_at is None:
            return
        attributes = {
            "farm.step": step.id,
            "farm.attempt": len(step.taken) if name == "attempt" else None,
            "farm.worker": attempt.worker,
            "farm.reason": attempt.reason,
            "farm.cli": attempt.agent.cli if attempt.agent else None,
            "farm.setup": attempt.setup.state if attempt.setup else None,
            "farm.spans_left_out": timeline.left_out or None if timeline else None,
            "process.exit.code": outcome.exit_code if outcome else None,
            **_spend(attempt.used),
        }
        error = None if attempt.reason in ("success", "canceled") else attempt.reason
        yield Span(self._id, entry.token, _key(step.index), name, start, end, attributes, error)
        for number, part in enumerate(timeline.parts if timeline else _reported_setup(attempt, start, end)):
            name, about = _described(part)
            times = min(start + part.start_ms, end), min(start + part.end_ms, end)
            error = "failed" if part.failed else None
            yield Span(self._id, f"{entry.token} {number}", entry.token, name, *times, about, error)

    def _wait(self, key: str, parent: str, awaited: str, start: int, end: int) -> Iterator[Span]:
        if end > start:
            yield Span(self._id, key, parent, f"wait for {awaited}", start, end, {"farm.wait": awaited})


def _key(step: int) -> str:
    return f"step {step}"


def _start_of(attempt: AttemptState, timeline: Timeline | None, end: int) -> int:
    """The journal hears of a start late, and much later while no coordinator leads. No worker's clock is believed."""
    heard_at = end if attempt.started_at is None else attempt.started_at
    return max(attempt.issued_at, min(heard_at, end - timeline.duration_ms)) if timeline else heard_at


def _reported_setup(attempt: AttemptState, start: int, end: int) -> Iterator[TimedPart]:
    """All that is known of the parts of an attempt that has no timeline, as a lost one has not."""
    if attempt.setup and attempt.setup_since is not None:
        heard, state = max(attempt.setup_since - start, 0), attempt.setup.state
        if state == "running":
            yield TimedPart(kind="setup", start_ms=heard, end_ms=max(end - start, 0), failed=True)
        else:
            began = max(heard - attempt.setup.duration_ms, 0)
            yield TimedPart(kind="setup", start_ms=began, end_ms=heard, failed=state == "failed")


def _described(part: TimedPart) -> tuple[str, Attributes]:
    if part.kind == "model":
        return f"chat {part.name}".strip(), {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": part.name or None,
            "gen_ai.usage.input_tokens": part.tokens_in,
            "gen_ai.usage.output_tokens": part.tokens_out,
        }
    return (f"gate {part.name}", {"farm.gate": part.name}) if part.kind == "gate" else (part.kind, {})


def _spend(used: Used) -> Attributes:
    """Not under `gen_ai.usage`, which a receiver would add to that of the calls."""
    if not (used.tokens_in or used.tokens_out or used.dollars):
        return {}
    return {"farm.tokens_in": used.tokens_in, "farm.tokens_out": used.tokens_out, "farm.dollars": float(used.dollars)}
