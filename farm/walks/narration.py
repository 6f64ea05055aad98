"""What a ticket's agent session is told at each turn of a walk, where the tracker has sessions."""

from typing import Literal

from farm.tickets import comments
from farm.tickets.model import END, Report
from farm.tickets.signals import Narration, PlanStep
from farm.tickets.texts import bounded, inert
from farm.walks.chores import Narrate
from farm.walks.decision import Decision
from farm.walks.state import Walk

_PLAN_STEPS = 50
_TEXT_CHARACTERS = 4000


def on_entering(decision: Decision) -> None:
    _say(decision, "thought", _plain(f"Working on **{decision.walk.node}**."))


def on_report(decision: Decision, report: Report) -> None:
    text = f"**{decision.walk.node}** ended in {report.status}.\n\n{report.gist}".rstrip()
    _say(decision, "thought", _plain(text))


def on_watching(decision: Decision, url: str) -> None:
    _say(decision, "elicitation", f"The pull request waits for its checks and a review: {url}")


def on_asking(decision: Decision) -> None:
    walk, question = decision.walk, decision.walk.question
    assert question
    broke = question.need == "stuck" and walk.errors > 0
    reply = "In an agent session, any reply tries again, and the agent reads it."
    if question.need != "stuck":
        reply = "In an agent session, reply `approve`, or `reject: WHY`."
    _say(
        decision,
        "error" if broke else "elicitation",
        comments.question_comment(walk.situation(), question.question, reply),
    )


def on_giving_up(decision: Decision, reason: str) -> None:
    _say(decision, "response", _plain(f"Stopped at **{decision.walk.node}**: {reason}"), here="canceled")


def on_success(decision: Decision) -> None:
    walk = decision.walk
    merged = walk.pull and walk.pull.sight.pull.state == "merged" and walk.pull.sight.pull.url
    where = f"Merged: {merged}" if merged else _plain(f"The work is on the branch `{walk.terms.branch}`.")
    _say(decision, "response", f"Done. {where}")


def _say(
    decision: Decision,
    kind: Literal["thought", "response", "elicitation", "error"],
    text: str,
    here: Literal["inProgress", "canceled"] = "inProgress",
) -> None:
    walk = decision.walk
    if walk.terms.has_sessions:
        narration = Narration(kind=kind, text=text, plan=_plan(walk, here))
        decision.issue(Narrate(id=decision.occasion, narration=narration))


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


def _plain(text: str) -> str:
    return inert(bounded(text, _TEXT_CHARACTERS))
