"""From a tally of outcomes to an evaluation."""

from typing import Any

from nbsql import advice
from nbsql.engines.base import Row, Session
from nbsql.results import Evaluation, typed_records
from nbsql.sql import evaluation


def from_tally(session: Session, model: Row, tally: list[Row], notes: list[str]) -> Evaluation:
    rows = session.run(evaluation._metrics, **{name: [row[name] for row in tally] or None for name in evaluation.TALLY})
    known = {row["label"] for row in session.view("priors", model["model"])}
    notes = [*notes, *advice.on_unknown_labels({row["actual"] for row in tally} - known)]
    parts: dict[str, Any] = {
        part: typed_records(model, columns.split(), (row for row in rows if row["part"] == part))
        for part, columns in evaluation.PARTS.items()
    }
    return Evaluation(tally[0].get("method", "source"), **parts.pop("summary")[0], **parts, notes=notes)
