"""Ask the database for everything that a report shows."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Unpack

from nbsql.errors import DatabaseError
from nbsql.results import Evaluation, Record, Records
from nbsql.source_options import AlreadyOpen, SourceOptions, names_a_source

TERMS_A_LABEL = 8
SUSPECTS = 50
MISTAKES_A_CELL, MOST_MISTAKES = 20, 1000

_INSUFFICIENT_PRIVILEGE, _READ_ONLY = "42501", "25006"


class Reported(Protocol):
    """What a report asks of a `Model`."""

    def info(self) -> Record: ...
    def priors(self) -> Records: ...
    def terms(self, top: int) -> Records: ...
    def audit(self, top: int, source: Any = None, labels: Any = None, **options: Unpack[SourceOptions]) -> Records: ...
    def mistakes(self, source: Any, labels: Any, **options: Unpack[SourceOptions]) -> Records: ...
    def evaluate(self, source: Any, labels: Any, **options: Unpack[SourceOptions]) -> Evaluation: ...
    def _evaluate_and_audit(self, top: int) -> tuple[Evaluation, Records]: ...
    def _labelled(self, source: Any, labels: Any, options: dict[str, Any]) -> object: ...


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
    documents: list[Record]
    """The mistakes that are listed, with their texts."""


def gather(model: Reported, source: Any, labels: Iterable[Any] | None, options: SourceOptions, texts: bool) -> Findings:
    info, priors = model.info(), model.priors()
    can_hold_out = info.labels > 1
    described = _described(source, options)
    has_source = can_hold_out and names_a_source(source, labels, options)
    again = _replayed(model, source, labels, options) if has_source and texts and not info.multi_label else None
    evaluation = model.evaluate(*(again() if again else (source, labels)), **options) if has_source else None
    notes, documents, suspects = [], [], None
    try:
        documents = _listed(model.mistakes(*again(), **options)) if again else []
    except DatabaseError as error:
        if _sqlstate(error) not in (_READ_ONLY, _INSUFFICIENT_PRIVILEGE):
            raise
        again = None
        notes.append("The mistakes are not listed: that takes a temporary table, which this connection may not make.")
    try:
        if can_hold_out and described:
            suspects = model.audit(SUSPECTS, *again(), **options) if again else model.audit(SUSPECTS)
        elif can_hold_out:
            evaluation, suspects = model._evaluate_and_audit(SUSPECTS)
    except DatabaseError as error:
        if _sqlstate(error) != _INSUFFICIENT_PRIVILEGE:
            raise
        if not described:
            raise DatabaseError(
                "this role may not read the training documents: give a labelled source to report on"
            ) from error
    terms = _top_terms(model)
    notes += evaluation.notes if evaluation else []
    if model.info().version != info.version:
        notes.append("The model changed while this report was made, so its parts may disagree.")
    return Findings(info, described, evaluation, priors, terms, suspects, notes, documents)


def _replayed(model: Reported, source: Any, labels: Any, options: SourceOptions) -> Callable[[], tuple[Any, Any]]:
    """Gives the source and its labels anew for each verb. A stream can be read only once, so its rows are held."""
    open_source = model._labelled(source, labels, dict(options))
    if not isinstance(open_source, AlreadyOpen):
        return lambda: (source, labels)
    rows = open_source.rows
    batches, notes = list(rows.batches), [[*rows.notes]]
    # The first verb tells the notes.
    return lambda: (replace(rows, batches=iter(batches), notes=notes.pop() if notes else []), None)


def _listed(mistakes: Records) -> list[Record]:
    """The surest of each cell of the confusion matrix. Where they are too many, each cell gives up its last ones."""
    seen: Counter[tuple[Any, Any]] = Counter()
    placed = []
    for order, row in enumerate(mistakes):
        seen[row.label, row.predicted] += 1
        placed.append((seen[row.label, row.predicted], order))
    kept = sorted(order for place, order in sorted(placed)[:MOST_MISTAKES] if place <= MISTAKES_A_CELL)
    return [mistakes[order] for order in kept]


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


def _sqlstate(error: DatabaseError) -> str | None:
    cause = getattr(error.__cause__, "orig", error.__cause__)
    return getattr(cause, "sqlstate", None)
