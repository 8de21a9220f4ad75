"""Scoring as one plain query, for users to read, to run, or to save as a view."""

from collections.abc import Callable

import sqlalchemy as sa

from nbsql.engines.base import InDatabase, Row, Scoring, Source, joined_text, numbered
from nbsql.engines.layout import laid_out
from nbsql.errors import SettingError
from nbsql.sql import opening, scoring, terms, weights
from nbsql.sql.dialect import Dialect, fill
from nbsql.sql.elements import DOUBLE, INTEGER, TEXT, named, null, slot_relation


def plain_sql(dialect: Dialect, table: Callable[[str], str], model: Row, source: Source, options: Scoring) -> str:
    """It reads the settings as well as the counts when it runs, so it never goes stale."""
    if not isinstance(source, InDatabase) or not source.columns.text or source.columns.id is None:
        raise SettingError("the scoring query needs a table or a query with an id column and a text column")
    name = sa.literal(model["model"])
    settings = opening.settings_when_read(name)
    given = slot_relation("stage", "source", {"position": TEXT, "text": TEXT})
    documents = sa.select(given, *terms.NO_TERMS).cte("documents")
    found = dialect.occurrences(documents, settings, sa.false()).cte("occurrences")
    counted = weights.every_model(lambda models: sa.true()).of(name)
    scored = scoring.scores(sa.select(documents.c.position).subquery("ids"), found, counted, settings)
    top = null(INTEGER) if options.top is None else sa.literal(options.top)
    floor = null(DOUBLE) if options.min_probability is None else sa.literal(options.min_probability)
    rows = scoring.predictions(scored.subquery("scored"), settings, top, floor, "position")
    columns = rows.selected_columns
    query = rows.with_only_columns(*named(id=columns.position), *(columns[column] for column in options.columns))
    rows_in = (
        f"(SELECT c{source.columns.id} AS position, {joined_text(source.columns.text)} AS text FROM {numbered(source)})"
    )
    return fill(laid_out(dialect.compile(query)), lambda kind, slot: rows_in if kind == "stage" else table(slot))
