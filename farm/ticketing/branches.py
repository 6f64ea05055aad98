"""Tickets' branches: their names, and the `Sync` errand."""

import logging
import re

from farm.checkouts import ticket_branch
from farm.checkouts.origin import Origin
from farm.checkouts.store import Store
from farm.errors import FarmError
from farm.flows.problems import printable
from farm.ids import id_from
from farm.ticketing.trackers import Trackers
from farm.tickets.model import Ticket, Workflow
from farm.walks.chores import Errand, Sync
from farm.walks.events import Done, Troubled

logger = logging.getLogger(__name__)

_SLUG_CHARACTERS = 60
_PART_CHARACTERS = 100  # a ref is a file, and a file's name ends at 255 bytes
_SUBJECT_CHARACTERS = 200
# Git hosts act on these in a commit's message: `fixes #12` closes an issue, and `[skip ci]` stops the checks.
_CLOSING = re.compile(
    r"\b((?:clos|fix|resolv|reopen|implement|complet)[a-z]{0,3})\b[: ]*(?=(?:issues? )?\S*(?:[#!/-]\d))", re.IGNORECASE
)
_SKIPPING = re.compile(r"\[((?:skip|no)[ -]\w+|\w+[ -]skip)\]", re.IGNORECASE)


def branch_name(workflow: Workflow, ticket: Ticket) -> str:
    """A key that git cannot take as it is gets a suffix, so that no two tickets share a branch."""
    key = _fit_for_git(ticket.key)
    if key != ticket.key:
        key = f"{key}-{id_from(ticket.key)[:6]}".lstrip("-")
    if workflow.branch_prefix is None:
        return f"farm/{key}"
    prefix = "/".join(filter(None, map(_fit_for_git, workflow.branch_prefix.split("/")))) or "farm"
    slug = re.sub(r"[^a-z0-9]+", "-", ticket.title.lower()).strip("-")[:_SLUG_CHARACTERS].rstrip("-")
    return f"{prefix}/{key}-{slug}" if slug else f"{prefix}/{key}"


def _fit_for_git(text: str) -> str:
    part = re.sub(r"[^A-Za-z0-9._-]+|\.{2,}", "-", text)[:_PART_CHARACTERS].strip(".-")
    return re.sub(r"\.lock$", "-lock", part)


def commit_subject(text: str) -> str:
    """One line, on which no git host acts."""
    line = " ".join("".join(it if it.isprintable() else " " for it in text).split())[:_SUBJECT_CHARACTERS]
    return _SKIPPING.sub(r"(\1)", _CLOSING.sub(r"\1 - ", line)) or "Work left uncommitted"


class Branches:
    """For any thread."""

    def __init__(self, store: Store, trackers: Trackers) -> None:
        self._store, self._trackers = store, trackers

    def sync(self, errand: Errand, outage: str | None = None) -> Done | Troubled:
        """Never raises, and is safe to repeat. With an `outage` it only commits, and gives that as the trouble."""
        chore = errand.chore
        assert isinstance(chore, Sync)
        job = ticket_branch.Job(
            errand.walk, errand.number, errand.branch, chore.snapshot, commit_subject(chore.message)
        )
        try:
            result = ticket_branch.sync(self._store, job, lambda: self._origin(errand.repo, outage))
        except (FarmError, OSError) as error:
            return Troubled(errand.number, printable(f"cannot commit to the branch {errand.branch}: {error}"))
        except Exception as error:
            logger.exception("cannot sync the branch %s of %s", errand.branch, errand.repo)
            cause = f"{type(error).__name__}; see the coordinator's log"
            return Troubled(errand.number, f"cannot sync the branch {errand.branch}: {cause}")
        if result.error:
            return Troubled(errand.number, printable(result.error), result.conflict, result.snapshot)
        return Done(errand.number, result.snapshot, result.taken_in)

    def exists(self, repo: str, branch: str) -> bool:
        """Raises `FarmError` if the git host does not say."""
        return self._origin(repo).tip_of(branch) is not None

    def _origin(self, repo: str, outage: str | None = None) -> Origin:
        if outage:
            raise FarmError(outage)
        connected = self._trackers.of(repo)
        return Origin(self._store, repo, connected.source, connected.base)
