"""The views."""

from functools import cache

from nbsql.engines.trino.dialect import DIALECT
from nbsql.engines.trino.storage import Schema
from nbsql.sql import views
from nbsql.sql.dialect import fill


@cache
def by_name() -> dict[str, views.View]:
    stored = views.views(DIALECT.occurrence_table)
    return {view.name: view for view in stored}


def statements(schema: Schema) -> list[str]:
    return [
        f"CREATE OR REPLACE VIEW {schema.at(view.name)} COMMENT {DIALECT.quote_text(view.comment)} AS "
        + fill(DIALECT.compile(view.query), lambda _, table: schema.committed(table))
        for view in by_name().values()
    ]
