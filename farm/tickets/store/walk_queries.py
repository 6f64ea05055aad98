"""The walks' journal, and what can be known of walks without replaying them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from math import inf

from pydantic import TypeAdapter
from sqlalchemy import (
    ARRAY,
    Connection,
    RowMapping,
    Text,
    and_,
    any_,
    case,
    cast,
    delete,
    exists,
    func,
    literal,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import insert

from farm.coordinator.journal.journal import Journal
from farm.coordinator.journal.tables import (
    WALK_IS_OPEN,
    journal,
    repositories,
    runs,
    ticket_requests,
    tickets,
    walk_journal,
    walks,
)
from farm.core.model.run_journal import MessageLeft, PersonAnswered
from farm.core.model.ticket_report import QueuePlace
from farm.core.text import printable
from farm.tickets.rules import landing
from farm.tickets.rules.delivery import branch_to_name
from farm.tickets.rules.entries import Entry
from farm.tickets.rules.state import Walk

# A walk does not know that a step of its visit's run waits for a person.
_STATUS = case((and_(walks.c.status == "running", runs.c.status == "waiting"), "waiting"), else_=walks.c.status)
_LISTED = select(*(it for it in walks.c if it is not walks.c.status), _STATUS.label("status")).select_from(
    walks.outerjoin(runs, runs.c.id == walks.c.run)
)
_LOCAL = select(tickets.c.repo, tickets.c.key, tickets.c.parent).join(
    repositories, and_(repositories.c.name == tickets.c.repo, repositories.c.tracker == "local")
)
_WORDS: TypeAdapter[MessageLeft | PersonAnswered] = TypeAdapter(MessageLeft | PersonAnswered)


def _index_row(walk: Walk) -> dict[str, object]:
    joined = walk.landing.joined
    return {
        "id": walk.id,
        "repo": walk.terms.repo,
        "workflow": walk.terms.workflow.name,
        "key": walk.ticket.key,
        "title": printable(walk.ticket.title),
        "ticket_status": printable(walk.statuses[None]),
        "status": walk.status,
        "node": walk.node,
        "branch": branch_to_name(walk),
        "visits": len(walk.visits),
        "run": walk.run,
        "size": walk.size,
        "chores": len(walk.pending),
        "started_at": walk.started_at,
        "ended_at": walk.since if walk.ending else None,
        "forgotten": walk.is_forgotten,
        "queue": joined and printable(joined.base or "HEAD"),
        "joined_at": joined and joined.at,
        "awaits": joined and printable(landing.awaited(walk)),
    }


WALKS: Journal[Walk, Entry] = Journal(walk_journal, walks, Entry, Walk.replay, _index_row)


def open_ids(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(walks.c.id).where(WALK_IS_OPEN).order_by(walks.c.started_at)).all()


def forget(connection: Connection, walk: Walk) -> None:
    """For the leader's connection alone. Only a digest stays, without which a poll would take the ticket for new."""
    digest = walk.digest()
    remains = Walk.replay(walk.id, digest)
    connection.execute(text("BEGIN"))
    connection.execute(select(func.set_config("farm.forgetting", walk.id, True)))
    connection.execute(delete(walk_journal).where(walk_journal.c.walk_id == walk.id))
    WALKS.append(connection, [(remains, seq, entry) for seq, entry in enumerate(digest)], [remains])
    ticket = ticket_requests.c.repo == walk.terms.repo, ticket_requests.c.key == walk.ticket.key
    connection.execute(delete(ticket_requests).where(*ticket))
    connection.execute(text("COMMIT"))


def mend_index(connection: Connection) -> None:
    """Makes each row that is missing or behind its journal anew."""
    size = (func.max(walk_journal.c.seq) + 1).label("size")
    sizes = select(walk_journal.c.walk_id, size).group_by(walk_journal.c.walk_id).subquery()
    stale = select(sizes.c.walk_id).outerjoin(walks, walks.c.id == sizes.c.walk_id)
    for walk_id in connection.scalars(stale.where(walks.c.size.is_distinct_from(sizes.c.size))).all():
        if walk := WALKS.load(connection, walk_id):
            WALKS.append(connection, (), [walk])


@dataclass(frozen=True)
class WalkRow:
    """A walk, as its row in the index has it."""

    id: str
    key: str
    workflow: str
    status: str
    ticket_status: str
    size: int
    pending_jobs: int
    ended_at: int | None


def count_live(connection: Connection) -> dict[str, int]:
    """By workflow."""
    query = select(walks.c.workflow, func.count()).where(walks.c.ended_at.is_(None)).group_by(walks.c.workflow)
    return {row[0]: row[1] for row in connection.execute(query)}


def of_tickets(connection: Connection, repo: str, keys: Collection[str]) -> dict[str, list[WalkRow]]:
    """By ticket."""
    columns = {**walks.c, "pending_jobs": walks.c.chores}
    query = select(*(columns[field.name] for field in fields(WalkRow)))
    query = query.where(walks.c.repo == repo, walks.c.key == any_(literal(list(keys), ARRAY(Text))))
    found: dict[str, list[WalkRow]] = {}
    for row in connection.execute(query):
        found.setdefault(row.key, []).append(WalkRow(*row))
    return found


def of_ticket(connection: Connection, repo: str, key: str) -> list[WalkRow]:
    return of_tickets(connection, repo, [key]).get(key, [])


def last_of(had: Sequence[WalkRow]) -> WalkRow | None:
    """The one that is under way, or else the one that ended last."""
    return max(had, key=lambda it: it.ended_at or inf, default=None)


def listed(
    connection: Connection, repo: str | None, workflow: str | None, status: str | None, limit: int
) -> Sequence[RowMapping]:
    """Those under way and then the others, the newest first."""
    wanted = ((walks.c.repo, repo), (walks.c.workflow, workflow), (_STATUS, status))
    query = _LISTED.where(~walks.c.forgotten, *(column == value for column, value in wanted if value is not None))
    if status in ("running", "waiting", "blocked"):
        query = query.where(WALK_IS_OPEN)  # which has an index
    order = (walks.c.ended_at.is_not(None), walks.c.started_at.desc(), walks.c.key)
    return connection.execute(query.order_by(*order).limit(limit)).mappings().all()


def places(connection: Connection) -> dict[str, QueuePlace]:
    """By their ids, of the walks that are in a landing queue."""
    queue = (walks.c.repo, walks.c.queue)
    place = func.row_number().over(partition_by=queue, order_by=(walks.c.joined_at, walks.c.id))
    query = select(walks.c.id, walks.c.queue, place, func.count().over(partition_by=queue), walks.c.awaits)
    rows = connection.execute(query.where(WALK_IS_OPEN, walks.c.queue.is_not(None)))
    return {id: QueuePlace(base=base, place=at, length=of, waits_for=what) for id, base, at, of, what in rows}


def count_by_status(connection: Connection) -> dict[str, float]:
    """Of the walks that are under way."""
    live = _LISTED.where(WALK_IS_OPEN, walks.c.ended_at.is_(None)).subquery()
    return {row[0]: row[1] for row in connection.execute(select(live.c.status, func.count()).group_by(live.c.status))}


def walks_with_key(connection: Connection, key: str) -> Sequence[RowMapping]:
    """In any letter case, here and below."""
    query = select(walks).where(func.lower(walks.c.key) == func.lower(key))
    return connection.execute(query.order_by(walks.c.repo, walks.c.workflow)).mappings().all()


def local_with_key(connection: Connection, key: str) -> Sequence[RowMapping]:
    return connection.execute(_LOCAL.where(func.lower(tickets.c.key) == func.lower(key))).mappings().all()


def local_without_walk(connection: Connection, repo: str | None, done: str, limit: int) -> Sequence[RowMapping]:
    """The newest first, without mailboxes and those that are done."""
    walked = exists().where(walks.c.repo == tickets.c.repo, walks.c.key == tickets.c.key)
    query = _LOCAL.where(tickets.c.parent == "", tickets.c.status != done, ~walked)
    query = query if repo is None else query.where(tickets.c.repo == repo)
    return connection.execute(query.order_by(tickets.c.number.desc(), tickets.c.repo).limit(limit)).mappings().all()


def words_in(connection: Connection, run_ids: Collection[str]) -> dict[str, list[MessageLeft | PersonAnswered]]:
    """What people have told and answered these runs."""
    query = select(journal.c.run_id, cast(journal.c.entry, Text)).where(
        journal.c.run_id.in_(run_ids), journal.c.kind.in_(("message.left", "person.answered"))
    )
    words = defaultdict(list)
    for run_id, entry in connection.execute(query.order_by(journal.c.seq)):
        words[run_id].append(_WORDS.validate_json(entry))
    return words


def key_of_request(connection: Connection, repo: str, id: str) -> str | None:
    query = select(ticket_requests.c.key).where(ticket_requests.c.repo == repo, ticket_requests.c.id == id)
    key: str | None = connection.scalar(query)
    return key


def note_request(connection: Connection, repo: str, id: str, key: str) -> None:
    connection.execute(insert(ticket_requests).values(id=id, repo=repo, key=key).on_conflict_do_nothing())
