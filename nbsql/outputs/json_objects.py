"""An object for each row: as JSON Lines, or in one array."""

import json
import math
from typing import IO, Any

import pyarrow as pa

from nbsql.errors import OutputError
from nbsql.outputs.cells import cell_text

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=cell_text)


class JsonWriter:
    def __init__(self, file: IO[bytes], *, as_array: bool) -> None:
        self._file = file
        self._as_array = as_array
        self._has_rows = False

    def write(self, batch: pa.RecordBatch) -> None:
        require_distinct_names(batch, "JSON")
        objects = [_encode(row) for row in batch.to_pylist()]
        if not objects:
            return
        if self._as_array:
            self._file.write(((",\n" if self._has_rows else "[\n") + ",\n".join(objects)).encode())
        else:
            self._file.write(("\n".join(objects) + "\n").encode())
        self._has_rows = True

    def finish(self) -> None:
        if self._as_array:
            self._file.write(b"\n]\n" if self._has_rows else b"[]\n")

    def abandon(self) -> None:
        pass


def require_distinct_names(batch: pa.RecordBatch, file_format: str) -> None:
    names = batch.schema.names
    for name in names:
        if names.count(name) > 1:
            raise OutputError(f"Two columns are named {name!r}, which {file_format} cannot hold.")


def _encode(row: dict[str, Any]) -> str:
    try:
        return _ENCODER.encode(row)
    except ValueError:
        return _ENCODER.encode(_with_finite_numbers(row))


def _with_finite_numbers(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as strings."""
    if isinstance(value, dict):
        return {key: _with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_finite_numbers(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
