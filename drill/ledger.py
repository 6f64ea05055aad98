"""What the steps themselves wrote down: a folder for each run, and in it a note for each execution."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Execution:
    name: str
    run: str
    step: str
    number: int
    worker: str
    began_at: int  # in milliseconds since the epoch; a file's time may lag the clock, and never leads it
    ended: bool
    judged: bool = False  # a gate has seen its work


class Ledger:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir()

    def open(self, run: str) -> None:
        """Before the run is submitted, which spares each of its steps a `mkdir`."""
        (self.directory / run).mkdir(exist_ok=True)

    def runs(self) -> list[str]:
        return [folder.name for folder in self.directory.iterdir()]

    def executions(self, run: str) -> list[Execution]:
        """Oldest first."""
        notes = (self.directory / run).glob(f"{run}.*.*.*.{'?' * 8}")
        return sorted(map(_read, notes), key=lambda execution: execution.began_at)

    def begin(self, run: str, step: str, number: str, worker: str, at: int) -> str:
        """Makes a note as step.sh does, for a step that cannot. Returns its name."""
        self.open(run)
        note = self.directory / run / f"{run}.{step}.{number}.{worker}.{secrets.token_hex(4)}"
        note.touch()
        os.utime(note, ns=(at * 10**6, at * 10**6))
        return note.name

    def mark(self, name: str, event: str) -> None:
        (self.directory / name.partition(".")[0] / f"{name}.{event}").touch()

    def release(self, name: str) -> None:
        """Lets a waiting execution finish, or with a run's id all of that run's."""
        self.mark(name, "go")


def _read(note: Path) -> Execution:
    run, step, number, worker, _ = note.name.split(".")
    ended, judged = (note.with_name(f"{note.name}.{event}").exists() for event in ("end", "gate"))
    return Execution(note.name, run, step, int(number), worker, note.stat().st_mtime_ns // 10**6, ended, judged)
