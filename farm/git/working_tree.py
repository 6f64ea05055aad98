"""The git working tree that a person stands in, and git as they have set it up."""

import os
import subprocess
from pathlib import Path

from farm.git import unfinished
from farm.git.command import Git, GitError, find_git, make_bare, records
from farm.git.snapshot import Snapshot
from farm.git.take_snapshot import ASKING_CONFIG, LocalSnapshot, carried_config, text_of
from farm.git.take_snapshot import take as take_snapshot

# Git sets these for its hooks, and they would point it away from the directory that is meant.
_PLACING = frozenset(
    f"GIT_{name}"
    for name in ("DIR", "WORK_TREE", "INDEX_FILE", "COMMON_DIR", "OBJECT_DIRECTORY", "NAMESPACE", "QUARANTINE_PATH")
)


class UsersGit(Git):
    """With this user's own configuration, filters and credentials."""

    def environment(self) -> dict[str, str]:
        return self._added_to(_users_environment(), self.config)


def find_root(directory: Path) -> Path | None:
    """The top of the working tree that holds the directory."""
    if not any(os.path.lexists(folder / ".git") for folder in (directory, *directory.parents)):
        return None
    asking = [find_git(), "rev-parse", "--show-toplevel"]
    said = subprocess.run(
        asking, cwd=directory, env=_users_environment(), stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if said.returncode == 0:
        return Path(os.fsdecode(said.stdout.removesuffix(b"\n")))
    if b"not a git repository (or any" in said.stderr:
        return None
    raise GitError(f"git cannot use the repository here: {' '.join(said.stderr.decode(errors='replace').split())}")


def git_of(root: Path) -> UsersGit:
    git = UsersGit(root / ".git", root, env={"GIT_OPTIONAL_LOCKS": "0"})
    if (object_format := git.text("rev-parse", "--show-object-format")) != "sha1":
        raise GitError(
            f"this is a {object_format.upper().replace('SHA', 'SHA-')} repository, and farm carries only SHA-1 ones; "
            "use `farm run`, or a copy made with `git fast-export` and `git fast-import`"
        )
    return git


def take(root: Path, private: Path) -> LocalSnapshot:
    """For a person's own repository, from its top: their settings count, and their other branches stay at home."""
    theirs = git_of(root)
    make_bare(private)
    ignore_file = ignore_file_of_user(root)
    # What is written there is thrown away, or compressed as it is sent.
    git = Git(private, root, config={"core.excludesFile": ignore_file, "core.looseCompression": "0"})
    config = carried_config(theirs.ask("config", *ASKING_CONFIG).stdout)
    taken = take_snapshot(git, user=Snapshot(excludes=text_of(git, root / ignore_file), config=config))
    if taken.state.unfinished:
        raise GitError(
            f"{unfinished.described(taken.git, taken.state.unfinished, 'this repository')}, and submit again"
        )
    return taken


def ignore_file_of_user(directory: Path) -> str:
    asking = [find_git(), "config", "--path", "--null", "core.excludesFile"]
    said = subprocess.run(asking, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if said.returncode > 1:
        raise GitError(f"cannot read git's configuration: {said.stderr.decode(errors='replace').strip()}")
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    return os.fsdecode(records(said.stdout)[0]) if said.stdout else str(default)


def _users_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _PLACING} | {"LC_ALL": "C"}
