"""A run as plain lines, for pipes and for `farm logs`."""

import os
from datetime import UTC, datetime, timedelta
from typing import TextIO

import typer

from farm.cli.follow import LogCursor
from farm.cli.wording import elapsed, headline, on_worker, wait_note
from farm.flows.problems import printable
from farm.report import AttemptReport, RunReport, StepReport, WaitingFor

_WORKERS_START_IN = timedelta(seconds=5)
_LONGEST_LINE = 64 * 1024


class Lines:
    """Prints each whole line that a step prints, behind the step's id."""

    def __init__(self, cursor: LogCursor, out: TextIO) -> None:
        self._cursor, self._out = cursor, out
        self._unfinished: dict[tuple[str, int], str] = {}

    def print_new(self, step: StepReport, attempt: AttemptReport, *, to_the_end: bool) -> None:
        key = (step.id, attempt.number)
        for text in self._cursor.read(step, attempt):
            *lines, self._unfinished[key] = (self._unfinished.get(key, "") + text).split("\n")
            if len(self._unfinished[key]) > _LONGEST_LINE:
                lines.append(self._unfinished.pop(key))
            self._print(step, lines)
        if to_the_end and (rest := self._unfinished.pop(key, "")):
            self._print(step, [rest])

    def _print(self, step: StepReport, lines: list[str]) -> None:
        name = printable(step.id)
        self._out.write("".join(f"{name} | {line}\n" for line in lines))
        self._out.flush()


class PlainView:
    def __init__(self, cursor: LogCursor, out: TextIO) -> None:
        self._out, self._lines = out, Lines(cursor, out)
        self._told: set[tuple[object, ...]] = set()

    def show(self, changes: RunReport) -> None:
        try:
            self._show(changes)
        except BrokenPipeError:
            # The reader has seen enough, which is no reason to abandon the run.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._out.fileno())

    def _show(self, changes: RunReport) -> None:
        size = "1 step" if len(changes.steps) == 1 else f"{len(changes.steps):,} steps"
        self._once(("run",), f"run {changes.id} of {printable(changes.flow)}: {size}")
        attempts = [(attempt, step) for step in changes.steps for attempt in step.attempts]
        for attempt, step in sorted(attempts, key=lambda pair: pair[0].started_at):
            self._show_attempt(step, attempt)
        for step in changes.steps:
            if (wait := step.waiting_for) and wait.kind in ("quota", "person"):
                self._once(("wait", step.id, wait.since), f"{printable(step.id)}: waiting: {wait_note(wait)}")
        self._show_wait(changes.waiting_for)
        if changes.ended_at:
            self._once(("end",), headline(changes))

    def say(self, text: str) -> None:
        typer.echo(text, err=True)

    def _show_attempt(self, step: StepReport, attempt: AttemptReport) -> None:
        name = printable(step.id) + (f" (attempt {attempt.number})" if attempt.number > 1 else "")
        self._once(("start", step.id, attempt.number), f"{name}: started{on_worker(attempt.worker)}")
        self._lines.print_new(step, attempt, to_the_end=attempt.ended_at is not None)
        if attempt.ended_at:
            took = elapsed(attempt.started_at, attempt.ended_at)
            ending = f"{attempt.reason} after {took}" + (f": {printable(attempt.error)}" if attempt.error else "")
            ending = f"succeeded in {took}" if attempt.reason == "success" else ending
            self._once(("end", step.id, attempt.number), f"{name}: {ending}")

    def _show_wait(self, wait: WaitingFor | None) -> None:
        if wait and wait.kind == "worker" and datetime.now(UTC) - wait.since > _WORKERS_START_IN:
            self._once(("wait", wait.detail, wait.since), f"waiting: {printable(wait.detail)}")

    def _once(self, key: tuple[object, ...], line: str) -> None:
        if key not in self._told:
            self._told.add(key)
            print(line, file=self._out, flush=True)


class LogView:
    """Only the output: as it is for one step, and behind each step's id for a whole run."""

    def __init__(self, cursor: LogCursor, out: TextIO, step_id: str | None, *, following: bool) -> None:
        self._cursor, self._out, self._step_id, self._following = cursor, out, step_id, following
        self._lines = Lines(cursor, out)
        self._headed: set[tuple[str, int]] = set()
        self.step_has_ended = False

    def show(self, changes: RunReport) -> None:
        for step in changes.steps:
            self.step_has_ended |= step.id == self._step_id and step.reason is not None
            for attempt in step.attempts if self._step_id in (None, step.id) else ():
                if attempt.number > 1 and (step.id, attempt.number) not in self._headed:
                    self._headed.add((step.id, attempt.number))
                    self.say(f"--- {printable(step.id)}: attempt {attempt.number}{on_worker(attempt.worker)} ---")
                if self._step_id is None:
                    self._lines.print_new(step, attempt, to_the_end=bool(attempt.ended_at) or not self._following)
                else:
                    for text in self._cursor.read(step, attempt):
                        print(text, end="", file=self._out, flush=True)

    def say(self, text: str) -> None:
        typer.echo(text, err=True)
