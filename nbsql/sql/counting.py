"""From occurrences to counts."""

from typing import Any

import sqlalchemy as sa

from nbsql.sql import estimates
from nbsql.sql.elements import (
    BIGINT,
    EXACT,
    Expr,
    Record,
    Relation,
    Select,
    Spelled,
    all_but,
    bigint,
    by_settings,
    double,
    either,
    named,
    null,
    one_of,
    pick,
    total,
)
from nbsql.sql.routine import Routine
from nbsql.sql.tables import DOCUMENTS, SUMS, by_term, rows_of

_SQUARE_UNITS = 2**38


def counted_value(count: Expr, model: Record) -> Expr:
    """One set of counts serves every event model, so only the weighting decides what goes into them."""
    return estimates.term_value(count, model.but(event_model=sa.literal("multinomial")))


def _norms(occurrences: Relation, model: Record) -> Select:
    found = by_term(sa.select(*all_but(occurrences, "term terms")).subquery("found"))
    value = counted_value(found.c["count"], model)
    # Summed as whole numbers, so that a document gives back exactly what it added, in any order of its terms.
    squares = double(total(bigint(sa.func.floor(value * value * _SQUARE_UNITS + 0.5)))) / _SQUARE_UNITS
    return sa.select(found.c.document_key, squares.label("squares")).group_by(found.c.document_key)


def valued(documents: Relation, occurrences: Relation, model: Record) -> Relation:
    """The documents' rows by term, with `value`: what the occurrence adds to n_ck, in a document of weight 1."""
    is_log = model.weighting == "log"
    norms = _norms(occurrences, model).where(is_log).subquery("norms")
    # Joined before any arrays are unpacked, and so once a document.
    joined = sa.select(documents, *all_but(occurrences, "model_id document_key")).join_from(
        occurrences, documents, documents.c.document_key == occurrences.c.document_key
    )
    found = by_term(joined.subquery("found"))
    value = counted_value(found.c["count"], model)
    scaled = sa.select(found, (value / estimates.scale(norms.c.squares, model)).label("value"))
    return one_of(
        (~is_log, sa.select(found, value.label("value")).where(~is_log)),
        (is_log, scaled.join_from(found, norms, norms.c.document_key == found.c.document_key).where(is_log)),
    ).subquery("valued")


def exactly(weighted: Expr, plain: Any) -> Expr:
    """What a weighted value adds to a fixed-point sum, given its whole-number count."""
    return either(weighted != plain, sa.cast(weighted, EXACT), sa.cast(plain, EXACT))


def _extra(sign: Expr, weighted: Expr, plain: Any, may_differ: Expr) -> Expr:
    exact = sa.cast(sa.cast(weighted, EXACT) - plain, EXACT)
    extra = sa.func.nullif(sa.func.sum(either(weighted != plain, either(sign > 0, exact, -exact))), 0)
    return by_settings((may_differ, sa.cast(extra, EXACT)), otherwise=null(EXACT), kind=EXACT)


def document_sums(documents: Relation, weighted: Expr) -> list[sa.Label[Any]]:
    """Aggregates of documents with `weight` and `sign`, which is −1 for one that is leaving."""
    sign = documents.c.sign
    return named(documents=total(sign), extra_documents=_extra(sign, documents.c.weight, 1, weighted))


def term_counts(documents: Relation, occurrences: Relation, model: Record, weighted: Expr, by: str = "") -> Select:
    """(term, label_id, the `SUMS`). `weighted` may be false only if no document has a weight other than 1."""
    found = valued(documents, occurrences, model)
    keys = [found.c[name] for name in f"{by} term label_id".split()]
    sign, weight, count = found.c.sign, found.c.weight, found.c["count"]
    extra = _extra(sign, weight * found.c.value, count, sa.or_(model.weighting != "count", weighted))
    sums = named(occurrences=total(sign * count), extra_occurrences=extra)
    return sa.select(*keys, *document_sums(found, weighted), *sums).group_by(*keys)


def lengths(occurrences: Relation) -> Select:
    key = occurrences.c.document_key
    if "counts" in occurrences.c:
        return sa.select(key, Spelled("total_of_counts", BIGINT, occurrences.c.counts).label("length"))
    return sa.select(key, total(occurrences.c["count"]).label("length")).group_by(key)


def any_weighted(routine: Routine, documents: Relation) -> Expr:
    return routine.values("weights", given=sa.exists().where(documents.c.weight != 1)).given


def signed(documents: Relation, sign: int = 1) -> Select:
    return sa.select(*pick(documents, "document_key label_id weight"), *named(sign=sign))


def added(name: str, *parts: tuple[int, Relation]) -> sa.Label[Any]:
    """The signed sum of one of the `SUMS` over relations, any of which may have no row."""
    result: Any = None
    for sign, relation in parts:
        value = sa.func.coalesce(relation.c[name], 0)
        result = value if result is None else result + value if sign > 0 else result - value
    return sa.cast(sa.func.nullif(result, 0) if name.startswith("extra") else result, SUMS[name]).label(name)


def occurrence_sums(counts: Relation) -> list[sa.Label[Any]]:
    """Aggregates that make T_c."""
    extra = sa.cast(sa.func.nullif(sa.func.sum(counts.c.extra_occurrences), 0), EXACT)
    return named(occurrences=total(counts.c.occurrences), extra_occurrences=extra)


def recounted(occurrences: Relation, model: Record) -> tuple[Select, Select]:
    """A model's counts by term and label, and its documents by label, from its occurrences alone."""
    documents = signed(rows_of(DOCUMENTS, model.model_id)).subquery("counted_documents")
    key = model.model_id.label("model")
    counts = term_counts(documents, occurrences, model, sa.true()).add_columns(key)
    labels = sa.select(key, documents.c.label_id, *document_sums(documents, sa.true()))
    return counts, labels.group_by(documents.c.label_id)


def key_ranges(model: Record, rows_a_document: Expr | int, most_rows: int) -> Select:
    """(first_key, last_key) for runs of documents that make about so many rows, with one for each occurrence."""
    documents = rows_of(DOCUMENTS, model.model_id)
    running = sa.func.sum(documents.c.length + rows_a_document).over(order_by=documents.c.document_key)
    part = sa.func.floor(double(running) / most_rows).label("part")
    parts = sa.select(documents.c.document_key, part).subquery("parts")
    first, last = sa.func.min(parts.c.document_key), sa.func.max(parts.c.document_key)
    return sa.select(*named(first_key=first, last_key=last)).group_by(parts.c.part).order_by(first)
