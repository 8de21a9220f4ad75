"""Finding a model by name, to read it or to write to it."""

import sqlalchemy as sa

from nbsql.errors import ModelError
from nbsql.sql import stored_types
from nbsql.sql.elements import BOOLEAN, TEXT, Expr, Record, Select, listed, pick, scalar, sentence
from nbsql.sql.routine import Routine
from nbsql.sql.tables import MODELS
from nbsql.sql.terms import TOKENIZER_VERSION


def model_named(name: Expr) -> Select:
    models = MODELS()
    return sa.select(models).where(models.c.model == name)


def settings_when_read(name: Expr) -> Record:
    """For SQL that is stored or printed, and so has no variables."""
    return Record({column.name: scalar(sa.select(column)) for column in model_named(name).cte("settings").c})


def missing(name: Expr) -> Expr:
    there_are = sentence("the models are: ", listed(sa.select(MODELS().c.model)))
    name = sa.func.coalesce(name, "NULL")
    return sentence('there is no model "', name, '"; ', sa.func.coalesce(there_are, "none has been trained yet"))


def empty(name: Expr) -> Expr:
    models = MODELS()
    others = sentence("; models with documents: ", listed(sa.select(models.c.model).where(models.c.documents > 0)))
    return sentence('model "', name, '" is empty: train it first', sa.func.coalesce(others, ""))


def _open(routine: Routine) -> None:
    """A model's row. For scoring, the model must have documents and be current."""
    name = routine.parameter("model", TEXT)
    for_scoring = routine.parameter("for_scoring", BOOLEAN)
    found = model_named(name).subquery("found")
    unusual = sa.or_(found.c.documents == 0, found.c.tokenizer_version != TOKENIZER_VERSION)
    model = routine.let("model", sa.select(found, (~unusual).label("usable")))
    with routine.when(model.usable):
        pass
    with routine.otherwise():
        routine.refuse(
            ModelError,
            (model.model_id.is_(None), missing(name)),
            (sa.and_(for_scoring, model.documents == 0), empty(name)),
            (for_scoring, sentence('model "', name, '" was trained by another tokeniser: sync it with its texts')),
        )
    routine.dialect.check_readable(routine, model.but(for_scoring=for_scoring))
    types = {name: stored_types.in_force(model.fields[name]) for name in ("id_type", "label_type")}
    routine.give(sa.select(*pick(model.but(**types), " ".join(MODELS.columns))))


def for_scoring(routine: Routine, name: Expr) -> Record:
    return routine.call(_open, model=name, for_scoring=True)


def existing(routine: Routine, name: Expr) -> Record:
    return routine.call(_open, model=name, for_scoring=False)
