"""The rules by which people's commits are judged: the command gates that visits have passed run on the merged files.

That is an ordinary run, before the walk goes on. If a gate fails, the ticket goes back to an agent with its output.
"""

from farm.core.model.ticket import END, Feedback, NodeReport, Summary
from farm.engine.state import RunState
from farm.tickets.rules import entries, moves, tracker_updates, visits, wording
from farm.tickets.rules.check_state import PassedCheck
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.delivery import delivery_of
from farm.tickets.rules.state import Walk


def are_due(walk: Walk) -> bool:
    owed, node, arrival = walk.checks.owed, walk.current_node, walk.arrival
    if not (owed and arrival) or walk.closing or delivery_of(walk) in ("merged", "unchanged"):
        return False
    if node.pull or walk.put_off:
        return True
    # A person who moves a ticket wants it there as it is, and a node that is to mend it needs no reason to.
    is_sent_there = arrival.by or (arrival.outcome == "failure" and walk.node != END)
    if walk.terms_change and walk.terms_change.back_to == walk.node:
        return False  # or a gate that fails would lead the ticket past this node
    return not is_sent_there and any(it.node != walk.node for it in owed)


def start(decision: Decision, doubted: PassedCheck | None = None) -> None:
    """Of all that are owed; or of one that has failed, on the files from before people's commits."""
    walk = decision.walk
    checks = tuple(it.check for it in ([doubted] if doubted else walk.checks.owed))
    command = visits.run_of_checks(walk, checks, decision.now, doubted.doubt if doubted else None)
    earlier = doubted.check.step.id if doubted else None
    decision.record(entries.CheckStarted(at=decision.now, run=command.id, earlier=earlier))
    decision.commands.append(command)


def end_of(run: RunState) -> entries.CheckEnded:
    assert run.reason
    failed = run.failed_step if run.reason == "step_failed" else None
    return entries.CheckEnded(
        at=0,
        reason=(failed and failed.reason) or run.reason,
        failed=failed.id if failed else None,
        error=failed.error if failed else None,
        excerpt=failed.outcome.excerpt if failed and failed.outcome else "",
        passed={it.id: it.outcome.verdicts for it in run.steps if it.outcome and it.phase == "succeeded"},
        worker_id=run.checkout.worker_id if run.checkout else None,
    )


def on_ended(decision: Decision, end: entries.CheckEnded) -> None:
    walk, state = decision.walk, decision.walk.checks
    is_of_earlier_files, has_failed = state.earlier is not None, end.reason == "verification_failed"
    # Gates that failed without people's commits as well are outdated, and the others are checked again.
    failure = (
        (state.failure if end.reason == "success" else None) if is_of_earlier_files else end if has_failed else None
    )
    gates = state.named(failure.failed) if failure else None
    is_settled = bool(gates and (is_of_earlier_files or not gates.doubt))
    report = _report(walk, gates, failure) if gates and failure and is_settled else None
    decision.record(end.model_copy(update={"at": decision.now, "report": report}))
    if walk.stop:
        return
    if report:
        _send_back(decision, report)
    elif gates:
        start(decision, gates)
    elif not (has_failed or end.reason == "success"):
        cause = wording.breakdown(end.reason, end.error)
        moves.ask(decision, "stuck", f"The checks cannot be run on the branch: {cause}. Try them again?")


def _report(walk: Walk, gates: PassedCheck, failure: entries.CheckEnded) -> NodeReport:
    target: str | None = gates.node
    if walk.current_node.pull:
        route = walk.current_node.route_for("integration")
        target = route.target if route else None
    since = "Under the changed workflow" if gates.is_new else "With people's commits merged in"
    reason = f"{since}, the branch fails the checks of {gates.node}: {failure.error or 'one has failed'}."
    return NodeReport(
        status="failure",
        next_step=target,
        summary=Summary(not_completed=reason),
        feedback=Feedback(
            reason_for_next_step=reason,
            required_actions="Put right what the check found, so that both their aims and the ticket's hold.",
            relevant_context=failure.excerpt.strip() or "None",
            expected_result="The check passes.",
        ),
    )


def _send_back(decision: Decision, report: NodeReport) -> None:
    walk, reason = decision.walk, report.feedback.reason_for_next_step
    if walk.current_node.pull:
        moves.follow_for(decision, report, "integration")
        return
    assert report.next_step
    tracker_updates.remark(decision, f"{reason} It goes back to **{report.next_step}**.")
    if report.next_step != walk.node:
        tracker_updates.on_leaving(decision)
    moves.enter(decision, report.next_step, "failure")
