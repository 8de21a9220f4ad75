"""What a model says of each labelled document of a source, with no advantage from having been trained on it."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BOOLEAN, TEXT, Spelled, in_byte_order, null
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import lookup
from nbsql.sql.model.label_sets import IS_RIGHT
from nbsql.sql.model.tables import DOCUMENTS, SOURCE
from nbsql.sql.model.views import PRIORS
from nbsql.sql.training import labels
from nbsql.sql.tuning import held_out

OUTCOME = "position bigint, actual text, predicted text, probability double, trained boolean"


def _copied(name: str) -> Template:
    """PostgreSQL would give a long value as a pointer into a stage, which is dropped before the caller reads it."""
    return t"{name!s} || '' AS {name!s}"


def _outcomes(routine: Routine) -> None:
    """The best label of each labelled row of the staged source. A training document is held out, or else left out.

    `by_text` takes any row with the text of a training document for that document, whatever its id.
    """
    model = lookup.for_scoring(routine, routine.parameter("model", TEXT))
    by_text = routine.parameter("by_text", BOOLEAN)
    rows = t"""
        SELECT position, CASE WHEN NOT {by_text} THEN id END AS id, actual, digest FROM (
            {labels.as_in_model(SOURCE, known=t"{PRIORS} WHERE model = {model.model}")}
        ) AS labelled"""
    labelled = routine.stage("labelled", rows)
    trained = routine.stage(
        "trained", routine.dialect.trained_keys(labelled, model.model_id, held_out.with_trained_key)
    )
    unseen = t"{SOURCE} JOIN (SELECT position FROM {labelled} EXCEPT SELECT position FROM {trained}) AS unseen"
    rows = t"""
        SELECT position, actual, label AS predicted, probability, false AS trained FROM {labelled} JOIN (
            {routine.dialect.answers(routine, t"{unseen} USING (position)", model)}
        ) AS answers USING (position)"""
    outcomes = routine.stage("outcomes", rows)
    cases = t"(SELECT DISTINCT trained_key, actual FROM {trained}) AS cases"
    listed = t"SELECT array_agg(trained_key) AS keys, array_agg(actual) AS actual FROM {cases}"
    held = routine.let("held", query("keys bigint[], actual text[]", listed))
    with routine.when(sa.and_(held.keys.is_not(None), Spelled("may_hold_out", BOOLEAN))):
        rows = t"""
            SELECT position, held.actual, predicted, probability, true
            FROM {routine.rows_of(held_out._held_out, model=model.model, **held.fields):held}
            JOIN {DOCUMENTS} ON model_id = {model.model_id} AND document_id = held.id
            JOIN {trained} ON trained_key = document_key AND trained.actual = held.actual AND rank = 1"""
        routine.append(outcomes, rows)
    routine.give(
        query(OUTCOME, t"SELECT position, {_copied('actual')}, predicted, probability, trained FROM {outcomes}")
    )


def mistakes(routine: Routine) -> None:
    """The wrong answers on a query of (id, label, text) or on the held-out training documents, the surest first."""
    name, source = routine.parameter("model", TEXT), routine.parameter("query", TEXT, None)
    routine.dialect.stage_query(routine, name, source, "id,label,text")

    def give(outcomes: Template) -> None:
        rows = t"""
            {outcomes}
            WHERE NOT {IS_RIGHT} ORDER BY floor(probability * 1e9 + 0.5) DESC, {in_byte_order(t"id")}"""
        routine.give(query("id text, label text, predicted text, probability double, text text", rows))

    with routine.when(source.is_(None)):
        best = t"(SELECT * FROM {routine.rows_of(held_out._held_out, model=name)} WHERE rank = 1) AS best"
        give(t"SELECT id, actual AS label, predicted, probability, {null(TEXT)} AS text FROM {best}")
    give(t"""
        SELECT coalesce(id || '', CAST(position AS {TEXT})) AS id, actual AS label, predicted, probability,
            {_copied("text")}
        FROM {routine.rows_of(_outcomes, model=name, by_text=False)} JOIN {SOURCE} USING (position)""")
