"""The notes that come back with a result."""

import os
import warnings
from collections.abc import Iterable

from nbsql.display.wording import inert
from nbsql.engines.base import Row, Session, Source
from nbsql.errors import NbsqlWarning
from nbsql.sources import Rows
from nbsql.sql import changes

_LISTED = 10
_FEW_DOCUMENTS = 10


def warn(notes: Iterable[str]) -> None:
    """A script never looks at a report's notes. Call this after the commit, since a filter may make it raise."""
    for note in notes:
        warnings.warn(inert(note), NbsqlWarning, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


def on_source(source: Source) -> list[str]:
    return source.notes if isinstance(source, Rows) else []


def on_unknown_labels(labels: set[str]) -> list[str]:
    listed = ", ".join(map(repr, sorted(labels)[:_LISTED])) + (", …" if len(labels) > _LISTED else "")
    return [f"The model lacks these labels, so their documents count as errors: {listed}."] if labels else []


def on_repeats(session: Session, model: str, report: Row) -> list[str]:
    """For rows with no ids. The count reads every document, so it is taken only after a write of some size."""
    added, documents = report["added"], report["documents"]
    if not max(_FEW_DOCUMENTS, documents / 10) <= added < documents:
        return []
    repeats = session.run(changes._repeats, model=model, newest=added)[0]["documents"]
    note = (
        f"{repeats:,} of the added documents have the text of an earlier one, and now count twice. "
        "If this is a corrected copy of what was trained, run sync with it to keep only this copy."
    )
    return [note] if 2 * repeats > added else []
