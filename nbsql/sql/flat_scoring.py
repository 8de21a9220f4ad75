"""Scoring a staged source in one join, for engines whose routines Python runs."""

from functools import cache
from typing import Literal

import sqlalchemy as sa

from nbsql.sql import evaluation, explaining, opening, scoring, tables, weights
from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import BOOLEAN, DOUBLE, INTEGER, TEXT, Relation, Select, pick
from nbsql.sql.routine import Routine, variables

Shape = Literal["best", "top", "tally"]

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


@cache
def query(dialect: Dialect, shape: Shape) -> Select:
    source = tables.source()
    found = dialect.occurrences(source, MODEL, SOURCE.has_terms).cte("occurrences")
    documents = sa.select(source.c.position).subquery("documents")
    return finish(
        scoring.scores(documents, found, dialect.counts_for(found, weights.one_model(MODEL)), MODEL).subquery("scored"),
        shape,
    )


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
    only = sa.select(document.c.position).subquery("documents")
    scored = scoring.scores(only, found, routine.dialect.counts_for(found, weights.one_model(model)), model).subquery(
        "scored"
    )
    rows = scoring.predictions(scored, model, top, min_probability)
    routine.give(rows.add_columns(model.label_type.label("label_type")).order_by(rows.selected_columns.rank))
