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
    """The step `predictions`, from `measured`, with few rows besides those of the top labels."""
    assert scorer.width is not None
    # Keep each group's best score first, so that the sort that finds the cutoff is small.
    groups = [range(first, scorer.width, _GROUPS) for first in range(min(_GROUPS, scorer.width))]
    bests = [t"greatest({[t'score{slot}' for slot in group]})" for group in groups]
    cutoff = t"CASE WHEN {top} > 1 THEN list_sort([{bests}], 'DESC', 'NULLS LAST')[{top}] ELSE greatest({bests}) END"
    predictions = ranking.predictions(model, top, min_probability, all_odds="block_odds")
    return t"{scorer.shortlist(model, cutoff)}, {predictions}"
