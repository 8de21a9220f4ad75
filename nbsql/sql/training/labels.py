"""A source's labels beside the model's: which are the same label, and what the user should know of them."""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BOOLEAN, TEXT, Expr, Record, Spelled, column, formula, matches, message
from nbsql.sql.compiler.templates import Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import label_sets, lookup
from nbsql.sql.model.tables import LABELS
from nbsql.sql.training.sources import INCOMING

LOOK_ALIKE = " look alike, but count as two."


@formula(TEXT, result=TEXT)
def _meaning(label: Expr) -> Template:
    """The same for 1 and 1.0, and for true, True and TRUE: programs differ in how they write one value."""
    return t"""
        CASE WHEN {matches(label, "^-?[0-9]+[.]0+$")} THEN split_part({label}, '.', 1)
            WHEN {label} IN ('True', 'TRUE', 'False', 'FALSE') THEN lower({label}) ELSE {label} END"""


_MEANING = _meaning(column("label", TEXT))


def as_in_model(source: Any, model_id: Any = None, known: Template | None = None) -> Template:
    """Adds `actual` to the rows that have a label: that label, as the model or the rows `known` spell it."""
    return t"""
        SELECT source.*, CASE WHEN {Spelled("array_position", TEXT, t"spellings", t"label")} IS NULL
            THEN coalesce(usual, label) ELSE label END AS actual
        FROM {source} LEFT JOIN (
            SELECT min(label) AS usual, array_agg(label) AS spellings, {_MEANING} AS meaning
            FROM {known or t"{LABELS} WHERE model_id = {model_id}"} GROUP BY 3
        ) AS known ON meaning = {_MEANING}
        WHERE trim(label) <> ''"""


def respell(routine: Routine, model: Record, incoming: Staged, verb: Any) -> Record:
    """Spell each staged label as the model does, or else as the source's first such label. Gives how many are `new`
    and `known`."""
    rows = t"""
        SELECT label, min(is_new) = 1 AS is_new, first_value(label) OVER (
            PARTITION BY {_MEANING} ORDER BY min(is_new), label) AS usual
        FROM (
            SELECT label, 0 AS is_new FROM {LABELS} WHERE model_id = {model.model_id} AND {verb} <> 'replace'
            UNION ALL SELECT DISTINCT label, 1 FROM {incoming} WHERE label IS NOT NULL
        ) AS both_sides GROUP BY label"""
    spellings = routine.stage("spellings", query("label text, is_new boolean, usual text", rows))
    rows = t"""
        SELECT count(*) FILTER (WHERE is_new) AS "new", count(*) FILTER (WHERE NOT is_new) AS known,
            count(*) FILTER (WHERE is_new AND label <> usual) AS respelled
        FROM {spellings}"""
    labels = routine.let("labels", query("new bigint, known bigint, respelled bigint", rows))
    # An import restores a model as it was, and one from 0.1.0 may have both spellings.
    with routine.when(sa.and_(labels.respelled > 0, verb != "import")):
        rows = t"""
            SELECT position, id, CASE WHEN is_new THEN usual ELSE label END AS label, weight, digest
            FROM {incoming} LEFT JOIN {spellings} USING (label)"""
        routine.stage(incoming.name, query(INCOMING, rows))
    return labels


def _warn_of_labels(routine: Routine) -> None:
    """After a write, say so if the model cannot tell texts apart, or if a new label looks like another."""
    model = lookup.stored(routine, routine.parameter("model", TEXT))
    own = t"{LABELS} WHERE model_id = {model.model_id}"
    labels = routine.let(
        "labels", query("count bigint, first text", t'SELECT count(*) AS count, min(label) AS "first" FROM {own}')
    )
    routine.warn(
        (
            (labels.count == 1) & ~label_sets.are_several(labels.first),
            message(t"The model has only one label, '{labels.first}', and gives it to every text."),
        ),
        (
            sa.and_(labels.count > 1, model.vocabulary_size == 0),
            "The model has no terms, so it gives every text the same label.",
        ),
    )
    with routine.when(routine.parameter("any_new", BOOLEAN)):
        folded = Spelled("unicode_lower", TEXT, Spelled("normalize", TEXT, t"label"))
        rows = t"""
            SELECT min(label) AS one, max(label) AS other FROM {own}
            GROUP BY rtrim(replace({folded}, ' ', ''), '.') HAVING count(*) > 1 ORDER BY 1 LIMIT 1"""
        pair = routine.let("pair", query("one text, other text", rows))
        routine.warn((pair.one.is_not(None), message(t"The labels '{pair.one}' and '{pair.other}'{LOOK_ALIKE}")))
