"""Finds the attempts that nobody is working on or will work on. It only finds: the engine decides."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from farm.engine.state import RunState
from farm.leases import Grantor, Survey

_SURVEY_SIZE = 1000  # Redis serves nobody else during one


@dataclass(slots=True)
class _Outstanding:
    run: RunState
    epoch: str | None  # in which it was granted, if this coordinator knows that Redis has been sound since


@dataclass
class SweepResult:
    vanished: list[tuple[RunState, str]] = field(default_factory=list)  # no lease and no grant
    unclaimed: list[str] = field(default_factory=list)  # the grant is still there
    doubtful: list[str] = field(default_factory=list)  # neither is there, but that proves nothing yet


class Reaper:
    def __init__(self, grantor: Grantor, lease_ms: int) -> None:
        self._grantor, self._lease_ms = grantor, lease_ms
        self._watches: dict[str, _Outstanding] = {}
        self._surveyed_at: int | None = None
        self.note_outage()  # nobody knows what happened before this term

    def watch(self, run: RunState, tokens: Iterable[str], epoch: str | None) -> None:
        for token in tokens:
            self._watches[token] = _Outstanding(run, epoch)

    def note_outage(self) -> None:
        """Workers may have been cut off too. They get a lease to speak up, so that an outage is nobody's death."""
        self._wary_until = time.monotonic() + self._lease_ms / 1000
        for watch in self._watches.values():
            watch.epoch = None

    def trusts(self, survey: Survey) -> bool:
        """Whether Redis has been sound for a lease, so that what is not in it does not exist."""
        # A closed lid or a paused machine raises no error, but nobody could renew meanwhile.
        if self._surveyed_at is not None and survey.now_ms - self._surveyed_at > self._lease_ms * 2 / 3:
            self.note_outage()
        self._surveyed_at = survey.now_ms
        return survey.epoch_age_ms >= self._lease_ms and time.monotonic() >= self._wary_until

    def sweep(self, tokens: Iterable[str] | None = None) -> SweepResult:
        """Looks at these tokens, or at all. Reports that are waiting must be read before the findings are used."""
        if tokens is None:
            self._forget_settled()
        watched = [token for token in (self._watches if tokens is None else tokens) if token in self._watches]
        findings = SweepResult()
        for first in range(0, len(watched), _SURVEY_SIZE):
            survey = self._grantor.survey(watched[first : first + _SURVEY_SIZE])
            trusted = self.trusts(survey)
            for token, state in survey.states.items():
                watch = self._watches[token]
                if state == "missing" and (trusted or watch.epoch == survey.epoch):
                    findings.vanished.append((watch.run, token))
                elif state != "leased":
                    (findings.unclaimed if state == "granted" else findings.doubtful).append(token)
        return findings

    def _forget_settled(self) -> None:
        self._watches = {token: watch for token, watch in self._watches.items() if token in watch.run.open}
