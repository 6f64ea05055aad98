"""Frees the room of packed objects that no ref reaches, where there is none for a second copy of the repository."""

from collections.abc import Callable
from pathlib import Path

from farm.core.disk import speaks_of_no_room
from farm.git.command import Git, GitError


def shrink_packs(git: Git, sync: Callable[[Path], None]) -> None:
    """One pack at a time, first those with the least to keep. Nobody may add objects or refs meanwhile."""
    folder = git.git_dir / "objects/pack"
    reached = set(git.run("rev-list", "--objects", "--no-object-names", "--all").split())
    mixed = []
    for index in sorted(folder.glob("pack-*.idx")):
        with index.open("rb") as file:
            listed = sorted(
                (int(it.split()[0]), it.split()[1]) for it in git.run("show-index", input=file).splitlines()
            )
        ends = [*(offset for offset, _ in listed[1:]), index.with_suffix(".pack").stat().st_size]
        kept = {id: end - offset for (offset, id), end in zip(listed, ends, strict=False) if id in reached}
        if len(kept) < len(listed):
            mixed.append((sum(kept.values()), index, list(kept)))
    for _, index, ids in sorted(mixed):
        try:
            if ids:
                git.run("pack-objects", "-q", "--delta-base-offset", folder / "pack", input=b"\n".join([*ids, b""]))
                sync(folder)
        except GitError as error:
            for draft in folder.glob("tmp_*"):
                draft.unlink()
            if speaks_of_no_room(str(error)):
                return
            raise
        for ending in (".idx", ".pack", ".rev", ".bitmap"):
            index.with_suffix(ending).unlink(missing_ok=True)
