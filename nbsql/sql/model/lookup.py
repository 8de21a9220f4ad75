"""Finding a model by name, to read it or to write to it."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.errors import ModelError
from nbsql.sql.compiler.expressions import BOOLEAN, TEXT, Expr, Record, Spelled, Sql, listed, message
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model.tables import MODELS, type_in_force
from nbsql.sql.model.tokeniser import TOKENIZER_VERSION


def is_named(name: Expr) -> Template:
    return t"model = {Spelled('plain_name', TEXT, name)}"


def stored(routine: Routine, name: Expr, variable: str = "model") -> Record:
    """The model's row just as it is stored. If there is none, every field is NULL."""
    return routine.let(variable, query(MODELS.columns, t"SELECT * FROM {MODELS} WHERE {is_named(name)}"))


def settings_when_read(name: Expr | str) -> tuple[Template, Record]:
    """The step `settings`, and its fields, for SQL that is stored or printed and so has no variables."""
    fields = {field: Sql(t"(SELECT {field!s} FROM settings)", kind) for field, kind in MODELS.columns.items()}
    return t"settings AS (SELECT * FROM {MODELS} WHERE model = {name})", Record(fields)


def missing(name: Expr) -> Expr:
    there_are = sa.func.coalesce(
        message(t"the models are: {listed(t'SELECT model FROM {MODELS}')}"), "none has been trained yet"
    )
    return message(t'there is no model "{sa.func.coalesce(name, "NULL")}"; {there_are}')


def empty(name: Expr) -> Expr:
    others = message(t"; models with documents: {listed(t'SELECT model FROM {MODELS} WHERE documents > 0')}")
    return message(t'model "{name}" is empty: train it first{sa.func.coalesce(others, "")}')


def _model(routine: Routine) -> None:
    """A model's row. For scoring, the model must have documents and be current."""
    name, for_scoring = routine.parameter("model", TEXT), routine.parameter("for_scoring", BOOLEAN)
    model = stored(routine, name)
    is_outdated = model.tokenizer_version != TOKENIZER_VERSION
    # The test comes first, so that an engine whose steps Python runs need not plan the messages every time.
    with routine.when(sa.or_(model.model_id.is_(None), model.documents == 0, is_outdated)):
        routine.refuse(
            ModelError,
            (model.model_id.is_(None), missing(name)),
            (sa.and_(for_scoring, model.documents == 0), empty(name)),
            (for_scoring, message(t'model "{name}" was trained by another tokeniser: sync it with its texts')),
        )
    routine.dialect.check_readable(routine, model, for_scoring)
    routine.give_values(
        **model.but(id_type=type_in_force(model.id_type), label_type=type_in_force(model.label_type)).fields
    )


def for_scoring(routine: Routine, name: Expr) -> Record:
    return routine.call(_model, model=name, for_scoring=True)


def existing(routine: Routine, name: Expr) -> Record:
    return routine.call(_model, model=name, for_scoring=False)
