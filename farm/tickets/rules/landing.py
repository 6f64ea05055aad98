"""The rules of a walk in the landing queue: it joins, is merged and tested in its turn, and lands or goes back."""

from farm.core.model.attempt import Check, Work
from farm.core.model.ticket import END, Cause, Feedback, NodeReport, Summary
from farm.tickets.rules import entries, events, moves, tracker_updates, visits, wording
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.delivery import delivery_of
from farm.tickets.rules.jobs import (
    BRANCH_JOB,
    FORGE_JOB,
    TRACKER_JOB,
    BuildCandidate,
    Land,
    MergePull,
    SyncBranch,
    kind_of,
)
from farm.tickets.rules.state import Pending, Walk
from farm.tickets.texts import landing as texts


def advance(decision: Decision) -> None:
    """At a `merge` node, once the branch is pushed."""
    walk, delivery = decision.walk, delivery_of(decision.walk)
    if delivery == "deleted" or not walk.branch:
        moves.sync(decision, restore=True)
    elif delivery == "unchanged":
        moves.ask(decision, "stuck", "Nothing has changed, so there is nothing to merge. Look again?")
    elif delivery == "merged":
        _go_on(decision, walk.branch.commit)
    elif not gates_of(walk):
        remedy = f'give {walk.node} one under "verification", or move the ticket to where one runs'
        moves.ask(decision, "stuck", f"Its work has passed no check, so farm will not merge it; {remedy}. Look again?")
    elif walk.landing.approval == "outdated":
        moves.ask(decision, "approval", "Somebody has pushed to the branch since it was approved. Merge it as it is?")
    elif (lost := walk.checks.lost) and not walk.current_node.gates:
        cause = f"The checks of {', '.join(sorted(lost))} have changed, and its work has not passed the new ones"
        moves.ask(decision, "approval", f"{cause}. Move it there, or merge it without them?")
    else:
        decision.record(entries.QueueJoined(at=decision.now, commit=walk.branch.commit, base=walk.branch.base_name))


def gates_of(walk: Walk) -> tuple[Check, ...]:
    if step := walk.current_node.gates:
        return (Check(step=step, work=Work(text=""), secrets=walk.terms.workflow.secrets),)
    return tuple(it.check.model_copy(update={"tree": it.tree}) for it in walk.checks.passed)


def keep_place(decision: Decision) -> None:
    """After every event. A pull request is in the queue for just as long as nothing else stands before its merge."""
    walk, state = decision.walk, decision.walk.landing
    if state.joined and (sync := walk.next_job(BRANCH_JOB)) and sync.needs_a_person:
        moves.enter(decision, walk.node)
    elif state.joined and not _belongs(walk, decision.now):
        decision.record(entries.QueueLeft(at=decision.now))
    if not state.joined and walk.phase == "watching" and walk.pull and _belongs(walk, decision.now):
        pull = walk.pull.status.pull
        decision.record(entries.QueueJoined(at=decision.now, commit=pull.head, base=pull.base))


def _belongs(walk: Walk, now: int) -> bool:
    state, pull, terms = walk.landing, walk.pull, walk.current_node.pull
    if walk.stop or walk.conflict:
        return False
    if walk.phase == "landing":
        return True
    if not (pull and terms and terms.merge) or pull.status.conflicts or pull.status.pull.state != "open":
        return False
    if state.joined and (pull.status.pull.head, pull.status.pull.base) != (state.commit, state.joined.base):
        return False
    if awaited := pull.awaited(terms):
        # Those behind it wait meanwhile, or the base would have moved again by the time that the checks are done.
        is_under_way = state.joined and (state.is_updated or pull.status.pull.queued)
        return bool(is_under_way) and awaited.kind == "checks" and not pull.is_overdue
    return not pull.is_refused or pull.may_try_merging(now)


def on_turn(decision: Decision, turn: events.Turn) -> None:
    walk, state, candidate = decision.walk, decision.walk.landing, decision.walk.landing.candidate
    if not state.joined or walk.next_job(FORGE_JOB) or walk.next_job(BRANCH_JOB):
        return
    if turn.onto:
        is_current = candidate is not None and candidate.onto == turn.onto.tree
    else:  # one that has passed need not be made anew, since landing does that
        is_current = candidate is not None and (candidate.is_on_base or state.has_passed)
    if not is_current or state.is_stale:
        assert walk.snapshot
        onto = turn.onto.commit if turn.onto else None
        facts = {"commit": state.commit, "base": state.joined.base, "snapshot": walk.snapshot, "known": candidate}
        decision.issue(BuildCandidate.model_validate(facts | {"onto": onto, "touched": turn.touched}))
        return
    if not (state.has_failed or state.verdict or state.run):
        _test(decision)
    if not turn.onto and state.has_failed:
        _send_back(decision)
    elif not turn.onto and state.has_passed:
        _land(decision)


def _test(decision: Decision) -> None:
    walk, candidate, gates = decision.walk, decision.walk.landing.candidate, gates_of(decision.walk)
    assert candidate
    if candidate.touched and not walk.touched:
        return  # its checkout may be used without a sandbox, so it waits until the agents' changes are the base's
    if all(it.tree == candidate.files for it in gates):
        decision.record(entries.CandidateJudged(at=decision.now, reason="success"))
        return
    command = visits.run_of_checks(walk, gates, decision.now, candidate.snapshot)
    decision.record(entries.CandidateStarted(at=decision.now, run=command.id))
    decision.commands.append(command)


def on_judged(decision: Decision, end: entries.CheckEnded) -> None:
    decision.record(entries.CandidateJudged.model_validate(end.model_dump(exclude={"kind"}) | {"at": decision.now}))


def _land(decision: Decision) -> None:
    """First it looks at the ticket, which a person may have set aside or closed while it waited."""
    walk, state, terms = decision.walk, decision.walk.landing, decision.walk.current_node.pull
    assert terms
    assert state.joined
    assert state.candidate
    assert state.candidate.tree
    pull = walk.pull if walk.phase == "watching" else None
    if pull and (pull.awaited(terms) or not pull.may_try_merging(decision.now)):
        return
    if pull and not (gates_of(walk) or terms.checks == () or state.candidate.is_branch):
        moves.sync(decision, update=True)  # with no gates, only the forge's checks can judge that tree
    elif not state.status_checked:
        tracker_updates.check_status(decision)
    elif walk.next_job(TRACKER_JOB):
        return
    elif pull:
        approvals = [it.id for it in pull.status.reviews if it.approves]
        facts = {"number": pull.status.pull.number, "commit": state.commit, "terms": terms, "approvals": approvals}
        tested = {"tree": state.candidate.tree, "were_red": sorted(pull.were_red)}
        decision.issue(MergePull.model_validate(facts | tested))
    else:
        title, summary = moves.commit_words(walk)
        what = {"commit": state.commit, "base": state.joined.base, "tree": state.candidate.tree}
        method = terms.merge_method or "merge"
        decision.issue(Land.model_validate(what | {"method": method, "title": title, "summary": summary}))


def on_done(decision: Decision, job: Pending, event: events.Done) -> None:
    walk, state = decision.walk, decision.walk.landing
    if not state.joined:
        return
    if event.landing == "landed":
        _go_on(decision, state.commit)
    elif event.landing == "branch_moved":
        moves.sync(decision)
        moves.enter(decision, walk.node)
    elif event.landing == "behind":
        moves.sync(decision, update=True)
    elif isinstance(job.action, SyncBranch) and job.action.update and event.branch:
        is_as_tested = state.candidate and state.candidate.files == event.branch.tree
        if event.branch.by_people and not is_as_tested:  # their commits have had no approval
            moves.enter(decision, walk.node)
        else:
            decision.record(entries.BranchUpdated(at=decision.now, commit=event.branch.commit))
    elif (
        job.needs_a_person and kind_of(job.action) == FORGE_JOB
    ):  # others have gone past it meanwhile, so it joins anew
        decision.record(entries.QueueLeft(at=decision.now))


def _go_on(decision: Decision, commit: str) -> None:
    walk, onward = decision.walk, decision.walk.current_node.on_success[0].target
    assert walk.branch
    summary = Summary(completed=f"It is merged into {walk.branch.base_name or 'the base'}.", commits=commit)
    report = NodeReport(status="success", next_step=onward, summary=summary)
    decision.record(entries.LandingEnded(at=decision.now, report=report, commit=commit))
    after_the_merge(decision, report, commit)


def after_the_merge(decision: Decision, report: NodeReport, commit: str) -> None:
    deletes = decision.walk.current_node.delete_branch
    moves.drop_conflicts(decision, "its work is merged")
    if deletes or report.next_step != END:
        moves.sync(decision, delete=commit if deletes else None)
    moves.follow(decision, report)


def _send_back(decision: Decision) -> None:
    state, candidate = decision.walk.landing, decision.walk.landing.candidate
    assert candidate
    assert state.joined
    base, verdict = state.joined.base or "the base", state.verdict
    if candidate.conflicts:
        _follow(decision, "conflict", texts.after_conflict(base, candidate.conflicts, candidate.gained))
    elif verdict and verdict.reason == "verification_failed":
        _follow(decision, "integration", texts.after_failed_gates(base, candidate, verdict.error, verdict.excerpt))
    elif verdict:
        cause = wording.breakdown(verdict.reason, verdict.error)
        moves.ask(decision, "stuck", f"The checks cannot be run on its merge with {base}: {cause}. Try again?")


def _follow(decision: Decision, cause: Cause, feedback: Feedback) -> None:
    route, summary = decision.walk.current_node.route_for(cause), Summary(not_completed=feedback.reason_for_next_step)
    report = NodeReport(status="failure", next_step=route.target if route else None, summary=summary, feedback=feedback)
    decision.record(entries.LandingEnded(at=decision.now, report=report))
    moves.follow_for(decision, report, cause, update=cause == "integration")


def awaited(walk: Walk) -> str:
    """Completes "it waits for ...", for a walk that is in the queue."""
    state, job = walk.landing, walk.next_job(BRANCH_JOB) or walk.next_job(FORGE_JOB)
    if job and job.failure:
        return f"the git host: {job.failure.error}"
    if (write := walk.next_job(TRACKER_JOB)) and write.failure:
        return f"the tracker: {write.failure.error}"
    if walk.next_job(BRANCH_JOB):
        return "its branch to be brought up to date"
    if wait := walk.pull_wait:
        return wait.what
    if state.is_run_wanted:
        return "the gates, on its merge with the base and the changes ahead"
    if state.has_failed:
        return "the changes ahead, with which it " + ("fails its gates" if state.verdict else "conflicts")
    return "its turn to be merged" if state.has_passed else "its turn to be tested"
