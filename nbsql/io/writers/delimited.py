"""CSV and TSV, quoted only where needed. Arrow's own writer quotes every string, so its kernels are used instead."""

import codecs
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from nbsql.io.writers.cells import cell_text
from nbsql.value_types import python_values

_FORMULA = r"^([\t\r]|\s*[-=+@＝＋－＠])"
_NUMBER = r"^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$"


class DelimitedWriter:
    def __init__(self, file: IO[bytes], delimiter: str, *, for_spreadsheets: bool = False) -> None:
        self._file = file
        self._delimiter = delimiter
        self._for_spreadsheets = for_spreadsheets
        # An empty string is quoted to tell it from NULL. A spreadsheet may split at any of the usual separators.
        self._needs_quotes = '^$|["\r\n,;\t]' if for_spreadsheets else f'^$|["\r\n{delimiter}]'
        self._has_header = False

    def write(self, batch: pa.RecordBatch) -> None:
        if not self._has_header:
            if self._for_spreadsheets:
                # Without it, Excel reads the file in the system's code page.
                self._file.write(codecs.BOM_UTF8)
            self._write_rows([pa.array([name]) for name in batch.schema.names])
            self._has_header = True
        if batch.num_rows:
            self._write_rows(batch.columns)

    def close(self) -> None:
        pass

    def _write_rows(self, columns: list[pa.Array]) -> None:
        # Readers skip a blank line, so a lone NULL is written as an empty string.
        null = _scalar('""' if len(columns) == 1 else "")
        fields = [self._field(column).fill_null(null) for column in columns]
        lines = pc.binary_join_element_wise(*fields, _scalar(self._delimiter))
        text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), _scalar("\n"))[0]
        self._file.write(text.as_buffer())
        self._file.write(b"\n")

    def _field(self, column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
            return column.cast(pa.large_string())
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            texts = column.cast(pa.large_string())
        else:
            values = python_values(column)
            texts = pa.array([None if value is None else cell_text(value) for value in values], pa.large_string())
        if self._for_spreadsheets:
            is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
            if is_formula.true_count:
                texts = pc.if_else(is_formula, pc.binary_join_element_wise(_scalar("'"), texts, _scalar("")), texts)
        needs_quotes = pc.match_substring_regex(texts, self._needs_quotes)
        if not needs_quotes.true_count:
            return texts
        quote = _scalar('"')
        quoted = pc.binary_join_element_wise(quote, pc.replace_substring(texts, '"', '""'), quote, _scalar(""))
        return pc.if_else(needs_quotes, quoted, texts)


def _scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())
