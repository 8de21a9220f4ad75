"""Values as text, the same for a terminal and a notebook."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from nbsql.io.writers.cells import cell_text

type Row = Mapping[str, Any]

# Terminal controls other than tab and newline, characters that reorder or break a line, and lone surrogates.
_ACTIVE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_COUNTS = ("documents", "labels", "vocabulary_size", "occurrences", "mismatches")
_MEASURES = (
    *("probability", "label_probability", "min_probability", "prior", "log_score", "score", "suspicion"),
    *("micro_f1", "precision_at_1"),
    *("accuracy", "macro_f1", "log_loss", "calibration_error", "precision", "recall", "f1", "coverage"),
    *("contribution", "temperature", "roc_auc"),
    *("candidate_accuracy", "live_accuracy", "difference", "margin"),
    *("unknown_share", "usual_unknown_share", "confidence", "usual_confidence"),
    *(f"{signal}_{figure}" for signal in ("terms", "fit", "confidence", "labels") for figure in ("shift", "z")),
)
_ROWS_AT_EACH_END = 10


def inert(text: str) -> str:
    """One line, with each control character spelled out."""
    return re.sub(f"[{_ACTIVE}\t\n]", lambda found: ascii(found[0])[1:-1], text)


def inert_lines(text: str) -> str:
    """Keeps tabs and newlines, and spells the other controls as JSON does, so that JSON stays valid."""
    return re.sub(f"[{_ACTIVE}]", lambda found: f"\\u{ord(found[0]):04x}", text)


def shown(column: str, value: Any) -> str:
    """Only nbsql's own measures are rounded or grouped, never an id, a label or a kept value."""
    if value is None:
        return ""
    if column in _MEASURES and isinstance(value, float):
        return f"{value:.4f}"
    if column in _COUNTS and isinstance(value, int):
        return f"{value:,}"
    return inert(cell_text(value))


def shortened(text: str, length: int = 60) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def abridged(rows: Sequence[Row]) -> list[Row | None]:
    """The rows at each end, with None for those between."""
    if len(rows) <= 3 * _ROWS_AT_EACH_END:
        return list(rows)
    return [*rows[:_ROWS_AT_EACH_END], None, *rows[-_ROWS_AT_EACH_END:]]


def assignments(row: Row) -> str:
    return ", ".join(f"{name} {shown(name, value)}" for name, value in row.items() if value is not None)
