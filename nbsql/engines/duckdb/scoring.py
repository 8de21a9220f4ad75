"""What DuckDB's macros add to the wide scorer."""

from string.templatelib import Template
from typing import Any

from nbsql.sql.compiler.expressions import Record
from nbsql.sql.scoring import ranking
from nbsql.sql.scoring.wide import Wide

SEEMS_LARGE = t"SELECT 0, CAST(range AS TEXT), 0 FROM range(1000000000) LIMIT (SELECT 0)"
"""No occurrences, but a large estimate, or DuckDB would take a text for one term and build its hash table on those."""

_GROUPS = 10


def shortlist(scorer: Wide, model: Record, top: Any, min_probability: Any) -> Template:
    """The step `predictions`, from `measured`, with few rows besides those of the top labels.

    The first slot of each block keeps its row too, and its `block_odds` stand in for the labels that have gone.
    With costs any label may be the answer, so all stay.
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
            WHERE slots.slot = 0 OR {ranking.has_costs(model)} OR cutoff IS NULL OR score >= cutoff
        ), {ranking.predictions(model, top, min_probability, all_odds="block_odds")}"""
