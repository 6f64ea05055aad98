"""Taking the lead in Postgres, keeping it, and the one writer of the journal."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import SQLAlchemyError

from farm.coordinator.journal import fencing
from farm.coordinator.journal.database import migrate
from farm.core.fence import Deposed, Fence

Write = Callable[[Connection], None]

_LEADER_LOCK = int.from_bytes(b"farm")
_PULSE_SECONDS = 0.5
_TIME_OUT = text(
    """SELECT set_config('idle_session_timeout', :ms, false),
              set_config('idle_in_transaction_session_timeout', :ms, false)"""
)


class Writer:
    """The leader's lock has a connection of its own, which does nothing but show that this process runs. So a leader
    loses it wherever it freezes, and keeps it while it is merely busy.
    """

    def __init__(self, connection: Connection, fence: Fence, closing: ExitStack) -> None:
        self.connection, self.fence, self._closing = connection, fence, closing
        self.term = fence.lock  # later leaders have greater ones

    @classmethod
    def try_to_lead(
        cls, database: Engine, patience_ms: int, home: Path | None = None, lease_ms: int | None = None
    ) -> "Writer | None":
        """The lead ends once the process has been silent for `lease_ms`, or the writer for `patience_ms`."""
        with ExitStack() as closing:
            elected = closing.enter_context(database.connect())
            closing.callback(_drop, elected)
            if not elected.scalar(text("SELECT pg_try_advisory_lock(:lock)"), {"lock": _LEADER_LOCK}):
                closing.pop_all()
                elected.close()
                return None
            elected.execute(_TIME_OUT, {"ms": str(lease_ms or patience_ms)})
            fencing.end_earlier_terms(elected)
            connection = closing.enter_context(database.connect())
            closing.callback(_drop, connection)
            term = connection.scalar(text("SELECT CAST(extract(epoch FROM now()) * 1e6 AS bigint)"))
            fence = fencing.begin_term(database, connection, term)
            fencing.lasts(elected, fence)  # fails if the next leader came before there was a mark for it to find
            closed = threading.Event()
            pulse = threading.Thread(target=_pulse, args=(elected, fence, closed), name="pulse", daemon=True)
            pulse.start()
            closing.callback(pulse.join)
            closing.callback(closed.set)
            migrate(connection, home)
            connection.execute(_TIME_OUT, {"ms": str(patience_ms)})
            return cls(connection, fence, closing.pop_all())

    def commit(self, writes: Sequence[Write]) -> None:
        """All or none; a lone write must be one statement. With none, it only proves that this coordinator leads."""
        if len(writes) == 1:
            writes[0](self.connection)
        elif writes:
            self.connection.execute(text("BEGIN"))
            for write in writes:
                write(self.connection)
            self.connection.execute(text("COMMIT"))
        else:
            self.connection.execute(text("SELECT 1"))
        if self.fence.is_closed:
            raise Deposed

    def close(self) -> None:
        self._closing.close()


def _pulse(elected: Connection, fence: Fence, closed: threading.Event) -> None:
    try:
        with suppress(SQLAlchemyError):
            while not closed.wait(_PULSE_SECONDS) and fencing.lasts(elected, fence):
                pass
    finally:
        fence.is_closed = True
        _drop(elected)


def _drop(connection: Connection) -> None:
    connection.invalidate()  # back in the pool, it would keep its locks
