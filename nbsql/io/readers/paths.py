"""Which files a path, a glob or a folder stands for."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from nbsql.errors import SourceError
from nbsql.io.compressions import split_compression
from nbsql.io.readers.chunks import Request
from nbsql.io.readers.columns import listed
from nbsql.plurals import counted

_FORMATS = {f".{name}": name for name in ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")}
_FORMATS |= {".tab": "tsv", ".ndjson": "jsonl"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}
_MOST_WORDS_IN_A_NAME = 3


def is_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) or callable(getattr(source, "read", None))


def file_name(file: Any) -> str:
    if isinstance(file, str | os.PathLike):
        return "stdin" if file == "-" else os.fsdecode(file)
    return name if isinstance(name := getattr(file, "name", None), str) and name else "The file"


def format_by_extension(name: str) -> str | None:
    return _FORMATS.get(os.path.splitext(split_compression(name)[0])[1])


def looks_like_data_file(text: str) -> bool:
    """Whether this reads as a file's name, and not as a sentence that ends in one. The disk is never consulted."""
    if not (format_by_extension(text) or split_compression(text)[1] or text.lower().endswith(".txt")):
        return False
    words = text.split()
    return "\n" not in text and (len(words) <= _MOST_WORDS_IN_A_NAME or "/" in words[0] or "\\" in words[0])


def find_files(given: Sequence[Any], request: Request) -> list[Any]:
    """Each file once, in order. A folder of documents stays a folder."""
    files: dict[Any, Any] = {}
    for each in given:
        if not is_file(each):
            raise SourceError(f"A list of files holds a value of type {type(each).__name__}.")
        if each == "-" or hasattr(each, "read"):
            files[each] = each
            continue
        for path in _matches(each):
            for file in (_tables_in(path, request) if os.path.isdir(path) else []) or [path]:
                files.setdefault(os.path.abspath(file), file)
    return list(files.values())


def is_among(file: str | os.PathLike[str], given: Iterable[Any]) -> bool:
    """Whether reading these paths, globs and folders would read this file."""
    if not os.path.exists(target := os.path.expanduser(file)):
        return False
    paths = (path for each in given if isinstance(each, os.PathLike) for path in _matches(each) if os.path.exists(path))
    return any(each.samefile(target) for path in paths for each in (files_in(path) if path.is_dir() else [path]))


def _matches(given: str | os.PathLike[str]) -> list[Path]:
    """A name is a glob only if no file has that very name."""
    if not (name := os.path.expanduser(os.fsdecode(given))):
        raise SourceError("The file's name is empty.")
    found = [] if os.path.lexists(name) else sorted(glob.glob(name, recursive=True))
    return [Path(path) for path in found or [name]]


def files_in(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """At any depth, in the order of their names, and without hidden files."""
    if (real := folder.resolve()) in ancestors:
        raise SourceError(f"{folder} is a link to a folder that holds it.")
    try:
        paths = sorted(folder.iterdir(), key=lambda path: path.name)
    except OSError as error:
        raise SourceError(f"Cannot read {folder}: {error.strerror}.") from None
    for path in paths:
        if not path.name.startswith((".", "~$")) and path.name.lower() not in _SYSTEM_FILES:
            yield from files_in(path, ancestors | {real}) if path.is_dir() else [path]


def _tables_in(folder: Path, request: Request) -> list[Path]:
    """The files whose rows are the documents, or none if each file is itself a document."""
    if request.input_format == "documents":
        return []
    # Spark and Hive leave markers such as _SUCCESS beside their parts.
    files = [file for file in files_in(folder) if format_by_extension(file.name) or not file.name.startswith("_")]
    tables = [file for file in files if format_by_extension(file.name)]
    if not tables:
        return files if request.input_format or listed(request.text) not in ([], ["text"]) else []
    if others := [file for file in files if not format_by_extension(file.name)]:
        if len(others) > len(tables) and not (request.input_format or request.text or request.label):
            if all(table.parent == folder for table in tables):
                return []
            raise SourceError(
                f"{folder} holds both tables, such as {tables[0]}, and other files. To read the tables' rows, name "
                "their column with --text; to read each file as one document, pass --input-format documents."
            )
        request.notes.append(f"Skipped {counted(len(others), 'file')} of no table format, such as {others[0]}.")
    return tables
