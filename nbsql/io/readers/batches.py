"""A reader's chunks, and any values that the caller gave beside them, as the batches of `Rows`."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nbsql.errors import SourceError
from nbsql.io.readers import arrays
from nbsql.io.readers.chunks import BATCH_BYTES, DOCUMENT_BYTES, TOO_LARGE, Chunk, Reader, Values
from nbsql.io.readers.frames import is_frame, series_values
from nbsql.io.readers.lookalikes import Lookalikes
from nbsql.io.readers.rows import Rows
from nbsql.io.readers.values import as_list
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
    """Converts the chunks of one reader after another, and fills in `rows` with what it learns of them."""

    def __init__(self, parallels: Mapping[str, Parallel], rows: Rows, label_separator: str | None) -> None:
        self._label_separator = label_separator
        self._parallels = parallels
        self._rows = rows
        self._last_position = 0
        self._types: dict[str, set[ValueType]] = {"id": set(), "label": set()}
        self._kept_types: dict[str, pa.DataType] = {}
        self._lookalikes = Lookalikes(rows.notes)
        self._has_text: bool | None = None

    @property
    def is_empty(self) -> bool:
        return not self._last_position

    def batches(self, reader: Reader, file: str = "") -> Iterator[pa.RecordBatch]:
        """`file` names the reader's file, if the source has several."""
        rows, columns, offset = self._rows, reader.columns, self._last_position
        has_ids = "id" in self._parallels or columns.id is not None
        if self.is_empty:
            rows.has_ids, rows.ids_named = has_ids, "id" in self._parallels or columns.ids_named
            rows.has_terms = columns.terms is not None
            rows.has_text = bool(columns.text) or not columns.features
            rows.position_name = "position" if file else reader.unit
            rows.kept = [reader.names[index] for index in columns.keep]
        if file:
            rows.files.append((offset, file, reader.unit))
        for chunk in reader.chunks:
            if has_ids != rows.has_ids:
                raise SourceError("Only some of the files have an id column. --no-ids (id=False) leaves the ids out.")
            try:
                yield from self._convert(reader, chunk, self._positions(chunk.places, offset))
            except arrays.BadValueError as error:
                raise SourceError(f"{reader.unit.capitalize()} {chunk.places[error.index]}: {error}.") from None

    def finish(self) -> None:
        for parallel in self._parallels.values():
            parallel.check_spent()
        if self._has_text is False:
            self._rows.notes.append("Every text is empty. Check that --text names the right column.")

    def _positions(self, places: Sequence[int], offset: int) -> pa.Array:
        """Each row's place after the earlier files' rows, raised where needed to exceed the position before it.

        Engines join on positions, so two rows must never share one, whatever a reader reports.
        """
        steps = pa.arange(-offset, len(places) - offset)
        numbers = pa.arange(places.start, places.stop) if isinstance(places, range) else pa.array(places, pa.int64())
        gaps = pc.subtract(numbers, steps)
        positions = pc.add(pc.cumulative_max(gaps, start=self._last_position + 1), pa.arange(0, len(places)))
        self._last_position = positions[-1].as_py()
        return positions

    def _convert(self, reader: Reader, chunk: Chunk, positions: pa.Array) -> Iterator[pa.RecordBatch]:
        columns, count = reader.columns, len(positions)

        def values(role: str, index: int | None) -> Values:
            if role in self._parallels:
                return self._parallels[role].take(count)
            return None if index is None else chunk.values[index]

        labels, weights = values("label", columns.label), values("weight", columns.weight)
        if (separator := self._label_separator) and labels is not None:
            labels = [each.split(separator) if isinstance(each, str) else each for each in as_list(labels)]
        trim = reader.hand_typed and columns.label is not None
        fields = {
            "position": positions,
            "id": self._keys("id", values("id", columns.id), count, trim=False),
            "label": self._keys("label", labels, count, trim=trim),
            "weight": pa.nulls(count, pa.float64()) if weights is None else arrays.weight_array(weights),
        }
        if columns.features:
            keys = {name: [index] for name, index in columns.features.items()} | {"text": columns.text}
            fields["text"] = arrays.object_array({k: [chunk.values[i] for i in v] for k, v in keys.items() if v})
        elif columns.terms is None:
            fields["text"] = arrays.text_array([chunk.values[index] for index in columns.text])
        else:
            fields["terms"], fields["counts"] = arrays.term_arrays(chunk.values[columns.terms])
        for number, index in enumerate(columns.keep):
            name = f"kept_{number}"
            fields[name] = arrays.kept_array(chunk.values[index], self._kept_types.get(name))
            self._kept_types[name] = fields[name].type
        if columns.terms is not None:
            yield pa.RecordBatch.from_pydict(fields)
            return

        starts = arrays.offsets(fields["text"])
        if reader.hand_typed:
            self._has_text = self._has_text or starts[count] > starts[0]
        for start, end in _spans(starts):
            part = {name: array.slice(start, end - start) for name, array in fields.items()}
            # The offsets of a slice far into a large frame overflow 32 bits. A copy's offsets start at 0.
            part["text"] = (pa.concat_arrays([part["text"]]) if starts[start] else part["text"]).cast(pa.string())
            yield pa.RecordBatch.from_pydict(part)

    def _keys(self, role: str, values: Values, count: int, *, trim: bool) -> pa.Array:
        if values is None:
            return pa.nulls(count, pa.string())
        keys, types, was_trimmed = arrays.key_array(values, role, trim=trim)
        if was_trimmed and _TRIMMED not in self._rows.notes:
            self._rows.notes.append(_TRIMMED)
        if role == "label":
            self._lookalikes.see(keys.unique().to_pylist())
        seen = self._types[role] = self._types[role] | types
        setattr(self._rows, f"{role}_type", next(iter(seen)) if len(seen) == 1 else "text")
        return keys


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
