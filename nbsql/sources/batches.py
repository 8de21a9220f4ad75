"""A reader's chunks, and any values that the caller gave beside them, as the batches of `Rows`."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

import pyarrow as pa

from nbsql.errors import SourceError
from nbsql.sources import arrays
from nbsql.sources.chunks import BATCH_BYTES, DOCUMENT_BYTES, TOO_LARGE, Chunk, Reader, Values
from nbsql.sources.frames import is_frame, series_values
from nbsql.sources.lookalikes import Lookalikes
from nbsql.sources.rows import Rows
from nbsql.value_types import ValueType

_TRIMMED = "Spaces around labels were removed."


class Parallel:
    """Labels, ids or weights given as a sequence of their own, one for each document."""

    def __init__(self, role: str, values: Iterable[Any]) -> None:
        self._role = role
        self._taken = 0
        if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
            raise SourceError(f"{role}s= takes a sequence with a value for each document; {role}= names a column.")
        column = series_values(values, role) if is_frame(values) else values
        self._array = column if isinstance(column, pa.Array) else None
        self._remaining = iter(column.tolist() if self._array is None and hasattr(column, "tolist") else column)

    def take(self, count: int) -> Values:
        values = self._next(count)
        if len(values) < count:
            raise SourceError(f"There are more documents than {self._role}s: {self._role}s= has {self._taken:,}.")
        return values

    def check_spent(self) -> None:
        documents = self._taken
        if len(self._next(1)):
            raise SourceError(f"There are more {self._role}s than documents: the source has {documents:,}.")

    def _next(self, count: int) -> Values:
        values = list(islice(self._remaining, count)) if self._array is None else self._array.slice(self._taken, count)
        self._taken += len(values)
        return values


class BatchBuilder:
    """Fills in the types and notes of `rows` as it learns them."""

    def __init__(self, reader: Reader, parallels: Mapping[str, Parallel], rows: Rows) -> None:
        self._reader = reader
        self._parallels = parallels
        self._rows = rows
        self._types: dict[str, set[ValueType]] = {"id": set(), "label": set()}
        self._kept_types: dict[str, pa.DataType] = {}
        self._lookalikes = Lookalikes(rows.notes)
        self._has_text: bool | None = None

    def batches(self) -> Iterator[pa.RecordBatch]:
        for chunk in self._reader.chunks:
            try:
                yield from self._convert(chunk)
            except arrays.BadValueError as error:
                place = f"{self._reader.position_name.capitalize()} {chunk.positions[error.index]}"
                raise SourceError(f"{place}: {error}.") from None
        for parallel in self._parallels.values():
            parallel.check_spent()
        if self._has_text is False and self._reader.hand_typed:
            self._rows.notes.append("Every text is empty. Check that --text names the right column.")

    def _convert(self, chunk: Chunk) -> Iterator[pa.RecordBatch]:
        columns, count = self._reader.columns, len(chunk.positions)
        weights = self._values(chunk, "weight", columns.weight)
        fields = {
            "position": pa.array(chunk.positions, pa.int64()),
            "id": self._keys(chunk, "id", columns.id),
            "label": self._keys(chunk, "label", columns.label),
            "weight": pa.nulls(count, pa.float64()) if weights is None else arrays.weight_array(weights),
        }
        if columns.terms is None:
            fields["text"] = arrays.text_array([chunk.values[index] for index in columns.text])
            starts = arrays.offsets(fields["text"])
            if count and not self._has_text:
                self._has_text = bool(starts[count] > starts[0])
        else:
            fields["terms"], fields["counts"] = arrays.term_arrays(chunk.values[columns.terms])
        for number, index in enumerate(columns.keep):
            name = f"kept_{number}"
            fields[name] = arrays.kept_array(chunk.values[index], self._kept_types.get(name))
            self._kept_types[name] = fields[name].type

        if columns.terms is not None:
            yield pa.RecordBatch.from_pydict(fields)
            return
        for start, end in _spans(starts):
            part = {name: array.slice(start, end - start) for name, array in fields.items()}
            # A copy counts its offsets from 0, which the 32-bit type needs of a slice far into a large frame.
            part["text"] = (pa.concat_arrays([part["text"]]) if starts[start] else part["text"]).cast(pa.string())
            yield pa.RecordBatch.from_pydict(part)

    def _values(self, chunk: Chunk, role: str, index: int | None) -> Values | None:
        if role in self._parallels:
            return self._parallels[role].take(len(chunk.positions))
        return None if index is None else chunk.values[index]

    def _keys(self, chunk: Chunk, role: str, index: int | None) -> pa.Array:
        values = self._values(chunk, role, index)
        if values is None:
            return pa.nulls(len(chunk.positions), pa.string())
        trim = role == "label" and index is not None and self._reader.hand_typed
        keys, types, was_trimmed = arrays.key_array(values, role, trim=trim)
        if was_trimmed and _TRIMMED not in self._rows.notes:
            self._rows.notes.append(_TRIMMED)
        if role == "label" and self._lookalikes.is_watching:
            self._lookalikes.see(keys.unique().to_pylist())
        self._types[role] |= types
        self._rows.id_type = _common(self._types["id"])
        self._rows.label_type = _common(self._types["label"])
        return keys


def _common(types: set[ValueType]) -> ValueType:
    return next(iter(types)) if len(types) == 1 else "text"


def _spans(starts: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Runs of rows with about a batch of text each, given where each row's text starts."""
    start, count = 0, len(starts) - 1
    while start < count:
        end = min(count, bisect_left(starts, starts[start] + BATCH_BYTES))
        if starts[-1] - starts[start] < BATCH_BYTES * 1.25:
            end = count
        if starts[end] - starts[start] > DOCUMENT_BYTES:
            for index, (first, last) in enumerate(pairwise(starts[start : end + 1]), start):
                if last - first > DOCUMENT_BYTES:
                    raise arrays.BadValueError(index, f"the text {TOO_LARGE}")
        yield start, end
        start = end
