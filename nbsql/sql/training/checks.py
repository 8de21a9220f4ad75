"""Checking all that is derived from a model's occurrences against them, and rebuilding it."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import DOUBLE, TEXT
from nbsql.sql.compiler.templates import Lines, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, lookup, vocabulary, weights
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, LABELS, MODELS
from nbsql.sql.training import history, totals

PARTS = ("counts", "labels", "absences", "lengths", "sizes")


def _mismatches(part: str, stored: Template, expected: Template, key: str, exact: str, close: str = "") -> Template:
    def near(name: str) -> Template:
        found, wanted = (t"coalesce(CAST({side!s}.{name!s} AS {DOUBLE}), 0)" for side in ("stored", "expected"))
        return t"abs({found} - {wanted}) > 1e-9 * greatest(abs({wanted}), 1)"

    differences = [t"stored.{name!s} IS DISTINCT FROM expected.{name!s}" for name in exact.split()]
    return t"""
        SELECT {part} AS part, count(*) AS mismatches
        FROM ({stored}) AS stored
        FULL JOIN ({expected}) AS expected USING ({key!s})
        WHERE {Lines([*differences, *map(near, close.split())], " OR")}"""


def _verify(routine: Routine) -> None:
    """How many rows of each derived part disagree with the occurrences, all read in one statement."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    only = routine.parameter("part", TEXT, None)
    own, sums, extras = t"model_id = {model.model_id}", "documents occurrences", "extra_documents extra_occurrences"
    stored_labels, occurrences = t"SELECT * FROM {LABELS} WHERE {own}", counts.stored_occurrences(model.model_id)
    stored_counts, stored_model = t"SELECT * FROM {COUNTS} WHERE {own}", t"SELECT * FROM {MODELS} WHERE {own}"
    with_terms = t"SELECT * FROM {DOCUMENTS} WHERE {own} AND length <> 0"
    parts = [
        ("counts", stored_counts, t"SELECT * FROM counts", "term, label_id", f"{sums} selected", extras),
        ("labels", stored_labels, t"SELECT * FROM labels", "label_id", sums, extras),
        ("absences", stored_labels, t"SELECT * FROM absences", "label_id", "", "absence"),
        ("lengths", with_terms, t"{counts.lengths(occurrences)}", "document_key", "length", ""),
        ("sizes", stored_model, t"SELECT * FROM sizes", "model_id", "documents vocabulary_size", ""),
    ]
    steps = t"""
        all_counts AS (
            SELECT * FROM {routine.rows_of(totals._recounted, model=model.model)}
        ), label_sizes AS (
            SELECT model_id, label_id, label, sizes.documents, sizes.extra_documents
            FROM (
                {totals.recounted_labels(model)}
            ) AS sizes LEFT JOIN {LABELS} USING (model_id, label_id)
        ), {vocabulary.counts_and_labels(model)}, absences AS (
            {weights.absences(model)}
        ), sizes AS (
            SELECT {model.model_id} AS model_id, {counts.total(t"documents")} AS documents,
                coalesce(max(V), 0) AS vocabulary_size
            FROM labels
        )"""
    # Trino allows a query 150 stages, which the parts would pass together, so there it asks for one at a time.
    wanted = [(sa.or_(only.is_(None), only == part[0]), _mismatches(*part)) for part in parts]
    branches = [t"SELECT * FROM (\n    {rows}\n) AS counted WHERE {is_wanted}" for is_wanted, rows in wanted]
    routine.give(query("part text, mismatches bigint", t"WITH {steps}\n{Lines(branches, ' UNION ALL')}"))


def _repair(routine: Routine) -> None:
    """Rebuild all that is derived from a model's occurrences."""
    name = routine.parameter("model", TEXT)
    routine.lock(name)
    model = lookup.existing(routine, name)
    has_document = t"SELECT 1 FROM {DOCUMENTS} WHERE model_id = {model.model_id} AND document_key = stored.document_key"
    routine.delete(routine.dialect.occurrence_table, model.model_id, t"NOT EXISTS ({has_document})")
    rows = t"""
        SELECT model_id, document_id, document_key, label_id, weight, digest, coalesce(lengths.length, 0) AS length
        FROM {DOCUMENTS} LEFT JOIN (
            {counts.lengths(counts.stored_occurrences(model.model_id))}
        ) AS lengths USING (document_key)
        WHERE model_id = {model.model_id} AND documents.length <> coalesce(lengths.length, 0)"""
    routine.merge(DOCUMENTS, model.model_id, query(DOCUMENTS.columns, rows))
    routine.call(totals._recount, model=name)
    routine.call(totals._finish_write, model=name, reselect=True)
    routine.call(history._record, model=name, verb="repair")
