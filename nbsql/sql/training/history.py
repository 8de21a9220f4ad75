"""What changed a model, and when. Each write adds a row: the versions of one that was updated would pile up."""

import sqlalchemy as sa

from nbsql.sql.compiler import steps
from nbsql.sql.compiler.expressions import BIGINT, TEXT, Expr, Spelled, column, either, null
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import lookup
from nbsql.sql.model.tables import HISTORY, MODELS
from nbsql.sql.model.views import summed_history

_DAY = 86_400_000
_ENTRIES_A_FOLD = 100


def erase(routine: Routine, name: Expr, since: Expr | int = 0) -> None:
    """The entries after the version `since`: a verb that runs others puts its own in place of theirs."""
    routine.add(steps.Delete(HISTORY, t"{lookup.is_named(name)} AND version > {since}", whole=False))


def _record(routine: Routine) -> None:
    """Note in a model's history that it has just changed. A day's small writes count as one run."""
    name, verb = routine.parameter("model", TEXT), routine.parameter("verb", TEXT)
    counts = routine.parameters("added bigint, replaced bigint, removed bigint", 0)
    is_small = sa.or_(verb == "follow", counts.added + counts.replaced + counts.removed == 1)
    own, entry = lookup.is_named(name), null(BIGINT)
    if routine.dialect.has_history_table:
        rows = t"SELECT coalesce(max(entry), 0) + 1 AS entry FROM {HISTORY} WHERE {own}"
        entry = routine.let("next", query("entry bigint", rows)).entry
    values = {"entry": entry, "role": Spelled("role", TEXT), "verb": verb, "writes": 1, **counts.fields}
    version = column("version", BIGINT)
    values["run"] = either(is_small, version - version % _DAY, -version)
    listed = [t"{values[each]} AS {each!s}" if each in values else t"{each!s}" for each in HISTORY.columns]
    routine.insert(HISTORY, query(HISTORY.columns, t"SELECT {listed} FROM {MODELS} WHERE {own}"))
    if routine.dialect.has_history_table:
        with routine.when(entry % _ENTRIES_A_FOLD == 0):
            # The table is then as short as the view. The last fold's own entry is among these, so the sums carry on.
            recent = t"{own} AND run >= 0 AND entry >= {entry} - {_ENTRIES_A_FOLD}"
            folded = query(", ".join([*HISTORY.columns, "gone"]), summed_history(recent))
            routine.add(steps.Merge(HISTORY, folded, t"stored.{own}"))
