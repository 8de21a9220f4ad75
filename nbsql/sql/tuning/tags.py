"""Calibrating a model with several labels: each label's own probability, and the threshold for giving it."""

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BIGINTS, DOUBLE, DOUBLES, TEXT, Sql, column, element, greatest
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import label_sets, lookup
from nbsql.sql.model.tables import DOCUMENTS, LABELS, MODELS
from nbsql.sql.scoring import ranking
from nbsql.sql.training import totals
from nbsql.sql.tuning import blend_fit, held_out

_LEADING = 20
"""Besides a document's own labels, only so many of its likeliest matter to the fit."""
_RIDGE = [1.0, 1.0, 0.1]
_FORTIETHS = 4, 36
"""The thresholds that are tried."""


def _calibrate_tags(routine: Routine) -> None:
    """A logistic regression of having a label on its score and the best score, and the threshold of most micro F1."""
    model, keys = lookup.existing(routine, routine.parameter("model", TEXT)), routine.parameter("keys", BIGINTS)
    pairs = routine.stage(
        "pairs",
        t"""
        SELECT row_number() OVER () AS pair, * FROM (
            SELECT {label_sets.has_label(column("labels.label"), column("held.label"))} AS is_own, score,
                max(score) OVER (PARTITION BY position) AS best,
                row_number() OVER (PARTITION BY position ORDER BY score DESC, held.label) AS place
            FROM {routine.rows_of(held_out._held_out_scores, model=model.model, keys=keys):held}
            JOIN {DOCUMENTS} ON document_key = position JOIN {LABELS} USING (model_id, label_id)
            WHERE model_id = {model.model_id}
        ) AS scores WHERE is_own OR place <= {_LEADING}""",
    )
    # In these units, a label that loses is on average e^4 times less likely than the one that wins.
    units = Sql(t"(SELECT coalesce(avg(best - score) / 4, 1) FROM {pairs} WHERE best - score > {ranking.TIE})", DOUBLE)
    unit = routine.values("scores", unit=units).unit
    routine.stage(
        "features",
        t"""
        -- Each pair is a choice between two answers: 1, to give the label, and 0, whose score is 0.
        SELECT pair AS position, CASE WHEN is_own THEN 1 ELSE 0 END AS actual_id, label_id,
            0 AS length, 0 AS log_prior,
            label_id * score / {unit} AS x0, label_id * best / {unit} AS x1, CAST(label_id AS {DOUBLE}) AS x2
        FROM {pairs} CROSS JOIN (VALUES (0), (1)) AS answers (label_id)""",
    )
    start, ridge = (sa.literal(values, DOUBLES) for values in ([1.0, -1.0, 1.0], _RIDGE))
    fitted = routine.call(blend_fit._fit_coefficients, start=start, ridge=ridge).coefficients
    # A slope above 0 keeps the labels in their order.
    slope, of_best, bias = greatest(element(fitted, 1), 1e-3), element(fitted, 2), element(fitted, 3)
    chosen = routine.values("chosen", temperature=unit / slope, best_weight=of_best / unit, bias=bias)
    rows = t"""
        SELECT threshold FROM (
            SELECT CAST(step AS {DOUBLE}) / 40 AS threshold, is_own,
                place = 1 OR {ranking.own_probability(model.but(**chosen.fields))} * 40 >= step AS is_given
            FROM {pairs} CROSS JOIN generate_series({[*_FORTIETHS]}) AS steps (step)
        ) AS tried GROUP BY threshold
        ORDER BY CAST(count(*) FILTER (WHERE is_own AND is_given) AS {DOUBLE})
            / (count(*) FILTER (WHERE is_own) + count(*) FILTER (WHERE is_given)) DESC, abs(threshold - 0.5), threshold
        LIMIT 1"""
    best = routine.let("best", query("threshold double", rows))
    with routine.when(best.threshold.is_not(None)):
        routine.update(MODELS, model.model_id, **chosen.fields, **best.fields, version=totals.next_version(model))
