"""What people and agents are told of a walk, in the same words in the story, the feed, the tracker and the notices."""

from farm.core import sandbox_wording
from farm.core.model.attempt import Message
from farm.core.model.ticket import END, NodeReport
from farm.core.text import counted, shortened, some_of
from farm.tickets.rules.delivery import delivery_of, merged_pull
from farm.tickets.rules.entries import NodeEntered, StepAsked, StopRequested, TermsChanged
from farm.tickets.rules.jobs import BRANCH_JOB, FORGE_JOB, purpose_of
from farm.tickets.rules.state import Walk
from farm.tickets.texts.situation import Asking, Situation

_NAMED = 5
_REFUSAL_CHARACTERS = 100


def question(walk: Walk) -> Asking:
    """Only while the walk itself asks."""
    asked, is_open = walk.question, walk.open_question
    assert asked
    assert is_open
    again, target = f"{walk.node} is tried again", asked.report and asked.report.next_step
    onward = {END: "the ticket is finished", walk.node: again}.get(target or "", f"the ticket goes on to {target}")
    yes = {
        "approval": onward if asked.report else "it is merged once it has passed its checks",
        "limit": f"{onward}, and the count begins afresh",
        "budget": f"the budget begins afresh, and work goes on with {walk.node}",
        "stuck": again,
        "push": "farm tries again at once",
        "closing": "farm goes on to close the ticket",
    }
    given_up = f"work stops, and {'the ticket stays open' if walk.node == END else 'what has been done is kept'}"
    no = f"{again}, and its agent is told why" if asked.is_about_a_report else given_up
    return Asking(is_open.id, asked.text, yes[asked.need], no)


def breakdown(reason: str, error: str | None) -> str:
    """Why a run has come to no result."""
    return "the run was canceled" if reason == "canceled" else (error or reason.replace("_", " ")).rstrip(".")


def approval(node: str, report: NodeReport) -> str:
    onward = "that would finish the ticket" if report.next_step == END else f"{report.next_step} would be next"
    return f"{node} {'is done' if report.status == 'success' else 'did not succeed'}, and {onward}. Approve that?"


def limit(node: str, target: str, times: int) -> str:
    how_often = "once" if times == 1 else f"{times} times"
    what = f"been tried again {how_often}" if target == node else f"sent the ticket to {target} {how_often}"
    return f"{node} has {what}, which is the limit, and it would take one more. Allow as many again?"


def stopped(walk: Walk, reason: str) -> str:
    where = "" if walk.node == END else f" at **{walk.node}**"
    kept = f"\n\nThe work so far is on the branch {walk.terms.branch}." * (delivery_of(walk) == "pushed")
    return f"Stopped{where}: {reason.rstrip('.')}.{kept}"


def cancellation(stop: StopRequested) -> str:
    return stop.text if stop.text.startswith(stop.by) else f"{stop.by} canceled it{': ' * bool(stop.text)}{stop.text}"


def sandbox_refusal(walk: Walk) -> str:
    """To stand before a question. An agent asks only once, so a refusal counts until its node has succeeded."""
    mended = set()
    for visit in reversed(walk.visits):
        if (end := visit.end) and visit.attempt == walk.attempt and visit.node not in mended:
            if end.report and end.report.status == "success":
                mended.add(visit.node)
            elif refused := shortened(sandbox_wording.refusals(end.sandbox), _REFUSAL_CHARACTERS):
                shown_by = f"farm ticket show {walk.ticket.key}"
                return f"The sandbox of {visit.node} refused {refused}, which no answer changes; see `{shown_by}`. "
    return ""


def step_question(asked: StepAsked) -> Asking:
    return Asking(asked.question, asked.text, f"the step {asked.step} goes on", f"the step {asked.step} fails")


def skipped(entry: NodeEntered) -> str:
    return f"without the approval at {some_of(list(entry.skipped), _NAMED)}" if entry.skipped else ""


def effect(entry: TermsChanged) -> str:
    if entry.waits:
        return "holds from the ticket's next move"
    return f"sends it back to {entry.back_to}" if entry.back_to else "now holds"


def unheard(walk: Walk) -> str:
    """Empty if every message has reached an agent."""
    if not (messages := walk.unheard):
        return ""
    senders = some_of(sorted({it.by for it in messages}), _NAMED)
    return f"No agent has heard {counted(len(messages), 'message')} from {senders}."


def refusals(walk: Walk) -> list[str]:
    """Of farm's writes to the tracker, the git host and the forge."""
    found = [f"cannot {purpose_of(action)}: {why}" for action, why in walk.refusals.values()]
    if (sync := walk.next_job(BRANCH_JOB)) and sync.failure and sync.failure.refused:
        found.append(sync.failure.error)
    if (job := walk.next_job(FORGE_JOB)) and job.failure and job.failure.refused:
        found.append(job.failure.error)
    if walk.pull and walk.pull.refusals:
        found.append(f"cannot merge its pull request: {walk.pull.refusals[-1].refusal}")
    return found


def result(walk: Walk) -> str:
    """Of a walk that succeeds."""
    if (delivery := delivery_of(walk)) == "merged":
        return f"Merged: {pull.url}" if (pull := merged_pull(walk)) else "Its work is merged into the base."
    return "Nothing has changed." if delivery == "unchanged" else f"Its work is on the branch {walk.terms.branch}."


def situation_of(walk: Walk, node: str | None = None) -> Situation:
    messages = tuple(Message(by=it.by, text=it.text) for it in walk.messages)
    return Situation(
        walk.terms, walk.ticket, walk.attempt, node or walk.node, tuple(walk.past), messages, refusals(walk)
    )
