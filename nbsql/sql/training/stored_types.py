"""Ids and labels come back in the type that they first came in, whenever every one of them fits it.

While one does not, the model's `id_type` or `label_type` holds ``text,`` before that type.
"""

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import TEXT, Record, exists, matches, message
from nbsql.sql.compiler.templates import Lines, Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model.tables import DOCUMENTS, LABELS, MODELS
from nbsql.value_types import SPELLINGS

_SET_ASIDE = "text,"


def _first_type(routine: Routine) -> None:
    """The type that values first came in, and the pattern of the texts that fit it."""
    name = sa.func.replace(routine.parameter("stored", TEXT), _SET_ASIDE, "")
    patterns = Lines([t"WHEN {kind} THEN {spelling.pattern}" for kind, spelling in SPELLINGS.items()], "")
    rows = t"""
        SELECT {name} AS name, CASE {name}
            {patterns}
        END AS pattern"""
    routine.give(query("name text, pattern text", rows))


def update(routine: Routine, model: Record, given: Record, changes: Staged, leaving: Staged) -> None:
    """After a write that kept some of the model's documents."""
    for role, table, stored_as in (("id", DOCUMENTS, t"document_id"), ("label", LABELS, t"label")):
        field = f"{role}_type"
        stored = model.fields[field]
        with routine.when(stored.not_in(["text", given.fields[field]])):
            first = routine.call(_first_type, stored=stored)
            with routine.when(stored == first.name):
                misfits = (
                    t"SELECT 1 FROM {changes} WHERE label IS NOT NULL AND NOT {matches(t'{role!s}', first.pattern)}"
                )
                with routine.when(exists(misfits)):
                    routine.update(MODELS, model.model_id, **{field: message(t"{_SET_ASIDE}{stored}")})
            with routine.otherwise():
                # Reading every id is worth it only when one that did not fit has gone.
                gone = exists(t"SELECT 1 FROM {leaving} WHERE NOT {matches(t'id', first.pattern)}")
                fits = matches(stored_as, first.pattern)
                left = t"SELECT 1 FROM {table} WHERE model_id = {model.model_id} AND NOT {fits}"
                with routine.when(sa.and_(gone if role == "id" else sa.true(), ~exists(left))):
                    routine.update(MODELS, model.model_id, **{field: first.name})
