"""Scoring in one pass over the source.

Trino runs a CTE again wherever it is named, and a reader can keep nothing in a table. The plain join would
tokenise every text twice, and would pair up wrongly the rows of a query that gives others each time, as one with a
LIMIT may. So this arranges the same formulas to name the source once, and each document brings its own columns along.
"""

from functools import cache
from string.templatelib import Template

from nbsql.engines.trino.dialect import DIALECT
from nbsql.io.readers.values import as_object
from nbsql.settings import features_in
from nbsql.sql.compiler.expressions import Sql
from nbsql.sql.model import tables
from nbsql.sql.model.views import LABEL_WEIGHTS, WEIGHTS
from nbsql.sql.scoring import join, ranking
from nbsql.sql.scoring.bulk import MODEL, OPTIONS, SOURCE, THIS_MODEL
from nbsql.sql.training import labels
from nbsql.sql.tuning import held_out, metrics

BROADCAST = {"join_distribution_type": "BROADCAST", "join_reordering_strategy": "NONE"}
"""Every worker gets the weights. A join that is partitioned by term would send every "the" to one of them."""

_PLACEHOLDER = "0placeholder0of0a0document"


def paired(documents: str, key: str, carried: dict[str, tuple[str, str]], features: str) -> str:
    """The stage `source` for these queries. `carried` has the value and type of each column that is to come along.

    A document is followed by a placeholder of one word, whose `position` holds those columns. So a document
    with no terms is still there after tokenising, and the terms of a real one travel with only its key.
    """
    names = features_in(features)
    text = DIALECT.quote_text(as_object((name, _PLACEHOLDER) for name in names) if names else _PLACEHOLDER)
    fields = ", ".join(f"{name} {kind}" for name, (_, kind) in carried.items())
    row = f"CAST(ROW({', '.join(value for value, _ in carried.values())}) AS ROW({fields}))"
    return (
        f"(SELECT ROW(key, IF(is_real, NULL, carried)) AS position, IF(is_real, text, {text}) AS text, "
        f"IF(is_real, terms, ARRAY['{_PLACEHOLDER}']) AS terms, IF(is_real, counts, ARRAY[1]) AS counts "
        f"FROM (SELECT {key} AS key, {row} AS carried, text, terms, counts FROM ({documents})) "
        "CROSS JOIN UNNEST(ARRAY[true, false]) AS pair (is_real))"
    )


def _scores(more_columns: Template = t"") -> Template:
    """The step `scores`, with the column `carried`."""
    found = t"""
        (SELECT "position"[1] AS position, "position"[2] AS carried, IF("position"[2] IS NULL, term) AS term, count
        FROM ({DIALECT.occurrences(tables.SOURCE, MODEL, SOURCE.has_terms)})) AS found"""
    return t"""
        terms AS (
            {join.valued(found, MODEL)}
        ), by_label AS (
            SELECT position, label, arbitrary(carried) AS carried, sum(value * weight) AS evidence,
                {join.totals("is_first")}
            FROM terms LEFT JOIN (
                -- A term has a row for each of its labels, and the first of them counts it.
                SELECT *, row_number() OVER (PARTITION BY term) = 1 AS is_first FROM {WEIGHTS} WHERE {THIS_MODEL}
            ) AS weights USING (term)
            GROUP BY position, label
        ), measured AS (
            SELECT position, arbitrary(carried) AS carried, map_agg(label, evidence) AS by_label,
                {join.measures(MODEL, "sum({})")}
            FROM by_label GROUP BY position
        ), scores AS (
            SELECT position, carried, label, known_terms, length, {join.score()} AS score{more_columns}
            FROM (SELECT *, element_at(by_label, label) AS evidence FROM measured CROSS JOIN {LABEL_WEIGHTS}
                WHERE {THIS_MODEL})
        )"""


@cache
def predictions() -> Sql:
    """With `position` and `carried`."""
    ranked = ranking.predictions(MODEL, OPTIONS.top, OPTIONS.min_probability, "position, carried")
    return Sql(t"WITH {_scores()}, {ranked} SELECT * FROM predictions")


@cache
def tally() -> Sql:
    """Of documents that carry `actual`."""
    steps = t"{_scores(t', carried.actual AS actual')}, {ranking.outcomes(MODEL)}"
    return Sql(t"WITH {steps} {metrics.tally(t'outcomes', MODEL.model)}")


_AS_IN_MODEL = t"({labels.as_in_model(tables.SOURCE, MODEL.model_id)}) AS source"
LABELLED = t"""
    SELECT text, terms, counts, IF(trained_key IS NULL, actual) AS actual
    FROM ({held_out.with_trained_key(_AS_IN_MODEL, MODEL.model_id)})"""
"""Trino cannot score a training document as if it were forgotten. With no label, the tally only counts it."""
