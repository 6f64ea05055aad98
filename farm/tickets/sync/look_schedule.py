"""Which pull requests a poll looks at. A look takes several requests, so one that stands still gets ever fewer."""

from dataclasses import dataclass
from math import inf

_SHARE = 0.1  # of the time that it has stood still, which is how late a change that nothing announces may be seen
_LONGEST_MS, _LONGEST_FOR_CHECKS_MS = 600_000, 60_000


@dataclass
class Sighting:
    """Of one walk's pull request. A new leader has none, and so looks at each."""

    stamp: str | None = None
    stirred_at: float = -inf  # a stamp tells whole seconds and a forge lags, so one look after a change is too few
    looked_at: float = -inf

    def note_stamp(self, stamp: str | None, now: int) -> None:
        if stamp not in (None, self.stamp):
            self.stamp = stamp
            if self.looked_at > -inf:
                self.stirred_at = now

    def is_due(self, now: int, changed_at: int, *, awaits_checks: bool) -> bool:
        """A check alters no stamp."""
        still = now - max(changed_at, self.stirred_at)
        return now - self.looked_at >= min(still * _SHARE, _LONGEST_FOR_CHECKS_MS if awaits_checks else _LONGEST_MS)
