"""Where a verb's connection comes from: nbsql's pool, or the caller's Engine or connection."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import psycopg
import sqlalchemy as sa
from sqlalchemy.util import await_

from nbsql.engines import forks
from nbsql.engines.base import execute, printable
from nbsql.errors import DatabaseError

type Target = Mapping[str, Any] | sa.URL | sa.Engine | sa.Connection | psycopg.Connection[Any]
"""A mapping holds libpq's parameters."""


class Borrowed(psycopg.Connection[Any]):
    """Another connection's socket, with psycopg's default rows and types, and a plain interface even if it is async."""

    def __init__(self, lender: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> None:
        socket = lender.pgconn
        handlers = socket.notice_handler, socket.notify_handler
        super().__init__(socket)
        socket.notice_handler, socket.notify_handler = handlers
        self._lender, self._autocommit = lender, True
        # Prepared statements belong to a server connection, which PgBouncer may hand to someone else.
        self.prepare_threshold = None
        if isinstance(lender, psycopg.Connection):
            self.lock = lender.lock

    def wait(self, *arguments: Any, **options: Any) -> Any:
        waiting = self._lender.wait(*arguments, **options)
        return await_(waiting) if isinstance(self._lender, psycopg.AsyncConnection) else waiting

    def __del__(self, *_: object) -> None:
        """It is the lender's to close."""

    @property
    def driver_connection(self) -> Self:
        return self


class Connections:
    def __init__(self, target: Target) -> None:
        self._is_ours = isinstance(target, Mapping | sa.URL)
        self._process = os.getpid()
        if isinstance(target, Mapping | psycopg.Connection):
            given = target if isinstance(target, Mapping) else target.info.get_parameters()
            self.name = " ".join(f"{k}={given[k]}" for k in ("service", "host", "port", "dbname", "user") if k in given)
            self.name = self.name or "postgresql://"
        else:
            url = target if isinstance(target, sa.URL) else target.engine.url
            self.name = printable(url.set(drivername="postgresql"))
        if isinstance(target, Mapping | sa.URL):
            url, given = (target, {}) if isinstance(target, sa.URL) else (sa.URL.create("postgresql"), target)
            target = sa.create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={**given, "prepare_threshold": None, "client_encoding": "UTF8"},
                isolation_level="AUTOCOMMIT",
                max_overflow=-1,
            )
        elif not isinstance(target, psycopg.Connection) and target.dialect.driver != "psycopg":
            raise DatabaseError(f"nbsql needs psycopg 3 (postgresql+psycopg://), not {target.dialect.driver}")
        self._source = target
        self.is_pool = isinstance(target, sa.Engine)

    @contextmanager
    def connection(self) -> Iterator[Borrowed]:
        """It is in the caller's transaction, if there is one to join."""
        self._leave_the_parents_pool()
        if isinstance(self._source, sa.Engine):
            with self._live(self._source) as pooled:
                yield Borrowed(_native(pooled))
            return
        native = _native(self._source) if isinstance(self._source, sa.Connection) else self._source
        if forks.is_inherited(native.fileno()):
            raise DatabaseError(
                "this connection was opened before the process was forked, so two processes would get each other's "
                "answers: give nbsql.connect a URL or an Engine, or a connection that was opened after the fork"
            )
        # Begin the caller's transaction, so that what follows is a savepoint in it and never a commit.
        if not native.autocommit:
            execute(self._source, "SELECT 1") if isinstance(self._source, sa.Connection) else native.execute("SELECT 1")
        yield Borrowed(native)

    @contextmanager
    def _live(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        """Pass over the pool's connections that the server has closed, or that belong to the parent process."""
        dead = 0
        while True:
            with engine.connect() as connection:
                native = _native(connection)
                if not native.closed and forks.is_inherited(native.fileno()):
                    # Cut off from the socket first, since closing a connection tells the server to end the session.
                    with open(os.devnull) as nothing:
                        os.dup2(nothing.fileno(), native.fileno(), inheritable=False)
                    connection.invalidate()
                    continue
                try:
                    try:
                        engine.dialect.do_ping(connection.connection.dbapi_connection)  # type: ignore[arg-type]
                    except psycopg.OperationalError:
                        if (dead := dead + 1) > _MOST_DEAD or not native.closed:
                            raise
                        continue
                    yield connection
                    return
                finally:
                    if native.closed:
                        connection.invalidate()

    def _leave_the_parents_pool(self) -> None:
        if self._process != os.getpid() and self._is_ours and isinstance(self._source, sa.Engine):
            self._source.dispose(close=False)
            self._process = os.getpid()

    def close(self) -> None:
        self._leave_the_parents_pool()
        if self._is_ours and isinstance(self._source, sa.Engine):
            self._source.dispose()


_MOST_DEAD = 100
"""More than a pool holds. Past it, the server is closing new connections too."""


def _native(connection: sa.Connection) -> psycopg.Connection[Any]:
    return connection.connection.driver_connection  # type: ignore[return-value]
