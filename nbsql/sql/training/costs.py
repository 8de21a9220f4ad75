"""The setting `costs`: reading it, and checking it against a model's labels."""

from string.templatelib import Template

from nbsql.errors import SettingError
from nbsql.sql.compiler.expressions import UNTYPED, Expr, Record, Spelled, in_byte_order, listed, message
from nbsql.sql.compiler.templates import declared, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model.tables import COSTS

_GREATEST = 1e9


def parsed(routine: Routine, given: Expr) -> Record:
    """The `COSTS` of a setting that is none, or an object of objects of numbers."""
    order = t"ORDER BY {in_byte_order(t'truth')}, {in_byte_order(t'answer')}"
    arrays = [
        t"array_agg({value!s} {order}) FILTER (WHERE truth <> answer) AS {name!s}"
        for name, value in zip(COSTS, ("truth", "answer", "cost"), strict=True)
    ]
    cells = Spelled("json_cells", UNTYPED, t"nullif({given}, 'none')")
    rows = t"""
        SELECT {arrays},
            bool_or(cost NOT BETWEEN 0 AND {_GREATEST}) AS is_wrong, bool_or(truth = answer AND cost <> 0) AS for_right,
            count(*) > count(DISTINCT (truth, answer)) AS repeats
        FROM ({cells}) AS stated (truth, answer, cost)"""
    costs = routine.let("costs", query(COSTS | declared("is_wrong boolean, for_right boolean, repeats boolean"), rows))
    routine.refuse(
        SettingError,
        (costs.is_wrong, f"costs must be from 0 to {_GREATEST:g}"),
        (costs.for_right, "costs are for mistakes: a right answer costs 0"),
        (costs.repeats, "costs names the same mistake twice"),
    )
    return costs


def check_labels(routine: Routine, model: Record, labels: Template) -> None:
    stated = t"SELECT label FROM UNNEST({model.cost_truths} || {model.cost_answers}) AS stated (label)"
    lists = routine.values("costed", unknown=listed(t"{stated} EXCEPT {labels}"), known=listed(labels))
    words = message(t"costs names unknown labels: {lists.unknown}; the labels are: {lists.known}")
    routine.refuse(SettingError, (lists.unknown.is_not(None), words))
