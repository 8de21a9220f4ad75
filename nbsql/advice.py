"""The notes that come back with a result."""

import os
import warnings
from collections.abc import Iterable

from nbsql.display.wording import inert
from nbsql.engines.base import Source
from nbsql.errors import NbsqlWarning
from nbsql.io.readers import Rows
from nbsql.sql.training.labels import LOOK_ALIKE

_LISTED = 10


def warn(notes: Iterable[str]) -> None:
    """A script never looks at a report's notes. Call this after the commit, since a filter may make it raise."""
    for note in notes:
        warnings.warn(inert(note), NbsqlWarning, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))


def on_source(source: Source) -> list[str]:
    return source.notes if isinstance(source, Rows) else []


def on_unknown_labels(labels: set[str]) -> list[str]:
    listed = ", ".join(map(repr, sorted(labels)[:_LISTED])) + (", …" if len(labels) > _LISTED else "")
    return [f"The model lacks these labels, so their documents count as errors: {listed}."] if labels else []


def on_write(source: Source, from_database: list[str]) -> list[str]:
    """A reader sees labels that look alike within its source, and so does the database."""
    notes = on_source(source)
    is_told = any(note.endswith(LOOK_ALIKE) for note in notes)
    return [*notes, *(note for note in from_database if not (is_told and note.endswith(LOOK_ALIKE)))]
