"""From occurrences to counts."""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import (
    BIGINT,
    DOUBLE,
    EXACT,
    INTEGER,
    TEXT,
    Expr,
    Record,
    Spelled,
    Sql,
    by_settings,
    column,
    formula,
)
from nbsql.sql.model import estimates
from nbsql.sql.model.tables import DOCUMENTS, OCCURRENCES

SUMS = t"documents, occurrences, extra_documents, extra_occurrences"
"""What is stored for a label, and for a label and a term. A weighted sum is its whole-number count plus its extra."""

TERM_COUNT_COLUMNS = (
    "model_id integer, term text, label_id integer, "
    "occurrences bigint, extra_occurrences exact, documents bigint, extra_documents exact"
)

TERM_AND_COUNT = Spelled("term_and_count")
"""The columns `term` and `count` of the occurrences, a row for each term, however an engine stores them."""

_SQUARE_UNITS = 2**38


def total(value: Any) -> Template:
    """A sum of whole numbers that stays one: engines widen it to types that are slow to compute with."""
    return t"CAST(coalesce(sum({value}), 0) AS {BIGINT})"


@formula(BIGINT, EXACT)
def weighted_sum(count: Expr, extra: Expr) -> Template:
    """A stored count with what weights add to it. Fixed point is slow, so it is used only where they add something."""
    return t"CASE WHEN {extra} IS NULL THEN CAST({count} AS {DOUBLE}) ELSE CAST({count} + {extra} AS {DOUBLE}) END"


def weighted(name: str, table: str = "") -> Expr:
    return weighted_sum(column(f"{table}.{name}".lstrip(".")), column(f"extra_{name}"))


@formula(DOUBLE, BIGINT, result=EXACT)
def exactly(value: Expr, count: Expr) -> Template:
    """What a value adds to a fixed-point sum. Where weights left it equal to its whole-number count, that is exact."""
    return t"CASE WHEN {value} <> {count} THEN CAST({value} AS {EXACT}) ELSE CAST({count} AS {EXACT}) END"


@formula(DOUBLE, INTEGER, INTEGER, result=EXACT)
def excess(value: Expr, count: Expr, sign: Expr) -> Template:
    """By how much a weighted value exceeds its whole-number count, in fixed point and with a sign, or NULL."""
    difference = t"CAST(CAST({value} AS {EXACT}) - {count} AS {EXACT})"
    return t"CASE WHEN {value} = {count} THEN NULL WHEN {sign} > 0 THEN {difference} ELSE -{difference} END"


@formula(DOUBLE, result=BIGINT)
def _square_units(value: Expr) -> Template:
    """A square as a whole number, so that a document takes away exactly what it added, in any order of terms."""
    return t"CAST(floor({value} * {value} * {_SQUARE_UNITS} + 0.5) AS {BIGINT})"


def valued(documents: Template, occurrences: Template, model: Record) -> Template:
    """Each document's row once for each `term`, with its `count` and `share`: what it adds to n_ck at a weight of 1."""
    units = t"sum({_square_units(column('value'))}) OVER (PARTITION BY document_key)"
    squares = Sql(t"CAST(CAST({units} AS {BIGINT}) AS {DOUBLE}) / {_SQUARE_UNITS}")
    return t"""
        SELECT *, value / {estimates.counted_scale(squares, model)} AS share
        FROM (
            SELECT *, {estimates.counted_value(column("count"), model)} AS value
            FROM (
                SELECT documents.*, {TERM_AND_COUNT}
                FROM {occurrences} JOIN {documents} ON documents.document_key = occurrences.document_key
            ) AS found
        ) AS found"""


def _extra(weighted_value: Template, count: Any, may_differ: Expr) -> Expr:
    extra = t"CAST(nullif(sum({excess(weighted_value, count, t'sign')}), 0) AS {EXACT})"
    return by_settings((may_differ, extra), otherwise=sa.null(), kind=EXACT)


def document_sums(any_weighted: Expr) -> Template:
    """Aggregates of documents that have a `weight` and a `sign`, which is −1 for one that is leaving."""
    return t"""
        {total(t"sign")} AS documents,
        {_extra(t"weight", 1, any_weighted)} AS extra_documents"""


OCCURRENCE_SUMS = t"""
    {total(t"occurrences")} AS occurrences, CAST(nullif(sum(extra_occurrences), 0) AS {EXACT}) AS extra_occurrences"""
"""Aggregates of counts that make T_c."""


def term_counts(documents: Template, occurrences: Template, model: Record, any_weighted: Expr) -> Template:
    """The `TERM_COUNT_COLUMNS` of the documents.

    `any_weighted` may be false only if no document has a weight other than 1.
    """
    return t"""
        SELECT model_id, term, label_id, {total(t"sign * count")} AS occurrences,
            {_extra(t"weight * share", t"count", (model.weighting != "count") | any_weighted)} AS extra_occurrences,
            {document_sums(any_weighted)}
        FROM (
            {valued(documents, occurrences, model)}
        ) AS found
        GROUP BY model_id, term, label_id"""


@formula(EXACT, INTEGER, EXACT, result=EXACT)
def _extras(first: Expr, sign: Expr, second: Expr) -> Template:
    """The sum or, with a sign of -1, the difference of two extras. NULL stands for 0."""
    other = t"coalesce(CASE WHEN {sign} > 0 THEN {second} ELSE -{second} END, 0)"
    return t"CAST(nullif(coalesce({first}, 0) + {other}, 0) AS {EXACT})"


def added(name: str, first: str, operator: str, second: str) -> Template:
    """The sum or difference of one of the `SUMS` in two tables, either of which may have no row."""
    one, other = column(f"{first}.{name}"), column(f"{second}.{name}")
    if name.startswith("extra"):
        return t"{_extras(one, 1 if operator == '+' else -1, other)} AS {name!s}"
    return t"coalesce({one}, 0) {operator!s} coalesce({other}, 0) AS {name!s}"


def stored_documents(model_id: Expr) -> Template:
    return t"(SELECT *, 1 AS sign FROM {DOCUMENTS} WHERE model_id = {model_id}) AS documents"


def stored_occurrences(model_id: Expr) -> Template:
    return t"(SELECT * FROM {OCCURRENCES} WHERE model_id = {model_id}) AS occurrences"


def lengths(occurrences: Any) -> Expr:
    """A query of (document_key, length)."""
    return Spelled("document_lengths", TEXT, t"{occurrences}")
