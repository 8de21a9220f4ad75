"""Connecting to a database, and what concerns all of its models."""

import os
import re
from contextlib import closing
from importlib.util import find_spec
from typing import Any, Self

import sqlalchemy as sa
lazy import duckdb
lazy import psycopg

from nbsql import predictions
from nbsql.engines import addresses
from nbsql.engines.base import Engine
from nbsql.engines.loaded_models import LoadedModels
from nbsql.engines.revisions import NotInstalledError
from nbsql.errors import DatabaseError, SettingError
from nbsql.model import Model
from nbsql.results import Records
lazy from nbsql.engines.duckdb.engine import DuckEngine
lazy from nbsql.engines.postgres.engine import PostgresEngine
lazy from nbsql.engines.postgres.script import script
lazy from nbsql.engines.trino.engine import TrinoEngine
lazy from nbsql.engines.trino.local import LocalRunner
lazy from nbsql.sql.scoring import one_text

DEFAULT_DATABASE = "models.duckdb"
DEFAULT_SCHEMA = "nbsql"

type Connectable = (
    str | os.PathLike[str] | sa.URL | sa.Engine | sa.Connection | duckdb.DuckDBPyConnection | psycopg.Connection[Any]
)


class Database:
    """One schema of one database, which holds any number of models."""

    def __init__(self, engine: Engine, loaded: LoadedModels) -> None:
        self._engine, self._loaded = engine, loaded
        self.name = engine.name
        self.schema = engine.schema

    def __repr__(self) -> str:
        return f"<nbsql database {self.name}, schema {self.schema!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def model(self, name: str) -> Model:
        return Model(self._engine, self._loaded, name)

    def models(self) -> Records:
        """The rows of the view `models`."""
        try:
            with self._engine.session("read") as session:
                rows = session.view("models")
        except NotInstalledError:
            rows = []
        return Records(rows[0] if rows else ["model", "documents", "labels", "vocabulary_size"], rows)

    def drop(self, name: str) -> None:
        self.model(name).drop()

    def tokenize(self, text: str) -> dict[str, int]:
        """A text's terms under the default settings, with their counts."""
        arguments = {"text": predictions.storable(text)}
        try:
            with self._engine.session("read") as session:
                rows = session.run(one_text.tokenize, **arguments)
        except NotInstalledError:
            with closing(LocalRunner(models=list)) as runner:
                rows = runner.run(runner.dialect.routine(one_text.tokenize), arguments)
        return {row["term"]: row["count"] for row in rows}

    def purge(self) -> None:
        """Rewrite the database's files, so that nothing that was forgotten or dropped is left in them."""
        self._engine.purge()

    def upgrade(self) -> tuple[str | None, str]:
        """Install the schema, or bring it to this release. Gives the revisions before and after."""
        return self._engine.upgrade()

    def close(self) -> None:
        """Let go of the connections that nbsql opened. A caller's Engine or Connection stays open."""
        self._loaded.clear()
        self._engine.close()


def connect(database: Connectable | None = None, *, schema: str | None = None) -> Database:
    """A DuckDB file's path, a URL, a libpq connection string, a SQLAlchemy Engine, or a connection.

    Nothing is opened or created until a verb needs it. On a connection of SQLAlchemy, psycopg or DuckDB, every verb
    runs in its transaction, which nbsql never commits.
    """
    schema = schema_name(schema)
    target: Any = (os.environ.get("NBSQL_DB") or DEFAULT_DATABASE) if database is None else database
    if isinstance(target, str | os.PathLike | sa.URL):
        target = addresses.parse(target)
        kind = target.get_backend_name() if isinstance(target, sa.URL) else "postgresql"
    elif isinstance(target, sa.Engine | sa.Connection):
        kind = target.dialect.name
    elif isinstance(target, duckdb.DuckDBPyConnection):
        kind = "duckdb"
    elif isinstance(target, psycopg.Connection):
        kind = "postgresql"
    else:
        raise DatabaseError(
            "give a path, a URL, a SQLAlchemy Engine, or a connection of SQLAlchemy, psycopg or DuckDB, not a "
            f"{type(target).__name__}. In async code, connect within SQLAlchemy's AsyncConnection.run_sync"
        )
    engine: Engine
    is_callers = not isinstance(target, sa.URL | dict | sa.Engine)
    if kind == "duckdb":
        engine = DuckEngine(target, schema)
        loaded = engine.loaded
    elif kind in ("postgresql", "postgres"):
        engine = PostgresEngine(target, schema)
        # Weights that were read in the caller's transaction might be rolled back.
        loaded = LoadedModels(engine) if is_callers else LoadedModels(engine, terms_a_call=100, terms_a_byte=0.015)
    elif kind == "trino":
        if find_spec("trino") is None:
            raise DatabaseError("Trino needs its client: install nbsql with its extra [trino]")
        loaded = LoadedModels(engine := TrinoEngine(target, schema))
    else:
        raise DatabaseError(f"nbsql runs on DuckDB, PostgreSQL and Trino, not on {kind}")
    engine.is_on_callers_connection = is_callers
    return Database(engine, loaded)


def install_script(*, start: str | None = None, schema: str | None = None) -> str:
    """The whole PostgreSQL install, or the upgrade from the revision `start`, as one script. It needs no connection."""
    return script(schema_name(schema), start)


def schema_name(schema: str | None) -> str:
    schema = schema or os.environ.get("NBSQL_SCHEMA") or DEFAULT_SCHEMA
    if not re.fullmatch(r"[A-Za-z0-9_ -]{1,63}", schema):
        raise SettingError(
            f"a schema's name may have up to 63 letters, digits, spaces, _ and -, which {schema!r} has not"
        )
    return schema
