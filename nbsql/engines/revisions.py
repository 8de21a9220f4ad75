"""The schema's revision: reading it, and running the Alembic revisions that lead to this release's."""

import io
import os
import re
import shlex
import threading
from pathlib import Path
from typing import Any

lazy from alembic import command
lazy from alembic.config import Config

from nbsql.errors import DatabaseError, ModelError

HEAD = "0002"
"""The newest revision. Naming it here spares every read the import of Alembic; a test holds it right."""

VERSION_TABLE = "_version"

_ALEMBIC: dict[int, threading.Lock] = {}
"""For each process, since a fork would copy a lock that is held."""


class NotInstalledError(ModelError):
    def __init__(self, database: str, schema: str) -> None:
        super().__init__(f'there are no models in {database} (schema "{schema}"): train one first')


def is_known(revision: str) -> bool:
    return revision.isdecimal() and len(revision) == len(HEAD) and "0001" <= revision <= HEAD


def refuse_newer(revision: str | None, database: str) -> None:
    if revision is not None and not is_known(revision):
        raise DatabaseError(
            f"{database} was written by a newer nbsql (revision {revision}; this one knows up to {HEAD}): "
            "upgrade the nbsql package"
        )


def require_head(revision: str | None, database: str, schema: str) -> None:
    if revision is None:
        raise NotInstalledError(database, schema)
    refuse_newer(revision, database)
    if revision != HEAD:
        raise DatabaseError(
            f"{database} was written by an older nbsql (revision {revision}; this one needs {HEAD}). Nothing was "
            f"changed. As the schema's owner, run once: nbsql upgrade --db {shlex.quote(database)} --schema "
            f"{shlex.quote(schema)} (in Python, db.upgrade()). The models stay as they are, but the older nbsql "
            "can then no longer open them"
        )


def _migrations() -> Path:
    """Inside the package in a wheel, and beside it in a checkout, which Python prefers when it is started there."""
    package = Path(__file__).parents[1]
    return package / "migrations" if (package / "migrations").is_dir() else package.parent / "migrations"


def revisions_sql(dialect_name: str, schema: str, start: str | None, **options: Any) -> str:
    """The revisions after `start` as a script, which an engine runs in its own transaction or prints."""
    script = io.StringIO()
    config = Config()
    config.set_main_option("script_location", str(_migrations()).replace("%", "%%"))
    config.attributes["options"] = {
        "dialect_name": dialect_name,
        "output_buffer": script,
        "transactional_ddl": False,
        "version_table": VERSION_TABLE,
        "version_table_schema": schema,
        **options,
    }
    # Alembic keeps the running migration in module globals.
    with _ALEMBIC.setdefault(os.getpid(), threading.Lock()):
        command.upgrade(config, f"{start}:head" if start else "head", sql=True)
    # Or psql would print the first revision, as if that were the one installed.
    return re.sub(r" RETURNING .*version_num;", ";", script.getvalue())
