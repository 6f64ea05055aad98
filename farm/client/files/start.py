"""Gets a run's first snapshot into the store, from a repository or a working tree, and tells the user what it holds.

`opens` is what the flow's step opens with those files on the forge, if it publishes them.
"""

import os
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rich.filesize import decimal

from farm.client.api import Api
from farm.client.files.upload import send_working_tree
from farm.core.errors import FarmError
from farm.core.home import home_of
from farm.core.ids import id_from
from farm.core.text import counted, printable
from farm.git import snapshot, working_tree
from farm.git.cloned_files import as_cloned
from farm.git.command import records, shown
from farm.git.take_snapshot import LocalSnapshot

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

    def take(private: Path) -> LocalSnapshot:
        taken = working_tree.take(root, private)
        return _only_committed(root, taken, opens) if opens else taken

    sent = send_working_tree(api, run, root, take, lambda taken: _announce(root, taken, warn, opens), warn)
    lacked = f"{decimal(sent.bytes)}, for {sent.objects:,} git objects that the farm lacked"
    tell(f"Sent the working tree: {lacked if sent.objects else 'the farm had all of its files already'}.")
    return sent.snapshot


def _announce(root: Path, taken: LocalSnapshot, warn: Tell, opens: str | None) -> None:
    if opens:
        if taken.untracked:
            warn(_listing(f"The flow opens a {opens}, so these untracked files stay here:", taken.untracked))
        if count := _count_unpushed(root):
            warn(f"The {opens} will also publish your {counted(count, 'unpushed commit')}.")
        return
    nested = tuple(path + b"/" for path in taken.nested)
    if untracked := [path for path in taken.untracked if not path.startswith(nested)]:
        title = f"Sending {counted(len(untracked), 'untracked file')} too"
        warn(_listing(f"{title} (those that git ignores stay here):", untracked))
    if nested:
        warn(_listing("Sending the files of these repositories as ordinary ones, without their history:", nested))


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
    files = as_cloned(taken.git, state.head, [state], None)
    state = replace(state, tree=files.tree, submodules=files.submodules, staged=None, config={})
    return replace(taken, id=snapshot.write(taken.git, state), state=state)


def _count_unpushed(root: Path) -> int:
    """To `origin`, without which there is no telling."""
    git = working_tree.git_of(root)
    if "origin" not in git.text("remote").split():
        return 0
    return int(git.text("rev-list", "--count", "HEAD", "--not", "--remotes=origin"))
