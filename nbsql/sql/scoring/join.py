"""The plain scorer: a join of documents' terms to the view `weights`."""

from string.templatelib import Template
from typing import Any

from nbsql.sql.compiler.expressions import BIGINT, Record, Sql, column
from nbsql.sql.model import estimates
from nbsql.sql.model.views import LABEL_WEIGHTS, WEIGHTS

TOTALS = ("known_terms", "length", "mass", "squares", "shared")


def valued(terms: Any, model: Record) -> Template:
    """Adds `value`, what a term's count in a document is worth."""
    return t"""
        SELECT *, {estimates.term_value(column("count"), model)} AS value
        FROM {terms}"""


def totals(only: str = "") -> Template:
    """The `TOTALS`: aggregates of a document's known terms, which are the same for every label."""
    once = f" FILTER (WHERE {only})" if only else ""
    return t"""
        count(*){once!s} AS known_terms, sum(count){once!s} AS length, sum(value){once!s} AS mass,
        sum(value * value){once!s} AS squares, sum(value * term_weight){once!s} AS shared"""


def measures(model: Record, total: str = "{}") -> Template:
    """The totals as `score` reads them, for a document that may have no known term."""
    known_terms, length, mass, squares, shared = (column(total.format(name)) for name in TOTALS)
    return t"""
        CAST(coalesce({known_terms}, 0) AS {BIGINT}) AS known_terms, CAST(coalesce({length}, 0) AS {BIGINT}) AS length,
        coalesce({mass}, 0) AS mass, coalesce({shared}, 0) AS shared,
        {estimates.scale(Sql(t"coalesce({squares}, 1)"), model)} AS scale"""


def score(suffix: str = "") -> Template:
    """The sparse form of `estimates`, where `evidence` is the sum of value * weight over a document's terms."""
    return t"intercept{suffix!s} + (coalesce(evidence{suffix!s}, 0) + mass * label_weight{suffix!s} + shared) / scale"


def stored_weights(which_model: Template, which_terms: Template = t"true") -> Template:
    """The steps `weights` and `label_weights`, from the views."""
    return t"""
        weights AS (
            SELECT term, label, weight, term_weight FROM {WEIGHTS} WHERE {which_model} AND {which_terms}
        ), label_weights AS (
            SELECT label, intercept, label_weight FROM {LABEL_WEIGHTS} WHERE {which_model}
        )"""


def scores(model: Record, by: str = "") -> Template:
    """The step `scores`: each document with each label, and its score, known_terms and length.

    It reads `documents` (position, ...), `terms` (position, term, count), `weights` and `label_weights`.
    If there are several models, all four have the column `by`.
    """
    also = f", {by}" if by else ""
    each_label = f"JOIN label_weights USING ({by})" if by else "CROSS JOIN label_weights"
    return t"""
        valued AS (
            {valued(t"terms", model)}
        ), vocabulary AS (
            SELECT term{also!s}, max(term_weight) AS term_weight FROM weights GROUP BY term{also!s}
        ), totals AS (
            SELECT position,
                {totals()}
            FROM valued JOIN vocabulary USING (term{also!s}) GROUP BY position
        ), measured AS (
            SELECT position{also!s},
                {measures(model)}
            FROM documents LEFT JOIN totals USING (position)
        ), evidence AS (
            SELECT position, label, sum(value * weight) AS evidence
            FROM valued JOIN weights USING (term{also!s}) GROUP BY position, label
        ), scores AS (
            SELECT position, label, known_terms, length, {score()} AS score
            FROM measured {each_label!s} LEFT JOIN evidence USING (position, label)
        )"""
