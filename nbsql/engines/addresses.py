"""Which database a path, a URL or a libpq connection string means. No message repeats one: it may hold a password."""

import os
import re
from typing import Any

import sqlalchemy as sa
lazy import psycopg

from nbsql.errors import DatabaseError

_NOT_A_URL = "the database is not a URL such as postgresql://user:password@host:5432/name"
_STRAY_AT = "the database's URL has a stray @: in a password, write @ as %40 and / as %2F"
_FOR_A_FILE = "For a DuckDB file of that name, begin it with ./"
_LIBPQ_URL = re.compile(r"postgres(ql)?://(.*@)?+([^/?]*%|.*,)")
"""Only libpq reads a list of hosts, or a socket's folder in place of the host."""


def parse(address: str | os.PathLike[str] | sa.URL) -> sa.URL | dict[str, Any]:
    """A URL, or else libpq's parameters."""
    if isinstance(address, sa.URL):
        return _checked(address)
    if isinstance(address, os.PathLike):
        return sa.URL.create("duckdb", database=os.fspath(address))
    if not address.strip():
        raise DatabaseError("the database's name is empty")
    is_file = re.fullmatch(r"[^\s;]*\.(duckdb|ddb|db)", address) and "password" not in address.lower()
    if _LIBPQ_URL.match(address) or re.match(r"[\w\s]+=", address):
        try:
            parameters = psycopg.conninfo.conninfo_to_dict(address)
        except psycopg.ProgrammingError:
            if not is_file:
                raise DatabaseError(f"{_NOT_A_URL}, nor a connection string that libpq reads. {_FOR_A_FILE}") from None
        else:
            if _LIBPQ_URL.match(address) and "@" in f"{parameters.get('host')}{parameters.get('dbname')}":
                raise DatabaseError(_STRAY_AT)
            return parameters
    if not re.search(r"://|^postgres(ql)?:", address):
        return _checked(sa.URL.create("duckdb", database=address))
    try:
        return _checked(sa.make_url(address))
    except sa.exc.ArgumentError, ValueError:
        raise DatabaseError(_NOT_A_URL) from None


def _checked(url: sa.URL) -> sa.URL:
    if url.get_backend_name() != "duckdb":
        if "@" in f"{url.host}{url.database}":
            raise DatabaseError(_STRAY_AT)
    elif url.host or url.username:
        raise DatabaseError("a DuckDB file's URL has three slashes, as in duckdb:///models.duckdb")
    elif url.database != ":memory:" and re.match(r"(\w{2,})?:", url.database or ""):
        raise DatabaseError(
            f"{_NOT_A_URL}, and nbsql opens no DuckDB database by a prefix such as md: (in Python, give "
            f"nbsql.connect your own connection to it). {_FOR_A_FILE}"
        )
    return url
