"""The kinds of event in the operator's feed. They may be added to, and never changed."""

from typing import Literal, get_args

FeedKind = (
    Literal["ticket.started", "ticket.edited", "ticket.blocked", "ticket.ended", "ticket.skipped"]
    | Literal["visit.started", "visit.ended", "pull.proposed", "pull.sent_back", "pull.merged"]
    | Literal["person.asked", "person.answered", "person.told", "person.moved", "person.canceled"]
    | Literal["person.committed", "person.ignored", "write.failed", "write.refused", "poll.failed", "poll.recovered"]
    | Literal["ticket.updated"]
    | Literal["question.withdrawn", "check.started", "check.ended"]
    | Literal["queue.joined", "queue.sent_back", "queue.merged"]
)
FEED_KINDS: list[str] = [kind for part in get_args(FeedKind) for kind in get_args(part)]
