"""Parquet files, read a few megabytes at a time and only in the chosen columns."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from nbsql.errors import SourceError
from nbsql.sources.chunks import BATCH_BYTES, Reader, Request
from nbsql.sources.frames import arrow_chunks

# Repeated texts are stored once, so the stored size says little of how large a batch may turn out.
_MOST_ROWS = 16_384


def read_parquet(file: IO[bytes], name: str, request: Request) -> Reader:
    try:
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(name, error) from None
    names = parquet.schema_arrow.names
    columns = request.choose(names)
    groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    row_bytes = max((group.total_byte_size // group.num_rows for group in groups if group.num_rows), default=0)
    batch_size = min(_MOST_ROWS, BATCH_BYTES // (row_bytes + 1) + 1)

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            yield from parquet.iter_batches(batch_size, columns=[names[i] for i in columns.used], use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(name, error) from None

    return Reader(names, columns, arrow_chunks(batches(), {index: names[index] for index in columns.used}))


def _unreadable(name: str, error: Exception) -> SourceError:
    return SourceError(f"{name} cannot be read as Parquet: {' '.join(str(error).split())}")
