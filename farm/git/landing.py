"""Landing a branch with git alone: the commit, where that cannot be pushed, and what the base has gained."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from farm.core.model.landing import BaseCommit
from farm.core.model.pull_request import MergeMethod
from farm.core.text import printable, shortened
from farm.git import trees
from farm.git.command import Git, shown
from farm.git.committer import Committer
from farm.git.merge import merge_trees
from farm.git.rewrite import commits_beyond
from farm.git.snapshot import EMPTY_TREE
from farm.git.source import Source, git_for
from farm.git.store import Store

_COMMITS_READ, _COMMITS_TOLD, _FILES_TOLD = 200, 20, 8
_SUBJECT_CHARACTERS = 120


def landing_commit(
    git: Git, committer: Committer, method: MergeMethod, base: str, head: str, tree: str, message: str
) -> str:
    """It follows `base` and has that tree, whatever the method. Raises `CannotSign`."""
    if method == "rebase" and (rebased := _rebased(git, committer, base, head)) and git.tree_of(rebased) == tree:
        return rebased
    return committer.write(committer.draft(tree, message, [base, head] if method == "merge" else [base]))


def _rebased(git: Git, committer: Committer, base: str, head: str) -> str | None:
    """None if a commit conflicts, as one does that the branch has settled in a merge."""
    tip = base
    for id, draft in commits_beyond(git, head, [base]).items():
        if draft.parents == (tip,):
            tip = id
        elif len(draft.parents) < 2:
            before, now = git.tree_of(draft.parents[0]) if draft.parents else EMPTY_TREE, git.tree_of(tip)
            tree, conflicts = merge_trees(git, before, now, draft.tree)
            if conflicts:
                return None
            if tree != now:
                tip = committer.write(draft._replace(tree=tree, parents=(tip,), committer=committer.committer))
    return tip


def where_checked_out(store: Store, source: Source, branch: str) -> str | None:
    """The working copy on this host that a push to the branch would not update."""
    if not (folder := Path(source.url.removeprefix("file://"))).is_absolute():
        return None
    git = replace(git_for(store, source), git_dir=folder / ".git" if (folder / ".git").exists() else folder)
    if git.text("config", "--default=", "receive.denyCurrentBranch").lower() == "updateinstead":
        return None
    for listed in os.fsdecode(git.run("worktree", "list", "--porcelain", "-z")).split("\0\0"):
        if f"branch refs/heads/{branch}" in (facts := listed.split("\0")):
            return facts[0].removeprefix("worktree ")
    return None


def gained_by(git: Git, base: str, head: str, files: Collection[str] = ()) -> tuple[BaseCommit, ...]:
    """The base's own line since `head` left it, or only those that changed one of the files, if any did."""
    form = ("--first-parent", f"--max-count={_COMMITS_READ}", "--no-commit-header", "--format=%H%x00%P%x00%s")
    listed = (os.fsdecode(line).split("\0", 2) for line in git.run("rev-list", *form, base, f"^{head}").split(b"\n"))
    commits = {it[0]: it[1:] for it in listed if len(it) == 3}
    changed = defaultdict(list)
    for it in trees.brought_by(git, (" ".join([id, *parents.split()[:1]]) for id, (parents, _) in commits.items())):
        changed[it.commit].append(shown(it.path))
    chosen = [id for id in commits if not set(files).isdisjoint(changed[id])] or list(commits)
    return tuple(
        BaseCommit(
            commit=id,
            subject=printable(shortened(commits[id][1], _SUBJECT_CHARACTERS)),
            files=tuple(sorted(changed[id], key=lambda it: it not in files)[:_FILES_TOLD]),
        )
        for id in chosen[:_COMMITS_TOLD]
    )
