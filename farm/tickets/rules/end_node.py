"""The rules of `end`: a ticket is closed once its work is on the host, and a person knows what speaks against that."""

from collections.abc import Iterator

from farm.core.model.ticket import Node
from farm.core.text import some_of
from farm.tickets.rules import entries, moves, session_updates, tracker_updates
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.delivery import delivery_of
from farm.tickets.rules.jobs import TRACKER_JOB, kind_of, purpose_of
from farm.tickets.rules.state import Walk

_NAMED = 5


def advance(decision: Decision) -> None:
    """Only once the branch is pushed, and the tracker has been tried."""
    walk = decision.walk
    if not walk.closing:
        if delivery_of(walk) == "deleted":
            moves.sync(decision, restore=True)
            return
        if not walk.may_close and any(_doubts(walk)):
            moves.ask(decision, "closing", question(walk))
            return
        decision.record(entries.ClosingBegan(at=decision.now))
        tracker_updates.on_closing(decision)
    if walk.has_tried(TRACKER_JOB):
        session_updates.on_success(decision)
        decision.record(entries.WalkEnded(at=decision.now, ending="succeeded"))


def question(walk: Walk) -> str:
    doubts = " ".join(_doubts(walk))
    return f"{doubts} Close the ticket all the same?" if doubts else "Close the ticket?"


def _doubts(walk: Walk) -> Iterator[str]:
    workflow, arrival = walk.terms.workflow, walk.arrival
    assert arrival
    if not arrival.by:  # whoever moves a ticket to `end` wants it closed as it is
        if arrival.outcome == "failure" and workflow.nodes.get(last := walk.past[-1].node, Node()).type != "hitl":
            yield f"{last} did not succeed."
        if delivery_of(walk) == "unchanged" and not workflow.only_reads:
            yield "Nothing has changed, so there is no work to deliver."
    refused = [
        f"{purpose_of(action)} ({why})" for action, why in walk.refusals.values() if kind_of(action) == TRACKER_JOB
    ]
    if refused:
        yield f"The tracker did not let farm {some_of(refused, _NAMED)}."
