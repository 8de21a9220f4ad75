"""PostgreSQL: connections, transactions, and installing the schema."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa

from nbsql import errors
from nbsql.engines import installing
from nbsql.engines.base import Access, Engine, Scoring, Session, execute, printable, quoted
from nbsql.engines.postgres.session import PostgresSession
lazy from nbsql.engines.postgres import script

SQLSTATES: dict[type[errors.NbsqlError], str] = {
    errors.ModelError: "NB001",
    errors.SettingError: "NB002",
    errors.SourceError: "NB003",
    errors.DatabaseError: "NB004",
}
_ERRORS = {state: error for error, state in SQLSTATES.items()} | dict.fromkeys(("40001", "40P01"), errors.ConflictError)


class PostgresEngine(Engine):
    def __init__(self, database: sa.URL | sa.Engine | sa.Connection, schema: str) -> None:
        self.schema = schema
        self._owns_engine = isinstance(database, sa.URL)
        if isinstance(database, sa.URL):
            # Prepared statements belong to a server connection, which PgBouncer may hand to someone else.
            options = {"prepare_threshold": None, "client_encoding": "UTF8"}
            url = database.set(drivername="postgresql+psycopg")
            database = sa.create_engine(url, connect_args=options, isolation_level="AUTOCOMMIT", max_overflow=-1)
        elif database.dialect.driver != "psycopg":
            raise errors.DatabaseError(f"nbsql needs psycopg 3 (postgresql+psycopg://), not {database.dialect.driver}")
        self._database = database
        self.name = printable(database.engine.url.set(drivername="postgresql"))
        self._is_current = False

    @contextmanager
    def _transaction(
        self, access: Access, one_statement: bool = False
    ) -> Iterator[tuple[sa.Connection, PostgresSession]]:
        with self._translated(), ExitStack() as stack:
            callers = isinstance(self._database, sa.Connection)
            connection = (
                self._database if isinstance(self._database, sa.Connection) else stack.enter_context(self._connect())
            )
            native: psycopg.Connection[Any] = connection.connection.driver_connection  # type: ignore[assignment]
            session = PostgresSession(connection, self.schema)
            if callers and not native.autocommit:
                # Begin the caller's transaction, so that what follows is a savepoint in it and never a commit.
                execute(connection, "SELECT 1")
            if not (one_statement and native.autocommit):
                stack.enter_context(native.transaction())
                if not callers:
                    # Whatever the server's default, a writer that waited its turn must see the one before it.
                    level = "REPEATABLE READ READ ONLY" if access == "read" else "READ COMMITTED"
                    session.fetch(f"SET TRANSACTION ISOLATION LEVEL {level}")
            yield connection, session
            session.drop_stages()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        assert isinstance(self._database, sa.Engine)
        with self._database.connect() as connection:
            native: psycopg.Connection[Any] = connection.connection.driver_connection  # type: ignore[assignment]
            try:
                yield connection
            finally:
                if native.closed:
                    connection.invalidate()
                    if self._owns_engine:
                        # The server has gone away, and the pool's other connections with it.
                        self._database.dispose()

    @contextmanager
    def session(self, access: Access, *, one_statement: bool = False) -> Iterator[Session]:
        with self._transaction(access, one_statement) as (connection, session):
            if not (one_statement and self._is_current):
                revision = self._revision(session)
                if revision is None and access == "create":
                    self._upgrade(connection, session, only_if_absent=True)
                else:
                    installing.require_head(revision, self.name, self.schema)
                    self._is_current = True
            yield session

    def _revision(self, session: PostgresSession) -> str | None:
        # A query of the catalog, unlike its cache, sees what another session has just committed.
        found = session.fetch(
            "SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE nspname = $1 AND relname = $2",
            self.schema,
            installing.VERSION_TABLE,
        )
        versions = session.fetch(f"SELECT * FROM {quoted(self.schema)}.{installing.VERSION_TABLE}") if found else []
        return str(versions[0]["version_num"]) if versions else None

    def upgrade(self) -> tuple[str | None, str]:
        with self._transaction("create") as (connection, session):
            return self._upgrade(connection, session), installing.HEAD

    def _upgrade(self, connection: sa.Connection, session: PostgresSession, only_if_absent: bool = False) -> str | None:
        session.fetch("SELECT pg_advisory_xact_lock(hashtext('nbsql install'), hashtext($1))", self.schema)
        revision = self._revision(session)
        installing.refuse_newer(revision, self.name)
        if revision is None or not only_if_absent:
            session.fetch(script.statements(self.schema, revision))
        return revision

    def require_triggers(self) -> None:
        pass

    def predict_arguments(self, scoring: Scoring) -> list[sa.ColumnElement[Any]]:
        return [sa.literal(scoring.top, sa.Integer), sa.literal(scoring.min_probability, sa.Double)]

    def close(self) -> None:
        if self._owns_engine and isinstance(self._database, sa.Engine):
            self._database.dispose()

    def _advice_on_grants(self, denied: str) -> str:
        training = f"{self.schema}.grant_training"
        if denied.lstrip("_") in ("documents", "occurrences"):
            return f" (a role that only scores may not read training documents: the schema's owner can run {training})"
        return f" (the schema's owner can run {self.schema}.grant_scoring or {training})"

    def _is_ours(self, name: str) -> bool:
        return name == self.schema or name.startswith("_")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            if not isinstance(cause, psycopg.Error):
                raise
            self._is_current = False
            message = cause.diag.message_primary or " ".join(str(cause).split())
            if cause.sqlstate is None and isinstance(cause, psycopg.OperationalError):
                message = f"cannot reach {self.name}: {message}"
            elif isinstance(cause, psycopg.errors.InsufficientPrivilege) and self._is_ours(message.split()[-1]):
                message += self._advice_on_grants(message.split()[-1])
            raise _ERRORS.get(cause.sqlstate or "", errors.DatabaseError)(message) from error
