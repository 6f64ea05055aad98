"""The private copy of one repository's git directory that a program works in, and what is brought back from it."""

import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from farm.core import limits
from farm.core.directories import is_folder, make_folders, remove_tree, walk
from farm.git.command import GitError
from farm.git.config_text import as_text, parse
from farm.worker.sandbox.git import config
from farm.worker.sandbox.git.index import SHARED_INDEX, bring_back_index
from farm.worker.sandbox.git.objects import ALTERNATES, bring_back_objects, lent_at
from farm.worker.sandbox.git.outside import Files, Outside, read, replace_file, write_all
from farm.worker.sandbox.git.refs import STASH, RefChanges, Refs, holds_refs, refs_in, with_refs_packed
from farm.worker.sandbox.git.state import OPERATIONS, bring_back_state, is_state

_SETTINGS = ("config", "config.worktree")
_OF_ANY_WORK_TREE = ("HEAD", "gitdir", "commondir", "locked")
_NOT_STATE = ("objects", "lfs", "modules")


@dataclass(frozen=True)
class PrivateCopy:
    common: Path  # the real git directory, which a repository's work trees share. It may be empty.
    prefixes: tuple[str, ...]  # in it, of the work trees that the step has: `` or `worktrees/NAME/`
    before: Files  # as the program was given them
    place: Path

    @classmethod
    def make(cls, common: Path, prefixes: tuple[str, ...], place: Path) -> "PrivateCopy":
        place.mkdir()
        if not (common / "HEAD").exists():
            return cls(common, prefixes, {}, place)
        times = {it: _mtime(common / it / "index") for it in prefixes}  # first, since too early a time is safe
        files = with_refs_packed(_refs_of(common, prefixes))
        files |= _read(common, ["config", "shallow", *_under(common, "info"), *_under(common, "git-crypt")])
        for prefix in prefixes:
            files |= _read(common, _state_of(common, prefix))
        for name, data in files.items():
            if name.rpartition("/")[2] in _SETTINGS and not holds_refs(name):
                files[name] = config.for_the_sandbox(data)
            elif re.match("(worktrees/[^/]+/)?logs/", name):
                files[name] = config.without_logins(data)
        files[ALTERNATES] = os.fsencode(f"{lent_at(common / 'objects')}\n")
        write_all(place, files)
        (place / "refs").mkdir(exist_ok=True)
        for prefix, time in times.items():
            if time is not None and f"{prefix}index" in files:
                os.utime(place / prefix / "index", ns=(time, time))
        return cls(common, prefixes, files | _copy_hooks(common, place), place)

    def record(self) -> None:
        """For whoever finds it after the worker is killed."""
        sizes = {name: len(data) for name, data in self.before.items()}
        header = json.dumps([str(self.common), self.prefixes, sizes]).encode()
        (draft := self.place.with_suffix(".draft")).write_bytes(b"".join([header, b"\n", *self.before.values()]))
        draft.replace(self.place.with_suffix(".before"))

    @classmethod
    def recorded_in(cls, folder: Path) -> Iterator["PrivateCopy"]:
        for record in sorted(folder.glob("*.before")):
            with record.open("rb") as file:
                common, prefixes, sizes = json.loads(file.readline())
                before = {name: file.read(size) for name, size in sizes.items()}
            yield cls(Path(common), tuple(prefixes), before, record.with_suffix(""))

    def read(self) -> Files:
        """Its small files as they are now. What is reached through a link, or cannot be read, is not there."""
        files, room = {}, limits.GIT_STATE_BYTES
        for folder, inner, names in walk(self.place):
            if re.fullmatch("(worktrees/[^/]+/)?", folder):
                inner[:] = [name for name in inner if name not in _NOT_STATE]
            for name in (folder + it for it in names if not it.endswith((".lock", ".sample"))):
                if (data := read(f"{self.place}/{name}")) is not None:
                    files[name], room = data, room - len(data)
                if room < 0:
                    return {}
        return files | ({ALTERNATES: self.before[ALTERNATES]} if self._is_the_one_given else {})

    @property
    def _is_the_one_given(self) -> bool:
        return ALTERNATES in self.before and os.path.lexists(self.place / ALTERNATES)

    def bring_back(self, outside: Outside, after: Files) -> None:
        """Objects go first, since all else names them. Done twice, it changes nothing more."""
        before, common, is_new = dict(self.before), self.common, not self.before
        if is_new and "HEAD" not in after:
            return
        if is_new and not (common / "HEAD").exists():
            before = _make_repository(common, after)
        if not (common / "HEAD").exists():
            raise GitError(f"{common} is no longer a repository")
        bring_back_objects(outside, self.place, common)
        if not is_new and not {"HEAD", ALTERNATES} <= after.keys():
            self._keep_only_refs(outside, after)
        elif after != before:
            self._bring_back_changes(outside, before, after, is_new=is_new)
        for prefix in self.prefixes:
            for module in _new_modules(self.place, common, prefix):
                copy = PrivateCopy(common / module, ("",), {}, self.place / module)
                copy.bring_back(outside, copy.read())

    def _bring_back_changes(self, outside: Outside, before: Files, after: Files, *, is_new: bool) -> None:
        common = self.common
        prefixes = [*self._remaining_work_trees(after), *_add_work_trees(outside, common, before, after)]
        changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
        left_out = [name for name in changed if name.startswith(("hooks/", "refs/replace/", "info/attributes"))]
        may_be_cut = is_new or "shallow" in before  # else git would drop the history beyond the cut
        if "shallow" in changed and may_be_cut and re.fullmatch(rb"([0-9a-f]+\n)*", after.get("shallow", b"")):
            replace_file(common / "shallow", before.get("shallow"), after.get("shallow"))
        for name in changed & {"config", *(f"{it}config.worktree" for it in prefixes)}:
            now = read(common / name, follow=True)
            wanted, keys = config.with_plain_changes(outside, now, before.get(name), after.get(name), clone=is_new)
            left_out += keys if wanted == now or replace_file(common / name, now, wanted) else [name]
        if any(map(holds_refs, changed)) and (written := _readable_refs(outside, common, after)):
            was, real = (refs_in(outside, common, it) for it in (before, _refs_of(common, ())))
            RefChanges(outside, common, was, written, real).bring_back(prefixes, before, after)
        for prefix in prefixes:
            old, new = (_beneath(prefix, it) for it in (before, after))
            if not bring_back_index(outside, common / prefix, old, new, _mtime(self.place / prefix / "index")):
                left_out.append("an index that is damaged or names an unsafe path")
            left_out += [f"lines of {name}" for name in bring_back_state(outside, common / prefix, old, new)]
        what = f"Hooks and most settings last only as long as the sandbox. Left out of {outside.shown(common)}"
        outside.note_each(what, left_out)

    def _remaining_work_trees(self, after: Files) -> Iterator[str]:
        for prefix in self.prefixes:
            if f"{prefix}HEAD" in after:
                yield prefix
            elif prefix and not os.path.lexists(git_file_of(self.common / prefix, self.before.get(f"{prefix}gitdir"))):
                remove_tree(self.common / prefix)

    def _keep_only_refs(self, outside: Outside, after: Files) -> None:
        """The repository was emptied, which must not pass for the deletion of every branch."""
        outside.note(f"[farm] The step removed or broke {outside.shown(self.common)}, which stays as it was outside.")
        if refs := _readable_refs(outside, self.common, after):
            was = refs_in(outside, self.common, self.before)
            new = [name for name, value in refs.values.items() if value != was.values.get(name)]
            RefChanges(outside, self.common, was, refs, was).keep_apart(new)


def git_file_of(git_dir: Path, gitdir: bytes | None) -> Path:
    """The `.git` of the linked work tree whose file `gitdir` holds this."""
    return Path(os.path.normpath(git_dir / os.fsdecode(gitdir or b"").replace("\0", "").rstrip("\r\n")))


def _readable_refs(outside: Outside, common: Path, files: Files) -> Refs | None:
    try:
        return refs_in(outside, common, files)
    except GitError as error:
        outside.note(f"[farm] Left out the step's refs, since they cannot be read: {error}")
        return None


def _refs_of(common: Path, prefixes: tuple[str, ...]) -> Files:
    """Loose ones before the packed ones, to which git may be moving them. Of the logs, those that commands go by."""
    names = ["HEAD", f"logs/{STASH}", *_under(common, "refs"), *_under(common, "reftable")]
    for prefix in (f"worktrees/{it}/" for it in _names(common / "worktrees")):
        names += [prefix + it for it in _OF_ANY_WORK_TREE]
        names += [*_under(common, f"{prefix}refs"), *_under(common, f"{prefix}reftable")]
    files = _read(common, [*names, "packed-refs"])
    branches = (os.fsdecode(files.get(f"{it}HEAD", b"")).strip().partition("ref: ")[2] for it in prefixes)
    logs = [*(f"{it}logs/HEAD" for it in prefixes), *(f"logs/{it}" for it in branches if it and ".." not in it)]
    return files | _read(common, logs)


def _state_of(common: Path, prefix: str) -> Iterator[str]:
    for name in _names(common / prefix):
        if name in OPERATIONS or (prefix and name == "info"):
            yield from _under(common, prefix + name)
        elif name in ("index", "config.worktree") or SHARED_INDEX.fullmatch(name) or is_state(name):
            yield prefix + name


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def _under(common: Path, folder: str) -> Iterator[str]:
    """In the real git directory, where a link is the owner's."""
    root = common / folder
    for inner, _, names in walk(root.resolve() if root.is_symlink() else root):
        yield from (f"{folder}/{inner}{name}" for name in names if not name.endswith((".lock", ".sample")))


def _read(common: Path, names: Iterable[str]) -> Files:
    return {name: data for name in names if (data := read(f"{common}/{name}", follow=True)) is not None}


def _beneath(prefix: str, files: Files) -> Files:
    return {name[len(prefix) :]: data for name, data in files.items() if name.startswith(prefix)}


def _mtime(path: Path) -> int | None:
    with suppress(OSError):
        return path.lstat().st_mtime_ns
    return None


def _copy_hooks(common: Path, place: Path) -> Files:
    """A link stays one, since a step may be able to change where it leads."""
    copied: Files = {}
    if (common / "hooks").is_symlink():
        (place / "hooks").symlink_to((common / "hooks").readlink())
        return copied
    (place / "hooks").mkdir()
    for name in _under(common, "hooks"):
        source, target = common / name, place / name
        make_folders(target.parent)
        if source.is_symlink():
            target.symlink_to(source.readlink())
        elif (data := read(source)) is not None:
            target.write_bytes(data)
            target.chmod(stat.S_IMODE(source.stat().st_mode))
            copied[name] = data
    return copied


def _make_repository(common: Path, after: Files) -> Files:
    """An empty one, in the format of the step's."""
    try:
        settings = parse(after.get("config"))
    except GitError:
        settings = ()
    formats = [it for it in settings if it[0].startswith("extensions.") and config.is_among(config.FORMAT, it)]
    formats.insert(0, ("core.repositoryformatversion", "1" if formats else "0"))
    files = {"config": as_text(formats).encode(), "HEAD": b"ref: refs/heads/main\n"}
    make_folders(common / "objects/pack")
    if ("extensions.refstorage", "reftable") in formats:
        files |= {"HEAD": b"ref: refs/heads/.invalid\n", "reftable/tables.list": b""}
    make_folders(common / "refs")
    for name in sorted(files, key=lambda it: it == "HEAD"):  # which makes it a repository
        replace_file(common / name, None, files[name])
    return files


def _add_work_trees(outside: Outside, common: Path, before: Files, after: Files) -> Iterator[str]:
    """Those that the step has added among its files. Yields their prefixes, and enters what it writes in `before`."""
    for name in sorted(after.keys() - before.keys()):
        prefix = name.removesuffix("gitdir")
        if not re.fullmatch("worktrees/[^/]+/", prefix) or f"{prefix}HEAD" not in after:
            continue
        git_file = outside.real(git_file_of(common / prefix, after[name]))
        is_inside = git_file.is_relative_to(outside.top) and Path(os.path.realpath(git_file)) == git_file
        if not (is_inside and git_file.name == ".git" and git_file.is_file()) or os.path.lexists(common / prefix):
            continue
        files = {"gitdir": os.fsencode(f"{git_file}\n"), "commondir": b"../..\n", "HEAD": b"ref: refs/heads/.invalid\n"}
        files |= {"reftable/tables.list": b""} if is_folder(common / "reftable") else {}
        write_all(common / prefix, files)
        before |= {prefix + it: data for it, data in files.items()}
        yield prefix


def _new_modules(place: Path, common: Path, prefix: str) -> Iterator[str]:
    """The git directories of submodules that the step has cloned. None may lie within another."""
    if prefix and not (is_folder(place / "worktrees") and is_folder(place / prefix)):
        return
    for folder, inner, names in walk(place / prefix / "modules"):
        is_real = (common / (module := f"{prefix}modules/{folder}") / "HEAD").exists()
        if folder and "HEAD" in names:
            yield module
        if folder and (is_real or "HEAD" in names):
            inner.clear()
