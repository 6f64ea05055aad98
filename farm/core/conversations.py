"""The conversations that a worker keeps for sandboxed CLIs. An agent could write anything among them."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from farm.core import limits
from farm.core.directories import make_folders, walk
from farm.core.errors import FarmError


def copy_regular_files(kept: Path, into: Path) -> None:
    """`kept` is a real path. A step may be at work in it meanwhile."""
    size = count = 0
    for folder, _, names in walk(kept):
        for name in names:
            with suppress(OSError), open(path := f"{kept}/{folder}{name}", "rb", opener=_open_plainly) as file:
                status = os.fstat(file.fileno())
                if not stat.S_ISREG(status.st_mode) or os.path.realpath(f"/proc/self/fd/{file.fileno()}") != path:
                    continue
                size, count = size + status.st_size, count + 1
                if size > limits.CONVERSATION_BYTES or count > limits.CONVERSATION_FILES:
                    most = f"{limits.CONVERSATION_FILES:,} files and {limits.CONVERSATION_BYTES:,} bytes"
                    raise FarmError(f"the step's conversations are over the limit of {most}; they are in {kept}")
                make_folders(into / folder)
                (copy := into / folder / name).write_bytes(file.read(status.st_size))
                os.utime(copy, ns=(status.st_ctime_ns, status.st_ctime_ns))  # which no step can choose


def _open_plainly(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
