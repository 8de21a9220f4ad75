"""Several labels for a document.

They are stored as one label: the set, in code-point order with `SEPARATOR` between. So a write knows nothing of them,
and a document's occurrences are stored once. The views take each set apart, and add its counts to each member's.
"""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Spelled,
    column,
    expression,
    formula,
)
from nbsql.sql.compiler.templates import Unnested
from nbsql.value_types import LABEL_SEPARATOR as SEPARATOR

NEEDS_SETTING = "several labels, which needs the setting multi_label (--multi-label)"


@formula(TEXT, TEXT, result=BOOLEAN)
def has_label(labels: Expr, label: Expr) -> Template:
    """Whether a label is a member of a set."""
    return t"strpos({SEPARATOR} || {labels} || {SEPARATOR}, {SEPARATOR} || {label} || {SEPARATOR}) > 0"


IS_RIGHT = has_label(column("actual"), column("predicted"))
"""Of an outcome."""


def are_several(labels: Any) -> Expr:
    return sa.func.strpos(labels, SEPARATOR) > 0


def first(labels: Any) -> Expr:
    return sa.func.split_part(expression(labels), SEPARATOR, 1, type_=TEXT)


def each_member(rows: Any, labels: str, carried: str) -> Unnested:
    """A FROM item: these rows, once for each member of their column `labels`."""
    split = Spelled("split", TEXTS, t"{labels!s}", SEPARATOR)
    return Unnested(t"SELECT {carried!s}, {split} AS {labels!s} FROM {rows}", carried, labels)


def members(sets: Any, model: str, carried: str) -> Template:
    """From rows with `label_id` and `label`: each `set_id` with each member, and its `share`, 1 over their number.

    A sum over labels of counts times shares counts each document once.
    """
    return t"""
        SELECT {model!s}, label_id AS set_id, label, {carried!s},
            CAST(dense_rank() OVER (PARTITION BY {model!s} ORDER BY label) AS {INTEGER}) AS member_id,
            1 / CAST(count(*) OVER (PARTITION BY {model!s}, label_id) AS {DOUBLE}) AS share
        FROM {each_member(sets, "label", f"{model}, label_id, {carried}")} AS members"""
