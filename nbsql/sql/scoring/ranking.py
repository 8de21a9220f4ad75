"""From scores to probabilities, and the one rule for the answer."""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.errors import SettingError
from nbsql.sql.compiler.expressions import (
    BOOLEAN,
    DOUBLE,
    DOUBLES,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Spelled,
    Sql,
    SqlType,
    by_settings,
    column,
    either,
    element,
    formula,
    message,
)
from nbsql.sql.compiler.routines import Recorder
from nbsql.sql.model.estimates import ONE
from nbsql.sql.model.label_sets import has_label
from nbsql.sql.model.tables import CALIBRATION, COSTS, TAGGING

TIE = 1e-9
_UNDERFLOW = -690
"""PostgreSQL raises an error where a double underflows, and this leaves room to divide."""

THRESHOLD = 0.5
ROUNDING = 1e-12
NEARLY_PROBABILITY = f"probability + {ROUNDING}"
"""To compare with min_probability, which a probability reaches if it falls short only by rounding."""

SETTINGS = ("event_model", "multi_label", *CALIBRATION, *TAGGING, *COSTS)
"""All that ranking reads of a model."""

PREDICTION = "label text, probability double, known_terms bigint, rank integer, log_score double"


def tolerance(best: Any) -> Template:
    """A label ties with the best if its score is within this of it. The first of those in code-point order wins.

    Without it the order of a sum, which differs by engine and by run, would choose among labels that are equal.
    """
    return t"({TIE} * greatest(abs({best}), 1))"


@formula(DOUBLE, DOUBLE, DOUBLE)
def _softening(length: Expr, temperature: Expr, length_exponent: Expr) -> Expr:
    """By how much calibration divides the gaps between a document's scores."""
    divisor = t"{temperature} * power(CAST(greatest({length}, 1) AS {DOUBLE}), {length_exponent})"
    return by_settings((temperature.is_not(None), divisor), otherwise=ONE)


def softening(calibration: Record) -> Expr:
    return _softening(column("length"), calibration.temperature, calibration.length_exponent)


@formula(DOUBLE, DOUBLE, DOUBLE)
def log_odds(gap: Expr, gap_exponent: Expr, softened_by: Expr) -> Expr:
    """Against the best label, for one whose score is this far behind. Calibration never changes their order."""
    return by_settings(
        (gap_exponent.is_(None), -gap),
        (gap_exponent == 1, -gap / softened_by),
        otherwise=-sa.func.power(gap, gap_exponent, type_=DOUBLE) / softened_by,
    )


def odds(log: Any) -> Template:
    return t"CASE WHEN {log} > {_UNDERFLOW} THEN exp({log}) ELSE 0 END"


@formula(DOUBLE, DOUBLE, TEXT, DOUBLE, DOUBLE, DOUBLE)
def _own_probability(score: Expr, best: Expr, event_model: Expr, temperature: Expr, weight: Expr, bias: Expr) -> Expr:
    """Of one of several labels. Until it is calibrated, a multinomial's score is its log odds."""
    unfitted = either(event_model == "blend", score - best + 1, score)
    log = sa.func.coalesce(score / temperature + weight * best + bias, unfitted)
    return Sql(t"1 / (1 + exp(least(greatest(-{log}, {_UNDERFLOW}), {-_UNDERFLOW})))", DOUBLE)


def own_probability(model: Record) -> Expr:
    fields = model.only("event_model", "temperature", "best_weight", "bias")
    return _own_probability(column("score", DOUBLE), column("best", DOUBLE), *fields.values())


def if_multi_label(model: Record, value: Any, otherwise: Any = None, kind: SqlType = DOUBLE) -> Expr:
    return by_settings((model.multi_label, value), otherwise=sa.null() if otherwise is None else otherwise, kind=kind)


def _threshold(model: Record, min_probability: Any = None) -> Template:
    """With several labels, the probability from which a label is given."""
    return t"coalesce(nullif(CAST({min_probability} AS {DOUBLE}), 0), {model.threshold}, {THRESHOLD}) - {ROUNDING}"


def has_costs(model: Record) -> Expr:
    return model.cost_values.is_not(None)


def needs_every_label(model: Record) -> Expr:
    """Whether a label that is not among the likeliest may be given."""
    return has_costs(model) | model.multi_label


PREFERENCE = t"risk, behind, label"
"""The order of a document's labels, whose first is the answer: the least expected cost, and then the best score."""


def compared(model: Record, scores: Template = t"scores") -> Template:
    """The step `compared`: `scores` with the odds against the best label, and how many tolerances it is `behind`.

    With costs, answering a is expected to cost 1 − P(a) + Σ (cost − 1)·P(truth), over the stated mistakes that answer
    a. `risk` is in the same order, and rounded so that equal costs are a tie.
    With several labels, `odds` is each one's own probability.
    """
    gap = column("best") - column("score")

    def if_costs(value: Any, kind: Any) -> Expr:
        return by_settings((has_costs(model), value), otherwise=sa.null(), kind=kind)

    truths, their_odds = (
        if_costs(Spelled("of_document", kind, column(name), has_costs(model)), kind)
        for name, kind in (("label", TEXTS), ("odds", DOUBLES))
    )
    stated = Spelled("stated_costs", DOUBLE, t"label", t"truths", t"their_odds", *model.only(*COSTS).values())
    return t"""
        with_best AS (
            SELECT *, max(score) OVER (PARTITION BY position) AS best,
                {softening(model)} AS softening
            FROM {scores}
        ), with_log_odds AS (
            SELECT *, {log_odds(gap, model.gap_exponent, column("softening"))} AS log_odds
            FROM with_best
        ), with_odds AS (
            SELECT *, floor((best - score) / {tolerance(t"best")}) AS behind,
                {if_multi_label(model, own_probability(model), odds(t"log_odds"))} AS odds
            FROM with_log_odds
        ), compared AS (
            SELECT *, {if_costs(t"floor((coalesce({stated}, 0) - odds) / {TIE} + 0.5)", DOUBLE)} AS risk
            FROM (SELECT *, {truths} AS truths,
                {their_odds} AS their_odds FROM with_odds) AS listed
        )"""


def if_sure(min_probability: Any) -> Template:
    """The `label`, or NULL."""
    return t"CASE WHEN {NEARLY_PROBABILITY!s} >= coalesce({min_probability}, 0) THEN label END"


def predictions(
    model: Record,
    top: Any,
    min_probability: Any,
    keys: str = "position",
    all_odds: str = "odds",
    also: Template = t"",
    scores: Template = t"scores",
) -> Template:
    """The step `predictions`, from `scores`: the keys, and a `PREDICTION` for each of the top labels.

    With several labels and no `top`, those are the best and all that reach the threshold.

    Where unlikely labels have been left out of `scores`, the column `all_odds` must add up to the odds of all.
    `also` adds columns that are made from all of a document's labels, for `keys` to name.
    """
    return t"""
        {compared(model, scores)}, ranked AS (
            SELECT *, odds / {if_multi_label(model, ONE, t"sum({all_odds!s}) OVER (PARTITION BY position)")}
                    AS probability,
                CAST(row_number() OVER (PARTITION BY position ORDER BY {PREFERENCE}) AS {INTEGER}) AS rank{also}
            FROM compared
        ), predictions AS (
            SELECT {keys!s}, {if_sure(min_probability)} AS label,
                probability, known_terms, rank, score AS log_score
            FROM ranked WHERE rank <= coalesce({top}, 1)
                OR {model.multi_label} AND {top} IS NULL AND probability >= {_threshold(model, min_probability)}
        )"""


def outcomes(model: Record) -> Template:
    """The step `outcomes`, from `scores` that have each document's `actual` label.

    The answer has the `rank` 1. With several labels, each further one that is given has a row with the rank 2.
    """

    def of_answer(value: str, kind: Any, of_best: Any) -> Expr:
        first = element(t"array_agg({value!s} ORDER BY {PREFERENCE})", 1, kind)
        return by_settings((has_costs(model), first), otherwise=of_best, kind=kind)

    best = t"min(CASE WHEN behind = 0 THEN label END)"
    further = t"CASE WHEN odds >= {_threshold(model)} AND label <> {best} OVER (PARTITION BY position) THEN label END"
    is_actual = if_multi_label(model, has_label(column("actual"), column("label")), t"label = actual", BOOLEAN)
    return t"""
        {compared(model)}, outcomes AS (
            SELECT position, actual, CASE WHEN further IS NULL THEN 1 ELSE 2 END AS rank,
                coalesce(further, {of_answer("label", TEXT, best)}) AS predicted,
                {of_answer("odds", DOUBLE, t"max(odds)")} / {if_multi_label(model, ONE, t"sum(odds)")} AS probability,
                coalesce(max(CASE WHEN is_actual THEN odds END), 0) / {if_multi_label(model, ONE, t"sum(odds)")}
                    AS actual_probability,
                min(CASE WHEN is_actual THEN best - score END) AS margin, max(length) AS length
            FROM (
                SELECT *, {if_multi_label(model, further, kind=TEXT)} AS further,
                    {is_actual} AS is_actual
                FROM compared
            ) AS marked GROUP BY position, actual, further
        )"""


def bad_options(top: Expr, min_probability: Expr | None = None) -> list[tuple[Expr, Expr]]:
    """Each thing that may be wrong, with its message."""
    cases: list[tuple[Expr, Expr]] = [(top < 1, message(t"top must be at least 1, not {top}"))]
    if min_probability is not None:
        wrong = ~min_probability.between(0, 1)
        cases.append((wrong, message(t"min_probability must be from 0 to 1, not {min_probability}")))
    return cases


def check_options(routine: Recorder[Any], top: Expr, min_probability: Expr | None = None) -> None:
    routine.refuse(SettingError, *bad_options(top, min_probability))
