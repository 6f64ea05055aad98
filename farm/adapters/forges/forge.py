"""The one interface of the git hosts that have pull requests. It blocks, and raises, as `Tracker` does."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable

from farm.adapters.forges import own_part
from farm.adapters.trackers.tracker import Refused
from farm.core import limits
from farm.core.model.pull_request import (
    Check,
    MergeMethod,
    MergeRules,
    Proposal,
    PullRequest,
    PullReview,
    PullTexts,
    Remark,
)
from farm.core.model.signals import WebhookDelivery

_TIME = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class NotMerged(Refused):
    """The head has moved, or the forge's own rules forbid it at present."""


class Outdated(NotMerged):
    """The forge wants the branch brought up to date with its base."""


class Forge(ABC):
    """Of one repository."""

    @abstractmethod
    def check_access(self) -> None:
        """Tries each access that farm will need, and changes nothing."""

    @abstractmethod
    def default_branch(self) -> str: ...

    @abstractmethod
    def find(self, branch: str) -> PullRequest | None:
        """The open one from this branch of the repository itself, and never a fork's."""

    @abstractmethod
    def get(self, number: int) -> PullRequest: ...

    @abstractmethod
    def open(self, proposal: Proposal) -> PullRequest: ...

    @abstractmethod
    def update(self, number: int, proposal: Proposal) -> PullRequest:
        """Its title and body. A draft stays one."""

    @abstractmethod
    def checks(self, commit: str) -> list[Check]:
        """All of them, or an error."""

    @abstractmethod
    def reviews(self, number: int) -> list[PullReview]:
        """Each reviewer's latest verdict, of whichever commit, unless the forge no longer counts it.

        Only people who may write count, and never farm.
        """

    @abstractmethod
    def remarks(self, number: int, review: PullReview) -> list[Remark]: ...

    @abstractmethod
    def merge(self, number: int, commit: str, method: MergeMethod) -> None:
        """Only while the head is that commit, which the forge itself must see to. Raises `NotMerged`, or `Outdated`.

        Where the forge requires its own queue, this puts that commit there, unless the queue has dropped it before.
        """

    @abstractmethod
    def is_concerned_by(self, delivery: WebhookDelivery) -> bool:
        """Whether a webhook may tell of this repository's pull requests, checks or base. It asks nobody."""

    def rules(self, base: str) -> MergeRules:
        return MergeRules()

    def is_named_by(self, required: str, check: str) -> bool:
        """Whether the check is one that this entry of the rules' `checks` asks for."""
        return required == check

    def stamps(self) -> dict[int, str] | None:
        """In one request: the pull requests that changed last, each with a value that any push, review or edit alters.

        Without them, farm looks at every pull request at every poll.
        """
        return None

    def texts(self, number: int) -> PullTexts | None:
        """Without them, `propose` cannot keep what people wrote."""
        return None

    def close(self) -> None:  # noqa: B027
        pass

    def propose(self, proposal: Proposal) -> PullRequest:
        """It looks first, so one whose reply was lost is not opened twice. It rewrites only farm's own part."""
        found, wanted = self.find(proposal.branch), PullTexts(title=proposal.title, body=proposal.body)
        if not found:
            is_read_again = type(self).texts is not Forge.texts
            return self.open(proposal.model_copy(update=dict(own_part.marked(wanted))) if is_read_again else proposal)
        present = self.texts(found.number)
        texts = own_part.rewritten(present, wanted) if present else wanted
        return self.update(found.number, proposal.model_copy(update=dict(texts)))

    def checks_under(self, rules: MergeRules, commit: str) -> list[Check]:
        """Those that the rules require are marked, and one that has yet to report is pending."""
        required, checks = rules.checks or (), self.checks(commit)
        silent = [name for name in required if not any(self.is_named_by(name, it.name) for it in checks)]
        return [
            it.model_copy(update={"required": any(self.is_named_by(name, it.name) for name in required)})
            for it in checks
        ] + [Check(name=name, state="pending", required=True) for name in silent]


def end_of_job_log(log: bytes) -> str:
    """As an agent should get it: up to its last error, since a job tidies up at length after that."""
    error = log.rfind(b"##[error]")
    end = len(log) if error < 0 else error + len(log[error : error + limits.KIB].partition(b"\n")[0])
    text = log[max(end - limits.REPORT_FIELD_CHARACTERS, 0) : end].decode(errors="replace")
    return _COLOUR.sub("", _TIME.sub("", text))


def worst_of_each_name(checks: Iterable[Check]) -> list[Check]:
    gravity = ("passed", "pending", "failed")
    worst = {it.name: it for it in sorted(checks, key=lambda it: (gravity.index(it.state), not it.skipped))}
    return [worst[name] for name in sorted(worst)]
