"""Makes and removes a worker's folders. Those of a step user always lie in one that only the worker can change."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from farm.checkouts.git import make_bare
from farm.steps.user import StepUser, hand_over


def make_passage(path: Path) -> None:
    """A folder that a step user can pass through, but not list."""
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o711)


def make_git_directory(path: Path, user: StepUser | None) -> None:
    make_bare(path)
    hand_over(path, user)


def remove_tree(path: Path) -> None:
    """As far as it can, read-only folders too."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists() and os.geteuid() != 0:  # no mode stops root, which must not change modes by a step's paths
        _open_up(path)
        for folder, inner, _ in os.walk(path):
            for name in inner:
                _open_up(Path(folder, name))
        shutil.rmtree(path, ignore_errors=True)


def _open_up(folder: Path) -> None:
    with suppress(OSError):
        if not folder.is_symlink():
            folder.chmod(stat.S_IRWXU)
