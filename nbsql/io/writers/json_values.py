"""Any value as valid JSON, and an object for each row: as JSON Lines, or in one array."""

import json
import math
from typing import IO, Any

lazy import pyarrow as pa

from nbsql.io.writers.cells import cell_text, require_distinct_names
from nbsql.value_types import python_rows

_ENCODERS = {
    indent: json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=cell_text, indent=indent)
    for indent in (None, 2)
}


class JsonWriter:
    def __init__(self, file: IO[bytes], *, as_array: bool) -> None:
        self._file = file
        self._as_array = as_array
        self._has_rows = False

    def write(self, batch: pa.RecordBatch) -> None:
        require_distinct_names(batch.schema.names, "JSON")
        objects = [as_json(row) for row in python_rows(batch)]
        if not objects:
            return
        if self._as_array:
            self._file.write(((",\n" if self._has_rows else "[\n") + ",\n".join(objects)).encode())
        else:
            self._file.write(("\n".join(objects) + "\n").encode())
        self._has_rows = True

    def close(self) -> None:
        if self._as_array:
            self._file.write(b"\n]\n" if self._has_rows else b"[]\n")


def as_json(value: Any, *, indented: bool = False) -> str:
    encoder = _ENCODERS[2 if indented else None]
    try:
        return encoder.encode(value)
    except ValueError:
        return encoder.encode(_with_finite_numbers(value))


def _with_finite_numbers(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as strings."""
    if isinstance(value, dict):
        return {key: _with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_finite_numbers(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
