"""Takes a snapshot of a directory through a private git directory, changing nothing in it."""

import hashlib
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from farm.core.directories import files_among, is_folder, walk
from farm.git import lfs, shallow, snapshot, unfinished
from farm.git.command import GITLINK, Git, GitError, records, shown
from farm.git.config_text import as_settings
from farm.git.file_finder import PLACEHOLDER, FileFinder, update_index, with_scratch_index
from farm.git.snapshot import CARRIED_CONFIG, EMPTY_TREE, Snapshot, as_excludes
from farm.git.trees import submodules_in

FILES_INDEX, KEPT_INDEX = "index", "kept-index"
ASKING_CONFIG = ("--null", "--type=bool-or-str", "--get-regexp", f"^({'|'.join(CARRIED_CONFIG)})$")

_FORCED_INDEX = "forced"  # files that stay in the snapshot although git would ignore them, as if it tracked them
_REMOVAL = b"0 " + 40 * b"0" + b"\t%s\0"
_REFS = "--format=%(HEAD) %(refname) %(symref) %(objecttype) %(objectname) %(type) %(object)"


@dataclass(frozen=True)
class LocalSnapshot:
    """Just taken of a directory, and not yet in the store."""

    id: str
    state: Snapshot
    git: Git  # has every object of the snapshot: `snapshot.pack(git, id, haves, into)`
    untracked: tuple[bytes, ...]  # the files in it that the directory's repository does not track
    nested: tuple[bytes, ...]  # the repositories inside that are no submodules, whose files are in it as ordinary ones


def take(
    private: Git, keep: Sequence[str] = (), *, user: Snapshot | None = None, ignoring: Iterable[str] = ()
) -> LocalSnapshot:
    """Of `private.work_tree`. Used again, the same private directory spares reading the files that did not change.

    Of a `user`'s own repository it takes those settings, and no other branch, nor the history of submodules.
    The paths of `ignoring` count as ignored, whatever the ignore files say.
    """
    assert private.work_tree
    shallow.write(private.git_dir, ())  # a step may have deepened the history since the last time
    repositories = _Repositories(finder := FileFinder(private, private.work_tree), is_personal=bool(user))
    state = Snapshot()
    if os.path.lexists(private.work_tree / ".git"):
        state = repositories.read(own := replace(private, git_dir=private.work_tree / ".git"), b"")
        assert finder.common
        state = replace(
            state,
            excludes=as_excludes(user.excludes if user else "", text_of(private, finder.common / "info/exclude")),
            config=user.config if user else carried_config(own.ask("config", "--local", *ASKING_CONFIG).stdout),
        )
    finder.read_nested(repositories.submodules)
    private = finder.git
    forced = _listed(private, _FORCED_INDEX) | finder.tracked_within
    if finder.tracked_within:
        force_files(private, forced)
    if tops := tuple(os.fsencode(f"{it}/") for it in ignoring):
        finder.untracked = {it for it in finder.untracked if not (it + b"/").startswith(tops)}
        forced |= {it for it in _listed(private, FILES_INDEX) if (it + b"/").startswith(tops)}  # it was there before
    files = finder.tracked | finder.untracked | forced
    _require_restorable(finder.root, files)
    state = replace(state, tree=_tree(private, FILES_INDEX, files, finder.absent))
    nested = tuple(sorted(finder.nested.difference(repositories.submodules)))
    if keep and (kept := finder.walk(_pathspecs(keep), ignoring=False) - files):
        state = replace(state, kept=snapshot.commit_of(private, _tree(private, KEPT_INDEX, kept), "kept"))
    shallow.write(private.git_dir, state.cuts)
    untracked = tuple(sorted(finder.untracked - finder.tracked_within))
    return LocalSnapshot(snapshot.write(private, state), state, private, untracked, nested)


def index_kept_files(private: Git, keep: Sequence[str], files: set[bytes]) -> None:
    """Has the index of kept files list those that are there now."""
    assert private.work_tree
    found = FileFinder(private, private.work_tree).walk(_pathspecs(keep), ignoring=False) if keep else set()
    _tree(private, KEPT_INDEX, found - files)


def force_files(private: Git, paths: Iterable[bytes]) -> None:
    (private.git_dir / _FORCED_INDEX).unlink(missing_ok=True)
    update_index(private.with_index(private.git_dir / _FORCED_INDEX), (PLACEHOLDER % path for path in paths))


def lfs_index_of(path: bytes) -> str:
    """For the repository at that path, which is empty at the top."""
    return f"lfs-{hashlib.sha256(path).hexdigest()[:16]}-index"


def placed_globs(globs: Iterable[str]) -> list[str]:
    """As in .gitignore: one with no slash matches at any depth, and one that matches a folder matches all in it."""
    placed = (glob if "/" in glob else f"**/{glob}" for glob in (glob.rstrip("/") for glob in globs))
    return [glob + inside for glob in placed for inside in ("", "/**")]


def text_of(private: Git, file: Path) -> str:
    """Git reads it, since git has only the rights of the directory's owner."""
    if not os.path.isfile(file):  # noqa: PTH113 - it raises nothing
        return ""
    blob = private.text("hash-object", "-w", "--no-filters", "--", file)
    return os.fsdecode(private.run("cat-file", "blob", blob))


def carried_config(listed: bytes) -> dict[str, str]:
    last = dict(os.fsdecode(record).lower().partition("\n")[::2] for record in records(listed))
    return {key: value for key, value in last.items() if value in CARRIED_CONFIG.get(key, ())}


def _pathspecs(globs: Iterable[str]) -> list[str]:
    return [f":(glob){glob}" for glob in placed_globs(globs)]


class _Place(NamedTuple):
    git_dir: Path  # of the work tree
    common: Path
    is_shallow: bool


class _Repositories:
    """Reads all but the files: of the directory's repository, and of its submodules."""

    def __init__(self, finder: FileFinder, *, is_personal: bool) -> None:
        self._finder, self._is_personal = finder, is_personal
        self.submodules: dict[bytes, bool] = {}  # by path: whether its untracked files count

    def read(self, own: Git, path: bytes) -> Snapshot:
        finder, place = self._finder, _locate(own)
        finder.git = replace(finder.git, borrowed=(*finder.git.borrowed, place.common / "objects"))
        if not path:
            finder.common = place.common
        index = finder.read_submodule(own, path) if path else finder.read_repository(own)
        state = _refs(own, "refs/heads") if self._is_personal else _refs(own)
        state = replace(state, lfs=self._lfs(own, place, index, path), submodules=self._submodules(own, index, path))
        if self._is_personal and path:
            return replace(state, branch=None, refs={}, shallow=tuple(filter(None, [state.head])))
        if self._is_personal:
            tags = _refs(own, f"--merged={state.head}", "refs/tags") if state.head else Snapshot()
            state = replace(state, refs=tags.refs, annotations=tags.annotations)
        if own.ask("diff-index", "--cached", "--quiet", "--ignore-submodules=none", state.head or EMPTY_TREE).code:
            state = replace(state, staged=_staged(finder.git, index))
        state = replace(state, unfinished=unfinished.take(with_scratch_index(finder.git), own, place.git_dir, index))
        if place.is_shallow:
            cuts = set(text_of(finder.git, place.common / "shallow").split())
            state = replace(state, shallow=tuple(sorted(cuts & shallow.roots_of(finder.git, state.history, cuts))))
        return state

    def _submodules(self, own: Git, index: Iterable[bytes], above: bytes) -> dict[str, Snapshot]:
        assert own.work_tree
        prefix, found = above and above + b"/", {}
        links = {it[52:] for it in index if it.startswith(GITLINK, 2) and prefix + it[52:] in self._finder.nested}
        if not links:
            return {}
        listed = own.ask("config", "--file", ".gitmodules", "--no-includes", "--null", "--list", codes=(0, 128))
        named = submodules_in(as_settings(listed.stdout))
        for link in sorted(links.intersection(named)):
            folder = own.work_tree / os.fsdecode(link)
            inner = replace(own, git_dir=folder / ".git", work_tree=folder)
            if not inner.ask("rev-parse", "--quiet", "--verify", "HEAD", codes=(0, 1, 128)).code:
                is_ignored = self._is_personal and named[link].get("ignore", "none") != "none"
                self.submodules[prefix + link] = not is_ignored
                found[os.fsdecode(link)] = self.read(inner, prefix + link)
        return found

    def _lfs(self, own: Git, place: _Place, index: Iterable[bytes], path: bytes) -> str | None:
        """Only objects that git has a pointer to, since even `git status` stores others."""
        storage = lfs.storage_of(own).resolve() if self._is_personal else place.common / "lfs/objects"
        if not (is_folder(storage.parent) and is_folder(storage)):
            return None
        names = filter(lfs.OBJECT_NAME.fullmatch, (folder + it for folder, _, files in walk(storage) for it in files))
        by_pointer = {
            lfs.pointer_blob(name[-64:], it.st_size): name.encode() for name, it in files_among(storage, names)
        }
        private, name = replace(self._finder.git, work_tree=storage), lfs_index_of(path)
        if self._is_personal:  # not those of all history
            wanted = {
                by_pointer.get(it.decode()) for it in (*(record[9:49] for record in index), *_unpushed_objects(own))
            }
        else:
            wanted = {*_listed(private, name), *map(by_pointer.get, own.present(by_pointer))}
        tree = _tree(private, name, set(filter(None, wanted)))
        return None if tree == EMPTY_TREE else snapshot.commit_of(private, tree, "lfs")


def _unpushed_objects(own: Git) -> list[bytes]:
    listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "HEAD", "--not", "--remotes")
    return own.ask(*listing, codes=(0, 128)).stdout.split() if own.run("remote") else []


def _locate(own: Git) -> _Place:
    said = own.text("rev-parse", "--is-shallow-repository", "--show-object-format", "--git-common-dir")
    is_shallow, object_format, common = said.split("\n", 2)
    if object_format != "sha1":
        raise GitError(f"the repository's object format is {object_format}, and farm carries only sha1")
    git_dir = own.git_dir if is_folder(own.git_dir) else Path(own.text("rev-parse", "--absolute-git-dir"))
    return _Place(git_dir, Path(common), is_shallow == "true")


def _refs(own: Git, *only: str) -> Snapshot:
    """With `only`, one that cannot be carried is passed over."""
    head = branch = None
    refs, tags = {}, {}
    for line in own.run("for-each-ref", _REFS, *only).splitlines():
        name, symref, kind, id, tagged_kind, tagged = os.fsdecode(line[2:]).split(" ")
        if line.startswith(b"*"):
            head, branch = id, name.removeprefix("refs/heads/")
        elif symref:
            continue
        elif kind == "commit":
            refs[name] = id
        elif tagged_kind == "commit":
            refs[name], tags[name] = tagged, id
        elif not only:
            raise GitError(f"{shown(os.fsencode(name))} does not name a commit, so farm cannot carry it; delete it")
    if head is None:
        head, unborn = own.id_of("HEAD"), own.current_branch()
        branch = unborn and unborn.removeprefix("refs/heads/")
    texts = own.contents(tags.values())
    annotations = {name: os.fsdecode(texts[id]) for name, id in tags.items()}
    return Snapshot(repository=True, head=head, branch=branch, refs=refs, annotations=annotations)


def _staged(private: Git, index: Iterable[bytes]) -> str:
    """Of a file in conflict, our side stands for it."""
    settled = (b"%s\t%s\0" % (record[2:49], record[52:]) for record in index if record[50] in b"02")
    return snapshot.commit_of(
        private, with_scratch_index(private, settled).text("write-tree", "--missing-ok"), "staged"
    )


def _require_restorable(root: Path, files: Iterable[bytes]) -> None:
    """Git judges a name by the kind of file too, and a placeholder is a plain one."""
    for path in (it for it in files if it[-1] in b"sS" and it[-11:].lower() == b".gitmodules" and it[-12:-11] in b"/"):
        if (root / os.fsdecode(path)).is_symlink():
            raise GitError(f"{shown(path)} is a symlink, which git refuses to check out; make it a file, or remove it")


def _listed(private: Git, index: str) -> set[bytes]:
    file = private.git_dir / index
    return set(records(private.with_index(file).run("ls-files", "-z"))) if file.exists() else set()


def _tree(private: Git, index: str, paths: set[bytes], absent: Collection[bytes] = ()) -> str:
    """Brings a private index up to date with those of `paths` that are files."""
    assert private.work_tree
    git, indexed = private.with_index(private.git_dir / index), _listed(private, index)
    changes = [_REMOVAL % path for path in indexed - paths]
    new = files_among(private.work_tree, map(os.fsdecode, sorted(paths - indexed)))
    changes += [PLACEHOLDER % os.fsencode(path) for path, _ in new]
    update_index(git, changes)
    git.run("add", "--update")
    update_index(git, (record[2:] + b"\0" for record in absent))
    return git.text("write-tree", "--missing-ok")  # a partial clone lacks some, which are fetched if the farm does too
