"""The rules of a walk's questions and its steps': each answer is for one question, and the files that it was about."""

from collections.abc import Iterator

from farm.core.errors import Refusal
from farm.core.ids import is_mistyped
from farm.engine.state import RunState
from farm.engine.user_events import question_of
from farm.tickets.rules import end_node, entries, events, moves, pull_request, session_updates, tracker_updates
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.jobs import BRANCH_JOB
from farm.tickets.rules.state import Walk

_TOLD_AT_ONCE = 10  # each is a comment, and a `forEach` may ask thousands


def changed(walk: Walk, how: str) -> Refusal:
    key = walk.ticket.key
    return Refusal(f"the question has changed, so nothing was done: {how}; see `farm ticket show {key}`")


def on_answer(decision: Decision, event: events.Answer) -> None:
    walk, question = decision.walk, decision.walk.question
    if event.question is not None:
        _require_open(walk, event.question)
    if walk.phase == "watching":
        pull_request.on_answer(decision, event)
        return
    if question is None:
        raise Refusal(f"ticket {walk.ticket.key} does not wait for a decision; it is {walk.status} at {walk.node}")
    moves.answer(decision, event)
    if not (event.approved or question.is_about_a_report):
        moves.give_up(decision, "failed", f"{event.by} would not go on{': ' * bool(event.text)}{event.text}")
        return
    text = event.text if event.approved else f"I do not approve your last report. {event.text}".strip()
    if text:
        decision.record(entries.MessageQueued(at=decision.now, id=event.id, by=event.by, text=text))
    moves.sync(decision)
    if event.approved and question.report:
        moves.follow(decision, question.report, question.cause)
    elif question.need in ("push", "closing"):
        tracker_updates.on_going_on(decision)
    else:
        moves.enter(decision, walk.node)


def watches_its_branch(walk: Walk) -> bool:
    """Whether it has a question that a push would change, and no such push is known."""
    return walk.question is not None and walk.question.need != "push" and not _knows_of_a_push(walk)


def _knows_of_a_push(walk: Walk) -> bool:
    sync = walk.next_job(BRANCH_JOB)
    return walk.branch_moved or bool(sync and sync.failure and sync.failure.conflict)


def on_pushed(decision: Decision, event: events.Pushed) -> None:
    """A sync that was issued or done during the look may be what has moved the branch, and tells of people's anyway."""
    walk = decision.walk
    if watches_its_branch(walk) and event.size > max(walk.synced, walk.sync or 0):
        decision.record(entries.BranchMoved(at=decision.now))
        moves.sync(decision)


def on_synced(decision: Decision, branch: entries.Branch | None) -> None:
    walk, asked, is_open = decision.walk, decision.walk.question, decision.walk.open_question
    if not (asked and is_open):
        return
    if asked.need == "push":
        moves.withdraw(decision, is_open.id, "the git host works for the ticket's branch again")
        tracker_updates.on_going_on(decision)
    elif walk.checks.are_owed_to_people and asked.need == "approval" and walk.past[-1].has_succeeded:
        why = "people's commits have come in, which are checked first"
        decision.record(entries.QuestionWithdrawn(at=decision.now, question=is_open.id, why=why, put_off=True))
        tracker_updates.on_going_on(decision)
    elif branch and (branch.by_people or walk.branch_moved):
        text = end_node.question(walk) if asked.need == "closing" else asked.question
        ask_anew(decision, asked.model_copy(update={"question": text}), is_checked=False)


def ask_anew(decision: Decision, asked: entries.PersonAsked, *, is_checked: bool) -> None:
    """Since the branch has moved."""
    assert decision.walk.branch
    news = {"at": decision.now, "new_commit": decision.walk.branch.commit, "is_checked": is_checked}
    moves.put(decision, asked.model_copy(update=news))


def on_step_news(decision: Decision, news: events.StepNews) -> None:
    news = news.model_copy(update={"at": decision.now})
    if isinstance(news, entries.StepAsked):
        moves.put(decision, news)
        return
    decision.record(news)
    if isinstance(news, entries.StepAnswered):
        tracker_updates.on_step_answered(decision, news)
        session_updates.on_going_on(decision, f"The step **{news.step}** has its answer.")
    tracker_updates.on_going_on(decision)


def _require_open(walk: Walk, question: str) -> None:
    if (is_open := walk.open_question) is None:
        raise changed(walk, f"the ticket asks nothing now, and is {walk.status} at {walk.node}")
    if is_mistyped(question, is_open.id):
        shown_by = f"farm ticket show {walk.ticket.key}"
        raise Refusal(f"no question has the id {question!r}, so nothing was done; copy it from `{shown_by}`")
    if is_open.id != question:
        raise changed(walk, "the ticket has asked anew, or its files are not those that were shown")
    if _knows_of_a_push(walk):
        raise changed(walk, "somebody has pushed to the branch, and farm asks anew once it has taken that in")


def news_of(walk: Walk, run: RunState) -> Iterator[events.StepNews | events.Tell]:
    """What the walk does not know yet. It must be told of each before the next is taken."""
    for asked in list(walk.step_questions.values()):
        step = run.by_id[asked.step]
        if question_of(run, step) == asked.question:
            continue
        if answer := next(iter(step.answers[asked.answers :]), None):
            yield entries.StepAnswered.model_validate(
                answer.model_dump(exclude={"kind"}) | {"question": asked.question}
            )
            if answer.approved and answer.text and not step.definition.takes_messages:
                yield events.Tell(answer.id + events.UNHEARD, answer.by, answer.text)
        else:
            why = "the files have changed" if step.phase == "asking" else f"the step {step.id} no longer waits"
            yield entries.StepWithdrawn(at=0, question=asked.question, why=why)
    for step in (run.steps[index] for index in run.asking):
        if len(walk.step_questions) >= _TOLD_AT_ONCE:
            return
        if step.question and (id := question_of(run, step)) and id not in walk.step_questions:
            text, answers = step.question.question, len(step.answers)
            yield entries.StepAsked(at=0, question=id, step=step.id, text=text, answers=answers)


def meant_by(walk: Walk, run: RunState, question: str | None) -> str | None:
    """The step that an answer is for. One that names no question is for that which the ticket shows."""
    if question is None:
        return next((it.step for it in walk.step_questions.values()), None)
    return next((run.steps[index].id for index in run.asking if question_of(run, run.steps[index]) == question), None)
