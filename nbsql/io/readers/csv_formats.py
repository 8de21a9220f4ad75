"""The separator and the quoting of a delimited file, worked out from its head."""

import _csv
import importlib.util
import io
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from nbsql.errors import SettingError
from nbsql.io.readers.chunks import DOCUMENT_BYTES, Request
from nbsql.io.readers.headers import SAMPLE_ROWS, Sample, is_blank, named_header
from nbsql.io.readers.streams import Text

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_EXCEL_HINT = re.compile(r'"?sep=([^"\r\n])"?[\r\n]', re.IGNORECASE)


# csv.field_size_limit applies to the whole process. A private copy of the module has a limit of its own.
csv: Any = importlib.util.module_from_spec(_csv.__spec__)
csv.__loader__.exec_module(csv)
csv.field_size_limit(DOCUMENT_BYTES)


class CsvFormat(NamedTuple):
    delimiter: str
    quoted: bool = True
    escaped: bool = False
    """A backslash comes before a quote mark, a separator or a backslash that is part of the text."""
    spaced: bool = False
    """A space follows each separator."""

    def parse(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        if self.escaped:
            # The parser drops every backslash, so double those that escape nothing, as in C:\temp.
            backslash = re.compile(rf'(\\[\\"\r\n{re.escape(self.delimiter)}])|\\')
            lines = (backslash.sub(lambda found: found[1] or "\\\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            escapechar="\\" if self.escaped else None,
            skipinitialspace=self.spaced,
            strict=strict,
        )


def find_csv_format(text: Text, request: Request, file_format: str | None) -> tuple[CsvFormat, Sample]:
    hint = _EXCEL_HINT.match(text.head)
    lines = io.StringIO(text.head, newline="").readlines()
    if hint:
        lines[0] = "\n"
    if not text.is_all_in_head and len(lines) > 1:
        lines.pop()

    if request.delimiter is not None:
        delimiters = _checked(request.delimiter)
    elif request.input_format in ("tsv", "tsv-unquoted"):
        delimiters = "\t"
    else:
        delimiters = hint[1] if hint else ",\t;|" if file_format in ("csv", "csv-backslash") else "\t,;|"
    usual, candidates = "\t" if file_format == "tsv" else ",", []
    for delimiter in delimiters:
        if delimiter in text.head or len(delimiters) == 1 or delimiter == usual:
            csv_format = CsvFormat(
                delimiter, _is_quoted(lines, delimiter, request), request.input_format == "csv-backslash"
            )
            candidates.append((csv_format, _sample(lines, csv_format)))
    csv_format, sample = max(candidates, key=lambda found: (*_fit(found[1], request), found[0].delimiter == usual))

    names = sample[named_header(sample, request) or 0][1] if sample else []
    if len(names) > 1 and all(name.startswith(" ") for name in names[1:]):
        csv_format = csv_format._replace(spaced=True)
        sample = _sample(lines, csv_format)
    return csv_format, sample


def _checked(delimiter: str) -> str:
    delimiter = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise SettingError(f"--delimiter takes one character, such as ';', or the word tab; not {delimiter!r}.")
    return delimiter


def _sample(lines: list[str], csv_format: CsvFormat) -> Sample:
    sample: list[tuple[int, list[str]]] = []
    parser, position = csv_format.parse(lines, strict=False), 1
    with suppress(csv.Error):
        for cells in parser:
            if not is_blank(cells):
                sample.append((position, cells))
            if len(sample) == SAMPLE_ROWS:
                break
            position = parser.line_num + 1
    return sample


def _fit(sample: Sample, request: Request) -> tuple[bool, float]:
    """Whether the wanted columns are found by name, then the share of rows that split into the usual width."""
    if not sample:
        return False, 0
    index = named_header(sample, request)
    if index is not None:
        width = len(sample[index][1])
        return True, float(width > 1)
    width, count = Counter(len(cells) for _, cells in sample).most_common(1)[0]
    return False, (count / len(sample) if width > 1 else 0)


def _is_quoted(lines: list[str], delimiter: str, request: Request) -> bool:
    """Spreadsheets quote tab-separated files as they do CSV, but most other programs write quote marks bare."""
    if request.input_format is not None:
        return request.input_format != "tsv-unquoted"
    if delimiter != "\t":
        return True
    filled = [line for line in lines if line.strip("\r\n")]
    if len({line.count("\t") for line in filled}) != 1 or "\t" not in filled[0]:
        return True
    # Every line has a whole row of tabs, so quotes are quoting only if they are well formed and join no lines.
    parser = CsvFormat("\t").parse(filled)
    try:
        return sum(1 for _ in parser) == len(filled)
    except csv.Error:
        return False
