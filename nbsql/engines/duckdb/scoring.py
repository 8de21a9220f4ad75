"""Scoring a staged source on DuckDB: a small one by a join to the counts, and a large one side by side."""

from dataclasses import replace
from functools import cache

import sqlalchemy as sa

from nbsql.engines.duckdb import wide
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.pruning import suited_to
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.runner import compiled
from nbsql.sql import evaluation, flat_scoring, scoring, tables, weights
from nbsql.sql.elements import Query, Relation, Select, column_types, named, pick, slot, slot_relation
from nbsql.sql.flat_scoring import MODEL, OPTIONS, SOURCE, Shape
from nbsql.sql.side_by_side import Layout

_WIDEST, _BLOCK = 128, 64
"""The most labels that one block takes, and the width of each where there are more."""
_FEW_BYTES = 500_000
"""Up to here, a join to the counts costs less than laying them side by side. Four scores count as one byte."""

_LABELS = wide.labels(weights.one_model(MODEL))
_LABEL_COUNT = sa.select(sa.func.count()).select_from(tables.rows_of(tables.LABELS, MODEL.model_id))


def _staged(name: str, query: Query) -> Relation:
    return slot_relation("stage", name, column_types(query))


@cache
def _occurrences() -> Query:
    return DIALECT.occurrences(tables.source(), MODEL, SOURCE.has_terms)


@cache
def _laid_out(layout: Layout) -> dict[str, Select]:
    labels = _staged("scoring_labels", _LABELS)
    return {"packed": wide.packed(layout, weights.one_model(MODEL), labels), "blocks": wide.blocks(layout, labels)}


@cache
def _wide(layout: Layout, shape: Shape) -> Select:
    source, labels = tables.source(), _staged("scoring_labels", _LABELS)
    packed, blocks = (_staged(*stage) for stage in _laid_out(layout).items())
    contest = wide.contest(layout, source, _staged("found", _occurrences()), packed, blocks, MODEL)
    if shape == "top":
        return flat_scoring.finish(contest.leading(OPTIONS.top, labels).subquery("leaders"), shape)
    if shape == "best":
        best = contest.best().subquery("best")
        label = scoring.if_sure(labels.c.label, best.c.probability, OPTIONS.min_probability)
        columns = (best.c.position, label.label("label"), *pick(best, "probability known_terms"))
        return sa.select(*columns).join_from(best, labels, labels.c.place == best.c.place)
    actual = (
        sa.select(source.c.position, *named(actual=source.c.label, actual_id=labels.c.label_id))
        .outerjoin_from(source, labels, labels.c.label == source.c.label)
        .where(sa.func.trim(source.c.label) != "")
        .subquery("actual")
    )
    labelled = contest.rows.join(actual, actual.c.position == contest.completed.c.position)
    best = replace(contest, rows=labelled).best(actual.c.actual_id).subquery("best")
    outcomes = (
        sa.select(actual.c.actual, labels.c.label.label("predicted"), *pick(best, "probability actual_probability"))
        .join_from(best, labels, labels.c.place == best.c.place)
        .join(actual, actual.c.position == best.c.position)
    )
    return evaluation.tally(outcomes.subquery("outcomes"))


def statements(runner: DuckRunner, shape: Shape, columns: str = "") -> list[str]:
    """Queries that between them score the staged source, with these of its columns too.

    `MODEL`, `OPTIONS` and `SOURCE` must be bound.
    """
    source = runner.stages["source"]
    [(labels,)] = runner.execute(runner.sql(_LABEL_COUNT))
    [(size, has_unicode)] = runner.execute(
        f"SELECT coalesce(sum(size + {64 + labels // 4}), 0), bool_or(NOT is_ascii) FROM {source}"
    )

    def statement(query: Select, stages: dict[str, str]) -> str:
        sql = compiled(query, suited_to(ascii_only=not has_unicode))
        if columns:
            rows = f"({sql}) AS scored JOIN {slot('stage', 'source')} AS source USING (position)"
            sql = f"SELECT scored.*, {columns} FROM {rows}"
        return runner.filled(sql, stages)

    if size <= _FEW_BYTES:
        return [statement(flat_scoring.query(DIALECT, shape), {})]
    runner.stages["scoring_labels"] = runner.stage("scoring_labels", runner.sql(_LABELS))
    layout = wide.layout(labels if labels <= _WIDEST else _BLOCK, one_block=labels <= _WIDEST)
    for name, query in _laid_out(layout).items():
        runner.stages[name] = runner.stage(name, runner.sql(query))
    queries = []
    for batches in runner.batches("source", row_bytes=64 + (4 if shape == "top" else 2) * labels):
        occurrences = runner.united(_occurrences(), ("source",), batches)
        found = f"({occurrences} UNION ALL ({compiled(wide.SEEMS_LARGE, DIALECT)}))"
        cut = " UNION ALL ".join(f"(FROM {source} WHERE position BETWEEN {b.low} AND {b.high})" for b in batches)
        queries.append(statement(_wide(layout, shape), {"found": found, "source": f"({cut})"}))
    return queries
