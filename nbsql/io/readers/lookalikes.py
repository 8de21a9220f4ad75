"""Labels that are probably mistakes: one label typed two ways, or an export's spelling of a missing value."""

import unicodedata
from collections.abc import Iterable

from nbsql.io.readers.columns import folded

_BOOLEANS = {"true", "True", "TRUE", "false", "False", "FALSE"}
"""A model takes these spellings for one label."""
_MOST_LABELS = 2000
# Not NA or None, which are often meant: North America, or none of the other labels.
_MISSING = {"null", "(null)", "\\n", "#n/a", "nan", "<na>"}


class Lookalikes:
    """Notes such labels, which stay as written: only the user knows what they mean."""

    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self._spellings: dict[str, str] = {}
        self._missing: set[str] = set()
        self._has_pair = False

    def see(self, labels: Iterable[str | None]) -> None:
        missing = []
        for label in filter(None, labels):
            if label.lower() in _MISSING and label not in self._missing:
                missing.append(label)
            if not self._has_pair and len(self._spellings) <= _MOST_LABELS:
                other = self._spellings.setdefault(folded(unicodedata.normalize("NFKC", label)).rstrip("."), label)
                if other != label and not {other, label} <= _BOOLEANS:
                    self._notes.append(f"The labels {other!a} and {label!a} look alike, but count as two.")
                    self._has_pair = True
        if missing:
            self._missing.update(missing)
            self._notes.append(f"These became labels: {', '.join(missing)}. If they mean no label, leave them blank.")
