"""Keeps from viewers the snapshots that may hold decrypted files.

A snapshot has the working files, so what a filter such as git-crypt encrypts is plain text there. A step may have moved
or copied it, so no file of such a repository is shown. Operators may run code on workers, and so could read it anyway.
"""

from collections.abc import Iterable

from fastapi import HTTPException

from farm.git import snapshot
from farm.git.store import START, Store
from farm.git.unfiltered_commits import may_hide_files
from farm.server.access import Caller


def require_readable(store: Store, caller: Caller, *snapshots: str | None) -> None:
    """For a viewer they must be snapshots, since the id of a tree or a file says nothing of its repository."""
    if caller.role == "viewer":
        asked = set(filter(None, snapshots))
        states = [snapshot.read(store.git, it) for it in asked | _starts_of(store, asked)]
        require_readable_trees(store, caller, (tree for it in states for tree in (it.tree, it.head) if tree))


def require_readable_trees(store: Store, caller: Caller, trees: Iterable[str]) -> None:
    if caller.role == "viewer" and any(may_hide_files(store.git, it) for it in set(trees)):
        raise HTTPException(
            403,
            f"the viewer token {caller.name} may not read these files: their .gitattributes name a filter, such as "
            "git-crypt, so some may be decrypted; use a token with the role operator, or `farm diff --stat`",
        )


def _starts_of(store: Store, snapshots: set[str]) -> set[str]:
    """Of the runs that hold them, since a step may have removed the attributes."""
    patterns = (f"refs/runs/*/{START}/*", *(f"refs/runs/*/*/{it}" for it in snapshots))
    held = [ref.split("/")[2:] for ref in store.git.text("for-each-ref", "--format=%(refname)", *patterns).split()]
    runs = {run for run, _, id in held if id in snapshots}
    return {id for run, token, id in held if run in runs and token == START}
