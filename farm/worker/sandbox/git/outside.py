"""How farm reads and writes git's files outside the sandbox: as the step's user, and also once its lease is lost."""

import os
import stat
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from farm.core import limits
from farm.core.directories import make_folders
from farm.core.text import printable, some_of
from farm.git.command import Git, GitError, Streams
from farm.worker.step_user import StepUser

_GIT_SECONDS = 600
_LOCK_SECONDS = 3
_NAMED = 10
_CONFIGURATION = {
    "core.filesRefLockTimeout": str(1000 * _LOCK_SECONDS),
    "core.packedRefsTimeout": str(1000 * _LOCK_SECONDS),
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
}

Files = dict[str, bytes]  # by their paths in a git directory


@dataclass(frozen=True)
class Outside:
    top: Path  # of the workspace
    user: StepUser | None
    note: Callable[[str], None]
    saved: Path | None = None  # as in `SharedDirectory`
    seen_at: Path | None = None  # as in `Layers`
    _gits: dict[Path, Git] = field(default_factory=dict)

    @property
    def is_personal(self) -> bool:
        return self.saved is not None

    def real(self, path: Path) -> Path:
        """Of one that git wrote in the sandbox."""
        return self.top / path.relative_to(self.seen_at) if self.seen_at and path.is_relative_to(self.seen_at) else path

    def git(self, git_dir: Path) -> Git:
        """It is its own work tree, so that it reads none of the step's files."""
        return Git(git_dir, git_dir, config=_CONFIGURATION, launch=self.launch)

    def writing_git(self, git_dir: Path) -> Git:
        if git_dir not in self._gits:
            self._gits[git_dir] = self.git(git_dir).without_hooks_or_filters()
        return self._gits[git_dir]

    def note_each(self, text: str, names: Sequence[str]) -> None:
        if names:
            self.note(f"[farm] {text}: {printable(some_of(sorted(names), _NAMED))}")

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.top) if path.is_relative_to(self.top) else path)

    def launch(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, streams: Streams) -> int:
        uid, gid, groups = (self.user.uid, self.user.gid, self.user.groups) if self.user else (None, None, None)
        stdin, stdout, stderr = streams
        try:
            return subprocess.call(
                argv,
                env=env,
                cwd=cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                user=uid,
                group=gid,
                extra_groups=groups,
                timeout=_GIT_SECONDS,
                start_new_session=True,  # a Ctrl-C must not stop it halfway
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git did not end within {_GIT_SECONDS} s") from None


def without_following(path: str, flags: int) -> int:
    """An `opener`, which waits for no pipe either."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def read(path: str | Path, *, follow: bool = False) -> bytes | None:
    """None unless it is a regular file that can be read."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow else os.O_NOFOLLOW))
    except OSError:
        return None
    try:
        if not stat.S_ISREG((status := os.fstat(fd)).st_mode) or status.st_size > limits.GIT_STATE_BYTES:
            return None
        return os.read(fd, status.st_size)
    finally:
        os.close(fd)


def write_all(folder: Path, files: Mapping[str, bytes]) -> None:
    """None of them is there yet."""
    for inner in sorted({name.rpartition("/")[0] for name in files}):
        make_folders(folder / inner)
    for name, data in files.items():
        with open(f"{folder}/{name}", "xb") as file:  # noqa: PTH123
            file.write(data)


def replace_file(path: Path, expected: bytes | None, data: bytes | None, mtime_ns: int | None = None) -> bool:
    """Under git's own lock, and only if it still holds what is `expected`. None is no file."""
    make_folders(path.parent)
    lock, deadline = Path(f"{path}.lock"), time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            file = lock.open("xb")
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise GitError(f"{lock} is in the way; remove it if no git is running") from None
            time.sleep(0.01)
    renamed = False
    try:
        with file:
            with suppress(FileNotFoundError):  # settings may be for their owner's eyes only
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            file.write(data or b"")
        if read(path, follow=True) != expected:
            return False
        if data is None:
            path.unlink(missing_ok=True)
            return True
        if mtime_ns is not None:
            os.utime(lock, ns=(mtime_ns, mtime_ns))
        lock.replace(path)
        renamed = True
        return True
    finally:
        if not renamed:
            lock.unlink()
