"""Packs of one commit's history, kept in a worker's cache, to which its checkouts have hard links.

A checkout cannot borrow from the cache itself, which has other runs' files and may be dropped at any time. Such a pack
has nothing that the checkout's own HEAD does not reach.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from farm.git import shallow
from farm.git.command import Git, lines

# Given a pack's `files` and its place. The index comes last, since that is what git looks for.
LINK = """for it in pack idx; do [ -e "$2.$it" ] || ln "$1.$it" "$2.$it" || cp "$1.$it" "$2.$it"; done"""

_MOST_BEHIND = 300  # commits, which each checkout gets a copy of
_MOST_KEPT = 8


class SharedPack(NamedTuple):
    commit: str
    files: Path  # less their endings

    @property
    def name(self) -> str:
        return f"pack-{self.files.name[-40:]}"


def pack_for(cache: Git, head: str, cuts: Sequence[str]) -> SharedPack:
    """Of that commit, or of a recent ancestor."""
    start = f"history-{hashlib.sha256(lines(cuts)).hexdigest()[:16]}"
    made = {it.name.split("-")[2]: it for it in cache.git_dir.glob(f"{start}-*.idx")}
    if made and head not in made:
        with shallow.cut_at(cache, cuts) as git:
            recent = git.text("rev-list", f"--max-count={_MOST_BEHIND}", head, "--").split()
        head = next((it for it in recent if it in made), head)
    if head in made:
        made[head].touch()
        return SharedPack(head, made[head].with_suffix(""))
    revisions, base = lines([*(f"--shallow {it}" for it in cuts), head]), cache.git_dir / f"{start}-{head}"
    name = cache.text("pack-objects", "--revs", "--quiet", "--delta-base-offset", base, input=revisions)
    return SharedPack(head, Path(f"{base}-{name}"))


def surplus_in(git_dir: Path) -> list[Path]:
    """The files of those that have gone longest without a use."""
    indexes = sorted(git_dir.glob("history-*.idx"), key=lambda it: it.stat().st_mtime_ns, reverse=True)
    return [index.with_suffix(ending) for index in indexes[_MOST_KEPT:] for ending in (".idx", ".pack", ".rev")]
