"""A repository's objects: lent to a sandbox to read, and the new ones brought back.

None is taken on trust. One with the name of another would change the history that the repository has.
"""

import hashlib
import os
import re
import secrets
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from farm.core import limits
from farm.core.directories import is_folder, make_folders, walk
from farm.git.command import GitError
from farm.git.lfs import OBJECT_NAME
from farm.worker.sandbox.git.outside import Outside, read, without_following
from farm.worker.sandbox.view import FileView

ALTERNATES = "objects/info/alternates"

_LENT = Path("/run/farm/git")
_LOOSE = re.compile(r"[0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})")
_PACK = re.compile(r"pack/[\w-]+\.pack")
_DEEPEST_ALTERNATE = 5  # as in git


def lent_at(path: Path) -> Path:
    """Where a sandbox sees what its private git directory covers."""
    return _LENT / path.relative_to("/")


def lend(view: FileView, common: Path) -> None:
    """Git LFS looks for its own objects beside an alternate."""
    for folder in (common / "objects", common / "lfs/objects"):
        if folder.is_dir():
            view.show_real(lent_at(folder), "read", folder)
    _lend_alternates(view, common / "objects", lent_at(common / "objects"), _DEEPEST_ALTERNATE)


def _lend_alternates(view: FileView, objects: Path, seen_at: Path, depth: int) -> None:
    for line in os.fsdecode(read(objects / "info/alternates", follow=True) or b"").splitlines():
        if depth and line and not line.startswith("#") and (source := objects / line).is_dir():
            if not view.shows(place := Path(os.path.normpath(seen_at / line))):
                view.show(place, "read", source)
            _lend_alternates(view, source, place, depth - 1)


def bring_back_objects(outside: Outside, private: Path, common: Path) -> None:
    damaged = []
    for name in _files(private / "objects"):
        source = private / "objects" / name
        if _LOOSE.fullmatch(name):
            sound = _copy_if_sound(source, common / "objects" / name, _is_named_for_its_content)
        elif _PACK.fullmatch(name):
            sound = _add_pack(outside, source, common)
        else:
            continue
        damaged += [] if sound else [name]
    for name in filter(OBJECT_NAME.fullmatch, _files(private / "lfs/objects") if is_folder(private / "lfs") else ()):
        if not _copy_if_sound(private / "lfs/objects" / name, common / "lfs/objects" / name, _is_named_for_its_bytes):
            damaged.append(name)
    outside.note_each("Left out git objects that are damaged", damaged)


def _files(root: Path) -> Iterator[str]:
    for folder, _, names in walk(root):
        for name in names:
            with suppress(OSError):
                if stat.S_ISREG((status := os.lstat(f"{root}/{folder}{name}")).st_mode) and not _is_hollow(status):
                    yield folder + name


def _is_hollow(status: os.stat_result) -> bool:
    """A file of holes costs its maker nothing, and would fill the disk."""
    return status.st_size > max(limits.PACK_BYTES, 1024 * status.st_blocks)


def _add_pack(outside: Outside, pack: Path, common: Path) -> bool:
    """Git makes its index anew, and so names each object by its content."""
    if (common / "objects/pack" / pack.name).exists() or not os.path.lexists(pack.with_suffix(".idx")):
        return True
    promised = ["--promisor"] if os.path.lexists(pack.with_suffix(".promisor")) else []
    try:
        with open(pack, "rb", opener=without_following) as file:
            outside.git(common).run("index-pack", "--stdin", *promised, input=file)
    except PermissionError:
        return False
    except GitError as error:
        if re.search("No space left|quota exceeded|unable to (create|write)|write error", str(error)):
            raise
        return False
    return True


def _copy_if_sound(source: Path, target: Path, is_sound: Callable[[BinaryIO, Path], bool]) -> bool:
    """It is the copy that is checked."""
    if os.path.lexists(target):
        return True
    try:
        file = open(source, "rb", opener=without_following)  # noqa: SIM115
    except PermissionError:
        return False
    draft = target.with_name(f"tmp_obj_{secrets.token_hex(8)}")
    try:
        make_folders(target.parent)
        with file, draft.open("x+b") as copy:
            while chunk := file.read(limits.MIB):
                copy.write(chunk)
            copy.seek(0)
            if not is_sound(copy, target):
                return False
            os.fchmod(copy.fileno(), os.fstat(copy.fileno()).st_mode & 0o444)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return True


def _is_named_for_its_content(file: BinaryIO, path: Path) -> bool:
    id, inflating = path.parent.name + path.name, zlib.decompressobj()
    digest = hashlib.new("sha1" if len(id) == 40 else "sha256", usedforsecurity=False)
    try:
        while not inflating.eof:
            packed = inflating.unconsumed_tail or file.read(limits.MIB)
            if not (data := inflating.decompress(packed, limits.MIB)) and not packed:
                break
            digest.update(data)
    except zlib.error:
        return False
    return inflating.eof and not (inflating.unused_data or file.read(1)) and digest.hexdigest() == id


def _is_named_for_its_bytes(file: BinaryIO, path: Path) -> bool:
    digest = hashlib.sha256()
    while chunk := file.read(limits.MIB):
        digest.update(chunk)
    return digest.hexdigest() == path.name
