"""Talking to the coordinator."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import requests
import sqlalchemy as sa
import trino.dbapi
import trino.exceptions
from trino.sqlalchemy.dialect import TrinoDialect

from nbsql.engines import forks
from nbsql.engines.base import Row, printable
from nbsql.errors import DatabaseError

_FAILURES = (trino.exceptions.Error, trino.exceptions.HttpError, requests.RequestException)
_OF_A_CONNECTION = ["host", "port", "user", "source", "catalog", "schema", "session_properties", "http_headers"]
_OF_A_CONNECTION += ["http_scheme", "auth", "extra_credential", "client_tags"]


class RefusedError(DatabaseError):
    """Trino said that the statement failed. After any other error, it may yet have run."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class Client:
    def __init__(self, database: sa.URL | sa.Engine | sa.Connection) -> None:
        url = database if isinstance(database, sa.URL) else database.engine.url
        self.name = printable(url)
        self._own_session = isinstance(database, sa.URL)
        self._options = _of_url(url) if isinstance(database, sa.URL) else _of_engine(database.engine)
        self._process = forks.FIRST_PROCESS
        self.catalog: str = self._options["catalog"]
        self.user: str | None = self._options.get("user")
        if self.catalog in (None, "system"):
            raise DatabaseError("a Trino URL must name an Iceberg catalog, as in trino://user@host:8080/catalog")
        self.users_schema: str = self._options["schema"] or "default"
        """Where the tables are that a user names without a schema."""

    @contextmanager
    def cursor(self, sql: str, properties: Mapping[str, str] | None = None) -> Iterator[Any]:
        """A running statement, which is cancelled if it is left unfinished."""
        if self._process != os.getpid():
            # Its idle sockets are the parent's too. Closing them here tells the server nothing, and it opens new ones.
            self._options["http_session"].close()
            self._process = os.getpid()
        all_properties = {**(properties or {}), **(self._options.get("session_properties") or {})}
        options: dict[str, Any] = self._options | {"schema": self.users_schema, "session_properties": all_properties}
        try:
            cursor = trino.dbapi.Connection(**options).cursor()
            try:
                yield cursor.execute(sql)
            except BaseException:
                with suppress(*_FAILURES):
                    cursor.cancel()
                raise
        except trino.exceptions.TrinoQueryError as error:
            message = re.sub(r"^line \d+:\d+: ", "", " ".join(error.message.split()))[:1000]
            raise RefusedError(message, error.error_name or "") from error
        except _FAILURES as error:
            raise DatabaseError(f"cannot reach {self.name}: {' '.join(str(error).split())[:300]}") from error

    def fetch(self, sql: str, properties: Mapping[str, str] | None = None) -> list[Row]:
        with self.cursor(sql, properties) as cursor:
            rows = cursor.fetchall()
            names = [column.name for column in cursor.description or ()]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def describe(self, query: str) -> list[tuple[str, str]]:
        with self.cursor(f"SELECT * FROM (\n{query}\n) LIMIT 0") as cursor:
            cursor.fetchall()
            return [(column.name, column.type_code) for column in cursor.description]

    def close(self) -> None:
        if self._own_session:
            self._options["http_session"].close()


def _of_url(url: sa.URL) -> dict[str, Any]:
    try:
        options = {"schema": None, "user": "nbsql", **TrinoDialect().create_connect_args(url)[1]}  # type: ignore[no-untyped-call]
    except ValueError:
        raise DatabaseError(f"{printable(url)} is not a URL such as trino://user@host:8080/catalog") from None
    session = requests.Session()
    session.verify = options.pop("verify", True)
    # Credentials never travel in the clear.
    scheme = url.query.get("http_scheme") or ("https" if "auth" in options else None)
    return options | {"source": url.query.get("source", "nbsql"), "http_session": session, "http_scheme": scheme}


def _of_engine(engine: sa.Engine) -> dict[str, Any]:
    """There is no transaction to join, so take only the way to connect."""
    with engine.connect() as connection:
        native: Any = connection.connection.driver_connection
        return {name: getattr(native, name) for name in _OF_A_CONNECTION} | {"http_session": native._http_session}
