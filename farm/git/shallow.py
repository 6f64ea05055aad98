"""History that is cut short, as in a shallow clone. Git lists the commits at the cut in the file `shallow`."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from farm.git.command import Git, lines


def listed_in(git_dir: Path) -> set[str]:
    try:
        return set((git_dir / "shallow").read_text().split())
    except FileNotFoundError:
        return set()


def write(git_dir: Path, commits: Collection[str]) -> None:
    if commits:
        _new_list(git_dir, commits).replace(git_dir / "shallow")
    else:
        (git_dir / "shallow").unlink(missing_ok=True)


@contextmanager
def cut_at(git: Git, commits: Collection[str]) -> Iterator[Git]:
    """At these too."""
    if not commits:
        yield git
        return
    file = _new_list(git.git_dir, listed_in(git.git_dir).union(commits))
    try:
        yield replace(git, env={**git.env, "GIT_SHALLOW_FILE": str(file)})
    finally:
        file.unlink()


def roots_of(git: Git, revisions: Iterable[str], cuts: Collection[str] = ()) -> set[str]:
    """The commits at which their history ends, whether or not it is cut there."""
    with cut_at(git, cuts) as git:
        return set(git.text("rev-list", "--max-parents=0", "--stdin", input=lines(revisions)).split())


def parents_beyond(git: Git, commit: str, cuts: Collection[str], others: Collection[str]) -> list[str]:
    """Where its history, which ends at `cuts`, goes on past the `others`."""
    parents = {id: parents_in(text) for id, text in git.contents(others).items()}
    if not git.present(parent for it in parents.values() for parent in it):  # which spares the walk
        return []
    with cut_at(git, cuts) as git:
        history = git.text("rev-list", commit, "--").split()
    return git.present(parent for it in history for parent in parents.get(it, ()))


def parents_in(commit: bytes) -> list[str]:
    """From its text, since git shows none for a commit at the cut."""
    headers = commit.partition(b"\n\n")[0].split(b"\n")
    return [it.removeprefix(b"parent ").decode() for it in headers if it.startswith(b"parent ")]


def _new_list(git_dir: Path, commits: Collection[str]) -> Path:
    with (path := git_dir / f"shallow-{secrets.token_hex(8)}").open("xb") as file:
        file.write(lines(sorted(commits)))
        os.fchmod(file.fileno(), 0o644)  # git may run as the steps' user
    return path
