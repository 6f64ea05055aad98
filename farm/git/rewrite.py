"""Makes commits anew: under another identity, signed, with other files, or fewer."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from farm.git import trees
from farm.git.command import Git, lines, records
from farm.git.committer import Draft, Stamp
from farm.git.message import squashed

Commits = Mapping[str, Draft]  # by id, parents first
Write = Callable[[Draft], str]

_FORMAT = "%x00".join(("%H", "%T", "%P", "%an", "%ae", "%ad", "%cn", "%ce", "%cd", "%B", ""))
_DATE = re.compile(r"\d{1,10} [+-]\d{4}")


def commits_beyond(git: Git, commit: str, others: Iterable[str]) -> dict[str, Draft]:
    """Those that it reaches and the others do not. Some of the others may be unknown here."""
    order = ("--topo-order", "--reverse", "--ignore-missing", "--stdin")
    form = ("--no-commit-header", "--date=raw", "--encoding=UTF-8", f"--format={_FORMAT}")
    listed = git.run("rev-list", *form, *order, input=lines([commit, *(f"^{it}" for it in others)]))
    fields = iter(map(os.fsdecode, records(listed)))
    return {
        id.strip(): Draft(tree, tuple(parents.split()), _stamp(*who[:3]), _stamp(*who[3:]), message)
        for id, tree, parents, *who, message in zip(*[fields] * _FORMAT.count("%x00"), strict=True)
    }


def rewrite(
    commits: Commits, change: Callable[[str, Draft], Draft | None], write: Write, *, every: bool = False
) -> dict[str, str]:
    """Gives the new id of each. One that stays the same keeps its own, unless `every` one is to be written.

    `change` gets the old id and a draft with the new parents. If it gives none, the first of those stands in.
    """
    ids: dict[str, str] = {}
    for id, old in commits.items():
        parents = tuple(dict.fromkeys(ids.get(it, it) for it in old.parents))
        new = change(id, old._replace(parents=parents))
        ids[id] = parents[0] if new is None else write(new) if every or new != old else id
    return ids


def relinked(commit: bytes, tree: str, parents: Iterable[str]) -> bytes:
    """A commit's own bytes, which a `Draft` does not keep, with another tree and parents, and so with no signature."""
    headers, _, message = commit.partition(b"\n\n")
    rest = re.sub(rb"(?m)^(?:tree |parent |gpgsig|mergetag).*\n(?: .*\n)*", b"", headers + b"\n")
    return lines([f"tree {tree}", *(f"parent {it}" for it in parents)]) + rest + b"\n" + message


def holding_what_is_gone(git: Git, commits: Commits, last: str) -> set[str]:
    """Those that hold a file, or a version of one, that some of them have brought and the last no longer has."""
    brought = {(it.path, it.new.id) for it in trees.brought_by(git, commits) if it.new}
    beside_last = trees.brought_by(git, (f"{id} {last}" for id in commits))
    return {it.commit for it in beside_last if it.new and (it.path, it.new.id) in brought}


def squash(git: Git, commits: Commits, dropped: Collection[str], write: Write) -> str:
    """Each that is dropped becomes a part of those that follow it. Gives the new last one."""
    stand_ins: dict[str, tuple[str, ...]] = {}
    unsaid: dict[str, list[str]] = {}
    for id, old in commits.items():
        parents = tuple(dict.fromkeys(new for it in old.parents for new in stand_ins.get(it, (it,))))
        earlier = [message for it in old.parents for message in unsaid.get(it, ())]
        if id in dropped:
            stand_ins[id], unsaid[id] = parents, [*earlier, old.message]
        elif earlier and len(parents) == 1 and git.tree_of(parents[0]) == old.tree:
            stand_ins[id] = parents  # it only undid them
        elif parents != old.parents:
            message = squashed([*earlier, old.message]) if earlier else old.message
            stand_ins[id] = (write(old._replace(parents=parents, message=message)),)
    return stand_ins.get(id, (id,))[0]


def _stamp(name: str, email: str, date: str) -> Stamp:
    """A step can write a commit by hand, with a name or a date that git would refuse."""
    date = date if _DATE.fullmatch(date) else "0 +0000"
    return Stamp(name, email, date) if re.search(r"\w", name) else Stamp(date=date)
