"""Scoring as one plain query, for users to read, to run, or to save as a view."""

from collections.abc import Callable

import sqlalchemy as sa

from nbsql.engines.base import InDatabase, Row, Scoring, Source, joined_text, numbered
from nbsql.errors import SettingError
from nbsql.sql.compiler.expressions import Record, column
from nbsql.sql.compiler.templates import fill, slot
from nbsql.sql.dialect import Dialect
from nbsql.sql.model import lookup, tokeniser
from nbsql.sql.model.tables import MODELS
from nbsql.sql.scoring import join, ranking


def plain_sql(dialect: Dialect, table: Callable[[str], str], model: Row, source: Source, options: Scoring) -> str:
    """It reads the settings as well as the weights when it runs, so it never goes stale."""
    if not isinstance(source, InDatabase) or not source.columns.texts or source.columns.id is None:
        raise SettingError("the scoring query needs a table or a query with an id column and a text column")
    read_settings, settings = lookup.settings_when_read(model["model"])
    # On Trino each subquery is two of a query's 150 stages. So the features are fixed, as the columns that are read
    # are, and the ranking gets its settings by one join.
    settings = settings.but(features=model["features"])
    joined = Record({name: column(name, MODELS.columns[name]) for name in ranking.SETTINGS})
    scores = t"scores CROSS JOIN (SELECT {', '.join(ranking.SETTINGS)!s} FROM settings) AS settings"
    query = t"""
        WITH documents AS (
            SELECT c{source.columns.id} AS position, {joined_text(source.columns, dialect)!s} AS text,
                {tokeniser.NO_TERMS}
            FROM {slot("stage", "source")!s}
        ), {read_settings}, terms AS (
            {dialect.occurrences(t"documents", settings, sa.false())}
        ), {join.stored_weights(t"model = {model['model']}")}, {join.scores(settings)},
        {ranking.predictions(joined, options.top, options.min_probability, scores=scores)}
        SELECT position AS id, {", ".join(options.of(model).columns)!s} FROM predictions"""
    return fill(dialect.compile(query), lambda kind, name: numbered(source) if kind == "stage" else table(name))
