"""The one way in: any source that is not already in the database, as `Rows`."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

lazy import pyarrow as pa

from nbsql.errors import SettingError, SourceError
from nbsql.io.readers.chunks import Request
from nbsql.io.readers.files import read_file
from nbsql.io.readers.frames import is_frame, read_frame
from nbsql.io.readers.paths import file_name, find_files, is_file, looks_like_data_file
from nbsql.io.readers.records import read_iterable
from nbsql.io.readers.rows import Batches, Rows
lazy from nbsql.io.readers.batches import BatchBuilder, Parallel

_MOST_FILE_NOTES = 10


def read_rows(
    source: Any,
    *,
    labelled: bool,
    labels: Iterable[Any] | None = None,
    ids: Iterable[Any] | None = None,
    weights: Iterable[Any] | None = None,
    progress: Callable[[int], object] | None = None,
    **options: Any,
) -> Rows:
    """Open one or several paths, a binary file, a frame or an iterable. `options` are the fields of `Request`.

    The first batch is read at once, so that a wrong column fails early and the id and label types are known.
    A later batch with values of another type changes that type to text. An empty source has no batches.
    """
    if labels is not None and not labelled:
        raise SettingError("labels= does not apply here: these documents are read without labels.")
    given = {role: each for role, each in (("label", labels), ("id", ids), ("weight", weights)) if each is not None}
    for role in given:
        if options.get(role) is not None and options[role] is not False:
            raise SettingError(f"Give either {role}s= or {role}=, not both.")
    parallels = {role: Parallel(role, values) for role, values in given.items()}
    if ids is not None:
        options["id"] = False
    request = Request(labelled and labels is None, **options)
    rows = Rows(iter(()), notes=request.notes)

    def stream() -> Iterator[pa.RecordBatch]:
        with closing(_batches(source, request, BatchBuilder(parallels, rows, request.label_separator))) as batches:
            first = list(islice(batches, 1))
            yield None
            total = 0
            for batch in chain(first, batches):
                total += batch.num_rows
                if progress:
                    progress(total)
                yield batch

    rows.batches = stream()
    # Pause the generator inside its `with`, so that it closes the file even if no batch is ever asked for.
    next(rows.batches)
    return rows


def _batches(source: Any, request: Request, builder: BatchBuilder) -> Generator[pa.RecordBatch]:
    given: Any = source if isinstance(source, list | tuple) else [source]
    first = given[0] if given else None
    if isinstance(source, Iterator) and not is_file(source) and not is_frame(source):
        start = list(islice(source, 1))
        first = start[0] if start else None
        given = source = chain(start, source)
    # Strings in a list are texts, unless they look like files' names and as texts would lack the labels they need.
    is_text = isinstance(first, str) and first is not source and not (request.labelled and looks_like_data_file(first))
    if is_file(first) and not is_text:
        yield from _from_files(list(given), request, builder)
    elif request.input_format is not None:
        raise SettingError("--input-format applies only to files.")
    else:
        request.allow_only(source="documents given from Python")
        yield from builder.batches(read_frame(source, request) if is_frame(source) else read_iterable(source, request))
    builder.finish()


def _from_files(given: list[Any], request: Request, builder: BatchBuilder) -> Batches:
    files, notes = find_files(given, request), []
    for file in files:
        name = file_name(file) if len(files) > 1 else ""
        for_file = replace(request, notes=[])
        try:
            with ExitStack() as resources:
                yield from builder.batches(read_file(file, for_file, resources), name)
        except SourceError as error:
            is_first_part = builder.is_empty and file != Path(folder := file_name(given[0])) and os.path.isdir(folder)
            hint = " To read each file as one document, pass --input-format documents." if is_first_part else ""
            raise SourceError(_naming(name, str(error)) + hint) from None
        notes += [_naming(name, note) for note in for_file.notes]
    if len(notes) > _MOST_FILE_NOTES:
        notes[_MOST_FILE_NOTES:] = [f"There are {len(notes) - _MOST_FILE_NOTES:,} more notes on these files."]
    request.notes.extend(notes)
    if builder.is_empty:
        message = f"{file_name(given[0]) if len(given) == 1 else 'Each file'} is empty: it holds no documents."
        if request.labelled:
            raise SourceError(message)
        if given != ["-"]:
            request.notes.append(message)


def _naming(name: str, message: str) -> str:
    return message if name in message else f"{name}: {message}"
