"""What every reader is asked for, and what it hands back: the source's own values, a chunk at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nbsql.errors import SettingError
from nbsql.io.readers.columns import Column, Columns, choose_columns, listed

BATCH_ROWS = 65_536
BATCH_BYTES = 8 << 20
DOCUMENT_BYTES = 256 << 20
TOO_LARGE = f"is larger than the limit of {DOCUMENT_BYTES >> 20} MB for a document"

type Values = Any
"""One column of a chunk: a list of Python values, or an Arrow array."""
type SizedRows = Iterable[tuple[int, Sequence[Any], int]]
"""For each row: its line, row or record number, its values, and its rough size in bytes."""


class Chunk(NamedTuple):
    places: Sequence[int]
    """The line, row or record number of each row, for messages."""
    values: Mapping[int, Values]
    """By column index, for the columns that were chosen."""


@dataclass
class Request:
    labelled: bool
    id: Column | Literal[False] | None = None
    text: Column | Sequence[Column] | None = None
    label: Column | None = None
    label_separator: str | None = None
    weight: Column | None = None
    terms: Column | bool | None = None
    keep: Column | Sequence[Column] | None = None
    features: Sequence[str] = ()
    encoding: str | None = None
    delimiter: str | None = None
    header: bool = True
    sheet: str | int | None = None
    input_format: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def named_columns(self) -> list[Column]:
        columns = [self.id, *listed(self.text), self.label, self.weight, self.terms, *listed(self.keep)]
        columns += [name for name in self.features if name != "text"]
        return [column for column in columns if column is not None and not isinstance(column, bool)]

    @property
    def document_name(self) -> str:
        """The column name for a source that holds nothing but documents."""
        return "terms" if self.terms is True else "text"

    def choose(self, names: Sequence[str]) -> Columns:
        roles = ("labelled", "id", "text", "label", "weight", "terms", "keep", "features")
        return choose_columns(names, **{role: getattr(self, role) for role in roles})

    def allow_only(self, *options: str, source: str) -> None:
        """Refuse the file options that mean nothing for this source, so that none is accepted and ignored."""
        given = {"--encoding": self.encoding, "--delimiter": self.delimiter, "--sheet": self.sheet}
        for option, value in (given | {"--no-header": not self.header or None}).items():
            if value is not None and option not in options:
                raise SettingError(f"{option} does not apply to {source}.")


class Reader(NamedTuple):
    names: Sequence[str]
    columns: Columns
    chunks: Iterable[Chunk]
    unit: str = "row"
    """What the chunks' places count: lines, rows or records."""
    hand_typed: bool = False
    """People type into this kind of source, so spaces around a label are typing mistakes."""


def gather(rows: SizedRows, columns: Columns) -> Iterator[Chunk]:
    """Turn rows into chunks of bounded size."""
    remaining = iter(rows)
    while True:
        places: list[int] = []
        values: dict[int, list[Any]] = {index: [] for index in columns.used}
        appenders = [(index, column.append) for index, column in values.items()]
        total = 0
        for place, row, size in remaining:
            places.append(place)
            for index, append in appenders:
                append(row[index])
            total += size
            if total >= BATCH_BYTES or len(places) == BATCH_ROWS:
                break
        if not places:
            return
        yield Chunk(places, values)
