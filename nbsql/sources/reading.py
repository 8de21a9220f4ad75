"""The one way in: any source that is not already in the database, as `Rows`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Literal

lazy import pyarrow as pa

from nbsql.errors import SettingError
from nbsql.sources.chunks import Reader, Request
from nbsql.sources.columns import Column, listed
from nbsql.sources.files import read_file
from nbsql.sources.frames import is_frame, read_frame
from nbsql.sources.records import read_iterable
from nbsql.sources.rows import Rows
lazy from nbsql.sources.batches import BatchBuilder, Parallel


def read_rows(
    source: Any,
    *,
    labelled: bool,
    labels: Iterable[Any] | None = None,
    ids: Iterable[Any] | None = None,
    weights: Iterable[Any] | None = None,
    id: Column | Literal[False] | None = None,
    text: Column | Sequence[Column] | None = None,
    label: Column | None = None,
    weight: Column | None = None,
    terms: Column | bool | None = None,
    keep: Column | Sequence[Column] | None = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    header: bool = True,
    sheet: str | int | None = None,
    input_format: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Rows:
    """Open a path, a binary file, a frame or an iterable.

    The first batch is read at once, so that a wrong column fails early and the id and label types are known.
    A later batch with values of another type changes that type to text. An empty source has no batches.
    """
    if labels is not None and not labelled:
        raise SettingError("labels= does not apply here: these documents are read without labels.")
    parallels = {}
    for role, values, column in (("label", labels, label), ("id", ids, id), ("weight", weights, weight)):
        if values is not None:
            if column is not None and column is not False:
                raise SettingError(f"Give either {role}s= or {role}=, not both.")
            parallels[role] = Parallel(role, values)
    request = Request(
        labelled=labelled and labels is None,
        id=id if ids is None else False,
        text=listed(text),
        label=label if labelled else None,
        weight=weight,
        terms=terms,
        keep=listed(keep),
        encoding=encoding,
        delimiter=delimiter,
        header=header,
        sheet=sheet,
        input_format=input_format,
    )
    rows = Rows(iter(()), notes=request.notes)

    def stream() -> Iterator[pa.RecordBatch]:
        with ExitStack() as resources:
            reader = _open(source, request, resources)
            rows.has_ids = ids is not None or reader.columns.id is not None
            rows.ids_named = ids is not None or reader.columns.ids_named
            rows.has_terms = reader.columns.terms is not None
            rows.position_name = reader.position_name
            rows.kept = [reader.names[index] for index in reader.columns.keep]
            batches = BatchBuilder(reader, parallels, rows).batches()
            batch = next(batches, None)
            yield None
            total = 0
            while batch is not None:
                total += batch.num_rows
                if progress:
                    progress(total)
                yield batch
                batch = next(batches, None)

    rows.batches = stream()
    # Stopped inside its `with`, the generator closes the source even if no batch is ever asked for.
    next(rows.batches)
    return rows


def _open(source: Any, request: Request, resources: ExitStack) -> Reader:
    if not is_frame(source) and (isinstance(source, str | os.PathLike) or hasattr(source, "read")):
        return read_file(source, request, resources)
    if request.input_format is not None:
        raise SettingError("--input-format applies only to files.")
    request.allow_only(source="documents given from Python")
    return read_frame(source, request) if is_frame(source) else read_iterable(source, request)
