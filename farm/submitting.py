"""From a flow file and a user's arguments to a submission. Nothing is journaled until all of it is good."""

import os
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from rich.filesize import decimal

from farm import limits
from farm.checkouts import working_tree
from farm.checkouts.git import shown
from farm.checkouts.repositories import checked_name, checked_ref
from farm.checkouts.taking import Taken
from farm.checkouts.transfer import PATIENCE
from farm.checkouts.transfer_start import upload
from farm.engine.entries import Attachment
from farm.errors import FarmError
from farm.flows.problems import Problem, printable
from farm.home import home_of
from farm.link import Link
from farm.preflight import prepare
from farm.submission import Submission

_UNTRACKED_LISTED = 20

Tell = Callable[[str], None]


def read_submission(
    path: Path, params: Collection[str], *, key: str | None = None, attachment: Attachment | None = None
) -> tuple[Submission, list[Problem]]:
    """Also returns the warnings. With an attachment the steps will run here, so this host is probed."""
    if params:
        raise FarmError(f"flows take no parameters in this version, so {', '.join(params)} cannot be set")
    if key is not None and not (key.isprintable() and 0 < len(key) <= limits.NAME_CHARACTERS):
        raise FarmError(f"a key is 1 to {limits.NAME_CHARACTERS} printable characters")
    prepared = prepare(path, probe=attachment is not None)
    return Submission(flow=prepared.flow, key=key, attachment=attachment), prepared.warnings


def with_files(
    submission: Submission, link: Link, repo: str | None, ref: str | None, *, warn: Tell, tell: Tell
) -> Submission:
    """Gets the files that the run starts from into the store: a repository's, or else this working tree's."""
    if repo is not None:
        snapshot = _of_repository(submission.id, link, repo, ref, tell)
    elif ref is not None:
        raise FarmError("--ref goes with --repo; without it, the working tree is sent as it is")
    elif all(step.checkout == "none" for step in submission.flow.steps):
        return submission
    elif root := working_tree.find_root(directory := current_directory()):
        if not root.samefile(directory):
            warn(f"Steps start at the top of the repository, {shown(os.fsencode(root))}, unless they set `cwd`.")
        snapshot = _of_working_tree(submission.id, link, root, warn, tell)
    else:
        warn("This is no git repository, so the run's checkout starts empty. `farm run` works on the files here.")
        return submission
    return submission.model_copy(update={"snapshot": snapshot})


def current_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise FarmError("the current directory no longer exists") from None


def _of_repository(run: str, link: Link, name: str, ref: str | None, tell: Tell) -> str:
    wanted = {"run": run, "ref": None if ref is None else checked_ref(ref)}
    start = link.request("POST", f"/repositories/{checked_name(name)}/snapshots", json=wanted, timeout=PATIENCE).json()
    branch = f" ({printable(start['branch'])})" if start["branch"] else ""
    tell(f"Starting from {name} at {start['commit'][:12]}{branch}.")
    return str(start["snapshot"])


def _of_working_tree(run: str, link: Link, root: Path, warn: Tell, tell: Tell) -> str:
    if link.settings.home:
        _require_ignored(home_of(link.settings), root)
    with tempfile.TemporaryDirectory(prefix="farm-submit-") as private:
        taken = working_tree.take(root, Path(private))
        if taken.untracked:
            warn(_listing(taken))
        sent = upload(link, run, taken)
    tell(f"Sent the working tree: {decimal(sent.bytes)}, for {sent.objects:,} git objects that the farm lacked.")
    return taken.id


def _require_ignored(home: Path, root: Path) -> None:
    if home.is_relative_to(root) and working_tree.git_of(root).ask("check-ignore", "--quiet", "--", home).code:
        raise FarmError(
            f"FARM_HOME ({home}) is inside this repository, so the farm's own data and token would be sent; "
            "list it in .gitignore, or move it"
        )


def _listing(taken: Taken) -> str:
    count = len(taken.untracked)
    more = [f"and {count - _UNTRACKED_LISTED:,} more"] if count > _UNTRACKED_LISTED else []
    title = f"Sending {count:,} untracked file{'s' * (count != 1)} too (those that git ignores stay here):"
    return "\n  ".join([title, *map(shown, taken.untracked[:_UNTRACKED_LISTED]), *more])
