"""Git LFS: its pointers, and its objects as a snapshot holds them.

There each object is an ordinary blob, the same one as that of the file that has its content, so it travels and is kept
like any other. `Snapshot.lfs` names those blobs as Git LFS names its files.
"""

import hashlib
import re
import tempfile
from collections.abc import Iterable, Mapping
from io import BufferedRandom
from pathlib import Path

from farm.core.directories import make_folders, temporary_folder
from farm.git import trees
from farm.git.command import Git, GitError, lines, object_id
from farm.git.snapshot import EMPTY_TREE, commit_of

FILTER = "lfs"
OBJECT_NAME = re.compile(r"[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64}")

Objects = dict[str, str]  # from the SHA-256 of a content to its blob

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:([0-9a-f]{64})\r?\nsize \d+\s*"
)
_LONGEST_POINTER = 1024


def pointer(oid: str, size: int) -> bytes:
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n".encode()


def pointer_blob(oid: str, size: int) -> str:
    return object_id("blob", pointer(oid, size))


def name_of(oid: str) -> str:
    return f"{oid[:2]}/{oid[2:4]}/{oid}"


def pointers_among(git: Git, ids: Iterable[str]) -> dict[str, str]:
    """For each that is a pointer, the object that it names."""
    return _pointers(git, _sizes(git, ids))


def _pointers(git: Git, sizes: Mapping[str, int]) -> dict[str, str]:
    small = (id for id, size in sizes.items() if size <= _LONGEST_POINTER)
    return {id: it[2].decode() for id, text in git.contents(small).items() if (it := _POINTER.fullmatch(text))}


def as_pointers(git: Git, files: Mapping[bytes, trees.Entry], objects: Objects) -> dict[bytes, trees.Entry]:
    """What Git LFS would commit in place of those that are no pointers yet. `objects` gains their contents."""
    sizes, known = _sizes(git, (it.id for it in files.values())), {blob: oid for oid, blob in objects.items()}
    stay = _pointers(git, sizes)
    texts = {}
    for blob in (blob for blob, size in sizes.items() if size and blob not in stay):
        objects[oid := known.get(blob) or _sha256(git, blob)] = blob
        texts[blob] = pointer(oid, sizes[blob])
    ids = {blob: object_id("blob", text) for blob, text in texts.items()}
    here = set(git.present(ids.values()))
    git.write_objects("blob", [text for blob, text in texts.items() if ids[blob] not in here])
    return {path: it._replace(id=ids[it.id]) for path, it in files.items() if it.id in ids}


def objects_in(git: Git, commit: str | None) -> Objects:
    return {name[-64:].decode(): it.id for name, it in trees.entries(git, commit).items()}


def commit_for(git: Git, objects: Mapping[str, str]) -> str | None:
    named = {name_of(oid).encode(): trees.Entry(b"100644", blob) for oid, blob in objects.items()}
    return commit_of(git, trees.edited(git, EMPTY_TREE, named), "lfs") if objects else None


def storage_of(git: Git) -> Path:
    """The folder in which that repository's Git LFS keeps its objects."""
    common = Path(git.text("rev-parse", "--path-format=absolute", "--git-common-dir"))
    return common / git.text("config", "--type=path", "--default=lfs", "lfs.storage") / "objects"


def read_from(git: Git, storage: Path, oids: Iterable[str]) -> Objects:
    """Writes the blobs of those that are there."""
    files = {oid: file for oid in oids if (file := storage / name_of(oid)).is_file()}
    blobs = git.text("hash-object", "-w", "--no-filters", "--stdin-paths", input=lines(map(str, files.values())))
    return dict(zip(files, blobs.split(), strict=True))


def write_to(git: Git, storage: Path, objects: Mapping[str, str]) -> None:
    """Those that are not there. None gets a name that is not its own."""
    for oid, blob in objects.items():
        if (place := storage / name_of(oid)).exists():
            continue
        make_folders(place.parent)
        with temporary_folder(inside=storage.parent) as scratch:
            with (scratch / oid).open("w+b") as file:
                if _copied(git, blob, file) != oid:
                    raise GitError(f"the run's Git LFS object {oid} is damaged")
            (scratch / oid).replace(place)


def _sizes(git: Git, ids: Iterable[str]) -> dict[str, int]:
    """Of those that are blobs, and are here."""
    if not (asked := lines(set(ids))):
        return {}
    listed = map(str.split, git.text("cat-file", "--batch-check", "--buffer", input=asked).splitlines())
    return {it[0]: int(it[2]) for it in listed if it[1] == "blob"}


def _copied(git: Git, blob: str, file: BufferedRandom) -> str:
    """Returns the SHA-256 of what it has written."""
    git.run("cat-file", "blob", blob, into=file)
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _sha256(git: Git, blob: str) -> str:
    with tempfile.TemporaryFile(dir=git.git_dir) as file:
        return _copied(git, blob, file)
