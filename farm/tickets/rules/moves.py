"""The moves of a walk, which its rules choose among."""

from farm.core import limits
from farm.core.model.ticket import END, Cause, NodeReport, RouteResult
from farm.tickets.rules import entries, events, session_updates, tracker_updates, wording
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.entries import Need
from farm.tickets.rules.jobs import Comment, SetStatus, SyncBranch
from farm.tickets.rules.state import Walk
from farm.tickets.rules.wording import situation_of
from farm.tickets.texts import comments


def follow(decision: Decision, report: NodeReport, cause: Cause | None = None) -> None:
    """`cause` is that of the route, where it has one."""
    walk = decision.walk
    routes = walk.current_node.routes(report.status)
    route = next((it for it in routes if (it.target, it.cause) == (report.next_step, cause)), None)
    if route is None:
        tracker_updates.on_report(decision, report.model_copy(update={"next_step": None}))
        ask(decision, "stuck", f"The agent at {walk.node} asks for help. Try it again?")
    elif (times := walk.route_counts[walk.node, report.status, route.target, cause]) >= route.limit:
        ask(decision, "limit", wording.limit(walk.node, route.target, times), report, cause)
    else:
        tracker_updates.on_report(decision, report)
        tracker_updates.on_leaving(decision)
        session_updates.on_report(decision, report)
        enter(decision, route.target, report.status, cause)


def follow_for(decision: Decision, report: NodeReport, cause: Cause, *, update: bool = False) -> None:
    """From a `pullRequest` or `merge` node, which sends the ticket back."""
    walk, reason = decision.walk, report.feedback.reason_for_next_step
    if route := walk.current_node.route_for(cause):
        sync(decision, update=update)  # for people's commits, and the base as it is now
        follow(decision, report, route.cause)
    else:
        ask(decision, "stuck", f"{reason} The workflow names nobody to put that right. Look at it again?")


def enter(decision: Decision, node: str, outcome: RouteResult | None = None, cause: Cause | None = None) -> None:
    _arrive(decision, entries.NodeEntered(at=decision.now, node=node, outcome=outcome, cause=cause))


def send(decision: Decision, origin: str, node: str, by: str) -> None:
    """By a person's order, and past the routes from `origin`."""
    skipped = tuple(decision.walk.terms.workflow.approvals_between(origin, node))
    _arrive(decision, entries.NodeEntered(at=decision.now, node=node, by=by, skipped=skipped))


def _arrive(decision: Decision, entry: entries.NodeEntered) -> None:
    decision.record(entry)
    tracker_updates.on_moving(decision, entry)
    if entry.node != END:
        tracker_updates.on_entering(decision)
        session_updates.on_entering(decision)


def move(decision: Decision, node: str, by: str) -> None:
    if closing := decision.walk.closing:
        withdraw_closing(decision)
        tracker_updates.on_reopening(decision, closing.status, decision.walk.statuses[None])
    if node != decision.walk.node:
        tracker_updates.on_leaving(decision)
    sync(decision)
    send(decision, decision.walk.node, node, by)


def ask(
    decision: Decision, need: Need, question: str, report: NodeReport | None = None, cause: Cause | None = None
) -> None:
    if need in ("stuck", "limit", "budget"):  # a yes leads to more visits, in the same sandbox
        question = wording.sandbox_refusal(decision.walk) + question
    put(decision, entries.PersonAsked(at=decision.now, need=need, question=question, report=report, cause=cause))


def ask_for_approval(decision: Decision, report: NodeReport) -> None:
    ask(decision, "approval", wording.approval(decision.walk.node, report), report)


def withdraw(decision: Decision, question: str, why: str) -> None:
    decision.record(entries.QuestionWithdrawn(at=decision.now, question=question, why=why))
    tracker_updates.remark(decision, f"No answer is needed any more: {why}.")


def put(decision: Decision, asked: entries.PersonAsked | entries.StepAsked) -> None:
    """Puts a question to people."""
    decision.record(asked)
    question = wording.step_question(asked) if isinstance(asked, entries.StepAsked) else wording.question(decision.walk)
    tracker_updates.on_asking(decision, question)
    session_updates.on_asking(decision, question)


def answer(decision: Decision, event: events.Answer) -> None:
    words = {"id": event.id, "by": event.by, "text": event.text}
    decision.record(entries.PersonAnswered(at=decision.now, approved=event.approved, **words))


def give_up(decision: Decision, ending: entries.WalkEnding, reason: str) -> None:
    withdraw_closing(decision)
    drop_conflicts(decision, "work on it was stopped")
    tracker_updates.on_giving_up(decision, reason)
    session_updates.on_giving_up(decision, reason)
    decision.record(entries.WalkEnded(at=decision.now, ending=ending))


def sync(decision: Decision, *, restore: bool = False, update: bool = False, delete: str | None = None) -> None:
    walk, (title, summary) = decision.walk, commit_words(decision.walk)
    action = SyncBranch(snapshot=walk.snapshot, keep_base=walk.wants_base, message=title, summary=summary)
    decision.issue(action.model_copy(update={"restore": restore, "update": update, "delete": delete}))


def commit_words(walk: Walk) -> tuple[str, str]:
    """A title and a body. The journal needs no more than a commit can use."""
    report = end.report if walk.visits and (end := walk.visits[-1].end) else None
    summary = report.gist if report and report.status == "success" else ""
    return f"{walk.ticket.key}: {walk.ticket.title}", summary[: 2 * limits.COMMIT_BODY_CHARACTERS]


def withdraw_closing(decision: Decision) -> bool:
    """Returns whether there was a write to withdraw. One that is being sent at this moment still arrives."""
    walk = decision.walk
    unsent = [number for number in walk.pending if _is_for_closing(walk, number)]
    for number in unsent:
        decision.record(entries.JobDone(at=decision.now, number=number, withdrawn=True))
    return bool(unsent)


def _is_for_closing(walk: Walk, number: int) -> bool:
    """Mailboxes may as well be closed, unless that is blocked, since a visit opens its own."""
    action, trouble = walk.pending[number].action, walk.pending[number].failure
    if not walk.closing or number < walk.closing.number:
        return False
    if isinstance(action, SetStatus):
        return action.mailbox is None or bool(trouble and trouble.conflict)
    return isinstance(action, Comment) and action.marker == comments.success_marker(situation_of(walk))


def drop_conflicts(decision: Decision, why: str) -> None:
    """Or they would hold up the rest of their line for good. The branch's stays: it is how the work gets out."""
    for number, it in list(decision.walk.pending.items()):
        if it.failure and it.failure.conflict and not isinstance(it.action, SyncBranch):
            decision.record(entries.JobDone(at=decision.now, number=number, refusal=why))
