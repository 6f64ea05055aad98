"""The rules by which a live walk takes a changed workflow. A run under way ends under the terms that it began with."""

from farm.core.model.ticket import END, ApplyOutcome, Cause, Node, NodeReport, Route, Terms, Workflow
from farm.core.text import some_of
from farm.tickets.rules import changed_gates, end_node, entries, events, moves, tracker_updates
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.state import Walk

_NAMED = 5


def objection(walk: Walk, terms: Terms) -> tuple[ApplyOutcome, str] | None:
    """Why there is nothing to record."""
    if not walk.in_progress or (walk.stop and walk.stop.then is None):
        return "unchanged", "it is ending"
    if _own(walk, terms) == (walk.next_terms or walk.terms):
        return ("pending", _awaited(walk)) if walk.next_terms else ("unchanged", "it has this definition already")
    if gone := _lacking(walk, terms):
        key = walk.ticket.key
        remedy = f"`farm ticket cancel {key}` and then `farm ticket move {key} NODE` give it the new one"
        return "left", f"{gone} is gone, so it keeps the old definition; {remedy}"
    return None


def outcome(walk: Walk, node: str, question: str | None) -> tuple[ApplyOutcome, str]:
    """Of a walk that has just been given new terms. Before, it was at that node and had that question open."""
    change = walk.terms_change
    assert change
    if change.waits:
        return "pending", _awaited(walk)
    if change.back_to:
        told = [f"it goes back from {node} to {change.back_to}, for a gate or an approval that is new there"]
    else:
        told = [f"it stays at {node}" if node == walk.node else f"it goes on from {node} to {walk.node}"]
    if question and walk.question and walk.open_question:
        told.append("its question stands" if walk.open_question.id == question else "it asks anew")
    elif question and not walk.put_off:
        told.append("its question is withdrawn")
    if owed := [name for name in change.owed if name != change.back_to]:
        told.append(f"it must still pass the changed gates of {some_of(owed, _NAMED)}")
    return "applied", "; ".join(told)


def on_apply(decision: Decision, event: events.Apply) -> None:
    walk = decision.walk
    if objection(walk, event.terms):
        return
    change = entries.TermsChanged(at=decision.now, terms=_own(walk, event.terms), by=event.by, waits=True)
    if _must_wait(walk):
        decision.record(change)
    else:
        _take(decision, change)


def are_due(walk: Walk) -> bool:
    """Whether it can now take terms that have had to wait."""
    if walk.next_terms is None or not walk.in_progress or (walk.stop and walk.stop.then is None):
        return False
    return not (_must_wait(walk) or _lacking(walk, walk.next_terms))


def workflow_ahead(walk: Walk) -> Workflow:
    """That in which its next move is made."""
    return (walk.next_terms if walk.next_terms and not _lacking(walk, walk.next_terms) else walk.terms).workflow


def take_due(decision: Decision, report: NodeReport | None = None) -> None:
    """`report` is that of the visit which has just ended, and has not been followed."""
    assert decision.walk.terms_change
    _take(decision, decision.walk.terms_change, report)


def _own(walk: Walk, terms: Terms) -> Terms:
    return terms.model_copy(update={"branch": walk.terms.branch})


def _lacking(walk: Walk, terms: Terms) -> str | None:
    needed = filter(None, (walk.node, walk.stop.then if walk.stop else None))
    return next((it for it in needed if it not in terms.workflow.nodes), None)


def _must_wait(walk: Walk) -> bool:
    """A person who has closed its pull request is to say whether it goes on, and no change of a file."""
    is_closed = walk.pull is not None and walk.pull.status.pull.state == "closed"
    asks_about_that = is_closed and walk.question and walk.current_node.pull and not walk.stop
    return walk.phase in ("visiting", "checking") or bool(asks_about_that)


def _awaited(walk: Walk) -> str:
    return (
        f"it takes effect once {'its question is answered' if walk.question else f'the run at {walk.node} has ended'}"
    )


def _take(decision: Decision, change: entries.TermsChanged, report: NodeReport | None = None) -> None:
    walk, before = decision.walk, decision.walk.terms
    asked, is_open, cause = walk.question or walk.put_off, walk.open_question, None
    if asked and asked.report:
        report, cause = asked.report, asked.cause
    here = change.terms.workflow.nodes[walk.node]
    route = _route_for(report, cause, walk.current_node, here) if report else None
    due = changed_gates.arrears(walk, change.terms, route.target if route else walk.node)
    back_to, onward = (None, None) if walk.stop else (due.back_to, route.target if route else None)
    facts = {"at": decision.now, "waits": False, "back_to": back_to, "onward": onward}
    decision.record(change.model_copy(update=vars(due) | facts))
    tracker_updates.on_new_terms(decision, before)
    if walk.stop:
        return
    if asked and not back_to and _stands(walk, asked, before, route):
        if walk.question:
            tracker_updates.on_waiting(decision)
        return
    if walk.question and is_open:
        moves.withdraw(decision, is_open.id, "the workflow has changed")
    if back_to:
        _go_back(decision, back_to, report)
    elif report and route:
        was_approved = bool(asked and asked.need == "limit" and before.workflow.nodes[walk.node].type == "hitl")
        _go_on(decision, report, route, was_approved and route.target == report.next_step)
    elif walk.node == END:  # to enter it again would forget how it came there
        tracker_updates.on_going_on(decision)
    elif asked or report or here.pull or before.workflow.nodes[walk.node].pull or walk.phase != "entering":
        moves.sync(decision)
        moves.enter(decision, walk.node)
    else:
        moves.sync(decision)


def _route_for(report: NodeReport, cause: Cause | None, old: Node, new: Node) -> Route | None:
    """The one that it names, or the one that has taken its place. Where that is not plain, the node must say again."""
    if type(old.step) is not type(new.step):
        return None
    was: list[tuple[str | None, Cause | None]] = [(it.target, it.cause) for it in old.routes(report.status)]
    routes = new.routes(report.status)
    if same := next((it for it in routes if (it.target, it.cause) == (report.next_step, cause)), None):
        return same
    if (report.next_step, cause) not in was or len(was) != len(routes):
        return None
    route = routes[was.index((report.next_step, cause))]
    fails_to_the_end = report.status == "failure" and route.target == END  # which no gate has judged
    return None if (route.target, route.cause) in was or route.cause != cause or fails_to_the_end else route


def _stands(walk: Walk, asked: entries.PersonAsked, before: Terms, route: Route | None) -> bool:
    """Whether an answer would mean what it did."""
    old, new, here = before.workflow, walk.terms.workflow, walk.current_node
    if asked.report:
        if not route or route.target != asked.report.next_step or here.type != old.nodes[walk.node].type:
            return False
        if asked.need == "limit":
            return walk.route_counts[walk.node, asked.report.status, route.target, route.cause] >= route.limit
        was, now = old.nodes[route.target], new.nodes[route.target]
        return (was.type, was.pull) == (now.type, now.pull)
    if asked.need == "stuck":  # the change may be the cure
        needs = ("setup", "setup_inputs", "setup_memory_limit", "secrets")
        is_as_it_was = here == old.nodes[walk.node] and all(getattr(old, it) == getattr(new, it) for it in needs)
        return is_as_it_was and not any(it.is_new for it in walk.checks.owed if here.pull)
    if asked.need == "budget":
        return old.budget == new.budget
    return asked.need == "push" or asked.question == end_node.question(walk)


def _go_back(decision: Decision, node: str, report: NodeReport | None) -> None:
    if report:
        tracker_updates.on_report(decision, report.model_copy(update={"next_step": None}))
    tracker_updates.on_going_back_for_new_terms(decision, node)
    moves.sync(decision)
    moves.enter(decision, node)


def _go_on(decision: Decision, report: NodeReport, route: Route, is_approved: bool) -> None:
    walk, report = decision.walk, report.model_copy(update={"next_step": route.target})
    moves.sync(decision)
    end = walk.visits[-1].end if walk.visits else None
    if walk.current_node.type == "hitl" and end and end.reason == "success" and not is_approved:
        moves.ask_for_approval(decision, report)
    else:
        moves.follow(decision, report, route.cause)
