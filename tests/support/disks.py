"""Small disks that a test can fill."""

import os
import subprocess
from contextlib import contextmanager, suppress

from tests.support.selection import needs


@needs("root")
@contextmanager
def small_disk(path, megabytes):
    path.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=711", "small", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def fill(path):
    """To the last byte. Returns the file that does it."""
    with suppress(OSError), (path / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**20))
    assert os.statvfs(path).f_bavail == 0
    return path / "filler"


def megabytes_used(path):
    it = os.statvfs(path)
    return (it.f_blocks - it.f_bfree) * it.f_frsize / 2**20
