"""One column of a source's own values, as the Arrow array that an engine expects."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nbsql.io.readers.chunks import Values
from nbsql.io.readers.values import as_list, as_object, is_list, plain, spell
from nbsql.value_types import LABEL_SEPARATOR, ValueType

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_HOLDS_UNSTORABLE = "holds a NUL character or half of a surrogate pair, which a database cannot store"
_LARGEST_COUNT = 2**31 - 1
_EMPTY = pa.scalar("", pa.large_string())
_NULL = pa.scalar(None, pa.large_string())
_NEWLINE = pa.scalar("\n", pa.large_string())


class BadValueError(Exception):
    """Raised with the index of a value in its chunk; the caller knows the row."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def offsets(strings: pa.Array) -> memoryview:
    """Where each value of a large_string array starts in its data, and where the last one ends."""
    return memoryview(strings.buffers()[1])[strings.offset * 8 : (strings.offset + len(strings) + 1) * 8].cast("q")


def text_array(columns: list[Values], role: str = "text") -> pa.Array:
    joined = None
    for values in columns:
        texts, _ = _strings(values, role)
        if _holds_nul(texts):
            texts = pc.replace_substring(texts, "\0", " ")
        if joined is not None:
            texts = pc.coalesce(pc.binary_join_element_wise(joined, texts, _NEWLINE), joined, texts)
        joined = texts
    return joined


def object_array(fields: Mapping[str, list[Values]]) -> pa.Array:
    """The documents of a model with features, from the columns of each key."""
    texts = [text_array(columns, name).to_pylist() for name, columns in fields.items()]
    return pa.array([as_object(zip(fields, row, strict=True)) for row in zip(*texts, strict=True)], pa.large_string())


def label_set(labels: Iterable[str]) -> str:
    """Several labels as they are stored: see `sql.model.label_sets`."""
    return LABEL_SEPARATOR.join(sorted({label.strip(" ") for label in labels} - {""}))


def key_array(values: Values, role: str, *, trim: bool = False) -> tuple[pa.Array, set[ValueType], bool]:
    """Ids or labels as text with NULL for blanks, the types seen among them, and whether any was trimmed."""
    keys, types = _strings(values, role)
    if _holds_nul(keys):
        index = next(index for index, key in enumerate(keys.to_pylist()) if key and "\0" in key)
        raise BadValueError(index, f"the {role} {_HOLDS_UNSTORABLE}")
    trimmed = pc.utf8_trim_whitespace(keys)
    keys, before = (trimmed if trim else keys), keys
    stored = pc.if_else(pc.equal(trimmed, _EMPTY), _NULL, keys).cast(pa.string())
    return stored, (types if stored.null_count < len(stored) else set()), not keys.equals(before)


def weight_array(values: Values) -> pa.Array:
    if isinstance(values, pa.Array) and pa.types.is_floating(values.type) and not values.null_count:
        return values.cast(pa.float64())
    weights = []
    for index, value in enumerate(as_list(values)):
        try:
            weights.append(float(value))
        except TypeError, ValueError, OverflowError:
            problem = "is blank" if plain(value) in (None, "") else f"{value!r:.60} is not a number such as 2 or 0.5"
            raise BadValueError(index, f"the weight {problem}") from None
    return pa.array(weights, pa.float64())


def term_arrays(values: Values) -> tuple[pa.Array, pa.Array]:
    """Each document's distinct terms, and how often each occurs."""
    is_map = isinstance(values, pa.Array) and pa.types.is_map(values.type)
    terms, counts = [], []
    for index, document in enumerate(as_list(values)):
        try:
            occurrences = _count_terms(dict(document or ()) if is_map else plain(document))
        except ValueError as error:
            raise BadValueError(index, str(error)) from None
        terms.append(list(occurrences))
        counts.append(list(occurrences.values()))
    return pa.array(terms, pa.list_(pa.string())), pa.array(counts, pa.list_(pa.int32()))


def kept_array(values: Values, first_type: pa.DataType | None) -> pa.Array:
    """A column to carry through, in the type that its first chunk had. Mixed values become text."""
    if isinstance(values, pa.Array):
        if first_type in (None, values.type):
            return values
        values = as_list(values)
    if set(map(type, values)) - {str, type(None)}:
        values = [plain(value) for value in values]
    try:
        array = pa.array(values)
    except pa.ArrowException, TypeError, ValueError, OverflowError:
        array = None
    if first_type is None and array is not None and not pa.types.is_null(array.type):
        # Later objects may have other keys, which a struct type would drop, so objects are kept as JSON text.
        first_type = pa.string() if "struct" in str(array.type) else array.type
    if array is not None and array.type == first_type:
        return array
    if first_type in (None, pa.string(), pa.large_string()):
        return pa.array([_kept_text(value) for value in values], first_type or pa.string())
    is_number = pa.types.is_integer(first_type) or pa.types.is_floating(first_type)
    if array is not None and (array.null_count == len(array) or (is_number and array.type in ("int64", "double"))):
        with suppress(pa.ArrowException):
            return array.cast(first_type)
    raise BadValueError(0, f"from here on, a kept column that began as {first_type} has values of another type")


def _kept_text(value: Any) -> str | None:
    if value is None:
        return None
    try:
        text = spell(value)[0]
    except TypeError:
        text = json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode()


def _holds_nul(strings: pa.Array) -> bool:
    data = strings.buffers()[2]
    if data is None or not len(strings):
        return False
    bounds = offsets(strings)
    return b"\0" in data[bounds[0] : bounds[-1]].to_pybytes()


def _strings(values: Values, role: str) -> tuple[pa.Array, set[ValueType]]:
    if isinstance(values, pa.Array):
        if values.type in (pa.string(), pa.large_string(), pa.string_view()):
            return values.cast(pa.large_string()), {"text"}
        if pa.types.is_signed_integer(values.type):
            return values.cast(pa.large_string()), {"bigint"}
        values = as_list(values)
    types: set[ValueType] = {"text"}
    if set(map(type, values)) - {str, type(None)}:
        values, types = _spell_each(values, role)
    try:
        return pa.array(values, pa.large_string()), types
    except UnicodeEncodeError:
        # A database can store neither a lone surrogate nor NUL, so leave both to the caller's check for NUL.
        return pa.array([text and _UNSTORABLE.sub("\0", text) for text in values], pa.large_string()), types


def _spell_each(values: list[Any], role: str) -> tuple[list[str | None], set[ValueType]]:
    texts: list[str | None] = []
    types: set[ValueType] = set()
    for index, value in enumerate(map(plain, values)):
        is_set = role == "label" and is_list(value)
        try:
            spelled = [spell(each) for each in (_members(value) if is_set else [value]) if each is not None]
        except TypeError as error:
            raise BadValueError(index, f"the {role} is of type {error}, not a string or a number") from None
        types.update(value_type for text, value_type in spelled if text.strip())
        if not spelled:
            texts.append(None)
        else:
            texts.append(label_set(text for text, _ in spelled) if is_set else spelled[0][0])
    return texts, types


def _members(listed: Any) -> list[Any]:
    return [label for item in listed for label in (_members(item) if is_list(item) else [plain(item)])]


def _count_terms(document: Any) -> Mapping[str, int]:
    if document is None:
        return {}
    if isinstance(document, str | bytes) or not isinstance(document, Collection):
        raise ValueError(f"the terms are of type {type(document).__name__}, not a list or a mapping of term to count")
    occurrences: Counter[str] = Counter()
    if isinstance(document, Mapping):
        for term, count in document.items():
            if whole := _whole_count(term, plain(count)):
                occurrences[_term(term)] += whole
    else:
        occurrences.update(document if set(map(type, document)) <= {str} else map(_term, document))
    if _UNSTORABLE.search("".join(occurrences)):
        raise ValueError(f"a term {_HOLDS_UNSTORABLE}")
    return occurrences


def _term(term: Any) -> str:
    try:
        return term if type(term) is str else spell(plain(term))[0]
    except TypeError:
        raise ValueError(f"the term {term!r:.60} is not a string or a number") from None


def _whole_count(term: Any, count: Any) -> int:
    if count is None:
        return 0
    if not isinstance(count, int | float) or not 0 <= count <= _LARGEST_COUNT or count != int(count):
        raise ValueError(f"the count of {term!r:.60} is {count!r:.60}, not a whole number from 0 to {_LARGEST_COUNT:,}")
    return int(count)
