"""How many terms each label of a Bernoulli model has at each df_ck, on an engine that takes many small writes.

That is all that a label's `absence` needs of its counts, so a small write need not read them all. A model has a whole
histogram or none: whatever changes the counts in another way discards it, and the next sum builds it again.
"""

from dataclasses import replace

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import DOUBLE, Expr, Record, column, exists
from nbsql.sql.compiler.steps import Native
from nbsql.sql.compiler.templates import Staged, among, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import estimates
from nbsql.sql.model.counts import weighted
from nbsql.sql.model.tables import COUNTS, HISTOGRAMS, LABELS

_COLUMNS = ", ".join(HISTOGRAMS.columns)


def are_kept(routine: Routine) -> bool:
    return HISTOGRAMS in routine.dialect.contents


def _is_built(model: Record) -> Expr:
    return exists(t"SELECT 1 FROM {HISTOGRAMS} WHERE model_id = {model.model_id}")


def add(routine: Routine, model: Record, new_counts: Staged) -> None:
    """Move each term of these counts from its old df_ck to its new one."""
    rows = t"""
        SELECT {model.model_id} AS model_id, label_id, df_ck, sum(terms) AS terms, sum(terms) = 0 AS gone
        FROM (
            SELECT label_id, old_df_ck AS df_ck, -1 AS terms, true AS moves
            FROM {new_counts} WHERE old_df_ck IS NOT NULL
            UNION ALL SELECT label_id, {weighted("documents")}, 1, true FROM {new_counts} WHERE NOT gone
            UNION ALL SELECT label_id, df_ck, terms, false FROM {HISTOGRAMS}
            WHERE model_id = {model.model_id} AND {among("label_id", new_counts, "label_id")}
        ) AS sides GROUP BY label_id, df_ck HAVING sum(terms) FILTER (WHERE moves) <> 0"""
    with routine.when(sa.and_(model.event_model == "bernoulli", _is_built(model))):
        touched = among("stored.label_id", new_counts, "label_id", is_implied=True)
        routine.merge(HISTOGRAMS, model.model_id, query(f"{_COLUMNS}, gone", rows), touched)


def store_absences(routine: Routine, model: Record) -> None:
    """Every label's `absence` depends on |V|, but only one that a write has cleared needs its `gaps` summed again."""
    rows = t"""
        SELECT model_id, label_id, {weighted("documents")} AS df_ck, count(*) AS terms
        FROM {COUNTS} WHERE model_id = {model.model_id} AND selected GROUP BY 1, 2, 3"""
    with routine.when(~_is_built(model)):
        routine.insert(HISTOGRAMS, query(_COLUMNS, rows))
    cell = replace(estimates.Cell.of_columns(model), V=model.vocabulary_size)
    statement = t"""
        UPDATE {LABELS} SET (gaps, absence) = (
            SELECT gaps, {estimates.absence(cell, column("gaps", DOUBLE))}
            FROM (SELECT {weighted("documents")} AS N_c OFFSET 0) AS sizes, LATERAL (
                SELECT coalesce(CASE WHEN absence IS NOT NULL THEN gaps END, (
                    SELECT sum(terms * {estimates.absence_gap(cell)}) FROM {HISTOGRAMS}
                    WHERE model_id = labels.model_id AND label_id = labels.label_id
                ), 0) AS gaps OFFSET 0
            ) AS summed
        ) WHERE model_id = {model.model_id}"""
    routine.add(Native(statement))
