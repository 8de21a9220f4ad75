"""Fitting `scoring.log_odds` to held-out outcomes, so that probabilities mean what they say."""

import sqlalchemy as sa

from nbsql.sql import held_out, opening, scoring, settling
from nbsql.sql.elements import (
    DOUBLE,
    DOUBLES,
    INTEGERS,
    TEXT,
    Expr,
    Record,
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
from nbsql.sql.tables import CALIBRATION, DOCUMENTS, LABELS, rows_of

_SHAPES = [(0.0, 1.0), (0.25, 1.0), (0.5, 1.0), (0.75, 1.0), (0.0, 2 / 3), (0.25, 2 / 3), (0.5, 2 / 3)]
"""length_exponent and gap_exponent. A gap grows faster than its evidence where terms repeat one another."""
_FITTED = " ".join(CALIBRATION)
_ROUNDS = 6
_LONGEST_STEP = 1.0
_NEGLIGIBLE = -50
_SAMPLE = (500, 4000)
_MOST_SCORES = 10**5


def _log_odds(gaps: Relation, calibration: Record) -> Expr:
    return scoring.log_odds(gaps.c.gap, scoring.softening(gaps.c.length, calibration), calibration)


def _step(gaps: Relation, fits: Relation) -> Select:
    """One step of Newton's method on the log loss, in the logarithm of the temperature, for each fit."""
    cells = (
        sa.select(
            *pick(fits, f"candidate {_FITTED}"),
            *pick(gaps, "position own"),
            _log_odds(gaps, fields_of(fits)).label("z"),
        )
        .join_from(gaps, fits, fits.c.candidate == gaps.c.candidate)
        .subquery("cells")
    )
    z, odds = cells.c.z, sa.func.exp(greatest(cells.c.z, _NEGLIGIBLE), type_=DOUBLE)
    keys = [cells.c[name] for name in ("candidate", *CALIBRATION)]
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
    keys = [documents.c.candidate, documents.c.length_exponent, documents.c.gap_exponent]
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
    """Each candidate's `CALIBRATION` and loss, from held-out scores. With nothing to fit on, there is no row."""
    best = sa.func.max(scored.c.score).over(partition_by=[scored.c.candidate, scored.c.position])
    gaps = routine.stage(
        "gaps",
        sa.select(
            *pick(scored, "candidate position"),
            *named(
                own=scored.c.label == scored.c.actual,
                gap=best - scored.c.score,
                length=double(greatest(scored.c.length, 1)),
            ),
        ),
    )
    lengths, powers = (sa.literal(list(column), DOUBLES) for column in zip(*_SHAPES, strict=True))
    shapes = explode("shapes", sa.select(*named(length_exponent=lengths, gap_exponent=powers)), *CALIBRATION[1:])
    # Start where a label that loses is, on average, e^4 times less likely than the one that wins.
    typical = -sa.func.avg(_log_odds(gaps, fields_of(shapes).but(temperature=double(1))), type_=DOUBLE)
    fits = routine.stage(
        "fits",
        sa.select(gaps.c.candidate, *shapes.c, *named(temperature=typical / 4, loss=double(0)))
        .join_from(gaps, shapes, gaps.c.gap > scoring.TIE)
        .group_by(gaps.c.candidate, *shapes.c),
    )
    rounds = explode("rounds", sa.select(sa.literal(list(range(_ROUNDS)), INTEGERS).label("round")), "round")
    with routine.each("newton", sa.select(rounds)):
        stepped = routine.stage("stepped", _step(gaps, fits))
        routine.stage("fits", sa.select(stepped))
    order = [sa.func.floor(fits.c.loss * 1e9), -fits.c.gap_exponent, fits.c.length_exponent]
    place = sa.func.row_number().over(partition_by=fits.c.candidate, order_by=order)
    ranked = sa.select(fits, place.label("place")).subquery("ranked_fits")
    return sa.select(*pick(ranked, f"candidate {_FITTED} loss")).where(ranked.c.place == 1).subquery("fitted")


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
    chosen = {name: fitted.fields[name] for name in CALIBRATION}
    routine.update(model.model_id, **chosen, version=settling.next_version(model))
    routine.give(sa.select(*named(**chosen)))
