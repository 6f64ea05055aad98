"""Looks at the pull requests that walks wait for. No worker is held meanwhile.

It is a job of its own, so that neither a tracker's outage nor a forge's holds up the other's poll.
"""

import random
import threading
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import islice

from farm.adapters.trackers.tracker import TrackerError
from farm.coordinator.jobs.runner import STANDBY_ERRORS, Pause, cause_to_show, seconds_asked_by
from farm.core.clock import now_ms
from farm.tickets.open_walks import WalkClient
from farm.tickets.rules.events import PullPolled, PullPollFailed
from farm.tickets.rules.pull_request import is_newly_overdue
from farm.tickets.rules.queue import queue_of, turns
from farm.tickets.rules.state import Walk
from farm.tickets.sync.connections import ConnectedRepo, Trackers
from farm.tickets.sync.look_schedule import Sighting
from farm.tickets.sync.poll_log import PollLog
from farm.tickets.sync.pull_requests import PullRequests

_MAX_FAILURES = 3  # in a row, so that one bad pull request holds up no other, and a dead forge is left in peace
_QUEUE_SECONDS = 3  # between looks at the first of a landing queue, for which all the others wait
_MAX_LAGS = 10  # looks in a row at a forge that is behind a push, as it always is for a moment


class PullRequestPoller:
    def __init__(self, walks: WalkClient, trackers: Trackers, pulls: PullRequests, log: PollLog) -> None:
        self._walks, self._trackers, self._pulls, self._log = walks, trackers, pulls, log
        self._lags: Counter[str] = Counter()  # by walk
        self._sightings: dict[str, dict[str, Sighting]] = {}  # by repository and walk
        self._named: defaultdict[str, set[str]] = defaultdict(set)  # by repository: heads that webhooks have named
        self._naming = threading.Lock()
        self._next_round: dict[str, float] = {}  # by repository; until then a poll is only for its queues

    def hear(self, repo: str, commits: Collection[str]) -> None:
        """Of a webhook that names these commits. For any thread, before the poll that it brings on."""
        heads = {it.pull.status.pull.head for it in self._watched(repo) if it.pull}
        with self._naming:
            self._named[repo] |= heads.intersection(commits)

    def repos(self) -> set[str]:
        return {walk.terms.repo for walk in self._walks.all() if walk.is_watched}

    def poll(self, name: str) -> Pause:
        if not (walks := self._watched(name)):
            self._sightings.pop(name, None)
            return Pause(1)
        try:
            repo = self._trackers.of(name)
            seconds, failure = repo.watch_seconds, self._look_at_all(repo, self._due(name, repo, walks))
        except TrackerError as error:
            seconds, failure = 1, error
        if not failure and _firsts(self._watched(name)):
            seconds = min(seconds, _QUEUE_SECONDS)
        self._log.record(name, f"its pull requests: {cause_to_show(failure)}" if failure else None)
        for walk in walks:
            if is_newly_overdue(walk, now_ms()):
                self._walks.apply(walk.id, PullPollFailed())
        return Pause(seconds, at_least=max(min(1, seconds), seconds_asked_by(failure)))  # webhooks come in bursts

    def _watched(self, repo: str) -> list[Walk]:
        return [it for it in self._walks.all() if it.is_watched and it.terms.repo == repo]

    def _due(self, name: str, repo: ConnectedRepo, walks: list[Walk]) -> list[Walk]:
        with self._naming:
            named, now, firsts = self._named.pop(name, None), now_ms(), _firsts(walks)
        known = self._sightings.get(name, {})
        sightings = self._sightings[name] = {it.id: known.get(it.id) or Sighting() for it in walks}
        if firsts and named is None and now < self._next_round.get(name, 0):
            return [it for it in walks if it.id in firsts]
        self._next_round[name], stamps, due = now + repo.watch_seconds * 1000, self._stamps(repo), []
        for walk in walks:
            if not (state := walk.pull):
                continue
            sighting, pull, wait = sightings[walk.id], state.status.pull, walk.pull_wait
            sighting.note_stamp((stamps or {}).get(pull.number), now)
            if stamps is None or pull.head in (named or ()) or walk.id in firsts:
                sighting.stirred_at = now
            if sighting.is_due(now, state.changed_at, awaits_checks=not wait or wait.kind == "checks"):
                due.append(walk)
        return due

    def _stamps(self, repo: ConnectedRepo) -> dict[int, str] | None:
        try:
            return self._pulls.stamps(repo)
        except TrackerError as error:
            if seconds_asked_by(error):
                raise
            return None  # the looks tell what is wrong, unless it is only the listing

    def _look_at_all(self, repo: ConnectedRepo, walks: list[Walk]) -> Exception | None:
        failure, in_a_row = None, 0
        for walk in random.sample(walks, len(walks)):  # or the same few could always keep the others waiting
            try:
                self._look(repo, self._walks.get(walk.id) or walk)
                in_a_row = 0
            except STANDBY_ERRORS:
                raise
            except Exception as error:
                failure, in_a_row = error, in_a_row + 1
                if in_a_row == _MAX_FAILURES or seconds_asked_by(error):
                    break
        return failure or self._lasting_lag(walks)

    def _lasting_lag(self, walks: list[Walk]) -> TrackerError | None:
        for walk in walks:
            if walk.pull and self._lags[walk.id] >= _MAX_LAGS:
                return TrackerError(
                    f"{walk.pull.status.pull.url} does not show the newest commit of {walk.terms.branch}; "
                    "check that the branch exists, and that the repository's git URL is the forge's"
                )
        return None

    def _look(self, repo: ConnectedRepo, walk: Walk) -> None:
        if not (state := walk.pull):
            return
        if status := self._pulls.look(repo, walk.id, walk.terms.branch, state.status.pull, state.answered):
            del self._lags[walk.id]
            self._sightings[walk.terms.repo][walk.id].looked_at = now_ms()
            # By `began`, a look that a push has overtaken is known.
            self._walks.apply(walk.id, PullPolled(status, state.began))
        else:
            self._lags[walk.id] += 1


def _firsts(walks: list[Walk]) -> set[str]:
    """Of each base's queue."""
    queues = ([it for it in walks if queue_of(it) == queue] for queue in set(map(queue_of, walks)) - {None})
    return {walk.id for members in queues for walk, _ in islice(turns(members), 1)}
