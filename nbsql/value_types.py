"""Ids and labels are stored as text. These are the types that they are given back in."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any, Literal, NamedTuple
from uuid import UUID

type ValueType = Literal[
    "text", "smallint", "integer", "bigint", "boolean", "double precision", "numeric", "date", "uuid"
]


LABEL_SEPARATOR = "\x1f"
"""Between the labels of a document that has several, which are stored as one text."""


class Spelling(NamedTuple):
    pattern: str
    """Matches the stored texts that can be given back in this type without loss."""
    parse: Callable[[str], object]


def _integer(bits: int) -> Spelling:
    """Up to the type's limit, rounded down to one significant digit."""
    first, *rest = map(int, str(2 ** (bits - 1)))
    return Spelling(f"^(0|-?[1-9][0-9]{{0,{len(rest) - 1}}}|-?[1-{first - 1}][0-9]{{{len(rest)}}})$", int)


_FRACTION = "^-?(0|[1-9][0-9]{0,14})([.][0-9]{0,14}[1-9])?$"

SPELLINGS: dict[ValueType, Spelling] = {
    "text": Spelling("", str),
    "smallint": _integer(16),
    "integer": _integer(32),
    "bigint": _integer(64),
    "boolean": Spelling("^(true|false)$", "true".__eq__),
    "double precision": Spelling(_FRACTION, float),
    "numeric": Spelling(_FRACTION, Decimal),
    "date": Spelling("^[0-9]{4}-[0-9]{2}-[0-9]{2}$", date.fromisoformat),
    "uuid": Spelling("^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", UUID),
}


def sql_type(value_type: ValueType) -> str:
    """A bare numeric would lose decimals on DuckDB."""
    return {"numeric": "DECIMAL(38, 15)", "text": "VARCHAR"}.get(value_type, value_type)


def parsed(text: str | None, value_type: ValueType) -> object:
    """A stored text in its type. One that is not of that type, such as a label that only a test set has, stays text."""
    if text is None or value_type == "text":
        return text
    try:
        fits = value_type != "boolean" or re.match(SPELLINGS[value_type].pattern, text)
        return SPELLINGS[value_type].parse(text) if fits else text
    except ValueError, ArithmeticError:
        return text


def python_values(column: Any) -> list[Any]:
    """Of an Arrow array. Python has no type for nanoseconds, so a time that has some comes as text."""

    def exact(value: Any) -> Any:
        try:
            return value.as_py()
        except ValueError:
            return value.cast("string").as_py().replace(" ", "T")

    is_fine = getattr(column.type, "unit", None) == "ns"
    return [exact(value) for value in column] if is_fine else column.to_pylist()


def python_rows(table: Any) -> list[dict[str, Any]]:
    return [
        dict(zip(table.column_names, row, strict=True)) for row in zip(*map(python_values, table.columns), strict=True)
    ]
