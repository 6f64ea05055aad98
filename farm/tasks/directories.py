"""Guards for the directories that are no checkouts: the user's own under `farm run`, and empty ones.

The guards are imported only where they are needed, so that a plain run starts no slower for them.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from farm.attempts import Order
from farm.checkouts.folders import remove_tree
from farm.checkouts.git import Git
from farm.checkouts.taking import ignore_file_of_user
from farm.checkouts.working_tree import find_root
from farm.errors import FarmError
from farm.steps.failures import Failure
from farm.steps.guardian import Watch
from farm.steps.oversight import Oversight, is_guarded
from farm.steps.user import StepUser

if TYPE_CHECKING:
    from farm.guards.post import Post

Encore = Callable[[], AbstractContextManager[Watch]]


class UsersDirectory:
    def __init__(self, path: Path, run: str, home: Path) -> None:
        self.path, self._run, self._home = path, run, home
        self._records = home / "directories" / hashlib.sha256(os.fsencode(path)).hexdigest()[:16] / run
        self._has_records = self._records.exists()
        self._lock = threading.Lock()

    def oversight(self, order: Order, watch: Watch, encore: Encore) -> Oversight:
        """An unguarded writer has one too if lost readers are to be answered for, or its work would count as theirs."""
        with self._lock:
            if not is_guarded(order.step):
                writes = order.step.checkout != "read"
                if not (writes and self._has_records and self._post.has_unsettled_readers):
                    return Oversight()
            post = self._post

        from farm.guards.overseer import Overseer
        from farm.guards.site import Site
        from farm.guards.undoing import Rescue

        try:
            top, ignore_file = self._repository
        except FarmError as error:
            raise Failure(f"cannot guard the files in {self.path}: {error}", retryable=False) from None
        site = Site(self.path, top, post.store, watch, ignore_file, self._home)
        saved = self._home / "saved" / self._run
        return Overseer(order, site, post, encore, rescue=lambda bench: Rescue(saved, bench.note))

    def close(self) -> None:
        if self._has_records and self._post.is_idle:
            remove_tree(self._records.parent)

    @cached_property
    def _post(self) -> "Post":
        from farm.guards.post import Post

        for earlier in set(self._records.parent.glob("*")) - {self._records}:  # a directory holds one live run
            remove_tree(earlier)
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
    from farm.guards.overseer import Overseer
    from farm.guards.post import Post
    from farm.guards.site import Site

    post, root = Post(records, user), directory.resolve()
    return Overseer(order, Site(root, root, post.store, watch), post, encore)
