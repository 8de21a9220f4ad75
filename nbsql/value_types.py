"""Ids and labels are stored as text. These are the types that they are given back in."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Literal, NamedTuple
from uuid import UUID

ValueType = Literal["text", "smallint", "integer", "bigint", "boolean", "double precision", "numeric", "date", "uuid"]


class Spelling(NamedTuple):
    pattern: str
    """Matches the stored texts that can be given back in this type without loss."""
    parse: Callable[[str], object]


def _integer(digits: int) -> Spelling:
    return Spelling(f"^(0|-?[1-9][0-9]{{0,{digits - 1}}})$", int)


_FRACTION = "^-?(0|[1-9][0-9]{0,14})([.][0-9]{0,14}[1-9])?$"

SPELLINGS: dict[ValueType, Spelling] = {
    "text": Spelling("", str),
    "smallint": _integer(4),
    "integer": _integer(9),
    "bigint": _integer(18),
    "boolean": Spelling("^(true|false)$", "true".__eq__),
    "double precision": Spelling(_FRACTION, float),
    "numeric": Spelling(_FRACTION, Decimal),
    "date": Spelling("^[0-9]{4}-[0-9]{2}-[0-9]{2}$", date.fromisoformat),
    "uuid": Spelling("^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", UUID),
}
