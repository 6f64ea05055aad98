"""What the engine is told, and what it answers."""

from dataclasses import dataclass, field

from farm.engine.entries import Entry
from farm.engine.state import RunState
from farm.messages import Finished, HandedBack, Started
from farm.roster import Roster


@dataclass(frozen=True)
class Vanished:
    """The reaper found no outcome, lease or grant for this token."""

    token: str


@dataclass(frozen=True)
class Cancel:
    pass


@dataclass(frozen=True)
class Tick:
    """Time has passed, or the roster has changed."""


Event = Started | Finished | HandedBack | Vanished | Cancel | Tick


@dataclass(frozen=True)
class Send:
    """Grant and publish these attempts: as a chord if they have a join, else the one as a plain task."""

    run: RunState
    tokens: tuple[str, ...]
    join: int | None


@dataclass(frozen=True)
class Revoke:
    """Whoever holds this token must stop."""

    token: str


@dataclass(frozen=True)
class Halt:
    """Recall the run's queued attempts and, if it is canceled, stop its running ones."""

    run: RunState


Command = Send | Revoke | Halt


@dataclass
class Decision:
    """Entries to commit, and commands to carry out after the commit. The entries are already applied to the run."""

    run: RunState
    now: int
    roster: Roster
    entries: list[Entry] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)

    def record(self, entry: Entry) -> None:
        self.run.apply(entry)
        self.entries.append(entry)
