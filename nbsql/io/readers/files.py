"""Open a path or a pipe, tell its format, and hand it to that format's reader."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nbsql.errors import SettingError, SourceError
from nbsql.io.readers.chunks import Reader, Request
from nbsql.io.readers.delimited import FAST_TEXT_LABEL, read_delimited, read_fast_text, read_lines
from nbsql.io.readers.folders import read_folder
from nbsql.io.readers.json_values import JSON_START, read_json
from nbsql.io.readers.paths import format_by_extension
from nbsql.io.readers.streams import Stream, Text, open_stream
lazy from nbsql.io.readers.parquet import read_parquet
lazy from nbsql.io.readers.workbooks import read_workbook

_DELIMITED = ("csv", "csv-backslash", "tsv", "tsv-unquoted")
INPUT_FORMATS = (*_DELIMITED, "json", "jsonl", "parquet", "xlsx", "fasttext", "lines", "documents")
_BY_SIGNATURE = {b"PAR1\x15": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_UNREADABLE = {b"7z\xbc\xaf": "7z", b"%PDF-": "PDF"}


def read_file(source: Any, request: Request, resources: ExitStack) -> Reader:
    if request.input_format not in (None, *INPUT_FORMATS):
        raise SettingError(f"--input-format is one of {', '.join(INPUT_FORMATS)}; not {request.input_format!r}.")
    if isinstance(source, Path) and os.path.isdir(source):
        return read_folder(source, request)
    stream = open_stream(source, resources)
    file_format = request.input_format or _format_of(stream)

    if file_format == "documents":
        raise SettingError(f"--input-format documents is for a folder, which {stream.name} is not.")
    if file_format == "parquet":
        request.allow_only(source="a Parquet file")
        return read_parquet(stream.seekable_file(resources), stream.name, request)
    if file_format == "xlsx":
        request.allow_only("--sheet", "--no-header", source="a workbook")
        return read_workbook(stream.seekable_file(resources), stream.name, request)

    request.allow_only("--encoding", "--delimiter", "--no-header", source="a text file")
    text = Text(stream, request)
    if file_format == "lines":
        return read_lines(text, request)
    if file_format == "fasttext" or (file_format is None and text.head.lstrip().startswith(FAST_TEXT_LABEL)):
        return read_fast_text(text, request)
    if file_format in ("json", "jsonl") or (file_format is None and JSON_START.match(text.head)):
        return read_json(text, request, one_per_line=file_format == "jsonl")
    return read_delimited(text, request, file_format)


def _format_of(stream: Stream) -> str | None:
    for signature, kind in _UNREADABLE.items():
        if stream.head.startswith(signature):
            raise SourceError(f"{stream.name} is a {kind} file. Unpack it, or pipe it in as text.")
    if stream.head.startswith(b"PK\x03\x04") and stream.name.lower().endswith(".zip"):
        raise SourceError(f"{stream.name} is a zip archive. Unpack it first.")
    signed = (file_format for signature, file_format in _BY_SIGNATURE.items() if stream.head.startswith(signature))
    return next(signed, None) or format_by_extension(stream.name)
