"""What the texts for a walk's agents and its tracker are told of it."""

from farm.attempts import Message
from farm.tickets.situation import Situation
from farm.walks import wording
from farm.walks.state import Walk


def situation_of(walk: Walk, node: str | None = None) -> Situation:
    messages = tuple(Message(by=it.by, text=it.text) for it in walk.messages)
    past, refusals = tuple(walk.past), wording.refusals(walk)
    return Situation(walk.terms, walk.ticket, walk.attempt, node or walk.node, past, messages, refusals)
