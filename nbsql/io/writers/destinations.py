"""Choose the writer for a file or a pipe."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import IO, Any, Literal

lazy import pyarrow as pa

from nbsql.errors import OutputError
from nbsql.io.atomic import replacing, writing
from nbsql.io.compressions import Compression, split_compression
from nbsql.io.writers.json_values import JsonWriter
lazy from nbsql.io.writers.delimited import DelimitedWriter
lazy from nbsql.io.writers.parquet import ParquetWriter
lazy from nbsql.io.writers.workbook import WorkbookWriter

_EXTENSIONS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_COMPRESSED_ALREADY = (".xlsx", ".parquet")


type Write = Callable[[pa.RecordBatch | pa.Table], None]
type Writer = DelimitedWriter | JsonWriter | ParquetWriter | WorkbookWriter


def open_output(path: str | os.PathLike[str]) -> AbstractContextManager[Write]:
    """Write a file in the format of its extension. If anything fails, an existing file stays as it was."""
    name, compression = split_compression(os.fspath(path))
    extension = next((known for known in _EXTENSIONS if name.endswith(known)), None)
    if extension is None or (compression and extension in _COMPRESSED_ALREADY):
        raise OutputError(f"Cannot tell the format of {os.fspath(path)!r}. End its name in {', '.join(_EXTENSIONS)}.")
    return _file_output(os.fspath(path), extension, compression)


@contextmanager
def stream_output(stream: IO[bytes], format: Literal["csv", "json", "jsonl"]) -> Iterator[Write]:
    """Write exact values to a pipe, which is flushed and left open. ``json`` is one array of objects."""
    writer = DelimitedWriter(stream, ",") if format == "csv" else JsonWriter(stream, as_array=format == "json")
    yield partial(_write, writer, "the results")
    with writing("the results"):
        writer.close()
        stream.flush()


@contextmanager
def _file_output(name: str, extension: str, compression: Compression | None) -> Iterator[Write]:
    files = ExitStack()
    with replacing(name) as temporary:
        try:
            with writing(name):
                file: Any = files.enter_context(temporary.open("wb"))
                if compression:
                    file = files.enter_context(compression.open(file, "wb"))
                writer = files.enter_context(closing(_file_writer(file, extension)))
            yield partial(_write, writer, name)
            with writing(name):
                files.close()
        finally:
            # A failure while cleaning up must not hide the first one.
            with suppress(Exception):
                files.close()


def _write(writer: Writer, destination: str, results: pa.RecordBatch | pa.Table) -> None:
    batches = results.to_batches() if isinstance(results, pa.Table) else [results]
    with writing(destination):
        for batch in batches or [pa.RecordBatch.from_pylist([], results.schema)]:
            writer.write(batch)


def _file_writer(file: IO[bytes], extension: str) -> Writer:
    if extension == ".xlsx":
        return WorkbookWriter(file)
    if extension == ".parquet":
        return ParquetWriter(file)
    if extension in (".json", ".jsonl"):
        return JsonWriter(file, as_array=extension == ".json")
    return DelimitedWriter(file, "\t" if extension == ".tsv" else ",", for_spreadsheets=True)
