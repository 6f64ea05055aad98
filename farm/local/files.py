"""Small files that several processes share."""

import fcntl
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

_TAIL_BYTES = 4096
_TAIL_LINES = 20


def replace_text(path: Path, text: str) -> None:
    """Readers see the old text or the new, and only the owner is a reader."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=".", delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)


def try_lock(file: IO[bytes], *, shared: bool = False) -> bool:
    """The lock lasts until every copy of the descriptor is closed, so it can be handed to a child."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def trim_log(log: Path, limit: int) -> None:
    """Past the limit, its text replaces that of `<log>.1`. The writer appends, so it need not be told."""
    if log.stat().st_size > limit:
        shutil.copyfile(log, f"{log}.1")
        os.truncate(log, 0)


def end_of_log(log: Path) -> str:
    if not log.exists():
        return ""
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    return "\n".join([f"The end of {log}:", *(f"  {line}" for line in lines)])
