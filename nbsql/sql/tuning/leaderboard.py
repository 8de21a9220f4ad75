"""Measuring candidates on the staged sample of documents, and putting them on the stage `board`."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BOOLEAN, DOUBLES, INTEGER, TEXT, Expr, either, element
from nbsql.sql.compiler.templates import Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import blend, counts, lookup
from nbsql.sql.model.tables import DOCUMENTS
from nbsql.sql.model.views import LABEL_TOTALS, TERM_COUNTS
from nbsql.sql.scoring import ranking
from nbsql.sql.tuning import blend_fit, calibration, folds, leave_one_out, metrics

TRIED = "event_model text, smoothing text, weighting text, alpha double, priors text, ngrams integer, char_ngrams text"
_RESULTS = "accuracy double, macro_f1 double, log_loss double"
COLUMNS = f"rank integer, {TRIED}, {_RESULTS}, documents bigint"
BOARD = f"{TRIED}, place integer, documents bigint, {_RESULTS}"

FAMILY = "event_model text, smoothing text, weighting text, alphas double[], place integer"
"""Candidates that differ only in alpha. Of two that tie, the one with the lower place wins."""

_SCORED = t"position, actual_id, label_id, length, log_prior, score"


def ranked(board: Staged, metric: Expr) -> Template:
    return t"""
        SELECT CAST(row_number() OVER (ORDER BY floor(0.5 + 1e9 * CASE {metric} WHEN 'log_loss' THEN -log_loss
                WHEN 'macro_f1' THEN macro_f1 ELSE accuracy END) DESC NULLS LAST, place) AS {INTEGER}) AS rank,
            event_model, smoothing, weighting, alpha, priors, ngrams, char_ngrams, accuracy, macro_f1, log_loss,
            documents
        FROM (
            -- The model's own settings may be in the grid too.
            SELECT *, min(place) OVER (
                PARTITION BY event_model, smoothing, weighting, alpha, priors, ngrams, char_ngrams) AS first_place
            FROM {board}
        ) AS tried WHERE place = first_place"""


def _try_family(routine: Routine) -> None:
    """Score the sample by leave-one-out under each alpha. The stored counts must have the family's weighting."""
    model, family = lookup.existing(routine, routine.parameter("model", TEXT)), routine.parameters(FAMILY)
    metric, vary_priors = routine.parameter("metric", TEXT), routine.parameter("vary_priors", BOOLEAN)
    trial = model.but(**family.fields, priors=either(vary_priors, "fitted", model.priors))
    sample = routine.staged("tuning_sample")
    found = routine.stage(
        "sample_occurrences",
        t"""
        SELECT * FROM {counts.stored_occurrences(model.model_id)}
        WHERE document_key IN (SELECT document_key FROM {sample})""",
    )
    scored = routine.rows_of(
        leave_one_out._leave_one_out,
        **trial.only(*leave_one_out.SETTINGS),
        alphas=family.alphas,
        any_weighted=t"EXISTS (SELECT 1 FROM {DOCUMENTS} WHERE model_id = {model.model_id} AND weight <> 1)",
        documents=t"SELECT * FROM {sample}",
        occurrences=t"SELECT * FROM {found}",
        labels=t"SELECT * FROM {LABEL_TOTALS} WHERE model = {model.model}",
        counts=t"SELECT * FROM {TERM_COUNTS} WHERE model = {model.model}",
    )
    routine.stage("trial_scores", t"SELECT candidate, {_SCORED} FROM {scored}")
    routine.call(
        _measure, model=model.model, **family.fields, priors=trial.priors, metric=metric, vary_priors=vary_priors
    )


def _try_blend(routine: Routine) -> None:
    """Fit a blend to the sample by folds, and give its coefficients. The stored counts must be log-weighted."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    metric, place = routine.parameter("metric", TEXT), routine.parameter("place", INTEGER)
    vary_priors = routine.parameter("vary_priors", BOOLEAN)
    keys = t"SELECT array_agg(document_key) AS keys FROM {routine.staged('tuning_sample')}"
    sample = routine.let("sample", query("keys bigint[]", keys))
    whole = routine.values("whole", coefficients=sa.literal(blend.DEFAULT, DOUBLES))
    with routine.each("turn", blend_fit.turns(model)) as turn:
        found = routine.rows_of(
            blend_fit._blend_features, model=model.model, **sample.fields, **turn.fields, **whole.fields
        )
        features = routine.stage("features", t"SELECT * FROM {found}")
        fitted = routine.call(blend_fit._fit_coefficients, **blend_fit.prior(turn.first_kind))
        routine.let("whole", blend_fit.merged(model, whole.coefficients, turn.first_kind, fitted.coefficients))
    rows = t"""
        SELECT 0 AS candidate, position, {blend_fit.chosen_actual(model, t"score DESC")} AS actual_id,
            label_id, length, log_prior - rest AS log_prior, score
        FROM (
            {blend_fit.scores(routine, features, fitted.coefficients)}
        ) AS scores"""
    routine.stage("trial_scores", rows)
    routine.call(
        _measure,
        model=model.model,
        **folds.as_blend(model).only("event_model", "smoothing", "weighting"),
        alphas=sa.literal([1.0], DOUBLES),
        place=place,
        priors=model.priors,
        metric=metric,
        # The probabilities were fitted with the priors in force. Only this metric is worth giving that up.
        vary_priors=sa.and_(vary_priors, metric == "macro_f1"),
    )
    routine.give_values(**whole.fields)


def _measure(routine: Routine) -> None:
    """Put the candidates of the staged scores on the board: each with its priors, and perhaps with uniform ones."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    tried = routine.parameters(f"{FAMILY}, priors text")
    metric, vary_priors = routine.parameter("metric", TEXT), routine.parameter("vary_priors", BOOLEAN)
    scored = routine.staged("trial_scores")
    priors = t"JOIN (VALUES (0), (1)) AS priors (uniform) ON uniform = 0 OR {vary_priors}"
    # Log loss means little before calibration, so it is measured after, and only when it decides.
    with routine.when(metric == "log_loss"):
        routine.stage(
            "scores",
            t"""
            SELECT 2 * candidate + uniform AS candidate, position, label_id = actual_id AS is_own, length,
                score - uniform * log_prior AS score
            FROM {scored} {priors}""",
        )
        routine.stage("losses", t"SELECT candidate, loss FROM {routine.rows_of(calibration._fit_calibration)}")
    with routine.otherwise():
        losses = routine.empty_stage("losses", "candidate integer, loss double")
    rows = t"""
        WITH scores AS NOT MATERIALIZED (
            SELECT candidate, position, actual_id, label_id, score, score - log_prior AS without_prior FROM {scored}
        ), bests AS (
            SELECT candidate, position, max(score) - {ranking.tolerance(t"max(score)")} AS tied,
                max(without_prior) - {ranking.tolerance(t"max(without_prior)")} AS tied_without_prior
            FROM scores GROUP BY candidate, position
        ), winners AS (
            SELECT candidate, actual_id, min(CASE WHEN score > tied THEN label_id END) AS winner,
                min(CASE WHEN without_prior > tied_without_prior THEN label_id END) AS winner_without_prior
            FROM scores JOIN bests USING (candidate, position) GROUP BY candidate, position, actual_id
        ), tally AS (
            SELECT 2 * candidate + uniform AS candidate, actual_id AS actual,
                CASE WHEN uniform = 1 THEN winner_without_prior ELSE winner END AS predicted, count(*) AS documents
            FROM winners {priors} GROUP BY 1, 2, 3
        ), overall AS (
            SELECT candidate, candidate % 2 AS uniform, CAST(floor(candidate / 2) AS {INTEGER}) + 1 AS member,
                {counts.total(t"documents")} AS documents,
                {metrics.ACCURACY} AS accuracy
            FROM tally GROUP BY candidate
        ), macro AS (
            SELECT candidate, avg(f1) AS macro_f1 FROM (
                {metrics.by_label("candidate, label")}
            ) AS by_label GROUP BY candidate
        )
        SELECT {[*tried.only("event_model", "smoothing", "weighting").values()]}, {element(tried.alphas, t"member")},
            CASE WHEN uniform = 1 THEN 'uniform' ELSE {tried.priors} END, {model.ngrams}, {model.char_ngrams},
            100 * {tried.place} + candidate, documents, accuracy, macro_f1, loss
        FROM overall JOIN macro USING (candidate) LEFT JOIN {losses} USING (candidate)"""
    routine.append(routine.staged("board"), rows)
