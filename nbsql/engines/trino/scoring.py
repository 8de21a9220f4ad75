"""Scoring in one pass over the source.

Trino runs a CTE again wherever it is named, and a reader can keep nothing in a table. `flat_scoring.query` would
tokenise every text twice, and would pair up wrongly the rows of a query that gives others each time, as one with a
LIMIT may. So this arranges the same formulas to name the source once, and each document brings its own columns along.
"""

from functools import cache

import sqlalchemy as sa

from nbsql.engines.trino.dialect import DIALECT
from nbsql.sql import evaluation, scoring, tables, weights
from nbsql.sql.elements import DOUBLE, TEXT, Relation, Select, either, element, named, pick
from nbsql.sql.flat_scoring import MODEL, OPTIONS, SOURCE, Shape

BROADCAST = {"join_distribution_type": "BROADCAST", "join_reordering_strategy": "NONE"}
"""Every worker gets the weights. A join that is partitioned by term would send every "the" to one of them."""

_PLACEHOLDER = "'0placeholder0of0a0document'"


def paired(documents: str, key: str, carried: dict[str, tuple[str, str]]) -> str:
    """The stage `source` for `query`. `carried` has the value and type of each column that is to come along.

    A document is followed by a placeholder of one word, whose `position` holds those columns. So a document
    with no terms is still there after tokenising, and the terms of a real one travel with only its key.
    """
    fields = ", ".join(f"{name} {kind}" for name, (_, kind) in carried.items())
    row = f"CAST(ROW({', '.join(value for value, _ in carried.values())}) AS ROW({fields}))"
    return (
        f"(SELECT ROW(key, IF(is_real, NULL, carried)) AS position, IF(is_real, text, {_PLACEHOLDER}) AS text, "
        f"IF(is_real, terms, ARRAY[{_PLACEHOLDER}]) AS terms, IF(is_real, counts, ARRAY[1]) AS counts "
        f"FROM (SELECT {key} AS key, {row} AS carried, text, terms, counts FROM ({documents})) "
        "CROSS JOIN UNNEST(ARRAY[true, false]) AS pair (is_real))"
    )


def _scores() -> Relation:
    """As `scoring.scores`, with the column `carried`."""
    found = DIALECT.occurrences(tables.source(), MODEL, SOURCE.has_terms).subquery("found")
    key, carried = (sa.literal_column(f'found."position"[{field}]', TEXT) for field in (1, 2))
    split = sa.select(
        *named(position=key, carried=carried, term=either(carried.is_(None), found.c.term)), found.c["count"]
    )
    terms = scoring.valued(split.subquery("split"), MODEL).subquery("terms")
    counted = weights.one_model(MODEL)
    stored = weights.weights(counted).subquery("stored_weights")
    # A term has a row for each of its labels, and one of them counts it.
    leads = sa.func.row_number().over(partition_by=stored.c.term) == 1
    sparse = sa.select(*pick(stored, "term label_id weight term_weight"), leads.label("leads")).subquery("weights")
    by_label = (
        sa.select(
            terms.c.position,
            sparse.c.label_id,
            *named(carried=sa.func.arbitrary(terms.c.carried), evidence=sa.func.sum(terms.c.value * sparse.c.weight)),
            *scoring.totals(terms, sparse.c.term_weight, sparse.c.leads),
        )
        .outerjoin_from(terms, sparse, sparse.c.term == terms.c.term)
        .group_by(terms.c.position, sparse.c.label_id)
        .subquery("by_label")
    )
    sums = (
        sa.select(
            by_label.c.position,
            sa.func.arbitrary(by_label.c.carried).label("carried"),
            sa.func.map_agg(by_label.c.label_id, by_label.c.evidence).label("evidence"),
            *(sa.func.sum(by_label.c[name]).label(name) for name in scoring.TOTALS),
        )
        .group_by(by_label.c.position)
        .subquery("sums")
    )
    measured = sa.select(*pick(sums, "position carried evidence"), *scoring.filled(sums, MODEL)).subquery("measured")
    labels = weights.label_weights(counted).subquery("label_weights")
    evidence = element(measured.c.evidence, labels.c.label_id, DOUBLE)
    return (
        sa.select(
            *pick(measured, "position carried known_terms length"),
            labels.c.label,
            scoring.score(labels.c.intercept, labels.c.label_weight, evidence, measured).label("score"),
        )
        .join_from(measured, labels, sa.true())
        .subquery("scored")
    )


@cache
def query(shape: Shape) -> Select:
    """The predictions with `position` and `carried`, or the tally of documents that carry `actual`."""
    scored = _scores()
    if shape != "tally":
        return scoring.predictions(scored, MODEL, OPTIONS.top, OPTIONS.min_probability, "position", "carried")
    labelled = sa.select(scored, sa.literal_column("scored.carried.actual", TEXT).label("actual"))
    return evaluation.tally(scoring.outcomes(labelled.subquery("labelled"), MODEL).subquery("outcomes"))
