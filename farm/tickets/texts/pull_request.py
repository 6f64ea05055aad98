"""What a ticket's pull request says, and what an agent is told of its setbacks."""

from collections.abc import Sequence

from farm.core import limits
from farm.core.model.pull_request import Check, PullReview, PullStatus
from farm.core.model.ticket import Feedback, Ticket
from farm.core.text import some_of
from farm.core.untrusted_text import bounded, cut, inert, shares_of
from farm.tickets.texts.comments import SUMMARY, plain, says_something
from farm.tickets.texts.situation import PastVisit

_VISITS_TOLD = 20
_FIELD_CHARACTERS = 1500
_LINE_CHARACTERS = 200
_PARTS_TOLD = 40
_NAMES_TOLD = 5
_TOLD = ("completed", "not_completed", "issues_discovered", "verification")
_GATES = {"subprocess_gate": "Command check", "exit_code": "Command check", "review": "Review by a second agent"}


def pull_body(
    ticket: Ticket, past: Sequence[PastVisit], spend_line: str, merged: Sequence[tuple[str, str]] = ()
) -> str:
    """It names the ticket without a word that closes it, which is for the walk's end to do.

    `merged` has the node and the type of each gate that has passed since people's commits came in.
    """
    again = [f"- {_check(gate)} of {_line(node)}: passed" for node, gate in merged[:_PARTS_TOLD]]
    first = max(len(past) - _VISITS_TOLD, 0)
    parts = (
        f"For the ticket {inert(_line(ticket.key))}{f', {ticket.url}' if ticket.url else '.'}",
        inert("\n".join(["**With people's commits merged in**", "", *again])) if again else "",
        f"Of {len(past):,} rounds of work, the last {_VISITS_TOLD}:" if first else "",
        *map(_turn, past[first:]),
        spend_line,
    )
    return cut("\n\n".join(filter(None, parts)), limits.COMMENT_CHARACTERS)


def after_red_checks(failed: Sequence[Check], status: PullStatus, *, again: bool) -> Feedback:
    said = [f"{it.name}{f' ({it.url})' if it.url else ''}\n{it.output or 'It gave no output.'}" for it in failed]
    unchanged = " The last try changed nothing." * again
    return Feedback(
        reason_for_next_step=f"On {status.pull.head[:8]}, {names([it.name for it in failed])} failed.{unchanged}",
        required_actions="Find why these checks fail, and put that right. Do not weaken or remove a check.",
        relevant_context=_shared(said),
        expected_result="The checks pass.",
    )


def after_requests(requests: Sequence[PullReview], status: PullStatus) -> Feedback:
    said = []
    for review in requests:
        earlier = f", of the earlier commit {review.commit[:8]}" * (review.commit != status.pull.head)
        said.append(f"The review by {review.by}{earlier}:\n{review.text.strip() or '(no text)'}")
        for remark in status.remarks.get(review.id, ()):
            said.append(f"{review.by} on {remark.path}{f', line {remark.line}' if remark.line else ''}:\n{remark.text}")
    return Feedback(
        reason_for_next_step=f"{names([it.by for it in requests])} asked for changes.",
        required_actions="Make the changes. Where you disagree, say why in your summary, which reviewers read.",
        relevant_context=_shared(said),
        expected_result="Each comment is dealt with.",
    )


def _turn(visit: PastVisit) -> str:
    report = visit.report
    outcome = "was cut short" if report is None else "is done" if report.status == "success" else "did not succeed"
    lines = [f"**{_line(visit.node)}** {outcome}.", ""]
    for name in _TOLD:
        if report and says_something(text := getattr(report.summary, name)):
            lines.append(f"- {SUMMARY[name] or 'Done'}: {_line(plain(text), _FIELD_CHARACTERS)}")
    lines += [f"- {_check(gate)}: {'passed' if passed else 'failed'}" for gate, passed in visit.verdicts]
    return inert("\n".join(lines).strip())


def _check(gate: str) -> str:
    return _GATES.get(gate) or f"Check ({gate.replace('_', ' ')})"


def _line(text: str, characters: int = _LINE_CHARACTERS) -> str:
    """On one line, no text can pass for a gate's verdict, or open a code block that hides one."""
    return " ".join(bounded(text, characters).split())


def names(given: Sequence[str]) -> str:
    return some_of([_line(name) for name in given], _NAMES_TOLD)


def _shared(parts: list[str]) -> str:
    told, left = parts[:_PARTS_TOLD], limits.REPORT_FIELD_CHARACTERS - 5 * _PARTS_TOLD
    shares = shares_of([len(it) for it in told], left)
    more = [f"And {len(parts) - len(told):,} more, on the pull request."] * (len(parts) > len(told))
    return "\n\n".join([*map(bounded, told, shares), *more])
