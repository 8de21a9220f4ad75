"""Fitting `ranking.log_odds` to held-out outcomes, so that probabilities mean what they say."""

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import DOUBLE, DOUBLES, INTEGERS, TEXT, Expr, Record, column
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import lookup
from nbsql.sql.model.counts import stored_documents
from nbsql.sql.model.estimates import ONE
from nbsql.sql.model.tables import CALIBRATION, DOCUMENTS, LABELS, MODELS
from nbsql.sql.scoring import ranking
from nbsql.sql.training import history, totals
from nbsql.sql.tuning import held_out, tags

_SHAPES = [(0.0, 1.0), (0.25, 1.0), (0.5, 1.0), (0.75, 1.0), (0.0, 2 / 3), (0.25, 2 / 3), (0.5, 2 / 3)]
"""length_exponent and gap_exponent. A gap grows faster than its evidence where terms repeat one another."""
_ROUNDS = 6
_NEGLIGIBLE = -50
_FEWEST_DOCUMENTS, _MOST_DOCUMENTS = 500, 4000
_MOST_SCORES = 10**5

_TRIED = Record({name: column(name, DOUBLE) for name in CALIBRATION})
_FITTED = "temperature double, length_exponent double, gap_exponent double"


def _log_odds(calibration: Record) -> Expr:
    return ranking.log_odds(column("gap"), calibration.gap_exponent, ranking.softening(calibration))


def _fit_calibration(routine: Routine) -> None:
    """Each candidate's best calibration, and its loss, from the staged scores, if they give anything to fit."""
    gaps = routine.stage(
        "gaps",
        t"""
        SELECT candidate, position, is_own, length, max(score) OVER (PARTITION BY candidate, position) - score AS gap
        FROM {routine.staged("scores")}""",
    )
    lengths, powers = (sa.literal(list(values), DOUBLES) for values in zip(*_SHAPES, strict=True))
    fits = routine.stage(
        "fits",
        t"""
        -- Start where a label that loses is, on average, e^4 times less likely than the one that wins.
        SELECT candidate, length_exponent, gap_exponent, CAST(0 AS {DOUBLE}) AS loss,
            -avg({_log_odds(_TRIED.but(temperature=ONE))}) / 4 AS temperature
        FROM {gaps} CROSS JOIN (
            SELECT unnest({lengths}) AS length_exponent,
                unnest({powers}) AS gap_exponent
        ) AS shapes
        WHERE gap > {ranking.TIE} GROUP BY candidate, length_exponent, gap_exponent""",
    )
    with routine.each(
        "newton", query("step integer", t"SELECT unnest({sa.literal([*range(_ROUNDS)], INTEGERS)}) AS step")
    ):
        stepped = routine.stage(
            "stepped",
            t"""
            -- One step of Newton's method on the log loss, in the logarithm of the temperature.
            WITH cells AS (
                SELECT *, exp(greatest(z, {_NEGLIGIBLE})) AS odds
                FROM (SELECT *, {_log_odds(_TRIED)} AS z FROM {gaps} JOIN {fits} USING (candidate)) AS scaled
            ), documents AS (
                SELECT candidate, length_exponent, gap_exponent, temperature, sum(odds) AS all_odds,
                    sum(odds * z) / sum(odds) AS mean, sum(odds * z * z) / sum(odds) AS mean_square,
                    max(CASE WHEN is_own THEN z END) AS own, avg(z) AS average
                FROM cells GROUP BY candidate, length_exponent, gap_exponent, temperature, position
            ), slopes AS (
                -- As in Platt scaling, doubt each label a little. With no error, the temperature would go to 0.
                SELECT candidate, length_exponent, gap_exponent, temperature, avg(ln(all_odds) - own) AS loss,
                    sum(mean - own) - sum(average - own) / (count(*) + 2) AS slope,
                        sum(mean_square - mean * mean) AS curve
                FROM documents WHERE own IS NOT NULL GROUP BY candidate, length_exponent, gap_exponent, temperature
            )
            SELECT candidate, length_exponent, gap_exponent, loss,
                temperature * exp(least(greatest(slope / (curve + greatest(slope, 0) + 1e-9), -1), 1)) AS temperature
            FROM slopes""",
        )
        routine.stage("fits", t"SELECT * FROM {stepped}")
    rows = t"""
        SELECT candidate, temperature, length_exponent, gap_exponent, loss FROM (
            SELECT *, row_number() OVER (
                PARTITION BY candidate ORDER BY floor(loss * 1e9), gap_exponent DESC, length_exponent) AS place
            FROM {fits}
        ) AS ranked WHERE place = 1"""
    routine.give(query(f"candidate integer, {_FITTED}, loss double", rows))


def calibrate(routine: Routine) -> None:
    """Fit the probabilities to held-out outcomes. The ranking of labels stays as it is."""
    name = routine.parameter("model", TEXT)
    routine.lock(name)
    model = lookup.for_scoring(routine, name)
    sample = routine.let(
        "sample",
        query(
            "keys bigint[]",
            t"""
            SELECT array_agg(document_key) AS keys FROM (
                {held_out.each_text(stored_documents(model.model_id))}
            ) AS texts
            WHERE {model.multi_label} AND place <= {_MOST_DOCUMENTS} OR place <= (
                SELECT least(greatest({float(_MOST_SCORES)} / count(*), {_FEWEST_DOCUMENTS}), {_MOST_DOCUMENTS})
                FROM {LABELS} WHERE model_id = {model.model_id})""",
        ),
    )
    with routine.when(model.multi_label):
        routine.call(tags._calibrate_tags, model=name, keys=sample.keys)
        routine.call(history._record, model=name, verb="calibrate")
        routine.give_values(**lookup.stored(routine, name, "now").only(*CALIBRATION))
    routine.stage(
        "scores",
        t"""
        SELECT 1 AS candidate, position, held.label = labels.label AS is_own, held.length, score
        FROM {routine.rows_of(held_out._held_out_scores, model=name, keys=sample.keys):held}
        JOIN {DOCUMENTS} ON document_key = position JOIN {LABELS} USING (model_id, label_id)
        WHERE model_id = {model.model_id}""",
    )
    fitted = routine.call(_fit_calibration)
    chosen = fitted.only(*CALIBRATION)
    routine.update(MODELS, model.model_id, **chosen, version=totals.next_version(model))
    routine.call(history._record, model=name, verb="calibrate")
    routine.give_values(**chosen)
