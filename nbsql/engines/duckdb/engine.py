"""DuckDB: opening the database, transactions, and installing the schema."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import sqlalchemy as sa
lazy from duckdb_sqlalchemy.alembic_impl import DuckDBImpl

from nbsql.engines import forks, revisions
from nbsql.engines.base import Access, Engine, Scoring, Session, execute, no_nested_write, quoted
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.files import INHERITED, MEMORY, InMemory, SharedFile, shared_file
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.duckdb.session import DuckSession
from nbsql.engines.loaded_models import LoadedModels
from nbsql.errors import ConflictError, DatabaseError
from nbsql.sql.compiler.templates import fill
lazy from nbsql.engines.duckdb import definitions

type Target = sa.URL | sa.Engine | sa.Connection | duckdb.DuckDBPyConnection

_CALLERS_WRITERS: dict[int, threading.RLock] = {}
"""For each process, since a fork would copy a lock that is held."""

_UNUSUAL_SETTINGS = """
SELECT CASE
    WHEN current_setting('default_collation') <> '' THEN 'default_collation'
    WHEN current_setting('default_order') NOT ILIKE 'asc%' THEN 'default_order'
    WHEN current_setting('default_null_order') NOT ILIKE 'nulls_last' THEN 'default_null_order'
    WHEN current_setting('integer_division') THEN 'integer_division'
END
"""


class DuckEngine(Engine):
    scores_in_memory = True

    def __init__(self, database: Target, schema: str) -> None:
        self.schema = schema
        # With no cycle, a database in memory is freed as soon as its last model is.
        self.loaded = LoadedModels(weakref.proxy(self), terms_a_call=100_000)
        self._target = database
        self._file: SharedFile | InMemory | None = None
        self._path: str | None = None
        if isinstance(database, duckdb.DuckDBPyConnection):
            self.name = "the DuckDB connection"
            return
        url = database if isinstance(database, sa.URL) else database.engine.url
        # What follows a question mark may be a token.
        self.name = (url.database or MEMORY) if url is database else (url.database or MEMORY).partition("?")[0]
        self._config = dict(url.query)
        if url is database and self.name == MEMORY:
            self._file = InMemory(self._config)
        elif url is database:
            self._path = str(Path(self.name).expanduser().absolute())

    def _our_file(self) -> SharedFile | InMemory | None:
        """Looked up for each verb: a link may have come to lead elsewhere, or the process may have forked."""
        file = self._file = self._file if self._path is None else shared_file(self._path, self._config)
        return file

    def stamp(self) -> object:
        """A commit either changes the file or leaves a log beside it. To open the file would release its lock."""
        if self._path is None or os.path.exists(f"{os.path.realpath(self._path)}.wal"):
            return None
        now = time.time_ns()
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        # A file's times move in ticks, so a write within the same tick as the last one would leave them as they are.
        tick = 20_000_000 if status.st_mtime_ns % 10**9 else 2 * 10**9
        if now - max(status.st_mtime_ns, status.st_ctime_ns) < tick:
            return None
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _require_file(self) -> None:
        if self._path is not None and not os.path.exists(self._path):
            raise revisions.NotInstalledError(self.name, self.schema)

    @contextmanager
    def _connection(self, write: bool) -> Iterator[tuple[Any, bool]]:
        """The driver's connection, and whether it is in a transaction of the caller's."""
        file, target = self._our_file(), self._target
        with no_nested_write(file or target, write), ExitStack() as stack:
            if file:
                yield stack.enter_context(file.connection(write)), False
                return
            if write:
                stack.enter_context(_CALLERS_WRITERS.setdefault(os.getpid(), threading.RLock()))
            native: Any = target
            if isinstance(target, sa.Engine):
                native = stack.enter_context(target.connect()).connection.driver_connection
            elif isinstance(target, sa.Connection):
                execute(target, "SELECT 1")
                native = target.connection.driver_connection
            if os.getpid() != forks.FIRST_PROCESS:
                for (path,) in native.execute("SELECT path FROM duckdb_databases() WHERE NOT readonly").fetchall():
                    if path and forks.is_inherited(path):
                        raise DatabaseError(f"{path} {INHERITED}")
            # Outside a transaction, each statement has an id of its own.
            first, second = (native.execute("SELECT txid_current()").fetchall() for _ in range(2))
            yield native, first == second

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[DuckRunner]:
        with _translated(), self._connection(write) as (native, callers):
            if setting := native.execute(_UNUSUAL_SETTINGS).fetchall()[0][0]:
                raise DatabaseError(f"DuckDB's setting {setting} would change nbsql's results: RESET it")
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
        if access != "create":
            self._require_file()
        with self._transaction(access != "read") as runner:
            revision = self._revision(runner)
            if revision is None and access == "create":
                self._install(runner)
            else:
                revisions.require_head(revision, self.name, self.schema)
            yield DuckSession(runner, self.loaded)

    def _revision(self, runner: DuckRunner) -> str | None:
        found = runner.fetch(
            "SELECT 1 FROM duckdb_tables() WHERE database_name = current_database() "
            f"AND schema_name = {DIALECT.quote_text(self.schema)} AND table_name = '{revisions.VERSION_TABLE}'"
        )
        versions = runner.fetch(f"FROM {runner.table(revisions.VERSION_TABLE)}") if found else []
        return str(versions[0]["version_num"]) if versions else None

    def upgrade(self) -> tuple[str | None, str]:
        with self._transaction(write=True) as runner:
            revision = self._revision(runner)
            revisions.refuse_newer(revision, self.name)
            self._install(runner)
        return revision, revisions.HEAD

    def _install(self, runner: DuckRunner) -> None:
        runner.has_written = True
        runner.execute(f"CREATE SCHEMA IF NOT EXISTS {runner.schema}")
        ambiguous = runner.catalog.lower() == self.schema.lower()
        spelled = f"{runner.catalog}.{self.schema}" if ambiguous else self.schema
        # With the driver's name, since the package duckdb-engine has a dialect called duckdb too.
        dialect = f"{DuckDBImpl.__dialect__}+duckdb_sqlalchemy"
        if script := revisions.revisions_sql(dialect, spelled, self._revision(runner)):
            runner.execute(script)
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

    def purge(self) -> None:
        if (file := self._our_file()) is None:
            raise DatabaseError("purge replaces the file: close your connection, and give nbsql.connect the path")
        self._require_file()
        with _translated(), no_nested_write(file, write=True):
            file.purge()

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
