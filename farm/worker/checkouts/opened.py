"""The folder in which a person works on a step's files, with `farm shell` or `farm open`.

It is a checkout like a worker's, but for one thing: farm never deletes what the person may have put there.
"""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from farm.core.directories import move_tree, remove_tree
from farm.core.errors import FarmError
from farm.core.text import printable
from farm.worker.checkouts.checkout import Checkout
from farm.worker.checkouts.pool import CheckoutPool
from farm.worker.failures import Failure
from farm.worker.step_user import make_git_directory, make_traversable

logger = logging.getLogger(__name__)


class OpenedCheckout(Checkout):
    """While it is made anew, the person's folder waits among its records, and comes back unless that succeeds."""

    is_a_persons = True

    def __init__(self, directory: Path) -> None:
        self.root = directory.with_name(f".{directory.name}")  # all that a worker keeps in its own directory
        super().__init__(directory, self.root / "records", None)
        self.scratch, self._waiting, self._half_made = (self.root / it for it in ("scratch", "waiting", "half-made"))

    @contextmanager
    def held(self) -> Iterator[None]:
        """By one command at a time."""
        for folder in (self.root.parents[1], self.root.parent, self.root):
            folder.mkdir(mode=0o700, exist_ok=True)
        try:
            lock = FileLock(self.root / "lock", mode=0o600).acquire(blocking=False)
        except Timeout:
            raise FarmError(printable(f"a `farm shell` is open in {self.directory}; leave it first")) from None
        with lock:
            self._clear_up()  # after a command that was killed
            self._recover_git()
            self.scratch.mkdir()
            try:
                yield
            finally:
                self._clear_up()

    def adopt(self) -> None:
        """So that a snapshot can be taken of a folder that no attempt has made."""
        if not self.git_dir.is_dir():
            make_traversable(self._records)
            make_git_directory(self.git_dir, None)
        self.remove_git_locks()

    def remove(self) -> None:
        if self.directory.exists() and not self._half_made.exists():
            move_tree(self.directory, self._waiting)
        self._half_made.touch()
        super().remove()

    def hand_over(self) -> Path | None:
        """It is the person's from now on. Returns where their earlier folder is, if this one has replaced it."""
        self._half_made.unlink(missing_ok=True)
        if not self._waiting.exists():
            return None
        places = (self.directory.with_name(f"{self.directory.name}.before-{n}") for n in itertools.count(1))
        return move_tree(self._waiting, next(it for it in places if not it.exists()))

    def _recover_git(self) -> None:
        try:
            self.shared.recover(None, logger.warning)
        except Failure as failure:
            raise FarmError(printable(f"cannot use {self.directory}: {failure}")) from None

    def _clear_up(self) -> None:
        if self._half_made.exists() or self._waiting.exists():
            super().remove()
            self._half_made.unlink(missing_ok=True)
        if self._waiting.exists():
            move_tree(self._waiting, self.directory)
        remove_tree(self.scratch)


class OpenedPool(CheckoutPool):
    """Of that one checkout, which the caller holds."""

    def __init__(self, checkout: OpenedCheckout) -> None:
        self._checkout = checkout
        super().__init__(checkout.root, None)

    def set_aside(self, checkout: Checkout, name: str) -> Path:
        """Files that cannot be saved are safe where they are, and the person can mend them there."""
        return checkout.directory

    def _checkout_of(self, run: str) -> Checkout:
        return self._checkout
