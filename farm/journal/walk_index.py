"""What people ask of the walks' index."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, and_, case, select

from farm.journal.tables import runs, walks

# A walk does not know that a step of its visit's run waits for a person.
_STATUS = case((and_(walks.c.status == "running", runs.c.status == "waiting"), "waiting"), else_=walks.c.status)
_ROWS = select(*(it for it in walks.c if it is not walks.c.status), _STATUS.label("status")).select_from(
    walks.outerjoin(runs, runs.c.id == walks.c.run)
)


def listed(
    connection: Connection, repo: str | None, workflow: str | None, status: str | None, limit: int
) -> Sequence[RowMapping]:
    """The newest first."""
    wanted = ((walks.c.repo, repo), (walks.c.workflow, workflow), (_STATUS, status))
    query = _ROWS.where(*(column == value for column, value in wanted if value is not None))
    return connection.execute(query.order_by(walks.c.started_at.desc(), walks.c.key).limit(limit)).mappings().all()
