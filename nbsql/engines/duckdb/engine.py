"""DuckDB: opening the database, transactions, and installing the schema."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import duckdb
import sqlalchemy as sa

from nbsql.engines import installing
from nbsql.engines.base import Access, Engine, Scoring, Session, execute, quoted
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.files import MEMORY, shared_file
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.duckdb.session import DuckSession
from nbsql.errors import ConflictError, DatabaseError
from nbsql.sql.dialect import fill
lazy from nbsql.engines.duckdb import definitions

_CALLERS_WRITERS = threading.RLock()


class DuckEngine(Engine):
    def __init__(self, database: sa.URL | sa.Engine | sa.Connection, schema: str) -> None:
        self.schema = schema
        url = database if isinstance(database, sa.URL) else database.engine.url
        self.name = url.database or MEMORY
        self._callers = None if isinstance(database, sa.URL) else database
        self._file = shared_file(self.name, dict(url.query)) if self._callers is None else None
        self._writers = self._file.writers if self._file else _CALLERS_WRITERS

    def _is_absent(self) -> bool:
        return self._file is not None and self.name != MEMORY and not os.path.exists(self._file.path)

    @contextmanager
    def _connection(self, write: bool) -> Iterator[tuple[Any, bool]]:
        """The driver's connection, and whether it is in a transaction of the caller's."""
        if self._file:
            with self._file.connection(write) as native:
                yield native, False
        elif isinstance(self._callers, sa.Connection):
            execute(self._callers, "SELECT 1")
            yield self._callers.connection.driver_connection, self._callers.get_isolation_level() != "AUTOCOMMIT"
        else:
            assert self._callers is not None
            with self._callers.connect() as connection:
                yield connection.connection.driver_connection, False

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[DuckRunner]:
        with _translated(), self._writers if write else nullcontext(), self._connection(write) as (native, callers):
            runner = DuckRunner(native, self.schema)
            if not callers:
                runner.execute("BEGIN")
            try:
                yield runner
                runner.drop_stages()
            except BaseException:
                with suppress(duckdb.Error):
                    # After Ctrl-C, DuckDB's own threads may still be running the statement.
                    native.interrupt()
                    if not callers:
                        runner.execute("ROLLBACK")
                    elif runner.has_written:
                        # There are no savepoints. A failed statement keeps the caller from committing half a write.
                        runner.execute("SELECT error('an nbsql write failed: roll back')")
                    else:
                        runner.drop_stages()
                raise
            if not callers:
                runner.execute("COMMIT")

    @contextmanager
    def session(self, access: Access, *, one_statement: bool = False) -> Iterator[Session]:
        if access != "create" and self._is_absent():
            raise installing.NotInstalledError(self.name, self.schema)
        with self._transaction(access != "read") as runner:
            revision = self._revision(runner)
            if revision is None and access == "create":
                self._install(runner)
            else:
                installing.require_head(revision, self.name, self.schema)
            yield DuckSession(runner)

    def _revision(self, runner: DuckRunner) -> str | None:
        found = runner.fetch(
            "SELECT 1 FROM duckdb_tables() WHERE database_name = current_database() "
            f"AND schema_name = {DIALECT.quote_text(self.schema)} AND table_name = '{installing.VERSION_TABLE}'"
        )
        versions = runner.fetch(f"FROM {runner.table(installing.VERSION_TABLE)}") if found else []
        return str(versions[0]["version_num"]) if versions else None

    def upgrade(self) -> tuple[str | None, str]:
        with self._transaction(write=True) as runner:
            revision = self._revision(runner)
            installing.refuse_newer(revision, self.name)
            self._install(runner)
        return revision, installing.HEAD

    def _install(self, runner: DuckRunner) -> None:
        import duckdb_sqlalchemy.alembic_impl  # noqa: F401

        runner.has_written = True
        runner.execute(f"CREATE SCHEMA IF NOT EXISTS {runner.schema}")
        ambiguous = runner.catalog.lower() == self.schema.lower()
        spelled = f"{runner.catalog}.{self.schema}" if ambiguous else self.schema
        if revisions := installing.revisions_sql("duckdb", spelled, self._revision(runner)):
            runner.execute(revisions)
        # Stored SQL leaves the catalog out where it can, so that the file can be renamed.
        schema = runner.schema if ambiguous else quoted(self.schema)
        for statement in definitions.statements():
            # A view loses the catalog from the names in it, but finds its own schema's tables unaided.
            bare = ambiguous and statement.startswith("CREATE OR REPLACE VIEW")
            runner.execute(fill(statement, partial(_stored_name, schema, bare)))

    def predict_arguments(self, scoring: Scoring) -> list[sa.ColumnElement[Any]]:
        return [
            sa.literal_column(f"top := {scoring.top}"),
            sa.literal_column(f"min_probability := {scoring.min_probability or 0}"),
        ]

    def close(self) -> None:
        if self._file:
            self._file.release()


def _stored_name(schema: str, bare_tables: bool, kind: str, name: str) -> str:
    return name if bare_tables and kind == "table" else f"{schema}.{name}"


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
    except (sa.exc.DBAPIError, duckdb.Error) as error:
        cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
        if isinstance(cause, duckdb.InterruptException):
            raise KeyboardInterrupt from None
        message = " ".join(str(cause).split("\n\n")[0].split())[:1000]
        if isinstance(cause, duckdb.TransactionException) and "onflict" in message:
            raise ConflictError(f"another transaction is writing to this database: {message}") from error
        raise DatabaseError(message) from error
