"""CSV, TSV and plain lines."""

import csv
from collections.abc import Iterator

from nbsql.compressions import split_compression
from nbsql.errors import SourceError
from nbsql.sources.chunks import TOO_LARGE, Reader, Request, counted, gather
from nbsql.sources.columns import folded
from nbsql.sources.dialects import Dialect, find_dialect
from nbsql.sources.headers import Header, Sample, Tally, find_header, is_blank, named_header
from nbsql.sources.records import read_records
from nbsql.sources.streams import Text


def read_delimited(text: Text, request: Request, file_format: str | None) -> Reader:
    """`file_format` is None when neither the file's name nor the caller says whether this is a table at all."""
    dialect, sample = find_dialect(text, request, file_format)
    may_be_lines = file_format is None and not (request.labelled or request.named_columns or request.delimiter)
    if may_be_lines and not _is_table(sample, request, text.name):
        if len(sample) > 1 and len(sample[0][1]) > 1 and len({len(cells) for _, cells in sample}) == 1:
            request.notes.append("Each line was read as one text. If this is a table, name its column with --text.")
        return read_lines(text, request)
    if not sample:
        if not text.is_all_in_head:
            raise SourceError(f"{text.name} starts with a megabyte of blank rows.")
        return read_records(iter(()), request, "line")
    header = find_header(sample, request, "line")
    if may_be_lines and len(header.names) == 1:
        request.notes.append("Line 1 was taken as the header. If it is a document, pass --input-format lines.")
    if not dialect.quoted and request.input_format is None:
        request.notes.append("Quote marks were read as part of the text; --input-format tsv reads them as quoting.")
    rows = _rows(text, dialect, header, request)
    return Reader(header.names, header.columns, gather(rows, header.columns), "line", hand_typed=True)


def read_lines(text: Text, request: Request) -> Reader:
    request.allow_only("--encoding", "--no-header", source="plain lines")
    if request.labelled:
        raise SourceError("Plain lines have no labels. Use a file with a label column, or a folder for each label.")
    columns = request.choose(["text"])
    rows = ((number, (line.rstrip("\r\n"),), len(line)) for number, line in enumerate(text.lines(), 1))
    return Reader(["text"], columns, gather(rows, columns), "line")


def _is_table(sample: Sample, request: Request, name: str) -> bool:
    """Prose may say ", text," too, so the row under a header has to agree with it."""
    index = named_header(sample, request)
    if index is None:
        return False
    names = sample[index][1]
    if "id" in map(folded, names):
        return True
    if index or len(sample) == 1:
        return False
    return len(sample[1][1]) == len(names) if len(names) > 1 else not split_compression(name)[0].endswith(".txt")


def _rows(text: Text, dialect: Dialect, header: Header, request: Request) -> Iterator[tuple[int, list[str], int]]:
    lines = text.lines()
    first_data_line = header.data_start
    if header.is_in_source:
        first_data_line += sum(name.replace("\r\n", "\n").replace("\r", "\n").count("\n") for name in header.names)
    for _ in range(first_data_line - 1):
        next(lines, None)

    parser = dialect.parse(lines)
    width, tally = header.named_width, Tally("line")
    repeated = header.names if header.is_in_source and width > 1 else None
    is_quoted_tsv = dialect.delimiter == "\t" and dialect.quoted
    line = first_data_line
    try:
        for cells in parser:
            position, line = line, first_data_line + parser.line_num
            content = "".join(cells)
            if (not content or content.isspace()) and width > 1:
                if len(cells) > 1:
                    tally.blank(position)
                continue
            if cells == repeated:
                tally.repeated_header(position)
                continue
            if len(cells) != width:
                cells = _fitted(cells or [""], header, width, position, tally)
            if is_quoted_tsv and line - position > 1 and "\t" in content:
                tally.maybe_merged(position)
            yield position, cells, len(content)
    except csv.Error as error:
        raise SourceError(_explain(error, line, dialect)) from None
    request.notes.extend(tally.notes())


def _fitted(cells: list[str], header: Header, width: int, position: int, tally: Tally) -> list[str]:
    if len(cells) < width or not is_blank(cells[len(header.names) :]):
        raise SourceError(
            f"Line {position} has {counted(len(cells), 'field')} where the "
            f"{'header' if header.is_in_source else 'first row'} has {width}. "
            "A text that holds the separator or a line end must be in quotes; --delimiter names another separator."
        )
    if not is_blank(cells[width:]):
        tally.spilled(position)
    return cells


def _explain(error: csv.Error, line: int, dialect: Dialect) -> str:
    if "field limit" in str(error):
        return f"The row at line {line} {TOO_LARGE}, or opens a quote that is never closed."
    problem = "opens a quote that is never closed" if "end of data" in str(error) else "has a stray quote mark"
    if dialect.delimiter == "\t":
        return f"The row at line {line} {problem}. If quote marks are just text here, pass --input-format tsv-unquoted."
    return f'The row at line {line} {problem}. Inside a quoted text, a quote mark is written twice ("").'
