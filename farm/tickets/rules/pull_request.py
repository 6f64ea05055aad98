"""The rules of a `pullRequest` node: open it, watch it, and send the ticket back. `landing` merges it."""

from dataclasses import replace

from farm.core import limits
from farm.core.errors import Refusal
from farm.core.model.pull_request import PullRequest, PullReview, PullStatus, PullTerms
from farm.core.model.ticket import Cause, Feedback, NodeReport, Summary
from farm.engine.usage import spend_line
from farm.tickets.rules import entries, events, landing, moves, session_updates, tracker_updates
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.delivery import delivery_of, merged_pull
from farm.tickets.rules.jobs import BRANCH_JOB, FORGE_JOB, Action, MergePull, OpenPull
from farm.tickets.rules.pull_state import PullState, counted_checks
from farm.tickets.rules.state import Walk
from farm.tickets.texts import pull_request
from farm.tickets.texts.landing import after_conflict


def advance(decision: Decision, terms: PullTerms) -> None:
    """Only once the branch is pushed, or an older commit would be judged."""
    walk = decision.walk
    delivery, known = delivery_of(walk), walk.pull.status.pull if walk.pull else None
    is_open = known and known.state == "open"
    if delivery == "deleted":
        moves.sync(decision, restore=True)
    elif delivery == "unchanged" and not is_open:
        moves.ask(decision, "stuck", "Nothing has changed, so there is no pull request to open. Look again?")
    elif delivery == "merged" and not (is_open or merged_pull(walk)):
        onward = f"`farm ticket move {walk.ticket.key} {walk.current_node.on_success[0].target}` goes on without one"
        moves.ask(decision, "stuck", f"The base has its work, so no pull request is needed; {onward}. Look again?")
    elif not walk.next_job(FORGE_JOB):
        action = OpenPull(
            title=f"{walk.ticket.key}: {walk.ticket.title}",
            body=_body(walk),
            draft=terms.draft,
            # Once a person has been asked about a closed one, a new one is what they want.
            number=known.number if known and known.state != "closed" else None,
        )
        decision.issue(action)


def _body(walk: Walk) -> str:
    """It claims only the verdicts that hold for the branch as it is."""
    past = [it if walk.checks.holds(it.tree) else replace(it, verdicts=()) for it in walk.past]
    merged = [(node, it.gate) for node, it in walk.checks.on_merged_files()]
    return pull_request.pull_body(walk.ticket, past, spend_line(walk.used), merged)


def on_done(decision: Decision, action: Action, event: events.Done) -> None:
    walk = decision.walk
    if isinstance(action, OpenPull) and event.pull:
        is_new = not walk.pull or walk.pull.status.pull.number != event.pull.number
        decision.record(entries.WatchBegan(at=decision.now, pull=event.pull))
        if is_new:
            tracker_updates.on_pull_request(decision, event.pull)
        if event.pull.state == "open":
            session_updates.on_watching(decision, event.pull.url)
    elif isinstance(action, OpenPull):
        moves.ask(decision, "stuck", f"{walk.node} cannot open a pull request: {event.refusal}. Try it again?")
    elif isinstance(action, MergePull) and walk.pull and walk.pull.is_newly_refused:
        tracker_updates.remark(decision, f"The merge of {walk.pull.status.pull.url} was refused: {event.refusal}")
    elif event.landing == "untested" and event.pull:
        what = f"Somebody pushed to {event.pull.base} just as {event.pull.url} was merged, so the result is untested."
        tracker_updates.remark(decision, f"{what} To rule that out, have the repository require up-to-date branches.")
    if event.pull and (event.pull.state != "open" or event.pull.queued) and walk.pull:
        on_poll(decision, events.PullPolled(walk.pull.status.model_copy(update={"pull": event.pull}), walk.pull.began))


def on_poll(decision: Decision, event: events.PullPolled) -> None:
    walk, status, state, terms = decision.walk, event.status, decision.walk.pull, decision.walk.current_node.pull
    if not (state and terms and walk.is_watched) or event.began != state.began:
        return  # the look began before the last push
    if (walk.phase == "asking" and status.pull.state != "merged") or walk.next_job(BRANCH_JOB):
        return
    status = state.as_it_counts(status)
    if (seen := status.without_texts()) != state.status or not state.is_seen:
        decision.record(entries.PullSeen(at=decision.now, sight=seen))
    note_if_overdue(decision)
    if status.pull.state == "merged":
        _on_merged(decision, status.pull)
    elif status.pull.state == "closed":
        moves.ask(decision, "stuck", f"The pull request {status.pull.url} was closed without a merge. Open another?")
    elif _has_left_its_verdicts_behind(walk, status.pull.head):
        moves.sync(decision)
        moves.enter(decision, walk.node)
    elif not walk.next_job(FORGE_JOB):
        _judge(decision, terms, state, status)


def _has_left_its_verdicts_behind(walk: Walk, head: str) -> bool:
    """A person has pushed, so the gates are to run and the body is to be written anew."""
    has_verdicts = bool(walk.checks.passed) or any(it.tree in walk.checks.trees for it in walk.past)
    return walk.terms.judges_merges and has_verdicts and walk.branch is not None and head != walk.branch.commit


def is_newly_overdue(walk: Walk, now: int) -> bool:
    """Its checks have stood still for too long, or the forge has shown nothing of them."""
    awaited, state = walk.pull_wait, walk.pull
    return bool(state and awaited and awaited.kind == "checks" and now - state.changed_at > limits.CHECKS_MS)


def note_if_overdue(decision: Decision) -> None:
    if (state := decision.walk.pull) and is_newly_overdue(decision.walk, decision.now):
        decision.record(entries.PullSeen(at=decision.now, sight=state.status, overdue=True))


def _on_merged(decision: Decision, pull: PullRequest) -> None:
    walk, onward = decision.walk, decision.walk.current_node.on_success[0].target
    if delivery_of(walk) not in ("merged", None):  # the branch has more, which needs a pull request of its own
        if walk.phase == "watching":
            moves.sync(decision)
            moves.enter(decision, walk.node)
        return
    summary = Summary(completed=f"The pull request was merged: {pull.url}", commits=pull.head)
    report = NodeReport(status="success", next_step=onward, summary=summary)
    decision.record(entries.PullJudged(at=decision.now, report=report))
    landing.after_the_merge(decision, report, pull.head)


def on_answer(decision: Decision, event: events.Answer) -> None:
    """A rejection asks for changes. An approval is for the forge to take, since only there it names a commit."""
    walk, state = decision.walk, decision.walk.pull
    assert state
    if event.approved:
        key, url = walk.ticket.key, state.status.pull.url
        if (lack := walk.pull_wait) and lack.kind == "checks":
            raise Refusal(f"ticket {key} asks nothing; {url} waits for {lack.what}")
        raise Refusal(f"ticket {key} waits for its pull request; approve or merge {url}")
    if not event.text.strip():
        raise Refusal(f"say with -m what should change in {state.status.pull.url}")
    moves.answer(decision, event)
    review = PullReview(id=event.id, by=event.by, approves=False, commit=state.status.pull.head, text=event.text)
    _send_back(decision, "review", pull_request.after_requests([review], state.status))


def _judge(decision: Decision, terms: PullTerms, state: PullState, status: PullStatus) -> None:
    """People's words come first, and checks last, since each of the others' fixes runs them anew."""
    if requests := state.new_requests(status.reviews):
        _send_back(decision, "review", pull_request.after_requests(requests, status), [it.id for it in requests])
    elif status.conflicts:
        _send_back(decision, "conflict", after_conflict(status.pull.base, status.conflicts, status.gained))
    elif failed := [it for it in counted_checks(terms, status) if it.state == "failed"]:
        feedback = pull_request.after_red_checks(failed, status, again=state.last_red == status.pull.head)
        _send_back(decision, "checks", feedback, [it.name for it in failed])


def _send_back(decision: Decision, cause: Cause, feedback: Feedback, about: list[str] | None = None) -> None:
    walk, reason = decision.walk, feedback.reason_for_next_step
    route = walk.current_node.route_for(cause)
    summary = Summary(not_completed=reason)
    report = NodeReport(status="failure", next_step=route.target if route else None, summary=summary, feedback=feedback)
    decision.record(entries.PullJudged(at=decision.now, report=report, cause=cause, about=about or ()))
    moves.follow_for(decision, report, cause)
