"""What one run of `setup` was for, and what it left."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class SetupRecord:
    snapshot: str | None  # its result is right for this one
    entries: list[str] = field(default_factory=list)  # the topmost ones
    at_fixed_path: bool = False
    in_cache: bool = False  # its files show from there, and are not in the directory
    provisional: bool = False  # it ran on a step's unfinished work, whose scripts may have altered it
    # For a snapshot, the id that it has with what `setup` wrote that follows the run: kept files, refs, and with no
    # repository all its files. It is saved with the first writer's.
    unsaved: list[str | None] = field(default_factory=list)

    @classmethod
    def read(cls, file: Path) -> Self | None:
        return cls(**json.loads(file.read_text())) if file.exists() else None

    def write(self, file: Path) -> None:
        (draft := file.with_suffix(".draft")).write_text(json.dumps(asdict(self)))
        draft.replace(file)
