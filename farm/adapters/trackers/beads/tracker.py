"""Beads, through its command `bd`."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from farm.adapters.trackers.tracker import (
    BEADS_STATUSES,
    USUAL_STATUSES,
    Comment,
    NoTransition,
    Refused,
    Tracker,
    TrackerError,
    find_ignoring_case,
    is_claimed,
    sanitized,
    unknown_status,
)
from farm.core import limits
from farm.core.fence import require_lead
from farm.core.model.record import Record
from farm.core.model.ticket import Ticket
from farm.core.text import printable, quoted, shortened

R = TypeVar("R", bound=Record)

_KEY = re.compile(r"\w[\w.-]{0,255}")
_GONE = re.compile(r"no issues? found|issue (\S+ )?not found", re.IGNORECASE)
_TOO_BIG = re.compile(r"too (large|long)|characters or less", re.IGNORECASE)
_CANNOT_CLOSE = re.compile(r"cannot close", re.IGNORECASE)
_LOCKED = re.compile(r"locked by another|holds the exclusive lock|lock busy", re.IGNORECASE)
_CAUSE_CHARACTERS = 300
_RETRY_SECONDS = 0.1
# A store takes one writer. By directory, since a tracker whose settings change is made anew.
_TURNS: dict[str, threading.Lock] = {}


class _Issue(Record):
    id: str
    title: str = ""
    description: str = ""
    status: str = USUAL_STATUSES.open
    issue_type: str = "task"
    labels: list[str] | None = None
    assignee: str = ""
    created_at: str = ""


class _Comment(Record):
    author: str = ""
    text: str


class BeadsTracker(Tracker):
    statuses = USUAL_STATUSES
    has_mailboxes = True

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._turn = _TURNS.setdefault(directory, threading.Lock())

    def check_access(self) -> None:
        self._bd(_Issue, "list", "--flat", "--limit=1")
        if not os.access(self._directory, os.W_OK):
            raise Refused(f"the coordinator's user may not write to {self._directory}")

    def objections(self, statuses: Collection[str], assignees: Collection[str]) -> list[str]:
        return [
            unknown_status(status, BEADS_STATUSES)
            for status in statuses
            if not find_ignoring_case(status, BEADS_STATUSES)
        ]

    def candidates(self, wanted: Callable[[Ticket], bool] = lambda _: True) -> list[Ticket]:
        # Not every release of `ready` tells labels and parents, so it only says which are ready.
        ready = {issue.id for issue in self._bd(_Issue, "ready", "--limit=0")}
        tickets = map(_ticket, _oldest_first(self._bd(_Issue, "list", "--flat", "--no-parent", "--limit=0")))
        return [it for it in tickets if is_claimed(it.labels) or (it.key in ready and wanted(it))]

    def ticket(self, key: str) -> Ticket:
        for issue in self._bd(_Issue, "show", key=key):
            if issue.id == key:  # `bd` takes a part of an id for the whole
                return _ticket(issue)
        raise _no_ticket(key)

    def mailboxes(self, key: str) -> dict[str, str]:
        children = self._bd(_Issue, "list", "--flat", "--all", "--limit=0", f"--parent={_checked(key)}")
        return {child.title: child.id for child in reversed(_oldest_first(children)) if child.id != key}

    def add_mailbox(self, key: str, title: str, description: str, label: str) -> str:
        flags = (f"--title={title}", "--type=task", f"--parent={_checked(key)}", f"--labels={_item(label)}")
        with _in_a_file(description) as file:
            return self._bd(_Issue, "create", *flags, "--no-inherit-labels", f"--body-file={file}", writes=True)[0].id

    def set_description(self, key: str, description: str) -> None:
        with _in_a_file(description) as file:
            self._update(key, f"--body-file={file}", "--allow-empty-description")

    def set_status(self, key: str, status: str) -> None:
        if not (known := find_ignoring_case(status, BEADS_STATUSES)):
            raise NoTransition(unknown_status(status, BEADS_STATUSES))
        if known != USUAL_STATUSES.done:
            self._update(key, f"--status={known}")
        elif self.ticket(key).status != known:
            self._bd(_Issue, "close", key=key, writes=True)

    def assign(self, key: str, assignee: str) -> None:
        self._update(key, f"--assignee={assignee}")

    def label(self, key: str, add: Collection[str], remove: Collection[str]) -> None:
        if flags := [*(f"--add-label={_item(it)}" for it in add), *(f"--remove-label={_item(it)}" for it in remove)]:
            self._update(key, *flags)

    def comments(self, key: str) -> list[Comment]:
        return [Comment(it.author, sanitized(it.text)) for it in self._bd(_Comment, "comments", key=key)]

    def comment(self, key: str, text: str) -> None:
        with _in_a_file(text) as file:
            flags = (f"--file={file}", f"--author={self.current_user()}")
            self._bd(_Comment, "comments", "add", *flags, key=key, writes=True)

    def current_user(self) -> str:
        return os.environ.get("BEADS_ACTOR") or "farm"

    def agent_env(self) -> dict[str, str]:
        # The two others would send `bd` to another store.
        return {"BEADS_DIR": self._directory, "BEADS_DB": "", "BD_DB": ""}

    def _update(self, key: str, *flags: str) -> None:
        self._bd(_Issue, "update", *flags, key=key, writes=True)

    def _bd(self, shape: type[R], *words: str, key: str | None = None, writes: bool = False) -> list[R]:
        """Each value is joined to its flag, and the key follows `--`, so no text can pass for a flag."""
        arguments = [*map(sanitized, words), "--json", *(() if key is None else ("--", _checked(key)))]
        until = time.monotonic() + limits.TRACKER_SECONDS
        code, output, complaint = self._run(arguments)
        # Farm's other process, an agent or a person has the store, and some releases do not wait for it.
        while code and _LOCKED.search(complaint or output) and time.monotonic() < until:
            time.sleep(_RETRY_SECONDS)
            code, output, complaint = self._run(arguments)
        if code:
            raise _error(words[0], complaint or output or f"exit code {code}")
        try:
            found = [shape.model_validate(item) for item in _items(json.loads(output))]
        except (ValueError, RecursionError):
            raise _error(words[0], complaint or "its output is not the JSON that farm knows") from None
        if writes and not found:  # it can complain of an id, and still exit with 0
            raise _error(words[0], complaint or "it changed nothing")
        return found

    def _run(self, arguments: list[str]) -> tuple[int, str, str]:
        env = {name: value for name, value in os.environ.items() if not name.upper().startswith("FARM_")}
        env |= self.agent_env() | {"BEADS_ACTOR": self.current_user()}
        if not self._turn.acquire(timeout=2 * limits.TRACKER_SECONDS):
            raise TrackerError("`bd` is busy with farm's other commands")
        try:
            require_lead()
            # Files, since a database server that `bd` starts would hold a pipe open.
            with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
                code = subprocess.call(
                    ["bd", *arguments],
                    env=env,
                    cwd=Path(self._directory).parent,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    timeout=limits.TRACKER_SECONDS,
                    start_new_session=True,
                )
                if stdout.tell() > limits.TRACKER_REPLY_BYTES:
                    raise TrackerError(f"`bd` printed over the limit of {limits.TRACKER_REPLY_BYTES // limits.MIB} MiB")
                stdout.seek(0)
                stderr.seek(0)
                output, complaint = stdout.read(), stderr.read(limits.DIAGNOSTIC_BYTES)
        except subprocess.TimeoutExpired:
            raise TrackerError(f"`bd {arguments[0]}` took more than the limit of {limits.TRACKER_SECONDS} s") from None
        except OSError as error:
            raise TrackerError(f"cannot run `bd`, which must be on the coordinator's PATH: {error}") from None
        finally:
            self._turn.release()
        return code, output.decode(errors="replace"), complaint.decode(errors="replace").strip()


def _items(document: Any) -> list[Any]:
    """Releases differ: an object, an array or null, each bare or in an envelope."""
    if isinstance(document, dict) and "schema_version" in document and "data" in document:
        document = document["data"]
    return document if isinstance(document, list) else [] if document is None else [document]


def _error(command: str, complaint: str) -> TrackerError:
    cause = f"`bd {command}` failed: {printable(shortened(' '.join(complaint.split()), _CAUSE_CHARACTERS))}"
    if _GONE.search(complaint) or _TOO_BIG.search(complaint):
        return Refused(cause)
    return NoTransition(cause) if _CANNOT_CLOSE.search(complaint) else TrackerError(cause)


def _checked(key: str) -> str:
    """Given no id, `bd` would change the issue that it touched last."""
    if not _KEY.fullmatch(key):
        raise _no_ticket(key)
    return key


def _no_ticket(key: str) -> Refused:
    return Refused(f"Beads has no ticket {quoted(key)}")


def _item(label: str) -> str:
    """A flag that takes a list reads its value as a line of CSV."""
    return '"' + label.replace('"', '""') + '"'


@contextmanager
def _in_a_file(text: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(prefix="farm-beads-") as file:
        file.write(sanitized(text).encode())
        file.flush()
        yield file.name


def _oldest_first(issues: list[_Issue]) -> list[_Issue]:
    return sorted(issues, key=lambda issue: issue.created_at)


def _ticket(issue: _Issue) -> Ticket:
    return Ticket(
        key=issue.id,
        title=sanitized(issue.title),
        body=sanitized(issue.description),
        status=issue.status,
        type=issue.issue_type,
        labels=tuple(map(sanitized, issue.labels or ())),
        assignees=(issue.assignee,) if issue.assignee else (),
    )
