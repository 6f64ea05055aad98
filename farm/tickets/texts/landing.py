"""What an agent is told when its ticket clashes with the base."""

from collections.abc import Sequence

from farm.core import limits
from farm.core.model.landing import BaseCommit, Candidate
from farm.core.model.ticket import Feedback
from farm.core.untrusted_text import bounded
from farm.tickets.texts.pull_request import names


def after_conflict(base: str, conflicts: Sequence[str], gained: Sequence[BaseCommit]) -> Feedback:
    return Feedback(
        reason_for_next_step=f"The branch conflicts with {base}, in {names(conflicts)}.",
        required_actions="Run `git merge origin/HEAD`, settle the conflicts so that both sides' aims hold, and commit. "
        f"origin/HEAD is {base} as it is now; nothing needs fetching.",
        relevant_context=_gained(base, gained) or "None",
        expected_result="The branch merges cleanly.",
    )


def after_failed_gates(base: str, candidate: Candidate, error: str | None, output: str) -> Feedback:
    printed = bounded(output.strip(), limits.REPORT_FIELD_CHARACTERS // 2)
    return Feedback(
        reason_for_next_step=f"Merged with {base}, the branch fails its checks: {error or 'one has failed'}.",
        required_actions=f"Farm has merged {base} into the branch. Put right what the check found, so that both this "
        "ticket's aims and those of the other changes hold. Do not weaken or remove a test.",
        relevant_context="\n\n".join(filter(None, (printed, _gained(base, candidate.gained, output)))) or "None",
        expected_result="The checks pass.",
    )


def _gained(base: str, gained: Sequence[BaseCommit], output: str = "") -> str:
    """Those whose files the output speaks of come first."""

    def is_named(commit: BaseCommit) -> bool:
        return any(it.rpartition("/")[2].lstrip(".").partition(".")[0] in output for it in commit.files)

    commits = sorted(gained, key=lambda it: not is_named(it))
    lines = [f"- {it.commit[:8]} {it.subject} ({', '.join(it.files)})" for it in commits]
    heading = f"It clashes with {'this commit' if len(lines) == 1 else 'one of these commits'} on {base}:"
    return bounded("\n".join([heading, *lines]), limits.REPORT_FIELD_CHARACTERS // 3) if lines else ""
