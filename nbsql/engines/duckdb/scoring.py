"""Scoring a staged source on DuckDB, where laying the weights side by side is quick enough to do for each job."""

from functools import cache

import sqlalchemy as sa

from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.sql import flat_scoring, scoring, side_by_side, tables, weights
from nbsql.sql.elements import Select, column_types, pick, slot, slot_relation
from nbsql.sql.flat_scoring import MODEL, OPTIONS, SOURCE, Shape

_WIDEST = 128
_FEW_BYTES = 50_000
"""Up to here, a join to the counts costs less than laying them side by side."""


@cache
def _stages(layout: side_by_side.Layout) -> dict[str, Select]:
    counted = weights.one_model(MODEL)
    labels = side_by_side.placed_labels(counted)
    placed = layout.placed(slot_relation("stage", "scoring_labels", column_types(labels)))
    constants = (layout.spread(name, placed.c.slot, placed.c[name]) for name in ("intercept", "label_weight", "place"))
    return {
        "scoring_labels": labels,
        "blocks": sa.select(placed.c.first_label, *(c for each in constants for c in each)).group_by(
            placed.c.first_label
        ),
        "packed": layout.pack(counted),
    }


@cache
def _wide(layout: side_by_side.Layout, shape: Shape) -> Select:
    labels, blocks, packed = (slot_relation("stage", n, column_types(q)) for n, q in _stages(layout).items())
    source = tables.source()
    terms = scoring.valued(DIALECT.occurrences(source, MODEL, SOURCE.has_terms).subquery("found"), MODEL).subquery(
        "terms"
    )
    sums = layout.sums(terms, packed, terms.c.position).join_from(terms, packed, packed.c.term == terms.c.term)
    documents = sa.select(source.c.position).subquery("documents")
    completed = layout.completed(documents, blocks, sums.subquery("sums"), MODEL)
    if shape != "best":
        return flat_scoring.finish(layout.scores(completed, labels).subquery("scored"), shape)
    own_block = sa.true() if layout.one_block else blocks.c.first_label == completed.c.first_label
    rows = sa.select(completed).join_from(completed, blocks, own_block)
    best = layout.best(rows, completed, lambda name, index: blocks.c[f"{name}{index}"], MODEL).subquery("best")
    label = scoring.if_sure(labels.c.label, best.c.probability, OPTIONS.min_probability)
    return sa.select(best.c.position, label.label("label"), *pick(best, "probability known_terms")).join_from(
        best, labels, labels.c.place == best.c.place
    )


def statements(runner: DuckRunner, model_id: int, shape: Shape, columns: str = "") -> list[str]:
    """Queries that between them score the staged source, with these of its columns too.

    `MODEL`, `OPTIONS` and `SOURCE` must be bound.
    """
    joined = (
        f"SELECT scored.*, {columns} FROM ({{}}) AS scored JOIN {slot('stage', 'source')} AS source USING (position)"
    )
    around = joined if columns else "{}"
    [sizes] = runner.fetch(
        f"SELECT (SELECT sum(size + 64) FROM {runner.stages['source']}) AS bytes, max(label_id) + 1 AS slots "
        f"FROM {runner.table(tables.LABELS.name)} WHERE model_id = {model_id}"
    )
    if (sizes["bytes"] or 0) <= _FEW_BYTES:
        return runner.in_batches(flat_scoring.query(DIALECT, shape), ("source",), around=around)
    layout = side_by_side.Layout(min(sizes["slots"], _WIDEST), one_block=sizes["slots"] <= _WIDEST)
    for name, query in _stages(layout).items():
        runner.stages[name] = runner.stage(name, runner.sql(query))
    per_label = 1 if shape == "best" else 4
    return runner.in_batches(_wide(layout, shape), ("source",), 64 + per_label * sizes["slots"], around)
