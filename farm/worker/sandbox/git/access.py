"""Git around one sandboxed program: what is mounted before it, and what is brought back however it ends."""

import json
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from farm.core.directories import is_folder, remove_tree
from farm.core.errors import FarmError
from farm.worker.failures import Failure, LaunchFailure
from farm.worker.sandbox.git.index import may_have_submodules
from farm.worker.sandbox.git.layout import Layout
from farm.worker.sandbox.git.nested import NestedRepositories
from farm.worker.sandbox.git.objects import lend
from farm.worker.sandbox.git.outside import Outside, read
from farm.worker.sandbox.git.private_copy import PrivateCopy
from farm.worker.sandbox.git.search import search
from farm.worker.sandbox.shared import SharedDirectory, shared_directory
from farm.worker.sandbox.view import FileView
from farm.worker.step_user import StepUser, acting_as, give_to_user

# In the records, beside a folder for each program.
_NESTED, _PLACEHOLDERS = "nested.json", "placeholders.json"


class Unseen(NamedTuple):
    """Folders of the host that a sandbox does not show."""

    hidden: Sequence[Path]  # even if they lie in the workspace
    private: Sequence[Path]  # it has its own


@contextmanager
def git_in_sandbox(
    view: FileView, user: StepUser | None, note: Callable[[str], None], unseen: Unseen, *, may_write: bool
) -> Iterator[None]:
    """Spans the program, acting as `user`."""
    shared = shared_directory(view.workspace)
    outside = Outside(shared.top, user, note, shared.saved, view.layers.seen_at)
    if not may_write:
        with shared.lock, _failing_to_start():
            layout = shared.layout or _layout(shared, outside, unseen)[0]
            (folder := view.folder / "git").mkdir()
            _show(view, layout, _copies(layout, folder), may_write=False)
        yield
        return
    with shared.lock:
        if not shared.writers:
            _settle(shared, outside)
        with _failing_to_start():
            folder = _records(shared, view, user) / secrets.token_hex(8)
        shared.writers.add(folder)
    try:
        with shared.lock, _failing_to_start():
            folder.mkdir(mode=0o700)
            layout = shared.layout or _begin(shared, outside, folder.parent, unseen)
            for copy in (copies := _copies(layout, folder)):
                copy.record()
            _show(view, layout, copies, may_write=True)
        yield
    finally:
        with shared.lock:
            shared.writers.remove(folder)
            _settle(shared, outside, folder)


def recover(shared: SharedDirectory, user: StepUser | None, note: Callable[[str], None]) -> None:
    with shared.lock, acting_as(user):
        if not shared.writers:
            _settle(shared, Outside(shared.top, user, note, shared.saved))


def _records(shared: SharedDirectory, view: FileView, user: StepUser | None) -> Path:
    records = shared.records = shared.records or view.folder.with_name(f"git-{secrets.token_hex(8)}")
    if not records.exists():
        with acting_as(None):
            records.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            records.mkdir(mode=0o700)
            give_to_user(records, user)
    return records


def _layout(shared: SharedDirectory, outside: Outside, unseen: Unseen) -> tuple[Layout, NestedRepositories]:
    top = shared.top
    own = (top / ".git",) if (top / ".git/HEAD").exists() else ()
    root = shared.repository_top() if shared.repository_top and not own else top
    if any(Path(os.path.realpath(it)).is_relative_to(root) for it in unseen.private):
        root = top  # such as a home that is a repository of settings
    hidden = tuple(it for it in map(Path, map(os.path.realpath, unseen.hidden)) if top in it.parents)
    layout = Layout.of(outside, root, found := search(top, (*hidden, *own)))
    return layout, NestedRepositories.record(top, found, tuple(layout.repositories), hidden)


def _begin(shared: SharedDirectory, outside: Outside, records: Path, unseen: Unseen) -> Layout:
    """While no program can write, what is found there can be trusted. So those that join later go by it too."""
    layout, nested = _layout(shared, outside, unseen)
    _write(records / _NESTED, nested.as_json())
    if layout.absent:
        _write(records / _PLACEHOLDERS, json.dumps(list(map(str, layout.absent))))
    for path, is_a_folder in sorted(layout.absent.items()):  # a mount needs something to cover
        if is_a_folder:
            path.mkdir(exist_ok=True)
        else:
            path.touch()
    shared.layout = layout
    return layout


def _write(path: Path, text: str) -> None:
    (draft := path.with_suffix(".draft")).write_text(text)
    draft.replace(path)


def _copies(layout: Layout, folder: Path) -> list[PrivateCopy]:
    return [
        PrivateCopy.make(common, tuple(prefixes), folder / str(number))
        for number, (common, prefixes) in enumerate(layout.repositories.items())
        if prefixes and common.exists()
    ]


def _show(view: FileView, layout: Layout, copies: list[PrivateCopy], *, may_write: bool) -> None:
    if not view.shows(layout.root):
        view.show(layout.root)
    mounts: dict[Path, tuple[Literal["read", "write", "layer"], Path | None]] = {}
    if may_write:
        mounts |= dict.fromkeys(layout.read_only, ("read", None))
        mounts |= dict.fromkeys(layout.layers, ("layer", None))
    mounts |= {copy.common: ("write" if may_write else "read", copy.place) for copy in copies}
    for path in sorted(mounts):  # outermost first, so that nothing that one of them covers is shown again
        view.hold_in_place(path)
        view.show(path, *mounts[path])
    for copy in copies:
        lend(view, copy.common)


def _settle(shared: SharedDirectory, outside: Outside, ended: Path | None = None) -> None:
    """Brings back what the program in `ended` did. After the last one, all that is left in the records is settled."""
    if not (records := ended.parent if ended else shared.records) or not records.exists():
        return
    try:
        if shared.writers:
            assert ended
            _bring_back(outside, ended, alone=False)
            return
        shared.layout = None
        if nested := read(records / _NESTED):  # first, since the index may lead git into one
            NestedRepositories.from_json(nested).make_harmless(outside)
            (records / _NESTED).unlink()
        for folder in sorted(filter(is_folder, records.iterdir()), key=lambda it: it.stat().st_mtime_ns):
            if is_folder(shared.top):
                _bring_back(outside, folder, alone=True)
        for path in sorted(map(Path, json.loads(read(records / _PLACEHOLDERS) or b"[]")), reverse=True):
            with suppress(OSError):
                if is_folder(path):
                    path.rmdir()
                elif read(path) == b"":
                    path.unlink()
        with acting_as(None):
            remove_tree(records)
    except (FarmError, OSError) as error:
        remedy = f"the next attempt here tries again, unless you delete {records} to give that work up"
        raise Failure(f"cannot bring git's data back from the sandbox: {error}; {remedy}") from None


def _bring_back(outside: Outside, folder: Path, *, alone: bool) -> None:
    copies = [(copy, copy.read()) for copy in PrivateCopy.recorded_in(folder)]
    changed = ({name: data for name, data in after.items() if data != it.before.get(name)} for it, after in copies)
    if not alone and any(map(may_have_submodules, changed)):
        return  # another program may be writing in one, so this waits for the last to end
    for copy, after in copies:
        copy.bring_back(outside, after)
        copy.place.with_suffix(".before").unlink()
    remove_tree(folder)


@contextmanager
def _failing_to_start() -> Iterator[None]:
    try:
        yield
    except (FarmError, OSError) as error:
        raise LaunchFailure(f"could not be started: git's files cannot be given to its sandbox: {error}") from None
