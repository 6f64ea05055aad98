"""Gets a run's first snapshot into the store, from a repository or a working tree, and tells the user what it holds.

`opens` is what the flow's step opens with those files on the forge, if it publishes them.
"""

import os
import re
import socket
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.filesize import decimal

from farm.client.api import Api
from farm.client.http import ApiRefused
from farm.core import limits
from farm.core.directories import temporary_folder
from farm.core.errors import FarmError
from farm.core.home import home_of
from farm.core.ids import id_from
from farm.core.text import counted, printable
from farm.git import snapshot, working_tree
from farm.git.command import lines, records, shown
from farm.git.snapshot import Snapshot
from farm.git.take_snapshot import LocalSnapshot

_HISTORY_SAMPLED = 10_000
_MOST_ASKED = 5 * limits.OBJECTS_ASKED  # past this, the farm has hardly any of them
_ASKED_ID_BYTES = 43  # in a JSON list
_NOT_WHOLE = 422
_PATHS_LISTED = 20
_REMOTE = re.compile(r"(?:(\w+)://)?(?:[^/]*@)?(\[[^\]]+\]|[^/:]+)(?(1)(?::(\d+))?/|:)(.*)")

Tell = Callable[[str], None]


def from_repository(run: str, api: Api, name: str, ref: str | None, tell: Tell) -> str:
    start = api.start_from(run, name, ref)
    branch = f" ({printable(start.branch)})" if start.branch else ""
    tell(f"Starting from {name} at {start.commit[:12]}{branch}.")
    return start.snapshot


def from_working_tree(
    run: str, api: Api, directory: Path, warn: Tell, tell: Tell, *, opens: str | None = None
) -> str | None:
    if not (root := working_tree.find_root(directory)):
        warn("This is no git repository, so the run's checkout starts empty. `farm run` works on the files here.")
        return None
    if not root.samefile(directory):
        warn(f"Steps start at the top of the repository, {shown(os.fsencode(root))}, unless they set `cwd`.")
    if api.settings.home:
        _require_ignored(home_of(api.settings), root)
    with temporary_folder("farm-submit-") as private:
        taken = working_tree.take(root, private)
        if opens:
            left, taken = taken.untracked, _only_committed(root, taken, opens)
            if left:
                warn(_listing(f"The flow opens a {opens}, so these untracked files stay here:", left))
            if count := _count_unpushed(root):
                warn(f"The {opens} will also publish your {counted(count, 'unpushed commit')}.")
        nested = tuple(path + b"/" for path in taken.nested)
        if untracked := [path for path in taken.untracked if not path.startswith(nested)]:
            title = f"Sending {counted(len(untracked), 'untracked file')} too"
            warn(_listing(f"{title} (those that git ignores stay here):", untracked))
        if nested:
            warn(_listing("Sending the files of these repositories as ordinary ones, without their history:", nested))
        sent = Upload(api, run, taken).send()
    tell(f"Sent the working tree: {decimal(sent.bytes)}, for {sent.objects:,} git objects that the farm lacked.")
    return taken.id


def _require_ignored(home: Path, root: Path) -> None:
    if home.is_relative_to(root) and working_tree.git_of(root).ask("check-ignore", "--quiet", "--", home).code:
        raise FarmError(
            f"FARM_HOME ({home}) is inside this repository, so the farm's own data and token would be sent; "
            "list it in .gitignore, or move it"
        )


def _listing(title: str, paths: Sequence[bytes]) -> str:
    more = [f"and {len(paths) - _PATHS_LISTED:,} more"] if len(paths) > _PATHS_LISTED else []
    return "\n  ".join([title, *map(shown, paths[:_PATHS_LISTED]), *more])


def repository_of(api: Api, directory: Path, opens: str) -> str:
    """Which added repository the working tree is of. Its URL is not repeated, since that may hold a password."""
    added = {it.name: it.url for it in api.repositories()}
    root, why = working_tree.find_root(directory), f"the flow opens a {opens}"
    if root is None:
        raise FarmError(f"{why}, and this is no git repository; submit it from one, or with --repo NAME")
    names = [name for name, url in added.items() if is_clone_of(root, url)]
    if not names:
        raise FarmError(
            f"{why}, and neither this working tree nor its origin is an added repository; "
            'add it with `farm repo add NAME "$(git remote get-url origin)"`, or submit with --repo NAME'
        )
    if len(names) > 1:
        raise FarmError(f"{why}, and this repository was added as {' and '.join(names)}; choose with --repo NAME")
    return names[0]


def project_of(directory: Path) -> str:
    """A name that all clones of one origin share. It is a hash, since the URL may hold a password."""
    root = working_tree.find_root(directory)
    remote = _REMOTE.fullmatch(_origin_of(root).removeprefix("file://")) if root else None
    return id_from(ascii(_place_of(remote))) if remote else project_at(root or directory)


def project_at(root: Path) -> str:
    """Its name while it has no origin on a host."""
    return id_from(ascii((socket.gethostname(), str(root))))


def is_clone_of(root: Path, url: str) -> bool:
    return any(it and is_same_repository(it, url, root) for it in (str(root), _origin_of(root)))


def _origin_of(root: Path) -> str:
    return os.fsdecode(working_tree.git_of(root).ask("remote", "get-url", "origin", codes=(0, 2, 128)).stdout).strip()


def _place_of(remote: re.Match[str]) -> tuple[str, str]:
    return remote[2].lower(), remote[4].strip("/").removesuffix(".git").lower()


def is_same_repository(one: str, other: str, root: Path) -> bool:
    """A host serves the same one over ssh and HTTP, on different ports."""
    first, second = (_REMOTE.fullmatch(it.removeprefix("file://")) for it in (one, other))
    if not (first and second):
        paths = {os.path.realpath(root / it.removeprefix("file://")).removesuffix("/.git") for it in (one, other)}
        return not (first or second) and len(paths) == 1
    return _place_of(first) == _place_of(second) and (first[1] != second[1] or first[3] == second[3])


def _only_committed(root: Path, taken: LocalSnapshot, opens: str) -> LocalSnapshot:
    """What gates judge must be what is published, and that must be nothing that its owner has not committed."""
    git, state, why = working_tree.git_of(root), taken.state, f"the flow opens a {opens}"
    if not state.head:
        raise FarmError(f"{why}, and this repository has no commit to begin one from; commit, or submit with --repo")
    if changed := records(git.run("status", "--porcelain", "-z", "--untracked-files=no")):
        raise FarmError(
            f"{why}, which would publish your uncommitted changes, such as those to {shown(changed[0][3:])}; "
            "commit them, or set them aside with `git stash`"
        )
    if path := git.first_submodule(state.head):
        raise FarmError(f"{why}, which farm cannot do in a repository with a submodule, such as {shown(path)}")
    tree = git.tree_of(state.head)
    state = Snapshot(tree=tree, repository=True, head=state.head, branch=state.branch, excludes=state.excludes)
    return replace(taken, id=snapshot.write(taken.git, state), state=state, untracked=(), nested=())


def _count_unpushed(root: Path) -> int:
    """To `origin`, without which there is no telling."""
    git = working_tree.git_of(root)
    if "origin" not in git.text("remote").split():
        return 0
    return int(git.text("rev-list", "--count", "HEAD", "--not", "--remotes=origin"))


@dataclass
class Sent:
    objects: int = 0
    bytes: int = 0  # of packs and of questions alike


class Upload:
    """Sends a snapshot, less the objects that the farm has."""

    def __init__(self, api: Api, run: str, taken: LocalSnapshot) -> None:
        self._api, self._run, self._git, self._snapshot = api, run, taken.git, taken.id
        self._sent = Sent()

    def send(self) -> Sent:
        try:
            self._put(self._lacking())
        except ApiRefused as refusal:
            if refusal.status != _NOT_WHOLE:
                raise
            # The farm had an object without all that it reaches, or has pruned one since it was asked.
            self._put(self._walk([], "--objects"))
        return self._sent

    def _lacking(self) -> list[bytes]:
        """It asks of commits, then folders, then the rest, since each answer spares many questions."""
        history = self._walk([], f"--max-count={_HISTORY_SAMPLED}")
        known = self._known([commit for age, commit in enumerate(history) if age < 8 or age.bit_count() == 1])
        edges = self._walk(known, "--objects-edge", "--filter=blob:none", "--max-count=1")
        known |= self._known([line for line in edges if b" " in line])
        listed = self._walk(known, "--objects-edge")
        known = self._known([line for line in listed if not line.startswith(b"-")][:_MOST_ASKED])
        return [line for line in listed if line[:40].decode() not in known]

    def _walk(self, known: Iterable[str], *options: str) -> list[bytes]:
        """Lines of an id and perhaps a path. One that starts with a dash is a commit to make deltas against."""
        revisions = lines([self._snapshot, *(f"^{it}" for it in known)])
        return self._git.run("rev-list", *options, "--stdin", input=revisions).split(b"\n")[:-1]

    def _known(self, listed: Sequence[bytes]) -> set[str]:
        known = set()
        for start in range(0, len(listed), limits.OBJECTS_ASKED):
            ids = [line[:40].decode() for line in listed[start : start + limits.OBJECTS_ASKED]]
            known.update(self._api.known_objects(ids))
            self._sent.bytes += _ASKED_ID_BYTES * len(ids)
        return known

    def _put(self, listed: Sequence[bytes]) -> None:
        with tempfile.TemporaryFile() as pack:
            wanted = b"".join(line + b"\n" for line in listed)
            self._git.run("pack-objects", "--stdout", "--quiet", "--delta-base-offset", input=wanted, into=pack)
            self._api.push_start(self._run, self._snapshot, pack)
            self._sent.bytes += pack.seek(0, os.SEEK_END)
        self._sent.objects += sum(not line.startswith(b"-") for line in listed)
