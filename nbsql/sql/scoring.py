"""Scoring: a join of a document's terms to the sparse weights, and from scores to labels and probabilities."""

from typing import Any

import sqlalchemy as sa

from nbsql.errors import SettingError
from nbsql.sql import estimates, weights
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    Expr,
    Record,
    Relation,
    Select,
    bigint,
    by_settings,
    double,
    either,
    greatest,
    named,
    pick,
    sentence,
)
from nbsql.sql.routine import Routine
from nbsql.sql.weights import Counted

TIE = 1e-9
_UNDERFLOW = -690
"""PostgreSQL raises an error where a double underflows, and this leaves room to divide."""

TOTALS = ("known_terms", "length", "mass", "squares", "shared")


def valued(occurrences: Relation, settings: Record) -> Select:
    return sa.select(occurrences, estimates.term_value(occurrences.c["count"], settings).label("value"))


def totals(terms: Relation, term_weight: Expr, once: Expr | None = None) -> list[sa.Label[Any]]:
    """The `TOTALS`: aggregates of a document's known terms that are the same for every label."""
    value = terms.c.value
    sums: dict[str, Any] = {
        "known_terms": sa.func.count(),
        "length": sa.func.sum(terms.c["count"]),
        "mass": sa.func.sum(value),
        "squares": sa.func.sum(value * value),
        "shared": sa.func.sum(value * term_weight),
    }
    return named(**{name: each if once is None else each.filter(once) for name, each in sums.items()})


def filled(sums: Relation | Record, settings: Record) -> list[sa.Label[Any]]:
    """The totals as `score` wants them, for a document that may have no known term."""
    known_terms, length, mass, squares, shared = (sa.func.coalesce(t.element, 0) for t in pick(sums, " ".join(TOTALS)))
    scale = estimates.scale(squares, settings)
    return named(known_terms=bigint(known_terms), length=bigint(length), mass=mass, shared=shared, scale=scale)


def score(intercept: Expr, label_weight: Expr, evidence: Expr, document: Relation) -> Expr:
    """See the sparse form in `estimates`."""
    terms = sa.func.coalesce(evidence, 0) + document.c.mass * label_weight + document.c.shared
    return intercept + terms / document.c.scale


def scores(documents: Relation, occurrences: Relation, counted: Counted, settings: Record) -> Select:
    """Each document with each label: its columns, and label, score, known_terms and length.

    Where documents and occurrences have a column `model`, each is scored by its own.
    """

    def same_model(left: Relation, right: Relation) -> Expr:
        return left.c.model == right.c.model if "model" in left.c else sa.true()

    terms = valued(occurrences, settings).cte("document_terms")
    sparse = weights.weights(counted).cte("weights")
    vocabulary = (
        sa.select(sparse.c.model, sparse.c.term, sa.func.max(sparse.c.term_weight).label("term_weight"))
        .group_by(sparse.c.model, sparse.c.term)
        .cte("vocabulary")
    )
    known = (
        sa.select(terms.c.position, *totals(terms, vocabulary.c.term_weight))
        .join_from(terms, vocabulary, sa.and_(vocabulary.c.term == terms.c.term, same_model(terms, vocabulary)))
        .group_by(terms.c.position)
        .cte("known")
    )
    measured = (
        sa.select(documents, *filled(known, settings))
        .outerjoin_from(documents, known, known.c.position == documents.c.position)
        .cte("measured")
    )
    evidence = (
        sa.select(terms.c.position, sparse.c.label_id, sa.func.sum(terms.c.value * sparse.c.weight).label("evidence"))
        .join_from(terms, sparse, sa.and_(sparse.c.term == terms.c.term, same_model(terms, sparse)))
        .group_by(terms.c.position, sparse.c.label_id)
        .cte("evidence")
    )
    labels = weights.label_weights(counted).cte("label_weights")
    return (
        sa.select(
            *(measured.c[name] for name in documents.c.keys() if name != "model"),  # noqa: SIM118
            labels.c.label,
            score(labels.c.intercept, labels.c.label_weight, evidence.c.evidence, measured).label("score"),
            *pick(measured, "known_terms length"),
        )
        .join_from(measured, labels, same_model(measured, labels))
        .outerjoin(
            evidence, sa.and_(evidence.c.position == measured.c.position, evidence.c.label_id == labels.c.label_id)
        )
    )


def tolerance(best: Expr) -> Expr:
    return TIE * greatest(sa.func.abs(best, type_=DOUBLE), 1)


def softening(length: Expr, calibration: Record) -> Expr:
    divisor = calibration.temperature * sa.func.power(double(greatest(length, 1)), calibration.length_exponent)
    return by_settings((calibration.temperature.is_not(None), divisor), otherwise=double(1))


def log_odds(gap: Expr, softening: Expr, calibration: Record) -> Expr:
    """Against the best label, for one whose score is this far behind. Calibration never changes their order."""
    return by_settings(
        (calibration.temperature.is_(None), -gap),
        (calibration.gap_exponent == 1, -gap / softening),
        otherwise=-sa.func.power(gap, calibration.gap_exponent, type_=DOUBLE) / softening,
    )


def odds(log: Expr) -> Expr:
    return either(log > _UNDERFLOW, sa.func.exp(log, type_=DOUBLE), double(0))


def against_best(scored: Relation, calibration: Record, *by: Expr) -> Relation:
    """Adds the odds against the best label, and how many tolerances behind it this one is."""
    best = sa.func.max(scored.c.score, type_=DOUBLE).over(partition_by=[*by, scored.c.position])
    both = sa.select(scored, best.label("best")).subquery("with_best")
    gap = both.c.best - both.c.score
    behind = sa.func.floor(gap / tolerance(both.c.best))
    against = odds(log_odds(gap, softening(both.c.length, calibration), calibration))
    return sa.select(both, *named(behind=behind, odds=against)).subquery("compared")


def ranked(scored: Relation, calibration: Record) -> Relation:
    """Adds probability and rank. Of labels that tie, the first in code-point order wins.

    Where unlikely labels have been left out, a column `block_odds` must add up to the odds of all.
    """
    compared = against_best(scored, calibration)
    rank = sa.func.row_number().over(partition_by=compared.c.position, order_by=[compared.c.behind, compared.c.label])
    every_label = compared.c.get("block_odds", compared.c.odds)
    probability = compared.c.odds / sa.func.sum(every_label).over(partition_by=compared.c.position)
    return sa.select(compared, *named(probability=probability, rank=sa.cast(rank, INTEGER))).subquery("ranked")


def if_sure(label: Expr, probability: Expr, min_probability: Expr) -> Expr:
    """A probability that equals the minimum but for rounding reaches it."""
    return either(probability + 1e-12 >= sa.func.coalesce(min_probability, 0), label)


def predictions(scored: Relation, calibration: Record, top: Expr, min_probability: Expr, *keys: str) -> Select:
    """The keys, then label, probability, known_terms, rank and log_score."""
    places = ranked(scored, calibration)
    return sa.select(
        *(places.c[key] for key in keys),
        if_sure(places.c.label, places.c.probability, min_probability).label("label"),
        *pick(places, "probability known_terms rank"),
        places.c.score.label("log_score"),
    ).where(places.c.rank <= sa.func.coalesce(top, 1))


def outcomes(scored: Relation, calibration: Record, *by: str) -> Select:
    """For documents with an `actual` label: the predicted one, and the probability of each."""
    compared = against_best(scored, calibration, *(scored.c[name] for name in by))
    keys = [compared.c[name] for name in (*by, "position", "actual")]
    all_odds = sa.func.sum(compared.c.odds, type_=DOUBLE)
    own = compared.c.label == compared.c.actual
    return sa.select(
        *keys,
        *named(
            predicted=sa.func.min(either(compared.c.behind == 0, compared.c.label)),
            probability=1 / all_odds,
            actual_probability=sa.func.coalesce(sa.func.max(either(own, compared.c.odds)), 0) / all_odds,
            margin=sa.func.max(either(own, compared.c.best - compared.c.score)),
            length=sa.func.max(compared.c.length),
        ),
    ).group_by(*keys)


def bad_options(top: Expr, min_probability: Expr | None = None) -> list[tuple[Expr, Expr]]:
    """Each thing that may be wrong, with its message."""
    cases: list[tuple[Expr, Expr]] = [(top < 1, sentence("top must be at least 1, not ", top))]
    if min_probability is not None:
        cases += [
            (~min_probability.between(0, 1), sentence("min_probability must be from 0 to 1, not ", min_probability))
        ]
    return cases


def check_options(routine: Routine, top: Expr, min_probability: Expr | None = None) -> None:
    routine.refuse(SettingError, *bad_options(top, min_probability))
