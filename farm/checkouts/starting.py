"""Gets a run's first snapshot into the store, and tells the user what it holds."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.filesize import decimal

from farm.checkouts import proposing_tree, working_tree
from farm.checkouts.git import shown
from farm.checkouts.repositories import checked_name, checked_ref
from farm.checkouts.transfer import PATIENCE
from farm.checkouts.transfer_start import upload
from farm.errors import FarmError
from farm.flows.problems import printable
from farm.home import home_of
from farm.link import Link
from farm.trees import temporary_folder
from farm.wording import counted

_PATHS_LISTED = 20

Tell = Callable[[str], None]


def from_repository(run: str, link: Link, name: str, ref: str | None, tell: Tell) -> str:
    wanted = {"run": run, "ref": None if ref is None else checked_ref(ref)}
    start = link.request("POST", f"/repositories/{checked_name(name)}/snapshots", json=wanted, timeout=PATIENCE).json()
    branch = f" ({printable(start['branch'])})" if start["branch"] else ""
    tell(f"Starting from {name} at {start['commit'][:12]}{branch}.")
    return str(start["snapshot"])


def repository_of(link: Link, directory: Path) -> str:
    added = {it["name"]: it["url"] for it in link.request("GET", "/repositories").json()}
    return proposing_tree.repository_of(working_tree.find_root(directory), added)


def from_working_tree(
    run: str, link: Link, directory: Path, warn: Tell, tell: Tell, *, to_publish: bool = False
) -> str | None:
    if not (root := working_tree.find_root(directory)):
        warn("This is no git repository, so the run's checkout starts empty. `farm run` works on the files here.")
        return None
    if not root.samefile(directory):
        warn(f"Steps start at the top of the repository, {shown(os.fsencode(root))}, unless they set `cwd`.")
    if link.settings.home:
        _require_ignored(home_of(link.settings), root)
    with temporary_folder("farm-submit-") as private:
        taken = working_tree.take(root, private)
        if to_publish:
            left, taken = taken.untracked, proposing_tree.only_committed(root, taken)
            if left:
                warn(_listing("The flow opens a pull request, so these untracked files stay here:", left))
            if count := proposing_tree.count_unpushed(root):
                warn(f"The pull request will also publish your {counted(count, 'unpushed commit')}.")
        nested = tuple(path + b"/" for path in taken.nested)
        if untracked := [path for path in taken.untracked if not path.startswith(nested)]:
            title = f"Sending {counted(len(untracked), 'untracked file')} too"
            warn(_listing(f"{title} (those that git ignores stay here):", untracked))
        if nested:
            warn(_listing("Sending the files of these repositories as ordinary ones, without their history:", nested))
        sent = upload(link, run, taken)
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
