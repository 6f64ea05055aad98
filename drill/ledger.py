"""What the steps themselves wrote down: one file for each execution, made by step.sh as it begins."""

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


class Ledger:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir()

    def executions(self, run: str = "*") -> list[Execution]:
        """Oldest first."""
        notes = self.directory.glob(f"{run}.*.*.*.{'?' * 8}")
        return sorted(map(_read, notes), key=lambda execution: execution.began_at)

    def release(self, name: str) -> None:
        """Lets a waiting execution finish, or with a run's id all of that run's."""
        (self.directory / f"{name}.go").touch()


def _read(note: Path) -> Execution:
    run, step, number, worker, _ = note.name.split(".")
    ended = note.with_name(f"{note.name}.end").exists()
    return Execution(note.name, run, step, int(number), worker, note.stat().st_mtime_ns // 10**6, ended)
