"""Parquet, in row groups of a useful size however small the batches are."""

from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from nbsql.io.writers.cells import require_distinct_names

_ROW_GROUP_BYTES = 32 << 20


class ParquetWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: pq.ParquetWriter | None = None
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            require_distinct_names(batch.schema.names, "Parquet")
            self._writer = pq.ParquetWriter(self._file, batch.schema)
        self._pending.append(batch.cast(self._writer.schema))
        self._pending_bytes += batch.nbytes
        if self._pending_bytes >= _ROW_GROUP_BYTES:
            self._writer.write_table(pa.Table.from_batches(self._pending))
            self._pending, self._pending_bytes = [], 0

    def close(self) -> None:
        if self._writer is not None:
            with self._writer:
                if self._pending:
                    self._writer.write_table(pa.Table.from_batches(self._pending))
