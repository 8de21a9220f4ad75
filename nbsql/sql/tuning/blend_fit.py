"""Fitting the blend's coefficients: the least log loss on held-out documents, with a ridge toward the defaults.

A score is linear in the coefficients, so this is a logistic regression. Its features, the columns x0, x1, …, are the
sums of each form over a document's terms of each kind. The loss is convex, and a few Newton steps find its minimum.

A fit covers three kinds of term. A model with features has more, so they take turns while the others stay as they are.
"""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import (
    BIGINTS,
    DOUBLE,
    DOUBLES,
    INTEGER,
    INTEGERS,
    TEXT,
    Expr,
    Record,
    Spelled,
    Sql,
    column,
    digest,
    either,
    element,
)
from nbsql.sql.compiler.routines import TIMES
from nbsql.sql.compiler.templates import Lines, Query, Repeated, Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import blend, features, label_sets, lookup
from nbsql.sql.model.counts import total
from nbsql.sql.model.tables import LABELS
from nbsql.sql.scoring import join, ranking
from nbsql.sql.tuning import folds

_SIZE = len(blend.DEFAULT)
_OF_FORMS, _OF_LABEL_FORMS = [1.5, 6, 2.5, 60, 60, 40, 15, 6], [0.5, 0.5]
"""About how far each coefficient lies from its default, from one corpus to another."""
RIDGE = [spread**-2 for spread in _OF_FORMS * len(blend.KINDS) + _OF_LABEL_FORMS]
_FEATURE_RIDGE = [spread**-2 for spread in [5 * each for each in _OF_FORMS] * len(blend.KINDS) + _OF_LABEL_FORMS]
"""One category may say as much as a whole text, or nothing."""
_FEATURE_START = blend.DEFAULT[: len(blend.FORMS)] * len(blend.KINDS) + blend.DEFAULT[-len(blend.LABEL_FORMS) :]
_LEADING, _SAMPLED = 12, 5
"""A fit sees so many of a document's likeliest labels, and about so many of the rest."""
_MOST_STEPS, _LEAST_GAIN = 10, 0.5
_STEP_SIZES = [1.0, 0.5, 0.2, 0.05, 0.0]
_FENCE = Spelled("fence")


def _each(template: Template, separator: str = ",") -> Repeated:
    return Repeated(template, separator)


def _times(vector: str) -> Template:
    """The features times the array in this column."""
    return t"({_each(t'x# * {vector!s}[# + 1]', '+')})"


def _odds(log_odds: Template) -> Template:
    return t"exp(least(greatest({log_odds}, -50), 50))"


def scores(routine: Routine, staged: Staged, coefficients: Expr, size: Any = _SIZE) -> Template:
    routine.repeat(size)
    return t"""
        SELECT *, log_prior + {_times("beta")} AS score
        FROM {staged} CROSS JOIN (SELECT {coefficients} AS beta) AS coefficients"""


def turns(model: Record) -> Query:
    """The first kind of each fit. With features, all go round twice, so that each can adjust to the others."""
    step = len(blend.KINDS)
    rows = t"""
        SELECT CAST(CASE WHEN turn = 0 THEN 0 ELSE {step} * turn + 1 END AS {INTEGER}) AS first_kind
        FROM generate_series(1, least({features.number(model)}, 1) + 1) AS rounds (round),
            generate_series(0, {features.number(model)}) AS turns (turn)
        WHERE {step} * (turn - 1) < {features.number(model)} ORDER BY round, turn"""
    return query("first_kind integer", rows)


def merged(model: Record, before: Expr, first_kind: Expr, fitted: Expr) -> Query:
    """All the model's coefficients after one turn."""
    count, of_terms = len(blend.FORMS), len(blend.FORMS) * len(blend.KINDS)
    own = t"i - {count} * {first_kind}"
    size = either(features.are_used(model), of_terms + count * (features.number(model) + 1), _SIZE)
    rows = t"""
        SELECT array_agg(CASE WHEN i BETWEEN {of_terms + 1} AND {_SIZE} THEN {element(fitted, t"i")}
            WHEN {own} BETWEEN 1 AND {of_terms} THEN {element(fitted, own)}
            ELSE coalesce({element(before, t"i")}, 0) END ORDER BY i) AS coefficients
        FROM generate_series(1, {size}) AS places (i)"""
    return query("coefficients double[]", rows)


def chosen_actual(model: Record, order: Template) -> Expr:
    """The id of a document's label or, where it has several, of the first of them in this order."""
    window = t"PARTITION BY position ORDER BY is_actual DESC, {order}"
    first = t"first_value(CASE WHEN is_actual THEN label_id END) OVER ({window})"
    return ranking.if_multi_label(model, first, t"actual_id", INTEGER)


def _features(routine: Routine, model: Record, keys: Expr, first_kind: Expr) -> Template:
    """A row for each of these documents and each label of the model that lacks its fold.

    `log_prior` includes the `rest`: what the kinds add whose turn it is not.
    """
    sums = tuple(column(f"sum{j}", DOUBLE) for j in range(len(blend.FORMS)))
    is_other = t"slot NOT BETWEEN 0 AND {len(blend.KINDS) - 1}"
    count = len(blend.FORMS)
    of_terms = [
        t"coalesce(sum(CASE WHEN slot = {kind} THEN sum{j} END), 0) AS x{kind * count + j}"
        for kind in range(len(blend.KINDS))
        for j in range(count)
    ]
    scaled = [t"coalesce(x{j}, 0) / scale AS x{j}" for j in range(len(of_terms))]
    scaled += [t"mass * {form} / scale AS x{j}" for j, form in enumerate(blend.LABEL_FORMS, start=len(of_terms))]
    return t"""
        WITH {folds.left_out(routine, model, keys)}, forms AS MATERIALIZED (
            SELECT model_id, term, label_id, kind,
                {Lines([t"{form} AS form{j}" for j, form in enumerate(blend.FORMS)])}
            FROM (
                SELECT model_id, term, label_id, n_ck, N_c, K,
                    {blend.measures(model)}
                FROM term_counts JOIN label_totals USING (model_id, label_id)
                WINDOW labels AS (PARTITION BY model_id, term)
            ) AS measured
        ), valued AS MATERIALIZED (
            {join.valued(t"terms", model)}
        ), by_kind AS (
            SELECT position, label_id, kind, {Repeated(t"sum(value * form#) AS sum#", ",", count)}
            FROM valued JOIN forms USING (model_id, term) GROUP BY position, label_id, kind
        ), sums AS (
            SELECT position, label_id, {of_terms},
                sum(CASE WHEN {is_other} THEN {blend.weight(model, sums)} END) AS rest
            FROM (SELECT *, kind - {first_kind} AS slot FROM by_kind) AS by_kind GROUP BY position, label_id
        ), totals AS (
            SELECT position, {total(t"count")} AS length, sum(value) AS mass, sum(value * value) AS squares
            FROM valued JOIN (SELECT DISTINCT model_id, term FROM forms) AS known USING (model_id, term)
            GROUP BY position
        ), measured AS (
            SELECT position, model_id, actual_id, coalesce(length, 0) AS length, coalesce(mass, 0) AS mass,
                {blend.scale(Sql(t"coalesce(squares, 1)"))} AS scale
            FROM documents LEFT JOIN totals USING (position)
        )
        SELECT position, {chosen_actual(model, t"{digest(t'label || CAST(position AS {TEXT})')}")} AS actual_id,
            label_id, label, is_actual, length, ln(prior) + coalesce(rest, 0) / scale AS log_prior,
            {scaled}, coalesce(rest, 0) / scale AS rest
        FROM (
            SELECT *, {label_sets.has_label(column("actual"), column("label"))} AS is_actual
            FROM measured JOIN label_totals USING (model_id) JOIN (
                SELECT label_id AS actual_id, label AS actual FROM {LABELS} WHERE model_id = {model.model_id}
            ) AS own USING (actual_id)
        ) AS pairs LEFT JOIN sums USING (position, label_id)"""


def _newton_step(rivals: Staged, state: Template) -> Template:
    """The inverse of the Hessian times the gradient, which is the last column of the `system`."""
    return t"""
        WITH RECURSIVE odds AS MATERIALIZED (
            SELECT rivals.*, {_odds(t"log_prior + {_times('beta')}")} AS odds
            FROM {rivals:rivals} CROSS JOIN {state}
        ), means AS (
            SELECT position, sum(odds) AS all_odds, {_each(t"sum(odds * x#) / sum(odds) AS mean#")}
            FROM odds GROUP BY position
        ), centred AS (
            SELECT odds / all_odds AS p, is_own, {_each(t"x# - mean# AS x#")}
            FROM odds JOIN means USING (position) WHERE is_own OR odds > all_odds / 1000 {_FENCE}
        ), sums AS (
            SELECT i, ARRAY[{_each(t"sum(p * x * x#)")}, -sum(CASE WHEN is_own THEN x ELSE 0 END)] AS entries
            FROM (
                SELECT *, unnest(ARRAY[{_each(t"# + 1")}]) AS i, unnest(ARRAY[{_each(t"x#")}]) AS x FROM centred
            ) AS by_feature GROUP BY i
        ), system AS (
            SELECT 1 AS k, i, j,
                entry + ridge[i] * CASE j WHEN i THEN 1 WHEN {TIMES} + 1 THEN beta[i] - start[i] ELSE 0 END AS entry
            FROM (
                SELECT i, unnest(ARRAY[{_each(t"# + 1")}, {TIMES} + 1]) AS j, unnest(entries) AS entry FROM sums
            ) AS entries CROSS JOIN {state}
            UNION ALL
            -- Gauss-Jordan elimination of column k. The matrix is positive definite, so no pivot is 0.
            SELECT k + 1, i, j, CASE WHEN i = k THEN in_row / pivot_entry
                WHEN abs(in_row) < 1e-100 OR abs(in_column) < 1e-100 THEN entry
                ELSE entry - in_column * in_row / pivot_entry END
            FROM (
                SELECT *, max(CASE WHEN i = k THEN entry END) OVER (PARTITION BY j) AS in_row,
                    max(CASE WHEN j = k THEN entry END) OVER (PARTITION BY i) AS in_column,
                    max(CASE WHEN i = k AND j = k THEN entry END) OVER () AS pivot_entry
                FROM system WHERE k <= {TIMES}
            ) AS pivoted WHERE j > k
        )
        SELECT array_agg(entry ORDER BY i) AS step FROM system WHERE k > {TIMES}"""


def _line_search(rivals: Staged, state: Template, step: Expr) -> Template:
    """A whole step may overshoot, so take the part of it with the least loss."""
    return t"""
        WITH given AS (
            SELECT *, {step} AS step FROM {state}
        ), sizes AS (
            SELECT unnest({sa.literal(_STEP_SIZES, DOUBLES)}) AS size
        ), slopes AS MATERIALIZED (
            SELECT position, log_prior + {_times("beta")} AS log_odds,
                {_times("step")} AS slope
            FROM {rivals} CROSS JOIN given
        ), losses AS (
            SELECT size, sum(loss) AS loss FROM (
                SELECT size, ln(sum({_odds(t"log_odds - size * slope")})) AS loss
                FROM slopes CROSS JOIN sizes GROUP BY size, position
            ) AS documents GROUP BY size
        ), moved AS (
            SELECT size, array_agg(beta[i] - size * step[i] ORDER BY i) AS beta,
                sum(ridge[i] * power(beta[i] - size * step[i] - start[i], 2)) / 2 AS penalty
            FROM given CROSS JOIN sizes CROSS JOIN generate_series(1, {TIMES}) AS places (i) GROUP BY size
        )
        SELECT beta, max(CASE WHEN size = 0 THEN loss + penalty END) OVER () - loss - penalty AS gain
        FROM losses JOIN moved USING (size) ORDER BY loss + penalty, size LIMIT 1"""


def prior(first_kind: Expr) -> dict[str, Expr]:
    """Where a turn's fit starts, and how strongly each coefficient is drawn back there."""
    priors = {"start": (blend.DEFAULT, _FEATURE_START), "ridge": (RIDGE, _FEATURE_RIDGE)}
    return {name: either(first_kind == 0, *(sa.literal(v, DOUBLES) for v in both)) for name, both in priors.items()}


def _fit_coefficients(routine: Routine) -> None:
    """The coefficients that suit the staged features best."""
    staged, prior = routine.staged("features"), routine.parameters("start double[], ridge double[]")
    start = prior.start
    rivals = routine.stage(
        "rivals",
        t"""
        -- Of the unlikely labels, one in `every` stands for the others. With none, a fit could come to favour them.
        WITH kept AS (
            SELECT *, log_prior + CASE WHEN place > {_LEADING} THEN ln(every) ELSE 0 END AS fixed
            FROM {staged} JOIN (
                SELECT position, label_id,
                    row_number() OVER (PARTITION BY position ORDER BY score DESC, label_id) AS place,
                    CAST(ceil((count(*) OVER (PARTITION BY position) - {_LEADING}) / {float(_SAMPLED)}) AS {INTEGER})
                        AS every
                FROM (
                    {scores(routine, staged, start, Spelled("cardinality", INTEGER, start))}
                ) AS scores
            ) AS ranked USING (position, label_id)
            WHERE place <= {_LEADING} OR label_id = actual_id OR (place + length) % greatest(every, 1) = 0
        )
        -- Each label is measured against the document's own, whose log odds are then 0.
        SELECT position, other.label_id = own.label_id AS is_own, other.fixed - own.fixed AS log_prior,
            {_each(t"other.x# - own.x# AS x#")}
        FROM kept AS other JOIN (SELECT * FROM kept WHERE label_id = actual_id) AS own USING (position)""",
    )
    # With no document to fit there is nothing to gain, and the defaults stay.
    fit = routine.values("fit", beta=start, gain=Sql(t"(SELECT CAST(count(*) AS {DOUBLE}) FROM {rivals})", DOUBLE))
    ridge = routine.stage("ridge", t"SELECT {start} AS start, {prior.ridge} AS ridge")
    state = t"(SELECT *, {fit.beta} AS beta FROM {ridge}) AS state"
    rounds = query("number integer", t"SELECT unnest({sa.literal([*range(_MOST_STEPS)], INTEGERS)}) AS number")
    with routine.each("round", rounds), routine.when(fit.gain > _LEAST_GAIN):
        step = routine.let("newton", query("step double[]", _newton_step(rivals, state))).step
        routine.let("fit", query("beta double[], gain double", _line_search(rivals, state, step)))
    routine.give_values(coefficients=fit.beta)


def _blend_features(routine: Routine) -> None:
    """What each coefficient is multiplied by, in the held-out scores of the documents with these keys."""
    model, keys = lookup.existing(routine, routine.parameter("model", TEXT)), routine.parameter("keys", BIGINTS)
    first_kind = routine.parameter("first_kind", INTEGER, 0)
    coefficients = sa.func.coalesce(routine.parameter("coefficients", DOUBLES, None), model.coefficients)
    model = folds.as_blend(model).but(**routine.values("others", coefficients=coefficients).fields)
    columns = "position bigint, actual_id integer, label_id integer, label text, is_actual boolean"
    columns += ", length bigint, log_prior double"
    columns += "".join(f", x{j} double" for j in range(_SIZE))
    routine.give(query(f"{columns}, rest double", _features(routine, model, keys, first_kind)))
