"""Makes a worker's folders. Those of a step user always lie in one that only the worker can change."""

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
