"""Columns named by a dotted path into a nested value, such as ``data.text``."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import Chunk, Reader, Request
from nbsql.io.readers.columns import Columns, find_column
from nbsql.io.readers.values import as_list, is_list


def nested_reader(
    names: Sequence[str], request: Request, read: Callable[[Columns], Iterable[Chunk]], unit: str = "row"
) -> Reader:
    """Each path becomes one more column. `read` is asked only for the source's own columns."""
    paths: dict[str, tuple[int, list[str]]] = {}
    for column in request.named_columns:
        if isinstance(column, str) and "." in column and find_column(names, column) is None:
            root, *steps = re.split(r"\]?[.\[]", column.removesuffix("]"))
            if (index := find_column(names, root)) is not None:
                paths[column] = index, steps
    added = dict(enumerate(paths.values(), len(names)))
    all_names = [*names, *paths]
    columns = request.choose(all_names)

    def own(indexes: list[int]) -> list[int]:
        return [added[index][0] if index in added else index for index in indexes]

    def chunks() -> Iterator[Chunk]:
        for number, chunk in enumerate(read(Columns(text=own(columns.documents), keep=own(columns.used)))):
            values = dict(chunk.values)
            for index, (root, steps) in added.items():
                found = [_follow(value, steps) for value in as_list(values[root])]
                if number == 0 and not any(found):
                    raise SourceError(f"There is no field {all_names[index]!r:.80} in the column {names[root]!r}.")
                values[index] = [each[0] if len(each) == 1 else each or None for each in found]
            yield Chunk(chunk.places, values)

    return Reader(all_names, columns, chunks(), unit)


def _follow(value: Any, steps: list[str]) -> list[Any]:
    """All that a path leads to. In a list, a number picks one item, and a name is looked up in every item."""
    if not steps:
        return [value]
    step, *rest = steps
    if isinstance(value, Mapping):
        return _follow(value[step], rest) if step in value else []
    if not is_list(value):
        return []
    items, steps = (value[int(step) : int(step) + 1], rest) if step.isdecimal() else (value, steps)
    return [found for item in items for found in _follow(item, steps)]
