"""An object for each row: as JSON Lines, or in one array."""

from typing import IO

import pyarrow as pa

from nbsql.errors import OutputError
from nbsql.outputs.json_values import as_json
from nbsql.value_types import python_rows


class JsonWriter:
    def __init__(self, file: IO[bytes], *, as_array: bool) -> None:
        self._file = file
        self._as_array = as_array
        self._has_rows = False

    def write(self, batch: pa.RecordBatch) -> None:
        require_distinct_names(batch, "JSON")
        objects = [as_json(row) for row in python_rows(batch)]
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
