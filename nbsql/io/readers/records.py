"""Python values, or those parsed from JSON: texts, lists of terms, mappings and tuples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from typing import Any

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import BATCH_BYTES, BATCH_ROWS, Chunk, Reader, Request, SizedRows, gather
from nbsql.io.readers.columns import Columns, folded, listed
from nbsql.io.readers.nested import nested_reader
from nbsql.io.readers.values import plain
from nbsql.plurals import counted

_RECORDS_SAMPLED = 1000
_BYTES_PER_ITEM = 16

type NumberedRecords = Iterator[tuple[int, Any]]


def read_iterable(source: Any, request: Request) -> Reader:
    if isinstance(source, Mapping | bytes | bytearray) or not isinstance(source, Iterable):
        raise SourceError(
            f"Documents cannot be read from a value of type {type(source).__name__}. "
            "Give a path, a data frame, or a list of texts or rows."
        )
    if getattr(source, "ndim", None) == 2 and request.terms is not True:
        source = map(tuple, source)
    if type(source) is list and not request.labelled and set(map(type, source)) == {str}:
        # A list of texts is the commonest source, and needs no loop over its rows.
        step = max(1, min(BATCH_ROWS, BATCH_BYTES * len(source) // (sum(map(len, source)) or 1)))
        places = range(1, len(source) + 1)
        chunks = (Chunk(places[at : at + step], {0: source[at : at + step]}) for at in range(0, len(source), step))
        return nested_reader([request.document_name], request, lambda _: chunks)
    return read_records(enumerate(source, 1), request, "row")


def read_records(records: NumberedRecords, request: Request, unit: str) -> Reader:
    sample = _sample(records)
    if not sample:
        return no_records(request)
    records = chain(sample, records)
    first: Any = next((record for _, record in sample if plain(record) is not None), None)
    # In Python, a mapping may be a document's term counts. In a file, it is always a record.
    is_terms = request.terms is True and (unit == "row" or not isinstance(first, Mapping))

    if isinstance(first, Mapping) and not is_terms:
        keys = _keys(record for _, record in sample if isinstance(record, Mapping))
        return nested_reader(
            [str(key) for key in keys],
            request,
            lambda columns: gather(_mapping_rows(records, keys, columns, request, unit), columns),
            unit,
        )
    if _is_sequence(first) and not is_terms:
        names = _tuple_names(first, request)
        rows = _tuple_rows(records, len(names), unit)
    elif request.labelled:
        raise SourceError("These documents have no labels. Give them with labels=, or give rows that have a label.")
    else:
        names = [request.document_name]
        rows = ((place, (record,), _size(record)) for place, record in records)
    return nested_reader(names, request, lambda columns: gather(rows, columns), unit)


def no_records(request: Request) -> Reader:
    """With no records there are no columns to miss, so every one that was named is taken to exist."""
    named_id, kept = request.id is not None and request.id is not False, [str(name) for name in listed(request.keep)]
    terms = 0 if request.terms else None
    return Reader(kept, Columns(0 if named_id else None, named_id, terms=terms, keep=list(range(len(kept)))), ())


def _sample(records: NumberedRecords) -> list[tuple[int, Any]]:
    sample, size = [], 0
    for place, record in records:
        # Copied, since a generator may yield one dict again and again with new values.
        sample.append((place, dict(record) if type(record) is dict else record))
        size += _size(record)
        if len(sample) == _RECORDS_SAMPLED or size >= BATCH_BYTES:
            break
    return sample


def _size(value: Any) -> int:
    if isinstance(value, str):
        return len(value)
    if isinstance(value, Mapping):
        value = value.values()
    elif not _is_sequence(value):
        return _BYTES_PER_ITEM * (len(value) if isinstance(value, Sized) else 1)
    return sum(len(item) if type(item) is str else _size(item) for item in value)


def _is_sequence(record: Any) -> bool:
    return isinstance(record, Sequence) and not isinstance(record, str | bytes | bytearray)


def _keys(records: Iterable[Mapping[Any, Any]]) -> list[Any]:
    """Every key seen. One spelled differently in a later record is the same column."""
    keys: dict[Any, None] = {}
    for record in records:
        if not record.keys() <= keys.keys():
            absent = {folded(str(key)) for key in keys if key not in record}
            keys.update({key: None for key in record if folded(str(key)) not in absent})
    return list(keys)


def _mapping_rows(
    records: NumberedRecords, keys: list[Any], columns: Columns, request: Request, unit: str
) -> SizedRows:
    wanted = [(index, keys[index]) for index in columns.used]
    lacking, first_lacking = 0, ""
    for place, record in records:
        if type(record) is not dict and not isinstance(record, Mapping):
            kind = type(record).__name__
            raise SourceError(f"{unit.capitalize()} {place} is of type {kind}, where others have named fields.")
        row: list[Any] = [None] * len(keys)
        size = 0
        for index, key in wanted:
            if key in record:
                value = record[key]
            else:
                spellings = [other for other in record if folded(str(other)) == folded(str(key))]
                value = record[spellings[0]] if spellings else None
                if not spellings and index in columns.documents:
                    lacking += 1
                    first_lacking = first_lacking or f"{key!r} in {unit} {place}"
            row[index] = value
            size += len(value) if type(value) is str else _size(value)
        yield place, row, size
    if lacking:
        request.notes.append(f"Read {counted(lacking, 'missing field')} as empty, the first being {first_lacking}.")


def _tuple_names(first: Sequence[Any], request: Request) -> list[str]:
    if hasattr(first, "_fields"):
        return list(first._fields)
    if request.text or request.terms:
        return [str(number) for number in range(1, len(first) + 1)]
    if isinstance(first, list) and not request.labelled:
        raise SourceError("Each document is a list. If these are its terms, pass terms=True; for rows, use tuples.")
    if len(first) == 3:
        return ["id", "label", "text"]
    if len(first) == 2:
        return ["text", "label"] if request.labelled else ["id", "text"]
    if len(first) == 1:
        return ["text"]
    shapes = "(text, label) or (id, label, text)" if request.labelled else "(id, text)"
    raise SourceError(f"A row has {counted(len(first), 'value')}. Give {shapes}, or choose columns by position.")


def _tuple_rows(records: NumberedRecords, width: int, unit: str) -> SizedRows:
    for place, record in records:
        if not (type(record) is tuple or _is_sequence(record)) or len(record) != width:
            raise SourceError(f"{unit.capitalize()} {place} is not a row of {counted(width, 'value')}, like the first.")
        yield place, record, _size(record)
