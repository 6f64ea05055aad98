"""Guards for the directories that are no checkouts: the user's own under `farm run`, and empty ones.

The guards are imported only where they are needed, so that a plain run starts no slower for them.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from farm.attempts import Order
from farm.checkouts.git import Git
from farm.checkouts.taking import ignore_file_of_user
from farm.checkouts.working_tree import find_root
from farm.errors import FarmError
from farm.home import saved_in
from farm.steps.failures import Failure
from farm.steps.guardian import Watch
from farm.steps.oversight import Oversight, duties_for
from farm.steps.user import StepUser
from farm.steps.workbench import Workbench
from farm.trees import remove_tree

if TYPE_CHECKING:
    from farm.guards.post import Post

Encore = Callable[[], AbstractContextManager[Watch]]


class UsersDirectory:
    def __init__(self, path: Path, run: str, home: Path, command: int | None = None) -> None:
        """`command` is the process id of `farm run` itself."""
        self.path, self._run, self._home, self._command = path, run, home, command
        self._records = home / "directories" / hashlib.sha256(os.fsencode(path)).hexdigest()[:16] / run
        self._has_records = self._records.exists()
        self._lock = threading.Lock()

    def oversight(self, order: Order, watch: Watch, encore: Encore) -> Oversight:
        """An unguarded writer has one too while lost attempts are unanswered for, or its work would pass as theirs."""
        with self._lock:
            if not duties_for(order.step):
                owed = any(self._records.parent.glob("*/unsettled-*.json")) if order.step.checkout != "read" else False
                if not owed:
                    return Oversight()
            post = self._post

        from farm.guards.keeper import Keeper
        from farm.guards.overseer import Overseer
        from farm.guards.post import Post
        from farm.guards.salvage import salvage
        from farm.guards.site import Site
        from farm.guards.undoing import Rescue

        try:
            top, ignore_file = self._repository
        except FarmError as error:
            raise Failure(f"cannot guard the files in {self.path}: {error}", retryable=False) from None
        site = Site(self.path, top, post.store, watch, ignore_file, self._home, self._printed_to)
        saved = saved_in(self._home)

        def clear_earlier_runs(bench: Workbench) -> None:
            for earlier in set(self._records.parent.glob("*")) - {self._records}:  # a directory holds one live run
                salvage(site, Post(earlier), saved / earlier.name, bench.note)

        keeper = Keeper(order.step.id, site, post, lambda bench: Rescue(saved / self._run, bench.note))
        return Overseer(order, keeper, encore, prelude=clear_earlier_runs)

    def close(self) -> None:
        if self._has_records and self._post.is_idle:
            remove_tree(self._records)
            with suppress(OSError):
                self._records.parent.rmdir()

    @cached_property
    def _printed_to(self) -> tuple[str, ...]:
        """The files here that are the command's stdout and stderr, such as `nohup.out`."""
        import psutil

        with suppress(psutil.Error):
            opened = psutil.Process(self._command).open_files() if self._command else []
            paths = {Path(it.path) for it in opened if it.fd in (1, 2)}
            return tuple(sorted(str(it.relative_to(self.path)) for it in paths if it.is_relative_to(self.path)))
        return ()

    @cached_property
    def _post(self) -> "Post":
        from farm.guards.post import Post

        self._records.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._has_records = True
        return Post(self._records)

    @cached_property
    def _repository(self) -> tuple[Path, str]:
        """Its top and the user's ignore file, found once. A folder that it ignores whole is no part of it."""
        top = find_root(self.path) or self.path
        ignore_file = ignore_file_of_user(self.path)
        if top != self.path and self.path.is_relative_to(top):
            git = Git(top / ".git", top, config={"core.excludesFile": ignore_file})
            if git.ask("check-ignore", "--quiet", "--", self.path).code:
                return top, ignore_file
        return self.path, ignore_file


def oversight_of_empty(
    order: Order, directory: Path, records: Path, user: StepUser | None, watch: Watch, encore: Encore
) -> Oversight:
    from farm.guards.keeper import Keeper
    from farm.guards.overseer import Overseer
    from farm.guards.post import Post
    from farm.guards.site import Site

    post = Post(records, user)
    return Overseer(order, Keeper(order.step.id, Site(directory, directory, post.store, watch), post), encore)
