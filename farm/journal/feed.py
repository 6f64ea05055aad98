"""The feed's table. It keeps only the newest events."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, insert, select

from farm import limits
from farm.journal.tables import feed
from farm.walks.feed import FeedEvent


def add(connection: Connection, events: Sequence[FeedEvent]) -> None:
    if events:
        connection.execute(insert(feed), [{"event": event.model_dump(mode="json")} for event in events])
        newest = select(func.max(feed.c.position)).scalar_subquery()
        connection.execute(delete(feed).where(feed.c.position <= newest - limits.FEED_EVENTS))
