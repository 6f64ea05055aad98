"""Every query about what people have said in trackers."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert

from farm.coordinator.journal.tables import WALK_IS_OPEN, agent_sessions, cursors, early_words, walks
from farm.core.model.signals import Signal
from farm.tickets.rules.events import Tell


def cursor_of(connection: Connection, repo: str, now: int) -> tuple[int, int]:
    """When farm began to listen to the repository, and up to when it has polled for signals."""
    query = select(cursors.c.began, cursors.c.reached).where(cursors.c.repo == repo)
    if (row := connection.execute(query).first()) is None:
        connection.execute(insert(cursors).values(repo=repo, began=now, reached=now).on_conflict_do_nothing())
        return now, now
    return row.began, row.reached


def began(connection: Connection, repo: str) -> int | None:
    at: int | None = connection.scalar(select(cursors.c.began).where(cursors.c.repo == repo))
    return at


def advance(connection: Connection, repo: str, reached: int) -> None:
    connection.execute(update(cursors).where(cursors.c.repo == repo).values(reached=reached))


def note_session(connection: Connection, repo: str, signal: Signal) -> None:
    """The one in which a person spoke last is the ticket's."""
    facts = {"session": signal.session, "stopped": signal.kind == "stop", "at": signal.at}
    query = insert(agent_sessions).values(repo=repo, key=signal.key, **facts)
    is_newer = agent_sessions.c.at <= signal.at
    connection.execute(query.on_conflict_do_update(index_elements=["repo", "key"], set_=facts, where=is_newer))


def was_stopped(connection: Connection, repo: str, key: str) -> bool:
    query = select(agent_sessions.c.stopped).where(agent_sessions.c.repo == repo, agent_sessions.c.key == key)
    return bool(connection.scalar(query))


def session_of(connection: Connection, repo: str, key: str) -> str | None:
    query = select(agent_sessions.c.session).where(agent_sessions.c.repo == repo, agent_sessions.c.key == key)
    session: str | None = connection.scalar(query)
    return session


def hold_words(connection: Connection, repo: str, key: str, words: Tell, at: int, most: int) -> None:
    """For the walk that the ticket is about to have."""
    held = select(func.count()).where(early_words.c.repo == repo, early_words.c.key == key)
    if (connection.scalar(held) or 0) < most:
        connection.execute(
            insert(early_words).values(repo=repo, key=key, at=at, **vars(words)).on_conflict_do_nothing()
        )


def held_words(connection: Connection, repo: str, key: str) -> tuple[Tell, ...]:
    query = select(early_words).where(early_words.c.repo == repo, early_words.c.key == key).order_by(early_words.c.at)
    return tuple(Tell(row.id, row.by, row.text) for row in connection.execute(query))


def drop_words(connection: Connection, repo: str, ids: Sequence[str]) -> None:
    connection.execute(delete(early_words).where(early_words.c.repo == repo, early_words.c.id.in_(ids)))


def prune(connection: Connection, before: int) -> None:
    """A stop stays, since it keeps its ticket from being taken."""
    connection.execute(delete(early_words).where(early_words.c.at < before))
    is_open = exists().where(walks.c.repo == agent_sessions.c.repo, walks.c.key == agent_sessions.c.key, WALK_IS_OPEN)
    connection.execute(delete(agent_sessions).where(agent_sessions.c.at < before, ~agent_sessions.c.stopped, ~is_open))


def forget(connection: Connection, repo: str) -> None:
    for table in (cursors, agent_sessions, early_words):
        connection.execute(delete(table).where(table.c.repo == repo))
