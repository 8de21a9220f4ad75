"""Choose a writer, and see that a file appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal
from uuid import uuid4

lazy import pyarrow as pa

from nbsql.errors import OutputError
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
    with _reporting("the results"):
        writer.close()
        stream.flush()


@contextmanager
def _file_output(name: str, extension: str, compression: Compression | None) -> Iterator[Write]:
    # If the name is a link, replace the file that it points to, and not the link.
    target = Path(os.path.realpath(os.path.expanduser(name)))
    if target.exists() and not target.is_file():
        raise OutputError(f"Cannot write {name}: it is not a regular file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise OutputError(f"Cannot write {name}: it is read-only.")
    temporary = target.with_name(f".nbsql-{uuid4().hex}.tmp")
    files = ExitStack()
    try:
        with _reporting(name):
            file: Any = files.enter_context(temporary.open("xb"))
            if target.exists():
                shutil.copymode(target, temporary)
            if compression:
                file = files.enter_context(compression.open(file, "wb"))
            writer = files.enter_context(closing(_file_writer(file, extension)))
        yield partial(_write, writer, name)
        with _reporting(name):
            files.close()
            temporary.replace(target)
    except BaseException:
        # A failure while cleaning up must not hide the first one.
        with suppress(Exception):
            files.close()
        with suppress(OSError):
            temporary.unlink()
        raise


def _write(writer: Writer, destination: str, results: pa.RecordBatch | pa.Table) -> None:
    batches = results.to_batches() if isinstance(results, pa.Table) else [results]
    with _reporting(destination):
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


@contextmanager
def _reporting(destination: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # The reading program, such as `head`, closed the pipe. The command line then ends quietly.
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {destination}: {error.strerror or error}.") from None
