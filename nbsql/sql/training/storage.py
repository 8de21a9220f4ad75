"""Storing a write's changes: its documents and occurrences, and what they add to the counts or take from them."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import DOUBLE, INTEGER, TEXT, Expr, Record, column
from nbsql.sql.compiler.templates import Lines, Staged, among, declared, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, lookup
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, HISTOGRAMS, LABELS, MODELS, OCCURRENCES, SUMS
from nbsql.sql.model.tokeniser import TOKENIZER_VERSION
from nbsql.sql.training import histograms, stored_types
from nbsql.sql.training.totals import COUNT_COLUMNS, LABEL_COLUMNS, next_version

_CHANGE_OF_COUNT = "gone boolean, unsettled_term text, old_df_ck double"


def _label_ids(routine: Routine, model: Record, changes: Staged, leaving: Staged) -> Staged:
    """Of the labels that gain or lose a document."""
    rows = t"""
        WITH known AS (SELECT label, label_id FROM {LABELS} WHERE model_id = {model.model_id})
        SELECT * FROM known WHERE label IN (SELECT label FROM {changes}) OR label_id IN (SELECT label_id FROM {leaving})
        UNION ALL
        SELECT label, CAST((SELECT coalesce(max(label_id), -1) FROM known) + row_number()
            OVER (ORDER BY label) AS {INTEGER})
        FROM (SELECT label FROM {changes} WHERE label IS NOT NULL EXCEPT SELECT label FROM known) AS new_labels"""
    return routine.stage("label_ids", query("label text, label_id integer", rows))


def _store_documents(routine: Routine, model: Record, changes: Staged, label_ids: Staged, has_terms: Expr) -> None:
    texts = t"""
        (SELECT position, text, terms, counts FROM {routine.staged("source")} JOIN {changes} USING (position)
        WHERE changes.label IS NOT NULL) AS texts"""
    routine.dialect.store_occurrences(routine, texts, model, has_terms)
    with routine.unless_few_rows():
        routine.dialect.after_loading(routine, routine.dialect.occurrence_table)
    rows = t"""
        SELECT {model.model_id} AS model_id, id AS document_id, {model.last_document_key} + position AS document_key,
            label_id, weight, coalesce(length, 0) AS length, digest
        FROM {changes} JOIN {label_ids} USING (label) LEFT JOIN (
            {counts.lengths(t"({_new_occurrences(model)}) AS occurrences")}
        ) AS lengths ON lengths.document_key = {model.last_document_key} + position"""
    routine.insert(DOCUMENTS, query(DOCUMENTS.columns, rows))


def _new_occurrences(model: Record) -> Template:
    return t"SELECT * FROM {OCCURRENCES} WHERE model_id = {model.model_id} AND document_key > {model.last_document_key}"


def _cells_of(stage: Staged, table: str = "") -> Template:
    terms, labels = (among(table + key, stage, key, is_implied=True) for key in ("term", "label_id"))
    return t"{terms} AND {labels}"


def _new_counts(routine: Routine, model: Record, delta: Staged) -> Staged:
    """The counts that the delta changes, as they will be. One that comes or goes has its term as `unsettled_term`."""
    is_gone = t"coalesce(old.documents, 0) + delta.documents = 0"
    rows = t"""
        SELECT delta.model_id, term, label_id,
            {Lines([counts.added(name, "old", "+", "delta") for name in SUMS])},
            coalesce(selected, true) AS selected, {is_gone} AS gone,
            CASE WHEN old.documents IS NULL OR {is_gone} THEN term END AS unsettled_term,
            {counts.weighted_sum(column("old.documents"), column("old.extra_documents"))} AS old_df_ck
        FROM {delta} LEFT JOIN (
            SELECT * FROM {COUNTS} WHERE model_id = {model.model_id} AND {_cells_of(delta)}
        ) AS old USING (term, label_id)"""
    return routine.stage("new_counts", query(COUNTS.columns | declared(_CHANGE_OF_COUNT), rows))


def _vocabulary_growth(model: Record, new_counts: Staged) -> Template:
    """Only a term that a label gains or loses can enter or leave, so the many rows of a common term are not read."""
    return t"""
        SELECT count(*) FILTER (WHERE labels > 0) - count(*) FILTER (WHERE was_known) AS growth
        FROM (
            SELECT sum(labels) AS labels, bool_or(is_stored) AS was_known
            FROM (
                SELECT term, CASE WHEN gone THEN -1 ELSE 1 END AS labels, false AS is_stored
                FROM {new_counts} WHERE unsettled_term IS NOT NULL
                UNION ALL SELECT term, 1, true FROM {COUNTS}
                WHERE model_id = {model.model_id} AND {among("term", new_counts, "unsettled_term")}
            ) AS both_sides GROUP BY term
        ) AS terms"""


def _merge_counts(routine: Routine, model: Record, delta: Staged) -> Expr:
    """Add the delta to the counts. Gives by how many terms the vocabulary grew."""
    with routine.when(model.documents == 0):
        routine.let(
            "vocabulary",
            query("growth bigint", t"SELECT count(*) AS growth FROM (SELECT DISTINCT term FROM {delta}) AS terms"),
        )
        rows = t"SELECT model_id, term, label_id, {counts.SUMS}, true AS selected FROM {delta} ORDER BY term"
        routine.insert(COUNTS, query(COUNT_COLUMNS, rows))
    with routine.otherwise():
        new_counts = _new_counts(routine, model, delta)
        growth = routine.let("vocabulary", query("growth bigint", _vocabulary_growth(model, new_counts))).growth
        if histograms.are_kept(routine):
            with routine.unless_few_rows():
                routine.delete(HISTOGRAMS, model.model_id)
            with routine.otherwise():
                histograms.add(routine, model, new_counts)
        merged = query(f"{COUNT_COLUMNS}, gone", t"SELECT * FROM {new_counts}")
        routine.merge(COUNTS, model.model_id, merged, _cells_of(new_counts, "stored."))
    return growth


def _merge_labels(
    routine: Routine, model: Record, moved: Template, stages: tuple[Staged, Staged], weighted: Expr
) -> None:
    label_ids, delta = stages
    touched, stored_touched = (
        among(n, label_ids, "label_id", is_implied=True) for n in ("label_id", "stored.label_id")
    )
    sums = [counts.added(name, "old", "+", "sizes" if "documents" in name else "lengths") for name in SUMS]
    rows = t"""
        SELECT {model.model_id} AS model_id, label_id, label_ids.label, CAST(NULL AS {DOUBLE}) AS absence,
            {Lines(sums)},
            coalesce(old.documents, 0) + sizes.documents = 0 AS gone
        FROM (
            SELECT label_id, {counts.document_sums(weighted)}
            FROM {moved} GROUP BY label_id
        ) AS sizes JOIN {label_ids} USING (label_id)
        LEFT JOIN (SELECT label_id, {counts.OCCURRENCE_SUMS} FROM {delta} GROUP BY label_id) AS lengths USING (label_id)
        LEFT JOIN (SELECT * FROM {LABELS} WHERE model_id = {model.model_id} AND {touched}) AS old USING (label_id)"""
    routine.merge(LABELS, model.model_id, query(f"{LABEL_COLUMNS}, gone", rows), stored_touched)


def _store(routine: Routine) -> None:
    """Tokenise and store the staged changes, remove the documents that are leaving, and bring the counts along."""
    model = lookup.stored(routine, routine.parameter("model", TEXT))
    given = routine.parameters(
        "has_terms boolean, id_type text, label_type text, "
        "arriving bigint, leaving bigint, last_position bigint, any_weighted boolean"
    )
    changes, leaving = routine.staged("changes"), routine.staged("leaving")
    with routine.when(given.leaving > 0):
        routine.delete(DOCUMENTS, model.model_id, among("document_id", leaving, "id"))
    label_ids = _label_ids(routine, model, changes, leaving)
    with routine.when(given.arriving > 0):
        _store_documents(routine, model, changes, label_ids, given.has_terms)
    # Testing the counts removes an empty side before planning. Trino 434 can fail on a union that keeps one.
    moved = t"""
        (SELECT {model.model_id} AS model_id, * FROM (
            SELECT {model.last_document_key} + position AS document_key, label_id, weight, 1 AS sign
            FROM {changes} JOIN {label_ids} USING (label) WHERE {given.arriving} > 0
            UNION ALL SELECT document_key, label_id, weight, -1 FROM {leaving} WHERE {given.leaving} > 0
        ) AS moved) AS documents"""
    is_leaving = among("document_key", leaving, "document_key")
    occurrences = t"""
        ({_new_occurrences(model)} AND {given.arriving} > 0
        UNION ALL SELECT * FROM {OCCURRENCES} WHERE {given.leaving} > 0 AND model_id = {model.model_id} AND {is_leaving}
        ) AS occurrences"""
    rows = t"""
        SELECT * FROM (
            {counts.term_counts(moved, occurrences, model, given.any_weighted)}
        ) AS net
        -- An edited text takes away and brings back mostly the same terms.
        WHERE documents <> 0 OR occurrences <> 0 OR extra_documents <> 0 OR extra_occurrences <> 0"""
    delta = routine.stage("delta", query(counts.TERM_COUNT_COLUMNS, rows))
    with routine.when(given.leaving > 0):
        routine.delete(routine.dialect.occurrence_table, model.model_id, is_leaving)
    growth = _merge_counts(routine, model, delta)
    _merge_labels(routine, model, moved, (label_ids, delta), given.any_weighted)
    remaining = model.documents + given.arriving - given.leaving
    routine.update(
        MODELS,
        model.model_id,
        documents=remaining,
        vocabulary_size=model.vocabulary_size + growth,
        last_document_key=model.last_document_key + given.last_position,
        tokenizer_version=TOKENIZER_VERSION,
        version=next_version(model),
    )
    with routine.when(sa.and_(given.leaving == model.documents, given.arriving > 0)):
        routine.update(MODELS, model.model_id, **given.only("id_type", "label_type"))
    with routine.otherwise():
        stored_types.update(routine, model, given, changes, leaving)
    routine.dialect.after_growing(routine, model.documents, remaining)
