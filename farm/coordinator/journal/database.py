"""Connecting to Postgres, and bringing its schema up to date."""

import json
import logging
from contextlib import suppress
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from psycopg.errors import InsufficientPrivilege
from sqlalchemy import Connection, Engine, create_engine, make_url, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import ArgumentError, DBAPIError

from farm.coordinator.journal.fencing import mark_the_connections_of_jobs
from farm.coordinator.journal.tables import branch_records
from farm.core.directories import remove_tree
from farm.core.errors import FarmError
from farm.core.urls import with_password_escaped

logger = logging.getLogger(__name__)

_LEDGER_KEYS = {"seen", "offered", "offered_by", "theirs", "merges", "given", "times", "aside", "conflict"}
_LEDGER_KEYS |= {"published", "work", "fork"}
_URL_HELP = "FARM_DATABASE_URL is not a Postgres URL; write postgresql://user:password@host:5432/database"


def open_database(url: str) -> Engine:
    try:
        parsed = make_url(with_password_escaped(url))
    except (ArgumentError, ValueError):
        raise FarmError(_URL_HELP) from None
    if parsed.get_backend_name() not in ("postgres", "postgresql"):
        raise FarmError(_URL_HELP)
    database = create_engine(
        parsed.set(drivername="postgresql+psycopg"),
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        pool_pre_ping=True,  # or an idle connection from before a restart would pass for an outage
        connect_args={"connect_timeout": 10, "tcp_user_timeout": 30_000, "client_encoding": "utf8"},
    )
    mark_the_connections_of_jobs(database)
    return database


def migrate(connection: Connection, home: Path | None = None) -> None:
    """In one transaction, so it happens wholly or not at all. After a failure the caller must hang up."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    connection.execute(text("BEGIN"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise FarmError(f"the database was written by a later release of farm ({error}); upgrade farm") from None
    except DBAPIError as error:
        if not isinstance(error.orig, InsufficientPrivilege):
            raise
        raise FarmError(
            f"cannot bring farm's tables up to date: {cause_of(error)}; "
            "connect as the role that owns them, and let it create tables in their schema"
        ) from None
    # Each time, since the first start may have had another home, or have crashed just after its commit.
    if ledgers := home and next(home.glob("snapshots.git/ledgers"), None):
        _import_ledgers(connection, ledgers)
    connection.execute(text("COMMIT"))
    if ledgers:
        remove_tree(ledgers)


def _import_ledgers(connection: Connection, folder: Path) -> None:
    """The files in which 0.1.0 kept its records of branches. A record that the database has already is newer."""
    try:  # unlike `glob`, `iterdir` hides no error
        files = {path: path.read_bytes() for path in folder.iterdir() if path.suffix == ".json"}
    except OSError as error:  # going on would remove what may well be whole
        raise FarmError(
            f"cannot move {error.filename or folder} into the database: {error.strerror}; mend that and start again, "
            "or delete it, and farm takes the commits on its branch for a person's"
        ) from None
    for path, content in files.items():
        record = None
        with suppress(ValueError):
            record = json.loads(content)
        if isinstance(record, dict) and record.keys() <= _LEDGER_KEYS:
            connection.execute(
                insert(branch_records).on_conflict_do_nothing(), {"key": path.stem, "version": 1, "record": record}
            )
        else:
            logger.warning("%s is damaged, so farm takes the commits on its branch for a person's", path)


def cause_of(error: DBAPIError) -> str:
    """The driver's first line, without the statement."""
    return str(error.orig).strip().partition("\n")[0]
