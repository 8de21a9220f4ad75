"""Tuning: search the settings, apply the best, and calibrate."""

import sqlalchemy as sa

from nbsql.errors import SettingError
from nbsql.settings import METRICS
from nbsql.sql import (
    calibration,
    configuring,
    opening,
    tables,
    training,
)
from nbsql.sql.elements import (
    INTEGER,
    TEXT,
    Record,
    either,
    pick,
    sentence,
)
from nbsql.sql.routine import Routine
from nbsql.sql.searching import TRIED, best_first, search


def _tune(routine: Routine) -> None:
    """Search, apply the best and calibrate. Gives the leaderboard.

    `ids` is given when the texts that were just trained are still staged, and the settings are those to hold fixed.
    """
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT)
    written = {p: routine.parameter(p, TEXT, None) for p in ("ids", "id_type", "label_type")}
    fixed = Record(configuring.setting_parameters(routine))
    unknown = sentence(f"metric must be one of {', '.join(METRICS)}, not ", sa.func.coalesce(metric, "NULL"))
    routine.refuse(SettingError, (sa.func.coalesce(metric, "").not_in(METRICS), unknown))
    model = opening.for_scoring(routine, name)
    text = routine.values("text", whole=False)
    with routine.when(written["ids"].is_not(None)):
        source = tables.source()
        trained = sa.and_(sa.func.trim(source.c.label) != "", sa.func.coalesce(source.c.weight, 1) > 0)
        documents = either(written["ids"] == "none", sa.func.count(), sa.func.count(source.c.id.distinct()))
        routine.let("text", sa.select((documents == model.documents).label("whole")).where(trained))
    board = search(routine, model, fixed, metric, text.whole)
    last_round = sa.func.max(board.c.documents).over(partition_by=[board.c.text_place, board.c.candidate])
    rounds = sa.select(board, last_round.label("last_round")).subquery("rounds")
    rank = sa.cast(sa.func.row_number().over(order_by=best_first(rounds, metric)), INTEGER).label("rank")
    leaderboard = routine.stage(
        "leaderboard",
        sa.select(rank, *pick(rounds, f"{TRIED} accuracy macro_f1 log_loss documents")).where(
            rounds.c.documents == rounds.c.last_round
        ),
    )
    winner = routine.let("winner", sa.select(*pick(leaderboard, TRIED)).where(leaderboard.c.rank == 1))
    best = winner.but(priors=sa.func.nullif(winner.priors, "explicit")).fields
    with routine.when(sa.and_(winner.ngrams == model.ngrams, winner.char_ngrams == model.char_ngrams)):
        routine.call(configuring.configure, model=name, **best)
    with routine.otherwise():
        routine.call(training._write, model=name, verb="train", **written, **best)
    routine.call(calibration.calibrate, model=name)
    routine.give(sa.select(leaderboard).order_by(leaderboard.c.rank))


def tune(routine: Routine) -> None:
    """Search the settings by leave-one-out, apply the best and calibrate. Gives the leaderboard."""
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT, "accuracy")
    leaderboard = routine.rows_of(_tune, model=name, metric=metric)
    routine.give(sa.select(leaderboard).order_by(leaderboard.c.rank))
