"""What farm writes in a tracker, for people who need not know farm. The markers are added when it is sent."""

import re
import shlex

from farm.core import limits, placeholders
from farm.core.model.flow import ModelStep
from farm.core.model.ticket import END, NodeReport
from farm.core.untrusted_text import bounded, cut, fenced, inert, shares_of
from farm.tickets.task_config import Templates, task_config
from farm.tickets.texts.prompts import report_form
from farm.tickets.texts.situation import Asking, Situation
from farm.worker.visit_reports import layout

# A report's fields, in the order in which they are told, each with its label. The first needs none.
SUMMARY = {
    "completed": "",
    "not_completed": "Not done",
    "issues_discovered": "Noticed",
    "verification": "Checked",
    "notes": "Notes",
    "commits": "Commits",
}
_FEEDBACK = {
    "reason_for_next_step": "",
    "required_actions": "To do",
    "relevant_context": "Background",
    "expected_result": "Done when",
}
_NOTHING = ("", "none", "n/a", "nothing", "-")
_GATE_TYPE = re.compile(r"\bgate \w+ failed: ")  # as a worker begins its error

_CHARACTERS = limits.COMMENT_CHARACTERS - 4000  # the rest is for the marker, and for farm's own lines
_QUESTION_CHARACTERS = 4000
_FIELDS_CHARACTERS = 45_000  # of a summary or of feedback
_QUOTED_CHARACTERS = 40_000  # which leaves room for the question and its commands


def mailbox_description(situation: Situation) -> str:
    node, values = situation.definition, situation.placeholder_values()
    if not (template := _templates(situation).mailbox_description):
        about = f"The **{situation.node}** part of {situation.ticket.key}. What comes of it is told in the comments."
        approval = "A person approves the result." * (node.type == "hitl")
        return _joined(*map(inert, (about, node.description.strip(), approval)))
    parts = [f"On success: {values['successRoutes']}", f"On failure: {values['failureRoutes']}"]
    if isinstance(node.step, ModelStep):
        parts.insert(0, f"Its agent is told:\n\n{fenced(layout.demand(report_form(situation)))}")
    return _joined(_render(template, values), *map(inert, parts))


def headline(node: str, report: NodeReport) -> str:
    onward = None if report.next_step == END else report.next_step
    if report.status == "success":
        return f"**{node}** is done." + (f" Next is **{onward}**." if onward else "")
    if onward == node:
        return f"**{node}** did not succeed, and gets another try."
    return f"**{node}** did not succeed" + (f", so this goes to **{onward}**." if onward else ".")


def report_comments(situation: Situation, report: NodeReport) -> tuple[str, str]:
    """One for the node that has reported, and one for the next. Either is empty if it would say nothing."""
    node, onward, templates = situation.node, report.next_step, _templates(situation)
    has_reader = bool(onward and situation.terms.workflow.nodes[onward].step)
    has_summary = not situation.definition.pull or report.status == "success"
    is_one = not (situation.terms.mailboxes or templates.summary_comment or templates.feedback_comment)
    told = _told(situation, report, summary=True, feedback=is_one or not has_reader)
    lead = "" if situation.definition.pull and told and report.status == "success" else inert(headline(node, report))
    if is_one:  # both would stand on the ticket, one below the other
        return _joined(lead, told), ""
    summary = feedback = ""
    if has_summary and templates.summary_comment:
        summary = _render(templates.summary_comment, _values(situation, report, node))
    elif has_summary:
        summary = _joined(lead, told)
    if onward and has_reader and templates.feedback_comment:
        feedback = _render(templates.feedback_comment, _values(situation, report, onward))
    elif has_reader and (handed := _told(situation, report, summary=False, feedback=True)):
        if onward != node:
            feedback = _joined(inert(f"From **{node}**, for **{onward}**:"), handed)
        elif handed not in summary:
            feedback = _joined("For the next try:", handed)
    return summary, feedback


def question_comment(situation: Situation, question: Asking, how_to_reply: str = "") -> str:
    """Says that a person is needed, what for, and what to type."""
    ticket, repo = shlex.quote(situation.ticket.key), f"--repo {shlex.quote(situation.terms.repo)}"
    commands = (
        f"farm ticket approve {ticket} {repo} --question {question.id}",
        f"farm ticket reject {ticket} {repo} --question {question.id} -m 'Why not'",
        f"farm ticket show {ticket} {repo}",
    )
    return _joined(
        plain(f"**A person is needed:** {question.text}"),
        _quoted(_at_stake(situation)),
        plain(f"If you approve, {question.on_approve}. If you reject, {question.on_reject}."),
        f"{how_to_reply} To answer from a terminal, or to see more:".strip(),
        fenced("\n".join(commands).replace("<!--", "<''!--")),  # the same to a shell, and no marker
    )


def plain(text: str) -> str:
    """For a remark of farm's that holds other people's words."""
    return inert(_GATE_TYPE.sub("", bounded(text, _QUESTION_CHARACTERS)))


def says_something(field: str) -> bool:
    return field.strip().rstrip(".").casefold() not in _NOTHING


def cancellation_marker(situation: Situation) -> str:
    """Also of a walk that has failed, which recovery must leave alone just the same."""
    return f"{situation.run_id}:cancellation"


def success_marker(situation: Situation) -> str:
    """By which recovery knows a ticket that its workflow has left open."""
    return f"{situation.run_id}:success"


def restart_marker(situation: Situation) -> str:
    return f"{situation.run_id}:restart"


def _at_stake(situation: Situation) -> str:
    last = situation.past[-1] if situation.past else None
    if last is None or last.node != situation.node:
        return ""
    if last.report:
        return _told(situation, last.report, summary=True, feedback=True)
    output = (last.error or "").partition("\n")[2]  # the question has the first line
    return _output(output) if output.strip() else ""


def _is_farms_own(situation: Situation) -> bool:
    """Whether the last report is one that farm has made, of a failed gate or a pull request."""
    return bool(situation.definition.pull or (situation.past and situation.past[-1].error))


def _told(situation: Situation, report: NodeReport, *, summary: bool, feedback: bool) -> str:
    """The fields that say something, each once. What farm tells an agent to do is no news to a person."""
    if report.status == "failure" and _is_farms_own(situation):
        why, output = report.feedback.reason_for_next_step, report.feedback.relevant_context
        lead = "" if situation.definition.pull else "The work did not pass its checks: "
        return _joined(plain(f"{lead}{why.rstrip('.')}."), _output(output) if says_something(output) else "")
    fields = [(label, getattr(report.summary, name)) for name, label in SUMMARY.items() if summary]
    fields += [(label, getattr(report.feedback, name)) for name, label in _FEEDBACK.items() if feedback]
    labels: dict[str, str] = {}  # by text, since a hand-off has the same in two fields
    for label, text in fields:
        if says_something(text):
            labels.setdefault(text.strip(), label)
    texts = map(bounded, labels, shares_of([len(it) for it in labels], _FIELDS_CHARACTERS))
    return inert("\n\n".join(map(_labelled, labels.values(), texts)))


def _labelled(label: str, text: str) -> str:
    """A list or a code block must begin a line."""
    gap = "\n\n" if "\n" in text else " "
    return f"**{label}:**{gap}{text}" if label else text


def _output(text: str) -> str:
    return fenced(inert(bounded(text.strip(), limits.REPORT_FIELD_CHARACTERS)))


def _quoted(text: str) -> str:
    """In a quotation, no text can pass for farm's own, or open a code block that swallows what follows."""
    return cut("\n".join(f"> {line}".rstrip() for line in text.splitlines()), _QUOTED_CHARACTERS)


def _joined(*paragraphs: str) -> str:
    return cut("\n\n".join(filter(None, paragraphs)), _CHARACTERS)


def _templates(situation: Situation) -> Templates:
    terms = situation.terms
    return task_config(terms.repo_config, terms.workflow, situation.node).templates


def _values(situation: Situation, report: NodeReport, mailbox: str) -> dict[str, str]:
    """For a template, which has the fields in relay-flow's form."""
    summary, feedback = layout.summary_fields(report), layout.feedback_fields(report)
    if situation.terms.workflow.report == "handoff":
        summary, feedback = layout.filled_in(summary), layout.filled_in(feedback)
    return situation.placeholder_values() | {
        "mailbox": situation.mailbox(mailbox),
        "sourceNode": situation.node,
        "targetNode": report.next_step or "a person",
        "summaryReport": _written(summary),
        "feedbackReport": _written(feedback),
    }


def _written(fields: dict[str, str]) -> str:
    """Only the longest fields are cut, so that one cannot crowd out the others."""
    shares = shares_of([len(it) for it in fields.values()], _FIELDS_CHARACTERS)
    return layout.written(dict(zip(fields, map(bounded, fields.values(), shares), strict=True)))


def _render(template: str, values: dict[str, str]) -> str:
    """A template's own mentions and HTML are meant, so only what goes into it is made inert."""
    safe = dict.fromkeys(placeholders.COMMENT_NAMES, "") | {name: inert(value) for name, value in values.items()}
    return cut(placeholders.fill(template, safe).strip(), _CHARACTERS)
