"""One self-contained web page of a model's metrics."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

from nbsql.errors import OutputError
from nbsql.io.atomic import replacing, writing
from nbsql.report.findings import Reported, gather
from nbsql.report.page import render
from nbsql.source_options import SourceOptions


def write_report(
    model: Reported,
    path: str | os.PathLike[str],
    source: Any = None,
    labels: Iterable[Any] | None = None,
    *,
    texts: bool = True,
    **options: Unpack[SourceOptions],
) -> Path:
    """Evaluate the model as `Model.evaluate` does, and write the page. Gives the file's path."""
    name = os.fspath(path)
    # This also keeps a mistyped command from overwriting the source or the database.
    if not name.lower().endswith((".html", ".htm")):
        raise OutputError(f"a report is a web page, so end its name in .html: {name!r} does not")
    # The file is created first, so that a wrong folder shows before a long evaluation.
    with replacing(name) as temporary:
        page = render(gather(model, source, labels, options, texts))
        with writing(name):
            temporary.write_bytes(page.encode("utf-8", "replace"))
    return Path(name).expanduser().resolve()
