"""Data frames in, and the same kind out."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

lazy import narwhals as nw
lazy import pyarrow as pa

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import BATCH_ROWS, Chunk, Reader, Request, Values
from nbsql.io.readers.nested import nested_reader


def is_frame(source: object) -> bool:
    """Whether this is a frame or a series, of Arrow or of a library that narwhals knows, such as pandas and Polars."""
    if isinstance(source, str | list | tuple | os.PathLike):
        return False
    return _is_arrow_table(source) or isinstance(_wrapped(source), nw.DataFrame | nw.LazyFrame | nw.Series)


def read_frame(source: Any, request: Request) -> Reader:
    if _is_arrow_table(source):
        parts = source if isinstance(source, pa.RecordBatchReader) else [source]
        return nested_reader(
            source.schema.names, request, lambda columns: chunked({i: part[i] for i in columns.used} for part in parts)
        )
    frame = _wrapped(source)
    if isinstance(frame, nw.Series):
        if request.labelled:
            raise SourceError("A series has no labels. Give them with labels=.")
        # A series is the documents, whatever it is called. Options may still refer to it by its name.
        names = [request.document_name]
        if isinstance(frame.name, str) and frame.name in request.named_columns:
            names = [frame.name] if request.text or isinstance(request.terms, str) else [*names, frame.name]
        series = [frame] * len(names)
    else:
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        names = [str(name) for name in (source if frame.implementation.is_pandas() else frame).columns]
        series = list(frame.iter_columns())
    return nested_reader(names, request, lambda columns: chunked([{i: _values(series[i]) for i in columns.used}]))


def series_values(source: Any, role: str) -> Values:
    if not isinstance(series := _wrapped(source), nw.Series):
        raise SourceError(f"{role}s= takes one column, not a whole frame.")
    return _contiguous(_values(series))


def like(source: Any, table: pa.Table) -> Any:
    """Results as the kind of frame that `source` is. Their `position` column picks the pandas index, and is dropped."""
    results = table.drop_columns("position")
    library: Any = nw.Implementation.PYARROW if _is_arrow_table(source) else _wrapped(source).implementation
    if not (library.is_pandas() or library.is_polars()):
        return results
    frame = nw.from_arrow(results, backend=library)
    for name, column in zip(results.column_names, results.columns, strict=True):
        # Polars would turn UUIDs into bytes, and pandas would turn integers with gaps into floats.
        if library.is_polars() and column.type == pa.uuid():
            frame = frame.with_columns(nw.new_series(name, column.to_pylist(), nw.Object, backend=library))
        elif library.is_pandas() and column.null_count and (pa.types.is_integer(column.type) or column.type == "bool"):
            nullable = str(column.type).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
            frame.to_native()[name] = library.to_native_namespace().array(column.to_pylist(), nullable)
    native = frame.to_native()
    return native.set_axis(source.index.take(table["position"].to_numpy() - 1)) if library.is_pandas() else native


def _is_arrow_table(source: object) -> bool:
    return isinstance(source, pa.Table | pa.RecordBatch | pa.RecordBatchReader)


def _wrapped(source: Any) -> Any:
    """The source in narwhals' wrapper, or unchanged if it is not a frame or a series."""
    if isinstance(source, pa.Array):
        source = pa.chunked_array([source])
    elif nw.dependencies.is_pandas_dataframe(source):
        # pandas allows two columns of one name, and narwhals does not.
        source = source.set_axis([str(index) for index in range(source.shape[1])], axis="columns")
    return nw.from_native(source, pass_through=True, allow_series=True)


def _values(series: nw.Series[Any]) -> Values:
    try:
        return series.to_list() if series.dtype == nw.Object else series.to_arrow()
    except pa.ArrowException, TypeError, ValueError:
        # Mixed types and sparse columns have no Arrow form.
        return series.to_list()


def _contiguous(values: Values) -> Values:
    if isinstance(values, list):
        return values
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def chunked(parts: Iterable[dict[int, Values]]) -> Iterator[Chunk]:
    """Each part has a run of rows, as the chosen columns by their index."""
    before = 0
    for columns in parts:
        start, length = 0, len(next(iter(columns.values())))
        while start < length:
            end = min(length, start + BATCH_ROWS)
            # Arrow cannot join the pieces of a string column into an array of more than 2 GB.
            pieced = [values for values in columns.values() if getattr(values, "num_chunks", 1) > 1]
            while end - start > 1 and any(values[start:end].nbytes > 1 << 28 for values in pieced):
                end = (start + end) // 2
            sliced = {index: _contiguous(values[start:end]) for index, values in columns.items()}
            yield Chunk(range(before + start + 1, before + end + 1), sliced)
            start = end
        before += length
