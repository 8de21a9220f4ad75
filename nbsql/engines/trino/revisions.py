"""The Alembic revisions as Trino statements."""

import re

from alembic.ddl.impl import DefaultImpl

from nbsql.engines import revisions
from nbsql.engines.trino.storage import Schema


class TrinoImpl(DefaultImpl):
    """Defining it tells Alembic of the dialect."""

    __dialect__ = "trino"


def revision_statements(schema: Schema, start: str | None) -> tuple[list[str], list[str]]:
    """Those that change the tables, and those that record the revision."""
    script = revisions.revisions_sql("trino", schema.name, start, version_table_pk=False)
    statements = [part.strip() for part in re.sub(r"(?m)^--.*", "", script).split(";\n") if part.strip()]
    stamps = [s for s in statements if re.match(rf"(INSERT INTO|UPDATE) .*\.\W?{revisions.VERSION_TABLE}\b", s)]
    changes = [re.sub("^CREATE TABLE ", "CREATE TABLE IF NOT EXISTS ", s) for s in statements if s not in stamps]
    # One stamp for all the revisions, so that no other writer finds a new install at an earlier one.
    table, head = schema.at(revisions.VERSION_TABLE), f"'{revisions.HEAD}'"
    stamp = f"UPDATE {table} SET version_num = {head}" if start else f"INSERT INTO {table} VALUES ({head})"
    return changes, [stamp] if stamps else []
