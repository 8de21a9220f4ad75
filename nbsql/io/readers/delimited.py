"""CSV, TSV, plain lines and fastText's lines."""

import re
from itertools import islice

from nbsql.errors import SourceError
from nbsql.io.compressions import split_compression
from nbsql.io.readers.chunks import TOO_LARGE, Reader, Request, gather
from nbsql.io.readers.columns import folded
from nbsql.io.readers.csv_formats import CsvFormat, csv, find_csv_format
from nbsql.io.readers.headers import Cells, Header, Sample, named_header, read_table
from nbsql.io.readers.records import no_records
from nbsql.io.readers.streams import Text, line_ends

FAST_TEXT_LABEL = "__label__"
_LABELS = re.compile(rf"(?<!\S){FAST_TEXT_LABEL}(\S*)")


def read_delimited(text: Text, request: Request, file_format: str | None) -> Reader:
    """`file_format` is None when neither the file's name nor the caller says whether this is a table at all."""
    csv_format, sample = find_csv_format(text, request, file_format)
    may_be_lines = file_format is None and not (request.labelled or request.named_columns or request.delimiter)
    if may_be_lines and not _is_table(sample, request, text.name):
        if len(sample) > 1 and len(sample[0][1]) > 1 and len({len(cells) for _, cells in sample}) == 1:
            request.notes.append("Each line was read as one text. If this is a table, name its column with --text.")
        return read_lines(text, request)
    if not sample:
        if not text.is_all_in_head:
            raise SourceError(f"{text.name} starts with a megabyte of blank rows.")
        return no_records(request)
    reader = read_table(lambda header: _rows(text, csv_format, header, request), sample, request, "line")
    if may_be_lines and len(reader.names) == 1:
        request.notes.append("Line 1 was taken as the header. If it is a document, pass --input-format lines.")
    if not csv_format.quoted and request.input_format is None:
        request.notes.append("Quote marks were read as part of the text; --input-format tsv reads them as quoting.")
    return reader


def read_lines(text: Text, request: Request) -> Reader:
    request.allow_only("--encoding", "--no-header", source="plain lines")
    if request.labelled:
        raise SourceError("Plain lines have no labels. Use a file with a label column, or a folder for each label.")
    columns = request.choose(["text"])
    rows = ((number, (line.rstrip("\r\n"),), len(line)) for number, line in enumerate(text.lines(), 1))
    return Reader(["text"], columns, gather(rows, columns), "line")


def read_fast_text(text: Text, request: Request) -> Reader:
    """A document a line, whose labels are the words that start with ``__label__``."""
    request.allow_only("--encoding", source="fastText's lines")
    columns, lines = request.choose(["label", "text"]), enumerate(text.lines(), 1)
    rows = ((n, (_LABELS.findall(line), _LABELS.sub("", line).strip()), len(line)) for n, line in lines if line.strip())
    return Reader(["label", "text"], columns, gather(rows, columns), "line")


def _is_table(sample: Sample, request: Request, name: str) -> bool:
    """Prose can contain ", text," too, so a header counts only with an id column or a next row of its width."""
    index = named_header(sample, request)
    if index is None:
        return False
    names = sample[index][1]
    if "id" in map(folded, names):
        return True
    if index or len(sample) == 1:
        return False
    return len(sample[1][1]) == len(names) if len(names) > 1 else not split_compression(name)[0].endswith(".txt")


def _rows(text: Text, csv_format: CsvFormat, header: Header, request: Request) -> Cells:
    line = header.data_start + (sum(map(line_ends, header.names)) if header.is_in_source else 0)
    parser, first_line = csv_format.parse(islice(text.lines(), line - 1, None)), line
    may_be_unquoted = csv_format.delimiter == "\t" and request.input_format is None
    try:
        for cells in parser:
            place, line = line, first_line + parser.line_num
            if may_be_unquoted and line - place > 1 and len(cells) > 1:
                tabs = {part.count("\t") for part in "\t".join(cells).splitlines()}
                if tabs == {len(header.names) - 1}:
                    raise SourceError(
                        f"Lines {place} to {line - 1} are one row if quote marks enclose a text, and several if not. "
                        "Say which, with --input-format tsv or --input-format tsv-unquoted."
                    )
            yield place, cells or [""], cells or [""]
    except csv.Error as error:
        raise SourceError(_explain(str(error), line, csv_format)) from None


def _explain(error: str, line: int, csv_format: CsvFormat) -> str:
    if "field limit" in error:
        return f"The row at line {line} {TOO_LARGE}, or opens a quote that is never closed."
    problem = "opens a quote that is never closed" if "end of data" in error else "has a stray quote mark"
    if csv_format.delimiter == "\t":
        return f"The row at line {line} {problem}. If quote marks are just text here, pass --input-format tsv-unquoted."
    return (
        f'The row at line {line} {problem}. Inside a quoted text, a quote mark is written twice (""). '
        'If this file writes it as \\", pass --input-format csv-backslash.'
    )
