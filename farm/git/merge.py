"""Merging with no work tree: a step's private copy into the run's snapshot, trees and commits."""

from dataclasses import replace
from typing import TypeVar

from farm.core.text import some_of
from farm.git.command import Git, records, shown
from farm.git.message import merge_of_step
from farm.git.snapshot import CARRIED_CONFIG, EMPTY_TREE, Snapshot, as_excludes, commit_of
from farm.git.trees import attributes_mention

T = TypeVar("T")

_NAMED_CONFLICTS = 10


class Conflict(Exception):
    def __init__(self, names: list[str]) -> None:
        self.names = names

    @property
    def files(self) -> str:
        return some_of(self.names, _NAMED_CONFLICTS)


def merge(git: Git, base: Snapshot, ours: Snapshot, theirs: Snapshot, step: str) -> Snapshot:
    if base in (ours, theirs):
        return theirs if ours == base else ours
    sides = (base, ours, theirs)
    tree, in_files = merge_trees(git, *(side.tree for side in sides))
    kept, in_kept = merge_trees(git, *(_tree_of(git, side.kept) for side in sides))
    branch = _changed(base.branch, ours.branch, theirs.branch)
    refs, in_refs = _merge_refs(base, ours, theirs, but=f"refs/heads/{branch}")
    submodules, in_submodules = _merge_submodules(base, ours, theirs)
    # Its state is about the commit and the files that its own side had.
    unfinished = ["an unfinished git command"] if ours.unfinished or theirs.unfinished else []
    if conflicts := [*in_files, *in_kept, *in_refs, *in_submodules, *unfinished]:
        raise Conflict(conflicts)
    files = Snapshot(tree=tree, kept=None if kept == EMPTY_TREE else commit_of(git, kept, "kept"))
    if not _changed(base.repository, ours.repository, theirs.repository):
        return files
    here, away = (ours, theirs) if ours.branch == branch else (theirs, ours)
    tree, conflicts = _catch_up(git, tree, base, here, away)
    if conflicts:
        raise Conflict(conflicts)
    was, mine, yours = (_tip(side, branch, base) for side in sides)
    large = merge_trees(git, EMPTY_TREE, _tree_of(git, ours.lfs), _tree_of(git, theirs.lfs))[0]  # a union
    # Converted files are not what a commit would hold. What it then lacks is among the uncommitted changes.
    may_be_converted = submodules or ours.config or theirs.config or attributes_mention(git, tree, "")
    settled = _tree_of(git, mine) if may_be_converted else tree
    merged = replace(
        files,
        shallow=tuple(sorted({*ours.shallow, *theirs.shallow})),
        lfs=None if large == EMPTY_TREE else commit_of(git, large, "lfs"),
        submodules=submodules,
        tree=tree,
        repository=True,
        head=_merge_heads(git, was, mine, yours, settled, merge_of_step(step)),
        branch=branch,
        refs={name: commit for name, (commit, _) in refs.items()},
        annotations={name: tag for name, (_, tag) in refs.items() if tag},
        excludes=_merge_excludes(*(side.excludes for side in sides)),
        config={key: it for key in CARRIED_CONFIG if (it := _changed(*(side.config.get(key) for side in sides)))},
    )
    if away.branch != branch and not _can_leave(git, base, away, merged):
        raise Conflict(["HEAD"])
    if ours.staged or theirs.staged:
        staged, unsettled = merge_trees(git, *(_tree_of(git, side.staged or side.head) for side in sides))
        staged, behind = _catch_up(git, staged, base, here, away)
        if not (unsettled or behind) and staged != _tree_of(git, merged.head):
            return replace(merged, staged=commit_of(git, staged, "staged"))
    return merged


def _merge_submodules(base: Snapshot, ours: Snapshot, theirs: Snapshot) -> tuple[dict[str, Snapshot], list[str]]:
    """Their files are merged with the rest. Only one side may move one."""
    merged, conflicts = {}, []
    for path in sorted({*ours.submodules, *theirs.submodules}):
        was, mine, yours = (side.submodules.get(path) for side in (base, ours, theirs))
        if was not in (mine, yours) and mine != yours:
            conflicts.append(_shown_ref(path))
        elif inner := _changed(was, mine, yours):
            merged[path] = inner
    return merged, conflicts


def _merge_excludes(base: str, ours: str, theirs: str) -> str:
    if base in (ours, theirs):
        return _changed(base, ours, theirs)
    was = set(base.split("\n"))
    dropped = was.difference(theirs.split("\n"))
    added = (line for line in theirs.split("\n") if line not in was)
    return as_excludes(*(line for line in ours.split("\n") if line not in dropped), *added)


def _tip(side: Snapshot, branch: str | None, base: Snapshot) -> str | None:
    """Where one side has the branch, or a detached HEAD if that is none."""
    if side.branch == branch:
        return side.head
    return side.refs.get(f"refs/heads/{branch}") if branch else base.head


def _catch_up(git: Git, tree: str, base: Snapshot, here: Snapshot, away: Snapshot) -> tuple[str, list[str]]:
    """The files of a side that ended on another branch lack what it committed on this one, and would undo that."""
    was, moved = _tip(base, here.branch, base), _tip(away, here.branch, base)
    if away.branch == here.branch or moved in (was, here.head):
        return tree, []
    if not (was and moved and here.head):
        return tree, [_shown_ref(f"refs/heads/{here.branch}")]
    return merge_trees(git, _tree_of(git, was), tree, _tree_of(git, moved))


def _can_leave(git: Git, base: Snapshot, away: Snapshot, merged: Snapshot) -> bool:
    """Not if that side's commits would be on no ref, or its switch took the base's commits out of the files."""
    if not away.head or away.head == base.head:
        return True
    if away.branch != base.branch and base.head and not git.reaches(away.head, base.head):
        return away.head == merged.head
    return bool(away.branch) or git.any_reaches([*filter(None, [merged.head]), *merged.refs.values()], away.head)


def _shown_ref(name: str) -> str:
    return shown(name.encode(errors="surrogateescape"))


def _changed(base: T, ours: T, theirs: T) -> T:
    return theirs if ours == base else ours


def _tree_of(git: Git, commit: str | None) -> str:
    return git.tree_of(commit) if commit else EMPTY_TREE


def merge_trees(git: Git, base: str, ours: str, theirs: str) -> tuple[str, list[str]]:
    if base in (ours, theirs) or ours == theirs:
        return _changed(base, ours, theirs), []
    root = commit_of(git, base, "base")  # git 2.38 can be told a base only by ancestry
    return merge_commits(git, commit_of(git, ours, "ours", [root]), commit_of(git, theirs, "theirs", [root]))


def merge_tree(git: Git, ours: str, theirs: str) -> tuple[str, list[bytes], bool]:
    """What `git merge-tree` says: the tree, the paths with a conflict, and whether it had any, since some name none."""
    options = ("--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories")
    answer = git.ask("merge-tree", *options, ours, theirs)
    tree, *paths = records(answer.stdout)
    return tree.decode(), paths, bool(answer.code)


def merge_commits(git: Git, ours: str, theirs: str) -> tuple[str, list[str]]:
    tree, paths, has_conflicts = merge_tree(git, ours, theirs)
    # Where a file meets a folder, git names the file after the side that it came from.
    names = {shown(path.removesuffix(f"~{ours}".encode()).removesuffix(f"~{theirs}".encode())) for path in paths}
    return tree, sorted(names or ["a renamed folder"]) if has_conflicts else []


def fork_point(git: Git, commit: str, base: str | None) -> str | None:
    """What `git diff BASE...COMMIT` compares with. None if they share no history."""
    return (git.ask("merge-base", base, commit).stdout.decode().strip() or None) if base else None


def has_work(git: Git, base: str, fork: str, work: str) -> bool:
    """Whether `base` has the change from `fork` to `work`.

    Its files tell after a squash or a rebase. Its history tells if they were edited since, unless that undid it all.
    """
    now, before, after = map(git.tree_of, (base, fork, work))
    if merge_trees(git, before, now, after) == (now, []):
        return True
    return git.reaches(base, work) and merge_trees(git, after, now, before) != (now, [])


def _merge_heads(
    git: Git, base: str | None, ours: str | None, theirs: str | None, files: str, message: str
) -> str | None:
    if base in (ours, theirs) or ours == theirs:
        return _changed(base, ours, theirs)
    if not ours or not theirs:
        return ours or theirs
    if len(tips := git.text("merge-base", "--independent", ours, theirs).split()) == 1:
        return tips[0]
    tree, conflicts = merge_commits(git, ours, theirs)
    # Commits can conflict where the files, edited since, do not. Then the files settle it.
    return git.text("commit-tree", files if conflicts else tree, "-p", ours, "-p", theirs, "-m", message)


def _merge_refs(
    base: Snapshot, ours: Snapshot, theirs: Snapshot, but: str
) -> tuple[dict[str, tuple[str, str | None]], list[str]]:
    was, mine, yours = map(_all_refs, (base, ours, theirs))
    merged, conflicts = {}, []
    for name in sorted({*mine, *yours} - {but}):
        if len({was.get(name), mine.get(name), yours.get(name)}) == 3:
            conflicts.append(_shown_ref(name))
        elif target := _changed(was.get(name), mine.get(name), yours.get(name)):
            merged[name] = target
    return merged, conflicts


def _all_refs(state: Snapshot) -> dict[str, tuple[str, str | None]]:
    current = {f"refs/heads/{state.branch}": state.head} if state.branch and state.head else {}
    return {name: (commit, state.annotations.get(name)) for name, commit in {**state.refs, **current}.items()}
