"""Choose a writer, and see that a file appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal, Protocol
from uuid import uuid4

lazy import pyarrow as pa

from nbsql.compressions import Compression, split_compression
from nbsql.errors import OutputError
lazy from nbsql.outputs.delimited import DelimitedWriter
lazy from nbsql.outputs.json_objects import JsonWriter
lazy from nbsql.outputs.parquet import ParquetWriter
lazy from nbsql.outputs.workbook import WorkbookWriter

_EXTENSIONS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_COMPRESSED_ALREADY = (".xlsx", ".parquet")


class Writer(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> None: ...

    def abandon(self) -> None: ...


class Write:
    """Takes a record batch or a table. Call it, or its `write` method."""

    def __init__(self, writer: Writer, destination: str) -> None:
        self._writer = writer
        self._destination = destination

    def write(self, results: pa.RecordBatch | pa.Table) -> None:
        parts = results.to_batches() if isinstance(results, pa.Table) else [results]
        with _reporting(self._destination):
            for part in parts or [pa.RecordBatch.from_pylist([], results.schema)]:
                self._writer.write(part)

    __call__ = write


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
    if format not in ("csv", "json", "jsonl"):
        raise OutputError(f"The format is csv, json or jsonl; not {format!r}.")
    writer = DelimitedWriter(stream, ",") if format == "csv" else JsonWriter(stream, as_array=format == "json")
    yield Write(writer, "the results")
    with _reporting("the results"):
        writer.finish()
        stream.flush()


@contextmanager
def _file_output(name: str, extension: str, compression: Compression | None) -> Iterator[Write]:
    # Resolved, so that a link goes on pointing at the results.
    target = Path(os.path.realpath(os.path.expanduser(name)))
    if target.exists() and not target.is_file():
        raise OutputError(f"Cannot write {name}: it is not a regular file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise OutputError(f"Cannot write {name}: it is read-only.")
    temporary = target.with_name(f".nbsql-{uuid4().hex}.tmp")
    files, writer = ExitStack(), None
    try:
        with _reporting(name):
            file: Any = files.enter_context(temporary.open("xb"))
            if target.exists():
                shutil.copymode(target, temporary)
            if compression:
                file = files.enter_context(compression.open(file, "wb"))
            writer = _file_writer(file, extension)
        yield Write(writer, name)
        with _reporting(name):
            writer.finish()
            files.close()
            temporary.replace(target)
    except BaseException:
        # The first failure is the one to report.
        with suppress(OSError), files:
            if writer is not None:
                writer.abandon()
        with suppress(OSError):
            temporary.unlink()
        raise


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
        # The reader has had enough, as `head` does; the command line ends quietly on this.
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {destination}: {error.strerror or error}.") from None
