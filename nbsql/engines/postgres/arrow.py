"""Fetched rows as Arrow, with types that stay the same from one batch to the next."""

import json
from collections.abc import Sequence
from typing import Any

import psycopg
import pyarrow as pa

_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
    "varchar": pa.string(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "interval": pa.duration("us"),
}
_BY_OID = {psycopg.postgres.types[name].oid: kind for name, kind in _TYPES.items()}
_UUID = psycopg.postgres.types["uuid"].oid


def _array(values: Sequence[Any], oid: int) -> pa.Array:
    if oid in _BY_OID:
        return pa.array(values, _BY_OID[oid])
    if oid == _UUID:
        return pa.array([value and value.bytes for value in values], pa.uuid())
    # Text holds any other value exactly, a numeric of any scale too.
    spelled = [v if v is None else json.dumps(v, default=str) if isinstance(v, dict | list) else str(v) for v in values]
    return pa.array(spelled, pa.string())


def arrow_table(rows: list[tuple[Any, ...]], columns: Sequence[psycopg.Column]) -> pa.Table:
    by_column = zip(*rows, strict=True) if rows else [()] * len(columns)
    return pa.table({c.name: _array(values, c.type_code) for c, values in zip(columns, by_column, strict=True)})
