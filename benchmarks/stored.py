"""Fills a farm's journal with copies of real runs, which is quicker than running them."""

from collections.abc import Sequence

import psycopg

_COPY = """
    WITH copies AS (
        SELECT lpad(CAST(n AS text), 12, '0') AS id, (CAST(%(sources)s AS text[]))[1 + mod(n, %(kinds)s)] AS source
        FROM generate_series(1, %(count)s) AS n
    ), listed AS (
        INSERT INTO farm_runs (id, flow, started_by, started_at, status, reason, ended_at)
        SELECT copies.id, flow, started_by, started_at, status, reason, ended_at
        FROM copies JOIN farm_runs ON farm_runs.id = source ORDER BY copies.id
    )
    INSERT INTO farm_journal SELECT copies.id, seq, kind, entry FROM copies JOIN farm_journal ON run_id = source
"""


def store_copies(database_url: str, sources: Sequence[str], count: int) -> None:
    """Of each of these ended runs in turn, journals and all."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(_COPY, {"sources": list(sources), "kinds": len(sources), "count": count})
        # Or Postgres would do these by itself, in the midst of what is timed.
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
