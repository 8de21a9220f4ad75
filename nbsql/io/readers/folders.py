"""A folder with a folder for each label, and a file for each document."""

from contextlib import ExitStack
from pathlib import Path

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import DOCUMENT_BYTES, TOO_LARGE, Reader, Request, SizedRows, gather
from nbsql.io.readers.paths import files_in
from nbsql.io.readers.streams import Text, open_stream

_NAMES = ["id", "label", "text"]


def read_folder(root: Path, request: Request) -> Reader:
    request.allow_only("--encoding", source="a folder of documents")
    columns = request.choose(_NAMES)
    if request.labelled and all(path.parent == root for path in files_in(root)):
        raise SourceError(f"{root} has no folders of files. Put each label's files in a folder named after the label.")
    return Reader(_NAMES, columns, gather(_rows(root, request), columns))


def _rows(root: Path, request: Request) -> SizedRows:
    for place, path in enumerate(files_in(root), 1):
        relative, text = path.relative_to(root), _read(path, request)
        yield place, (relative.as_posix(), relative.parts[0] if len(relative.parts) > 1 else None, text), len(text)


def _read(path: Path, request: Request) -> str:
    if not path.is_file():
        raise SourceError(f"{path} is a broken link or not a regular file.")
    blocks, size = [], 0
    with ExitStack() as resources:
        stream = open_stream(path, resources)
        if stream.head.startswith((b"%PDF-", b"PK\x03\x04", b"PAR1", b"\x89PNG", b"\xff\xd8\xff")):
            raise SourceError(f"{path} is not plain text, which every file in a folder of documents has to be.")
        for block in Text(stream, request).blocks():
            blocks.append(block)
            size += len(block)
            if size > DOCUMENT_BYTES:
                raise SourceError(f"{path} {TOO_LARGE}.")
    return "".join(blocks)
