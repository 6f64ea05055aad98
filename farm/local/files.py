"""Small files that several processes share."""

import os
import tempfile
from pathlib import Path

_TAIL_BYTES = 4096
_TAIL_LINES = 20


def replace_text(path: Path, text: str) -> None:
    """Readers see the old text or the new, and only the owner is a reader."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)


def end_of_log(log: Path) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    return "\n".join([f"The end of {log}:", *(f"  {line}" for line in lines)])
