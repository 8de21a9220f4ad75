"""What delimited files and sheets share: finding the header, if there is one, and the documents under it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import Reader, Request, SizedRows, gather
from nbsql.io.readers.columns import Columns, as_position, folded
from nbsql.plurals import counted

SAMPLE_ROWS = 1000
_MOST_TITLE_ROWS = 30

type Sample = Sequence[tuple[int, list[str]]]
"""The first rows that are not blank, each with its line or row number."""
type Cells = Iterable[tuple[int, list[Any], list[str]]]
"""For each row: its line or row number, its values, and those values as text."""


class Header(NamedTuple):
    names: list[str]
    columns: Columns
    data_start: int
    """The first line or row that may hold a document."""
    is_in_source: bool


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def named_header(sample: Sample, request: Request) -> int | None:
    """The index of the first row that has the wanted columns by name."""
    if not request.header or _is_by_position(request):
        return None
    for index, (_, cells) in enumerate(sample[:_MOST_TITLE_ROWS]):
        # Below the first row, a lone cell that says "text" is more likely a document than a header.
        if index and _filled(cells) < 2:
            continue
        try:
            request.choose(cells)
        except SourceError:
            continue
        return index
    return None


def _find_header(sample: Sample, request: Request, unit: str) -> Header:
    if not request.header:
        return _no_header(sample, request, sample[0][0])
    index = named_header(sample, request)
    if index is None:
        index = _first_full_row(sample)
    place, names = sample[index]
    if index:
        title = " ".join(sample[0][1]).strip()
        request.notes.append(f"Skipped {counted(index, 'title row')} above {unit} {place}: {title!r:.60}.")

    if _is_by_position(request) and not {"text", "label"} <= set(map(folded, names)):
        if _looks_like_data(sample[index:]):
            request.notes.append(f"{unit.capitalize()} {place} looks like a document, so it was read as one.")
            return _no_header(sample[index:], request, place)
        request.notes.append(
            f"{unit.capitalize()} {place} was taken as the header: {', '.join(names)!r:.80}. "
            "If it is a document, pass --no-header."
        )
    try:
        return Header(names, request.choose(names), place + 1, is_in_source=True)
    except SourceError as error:
        if _looks_like_data(sample[index:]):
            raise SourceError(f"{error} If there is no header, pass --no-header too.") from None
        raise


def _no_header(sample: Sample, request: Request, data_start: int) -> Header:
    width = len(sample[0][1])
    names = ["text"] if width == 1 else [str(number) for number in range(1, width + 1)]
    return Header(names, request.choose(names), data_start, is_in_source=False)


def _is_by_position(request: Request) -> bool:
    """Whether every column is given by its position, so that the file may have no header."""
    if not request.text or (request.labelled and request.label is None):
        return False
    return all(as_position(column) is not None for column in request.named_columns)


def _filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _first_full_row(sample: Sample) -> int:
    """The index of the first row after any titles, which fill only one cell each."""
    for index, (_, cells) in enumerate(sample[:_MOST_TITLE_ROWS]):
        if _filled(cells) > 1:
            is_table = sum(_filled(row) > 1 for _, row in sample[index:]) * 2 > len(sample) - index
            return index if is_table and not _looks_like_data(sample[index:]) else 0
    return 0


def _looks_like_data(sample: Sample) -> bool:
    """Whether a value of the first row comes again in its column, as a label does and a name does not."""
    first = sample[0][1]
    return any(
        cell == other and cell.strip()
        for _, row in sample[1:]
        if row != first
        for cell, other in zip(first, row, strict=False)
    )


def read_table(rows: Callable[[Header], Cells], sample: Sample, request: Request, unit: str) -> Reader:
    """`rows` gives the rows under a header."""
    header = _find_header(sample, request, unit)
    documents = _documents(rows(header), header, request, unit)
    return Reader(header.names, header.columns, gather(documents, header.columns), unit, hand_typed=True)


def _documents(rows: Cells, header: Header, request: Request, unit: str) -> SizedRows:
    """Leave out or mend the rows that are not plain documents, with a note on each kind."""
    # The columns past this width have no name and were not asked for.
    named = [index for index, name in enumerate(header.names) if name.strip()]
    width = max(named + header.columns.used) + 1
    repeated = header.names if header.is_in_source and width > 1 else None
    oddities: dict[str, list[int]] = {}

    def count(message: str) -> None:
        oddities.setdefault(message, [place, 0])[1] += 1

    for place, values, cells in rows:
        content = "".join(cells)
        if (not content or content.isspace()) and width > 1:
            if len(cells) > 1:
                count("Skipped {} with no values")
            continue
        if cells == repeated:
            count("Skipped {} repeating the header")
            continue
        if len(cells) < width:
            count("Found {} with too few fields, and read the missing ones as empty")
            values = values + [""] * (width - len(cells))
        elif len(cells) > width and not is_blank(cells[width:]):
            if not is_blank(cells[len(header.names) :]):
                raise SourceError(
                    f"Line {place} has {len(cells)} fields where the {'header' if header.is_in_source else 'first row'}"
                    f" has {width}. A text that holds the separator must be in quotes; --delimiter names another one."
                )
            count("Found {} spilling into unnamed columns, which were not read")
        yield place, values, len(content)
    for message, (first, number) in oddities.items():
        request.notes.append(f"{message.format(counted(number, 'row'))} (first at {unit} {first}).")
