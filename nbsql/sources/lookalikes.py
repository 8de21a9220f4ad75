"""Labels that are different texts but probably one label, typed two ways."""

import unicodedata
from collections.abc import Iterable

from nbsql.sources.columns import folded

_MOST_LABELS = 2000


class Lookalikes:
    """Notes the first such pair. Labels stay as written: only the user knows whether they are the same."""

    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self._spellings: dict[str, str] = {}
        self.is_watching = True

    def see(self, labels: Iterable[str | None]) -> None:
        for label in filter(None, labels):
            other = self._spellings.setdefault(folded(unicodedata.normalize("NFKC", label)).rstrip("."), label)
            if other != label:
                self._notes.append(f"The labels {other!a} and {label!a} look alike, but count as two.")
            if other != label or len(self._spellings) > _MOST_LABELS:
                self.is_watching = False
                return
