"""Python values, or those parsed from JSON: texts, lists of terms, mappings and tuples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from typing import Any

from nbsql.errors import SourceError
from nbsql.sources.chunks import BATCH_BYTES, Reader, Request, counted, gather
from nbsql.sources.columns import Columns, folded
from nbsql.sources.values import plain

_RECORDS_SAMPLED = 1000
_BYTES_PER_ITEM = 16

type Records = Iterator[tuple[int, Any]]
type SizedRows = Iterator[tuple[int, Sequence[Any], int]]


def read_iterable(source: Any, request: Request) -> Reader:
    if isinstance(source, Mapping | bytes | bytearray) or not isinstance(source, Iterable):
        raise SourceError(
            f"Documents cannot be read from a value of type {type(source).__name__}. "
            "Give a path, a data frame, or a list of texts or rows."
        )
    if getattr(source, "ndim", None) == 2 and request.terms is not True:
        source = map(tuple, source)
    return read_records(enumerate(source, 1), request, "row")


def read_records(records: Records, request: Request, position_name: str) -> Reader:
    sample = _sample(records)
    records = chain(sample, records)
    if not sample:
        return _empty(request, position_name)
    first: Any = next((record for _, record in sample if plain(record) is not None), None)
    place = position_name.capitalize()
    is_terms = request.terms is True and (position_name == "row" or not isinstance(first, Mapping))

    if is_terms or not (_is_mapping(first) or _is_sequence(first)):
        if request.labelled:
            raise SourceError("These documents have no labels. Give them with labels=, or give rows that have a label.")
        names = [request.document_name]
        columns = request.choose(names)
        rows: SizedRows = ((position, (record,), _size(record)) for position, record in records)
    elif _is_mapping(first):
        keys = _keys(record for _, record in sample if _is_mapping(record))
        names = [str(key) for key in keys]
        columns = request.choose(names)
        rows = _mapping_rows(records, keys, columns, request, place)
    else:
        names = _tuple_names(first, request)
        columns = request.choose(names)
        rows = _tuple_rows(records, len(names), place)
    return Reader(names, columns, gather(rows, columns), position_name)


def _empty(request: Request, position_name: str) -> Reader:
    """With no records there are no columns to miss, so every one that was named is taken to exist."""
    named_id = request.id is not None and request.id is not False
    columns = Columns(
        id=0 if named_id else None,
        ids_named=named_id,
        terms=0 if request.terms else None,
        keep=list(range(len(request.keep))),
    )
    return Reader([str(column) for column in request.keep], columns, iter(()), position_name)


def _sample(records: Records) -> list[tuple[int, Any]]:
    sample, size = [], 0
    for position, record in records:
        # A generator may fill one dict again and again.
        sample.append((position, dict(record) if type(record) is dict else record))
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


def _is_mapping(record: Any) -> bool:
    return isinstance(record, Mapping)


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


def _mapping_rows(records: Records, keys: list[Any], columns: Columns, request: Request, place: str) -> SizedRows:
    wanted = [(index, keys[index]) for index in columns.used]
    documents = {*columns.text, columns.terms}
    lacking, first_lacking = 0, ""
    for position, record in records:
        if type(record) is not dict and not _is_mapping(record):
            raise SourceError(f"{place} {position} is of type {type(record).__name__}, where others have named fields.")
        row: list[Any] = [None] * len(keys)
        size = 0
        for index, key in wanted:
            if key in record:
                value = record[key]
            else:
                spellings = [other for other in record if folded(str(other)) == folded(str(key))]
                value = record[spellings[0]] if spellings else None
                if not spellings and index in documents:
                    lacking += 1
                    first_lacking = first_lacking or f"{key!r} in {place.lower()} {position}"
            row[index] = value
            size += len(value) if type(value) is str else _size(value)
        yield position, row, size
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


def _tuple_rows(records: Records, width: int, place: str) -> SizedRows:
    for position, record in records:
        if not (type(record) is tuple or _is_sequence(record)) or len(record) != width:
            raise SourceError(f"{place} {position} is not a row of {counted(width, 'value')}, as the first is.")
        yield position, record, _size(record)
