"""Values and reports in words, the same for a terminal and a notebook."""

import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from nbsql.io.writers.cells import cell_text
lazy from nbsql.results import Evaluation, Explanation, Records, ScoringReport, WriteReport

# What a terminal obeys, what reorders or breaks a line, and what cannot be encoded. Tab and newline are apart.
_ACTIVE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_COUNTS = ("documents", "labels", "vocabulary_size", "occurrences", "mismatches")
_MEASURES = (
    *("probability", "label_probability", "min_probability", "prior", "log_score", "score", "suspicion"),
    *("accuracy", "macro_f1", "log_loss", "calibration_error", "precision", "recall", "f1", "coverage"),
    *("contribution", "temperature"),
)
_METHODS = {"source": "the given source", "leave-one-out": "leave-one-out on the training documents"}
ROWS_AT_EACH_END = 10
_CONFUSIONS = 10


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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def abridged(records: Records) -> list[Mapping[str, Any] | None]:
    """The rows at each end, with None for those between."""
    if len(records) <= 3 * ROWS_AT_EACH_END:
        return list(records)
    return [*records[:ROWS_AT_EACH_END], None, *records[-ROWS_AT_EACH_END:]]


def written(report: WriteReport) -> str:
    counts = ", ".join(
        f"{getattr(report, name):,} {name}" for name in ("added", "replaced", "unchanged", "removed", "skipped")
    )
    missing = f"; {counted(report.not_found, 'id')} not found" if report.not_found else ""
    total = "This was a dry run, and changed nothing. It would have" if report.dry_run else "It has"
    size = counted(report.documents, "document")
    return f'Model "{report.model}" in {report.database}: {counts}{missing}. {total} {size}.'


def tuned(leaderboard: Records | None) -> list[str]:
    if not leaderboard:
        return []
    best = ", ".join(
        f"{k} {shown(k, v)}" for k, v in leaderboard[0].items() if k not in ("rank", "documents") and v is not None
    )
    return [f"Applied the best of {counted(len(leaderboard), 'candidate')}: {best}."]


def scored(report: ScoringReport) -> str:
    place = f" into {report.destination}" if report.destination else ""
    unchanged = f"; {report.unchanged:,} unchanged" if report.unchanged else ""
    return (
        f'Model "{report.model}" in {report.database}: {counted(report.scored, "document")} scored{place}{unchanged}.'
    )


def verdict(explanation: Explanation) -> str:
    if explanation.runner_up is None:
        return f"{shown('label', explanation.label)}, the model's only label"
    label, runner_up = shown("label", explanation.label), shown("label", explanation.runner_up)
    return f"{label} rather than {runner_up}, by log odds of {explanation.log_odds:.3f}"


def method(evaluation: Evaluation) -> str:
    words = "Method: " + _METHODS.get(evaluation.method, f"{evaluation.method} on the training documents")
    if evaluation.method == "source" and evaluation.trained:
        words += f". The model was trained on {evaluation.trained:,} of them, which are held out or left out"
    return words


def headline(evaluation: Evaluation) -> dict[str, Any]:
    names = ("documents", "accuracy", "macro_f1", "log_loss", "calibration_error")
    return {name: getattr(evaluation, name) for name in names}


def sections(evaluation: Evaluation) -> dict[str, Records]:
    """What follows the headline, by title."""
    mistakes = sorted((row for row in evaluation.confusion if row.label != row.predicted), key=lambda r: -r.documents)
    # A threshold that turns no further document away says nothing new.
    steps = [next(rows) for _, rows in groupby(evaluation.coverage, key=lambda row: row.documents)]
    parts = {
        "Labels": evaluation.labels,
        "Largest confusions": Records(evaluation.confusion.columns, mistakes[:_CONFUSIONS]),
        "Accuracy against coverage": Records(evaluation.coverage.columns, steps),
    }
    return {title: part for title, part in parts.items() if part}
