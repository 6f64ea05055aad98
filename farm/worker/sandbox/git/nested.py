"""The git directories among a workspace's files that have no private copy, such as one that a program has just made.

The files in them that tell git what to run, or where to look, are recorded before programs run. Afterwards any that
has changed is put back, or removed if it is new, but for what is harmless in it.
"""

import json
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from farm.core.directories import files_among, is_folder, make_folders, walk
from farm.git.command import GitError
from farm.worker.sandbox.git import config
from farm.worker.sandbox.git.index import safe_entries
from farm.worker.sandbox.git.objects import ALTERNATES, lent_at
from farm.worker.sandbox.git.outside import Outside, read
from farm.worker.sandbox.git.search import Found, changed_since, search
from farm.worker.sandbox.git.state import HARMLESS_LINES, harmless

_CONTROLS = ("config", "config.worktree", "commondir", "gitdir", ALTERNATES, *HARMLESS_LINES)
_FOLDERS_OF_CONTROLS = ("hooks", "remotes", "branches")


class Control(NamedTuple):
    kind: Literal["file", "link", "other"]
    content: str = ""
    mode: int = 0
    leads_to: str = ""  # of a `.git` that points elsewhere, with every link followed


@dataclass(frozen=True)
class NestedRepositories:
    covered: tuple[Path, ...]  # the git directories that have private copies
    hidden: tuple[Path, ...]  # from programs
    controls: dict[str, Control]
    since: int

    @classmethod
    def record(
        cls, top: Path, found: Found, covered: tuple[Path, ...], hidden: tuple[Path, ...]
    ) -> "NestedRepositories":
        since, closed = time.time_ns(), tuple(f"{it}/" for it in covered)
        controls = {path: it for path, _, it in _controls(top, found, closed)}
        return cls(covered, hidden, controls, since)

    def as_json(self) -> str:
        return json.dumps(vars(self), default=str)

    @classmethod
    def from_json(cls, text: bytes) -> "NestedRepositories":
        said = json.loads(text)
        controls = {path: Control(*it) for path, it in said["controls"].items()}
        return cls(tuple(map(Path, said["covered"])), tuple(map(Path, said["hidden"])), controls, said["since"])

    def make_harmless(self, outside: Outside) -> None:
        """No program that can write there may be running."""
        top, taken_out = outside.top, {}
        found = search(top, (*self.covered, *self.hidden), self.since)
        for path, name, control in list(_controls(top, found)):
            if control != (was := self.controls.get(path)):
                wanted = self._harmless(outside, found, top / path, name, control, was)
                if wanted != control:
                    if not (name == ".git" and wanted and wanted != was):  # which only leads there by its real path
                        taken_out[path] = control
                    self._replace(outside, path, control, wanted)
                    continue
            self._part_from_hard_links(top / path)
        for path, status in files_among(top, (f"{it}index" for it in found.git_directories), skip_closed=True):
            git_dir = (top / path).parent
            if (
                changed_since(status, self.since)
                and _is_index(top / path)
                and safe_entries(outside.git(git_dir)) is None
            ):
                taken_out[path] = _control(top / path)
                self._replace(outside, path, taken_out[path], None)
            else:
                self._part_from_hard_links(top / path)
        where = f" (it is saved in {self._saved(outside)})" if outside.saved else ""
        what = f"Took out of these what git could run or follow outside the sandbox{where}"
        outside.note_each(what, list(taken_out))

    def _harmless(
        self, outside: Outside, found: Found, path: Path, name: str, control: Control, was: Control | None
    ) -> Control | None:
        if name == ".git":
            target = outside.real(Path(control.leads_to))
            if control.kind == "file" and self._may_be_pointed_at(outside.top, found, target):
                return control if str(target) == control.leads_to else control._replace(content=f"gitdir: {target}\n")
            return was if was and was[:2] != control[:2] and _leads_to(path, was) == was.leads_to else None
        if control.kind != "file" or (was and was.kind != "file"):
            return was
        data, trusted = os.fsencode(control.content), os.fsencode(was.content) if was else None
        safe: bytes | None = trusted
        if name.startswith("config"):
            with suppress(GitError):
                mended, left_out = config.with_plain_changes(outside, trusted, trusted, data, clone=True)
                safe = mended if left_out else data
        elif name in HARMLESS_LINES:
            safe = harmless(name, data, trusted)
        elif name == ALTERNATES and not was:  # of a clone of the workspace's own repository
            lenders = {f"{place(it / 'objects')}": it / "objects" for it in self.covered for place in (Path, lent_at)}
            own = dict.fromkeys(lenders[it] for it in control.content.split("\n") if it in lenders)
            safe = os.fsencode("".join(f"{it}\n" for it in own)) or None
        elif name == "commondir" and data == b"../..\n":
            safe = data if f"{path.parents[2]}/" in (f"{outside.top}/{it}" for it in found.git_directories) else trusted
        elif name == "gitdir" and Path(os.path.normpath(path.parent / control.content)).is_relative_to(outside.top):
            safe = data
        if safe == trusted:
            return was
        return None if safe is None else control._replace(content=os.fsdecode(safe))

    def _may_be_pointed_at(self, top: Path, found: Found, target: Path) -> bool:
        """One of those here, or a submodule or work tree of a repository here, which is yet to be brought back."""
        inner = (str(target.relative_to(it)) for it in self.covered if target.is_relative_to(it))
        is_part = any(re.fullmatch(r"(worktrees/[^/]+/)?modules/.+|worktrees/[^/]+", it) for it in inner)
        return is_part or f"{target}/" in (f"{top}/{it}" for it in found.git_directories)

    def _part_from_hard_links(self, path: Path) -> None:
        """Git would write a commit's message, say, through one into the settings."""
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and changed_since(status, self.since):
            _write_anew(path, _control(path))

    def _saved(self, outside: Outside) -> Path:
        assert outside.saved
        return outside.saved / f"git-{self.since // 1000:x}"

    def _replace(self, outside: Outside, name: str, control: Control, wanted: Control | None) -> None:
        """In a person's own directory the change may be theirs, so it is saved."""
        path = outside.top / name
        if outside.saved and control.kind != "other":
            outside.saved.mkdir(mode=0o700, parents=True, exist_ok=True)
            make_folders((copy := self._saved(outside) / f"{name.replace('.git/', '_git/')}.saved").parent)
            copy.write_bytes(os.fsencode(control.content))
        _write_anew(path, wanted)


def _write_anew(path: Path, wanted: Control | None) -> None:
    if not (mode := stat.S_IMODE(path.parent.stat().st_mode)) & stat.S_IWUSR:
        path.parent.chmod(mode | stat.S_IWUSR)
    if wanted and wanted.kind == "file":
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(os.fsencode(wanted.content))
            os.fchmod(draft.fileno(), wanted.mode)
        Path(draft.name).replace(path)
        return
    path.unlink()
    if wanted and wanted.kind == "link":
        path.symlink_to(wanted.content)


def target_of(pointer: Path) -> Path | None:
    """The git directory that a `.git` stands for, of whatever kind it is."""
    if is_folder(pointer):
        return pointer
    if pointer.is_symlink():
        return Path(os.path.realpath(pointer)) if pointer.is_dir() else None
    return Path(it) if (it := _leads_to(pointer, _control(pointer))) else None


def _leads_to(pointer: Path, control: Control) -> str:
    if control.kind == "link":
        return os.path.realpath(pointer.parent / control.content)
    if control.content.startswith("gitdir: ") and "\0" not in control.content:
        return os.path.realpath(pointer.parent / control.content.removeprefix("gitdir: ").rstrip("\r\n"))
    return ""


def _controls(top: Path, found: Found, closed: tuple[str, ...] = ()) -> Iterator[tuple[str, str, Control]]:
    """Each with its path from the top, and its name in its git directory."""
    names = dict.fromkeys(found.irregular, "")
    for git_dir in (it for it in found.git_directories if not f"{top}/{it}".startswith(closed)):
        inner = (
            f"{folder}/{below}{name}"
            for folder in _FOLDERS_OF_CONTROLS
            for below, _, files in walk(top / git_dir / folder)
            for name in files
            if not name.endswith(".sample")
        )
        present = files_among(top, (git_dir + it for it in (*_CONTROLS, *inner)), skip_closed=True)
        for path, _ in present:  # one that has two parts to play is harmless in neither
            names[path] = "" if path in names else path.removeprefix(git_dir)
    for path, name in names.items():
        if path not in found.pointers and not f"{top}/{path}".startswith(closed):
            yield path, name, _control(top / path)
    for path in found.pointers:
        control = _control(top / path)
        yield path, ".git", control._replace(leads_to=_leads_to(top / path, control))


def _control(path: Path) -> Control:
    if path.is_symlink():
        return Control("link", str(path.readlink()))
    if (data := read(path)) is None:
        return Control("other")
    return Control("file", os.fsdecode(data), stat.S_IMODE(path.lstat().st_mode))


def _is_index(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"DIRC"
    return False
