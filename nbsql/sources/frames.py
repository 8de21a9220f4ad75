"""pandas, Polars and Arrow frames in, and the same kind out. A library is only used if the caller imported it."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

lazy import pyarrow as pa

from nbsql.errors import SourceError
from nbsql.sources.chunks import BATCH_ROWS, Chunk, Reader, Request, Values

_TABLES = {
    "pandas": ("DataFrame",),
    "polars": ("DataFrame", "LazyFrame"),
    "pyarrow": ("Table", "RecordBatch", "RecordBatchReader"),
}
_SERIES = {"pandas": ("Series",), "polars": ("Series",), "pyarrow": ("Array", "ChunkedArray")}


def is_frame(source: object) -> bool:
    """Whether this is a frame or a series of pandas, Polars or Arrow."""
    return _library(source) is not None


def like(source: Any, table: pa.Table) -> Any:
    """Results as the kind of frame that `source` is. Their `position` column picks the pandas index, and is dropped."""
    results = table.drop_columns("position")
    library = _library(source)
    if library == "pandas":
        frame = _to_pandas(results)
        frame.index = source.index.take(table["position"].to_numpy() - 1)
        return frame
    return _to_polars(results) if library == "polars" else results


def read_frame(source: Any, request: Request) -> Reader:
    if _library(source, _SERIES):
        # Whatever it is called, a series is the documents, and its own name finds it too.
        own_name = getattr(source, "name", None)
        names = [request.document_name]
        if isinstance(own_name, str) and own_name in request.named_columns:
            names = [own_name] if request.text or isinstance(request.terms, str) else [*names, own_name]
        if request.labelled:
            raise SourceError("A series has no labels. Give them with labels=.")
        columns = request.choose(names)
        return Reader(names, columns, _chunks([(len(source), dict.fromkeys(columns.used, _values(source)))]))
    if _library(source) == "pyarrow":
        names = source.schema.names
        columns = request.choose(names)
        parts = source if hasattr(source, "read_next_batch") else [source]
        return Reader(names, columns, arrow_chunks(parts, {index: index for index in columns.used}))

    is_polars = _library(source) == "polars"
    frame = source.lazy().collect() if is_polars else source
    names = [str(name) for name in frame.columns]
    columns = request.choose(names)
    values = {index: _values(frame.to_series(index) if is_polars else frame.iloc[:, index]) for index in columns.used}
    return Reader(names, columns, _chunks([(len(frame), values)]))


def arrow_chunks(parts: Iterable[pa.Table | pa.RecordBatch], fields: dict[int, int | str]) -> Iterator[Chunk]:
    """`fields` says where each chosen column is in the parts."""
    return _chunks(
        (part.num_rows, {index: _values(part.column(field)) for index, field in fields.items()}) for part in parts
    )


def series_values(series: Any, role: str) -> Values:
    if not _library(series, _SERIES):
        raise SourceError(f"{role}s= takes one column, not a whole frame.")
    return _contiguous(_values(series))


def _library(source: object, *kinds: dict[str, Any]) -> str | None:
    for classes in kinds or (_TABLES, _SERIES):
        for library, names in classes.items():
            module = sys.modules.get(library)
            if any(isinstance(source, getattr(module, name, ())) for name in names):
                return library
    return None


def _values(series: Any) -> Values:
    library = _library(series)
    if library == "polars":
        return series.to_list() if series.dtype == sys.modules["polars"].Object else series.to_arrow()
    if library == "pandas":
        if series.dtype == object:
            return series.tolist()
        try:
            return pa.array(series)
        except pa.ArrowException, TypeError, ValueError:
            # Categories of mixed types and sparse columns have no Arrow form.
            return series.tolist()
    return series


def _contiguous(values: Values) -> Values:
    if isinstance(values, list):
        return values
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def _chunks(parts: Iterable[tuple[int, dict[int, Values]]]) -> Iterator[Chunk]:
    before = 0
    for length, columns in parts:
        start = 0
        while start < length:
            end = min(length, start + BATCH_ROWS)
            # Joined into one array, a string column has to stay under 2 GB.
            while end - start > 1 and any(_bytes(values[start:end]) > 1 << 28 for values in columns.values()):
                end = (start + end) // 2
            sliced = {index: _contiguous(values[start:end]) for index, values in columns.items()}
            yield Chunk(range(before + start + 1, before + end + 1), sliced)
            start = end
        before += length


def _bytes(values: Values) -> int:
    return values.nbytes if getattr(values, "num_chunks", 1) > 1 else 0


def _to_pandas(results: pa.Table) -> Any:
    pandas = sys.modules["pandas"]
    frame = results.to_pandas()
    for index, column in enumerate(results.columns):
        if column.type == pa.uuid():
            frame.isetitem(index, pandas.array(column.to_pylist(), dtype=object))
        elif column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            nullable = str(column.type).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
            frame.isetitem(index, pandas.array(column.to_pylist(), dtype=nullable))
    return frame


def _to_polars(results: pa.Table) -> Any:
    polars = sys.modules["polars"]
    return polars.DataFrame(
        [
            polars.Series(name, column.to_pylist(), dtype=polars.Object)
            if column.type == pa.uuid()
            else polars.Series(name, column)
            for name, column in zip(results.column_names, results.columns, strict=True)
        ]
    )
