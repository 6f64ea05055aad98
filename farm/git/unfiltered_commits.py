"""Takes out of steps' commits what may not have been through its filter.

A checkout's git may lack one, and so commit a file decrypted. Such a file is left for farm's own commit, which does go
through the filter, and one of Git LFS's becomes a pointer where it is. A commit with neither keeps its id.
"""

from collections.abc import Collection

from farm.core.text import printable
from farm.git import lfs, trees
from farm.git.command import CannotDeliver, Git, lines, shown
from farm.git.committer import Committer, Draft
from farm.git.rewrite import commits_beyond, rewrite
from farm.git.snapshot import Snapshot, commit_of
from farm.git.trees import Entry

_NOT_LFS = "filter=([^l]|l[^f]|lf[^s]|lfs[^[:space:]])"


def without_unfiltered(
    ruled: Git, files: str, head: str | None, staged: str | None, since: Collection[str], objects: lfs.Objects
) -> tuple[str | None, str | None]:
    """`ruled` is from `trees.under_its_rules`, for the tree `files`. Returns the new `head` and `staged`."""
    # What is staged is as the next commit would be.
    if not (last := commit_of(ruled, ruled.tree_of(staged), "staged", filter(None, [head])) if staged else head):
        return None, None
    listing = ("rev-list", "--objects", "--no-object-names", "--ignore-missing", "--stdin")
    new = set(ruled.text(*listing, input=lines([last, *(f"^{it}" for it in since)])).split())
    stand_ins: dict[tuple[bytes, Entry], Entry | None] = {}
    commits, built_on = commits_beyond(ruled, last, since), dict[str, str]()
    for id, it in commits.items():
        built_on[id] = built_on.get(it.parents[0], it.parents[0]) if it.parents else id

    def mended(id: str, draft: Draft) -> Draft | None:
        nonlocal stand_ins
        brought = {it.path: it.new for it in trees.brought_by(ruled, [id]) if it.new and it.new.is_file}
        filters = trees.filters(ruled, brought)
        for rules in (built_on[id], id) if brought else ():  # a step may have dropped a rule, then or since
            if not trees.have_same_attributes(ruled, rules, files):
                filters |= hiding_filters(ruled, rules, brought)
        large = {path: brought[path] for path, name in filters.items() if name == lfs.FILTER}
        others = [path for path in filters if path not in large and brought[path].id in new]
        before = trees.entries(ruled, draft.parents[0], others) if draft.parents else {}
        stand_ins |= {(path, brought[path]): before.get(path) for path in others}
        stand_ins |= {(path, brought[path]): it for path, it in lfs.as_pointers(ruled, large, objects).items()}
        held = trees.entries(ruled, id, {path for path, _ in stand_ins}).items()
        tree = trees.edited(ruled, draft.tree, edits := {it[0]: stand_ins[it] for it in held if it in stand_ins})
        is_emptied = edits and len(draft.parents) == 1 and tree == ruled.tree_of(draft.parents[0])
        return None if is_emptied else draft._replace(tree=tree)

    ids = rewrite(commits, mended, Committer(ruled).write)
    return head and ids.get(head, head), staged and commit_of(ruled, ruled.tree_of(ids.get(last, last)), "staged")


def kept_from_their_filter(git: Git, files: str, index: str, start: Snapshot) -> dict[bytes, Entry]:
    """The blobs of files that have lost their filter since the `start`, by a move or a new rule, and may be decrypted.

    One that is as it was submitted keeps its blob. Of any other there is no telling.
    """
    if not (start.head and may_hide_files(git, start.head)):
        return {}
    pairs = {path: (old, new) for path, (old, new) in trees.changes(git, index, files).items() if old and new}
    blobs = {old.id for old, new in pairs.values() if old.id != new.id}
    then = {path: it.id for path, it in trees.entries(git, start.staged or start.head).items() if it.id in blobs}
    came_from = {then[path]: (path, name) for path, name in hiding_filters(git, start.head, then).items()}
    freed = {path for path, (old, _) in pairs.items() if old.id in came_from}
    submitted = trees.entries(git, start.tree, (path for path, _ in came_from.values()))
    kept = {}
    for path in sorted(freed.difference(hiding_filters(git, files, freed))):
        old, new = pairs[path]
        origin, name = came_from[old.id]
        if origin not in submitted or submitted[origin].id != new.id:
            raise CannotDeliver(
                f"{shown(path)} has lost its filter {printable(name)}, and might be committed decrypted; "
                "name it in .gitattributes again, or make that change by hand"
            )
        kept[path] = new._replace(id=old.id)
    return kept


def may_hide_files(git: Git, tree: str) -> bool:
    """Whether its attributes name any of the `hiding_filters`."""
    return trees.attributes_mention(git, tree, _NOT_LFS)


def hiding_filters(git: Git, tree: str, paths: Collection[bytes]) -> dict[bytes, str]:
    """By that tree's attributes, those that may encrypt: all but Git LFS."""
    if not paths:
        return {}
    with trees.under_its_rules(git, tree) as ruled:
        return {path: name for path, name in trees.filters(ruled, paths).items() if name != lfs.FILTER}
