"""Giving each incoming row an id of its own, where the source repeats ids or has none."""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.errors import SourceError
from nbsql.sql.compiler.expressions import BIGINT, TEXT, Expr, Record, Spelled, digest, either, exists, message
from nbsql.sql.compiler.templates import Staged, among, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import lookup
from nbsql.sql.model.counts import total
from nbsql.sql.model.tables import DOCUMENTS, LABELS
from nbsql.sql.training.sources import INCOMING


def trained_documents(model_id: Expr, only: Template = t"true") -> Template:
    return t"""
        (SELECT document_id, document_key, label_id, label, weight, digest
        FROM {DOCUMENTS} JOIN {LABELS} USING (model_id, label_id) WHERE model_id = {model_id} AND {only}) AS trained"""


def _fingerprint(routine: Routine, name: str, documents: Any) -> Expr:
    """The same for the same documents in any order."""
    salt = digest(t"label || ' ' || CAST(CAST(floor(weight * 1e9 + 0.5) AS {BIGINT}) AS {TEXT})")
    each = digest(t"salt || ' ' || low || ' ' || high")
    rows = t"""
        SELECT CAST(sum(CAST({each} AS DECIMAL(38, 0))) AS {TEXT}) AS fingerprint
        FROM (
            -- In two halves, since a sum of whole digests would overflow.
            SELECT CAST({total(t"digest % {2**30}")} AS {TEXT}) AS low,
                CAST({total(Spelled("shift_right", BIGINT, t"digest", 30))} AS {TEXT}) AS high,
                CAST({salt} AS {TEXT}) AS salt
            FROM {documents} WHERE label IS NOT NULL GROUP BY label, weight
        ) AS kinds"""
    return routine.let(name, query("fingerprint text", rows)).fingerprint


def _prefix(fingerprint: Expr) -> Expr:
    return sa.func.substr(Spelled("md5", TEXT, sa.func.coalesce(fingerprint, "")), 1, 12, type_=TEXT)


def _give_each_id_once(routine: Routine, incoming: Staged, place: Expr) -> None:
    """A row that is repeated whole counts once."""
    firsts = t"(SELECT min(position) AS first_position FROM {incoming} WHERE id IS NOT NULL GROUP BY id) AS firsts"
    rows = t"""
        SELECT later.position, later.id, first_position
        FROM {incoming} JOIN {firsts} ON first_position = position
        JOIN {incoming:later} ON later.id = incoming.id
        WHERE later.label IS DISTINCT FROM incoming.label OR later.weight <> incoming.weight
            OR later.digest <> incoming.digest
        ORDER BY 1 LIMIT 1"""
    clash = routine.let("clash", query("position bigint, id text, first_position bigint", rows))
    words = (
        t'{place} {clash.position} repeats the id "{clash.id}" of {place} {clash.first_position} with different content'
    )
    routine.refuse(SourceError, (clash.position.is_not(None), message(words)))
    routine.give(query(INCOMING, t"SELECT incoming.* FROM {incoming} JOIN {firsts} ON first_position = position"))


def _give_ids_by_content(routine: Routine, incoming: Staged, model: Record, prefix: Expr) -> None:
    """A row is the trained document that has the same content, copy for copy."""
    rows = t"""
        SELECT position, coalesce(document_id, {prefix} || '-' || CAST(position AS {TEXT})) AS id, label, weight, digest
        FROM (
            SELECT *, row_number() OVER (PARTITION BY label, weight, digest ORDER BY position) AS copy
            FROM {incoming} WHERE label IS NOT NULL
        ) AS given LEFT JOIN (
            SELECT *, row_number() OVER (PARTITION BY label, weight, digest ORDER BY document_key) AS copy
            FROM {trained_documents(model.model_id)}
        ) AS known USING (label, weight, digest, copy)"""
    routine.give(query(INCOMING, rows))


def _refuse_repeats(routine: Routine, incoming: Staged, model: Record, labelled: Expr) -> None:
    """Rows with no ids cannot replace documents, so an edited or resampled copy of a source would double them."""
    rows = t"""
        SELECT {total(t"given.copies")} AS count
        FROM (SELECT digest, count(*) AS copies FROM {incoming} WHERE label IS NOT NULL GROUP BY digest) AS given
        JOIN (
            SELECT digest, count(*) AS copies FROM {DOCUMENTS}
            WHERE model_id = {model.model_id} AND {among("digest", incoming, "digest", is_implied=True)} GROUP BY digest
        ) AS known USING (digest)
        -- A text that the model has far more often than the source is just a common one, as in a stream.
        WHERE known.copies <= 2 * given.copies"""
    repeats = routine.let("repeats", query("count bigint", rows)).count
    advice = (
        ", and with no ids they would count twice. If the source is all that the model should hold, use sync or "
        "--replace (replace). To add the rows all the same, use --allow-repeats (allow_repeats)"
    )
    words = message(t"{repeats} of the {labelled} rows have a text that is in the model already{advice}")
    routine.refuse(SourceError, (repeats * 2 > labelled, words))


def _with_ids(routine: Routine) -> None:
    """The incoming rows that may change the model, each with an id of its own."""
    model, incoming = lookup.stored(routine, routine.parameter("model", TEXT)), routine.staged("incoming")
    given = routine.parameters(
        "has_ids boolean, position_name text, labelled bigint, is_whole boolean, allow_repeats boolean"
    )
    with routine.when(given.has_ids):
        _give_each_id_once(routine, incoming, given.position_name)
    has_documents, whole = sa.func.coalesce(model.documents, 0) > 0, _fingerprint(routine, "source", incoming)
    # The version keeps new ids apart from those that the same rows were given before.
    is_new = sa.and_(has_documents, sa.or_(given.is_whole, given.allow_repeats, given.labelled == 1))
    prefix = routine.values("made", prefix=_prefix(either(is_new, message(t"{whole}{model.version}"), whole))).prefix
    with routine.when(sa.and_(has_documents, given.is_whole)):
        _give_ids_by_content(routine, incoming, model, prefix)
    before = routine.values("before", trained=False)
    with routine.when(sa.and_(has_documents, ~is_new)):
        from_source = t"document_id > {prefix} || '-' AND document_id < {prefix} || '.'"
        routine.values(
            "before", trained=exists(t"SELECT 1 FROM {DOCUMENTS} WHERE model_id = {model.model_id} AND {from_source}")
        )
        with routine.when(sa.and_(~before.trained, model.documents == given.labelled)):
            routine.values(
                "before", trained=_fingerprint(routine, "stored", trained_documents(model.model_id)) == whole
            )
        with routine.when(~before.trained):
            _refuse_repeats(routine, incoming, model, given.labelled)
    rows = t"""
        SELECT position, {prefix} || '-' || CAST(position AS {TEXT}) AS id, label, weight, digest
        FROM {incoming} WHERE label IS NOT NULL AND NOT {before.trained}"""
    routine.give(query(INCOMING, rows))
