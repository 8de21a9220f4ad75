"""What a source asks of a model: its rows are compared with the trained documents."""

import sqlalchemy as sa

from nbsql.errors import SourceError
from nbsql.sql.compiler.expressions import Record, message
from nbsql.sql.compiler.templates import Staged, among, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model.tables import DOCUMENTS
from nbsql.sql.training.ids import trained_documents
from nbsql.sql.training.sources import INCOMING


def compare(routine: Routine, model: Record, incoming: Staged, options: Record) -> Record:
    """Stage the `changes`, and the documents that are `leaving`, replaced or removed. Gives their sizes."""
    trained = trained_documents(model.model_id, among("document_id", incoming, "id", is_implied=True))
    rows = t"""
        SELECT * FROM (
            SELECT incoming.*, document_key AS old_key, label_id AS old_label_id, trained.weight AS old_weight,
                coalesce(incoming.label = trained.label AND incoming.weight = trained.weight
                    AND incoming.digest = trained.digest, false) AS is_same
            FROM {incoming} LEFT JOIN {trained} ON document_id = id
        ) AS compared
        WHERE (NOT is_same OR {options.retokenize}) AND (label IS NOT NULL OR old_key IS NOT NULL)"""
    columns = f"{INCOMING}, old_key bigint, old_label_id integer, old_weight double, is_same boolean"
    changes = routine.stage("changes", query(columns, rows))
    with routine.when(sa.and_(options.ids == "unaided", options.verb == "train", model.documents > 0)):
        rows = t"SELECT position, id FROM {changes} WHERE old_key IS NOT NULL AND NOT is_same ORDER BY position LIMIT 1"
        clash = routine.let("clash", query("position bigint, id text", rows))
        advice = (
            'To replace such documents, name the id column (--id id, or id="id"); to add the rows as new ones, leave '
            "their ids out (--no-ids, or id=False)"
        )
        words = t'{options.position_name} {clash.position} has the id "{clash.id}" of a trained document'
        words += t" with other content. {advice}"
        routine.refuse(SourceError, (clash.position.is_not(None), message(words)))
    rows = t"""
        SELECT old_key AS document_key, id, old_label_id AS label_id, old_weight AS weight
        FROM {changes} WHERE old_key IS NOT NULL
        UNION ALL
        SELECT document_key, document_id, label_id, weight FROM {DOCUMENTS}
        WHERE {options.is_whole} AND model_id = {model.model_id}
            AND NOT EXISTS (SELECT 1 FROM {incoming} WHERE id = document_id)"""
    leaving = routine.stage("leaving", query("document_key bigint, id text, label_id integer, weight double", rows))
    rows = t"""
        SELECT count(label) AS arriving, count(label) FILTER (WHERE old_key IS NOT NULL) AS replaced,
            count(*) - count(label) AS unlabelled, (SELECT count(*) FROM {leaving}) AS leaving,
            coalesce(max(position), 0) AS last_position,
            count(*) FILTER (WHERE weight <> 1) > 0
                OR EXISTS (SELECT 1 FROM {leaving} WHERE weight <> 1) AS any_weighted
        FROM {changes}"""
    columns = "arriving bigint, replaced bigint, unlabelled bigint, leaving bigint, last_position bigint"
    sizes = routine.let("changes", query(f"{columns}, any_weighted boolean", rows))
    return sizes.but(
        added=sizes.arriving - sizes.replaced,
        removed=sizes.leaving - sizes.replaced,
        remaining=model.documents + sizes.arriving - sizes.leaving,
    )
