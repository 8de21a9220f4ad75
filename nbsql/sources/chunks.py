"""What every reader is asked for, and what it hands back: the source's own values, a chunk at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from nbsql.errors import SettingError
from nbsql.sources.columns import Column, Columns, choose_columns

BATCH_ROWS = 65_536
BATCH_BYTES = 8 << 20
DOCUMENT_BYTES = 256 << 20
TOO_LARGE = f"is larger than the limit of {DOCUMENT_BYTES >> 20} MB for a document"

type Values = Any
"""One column of a chunk: a list of Python values, or an Arrow array."""


class Chunk(NamedTuple):
    positions: Sequence[int]
    values: Mapping[int, Values]
    """By column index, for the columns that were chosen."""


@dataclass
class Request:
    labelled: bool
    id: Column | Literal[False] | None
    text: list[Column]
    label: Column | None
    weight: Column | None
    terms: Column | bool | None
    keep: list[Column]
    encoding: str | None
    delimiter: str | None
    header: bool
    sheet: str | int | None
    input_format: str | None
    notes: list[str] = field(default_factory=list)

    @property
    def named_columns(self) -> list[Column]:
        columns = [self.id, *self.text, self.label, self.weight, self.terms, *self.keep]
        return [column for column in columns if column is not None and not isinstance(column, bool)]

    @property
    def document_name(self) -> str:
        """The column name for a source that holds nothing but documents."""
        return "terms" if self.terms is True else "text"

    def choose(self, names: Sequence[str]) -> Columns:
        return choose_columns(
            names,
            labelled=self.labelled,
            id=self.id,
            text=self.text,
            label=self.label,
            weight=self.weight,
            terms=self.terms,
            keep=self.keep,
        )

    def allow_only(self, *options: str, source: str) -> None:
        """Refuse the file options that mean nothing for this source, so that none is accepted and ignored."""
        given = {
            "--encoding": self.encoding is not None,
            "--delimiter": self.delimiter is not None,
            "--no-header": not self.header,
            "--sheet": self.sheet is not None,
        }
        for option, is_given in given.items():
            if is_given and option not in options:
                raise SettingError(f"{option} does not apply to {source}.")


@dataclass
class Reader:
    names: Sequence[str]
    columns: Columns
    chunks: Iterator[Chunk]
    position_name: str = "row"
    hand_typed: bool = False
    """People type into this kind of source, so spaces around a label are slips."""


def gather(rows: Iterable[tuple[int, Sequence[Any], int]], columns: Columns) -> Iterator[Chunk]:
    """Turn rows, each with its position and its size, into chunks of bounded size."""
    remaining = iter(rows)
    while True:
        positions: list[int] = []
        values: dict[int, list[Any]] = {index: [] for index in columns.used}
        appenders = [(index, column.append) for index, column in values.items()]
        total = 0
        for position, row, size in remaining:
            positions.append(position)
            for index, append in appenders:
                append(row[index])
            total += size
            if total >= BATCH_BYTES or len(positions) == BATCH_ROWS:
                break
        if not positions:
            return
        yield Chunk(positions, values)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
