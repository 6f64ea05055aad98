"""The moves of a walk, which its rules choose among."""

from farm.tickets.model import END, Cause, Outcome, Report
from farm.walks import entries, narration, paperwork
from farm.walks.chores import Sync
from farm.walks.decision import Decision
from farm.walks.entries import Need


def follow(decision: Decision, report: Report, cause: Cause | None = None) -> None:
    """`cause` is that of the route, where it has one."""
    walk = decision.walk
    routes = walk.here.routes(report.status)
    route = next((it for it in routes if (it.target, it.cause) == (report.next_step, cause)), None)
    if route is None:
        paperwork.on_report(decision, report.model_copy(update={"next_step": None}))
        ask(decision, "stuck", f"The agent of {walk.node} asks for a person. Try it again?")
    elif (times := walk.taken[walk.node, report.status, route.target, cause]) >= route.limit:
        question = (
            f"{walk.node} would send the ticket to {route.target} again, "
            f"and that route is at its limit of {times}. Go on for as many more?"
        )
        ask(decision, "limit", question, report, cause)
    else:
        paperwork.on_report(decision, report)
        paperwork.on_leaving(decision)
        narration.on_report(decision, report)
        enter(decision, route.target, report.status, cause=cause)


def enter(
    decision: Decision, node: str, outcome: Outcome | None = None, by: str | None = None, cause: Cause | None = None
) -> None:
    decision.record(entries.NodeEntered(at=decision.now, node=node, outcome=outcome, by=by, cause=cause))
    if node != END:
        paperwork.on_entering(decision)
        narration.on_entering(decision)


def move(decision: Decision, node: str, by: str) -> None:
    if node != decision.walk.node:
        paperwork.on_leaving(decision)
    sync(decision)
    enter(decision, node, by=by)


def ask(
    decision: Decision, need: Need, question: str, report: Report | None = None, cause: Cause | None = None
) -> None:
    decision.record(entries.PersonAsked(at=decision.now, need=need, question=question, report=report, cause=cause))
    paperwork.on_asking(decision)
    narration.on_asking(decision)


def give_up(decision: Decision, ending: entries.WalkEnding, reason: str) -> None:
    drop_conflicts(decision, "the walk was given up")
    paperwork.on_giving_up(decision, ending, reason)
    narration.on_giving_up(decision, reason)
    decision.record(entries.WalkEnded(at=decision.now, ending=ending))


def sync(decision: Decision) -> None:
    walk = decision.walk
    node = walk.visits[-1].node if walk.visits else walk.node
    decision.issue(Sync(snapshot=walk.snapshot, message=f"{walk.ticket.key}: {walk.ticket.title} ({node})"))


def drop_conflicts(decision: Decision, why: str) -> None:
    """Or they would hold up the rest of their line for good. The branch's stays: it is how the work gets out."""
    for number, it in list(decision.walk.pending.items()):
        if it.trouble and it.trouble.conflict and not isinstance(it.chore, Sync):
            decision.record(entries.ChoreDone(at=decision.now, number=number, refusal=why))
