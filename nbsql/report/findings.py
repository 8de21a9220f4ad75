"""Ask the database for everything that a report shows."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Unpack

from nbsql.errors import DatabaseError
from nbsql.results import Evaluation, Record, Records
from nbsql.source_options import SourceOptions, names_a_source

TERMS_A_LABEL = 8
SUSPECTS = 50

_INSUFFICIENT_PRIVILEGE = "42501"


class Reported(Protocol):
    """What a report asks of a `Model`."""

    def info(self) -> Record: ...
    def priors(self) -> Records: ...
    def terms(self, top: int) -> Records: ...
    def audit(self, top: int) -> Records: ...
    def evaluate(self, source: Any, labels: Any, **options: Unpack[SourceOptions]) -> Evaluation: ...
    def _evaluate_and_audit(self, top: int) -> tuple[Evaluation, Records]: ...


@dataclass(frozen=True)
class Findings:
    info: Record
    source: str | None
    """What the model was evaluated on, in words; None for its own training documents."""
    evaluation: Evaluation | None
    """None for a model with one label, which is never wrong."""
    priors: Records
    terms: dict[Any, list[Record]]
    """By label."""
    suspects: Records | None
    """None where no training document can be held out, or read by this role."""
    notes: list[str]


def gather(model: Reported, source: Any, labels: Iterable[Any] | None, options: SourceOptions) -> Findings:
    info, priors = model.info(), model.priors()
    can_hold_out = info.labels > 1
    described = _described(source, options)
    has_source = can_hold_out and names_a_source(source, labels, options)
    evaluation = model.evaluate(source, labels, **options) if has_source else None
    suspects = None
    try:
        if can_hold_out and described:
            suspects = model.audit(SUSPECTS)
        elif can_hold_out:
            evaluation, suspects = model._evaluate_and_audit(SUSPECTS)
    except DatabaseError as error:
        if not _is_denied(error):
            raise
        if not described:
            raise DatabaseError(
                "this role may not read the training documents: give a labelled source to report on"
            ) from error
    terms = _top_terms(model)
    notes = list(evaluation.notes) if evaluation else []
    if model.info().version != info.version:
        notes.append("The model changed while this report was made, so its parts may disagree.")
    return Findings(info, described, evaluation, priors, terms, suspects, notes)


def _top_terms(model: Reported) -> dict[Any, list[Record]]:
    terms: dict[Any, list[Record]] = defaultdict(list)
    for row in model.terms(TERMS_A_LABEL):
        # A score of 0 or less marks a term that is no more common here than elsewhere.
        # A page gets passed around, and the terms of a single document could give its text away.
        if row.score > 0 and row.documents > 1:
            terms[row.label].append(row)
    return terms


def _described(source: Any, options: SourceOptions) -> str | None:
    """A page gets passed around, so it holds no folder and no query text."""
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else Path(source).name or "a folder"
    if options.get("table") is not None:
        return f"the table {options['table']}"
    if options.get("query") is not None:
        return "a query"
    return None if source is None else "the given source"


def _is_denied(error: DatabaseError) -> bool:
    cause = getattr(error.__cause__, "orig", error.__cause__)
    return getattr(cause, "sqlstate", None) == _INSUFFICIENT_PRIVILEGE
