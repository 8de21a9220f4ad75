"""Parquet files, read a few megabytes at a time and only in the chosen columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import BATCH_BYTES, Reader, Request, Values
from nbsql.io.readers.frames import chunked
from nbsql.io.readers.nested import nested_reader

# Parquet stores a repeated text once, so a batch can be far larger in memory than in the file.
_MOST_ROWS = 16_384
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(file: IO[bytes], name: str, request: Request) -> Reader:
    with _reporting(name):
        parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    stored = parquet.schema_arrow.names
    # A partitioned data set keeps some columns only in the names of its folders, as in label=spam/part-0.parquet.
    pairs = (folder.split("=", 1) for folder in Path(name).parent.parts if "=" in folder)
    constants = {key: None if value == _HIVE_NULL else unquote(value) for key, value in pairs if key not in stored}
    names = [*stored, *constants]
    groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    row_bytes = max((group.total_byte_size // group.num_rows for group in groups if group.num_rows), default=0)
    batch_size = min(_MOST_ROWS, BATCH_BYTES // (row_bytes + 1) + 1)

    def parts(used: list[int]) -> Iterator[dict[int, Values]]:
        wanted = [stored[index] for index in used if index < len(stored)]
        with _reporting(name):
            for batch in parquet.iter_batches(batch_size, columns=wanted, use_threads=False):
                yield {i: batch[names[i]] if i < len(stored) else [constants[names[i]]] * len(batch) for i in used}

    return nested_reader(names, request, lambda columns: chunked(parts(columns.used)))


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{name} cannot be read as Parquet: {' '.join(str(error).split())}") from None
