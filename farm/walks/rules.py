"""The rules of a walk: (state, event, now) gives journal entries and commands. No I/O, no clock, no chance."""

from typing import assert_never

from farm import limits
from farm.engine.decision import Refusal
from farm.flows.model import FlowStep
from farm.flows.problems import quoted
from farm.flows.spelling import Speller
from farm.tickets.model import END, START, Feedback, Report, Summary, Ticket, Workflow
from farm.tickets.task_config import task_config
from farm.walks import entries, events, moves, narration, paperwork, pull_rules, visits
from farm.walks.chores import BRANCH, TRACKER
from farm.walks.decision import CancelRun, Decision
from farm.walks.entries import VisitEnded
from farm.walks.state import Walk


def begin(id: str, event: events.Start, now: int) -> Decision:
    """Raises `Refusal`."""
    decision = Decision(Walk(id, event.terms, event.ticket, now), now)
    _start(decision, event)
    _advance(decision)
    return decision


def decide(walk: Walk, event: events.Event, now: int) -> Decision:
    """Raises `Refusal`, only for a person's events, and before anything is recorded."""
    decision = Decision(walk, now)
    match event:
        case events.Start() | events.Answer() | events.Tell() | events.Stop() if event.id and event.id in walk.requests:
            pass
        case events.Start():
            moved = _was_moved(walk, event.terms.workflow, event.ticket.status)
            if walk.ending and (event.by or (moved and walk.ending == "succeeded")):
                _start(decision, event)
        case events.PassedOn():
            decision.record(entries.RequestPassedOn(at=now, id=event.id))
        case events.Seen():
            _on_seen(decision, event)
        case events.Sighted():
            pull_rules.on_sight(decision, event)
        case events.Done() | events.Troubled():
            _on_chore(decision, event)
        case VisitEnded():
            _on_visit_ended(decision, event)
        case events.Answer() if walk.phase == "watching":
            pull_rules.on_answer(decision, event)
        case events.Answer():
            _on_answer(decision, event)
        case events.Tell():
            _queue(decision, event)
        case events.Stop():
            _on_stop(decision, event)
        case _:
            assert_never(event)
    _advance(decision)
    return decision


def entry_for(workflow: Workflow, status: str) -> str | None:
    """The node at which a ticket with this status begins. None if only other statuses let one in."""
    routes = workflow.nodes[START].on_success
    return entry_named_by(workflow, status) or next((it.target for it in routes if it.status is None), None)


def entry_named_by(workflow: Workflow, status: str) -> str | None:
    routes = workflow.nodes[START].on_success
    return next((it.target for it in routes if it.status and it.status.casefold() == status.casefold()), None)


def is_move_to_an_entry(workflow: Workflow, before: str, status: str) -> bool:
    return status.casefold() != before.casefold() and entry_named_by(workflow, status) is not None


def is_edited(walk: Walk, ticket: Ticket) -> bool:
    return ticket.edits_count and (ticket.title, ticket.body) != (walk.ticket.title, walk.ticket.body)


def _as_vouched_for(walk: Walk, ticket: Ticket) -> Ticket:
    if ticket.edits_count:
        return ticket
    return ticket.model_copy(update={"title": walk.ticket.title, "body": walk.ticket.body})


def is_taken_back(walk: Walk, ticket: Ticket) -> bool:
    if ticket.delegated or not walk.ticket.delegated or walk.stop or not walk.in_progress:
        return False
    return task_config(walk.terms.repo_config, walk.terms.workflow).filters.delegated


def _was_moved(walk: Walk, workflow: Workflow, status: str) -> bool:
    return not walk.next_chore(TRACKER) and is_move_to_an_entry(workflow, walk.statuses[None], status)


def _start(decision: Decision, event: events.Start) -> None:
    workflow = event.terms.workflow
    # A person's restart begins at the first entry if the ticket's status names none.
    node = event.node or entry_for(workflow, event.ticket.status) or workflow.nodes[START].on_success[0].target
    _require_node(workflow, node)
    moves.drop_conflicts(decision, "the walk began again")
    # A new title or prefix must not leave the work behind on the old branch.
    terms = event.terms.model_copy(update={"branch": decision.walk.terms.branch})
    ticket = _as_vouched_for(decision.walk, event.ticket)
    decision.record(entries.WalkStarted(at=decision.now, terms=terms, ticket=ticket, by=event.by, id=event.id))
    for message in (it for it in event.messages if it.id not in decision.walk.requests):
        decision.record(entries.MessageQueued(at=decision.now, **vars(message)))
    paperwork.on_start(decision)
    moves.sync(decision)
    moves.enter(decision, node)


def _on_seen(decision: Decision, event: events.Seen) -> None:
    walk, ticket, workflow = decision.walk, event.ticket, decision.walk.terms.workflow
    if walk.ending or event.size != walk.size:
        return
    if is_taken_back(walk, ticket):
        _on_stop(decision, events.Stop(decision.occasion, "the tracker", "it is no longer delegated to farm"))
        return
    moved = walk.phase in ("asking", "watching") and _was_moved(walk, workflow, ticket.status)
    if moved or is_edited(walk, ticket):
        decision.record(entries.TicketEdited(at=decision.now, ticket=_as_vouched_for(walk, ticket), moved=moved))
    if moved:
        moves.move(decision, entry_for(workflow, ticket.status) or walk.node, f"the status {quoted(ticket.status)}")


def _on_chore(decision: Decision, event: events.Done | events.Troubled) -> None:
    walk, now = decision.walk, decision.now
    if (pending := walk.pending.get(event.number)) is None:
        return
    if isinstance(event, events.Done):
        decision.record(entries.ChoreDone(at=now, **vars(event)))
        pull_rules.on_done(decision, pending.chore, event)
        return
    known = pending.trouble
    if known and known.conflict and not event.conflict:
        return  # an outage is no news that a conflict is over
    if not known or (known.conflict, known.snapshot) != (event.conflict, event.snapshot):
        decision.record(entries.ChoreTroubled(at=now, **vars(event)))
    if walk.ending in ("canceled", "failed"):
        moves.drop_conflicts(decision, "the walk was given up")


def _on_visit_ended(decision: Decision, end: VisitEnded) -> None:
    walk = decision.walk
    report = end.report or _report_in_its_place(walk, end)
    decision.record(end.model_copy(update={"at": decision.now, "report": report}))
    moves.sync(decision)
    over = (it := visits.standing(walk)) and it.excess
    if walk.stop or (end.reason == "budget_exceeded" and over):
        return
    if report and walk.here.type == "hitl" and end.reason == "success" and report.next_step:
        question = f"{walk.node} reports {report.status}, and would go on to {report.next_step}. Approve that?"
        moves.ask(decision, "approval", question, report)
    elif report:
        moves.follow(decision, report)
    elif end.reason not in ("worker_error", "timeout", "crashed") or not end.retryable or walk.errors > limits.REVISITS:
        cause = "its run was canceled" if end.reason == "canceled" else end.error or end.reason
        moves.ask(decision, "stuck", f"{walk.node} cannot go on: {cause.rstrip('.')}. Try it again?")


def _report_in_its_place(walk: Walk, end: VisitEnded) -> Report | None:
    """A flow makes no report, and what an agent claimed does not count once a gate has failed."""
    node = walk.here
    if end.reason == "success":
        done = f"The flow {node.step.flow.name} succeeded." if isinstance(node.step, FlowStep) else "It was skipped."
        return Report(status="success", next_step=node.on_success[0].target, summary=Summary(completed=done))
    # Unchecked work must not end the walk as if it were done.
    target = next((route.target for route in node.on_failure if route.target != END), None)
    if end.reason != "verification_failed" or not end.retryable or target is None:
        return None
    error = end.error or "A check failed."
    return Report(
        status="failure",
        next_step=target,
        summary=Summary(not_completed="The work did not pass its checks.", verification=error),
        feedback=Feedback(
            reason_for_next_step=error,
            required_actions="Put right what the check found.",
            relevant_context=end.excerpt.strip() or "None",
            expected_result="The check passes.",
        ),
    )


def _on_answer(decision: Decision, event: events.Answer) -> None:
    walk, question = decision.walk, decision.walk.question
    if question is None:
        raise Refusal(f"ticket {walk.ticket.key} does not wait for a decision; it is {walk.status} at {walk.node}")
    decision.record(entries.PersonAnswered(at=decision.now, **vars(event)))
    if not event.approved and question.need != "approval":
        moves.give_up(decision, "failed", f"{event.by} would not go on{': ' * bool(event.text)}{event.text}")
        return
    text = event.text if event.approved else f"I do not approve your last report. {event.text}".strip()
    if text:
        decision.record(entries.MessageQueued(at=decision.now, id=event.id, by=event.by, text=text))
    moves.sync(decision)
    if event.approved and question.report:
        moves.follow(decision, question.report, question.cause)
    else:
        moves.enter(decision, walk.node)


def _queue(decision: Decision, event: events.Tell) -> None:
    walk = decision.walk
    if len(walk.messages) >= limits.MESSAGES_PER_STEP:
        raise Refusal(f"{limits.MESSAGES_PER_STEP} messages wait for ticket {walk.ticket.key}, which is the limit")
    if not walk.in_progress:
        raise Refusal(f"the walk of ticket {walk.ticket.key} is over, so no agent would read that")
    decision.record(entries.MessageQueued(at=decision.now, **vars(event)))


def _on_stop(decision: Decision, event: events.Stop) -> None:
    walk = decision.walk
    if event.then is not None:
        _require_node(walk.terms.workflow, event.then)
    if walk.ending and event.then is None:
        moves.drop_conflicts(decision, f"{event.by} canceled it")
    if walk.ending or (walk.node == END and event.then is None and not walk.conflict):
        return  # its work is done, and only the last writes are under way
    decision.record(entries.StopRequested(at=decision.now, **vars(event)))
    if walk.run:
        decision.commands.append(CancelRun(walk.run, event.by))


def _advance(decision: Decision) -> None:
    walk = decision.walk
    if (stop := walk.stop) and walk.phase != "visiting":
        if stop.then is None:
            moves.give_up(decision, "canceled", stop.text or f"by {stop.by}")
        else:
            moves.move(decision, stop.then, stop.by)
    if walk.phase != "entering" or walk.conflict or not _has_been_tried(walk, BRANCH):
        return
    if walk.node == END:
        paperwork.on_closing(decision)  # only now, so that no ticket closes while its work is not on its branch
        if _has_been_tried(walk, TRACKER):
            narration.on_success(decision)
            decision.record(entries.WalkEnded(at=decision.now, ending="succeeded"))
    elif walk.here.pull:
        if _has_been_tried(walk, TRACKER):
            pull_rules.advance(decision, walk.here.pull)
    elif (standing := visits.standing(walk)) and standing.excess:
        moves.ask(decision, "budget", f"The ticket has {standing.excess}. Allow as much again?")
    elif _has_files(walk) and _has_been_tried(walk, TRACKER):
        command = visits.run_for(walk, decision.now)
        decision.record(entries.VisitStarted(at=decision.now, run=command.id))
        decision.commands.append(command)


def _has_files(walk: Walk) -> bool:
    """A sync that could not even commit has none to offer: the first, or one whose snapshot `farm gc` has removed."""
    trouble = (sync := walk.next_chore(BRANCH)) and sync.trouble
    return bool(trouble.snapshot if trouble else walk.snapshot)


def _has_been_tried(walk: Walk, kind: str) -> bool:
    """A tracker or git host that is down holds up no walk for longer than it takes to find that out."""
    return (first := walk.next_chore(kind)) is None or first.trouble is not None


def _require_node(workflow: Workflow, name: str) -> None:
    names = [it for it in workflow.nodes if it != START]
    if name not in names:
        hint = Speller(names).hint(name) or f"; it has {', '.join(names)}"
        raise Refusal(f"the workflow {workflow.name} has no node {quoted(name)} to go to{hint}")
