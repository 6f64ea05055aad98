"""Makes commits anew before they are published: under another identity, signed, or fewer. Their files stay the same."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping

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


def rewrite(commits: Commits, change: Callable[[Draft], Draft], write: Write, *, every: bool) -> dict[str, str]:
    """Gives the new id of each. One that stays the same keeps its own, unless `every` one is to be written."""
    ids: dict[str, str] = {}
    for id, old in commits.items():
        new = change(old._replace(parents=tuple(dict.fromkeys(ids.get(it, it) for it in old.parents))))
        ids[id] = write(new) if every or new != old else id
    return ids


def holding_what_is_gone(git: Git, commits: Commits, last: str) -> set[str]:
    """Those that hold a file, or a version of one, that some of them have brought and the last no longer has."""
    brought = {it for id in commits for it in _files(git, "-c", "--root", "--no-commit-id", id)}
    return {id for id in commits if not brought.isdisjoint(_files(git, last, id))}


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


def _files(git: Git, *what: str) -> set[tuple[bytes, bytes]]:
    """The path and the content's id of each that the change leaves."""
    fields = records(git.run("diff-tree", "-r", "-z", "--raw", "--no-renames", *what))
    found = ((path, about.split()[-2]) for about, path in zip(fields[::2], fields[1::2], strict=True))
    return {(path, id) for path, id in found if int(id, 16)}


def _stamp(name: str, email: str, date: str) -> Stamp:
    """A step can write a commit by hand, with a name or a date that git would refuse."""
    date = date if _DATE.fullmatch(date) else "0 +0000"
    return Stamp(name, email, date) if re.search(r"\w", name) else Stamp(date=date)
