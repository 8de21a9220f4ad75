"""Ids and labels come back in the type that they first came in, whenever every one of them fits it.

While one does not, the model's `id_type` or `label_type` holds ``text,`` before that type.
"""

import sqlalchemy as sa

from nbsql.sql.elements import TEXT, Expr, Record, Relation, matches, sentence
from nbsql.sql.routine import Routine
from nbsql.sql.tables import DOCUMENTS, LABELS, rows_of
from nbsql.value_types import SPELLINGS

_SET_ASIDE = "text,"


def in_force(stored: Expr) -> Expr:
    return sa.func.split_part(stored, ",", 1, type_=TEXT)


def update(routine: Routine, model: Record, given: Record, changes: Relation, leaving: Relation) -> None:
    """After a write that kept some of the model's documents."""
    remaining = {
        "id": rows_of(DOCUMENTS, model.model_id).c.document_id,
        "label": rows_of(LABELS, model.model_id).c.label,
    }
    for role, values in remaining.items():
        column = f"{role}_type"
        stored = model.fields[column]
        first = sa.func.replace(stored, _SET_ASIDE, "", type_=TEXT)
        with routine.when(stored.not_in(["text", given.fields[column]])):
            patterns = sa.case({name: spelling.pattern for name, spelling in SPELLINGS.items()}, value=first)
            pattern = routine.values("fitting", pattern=patterns).pattern
            misfit = sa.exists().where(changes.c.label.is_not(None), ~matches(changes.c[role], pattern))
            with routine.when(stored == first), routine.when(misfit):
                routine.update(model.model_id, **{column: sentence(_SET_ASIDE, stored)})
            with routine.otherwise():
                # Reading every id is worth it only when one that did not fit has gone.
                may_fit = sa.exists().where(~matches(leaving.c.id, pattern)) if role == "id" else sa.true()
                with routine.when(sa.and_(may_fit, ~sa.exists().where(~matches(values, pattern)))):
                    routine.update(model.model_id, **{column: first})
