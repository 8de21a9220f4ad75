"""Open a path or a pipe, tell its format, and hand it to that format's reader."""

import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nbsql.compressions import split_compression
from nbsql.errors import SettingError, SourceError
from nbsql.sources.chunks import Reader, Request
from nbsql.sources.delimited import read_delimited, read_lines
from nbsql.sources.folders import read_folder
from nbsql.sources.json_values import json_values
from nbsql.sources.records import read_records
from nbsql.sources.streams import Stream, Text
lazy from nbsql.sources.parquet import read_parquet
lazy from nbsql.sources.workbooks import read_workbook

INPUT_FORMATS = ("csv", "tsv", "tsv-unquoted", "json", "jsonl", "parquet", "xlsx", "lines")

_BY_EXTENSION = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}
_BY_SIGNATURE = {b"PAR1\x15": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}
_UNREADABLE = {b"7z\xbc\xaf": "7z", b"%PDF-": "PDF"}
# Strict enough that a line such as "[urgent] card failed" is not taken for JSON.
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"(\\.|[^"\\])*"\s*:|\s*\[\s*("(\\.|[^"\\])*"\s*(,|\]\s*$)|\]\s*$)')


def read_file(source: Any, request: Request, resources: ExitStack) -> Reader:
    if request.input_format not in (None, *INPUT_FORMATS):
        raise SettingError(f"--input-format is one of {', '.join(INPUT_FORMATS)}; not {request.input_format!r}.")
    if not hasattr(source, "read") and source != "-" and os.path.isdir(source):
        if request.input_format is not None:
            raise SettingError("--input-format does not apply to a folder.")
        return read_folder(Path(source), request)
    stream = _open(source, resources).decompressed(resources)
    file_format = request.input_format or _format_of(stream)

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
    if file_format in ("json", "jsonl") or (file_format is None and _JSON_START.match(text.head)):
        request.allow_only("--encoding", source="JSON")
        return read_records(json_values(text, one_per_line=file_format == "jsonl"), request, "line")
    return read_delimited(text, request, file_format)


def _open(source: Any, resources: ExitStack) -> Stream:
    if source == "-":
        return Stream(sys.stdin.buffer, "stdin")
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        return Stream(source, name if isinstance(name, str) and name else "The file")
    path = os.path.expanduser(os.fsdecode(source))
    try:
        return Stream(resources.enter_context(open(path, "rb")), path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = " A string is a path: give texts in a list, or on stdin." if " " in path and "/" not in path else ""
        raise SourceError(f"Cannot read {path!r:.200}: {reason}.{hint}") from None


def _format_of(stream: Stream) -> str | None:
    for signature, kind in _UNREADABLE.items():
        if stream.head.startswith(signature):
            raise SourceError(f"{stream.name} is a {kind} file. Unpack it, or pipe it in as text.")
    if stream.head.startswith(b"PK\x03\x04") and stream.name.lower().endswith(".zip"):
        raise SourceError(f"{stream.name} is a zip archive. Unpack it first.")
    for signature, file_format in _BY_SIGNATURE.items():
        if stream.head.startswith(signature):
            return file_format
    return _BY_EXTENSION.get(os.path.splitext(split_compression(stream.name)[0])[1])
