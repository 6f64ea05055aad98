"""Whether a Postgres can hold a farm at all."""

from collections.abc import Iterator

from sqlalchemy import Engine, text
from sqlalchemy.exc import DBAPIError

from farm.core.errors import Unfit

_OLDEST = 14
_FACTS = text(
    r"""SELECT CAST(current_setting('server_version_num') AS int) AS version,
               current_setting('transaction_read_only') = 'on' AS only_reads,
               quote_ident(current_user) AS role, quote_ident(current_schema()) AS schema,
               to_regclass('farm_schema_version') IS NOT NULL
                   OR has_schema_privilege(current_schema(), 'CREATE') AS has_place,
               (SELECT min(relname) FROM pg_class
                WHERE relkind = 'r' AND relname LIKE 'farm\_%' AND pg_table_is_visible(oid)
                AND NOT (has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT'))) AS closed_table"""
)


def objections_to_postgres(database: Engine) -> Iterator[Unfit]:
    if _shares_sessions(database):
        yield Unfit(
            "it is behind a pooler in transaction or statement mode, where two coordinators could both lead",
            "connect straight to Postgres, or set PgBouncer's pool_mode = session",
        )
        return
    with database.connect() as connection:
        facts = connection.execute(_FACTS).one()
    if facts.version < _OLDEST * 10_000:
        yield Unfit(f"version {facts.version // 10_000} is too old", f"upgrade to {_OLDEST} or later")
    if facts.only_reads:
        yield Unfit("it takes no writes", "name the primary and not a replica, with default_transaction_read_only off")
    if facts.schema is None:
        yield Unfit(
            f"the role {facts.role} may use no schema on its search_path",
            f"as the database's owner, run CREATE SCHEMA AUTHORIZATION {facts.role}",
        )
    elif not facts.has_place:
        yield Unfit(
            f"the role {facts.role} may not create tables",
            f"as the database's owner, run GRANT CREATE ON SCHEMA {facts.schema} TO {facts.role}",
        )
    if facts.closed_table:
        yield Unfit(
            f"the role {facts.role} may not read and write the table {facts.closed_table}",
            "connect as the role that owns farm's tables",
        )


def _shares_sessions(database: Engine) -> bool:
    """Two connections take uneven turns, so that it shows whether a pooler reuses its last session or its next."""
    sessions: tuple[set[int], set[int]] = set(), set()
    try:
        with database.connect() as first, database.connect() as second:
            for turn, which in enumerate((0, 0, 1, 1, 0, 1)):
                # Each text differs, or the driver would come to prepare it, which such a pooler fails.
                sessions[which].add((first, second)[which].scalar(text(f"SELECT pg_backend_pid() AS turn_{turn}")))
    except DBAPIError as error:
        if "statement pooling" in str(error.orig):  # which allows no transaction at all
            return True
        raise
    return max(map(len, sessions)) > 1 or sessions[0] == sessions[1]
