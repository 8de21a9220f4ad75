"""Where the header is in the first rows of a delimited file or a sheet, if there is one."""

from collections.abc import Sequence
from typing import NamedTuple

from nbsql.errors import SourceError
from nbsql.sources.chunks import Request, counted
from nbsql.sources.columns import Columns, as_position, folded

SAMPLE_ROWS = 1000
_MOST_TITLE_ROWS = 30

type Sample = Sequence[tuple[int, list[str]]]
"""The first rows that are not blank, each with its position."""


class Header(NamedTuple):
    names: list[str]
    columns: Columns
    data_start: int
    """The first position that may hold a document."""
    is_in_source: bool

    @property
    def named_width(self) -> int:
        """The columns past this one have no name and were not asked for."""
        return max(_filled_width(self.names), self.columns.used[-1] + 1)


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def named_header(sample: Sample, request: Request) -> int | None:
    """The index of the first row that has the wanted columns by name."""
    if not request.header or _is_by_position(request):
        return None
    for index, (_, cells) in enumerate(sample[:_MOST_TITLE_ROWS]):
        # Under a title, a row of one cell could as well be a document that says "text".
        if index and _filled(cells) < 2:
            continue
        try:
            request.choose(cells)
        except SourceError:
            continue
        return index
    return None


def find_header(sample: Sample, request: Request, position_name: str) -> Header:
    if not request.header:
        return _no_header(sample, request, sample[0][0])
    index = named_header(sample, request)
    if index is None:
        index = _first_full_row(sample)
    position, names = sample[index]
    if index:
        title = " ".join(sample[0][1]).strip()
        request.notes.append(f"Skipped {counted(index, 'title row')} above {position_name} {position}: {title!r:.60}.")

    if _is_by_position(request) and not {"text", "label"} <= set(map(folded, names)):
        if _looks_like_data(sample[index:]):
            request.notes.append(
                f"{position_name.capitalize()} {position} looks like a document, so it was read as one."
            )
            return _no_header(sample[index:], request, position)
        request.notes.append(
            f"{position_name.capitalize()} {position} was taken as the header: {', '.join(names)!r:.80}. "
            "If it is a document, pass --no-header."
        )
    try:
        return Header(names, request.choose(names), position + 1, is_in_source=True)
    except SourceError as error:
        if _looks_like_data(sample[index:]):
            raise SourceError(f"{error} If there is no header, pass --no-header too.") from None
        raise


def _no_header(sample: Sample, request: Request, data_start: int) -> Header:
    width = len(sample[0][1])
    names = ["text"] if width == 1 else [str(number) for number in range(1, width + 1)]
    return Header(names, request.choose(names), data_start, is_in_source=False)


def _is_by_position(request: Request) -> bool:
    """Whether no name has to be found in a header, which leaves it open whether there is one."""
    if not request.text or (request.labelled and request.label is None):
        return False
    return all(as_position(column) is not None for column in request.named_columns)


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _filled_width(cells: Sequence[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _first_full_row(sample: Sample) -> int:
    """Passes over titles, which fill one cell above rows that fill more."""
    for index, (_, cells) in enumerate(sample[:_MOST_TITLE_ROWS]):
        if _filled(cells) > 1:
            is_table = sum(_filled(row) > 1 for _, row in sample[index:]) * 2 > len(sample) - index
            return index if is_table and not _looks_like_data(sample[index:]) else 0
    return 0


def _looks_like_data(sample: Sample) -> bool:
    """A column's name does not come again among its values, whereas a label does."""
    first = sample[0][1]
    return any(
        cell == other and cell.strip()
        for _, row in sample[1:]
        if row != first
        for cell, other in zip(first, row, strict=False)
    )


class Tally:
    """The rows under a header that are not plain documents, counted so that none passes silently."""

    def __init__(self, position_name: str) -> None:
        self._position_name = position_name
        self._seen: dict[str, list[int]] = {}

    def blank(self, position: int) -> None:
        self._count("Skipped {} with no values", position)

    def repeated_header(self, position: int) -> None:
        self._count("Skipped {} repeating the header", position)

    def spilled(self, position: int) -> None:
        self._count("Found {} spilling into unnamed columns, which were not read", position)

    def maybe_merged(self, position: int) -> None:
        self._count("Found {} with tabs and line ends inside quotes; see --input-format tsv-unquoted", position)

    def notes(self) -> list[str]:
        return [
            f"{message.format(counted(count, 'row'))} (first at {self._position_name} {first})."
            for message, (first, count) in self._seen.items()
        ]

    def _count(self, message: str, position: int) -> None:
        self._seen.setdefault(message, [position, 0])[1] += 1
