"""The two ways in which an attempt ends early."""

from farm.core.model.attempt import OutcomeReason, Spend


class Interrupted(Exception):
    """The attempt was aborted, or its deadline passed. It has no outcome, and its processes are gone."""

    spend: Spend | None = None
    snapshot: str | None = None  # of the partial files of a writer that was stopped gently


class Failure(Exception):
    """The attempt failed for a foreseen cause, which the text gives."""

    def __init__(
        self, cause: str, reason: OutcomeReason = "worker_error", *, retryable: bool = True, excerpt: str = ""
    ) -> None:
        super().__init__(cause)
        self.reason = reason
        self.retryable = retryable
        self.excerpt = excerpt


class RateLimited(Failure):
    """The model's provider will not answer for now."""

    def __init__(self, cause: str, resets_at: int | None = None, *, kind: str = "limit") -> None:
        super().__init__(cause, "rate_limited")
        self.kind = kind
        self.resets_at = resets_at  # in ms since the epoch


class LaunchFailure(Failure):
    """A program could not be started."""


class ServiceFailure(Failure):
    """One of the step's services did not start, or ended too soon. The excerpt is the end of its log."""


class PastBound(Failure):
    """A program was killed for using more than it may. That is the step's doing, so it costs an iteration."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "verification_failed")
