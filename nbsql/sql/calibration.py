"""Fitting a temperature, so that probabilities mean what they say: p ∝ exp(score / (temperature · length^exponent))."""

import sqlalchemy as sa

from nbsql.sql import held_out, opening, scoring, settling
from nbsql.sql.elements import (
    DOUBLE,
    DOUBLES,
    INTEGERS,
    TEXT,
    Relation,
    Select,
    double,
    either,
    explode,
    fields_of,
    greatest,
    least,
    ln,
    named,
    pick,
    scalar,
)
from nbsql.sql.routine import Routine
from nbsql.sql.tables import DOCUMENTS, LABELS, rows_of

_EXPONENTS = [0.0, 0.25, 0.5, 0.75, 1.0]
_ROUNDS = 8
_LONGEST_STEP = 1.0
_NEGLIGIBLE = -50
_SAMPLE = (500, 4000)
_MOST_SCORES = 2 * 10**5


def _step(gaps: Relation, fits: Relation) -> Select:
    """One step of Newton's method on the log loss, in the logarithm of the temperature, for each fit."""
    cells = (
        sa.select(
            *pick(fits, "candidate temperature length_exponent"),
            *pick(gaps, "position own"),
            (gaps.c.gap / scoring.softening(gaps.c.length, fields_of(fits))).label("z"),
        )
        .join_from(gaps, fits, fits.c.candidate == gaps.c.candidate)
        .subquery("cells")
    )
    z, odds = cells.c.z, sa.func.exp(greatest(cells.c.z, _NEGLIGIBLE), type_=DOUBLE)
    keys = [cells.c.candidate, cells.c.length_exponent, cells.c.temperature]
    documents = (
        sa.select(
            *keys,
            *named(
                mass=sa.func.sum(odds),
                first=sa.func.sum(odds * z),
                second=sa.func.sum(odds * z * z),
                own=sa.func.max(either(cells.c.own, z)),
                average=sa.func.avg(z),
            ),
        )
        .group_by(*keys, cells.c.position)
        .subquery("documents")
    )
    mean = documents.c.first / documents.c.mass
    # As in Platt scaling, doubt each label a little: else a corpus with no error drives the temperature to zero.
    doubt = 1 / (double(sa.func.count()) + 2)
    target = (1 - doubt) * sa.func.sum(documents.c.own) + doubt * sa.func.sum(documents.c.average)
    slope = sa.func.sum(mean) - target
    curve = sa.func.sum(documents.c.second / documents.c.mass - mean * mean) + greatest(slope, 0) + 1e-9
    step = least(greatest(slope / curve, -_LONGEST_STEP), _LONGEST_STEP)
    keys = [documents.c.candidate, documents.c.length_exponent]
    return (
        sa.select(
            *keys,
            *named(
                temperature=documents.c.temperature * sa.func.exp(step),
                loss=sa.func.avg(ln(documents.c.mass) - documents.c.own, type_=DOUBLE),
            ),
        )
        .where(documents.c.own.is_not(None))
        .group_by(*keys, documents.c.temperature)
    )


def fit(routine: Routine, scored: Relation) -> Relation:
    """(candidate, temperature, length_exponent, loss) from held-out scores. With nothing to fit on, there is no row."""
    best = sa.func.max(scored.c.score).over(partition_by=[scored.c.candidate, scored.c.position])
    gaps = routine.stage(
        "gaps",
        sa.select(
            *pick(scored, "candidate position"),
            *named(
                own=scored.c.label == scored.c.actual,
                gap=scored.c.score - best,
                length=double(greatest(scored.c.length, 1)),
            ),
        ),
    )
    exponents = explode("exponents", sa.select(sa.literal(_EXPONENTS, DOUBLES).label("exponent")), "exponent")
    # Start where a label that loses is, on average, e^3 times less likely than the one that wins.
    typical = sa.func.avg(-gaps.c.gap / sa.func.power(gaps.c.length, exponents.c.exponent), type_=DOUBLE)
    fits = routine.stage(
        "fits",
        sa.select(
            gaps.c.candidate, *named(length_exponent=exponents.c.exponent, temperature=typical / 3, loss=double(0))
        )
        .join_from(gaps, exponents, gaps.c.gap < -scoring.TIE)
        .group_by(gaps.c.candidate, exponents.c.exponent),
    )
    rounds = explode("rounds", sa.select(sa.literal(list(range(_ROUNDS)), INTEGERS).label("round")), "round")
    with routine.each("newton", sa.select(rounds)):
        stepped = routine.stage("stepped", _step(gaps, fits))
        routine.stage("fits", sa.select(stepped))
    order = [sa.func.floor(fits.c.loss * 1e9), fits.c.length_exponent]
    place = sa.func.row_number().over(partition_by=fits.c.candidate, order_by=order)
    ranked = sa.select(fits, place.label("place")).subquery("ranked_fits")
    return (
        sa.select(*pick(ranked, "candidate temperature length_exponent loss"))
        .where(ranked.c.place == 1)
        .subquery("fitted")
    )


def calibrate(routine: Routine) -> None:
    """Fit the probabilities to held-out outcomes. The ranking of labels stays as it is."""
    name = routine.parameter("model", TEXT)
    routine.lock(name)
    model = opening.for_scoring(routine, name)
    labels = scalar(sa.select(sa.func.count()).select_from(rows_of(LABELS, model.model_id)))
    placed = held_out.each_text(rows_of(DOCUMENTS, model.model_id)).subquery("placed")
    size = least(greatest(double(_MOST_SCORES) / labels, _SAMPLE[0]), _SAMPLE[1])
    sample = routine.stage("calibration_sample", sa.select(placed).where(placed.c.place <= size))
    staged: list[Relation] = []
    held_out.with_scores(
        routine,
        model,
        sample,
        lambda rows: staged.append(routine.stage("scores", sa.select(rows, *named(candidate=1)))),
    )
    fitted = routine.let("fitted", sa.select(fit(routine, staged[0])))
    chosen = {"temperature": fitted.temperature, "length_exponent": fitted.length_exponent}
    routine.update(model.model_id, **chosen, version=settling.next_version(model))
    routine.give(sa.select(*named(**chosen)))
