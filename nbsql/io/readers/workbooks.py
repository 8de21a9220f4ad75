"""One sheet of a spreadsheet file."""

from itertools import islice
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import Reader, Request
from nbsql.io.readers.columns import find_column
from nbsql.io.readers.headers import SAMPLE_ROWS, Cells, Sample, is_blank, named_header, read_table
from nbsql.io.readers.records import no_records


def read_workbook(file: IO[bytes], name: str, request: Request) -> Reader:
    try:
        with CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _choose_sheet(workbook, request)
    except CalamineError as error:
        raise SourceError(f"{name} cannot be read as a workbook: {error}.") from None
    if sheet is None or not (sample := _sample(sheet)):
        return no_records(request)
    return read_table(lambda header: islice(_cells(sheet), header.data_start - 1, None), sample, request, "row")


def _choose_sheet(workbook: CalamineWorkbook, request: Request) -> CalamineSheet | None:
    """The sheet that was named, or the first with the wanted columns, or the first with anything in it."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if request.sheet is not None:
        names = [sheet.name for sheet in sheets]
        if (index := find_column(names, request.sheet)) is None:
            raise SourceError(f"There is no sheet {request.sheet!r}. Sheets found: {', '.join(map(repr, names))}.")
        return workbook.get_sheet_by_name(names[index], load_merged_cells=False)
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    chosen = None
    for name in visible:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        sample = _sample(sheet)
        if named_header(sample, request) is not None:
            chosen = sheet
            break
        if sample and chosen is None:
            chosen = sheet
    if chosen is not None and len(visible) > 1:
        others = ", ".join(repr(name) for name in visible if name != chosen.name)
        request.notes.append(f"Read the sheet {chosen.name!r} and not {others}; --sheet chooses another.")
    return chosen


def _cells(sheet: CalamineSheet) -> Cells:
    """Each row from A1 on, as values and as text."""
    if sheet.start is None:
        return
    # The library gives the empty rows above the data, but not the empty columns to its left.
    margin: list[Any] = [None] * sheet.start[1]
    for position, row in enumerate(sheet.iter_rows(), 1):
        values = margin + [_value(cell) for cell in row]
        yield position, values, ["" if value is None else str(value) for value in values]


def _value(cell: Any) -> Any:
    # A sheet has only floats, and no difference between empty and missing.
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return None if cell == "" else cell


def _sample(sheet: CalamineSheet) -> Sample:
    return list(islice(((position, texts) for position, _, texts in _cells(sheet) if not is_blank(texts)), SAMPLE_ROWS))
