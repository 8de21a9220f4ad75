"""Scoring a staged source on DuckDB: a small one by the plain join, and a large one by the wide scorer."""

from functools import cache
from string.templatelib import Template
from typing import Any, Literal

from nbsql.engines.duckdb.branches import suited_to
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.runner import compiled
from nbsql.sql.compiler.expressions import INTEGER, Record, Sql
from nbsql.sql.compiler.routines import TIMES
from nbsql.sql.compiler.templates import Staged, slot
from nbsql.sql.model import tables
from nbsql.sql.model.views import WEIGHTS
from nbsql.sql.scoring import join, ranking, wide
from nbsql.sql.scoring.bulk import MODEL, OPTIONS, SOURCE, THIS_MODEL
from nbsql.sql.scoring.wide import Wide
from nbsql.sql.tuning import metrics

type Shape = Literal["best", "top", "tally"]

SEEMS_LARGE = t"SELECT 0, CAST(range AS TEXT), 0 FROM range(1000000000) LIMIT (SELECT 0)"
"""No occurrences, but a large estimate, or DuckDB would take a text for one term and build its hash table on those."""

_FEW_BYTES = 500_000
"""Up to here, the plain join costs less than laying the weights out in columns. Four scores count as one byte."""
_GROUPS = 10

_SOURCE = tables.SOURCE
_OCCURRENCES = DIALECT.occurrences(_SOURCE, MODEL, SOURCE.has_terms)
_LABELS, _BLOCKS, _WIDE_WEIGHTS, _FOUND = map(Staged, ("labels", "blocks", "wide_weights", "found"))
_LABEL_COUNT = Sql(t"SELECT count(*) FROM {tables.LABELS} WHERE model_id = {MODEL.model_id}")


def shortlist(scorer: Wide, model: Record, top: Any, min_probability: Any) -> Template:
    """The step `predictions`, from `measured`, with few rows besides those of the top labels.

    The first slot of each block keeps its row too, and its `block_odds` stand in for the labels that have gone.
    """
    assert scorer.width is not None
    # Keep each group's best score first, so that the sort that finds the cutoff is small.
    groups = [range(first, scorer.width, _GROUPS) for first in range(min(_GROUPS, scorer.width))]
    bests = [t"greatest({[t'score{slot}' for slot in group]})" for group in groups]
    cutoff = t"CASE WHEN {top} > 1 THEN list_sort([{bests}], 'DESC', 'NULLS LAST')[{top}] ELSE greatest({bests}) END"
    return t"""
        {scorer.with_best(model, t"length", cutoff=cutoff)}, scores AS (
            SELECT position, label, known_terms, length, score, CASE WHEN slots.slot = 0
                THEN block_odds END AS block_odds
            FROM (
                SELECT position, block, known_terms, length, cutoff - (best - tied) AS cutoff, block_odds,
                    unnest(range({scorer.width})) AS slot, unnest(slot_scores) AS score
                FROM (
                    SELECT *, {scorer.block_odds(model)} AS block_odds, [{scorer.each(t"score#")}] AS slot_scores
                    FROM wide_best
                ) AS summed
            ) AS slots JOIN labels ON place = slots.block + slots.slot
            WHERE slots.slot = 0 OR cutoff IS NULL OR score >= cutoff
        ), {ranking.predictions(model, top, min_probability, all_odds="block_odds")}"""


@cache
def _plain(shape: Shape) -> Sql:
    steps = t"""
        documents AS (SELECT position, label AS actual FROM {_SOURCE}), terms AS ({_OCCURRENCES}),
        {join.stored_weights(THIS_MODEL, t"term IN (SELECT term FROM terms)")}, {join.scores(MODEL)}"""
    if shape == "tally":
        labelled = t"WITH {steps} SELECT * FROM scores JOIN documents USING (position)"
        return Sql(t"WITH scores AS ({labelled}), {ranking.outcomes(MODEL)} {metrics.tally(t'outcomes')}")
    columns = t"*" if shape == "top" else t"position, label, probability, known_terms"
    predictions = ranking.predictions(MODEL, OPTIONS.top, OPTIONS.min_probability)
    return Sql(t"WITH {steps}, {predictions} SELECT {columns} FROM predictions")


@cache
def _stages(one_block: bool) -> dict[str, Sql]:
    scorer = Wide(one_block, many_documents=True)
    return {
        "labels": Sql(wide.labels(THIS_MODEL, TIMES)),
        "blocks": Sql(t"WITH labels AS (FROM {_LABELS}) {scorer.blocks()}"),
        "wide_weights": Sql(scorer.weights(t"{WEIGHTS} JOIN {_LABELS} USING (model, label) WHERE {THIS_MODEL}")),
    }


@cache
def _wide(scorer: Wide, shape: Shape) -> Sql:
    documents = t"SELECT position, NULL AS actual_place FROM {_SOURCE}"
    if shape == "tally":
        documents = t"SELECT position, place AS actual_place FROM {_SOURCE} LEFT JOIN labels USING (label)"
    known_terms = t"({join.valued(_FOUND, MODEL)}) AS terms JOIN {_WIDE_WEIGHTS} USING (term)"
    steps = t"""
        labels AS NOT MATERIALIZED (FROM {_LABELS}), blocks AS NOT MATERIALIZED (FROM {_BLOCKS}),
        documents AS ({documents}),
        {scorer.measured(known_terms, MODEL)}"""
    if shape == "top":
        return Sql(t"WITH {steps}, {shortlist(scorer, MODEL, OPTIONS.top, OPTIONS.min_probability)} FROM predictions")
    best = t"WITH {steps}, {scorer.outcomes(MODEL)}"
    if shape == "best":
        label = ranking.if_sure(OPTIONS.min_probability)
        labelled = t"SELECT position, {label} AS label, probability, known_terms"
        return Sql(t"{best} {labelled} FROM outcomes JOIN labels USING (place)")
    labelled = t"""
        (SELECT source.label AS actual, labels.label AS predicted, probability, actual_probability
        FROM outcomes JOIN labels USING (place) JOIN {_SOURCE} USING (position)) AS labelled"""
    return Sql(t"{best} {metrics.tally(labelled)}")


def statements(runner: DuckRunner, shape: Shape, columns: str = "") -> list[str]:
    """Queries that between them score the staged source, with these of its columns too.

    `MODEL`, `OPTIONS` and `SOURCE` must be bound.
    """
    source = runner.stages["source"]
    [(labels,)] = runner.execute(runner.sql(_LABEL_COUNT))
    [(size, has_unicode)] = runner.execute(
        f"SELECT coalesce(sum(size + {64 + labels // 4}), 0), bool_or(NOT is_ascii) FROM {source}"
    )

    def statement(query: Sql, stages: dict[str, str]) -> str:
        sql = compiled(query, suited_to(ascii_only=not has_unicode))
        if columns:
            rows = f"({sql}) AS scored JOIN {slot('stage', 'source')} AS source USING (position)"
            sql = f"SELECT scored.*, {columns} FROM {rows}"
        return runner.filled(sql, stages)

    if size <= _FEW_BYTES:
        return [statement(_plain(shape), {})]
    one_block = labels <= wide.WIDEST
    width = labels if one_block else wide.BLOCK_WIDTH
    runner.bind("repeat", {"times": INTEGER}, {"times": width})
    for name, query in _stages(one_block).items():
        runner.stages[name] = runner.stage(name, runner.sql(query))
    queries = []
    for batches in runner.batches("source", row_bytes=64 + (4 if shape == "top" else 2) * labels):
        found = f"({runner.united(_OCCURRENCES, ('source',), batches)} UNION ALL ({DIALECT.compile(SEEMS_LARGE)}))"
        cut = " UNION ALL ".join(f"(FROM {source} WHERE position BETWEEN {b.low} AND {b.high})" for b in batches)
        scoring = _wide(Wide(one_block, many_documents=True, width=width), shape)
        queries.append(statement(scoring, {"found": found, "source": f"({cut})"}))
    return queries
