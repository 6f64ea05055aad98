"""What a ticket's agent session is told at each turn of a walk, where the tracker has sessions."""

from typing import Literal

from farm.core.model.signals import PlanStep, SessionUpdate
from farm.core.model.ticket import END, NodeReport
from farm.tickets.rules import wording
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.jobs import PostSessionUpdate
from farm.tickets.rules.state import Walk
from farm.tickets.rules.wording import situation_of
from farm.tickets.texts import comments
from farm.tickets.texts.situation import Asking

_PLAN_STEPS = 50


def on_entering(decision: Decision) -> None:
    walk = decision.walk
    doing = "Working on" if walk.queued_at is None else "Waiting for another ticket to finish, to start on"
    on_going_on(decision, f"{doing} **{walk.node}**.")


def on_going_on(decision: Decision, text: str) -> None:
    _say(decision, "thought", comments.plain(text))


def on_report(decision: Decision, report: NodeReport) -> None:
    text = f"{comments.headline(decision.walk.node, report)}\n\n{report.gist}".rstrip()
    _say(decision, "thought", comments.plain(text))


def on_watching(decision: Decision, url: str) -> None:
    _say(decision, "elicitation", f"The pull request waits for its checks and a review: {url}")


def on_asking(decision: Decision, question: Asking) -> None:
    walk = decision.walk
    is_stuck = walk.question is not None and walk.question.need == "stuck"
    reply = "any reply tries again, and the agent reads it" if is_stuck else "reply `approve`, or `reject: WHY`"
    text = comments.question_comment(situation_of(walk), question, f"In an agent session, {reply}.")
    _say(decision, "error" if is_stuck and walk.errors else "elicitation", text)


def on_giving_up(decision: Decision, reason: str) -> None:
    _say(decision, "response", comments.plain(wording.stopped(decision.walk, reason)), here="canceled")


def on_success(decision: Decision) -> None:
    _say(decision, "response", comments.plain(f"Done. {wording.result(decision.walk)}"))


def _say(
    decision: Decision,
    kind: Literal["thought", "response", "elicitation", "error"],
    text: str,
    here: Literal["inProgress", "canceled"] = "inProgress",
) -> None:
    walk = decision.walk
    if walk.terms.has_sessions:
        narration = SessionUpdate(kind=kind, text=text, plan=_plan(walk, here))
        decision.issue(PostSessionUpdate(id=decision.next_id, narration=narration))


def _plan(walk: Walk, here: Literal["inProgress", "canceled"]) -> tuple[PlanStep, ...]:
    """The nodes in the file's order. One that only a failure leads to is shown once it has been visited."""
    passed = {it.node: bool(it.report and it.report.status == "success") for it in walk.past}
    nodes = walk.terms.workflow.nodes
    expected = {walk.node, *passed, *(route.target for node in nodes.values() for route in node.on_success)}
    names = [name for name, node in nodes.items() if node.type and name in expected][:_PLAN_STEPS]
    other: Literal["canceled", "pending"] = "canceled" if walk.node == END else "pending"
    return tuple(
        PlanStep(text=name, state=here if name == walk.node else "completed" if passed.get(name) else other)
        for name in names
    )
