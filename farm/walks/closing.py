"""The rules of `end`: a ticket is closed once its work is on the host, and a person knows what speaks against it."""

from collections.abc import Iterator

from farm.walks import entries, moves, narration, paperwork
from farm.walks.chores import TRACKER, kind_of, purpose_of
from farm.walks.decision import Decision
from farm.walks.delivery import delivery_of
from farm.walks.state import Walk
from farm.wording import some_of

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
        paperwork.on_closing(decision)
    if walk.has_tried(TRACKER):
        narration.on_success(decision)
        decision.record(entries.WalkEnded(at=decision.now, ending="succeeded"))


def question(walk: Walk) -> str:
    doubts = " ".join(_doubts(walk))
    return f"{doubts} Close the ticket all the same?" if doubts else "Close the ticket?"


def _doubts(walk: Walk) -> Iterator[str]:
    workflow, arrival = walk.terms.workflow, walk.arrival
    assert arrival
    if not arrival.by:  # whoever moves a ticket to `end` wants it closed as it is
        if arrival.outcome == "failure" and workflow.nodes[last := walk.past[-1].node].type != "hitl":
            yield f"{last} has reported failure."
        if delivery_of(walk) == "unchanged" and not workflow.only_reads:
            yield "Nothing has changed, so there is no work to deliver."
    refused = [f"{purpose_of(chore)} ({why})" for chore, why in walk.refusals.values() if kind_of(chore) == TRACKER]
    if refused:
        yield f"The tracker did not let farm {some_of(refused, _NAMED)}."
