"""A folder with a folder for each label, and a file for each document."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nbsql.errors import SourceError
from nbsql.sources.chunks import DOCUMENT_BYTES, TOO_LARGE, Reader, Request, counted, gather
from nbsql.sources.streams import Stream, Text

_NAMES = ["id", "label", "text"]
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}


def read_folder(root: Path, request: Request) -> Reader:
    request.allow_only("--encoding", source="a folder")
    columns = request.choose(_NAMES)
    if request.labelled and not any(path.is_dir() for path in _entries(root)):
        raise SourceError(f"{root} has no folders in it. Put each label's files in a folder named after the label.")
    return Reader(_NAMES, columns, gather(_rows(root, request), columns))


def _rows(root: Path, request: Request) -> Iterator[tuple[int, tuple[str, str | None, str], int]]:
    # Each file's note on its encoding is gathered here, to be summed up in one.
    for_files = replace(request, notes=[])
    for position, path in enumerate(_files(root, frozenset()), 1):
        relative = path.relative_to(root)
        text = _read(path, for_files)
        yield position, (relative.as_posix(), relative.parts[0] if len(relative.parts) > 1 else None, text), len(text)
    if for_files.notes:
        request.notes.append(f"Guessed the encoding of {counted(len(for_files.notes), 'file')}: {for_files.notes[0]}")


def _entries(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir(), key=lambda path: path.name)
    except OSError as error:
        raise SourceError(f"Cannot read {folder}: {error.strerror}.") from None
    return [path for path in paths if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES]


def _files(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        raise SourceError(f"{folder} is a link to a folder that holds it.")
    for path in _entries(folder):
        if path.is_dir():
            yield from _files(path, ancestors | {real})
        else:
            yield path


def _read(path: Path, request: Request) -> str:
    if not path.is_file():
        raise SourceError(f"{path} is a broken link or not a regular file.")
    blocks, size = [], 0
    try:
        with ExitStack() as resources:
            stream = Stream(resources.enter_context(path.open("rb")), str(path)).decompressed(resources)
            if stream.head.startswith((b"%PDF-", b"PK\x03\x04", b"PAR1", b"\x89PNG", b"\xff\xd8\xff")):
                raise SourceError(f"{path} is not plain text, which every file in a folder of documents has to be.")
            for block in Text(stream, request).blocks():
                blocks.append(block)
                size += len(block)
                if size > DOCUMENT_BYTES:
                    raise SourceError(f"{path} {TOO_LARGE}.")
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.") from None
    return "".join(blocks)
