"""What the tracker is told at each turn of a walk, in relay-flow's order."""

from dataclasses import replace

from farm.core.model.pull_request import PullRequest
from farm.core.model.ticket import END, START, NodeReport, Terms
from farm.tickets.rules import wording
from farm.tickets.rules.decision import Decision
from farm.tickets.rules.delivery import delivery_of
from farm.tickets.rules.entries import NodeEntered, StepAnswered
from farm.tickets.rules.jobs import Assign, Comment, Label, Link, OpenMailbox, SetStatus
from farm.tickets.rules.state import Walk
from farm.tickets.rules.wording import situation_of
from farm.tickets.task_config import task_config
from farm.tickets.texts import comments
from farm.tickets.texts.situation import Asking


def on_start(decision: Decision) -> None:
    walk, terms = decision.walk, decision.walk.terms
    decision.issue(Label(add=(terms.workflow.claim,)))
    if walk.attempt > 1:
        decision.issue(Comment(text="Picking this up again.", marker=comments.restart_marker(situation_of(walk))))
    for name, description in _mailboxes(walk, terms).items():
        decision.issue(OpenMailbox(mailbox=name, description=description))
    status = task_config(terms.repo_config, terms.workflow, START).transition_to.parent_status
    # Where statuses pick the entry, they are the workflow's own, and the tracker's default may not be among them.
    by_status = any(route.status for route in terms.workflow.nodes[START].on_success)
    _set_status(decision, None, status or (None if by_status else terms.statuses.started or terms.statuses.working))


def on_new_terms(decision: Decision, before: Terms) -> None:
    walk = decision.walk
    old, new = _mailboxes(walk, before), _mailboxes(walk, walk.terms)
    for name in (name for name in old if name not in new):  # or a tracker may not close their parent
        _set_status(decision, name, walk.terms.statuses.done_of_mailboxes)
    for name, description in new.items():
        if description != old.get(name):
            decision.issue(OpenMailbox(mailbox=name, description=description))


def on_going_back_for_new_terms(decision: Decision, node: str) -> None:
    remark(decision, f"The workflow has changed, so this goes back to **{node}**, which has more to check now.")
    if node != decision.walk.node:
        on_leaving(decision)


def on_entering(decision: Decision) -> None:
    walk, terms = decision.walk, decision.walk.terms
    config = task_config(terms.repo_config, terms.workflow, walk.node)
    _set_status(decision, None, config.transition_to.parent_status)
    if not walk.status_checked:
        check_status(decision)
    if mailbox := _mailbox(walk, walk.node):
        _set_status(decision, mailbox, config.transition_to.task_status or terms.statuses.working)
    if config.assignee:
        decision.issue(Assign(mailbox=mailbox, assignee=config.assignee))
    on_going_on(decision)


def check_status(decision: Decision) -> None:
    decision.issue(status_check(decision.walk))


def status_check(walk: Walk) -> SetStatus:
    """A person may have closed the ticket, or set it aside."""
    last = walk.statuses[None]
    return SetStatus(status=last, expected=(last, walk.terms.statuses.open), only_look=True)


def on_going_on(decision: Decision) -> None:
    walk, labels = decision.walk, decision.walk.terms.workflow.state_labels
    _set_label(
        decision, labels.waiting if walk.current_node.type == "pullRequest" or walk.step_questions else labels.working
    )


def on_moving(decision: Decision, entry: NodeEntered) -> None:
    if entry.skipped:
        where = "the end" if entry.node == END else f"**{entry.node}**"
        remark(decision, f"{entry.by} moved this to {where}, {wording.skipped(entry)}.")


def remark(decision: Decision, text: str) -> None:
    decision.issue(Comment(text=comments.plain(text), marker=f"{decision.next_id}:remark"))


def on_closing(decision: Decision) -> None:
    walk, terms = decision.walk, decision.walk.terms
    for mailbox in terms.mailboxes:  # also of those never visited: a tracker may not close their parent
        _set_status(decision, mailbox, terms.statuses.done_of_mailboxes)
    status = task_config(terms.repo_config, terms.workflow, END).transition_to.parent_status
    stays_open = status and status.casefold() != terms.statuses.done.casefold()
    if stays_open or walk.unheard or (walk.visits and delivery_of(walk) == "unchanged"):
        text = comments.plain(f"Done. {wording.result(walk)}\n\n{wording.unheard(walk)}".strip())
        decision.issue(Comment(text=text, marker=comments.success_marker(situation_of(walk))))
    _set_status(decision, None, status or terms.statuses.done)
    _set_label(decision, None)


def on_reopening(decision: Decision, status: str, closed: str) -> None:
    """Undoes the closing, if that has arrived."""
    decision.issue(SetStatus(status=status, expected=(status, closed)))


def on_report(decision: Decision, report: NodeReport) -> None:
    walk = decision.walk
    visit = decision.next_id if walk.current_node.pull else walk.visits[-1].run
    summary, feedback = comments.report_comments(situation_of(walk), report)
    if summary:
        decision.issue(Comment(mailbox=_mailbox(walk, walk.node), text=summary, marker=f"{visit}:summary"))
    if feedback and report.next_step:
        decision.issue(Comment(mailbox=_mailbox(walk, report.next_step), text=feedback, marker=f"{visit}:feedback"))


def on_pull_request(decision: Decision, pull: PullRequest) -> None:
    decision.issue(Link(url=pull.url, title=f"Pull request {pull.number}"))
    decision.issue(Comment(text=f"Opened a pull request: {pull.url}", marker=f"{decision.next_id}:pull"))


def on_leaving(decision: Decision) -> None:
    walk = decision.walk
    if mailbox := _mailbox(walk, walk.node):
        _set_status(decision, mailbox, walk.terms.statuses.done_of_mailboxes)


def on_asking(decision: Decision, question: Asking) -> None:
    walk = decision.walk
    if not walk.terms.has_sessions:  # or else it is narrated
        text = comments.question_comment(situation_of(walk), question)
        decision.issue(Comment(text=text, marker=f"{decision.next_id}:question"))
    if walk.question and walk.question.need in ("limit", "budget", "stuck"):
        _set_status(decision, None, walk.current_node.fallback_status)
    on_waiting(decision)


def on_waiting(decision: Decision) -> None:
    _set_label(decision, decision.walk.terms.workflow.state_labels.waiting)


def on_step_answered(decision: Decision, answer: StepAnswered) -> None:
    verdict = "approved" if answer.approved else "rejected"
    remark(decision, f"{answer.by} {verdict} the step **{answer.step}**{': ' + answer.text if answer.text else '.'}")


def on_giving_up(decision: Decision, reason: str) -> None:
    text, marker = wording.stopped(decision.walk, reason), comments.cancellation_marker(situation_of(decision.walk))
    decision.issue(Comment(text=comments.plain(text), marker=marker))
    _set_label(decision, None)


def _mailbox(walk: Walk, node: str) -> str | None:
    return node if node in walk.terms.mailboxes else None


def _mailboxes(walk: Walk, terms: Terms) -> dict[str, str]:
    """Their descriptions under those terms."""
    return {it: comments.mailbox_description(replace(situation_of(walk, it), terms=terms)) for it in terms.mailboxes}


def _set_status(decision: Decision, mailbox: str | None, status: str | None) -> None:
    walk, defaults = decision.walk, decision.walk.terms.statuses
    last = walk.statuses.get(mailbox)
    if status and status.casefold() != (last or "").casefold():
        expected = filter(None, (last, defaults.open, defaults.done_of_mailboxes if mailbox else None))
        decision.issue(SetStatus(mailbox=mailbox, status=status, expected=tuple(dict.fromkeys(expected))))


def _set_label(decision: Decision, label: str | None) -> None:
    if label != (old := decision.walk.state_label):
        decision.issue(Label(add=(label,) if label else (), remove=(old,) if old else ()))
