"""Put the page in its file, whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Unpack
from uuid import uuid4

from nbsql.errors import OutputError
from nbsql.report.findings import Reported, gather
from nbsql.report.page import render
from nbsql.source_options import SourceOptions


def write_report(
    model: Reported,
    path: str | os.PathLike[str],
    source: Any = None,
    labels: Iterable[Any] | None = None,
    **options: Unpack[SourceOptions],
) -> Path:
    """Evaluate the model as `Model.evaluate` does, and write the page. Gives the file's path."""
    name = os.fspath(path)
    # This also keeps a slip of the hand from overwriting the source or the database.
    if not name.lower().endswith((".html", ".htm")):
        raise OutputError(f"a report is a web page, so end its name in .html: {name!r} does not")
    # Resolved, so that a link goes on pointing at the report.
    target = Path(os.path.realpath(os.path.expanduser(name)))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise OutputError(f"cannot write {name}: it is {'read-only' if target.is_file() else 'not a regular file'}")
    partial = target.with_name(f".nbsql-{uuid4().hex}.tmp")
    try:
        # Created first, so that a wrong folder shows before a long evaluation.
        with _reporting(name):
            partial.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, partial)
        page = render(gather(model, source, labels, options))
        with _reporting(name):
            partial.write_bytes(page.encode("utf-8", "replace"))
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()
    return target


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {name}: {error.strerror or error}") from None
