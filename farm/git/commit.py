"""Turns a snapshot into a commit, for `farm pull`, a pull request and a ticket alike."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from farm.core.directories import temporary_folder
from farm.git.command import GITLINK, Git, make_bare, records
from farm.git.committer import Committer
from farm.git.config_text import as_settings
from farm.git.snapshot import EMPTY_TREE, Snapshot

_PLAIN_INDEX = {
    "core.fileMode": "true",
    "core.symlinks": "true",
    "core.ignoreCase": "false",
    "core.safecrlf": "false",
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    "core.protectNTFS": "false",
    "core.hooksPath": os.devnull,
}

TimeOf = Callable[[str, Sequence[str]], int]  # a commit's time in seconds, by its tree and parents


class Commit(NamedTuple):
    id: str
    tree: str
    submodules: tuple[bytes, ...] = ()  # whose changed files it lacks


def commit_snapshot(
    git: Git,
    snapshot: Snapshot,
    message: str,
    *,
    parents: Sequence[str] | None = None,
    time_of: TimeOf | None = None,
    by: Committer | None = None,
) -> Commit:
    """The steps' own commits, and one more if they left something uncommitted. By default its parent is their last."""
    head, tree = snapshot.head, snapshot.tree
    head_tree = head and git.tree_of(head)
    tree, submodules = (tree, ()) if tree == head_tree else _tree_to_commit(git, snapshot)
    if parents is None:
        parents = [head] if head else []
    if len(parents) == 1 and tree == (head_tree if parents[0] == head else git.tree_of(parents[0])):
        return Commit(parents[0], tree, submodules)
    by = by or Committer(git)
    return Commit(
        by.write(by.draft(tree, message, parents, time_of(tree, parents) if time_of else None)), tree, submodules
    )


def _tree_to_commit(git: Git, snapshot: Snapshot) -> tuple[str, tuple[bytes, ...]]:
    """A snapshot holds raw bytes. A commit must have been through the repository's filters and line-ending rules."""
    head, tree = snapshot.head, snapshot.tree
    if git.work_tree:  # a person's repository, which has its own
        return _as_git_would_add(git, head, tree)
    if not snapshot.config and git.ask("grep", "-q", "", tree, "--", ":(glob)**/.gitattributes").code:
        return tree, ()
    # The store has no filters, and its own attributes would outrank the repository's rules for line endings.
    with temporary_folder("farm-branch-") as scratch:
        make_bare(scratch)
        (scratch / "info/attributes").unlink()
        objects = {"GIT_OBJECT_DIRECTORY": str(git.git_dir / "objects")}
        converting = replace(git, git_dir=scratch, env=objects, config={**git.config, **snapshot.config})
        return _as_git_would_add(converting, head, tree)


def _as_git_would_add(git: Git, head: str | None, tree: str) -> tuple[str, tuple[bytes, ...]]:
    base = head or EMPTY_TREE
    fields = records(git.run("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", base, tree))
    changes = {path: about[1:].split() for about, path in zip(fields[::2], fields[1::2], strict=True)}
    submodules: list[bytes] = []
    if git.run("ls-tree", base, ".gitmodules"):
        gone = [path for path, (old, *_) in changes.items() if old == GITLINK]
        submodules = [path for path in gone if any(inner.startswith(path + b"/") for inner in changes)]
        inside = tuple(path + b"/" for path in submodules)
        changes = {path: about for path, about in changes.items() if not (path + b"/").startswith(inside)}
    files = b"".join(path + b"\0" for path, (_, new, *_) in changes.items() if int(new) and new != GITLINK)
    others = b"".join(
        b"%s %s\t%s\0" % (new, id, path) for path, (_, new, _, id, _) in changes.items() if new in (b"000000", GITLINK)
    )
    objects = Path(git.text("rev-parse", "--path-format=absolute", "--git-path", "objects"))
    with temporary_folder("farm-pull-") as scratch:
        make_bare(scratch / "git")
        (scratch / "files").mkdir()
        raw = Git(scratch / "git", scratch / "files", borrowed=(objects,))
        raw.run("read-tree", tree)
        raw.run("checkout-index", "-z", "--stdin", input=files)
        adding = replace(git, config={**git.config, **_PLAIN_INDEX})
        adding = replace(_with_filters_at_home(adding), work_tree=scratch / "files").with_index(scratch / "index")
        adding.run("read-tree", base)
        adding.run("update-index", "-z", "--index-info", input=others)
        adding.run("update-index", "--add", "--replace", "-z", "--stdin", input=files)
        return adding.text("write-tree"), tuple(submodules)


def _with_filters_at_home(git: Git) -> Git:
    """They run in the person's own work tree. Among a run's files, `./clean` or `python -m clean` is an agent's."""
    if not git.work_tree:
        return git
    commands = dict(as_settings(git.ask("config", "--null", "--get-regexp", r"^filter\..*\.(clean|process)$").stdout))
    moving = 'cd "$USERS_WORK_TREE" || exit; export GIT_WORK_TREE="$USERS_WORK_TREE"; unset GIT_INDEX_FILE; '
    config = {key: moving + command for key, command in commands.items() if command}
    return replace(git, config={**git.config, **config}, env={**git.env, "USERS_WORK_TREE": str(git.work_tree)})
