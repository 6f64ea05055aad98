"""Runs git with one fixed configuration, so that it does the same on every host and bytes stay bytes."""

import errno
import hashlib
import io
import os
import re
import resource
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, Literal, NamedTuple

from farm.core.disk import full_tmpdir, speaks_of_no_room
from farm.core.errors import FarmError

NAME, EMAIL = "farm", "farm@localhost"

GITLINK = b"160000"  # the mode of a submodule's entry
FETCHING = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-maintenance")
_OLDEST = (2, 38)  # the first that merges without a work tree
HOW_TO_GET_GIT = "install git {}.{} or later".format(*_OLDEST)
_CONFIGURATION = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.untrackedCache": "false",
    "core.autocrlf": "false",
    "core.attributesFile": os.devnull,
    "core.quotePath": "false",
    "core.protectNTFS": "false",  # it refuses names that are fine here
    "gc.auto": "0",
    "maintenance.auto": "false",
    "protocol.allow": "never",
}
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "",  # unlike `protocol.allow`, it outranks a repository's own settings
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": NAME,
    "GIT_AUTHOR_EMAIL": EMAIL,
    "GIT_COMMITTER_NAME": NAME,
    "GIT_COMMITTER_EMAIL": EMAIL,
}
_DISARMING = {"filter": {"clean": "", "smudge": "", "process": "", "required": "false"}, "hook": {"enabled": "false"}}
# `info/attributes` outranks every .gitattributes among the files.
_NO_CONVERSION = "* -text !eol !ident !filter !working-tree-encoding\n"
_OMISSION = re.compile(rb"(warning: )?could not open directory .*|Ignoring path .*")  # of these git only warns
_PACKED_TYPES = {"blob": 3, "tag": 4}
_PATH_MAX = 4096
_LONGEST_SHOWN = 600  # characters of a path, beyond which it would crowd the cause out of an error

Streams = tuple[IO[bytes], IO[bytes], IO[bytes]]  # stdin, stdout and stderr: real files
Launch = Callable[[Sequence[str], Mapping[str, str], Path, Streams], int]


class GitError(FarmError):
    pass


class CannotDeliver(GitError):
    """No branch can hold the work as it is, however often that is tried."""


class GitResult(NamedTuple):
    code: int
    stdout: bytes


def launch_here(argv: Sequence[str], env: Mapping[str, str], cwd: Path, streams: Streams) -> int:
    return subprocess.call(argv, env=env, cwd=cwd, stdin=streams[0], stdout=streams[1], stderr=streams[2])


@cache
def find_git() -> str:
    if not (path := shutil.which("git")):
        raise GitError(f"git is not on the PATH; {HOW_TO_GET_GIT}")
    said = subprocess.run([path, "version"], capture_output=True, text=True, check=False).stdout.strip()
    if is_too_old(said):
        raise GitError(f"{path} is too old ({said}); {HOW_TO_GET_GIT}")
    return str(Path(path).absolute())


def _with_enough_open_files() -> list[str]:
    """Git holds a file open for each level of folders. The limit is raised for git alone, since steps inherit it."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (_PATH_MAX if it == resource.RLIM_INFINITY else min(it, _PATH_MAX) for it in limits)
    return ["/bin/sh", "-c", f'ulimit -Sn {hard}; exec "$@"', "git"] if soft < hard else []


def is_too_old(version: str) -> bool:
    """By what `git version` prints."""
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST


@dataclass(frozen=True)
class Git:
    """One repository. Paths are absolute; git never looks for a repository by itself."""

    git_dir: Path
    work_tree: Path | None = None
    borrowed: tuple[Path, ...] = ()  # more object directories to read from
    config: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    launch: Launch = launch_here
    may_omit: bool = False  # what it cannot read

    def with_index(self, index: Path) -> "Git":
        return replace(self, env={**self.env, "GIT_INDEX_FILE": str(index)})

    def without_hooks_or_filters(self, but: Collection[str] = ()) -> "Git":
        """For a repository whose settings a step may have written: no filter or hook that they define will run."""
        listed = self.ask("config", "--null", "--name-only", "--get-regexp", r"^(filter|hook)\..*\.").stdout
        config = dict(self.config)
        for section in {os.fsdecode(name).rpartition(".")[0] for name in records(listed)}.difference(but):
            config |= {f"{section}.{key}": value for key, value in _DISARMING[section.partition(".")[0]].items()}
        return replace(self, config=config)

    def run(self, *arguments: str | Path, input: bytes | IO[bytes] = b"", into: IO[bytes] | None = None) -> bytes:
        """Returns the output, unless it goes `into` a file."""
        return self.ask(*arguments, input=input, into=into, codes=(0,)).stdout

    def text(self, *arguments: str | Path, input: bytes | IO[bytes] = b"") -> str:
        return os.fsdecode(self.run(*arguments, input=input)).removesuffix("\n")

    def ask(
        self,
        *arguments: str | Path,
        input: bytes | IO[bytes] = b"",
        into: IO[bytes] | None = None,
        codes: Collection[int] = (0, 1),
    ) -> GitResult:
        """For commands whose exit code is part of the answer."""
        with ExitStack() as files:
            stdin, stdout, stderr = (files.enter_context(_stream()) for _ in range(3))
            if isinstance(input, bytes):
                left = memoryview(input)
                while left:
                    left = left[stdin.write(left) :]
                stdin.seek(0)
            else:
                input.flush()
                os.lseek(input.fileno(), input.tell(), os.SEEK_SET)  # a buffered file's own position may differ
            if into:
                into.flush()
            streams = (stdin if isinstance(input, bytes) else input, into or stdout, stderr)
            argv = [*_with_enough_open_files(), find_git(), *map(str, arguments)]
            code = self.launch(argv, self.environment(), self.work_tree or Path("/"), streams)
            if code not in codes:
                stderr.seek(max(0, stderr.tell() - 4 * _PATH_MAX))
                cause = "; ".join(map(_complaint, stderr.read().strip().splitlines()[-3:]))[-2000:]
                cause += f"; {full}" if speaks_of_no_room(cause) and (full := full_tmpdir()) else ""
                raise GitError(f"git {arguments[0]} failed: {cause or f'exit code {code}'}")
            stderr.seek(0)
            if not self.may_omit and (omission := _OMISSION.search(stderr.read())):
                cause = _complaint(omission[0]).removeprefix("warning: ")
                raise GitError(f"git {arguments[0]} would leave files out: {shown(cause.encode())}")
            stdout.seek(0)
            return GitResult(code, stdout.read())

    def environment(self) -> dict[str, str]:
        env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        return self._added_to(env | _ENVIRONMENT, {**_CONFIGURATION, **self.config})

    def _added_to(self, env: dict[str, str], config: Mapping[str, str]) -> dict[str, str]:
        env["GIT_DIR"] = str(self.git_dir)
        if self.work_tree:
            env["GIT_WORK_TREE"] = str(self.work_tree)
        if self.borrowed:
            quoted = (str(path).replace("\\", "\\\\").replace('"', '\\"') for path in self.borrowed)
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = ":".join(f'"{path}"' for path in quoted)
        given = int(env.get("GIT_CONFIG_COUNT") or 0)
        env["GIT_CONFIG_COUNT"] = str(given + len(config))
        for number, (key, value) in enumerate(config.items(), given):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | dict(self.env)

    def id_of(self, name: str) -> str | None:
        """None if nothing has that name."""
        return self.ask("rev-parse", "--quiet", "--verify", name).stdout.decode().strip() or None

    def current_branch(self) -> str | None:
        """Its full name, even before its first commit. None if HEAD is detached."""
        return os.fsdecode(self.ask("symbolic-ref", "--quiet", "HEAD").stdout).removesuffix("\n") or None

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}")

    def reaches(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self.ask("merge-base", "--is-ancestor", ancestor, commit).code == 0

    def any_reaches(self, commits: Collection[str], ancestor: str) -> bool:
        beyond = lines([ancestor, *(f"^{commit}" for commit in commits)])
        return bool(commits) and not self.run("rev-list", "--max-count=1", "--stdin", input=beyond)

    def are_related(self, one: str, other: str) -> bool:
        return self.ask("merge-base", one, other).code == 0

    def present(self, names: Iterable[str]) -> list[str]:
        """The ids of those that are here."""
        if not (asked := lines(names)):
            return []
        found = self.text("cat-file", "--batch-check=%(objectname)", "--buffer", input=asked)
        return [line for line in found.splitlines() if " " not in line]

    def contents(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Of those that are here. For small objects."""
        if not (asked := lines(ids)):
            return {}
        said, found = io.BytesIO(self.run("cat-file", "--batch", "--buffer", input=asked)), {}
        while header := said.readline().split():
            if header[-1] != b"missing":
                found[header[0].decode()] = said.read(int(header[2]) + 1)[:-1]
        return found

    def write_objects(self, kind: Literal["blob", "tag"], bodies: Collection[bytes]) -> list[str]:
        """As one pack, since there may be thousands. Returns their ids."""
        if bodies:
            parts = [b"PACK", (2).to_bytes(4), len(bodies).to_bytes(4), *(_packed(kind, body) for body in bodies)]
            pack = b"".join(parts)
            self.run("index-pack", "--stdin", input=pack + hashlib.sha1(pack, usedforsecurity=False).digest())
        return [object_id(kind, body) for body in bodies]

    def pack(self, wanted: Iterable[str], haves: Iterable[str], into: IO[bytes], shallow: Collection[str] = ()) -> None:
        """Writes, from its start, a pack of all that `wanted` reach and `haves` do not. All must be present here.

        It goes no further back than the `shallow` commits.
        """
        known = list(haves)
        if known:
            # Snapshots do not descend from each other, so git must be told of their trees, and their kept files' too.
            families = self.text("rev-list", "--no-walk", "--parents", "--stdin", input=lines(known)).splitlines()
            for commit, *parents in map(str.split, families):
                known += [f"{it}^{{tree}}" for it in (commit, *(() if commit in shallow else parents[:4]))]
        revisions = lines([*(f"--shallow {it}" for it in shallow), *wanted, *(f"^{have}" for have in known)])
        self.run("pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset", input=revisions, into=into)
        into.seek(0)


def _stream() -> IO[bytes]:
    """In memory where that can be, so that git runs on a full disk, and can say that it is full."""
    with suppress(AttributeError, OSError):
        return io.FileIO(os.memfd_create("git"), "r+")
    return tempfile.TemporaryFile(buffering=0)


def object_id(kind: str, body: bytes) -> str:
    return hashlib.sha1(b"%s %d\0%s" % (kind.encode(), len(body), body), usedforsecurity=False).hexdigest()


def _packed(kind: str, body: bytes) -> bytes:
    """Its type and size, seven bits to a byte, and then its content."""
    header, rest = [_PACKED_TYPES[kind] << 4 | len(body) & 15], len(body) >> 4
    while rest:
        header[-1] |= 128
        header.append(rest & 127)
        rest >>= 7
    return bytes(header) + zlib.compress(body)


def make_bare(path: Path) -> None:
    """Makes a git directory through which no file is ever converted, unless it is there already."""
    if (path / "HEAD").exists():
        return
    for folder in ("objects/pack", "refs", "info"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    (path / "info/attributes").write_text(_NO_CONVERSION)
    (path / "HEAD").write_text("ref: refs/heads/main\n")


def forget_settings(path: Path) -> None:
    """Of a directory from `make_bare`, which has none unless a step planted them."""
    (path / "config").unlink(missing_ok=True)


def names_clash(one: str, other: str) -> bool:
    """To git a ref's name is a path, so none can lie inside another."""
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


def records(output: bytes) -> list[bytes]:
    """Of a command that was given `-z`."""
    return output.split(b"\0")[:-1]


def shown(path: bytes) -> str:
    """A file's name, fit for a message."""
    text = _shortened(path.decode(errors="backslashreplace"))
    return text if text.isprintable() else repr(text)


def _complaint(line: bytes) -> str:
    """Git cuts a line at the length of the longest path, and the cause is at its end."""
    if len(line) == _PATH_MAX - 1:
        line = line.rpartition(b"/")[0] + b"/': " + os.strerror(errno.ENAMETOOLONG).encode()
    return _shortened(line.decode(errors="replace"))


def _shortened(text: str) -> str:
    parts = text.split("/")
    return f"{parts[0]}/.../{parts[-1]}" if len(text) > _LONGEST_SHOWN and len(parts) > 3 else text
