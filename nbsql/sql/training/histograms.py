"""How many terms each label of a Bernoulli model has at each df_ck, on an engine that takes many small writes.

That is all that a label's `absence` needs of its counts, so a small write need not read them all. A model has a whole
histogram or none: whatever changes the counts in another way discards it, and the next sum builds it again.
"""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import Expr, Record, Sql, exists
from nbsql.sql.compiler.templates import Staged, among, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import estimates
from nbsql.sql.model.counts import added, weighted
from nbsql.sql.model.tables import COUNTS, HISTOGRAMS

_COLUMNS = ", ".join(HISTOGRAMS.columns)


def are_kept(routine: Routine) -> bool:
    return HISTOGRAMS in routine.dialect.contents


def _is_built(model: Record) -> Expr:
    return exists(t"SELECT 1 FROM {HISTOGRAMS} WHERE model_id = {model.model_id}")


def add(routine: Routine, model: Record, delta: Staged, old: Template) -> None:
    """Before the delta is added to the `old` counts, move each of its terms from its old df_ck to its new one."""
    rows = t"""
        WITH old AS (
            {old}
        ), moves AS (
            SELECT label_id, {weighted("documents")} AS df_ck, sum(sign) AS terms
            FROM (
                SELECT label_id, old.documents, old.extra_documents, -1 AS sign
                FROM {delta} JOIN old USING (term, label_id)
                UNION ALL
                SELECT label_id, {[added(name, "old", "+", "delta") for name in ("documents", "extra_documents")]}, 1
                FROM {delta} LEFT JOIN old USING (term, label_id)
            ) AS sides WHERE documents > 0 GROUP BY 1, 2 HAVING sum(sign) <> 0
        )
        SELECT {model.model_id} AS model_id, label_id, df_ck, moves.terms + coalesce(kept.terms, 0) AS terms,
            moves.terms + coalesce(kept.terms, 0) = 0 AS gone
        FROM moves LEFT JOIN (
            SELECT * FROM {HISTOGRAMS} WHERE model_id = {model.model_id} AND {among("label_id", delta, "label_id")}
        ) AS kept USING (label_id, df_ck)"""
    with routine.when(sa.and_(model.event_model == "bernoulli", _is_built(model))):
        touched = among("stored.label_id", delta, "label_id", is_implied=True)
        routine.merge(HISTOGRAMS, model.model_id, query(f"{_COLUMNS}, gone", rows), touched)


def absences(routine: Routine, model: Record) -> Template:
    """What `weights.absences` gives, from the step `labels` and the histogram."""
    rows = t"""
        SELECT model_id, label_id, {weighted("documents")} AS df_ck, count(*) AS terms
        FROM {COUNTS} WHERE model_id = {model.model_id} AND selected GROUP BY 1, 2, 3"""
    with routine.when(~_is_built(model)):
        routine.insert(HISTOGRAMS, query(_COLUMNS, rows))
    cell = estimates.Cell.of_columns(model)
    gaps = Sql(t"coalesce(sum(terms * {estimates.absence_gap(cell)}), 0)")
    return t"""
        SELECT model_id, label_id,
            {estimates.absence(cell, gaps)} AS absence
        FROM (SELECT model_id, label_id, V, {weighted("documents")} AS N_c FROM labels OFFSET 0) AS sizes
        LEFT JOIN (SELECT label_id, df_ck, terms FROM {HISTOGRAMS} WHERE model_id = {model.model_id}) AS kept
            USING (label_id)
        GROUP BY model_id, label_id, V, N_c"""
