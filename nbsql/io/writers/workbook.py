"""An xlsx file of one sheet, in which text is always a text cell and so never a formula."""

import math
import tempfile
from datetime import date, datetime
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import XlsxWriterException

from nbsql.errors import OutputError
from nbsql.io.writers.cells import cell_text
from nbsql.value_types import python_values

MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
_LONGEST_TEXT = 32_767
_EXACT_DIGITS = 15
_INSTEAD = "Write .csv, .jsonl or .parquet instead."


class WorkbookWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="nbsql-")
        options = {"constant_memory": True, "tmpdir": self._scratch.name, "use_zip64": True}
        self._workbook = xlsxwriter.Workbook(file, options)
        self._sheet = self._workbook.add_worksheet("results")
        self._date_format = self._workbook.add_format({"num_format": "yyyy-mm-dd"})
        self._datetime_format = self._workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._row = 0

    def write(self, batch: pa.RecordBatch) -> None:
        names = batch.schema.names
        if len(names) > _MOST_COLUMNS or max(self._row, 1) + batch.num_rows > MOST_ROWS:
            raise OutputError(f"A sheet holds {MOST_ROWS - 1:,} rows of {_MOST_COLUMNS:,} columns at most. {_INSTEAD}")
        if not self._row:
            self._sheet.freeze_panes(1, 0)
            self._sheet.set_column(0, len(names) - 1, 20)
            self._write_row(names, names)
        for values in zip(*map(python_values, batch.columns), strict=True):
            self._write_row(values, names)

    def close(self) -> None:
        try:
            with self._scratch:
                self._workbook.close()
        except XlsxWriterException as error:
            raise OutputError(f"Cannot write the workbook: {error}.") from None

    def _write_row(self, values: Any, names: list[str]) -> None:
        for column, value in enumerate(values):
            if value is None:
                continue
            if isinstance(value, bool):
                self._sheet.write_boolean(self._row, column, value)
            elif _is_sheet_number(value):
                self._sheet.write_number(self._row, column, float(value))
            elif isinstance(value, date) and value.year > 1900 and getattr(value, "tzinfo", None) is None:
                style = self._datetime_format if isinstance(value, datetime) else self._date_format
                self._sheet.write_datetime(self._row, column, value, style)
            else:
                self._write_text(column, cell_text(value), names[column])
        self._row += 1

    def _write_text(self, column: int, text: str, name: str) -> None:
        # Excel counts in UTF-16 units.
        if len(text) * 2 > _LONGEST_TEXT and len(text.encode("utf-16-le")) // 2 > _LONGEST_TEXT:
            raise OutputError(
                f"Row {self._row} of {name!r:.60} is longer than the {_LONGEST_TEXT:,} characters of a cell. {_INSTEAD}"
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # The library would take this for its own markup, and copy it into the sheet unescaped.
            self._sheet.write_rich_string(self._row, column, text[:1], text[1:2], text[2:])
        else:
            self._sheet.write_string(self._row, column, text)


def _is_sheet_number(value: Any) -> bool:
    """A spreadsheet would round a long id, so that is written as text."""
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int | Decimal) and sum(map(str.isdigit, cell_text(value))) <= _EXACT_DIGITS
