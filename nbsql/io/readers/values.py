"""Ids and labels to the text in which they are stored, and back."""

import json
import sys
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

lazy import pyarrow as pa

from nbsql.value_types import SPELLINGS, ValueType, python_values


def is_list(value: Any) -> bool:
    """pandas holds a column of lists as NumPy arrays."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def as_list(column: Any) -> list[Any]:
    return column if isinstance(column, list) else python_values(column)


def plain(value: Any) -> Any:
    """The built-in value behind a NumPy scalar or an enum; None for every spelling of a missing value."""
    if isinstance(value, Enum):
        value = value.value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        value = value.item()
    return None if isinstance(value, float | Decimal) and value != value else value


def spell(value: Any) -> tuple[str, ValueType]:
    """The stored text and the type of a plain value. Raises TypeError for one that is not a scalar."""
    if isinstance(value, str):
        return value, "text"
    if isinstance(value, bool):
        return ("true" if value else "false"), "boolean"
    if isinstance(value, int):
        return str(value), ("bigint" if -(2**63) <= value < 2**63 else "text")
    if isinstance(value, float):
        return (str(int(value)) if value.is_integer() else repr(value)), "double precision"
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return (digits.rstrip("0").rstrip(".") if "." in digits else digits), "numeric"
    if isinstance(value, datetime | time | timedelta):
        return str(value), "text"
    if isinstance(value, date):
        return value.isoformat(), "date"
    if isinstance(value, UUID):
        return str(value), "uuid"
    raise TypeError(type(value).__name__)


_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def as_object(fields: Iterable[tuple[str, str | None]]) -> str:
    """A document of a model with features, spelled as the engines spell it, so that its digest is the same."""
    return _COMPACT.encode({name: value or "" for name, value in fields})


def typed(stored: pa.Array | pa.ChunkedArray | Iterable[str | None], value_type: ValueType) -> pa.Array:
    """Give stored ids or labels back in the type that they went in as."""
    if isinstance(stored, pa.ChunkedArray):
        stored = stored.combine_chunks()
    strings = stored if isinstance(stored, pa.Array) else pa.array(stored, pa.string())
    if value_type in ("numeric", "uuid"):
        parse = SPELLINGS[value_type].parse
        values: list[Any] = [None if text is None else parse(text) for text in strings.to_pylist()]
        if value_type == "uuid":
            return pa.array([value and value.bytes for value in values], pa.uuid())
        # A fixed scale, so that every batch of one result has the same type.
        return pa.array(values, pa.decimal128(38, 15))
    arrow_types = {
        "text": pa.string(),
        "smallint": pa.int16(),
        "integer": pa.int32(),
        "bigint": pa.int64(),
        "boolean": pa.bool_(),
        "double precision": pa.float64(),
        "date": pa.date32(),
    }
    return strings if strings.type == arrow_types[value_type] else strings.cast(arrow_types[value_type])
