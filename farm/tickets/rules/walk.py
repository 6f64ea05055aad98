"""The rules of a walk: (state, event, now) gives journal entries and commands. No I/O, no clock, no chance.

`decide` records what an event says, and then `_advance` does what the walk's node calls for. Its phases:

    entering  It has come to a node, and waits until its jobs for the tracker and the branch have been tried.
    visiting  The node's step is a run (`visits`). The report that ends it names the next node (`moves.follow`).
    checking  People's commits have come in, and the visits' gates are run on the merged files (`checks`).
    watching  At a `pullRequest` node, it waits for checks and a review (`pull_request`).
    landing   At a `merge` node, it is in the queue (`landing`), as it also is while its pull request is ready.
    asking    It waits for a person (`questions`).
    ended     The ticket is closed (`end_node`), or the walk was given up.

A job is an entry too: `decision.issue` puts it in `walk.pending`, and so in the outbox, until its `Done`.
"""

from typing import assert_never

from farm.core import limits
from farm.core.errors import Refusal
from farm.core.model.flow import FlowStep
from farm.core.model.ticket import END, START, Feedback, NodeReport, Summary, Ticket, Workflow
from farm.core.text import Speller, quoted
from farm.tickets.rules import (
    checks,
    end_node,
    entries,
    events,
    landing,
    moves,
    new_terms,
    pull_request,
    questions,
    session_updates,
    tracker_updates,
    visits,
    wording,
)
from farm.tickets.rules.decision import CancelRun, Decision
from farm.tickets.rules.entries import VisitEnded
from farm.tickets.rules.jobs import TRACKER_JOB, SyncBranch
from farm.tickets.rules.state import Walk
from farm.tickets.task_config import task_config


def begin(id: str, event: events.Start, now: int) -> Decision:
    """Raises `Refusal`."""
    decision = Decision(Walk(id, event.terms, event.ticket, now), now)
    _start(decision, event)
    _advance(decision)
    return decision


def decide(walk: Walk, event: events.Event, now: int) -> Decision:
    """Raises `Refusal`, only for a person's events, and before anything is recorded."""
    decision, wanted_its_run = Decision(walk, now), walk.landing.is_run_wanted
    _hear(decision, event)
    _advance(decision)
    if wanted_its_run and (run := walk.landing.run) and not walk.landing.is_run_wanted:
        decision.commands.append(CancelRun(run, "the landing queue"))
    return decision


def _hear(decision: Decision, event: events.Event) -> None:
    walk, now = decision.walk, decision.now
    match event:
        case events.Start() | events.Answer() | events.Tell() | events.Stop() if event.id and event.id in walk.requests:
            pass
        case events.Start():
            _on_start(decision, event)
        case events.Apply():
            new_terms.on_apply(decision, event)
        case events.Admit():
            decision.record(entries.WalkAdmitted(at=now))
            if walk.node != END:
                session_updates.on_entering(decision)
        case events.PassedOn():
            decision.record(entries.RequestPassedOn(at=now, id=event.id))
        case events.Seen():
            _on_seen(decision, event)
        case events.Pushed():
            questions.on_pushed(decision, event)
        case events.PullPolled():
            pull_request.on_poll(decision, event)
        case events.PullPollFailed():
            pull_request.note_if_overdue(decision)
        case events.Done() | events.Failed():
            _on_job(decision, event)
        case VisitEnded():
            _on_visit_ended(decision, event)
        case events.Turn():
            landing.on_turn(decision, event)
        case entries.CheckEnded() if walk.landing.run:
            landing.on_judged(decision, event)
        case entries.CheckEnded():
            checks.on_ended(decision, event)
        case entries.StepAsked() | entries.StepAnswered() | entries.StepWithdrawn():
            questions.on_step_news(decision, event)
        case events.Answer():
            questions.on_answer(decision, event)
        case events.Tell():
            _queue(decision, event)
        case events.Stop():
            _on_stop(decision, event)
        case _:
            assert_never(event)


def start_node_for(workflow: Workflow, status: str) -> str | None:
    """The node at which a ticket with this status begins. None if only other statuses let one in."""
    routes = workflow.nodes[START].on_success
    return start_node_named_by(workflow, status) or next((it.target for it in routes if it.status is None), None)


def start_node_named_by(workflow: Workflow, status: str) -> str | None:
    routes = workflow.nodes[START].on_success
    return next((it.target for it in routes if it.status and it.status.casefold() == status.casefold()), None)


def is_move_to_a_start_node(workflow: Workflow, before: str, status: str) -> bool:
    return status.casefold() != before.casefold() and start_node_named_by(workflow, status) is not None


def is_edited(walk: Walk, ticket: Ticket) -> bool:
    return ticket.edits_count and (ticket.title, ticket.body) != (walk.ticket.title, walk.ticket.body)


def _as_vouched_for(walk: Walk, ticket: Ticket) -> Ticket:
    if ticket.edits_count:
        return ticket
    return ticket.model_copy(update={"title": walk.ticket.title, "body": walk.ticket.body})


def is_undelegated(walk: Walk, ticket: Ticket) -> bool:
    if ticket.delegated or not walk.ticket.delegated or walk.stop or not walk.in_progress:
        return False
    return task_config(walk.terms.repo_config, walk.terms.workflow).filters.delegated


def _was_moved(walk: Walk, workflow: Workflow, status: str) -> bool:
    return not walk.next_job(TRACKER_JOB) and is_move_to_a_start_node(workflow, walk.statuses[None], status)


def _on_start(decision: Decision, event: events.Start) -> None:
    walk = decision.walk
    if not event.by:
        if walk.ending == "succeeded" and _was_moved(walk, event.terms.workflow, event.ticket.status):
            _start(decision, event)
    elif not walk.ending:
        if event.node:
            _on_stop(decision, events.Stop(event.id, event.by, then=event.node, after=event.after))
    elif _is_repeat(walk, event.node or START, event.after):
        decision.record(entries.RequestPassedOn(at=decision.now, id=event.id))
    else:
        _start(decision, event)


def _start(decision: Decision, event: events.Start) -> None:
    workflow, origin = event.terms.workflow, decision.walk.node
    # A person's restart begins at the first entry if the ticket's status names none.
    node = event.node or start_node_for(workflow, event.ticket.status) or workflow.nodes[START].on_success[0].target
    _require_node(workflow, node)
    closed = decision.walk.statuses[None] if moves.withdraw_closing(decision) else None
    moves.drop_conflicts(decision, "work on it began again")
    # A new title or prefix must not leave the work behind on the old branch.
    terms = event.terms.model_copy(update={"branch": decision.walk.terms.branch})
    ticket = _as_vouched_for(decision.walk, event.ticket)
    order = {"by": event.by, "id": event.id, "node": event.node, "queued": event.queued}
    decision.record(entries.WalkStarted.model_validate({"at": decision.now, "terms": terms, "ticket": ticket} | order))
    for message in (it for it in event.messages if it.id not in decision.walk.requests):
        decision.record(entries.MessageQueued(at=decision.now, **vars(message)))
    if closed:
        tracker_updates.on_reopening(decision, ticket.status, closed)
    tracker_updates.on_start(decision)
    moves.sync(decision)
    if event.by and event.node:
        moves.send(decision, origin if origin in workflow.nodes else START, node, event.by)
    else:
        moves.enter(decision, node)


def _on_seen(decision: Decision, event: events.Seen) -> None:
    walk, ticket, workflow = decision.walk, event.ticket, decision.walk.terms.workflow
    if walk.ending or event.size != walk.size:
        return
    if is_undelegated(walk, ticket):
        _on_stop(decision, events.Stop(decision.next_id, "the tracker", "it is no longer delegated to farm"))
        return
    moved = walk.phase in ("asking", "watching", "landing") and _was_moved(walk, workflow, ticket.status)
    if moved or is_edited(walk, ticket):
        decision.record(entries.TicketEdited(at=decision.now, ticket=_as_vouched_for(walk, ticket), moved=moved))
    if moved:
        moves.move(
            decision, start_node_for(workflow, ticket.status) or walk.node, f"the status {quoted(ticket.status)}"
        )


def _on_job(decision: Decision, event: events.Done | events.Failed) -> None:
    walk, now = decision.walk, decision.now
    if (pending := walk.pending.get(event.number)) is None:
        return
    if isinstance(event, events.Done):
        decision.record(entries.JobDone(at=now, **vars(event)))
        if isinstance(pending.action, SyncBranch):
            questions.on_synced(decision, event.branch)
        pull_request.on_done(decision, pending.action, event)
        landing.on_done(decision, pending, event)
        return
    known = pending.failure
    if known and (known.conflict, known.refused) > (event.conflict, event.refused):
        return  # an outage is no news that a conflict or a refusal is over
    overdue = not (event.conflict or event.refused) and now - pending.since > limits.OVERDUE_MS
    trouble = entries.JobFailing(at=now, overdue=overdue, **vars(event))
    if not known or known.model_copy(update={"at": now, "error": event.error}) != trouble:
        decision.record(trouble)
    if walk.ending in ("canceled", "failed"):
        moves.drop_conflicts(decision, "work on it was stopped")


def _on_visit_ended(decision: Decision, end: VisitEnded) -> None:
    walk = decision.walk
    report = end.report or _fallback_report(walk, end)
    decision.record(end.model_copy(update={"at": decision.now, "report": report}))
    moves.sync(decision)
    over = (it := visits.budget_use(walk)) and it.excess
    if walk.stop or (end.reason == "budget_exceeded" and over):
        return
    if report and report.next_step and new_terms.are_due(walk):
        new_terms.take_due(decision, report)
    elif report and walk.current_node.type == "hitl" and end.reason == "success" and report.next_step:
        moves.ask_for_approval(decision, report)
    elif report:
        moves.follow(decision, report)
    elif (
        end.reason not in ("worker_error", "timeout", "crashed")
        or not end.retryable
        or walk.errors > limits.VISIT_RETRIES
    ):
        cause = wording.breakdown(end.reason, end.error)
        moves.ask(decision, "stuck", f"{walk.node} cannot go on: {cause}. Try it again?")


def _fallback_report(walk: Walk, end: VisitEnded) -> NodeReport | None:
    """A flow makes no report, and what an agent claimed does not count once a gate has failed."""
    node = walk.current_node
    if end.reason == "success":
        done = (
            f"All steps of {node.step.flow.name} succeeded." if isinstance(node.step, FlowStep) else "It was skipped."
        )
        return NodeReport(status="success", next_step=node.on_success[0].target, summary=Summary(completed=done))
    # Unchecked work must not end the walk as if it were done.
    target = next((route.target for route in node.on_failure if route.target != END), None)
    if end.reason != "verification_failed" or not end.retryable or target is None:
        return None
    error = end.error or "A check failed."
    return NodeReport(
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


def _queue(decision: Decision, event: events.Tell) -> None:
    walk = decision.walk
    if len(walk.messages) >= limits.MESSAGES_PER_STEP and not event.id.endswith(events.UNHEARD):
        raise Refusal(f"{limits.MESSAGES_PER_STEP} messages wait for ticket {walk.ticket.key}, which is the limit")
    if not walk.in_progress:
        raise Refusal(f"work on ticket {walk.ticket.key} is over, so no agent would read that")
    decision.record(entries.MessageQueued(at=decision.now, **vars(event)))


def _on_stop(decision: Decision, event: events.Stop) -> None:
    walk = decision.walk
    if event.then is not None:
        _require_node(new_terms.workflow_ahead(walk), event.then)
    if walk.ending and event.then is None:
        moves.drop_conflicts(decision, f"{event.by} canceled it")
    if walk.ending or (walk.closing and event.then is None and not walk.conflict):
        return  # its work is done, and only the last writes are under way
    if _is_repeat(walk, event.then, event.after):
        decision.record(entries.RequestPassedOn(at=decision.now, id=event.id))
        return
    if walk.run and not walk.stop:  # a second cancel of the run would end its `always` steps
        decision.commands.append(CancelRun(walk.run, event.by))
    decision.record(entries.StopRequested(at=decision.now, **vars(event)))


def _is_repeat(walk: Walk, target: str | None, after: int | None) -> bool:
    """Whether a cancel (no target), restart or move asks for what another has just brought about. Raises `Refusal`."""
    if after is not None and after < len(walk.requested_targets):
        if walk.requested_targets[-1] == target:
            return True
        raise Refusal(f"ticket {walk.ticket.key} has been moved, canceled or restarted meanwhile, so nothing was done")
    if walk.stop:
        return walk.stop.then == target
    if target != walk.node or not (arrival := walk.arrival):
        return False
    if target == END:
        return walk.ending == "succeeded" or bool(walk.closing) or (bool(arrival.by) and walk.phase == "entering")
    has_come_to_a_result = walk.errors or walk.phase in ("asking", "ended")
    return bool(arrival.by) and not has_come_to_a_result


def _advance(decision: Decision) -> None:
    walk = decision.walk
    if new_terms.are_due(walk):
        new_terms.take_due(decision)
    landing.keep_place(decision)
    if walk.run:
        return
    if stop := walk.stop:
        if stop.then is None:
            moves.give_up(decision, "canceled", wording.cancellation(stop))
        else:
            moves.move(decision, stop.then, stop.by)
    if walk.phase != "entering" or walk.conflict or (walk.queued_at is not None and walk.node != END):
        return
    if sync := walk.awaited_sync:
        if (trouble := sync.failure) and (trouble.refused or trouble.overdue):
            question = f"Farm {trouble.error.rstrip('.')}. It goes on by itself once that is put right. Try again now?"
            moves.ask(decision, "push", question)
    elif checks.are_due(walk):
        checks.start(decision)
    elif walk.put_off:
        questions.ask_anew(decision, walk.put_off, is_checked=not walk.checks.owed)
    elif walk.current_node.step:
        _visit(decision)
    elif walk.has_tried(TRACKER_JOB) and walk.current_node.type == "merge":
        landing.advance(decision)
        if walk.phase == "entering":
            _advance(decision)
    elif walk.has_tried(TRACKER_JOB) and walk.current_node.pull:
        pull_request.advance(decision, walk.current_node.pull)
    elif walk.has_tried(TRACKER_JOB):
        end_node.advance(decision)


def _visit(decision: Decision) -> None:
    walk = decision.walk
    if (use := visits.budget_use(walk)) and use.excess:
        moves.ask(decision, "budget", f"The ticket has {use.excess}. Allow as much again?")
        return
    if not walk.status_checked:
        tracker_updates.check_status(decision)
    if walk.snapshot and walk.has_tried(TRACKER_JOB):
        command = visits.run_for(walk, decision.now)
        decision.record(entries.VisitStarted(at=decision.now, run=command.id))
        decision.commands.append(command)


def _require_node(workflow: Workflow, name: str) -> None:
    names = [it for it in workflow.nodes if it != START]
    if name not in names:
        hint = Speller(names).hint(name) or f"; it has {', '.join(names)}"
        raise Refusal(f"the workflow {workflow.name} has no node {quoted(name)} to go to{hint}")
