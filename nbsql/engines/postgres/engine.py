"""PostgreSQL: connections, transactions, and installing the schema."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg
import sqlalchemy as sa

from nbsql import errors
from nbsql.engines import revisions
from nbsql.engines.base import Access, Engine, Scoring, Session, no_nested_write, quoted
from nbsql.engines.postgres import purge
from nbsql.engines.postgres.connections import Connections, Target
from nbsql.engines.postgres.session import PostgresSession
from nbsql.engines.postgres.sqlstates import SQLSTATES
lazy from nbsql.engines.postgres import script

_ERRORS = {state: error for error, state in SQLSTATES.items()} | dict.fromkeys(("40001", "40P01"), errors.ConflictError)


class PostgresEngine(Engine):
    staging = "write"

    def __init__(self, database: Target, schema: str) -> None:
        self.schema = schema
        self._connections = Connections(database)
        self.name = self._connections.name
        self._is_current = False

    @contextmanager
    def _transaction(self, access: Access, one_statement: bool = False) -> Iterator[PostgresSession]:
        is_pool = self._connections.is_pool
        with self._translated(), ExitStack() as stack:
            # A read on a connection of its own is in no writer's way.
            if access != "read" or not is_pool:
                stack.enter_context(no_nested_write(self.name, write=access != "read"))
            native = stack.enter_context(self._connections.connection())
            session = PostgresSession(native, self.schema)  # type: ignore[arg-type]
            if not (one_statement and native.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE):
                stack.enter_context(native.transaction())
                if is_pool:
                    # Whatever the server's default, a writer that waited its turn must see the one before it.
                    level = "REPEATABLE READ READ ONLY" if access == "read" else "READ COMMITTED"
                    session.fetch(f"SET TRANSACTION ISOLATION LEVEL {level}")
            yield session
            session.drop_stages()

    @contextmanager
    def session(self, access: Access, *, one_statement: bool = False) -> Iterator[Session]:
        with self._transaction(access, one_statement) as session:
            if not (one_statement and self._is_current):
                revision = self._revision(session)
                if revision is None and access == "create":
                    self._upgrade(session, only_if_absent=True)
                else:
                    revisions.require_head(revision, self.name, self.schema)
                    self._is_current = True
            yield session

    def _revision(self, session: PostgresSession) -> str | None:
        # A query of the catalog, unlike its cache, sees what another session has just committed.
        found = session.fetch(
            "SELECT has_table_privilege(pg_class.oid, 'SELECT') AS may_read "
            "FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE nspname = $1 AND relname = $2",
            self.schema,
            revisions.VERSION_TABLE,
        )
        if not found:
            return None
        source = revisions.VERSION_TABLE if found[0]["may_read"] else "_revision() AS version_num"
        versions = session.fetch(f"SELECT * FROM {quoted(self.schema)}.{source}")
        return str(versions[0]["version_num"]) if versions else None

    def upgrade(self) -> tuple[str | None, str]:
        with self._transaction("create") as session:
            return self._upgrade(session), revisions.HEAD

    def _upgrade(self, session: PostgresSession, only_if_absent: bool = False) -> str | None:
        session.fetch("SELECT pg_advisory_xact_lock(hashtext('nbsql install'), hashtext($1))", self.schema)
        revision = self._revision(session)
        revisions.refuse_newer(revision, self.name)
        if revision is None or not only_if_absent:
            for part in script.statements(self.schema, revision):
                session.fetch(part)
        return revision

    def require_triggers(self) -> None:
        pass

    def predict_arguments(self, scoring: Scoring) -> list[sa.ColumnElement[Any]]:
        return [sa.literal(scoring.top, sa.Integer), sa.literal(scoring.min_probability, sa.Double)]

    def close(self) -> None:
        self._connections.close()

    def purge(self) -> None:
        with self._transaction("write", one_statement=True) as session:
            revisions.require_head(self._revision(session), self.name, self.schema)
            purge.purge(session, self.schema)

    def _advice_on_grants(self, denied: str) -> str:
        training = f"{self.schema}.grant_training"
        if denied.lstrip("_") in ("documents", "occurrences", "labels", "counts", "models"):
            return f" (a role that only scores may not read documents or write: the schema's owner can run {training})"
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
