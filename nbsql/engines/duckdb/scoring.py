"""Scoring a staged source on DuckDB, where laying the weights side by side is quick enough to do for each job."""

from functools import cache

import sqlalchemy as sa

from nbsql.engines.base import Row
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.pruning import suited_to
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.runner import compiled
from nbsql.sql import evaluation, flat_scoring, scoring, side_by_side, tables, weights
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    TEXT,
    Query,
    Relation,
    Select,
    SqlType,
    column_types,
    named,
    pick,
    scalar,
    slot,
    slot_relation,
)
from nbsql.sql.flat_scoring import MODEL, OPTIONS, SOURCE, Shape

_CONSTANTS = ("intercept", "label_weight")
SEEMS_LARGE = (
    sa.select(*named(position=0, term=sa.cast(sa.column("range"), TEXT), count=0))
    .select_from(sa.func.range(10**9))
    .limit(scalar(sa.select(sa.literal(0))))
)
"""No occurrences, but a large estimate, or DuckDB would take a text for one term and build its hash table on those."""
_WIDEST = 128
_FEW_BYTES = 500_000
"""Up to here, a join to the counts costs less than laying them side by side."""


@cache
def _labels() -> Select:
    """With ids that count from 0 in code-point order."""
    labels = side_by_side.placed_labels(weights.one_model(MODEL)).subquery("placed")
    renumbered = named(label_id=labels.c.place - 1, stored_id=labels.c.label_id)
    return sa.select(*renumbered, *pick(labels, "label place intercept label_weight")).order_by(labels.c.place)


def _staged(name: str, query: Query) -> Relation:
    return slot_relation("stage", name, column_types(query))


@cache
def _occurrences() -> Query:
    return DIALECT.occurrences(tables.source(), MODEL, SOURCE.has_terms)


@cache
def _packed(layout: side_by_side.Layout) -> Select:
    labels, sparse = _staged("scoring_labels", _labels()), weights.weights(weights.one_model(MODEL)).subquery("weights")
    renumbered = sa.select(labels.c.label_id, *pick(sparse, "term weight term_weight")).join_from(
        sparse, labels, labels.c.stored_id == sparse.c.label_id
    )
    packed = layout.pack(renumbered.subquery("renumbered")).subquery("packed")
    # Sums run faster over zeros than over NULLs.
    return sa.select(*(sa.func.coalesce(c, 0).label(c.name) if c.name[1:].isdigit() else c for c in packed.c))


def _blocks(layout: side_by_side.Layout, labels: list[Row]) -> str:
    """The labels' constants side by side. A slot past the last label is NULL."""
    rows = []
    for first in range(0, len(labels), layout.width):
        block = [*labels[first : first + layout.width], *[{}] * layout.width][: layout.width]
        values = (DIALECT.literal(label.get(name), DOUBLE) for name in _CONSTANTS for label in block)
        rows.append(f"({first}, {', '.join(values)})")
    return f"FROM (VALUES {', '.join(rows)}) AS blocks ({', '.join(_block_columns(layout))})"


def _block_columns(layout: side_by_side.Layout) -> dict[str, SqlType]:
    return {"first_label": INTEGER} | {f"{name}{i}": DOUBLE for name in _CONSTANTS for i in range(layout.width)}


@cache
def _wide(layout: side_by_side.Layout, shape: Shape) -> Select:
    labels, packed = _staged("scoring_labels", _labels()), _staged("packed", _packed(layout))
    source, blocks = tables.source(), slot_relation("stage", "blocks", _block_columns(layout))
    terms = scoring.valued(_staged("found", _occurrences()), MODEL).subquery("terms")
    sums = layout.sums(terms, packed, terms.c.position).join_from(terms, packed, packed.c.term == terms.c.term)
    documents = sa.select(source.c.position).subquery("documents")
    completed = layout.completed(documents, blocks, sums.subquery("sums"), MODEL)
    if shape == "top":
        return flat_scoring.finish(layout.scores(completed, labels).subquery("scored"), shape)
    own_block = sa.true() if layout.one_block else blocks.c.first_label == completed.c.first_label
    rows = sa.select(completed).join_from(completed, blocks, own_block)
    actual = (
        sa.select(source.c.position, *named(actual=source.c.label, actual_id=labels.c.label_id))
        .outerjoin_from(source, labels, labels.c.label == source.c.label)
        .where(sa.func.trim(source.c.label) != "")
        .subquery("actual")
    )
    actual_id = None
    if shape == "tally":
        rows, actual_id = rows.join(actual, actual.c.position == completed.c.position), actual.c.actual_id
    best = layout.best(rows, completed, lambda name, index: blocks.c[f"{name}{index}"], MODEL, actual_id).subquery(
        "best"
    )
    with_names = sa.select(best.c.position).join_from(best, labels, labels.c.place == best.c.place)
    if shape == "tally":
        outcomes = with_names.join(actual, actual.c.position == best.c.position).add_columns(
            actual.c.actual, labels.c.label.label("predicted"), *pick(best, "probability actual_probability")
        )
        return evaluation.tally(outcomes.subquery("outcomes"))
    label = scoring.if_sure(labels.c.label, best.c.probability, OPTIONS.min_probability)
    return with_names.add_columns(label.label("label"), *pick(best, "probability known_terms"))


def statements(runner: DuckRunner, shape: Shape, columns: str = "") -> list[str]:
    """Queries that between them score the staged source, with these of its columns too.

    `MODEL`, `OPTIONS` and `SOURCE` must be bound.
    """
    source = runner.stages["source"]
    [(size, has_unicode)] = runner.execute(f"SELECT coalesce(sum(size + 64), 0), bool_or(NOT is_ascii) FROM {source}")

    def statement(query: Select, stages: dict[str, str]) -> str:
        sql = compiled(query, suited_to(ascii_only=not has_unicode))
        if columns:
            rows = f"({sql}) AS scored JOIN {slot('stage', 'source')} AS source USING (position)"
            sql = f"SELECT scored.*, {columns} FROM {rows}"
        return runner.filled(sql, stages)

    if size <= _FEW_BYTES:
        return [statement(flat_scoring.query(DIALECT, shape), {})]
    runner.stages["scoring_labels"] = runner.stage("scoring_labels", runner.sql(_labels()))
    labels = runner.fetch(f"FROM {runner.stages['scoring_labels']} ORDER BY place")
    layout = side_by_side.Layout(min(len(labels), _WIDEST), one_block=len(labels) <= _WIDEST, in_order=True)
    runner.stages["blocks"] = runner.stage("blocks", _blocks(layout, labels))
    runner.stages["packed"] = runner.stage("packed", runner.sql(_packed(layout)))
    queries = []
    for batches in runner.batches("source", row_bytes=64 + (16 if shape == "top" else 2) * len(labels)):
        found = f"({runner.united(_occurrences(), ('source',), batches)} UNION ALL ({compiled(SEEMS_LARGE, DIALECT)}))"
        cut = " UNION ALL ".join(f"(FROM {source} WHERE position BETWEEN {b.low} AND {b.high})" for b in batches)
        queries.append(statement(_wide(layout, shape), {"found": found, "source": f"({cut})"}))
    return queries
