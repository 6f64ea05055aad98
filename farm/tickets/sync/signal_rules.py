"""What farm does about something that a trusted person has said in a tracker. No I/O."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from farm.core import limits
from farm.core.ids import id_from
from farm.core.model.signals import SessionUpdate, Signal
from farm.core.model.ticket import START, Ticket, Workflow
from farm.core.text import either, printable, shortened
from farm.core.untrusted_text import bounded, inert
from farm.tickets.rules import events
from farm.tickets.rules.state import Walk
from farm.tickets.rules.walk import is_move_to_a_start_node, start_node_named_by
from farm.tickets.sync.poll_rules import RepoWorkflow, calls, has_leave

# Nothing but the word, or the word and a colon: "reject empty carts" is work for the agent.
_VERDICT = re.compile(r"[\s`*]*(approve|reject)[`*.!]*\s*(?::(.*))?", re.IGNORECASE | re.DOTALL)
_SAME_DEED_MS = 2000  # between a comment and its ticket's own time of change


@dataclass(frozen=True)
class Steer:
    event: events.Tell | events.Answer | events.Stop
    reply: SessionUpdate | None = None


@dataclass(frozen=True)
class Launch:
    workflow: Workflow
    node: str | None = None


@dataclass(frozen=True)
class Await:
    """A poll may be about to start a walk, whose first agent should get the words."""


@dataclass(frozen=True)
class Decline:
    why: str


Response = Steer | Launch | Await | Decline | None


def words_of(signal: Signal, steering: Collection[str]) -> events.Tell:
    """Its text is empty if no agent is to hear it."""
    by = printable(shortened(signal.actor.name or signal.actor.email or "somebody", limits.NAME_CHARACTERS // 4))
    text = bounded(signal.text.strip(), limits.MESSAGE_CHARACTERS) if signal.kind in (*steering, "session") else ""
    return events.Tell(f"signal-{id_from(signal.id)}", by, text)


def to_a_live_walk(signal: Signal, words: events.Tell, ticket: Ticket, walk: Walk) -> Response:
    if signal.kind == "stop":
        return Steer(events.Stop(words.id, words.by, f"{words.by} said stop"))
    has_moved = is_move_to_a_start_node(walk.terms.workflow, walk.statuses[None], ticket.status)
    if signal.kind == "prompt" and words.text and not has_moved and (question := walk.open_question):
        is_in_time = signal.at >= question.at  # what was said before the question was asked is no answer to it
        if verdict := _VERDICT.fullmatch(words.text):
            if not is_in_time:
                return Decline("The question has changed since you wrote that, so nothing was done. Answer it anew.")
            why, approved = (verdict[2] or "").strip(), verdict[1].lower() == "approve"
            return Steer(events.Answer(words.id, words.by, why, approved, question.id))
        if is_in_time and walk.question and walk.question.need == "stuck":
            return Steer(events.Answer(words.id, words.by, words.text, approved=True, question=question.id))
    if not words.text:
        return Decline("Prompts do not steer this repository's agents.") if signal.kind == "prompt" else None
    kept = f"Kept for the {'running agent, or else the next' if walk.run else 'next agent'}. It is unread so far."
    if has_moved or not walk.open_question:
        return Steer(words, SessionUpdate(kind="thought", text=kept))
    ways = "`reject: WHAT` to have it changed" if walk.phase == "watching" else "`approve`, or `reject: WHY`"
    return Steer(words, SessionUpdate(kind="elicitation", text=f"{kept} To go on, reply {ways}."))


def to_an_idle_ticket(
    signal: Signal, ticket: Ticket, last: Walk | None, offers: Mapping[str, RepoWorkflow]
) -> Response:
    """`last` is its latest walk, which has ended."""
    if signal.kind == "stop":
        return Decline("Stopped. Nothing begins until you write here again.")
    if called := [it.workflow for it in offers.values() if calls(signal.text, it, ticket)]:
        if len(called) > 1:
            return Decline(f"That calls the workflows {' and '.join(it.name for it in called)}; leave one.")
        if last is None and ticket.changed_at > signal.at + _SAME_DEED_MS:
            return Decline("A stranger wrote it, and it has changed since that comment. Read it, and call again.")
        return _within_the_limit(Launch(called[0]), last)
    if signal.kind == "comment":
        return None
    if ticket.closed:
        return Decline(f"It is {ticket.status}. Reopen it to have more done.")
    offer = offers.get(last.terms.workflow.name) if last else None
    if last and offer and last.ending != "succeeded" and has_leave(offer, ticket):
        if signal.at < last.since:
            return None
        node = start_node_named_by(offer.workflow, ticket.status) or last.node
        return _within_the_limit(Launch(offer.workflow, node if node in offer.workflow.nodes else None), last)
    return Await()


def advice_after(last: Walk) -> str:
    """For a ticket whose walk is over, and that no poll will take."""
    if last.ending != "succeeded":
        return inert(
            f"Work on it {'has stopped' if last.ending == 'failed' else 'was canceled'}. Delegate it to go on."
        )
    statuses = [route.status for route in last.terms.workflow.nodes[START].on_success if route.status]
    way = f"move it to {either(statuses)}" if statuses else f"type `farm ticket move {last.ticket.key} NODE`"
    return inert(f"Work on it is finished. To have more done, {way}.")


def _within_the_limit(launch: Launch, last: Walk | None) -> Response:
    if last and last.attempt >= limits.STARTS_BY_SIGNAL:
        return Decline(f"It has been started {last.attempt} times, which is the limit; use `farm ticket move`.")
    return launch
