"""What a walk remembers of its time in the landing queue."""

from dataclasses import dataclass
from typing import Literal

from farm.core.model.landing import Candidate
from farm.tickets.rules import entries


@dataclass
class LandingState:
    joined: entries.QueueJoined | None = None  # while it is in the queue
    commit: str = ""  # of its branch
    is_updated: bool = False  # farm has merged the base into that since, as the forge wants
    candidate: Candidate | None = None
    is_stale: bool = False  # the base has been found to give another tree
    verdict: entries.CandidateJudged | None = None  # on the candidate's tree
    status_checked: bool = False  # at the ticket, for the merge that is due
    run: str | None = None  # of the gates, until it has ended, even if the walk has gone on
    is_run_wanted: bool = False  # it judges the candidate's tree
    landed: str | None = None  # the last of its commits that a `merge` node put on the base
    approval: Literal["stands", "outdated"] | None = None  # a person's, if no agent has been at work since

    @property
    def has_passed(self) -> bool:
        return self.verdict is not None and self.verdict.reason == "success"

    @property
    def has_failed(self) -> bool:
        return bool(self.candidate and self.candidate.conflicts) or not (self.verdict is None or self.has_passed)

    def note_joined(self, entry: entries.QueueJoined) -> None:
        self.joined, self.commit = entry, entry.commit

    def note_left(self) -> None:
        self.joined = self.candidate = self.verdict = None
        self.is_updated = self.is_stale = self.status_checked = self.is_run_wanted = False

    def note_candidate(self, candidate: Candidate) -> None:
        if not (self.candidate and candidate.tree == self.candidate.tree):
            self.verdict, self.is_run_wanted, self.status_checked = None, False, False
        self.candidate, self.is_stale = candidate, False

    def note_update(self, commit: str) -> None:
        self.commit, self.is_updated, self.is_stale, self.status_checked = commit, True, True, False

    def note_started(self, entry: entries.CandidateStarted) -> None:
        self.run, self.is_run_wanted = entry.run, True

    def note_judged(self, entry: entries.CandidateJudged) -> None:
        if self.is_run_wanted or not self.run:
            self.verdict = entry
            self.is_stale |= not self.has_passed  # people may have mended the base meanwhile
        self.run, self.is_run_wanted = None, False
