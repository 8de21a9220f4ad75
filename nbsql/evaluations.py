"""From a tally of outcomes to an evaluation."""

from typing import Any

from nbsql import advice
from nbsql.engines.base import Row, Session
from nbsql.results import Evaluation, typed_records
from nbsql.sql.tuning import metrics
from nbsql.value_types import LABEL_SEPARATOR


def from_tally(session: Session, model: Row, tally: list[Row], notes: list[str], method: str = "source") -> Evaluation:
    rows = session.run(
        metrics._metrics, model=model["model"], **{name: [row[name] for row in tally] for name in metrics.TALLY}
    )
    known = {row["label"] for row in session.view("priors", model["model"])}
    given = {label for row in tally if row["actual"] for label in row["actual"].split(LABEL_SEPARATOR)}
    notes = [*notes, *advice.on_unknown_labels(given - known)]
    parts: dict[str, Any] = {
        part: typed_records(model, columns.split(), (row for row in rows if row["part"] == part))
        for part, columns in metrics.PARTS.items()
    }
    return Evaluation(method, **parts.pop("summary")[0], **parts, notes=notes)
