"""The views."""

from nbsql.engines.trino.dialect import DIALECT
from nbsql.engines.trino.storage import Schema
from nbsql.sql.compiler.templates import fill
from nbsql.sql.model.views import VIEWS


def stored_name(schema: Schema, name: str) -> str:
    """A table or a view as a FROM item of SQL that is stored or printed."""
    return schema.at(name) if name in VIEWS else schema.committed(name)


def statements(schema: Schema) -> list[str]:
    return [
        f"CREATE OR REPLACE VIEW {schema.at(view.name)} COMMENT {DIALECT.quote_text(view.comment)} AS "
        + fill(DIALECT.compile(view.query), lambda _, name: stored_name(schema, name))
        for view in VIEWS.values()
    ]
