"""The first step of a write: refusing a source that cannot be right."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.errors import SourceError
from nbsql.sql.compiler.expressions import Expr, Record, column, message
from nbsql.sql.compiler.templates import Lines, Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import label_sets, tokeniser

LONGEST_KEY = 500
"""In characters, for an id, a label or a caller's term: four bytes each still fit an index entry."""
LEAST_WEIGHT, GREATEST_WEIGHT = 1e-9, 1e9
LARGEST_COUNT = 10**9
_LARGE_SOURCE = 200

INCOMING = "position bigint, id text, label text, weight double, digest bigint"
"""The stage `incoming`: the source's rows without their texts. One with no label is not a training document."""

_NO_ID = "has no id"
_LONG_ID, _LONG_LABEL = (f"has {what} of more than {LONGEST_KEY} characters" for what in ("an id", "a label"))
_BAD_WEIGHT = f"has a weight that is not 0 or a number from {LEAST_WEIGHT:g} to {GREATEST_WEIGHT:g}"
_FLAWS = {
    _NO_ID: t"id IS NULL",
    _LONG_ID: t"length(id) > {LONGEST_KEY}",
    _LONG_LABEL: t"length(label) > {LONGEST_KEY}",
    _BAD_WEIGHT: t"weight <> 0 AND weight NOT BETWEEN {LEAST_WEIGHT} AND {GREATEST_WEIGHT}",
}


def flaw() -> Template:
    """In words, what keeps a row from being trained, or NULL."""
    several = {f"has {label_sets.NEEDS_SETTING}": t"{label_sets.are_several(column('label'))} AND NOT multi_label"}
    return t"CASE {Lines([t'WHEN {test} THEN {words}' for words, test in (_FLAWS | several).items()], '')} END"


def survey(routine: Routine, options: Record) -> tuple[Staged, Record]:
    """Gives the stage `incoming`, and figures about it."""
    source = routine.staged("source")
    rows = t"""
        SELECT position, id, CASE WHEN trim(label) <> '' AND coalesce(weight, 1) <> 0 THEN label END AS label,
            coalesce(weight, 1) AS weight, digest
        FROM {source}"""
    incoming = routine.stage("incoming", query(INCOMING, rows), in_batches=True)
    rows = t"""
        SELECT count(*) AS all_rows, count(label) AS labelled, count(DISTINCT label) AS labels,
            count(id) AS identified, count(DISTINCT id) AS ids,
            min(position) FILTER (WHERE {_FLAWS[_NO_ID]}) AS no_id,
            min(position) FILTER (WHERE {_FLAWS[_LONG_ID]}) AS long_id,
            min(position) FILTER (WHERE {_FLAWS[_LONG_LABEL]}) AS long_label,
            min(position) FILTER (WHERE {_FLAWS[_BAD_WEIGHT]}) AS bad_weight,
            min(position) FILTER (WHERE {label_sets.are_several(column("label"))}) AS several
        FROM {incoming}"""
    names = [
        "all_rows",
        "labelled",
        "labels",
        "identified",
        "ids",
        "no_id",
        "long_id",
        "long_label",
        "bad_weight",
        "several",
    ]
    figures = routine.let("source", query(", ".join(f"{name} bigint" for name in names), rows))

    def at(position: Expr, problem: str, *also: Expr) -> tuple[Expr, Expr]:
        return sa.and_(position.is_not(None), *also), message(t"{options.position_name} {position} {problem}")

    swapped = "are the label and text columns swapped?"
    nearly_all_differ = sa.and_(figures.labelled >= _LARGE_SOURCE, figures.labels * 10 > figures.labelled * 8)
    routine.refuse(
        SourceError,
        (
            sa.and_(options.verb == "replace", figures.labelled == 0),
            "the source has no labelled rows to replace the model",
        ),
        at(figures.no_id, _NO_ID, options.ids != "none", options.verb != "forget"),
        (
            sa.and_(options.verb.not_in(["import", "follow"]), figures.several.is_(None), nearly_all_differ),
            message(t"{figures.labelled} rows have {figures.labels} different labels: {swapped}"),
        ),
        at(figures.long_id, _LONG_ID),
        at(figures.long_label, f"{_LONG_LABEL}: {swapped}"),
        at(figures.bad_weight, _BAD_WEIGHT),
    )
    with routine.when(options.has_terms):
        rows = t"""
            SELECT min(position) AS position FROM {tokeniser.given_terms(t"{source}")} AS given
            WHERE length(term) > {LONGEST_KEY} OR count NOT BETWEEN 0 AND {LARGEST_COUNT}"""
        problem = f"has a term of more than {LONGEST_KEY} characters, or a count outside 0 to {LARGEST_COUNT:g}"
        routine.refuse(SourceError, at(routine.let("wrong", query("position bigint", rows)).position, problem))
    return incoming, figures
