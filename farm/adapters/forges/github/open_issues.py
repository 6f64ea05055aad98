"""The open issues of a repository on GitHub. A page of them is read whole, and of more only what has changed."""

import threading
import time
from datetime import datetime, timedelta

from farm.adapters.forges.github.api import PAGE_SIZE, GitHubApi
from farm.adapters.forges.issues import ISSUES, Issue

_OPEN = "state=open&sort=created&direction=asc"
_CHANGED = "state=all&sort=updated&direction=desc"
_OVERLAP = timedelta(minutes=2)  # a change may be listed late
_WHOLE_SECONDS = 3600  # deleting an issue or a label shows as no change


class OpenIssues:
    """For any thread."""

    def __init__(self, api: GitHubApi) -> None:
        self._api, self._lock = api, threading.Lock()
        self._known: dict[int, Issue] = {}
        self._reached: datetime | None = None  # by GitHub's clock
        self._whole_until = 0.0

    def all(self) -> list[Issue]:
        """With the open pull requests."""
        with self._lock:
            if time.monotonic() < self._whole_until:
                self._catch_up()
            elif (few := self._few()) is not None:
                self._known = {}
                return few
            else:
                self._read_whole()
            return [self._known[number] for number in sorted(self._known)]

    def is_gone(self, issue: Issue) -> bool:
        """One that is only remembered may have been deleted or moved since."""
        if issue.number not in self._known:
            return False
        if self._api.get(f"/issues/{issue.number}", expecting=(301, 404, 410)).status == 200:
            return False
        with self._lock:
            self._known.pop(issue.number, None)
        return True

    def _few(self) -> list[Issue] | None:
        found: list[Issue] = []
        for page in self._api.pages("/issues", _OPEN):
            found += page.read(ISSUES)
            if len(found) >= PAGE_SIZE:
                return None
        return found

    def _read_whole(self) -> None:
        """Pages go by position, so an issue that closes meanwhile hides another. A second reading finds that."""
        newest = next(self._api.pages("/issues", _CHANGED)).read(ISSUES)
        self._known, self._reached = {}, max((it.updated_at for it in newest), default=None)
        for _ in range(2):
            before = self._reached
            for page in self._api.pages("/issues", _OPEN, keep=False):
                self._known |= {it.number: it for it in page.read(ISSUES)}
            if not any(it.state != "open" and before and it.updated_at >= before for it in self._catch_up()):
                break
        self._whole_until = time.monotonic() + _WHOLE_SECONDS

    def _catch_up(self) -> list[Issue]:
        """The latest change comes first, so one that is made meanwhile only moves others to a page yet to be read."""
        changed: list[Issue] = []
        for page in self._api.pages("/issues", _CHANGED):
            changed += page.read(ISSUES)
            if not changed or not self._reached or changed[-1].updated_at < self._reached - _OVERLAP:
                break
        for issue in changed:
            if issue.state == "open":
                self._known[issue.number] = issue
            else:
                self._known.pop(issue.number, None)
        self._reached = max((it.updated_at for it in changed), default=self._reached)
        return changed
