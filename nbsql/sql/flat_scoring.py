"""Scoring a staged source in one join, for engines whose routines Python runs."""

from functools import cache
from typing import Literal

import sqlalchemy as sa

from nbsql.sql import evaluation, explaining, opening, scoring, tables, weights
from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import BOOLEAN, DOUBLE, INTEGER, TEXT, Record, Relation, Select, pick
from nbsql.sql.routine import Routine, variables

type Shape = Literal["best", "top", "tally"]

OPTION_TYPES = {"top": INTEGER, "min_probability": DOUBLE}
SOURCE_TYPES = {"has_terms": BOOLEAN}
MODEL = variables("model", tables.MODELS.columns)
OPTIONS = variables("options", OPTION_TYPES)
SOURCE = variables("source", SOURCE_TYPES)


def finish(scored: Relation, shape: Shape) -> Select:
    if shape == "tally":
        source = tables.source()
        labelled = (
            sa.select(scored, source.c.label.label("actual"))
            .join_from(scored, source, source.c.position == scored.c.position)
            .where(sa.func.trim(source.c.label) != "")
        )
        return evaluation.tally(scoring.outcomes(labelled.subquery("labelled"), MODEL).subquery("outcomes"))
    rows = scoring.predictions(scored, MODEL, OPTIONS.top, OPTIONS.min_probability, "position")
    return rows if shape == "top" else rows.with_only_columns(*rows.selected_columns[:4])


def _scored(dialect: Dialect, documents: Relation, found: Relation, model: Record) -> Relation:
    positions = sa.select(documents.c.position).subquery("documents")
    counted = dialect.counts_for(found, weights.one_model(model))
    return scoring.scores(positions, found, counted, model).subquery("scored")


@cache
def query(dialect: Dialect, shape: Shape) -> Select:
    source = tables.source()
    found = dialect.occurrences(source, MODEL, SOURCE.has_terms).cte("occurrences")
    return finish(_scored(dialect, source, found, MODEL), shape)


def _start(routine: Routine) -> None:
    """The model's row, once it and the options are fit for scoring."""
    name = routine.parameter("model", TEXT)
    scoring.check_options(routine, routine.parameter("top", INTEGER), routine.parameter("min_probability", DOUBLE))
    routine.give(sa.select(*pick(opening.for_scoring(routine, name), " ".join(tables.MODELS.columns))))


def _predict_text(routine: Routine) -> None:
    name, text = routine.parameter("model", TEXT), routine.parameter("text", TEXT)
    top, min_probability = routine.parameter("top", INTEGER), routine.parameter("min_probability", DOUBLE)
    model = routine.call(_start, model=name, top=top, min_probability=min_probability)
    document = explaining.one_document(text)
    found = routine.stage("text_terms", routine.dialect.occurrences(document, model, sa.false()))
    rows = scoring.predictions(_scored(routine.dialect, document, found, model), model, top, min_probability)
    routine.give(rows.add_columns(model.label_type.label("label_type")).order_by(rows.selected_columns.rank))
