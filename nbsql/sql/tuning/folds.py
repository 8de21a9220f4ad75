"""Scoring training documents by cross-validation, for a model that selects its vocabulary.

Subtracting one document would leave the vocabulary that it helped to choose. So each fold is a model of its own: the
whole less the fold's counts, with a vocabulary chosen from what is left.
"""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BIGINT, INTEGER, INTEGERS, TEXT, Expr, column
from nbsql.sql.compiler.templates import Lines, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, estimates, lookup, vocabulary, weights
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, LABELS, SUMS
from nbsql.sql.scoring import join

FOLDS = 10


def _folded(model_id: Expr) -> Template:
    """A fold takes the place of a model's id. The digest picks it, which keeps copies of a text together."""
    return t"""
        SELECT CAST(digest % {FOLDS} AS {INTEGER}) AS model_id, document_key, label_id, weight, 1 AS sign
        FROM {DOCUMENTS} WHERE model_id = {model_id}"""


def _by_folds(routine: Routine) -> None:
    """Each label's score for the documents with these keys, by a model of the other folds."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    keys, occurrences = routine.parameter("keys", sa.ARRAY(BIGINT)), counts.stored_occurrences(model.model_id)
    sizes = t"""
        SELECT *, {weights.stated_prior(model, column("label"))} AS stated_prior,
            {counts.weighted("documents")} AS N_c,
            {counts.weighted("occurrences")} AS T_c
        FROM labels"""
    rows = t"""
        WITH folded AS (
            {_folded(model.model_id)}
        ), folds AS (
            SELECT unnest({sa.literal(list(range(FOLDS)), INTEGERS)}) AS fold
        ), all_counts AS (
            SELECT fold AS model_id, whole.term, whole.label_id,
                {Lines([counts.added(name, "whole", "-", "held") for name in SUMS])}
            FROM {COUNTS:whole} CROSS JOIN folds LEFT JOIN (
                {counts.term_counts(t"folded AS documents", occurrences, model, sa.true())}
            ) AS held ON held.model_id = fold AND held.term = whole.term AND held.label_id = whole.label_id
            WHERE whole.model_id = {model.model_id} AND whole.documents > coalesce(held.documents, 0)
        ), label_sizes AS (
            SELECT fold AS model_id, whole.label_id, label,
                {Lines([counts.added(name, "whole", "-", "held") for name in ("documents", "extra_documents")])}
            FROM {LABELS:whole} CROSS JOIN folds LEFT JOIN (
                SELECT model_id, label_id, {counts.document_sums(sa.true())}
                FROM folded GROUP BY model_id, label_id
            ) AS held ON held.model_id = fold AND held.label_id = whole.label_id
            WHERE whole.model_id = {model.model_id} AND whole.documents > coalesce(held.documents, 0)
        ), {vocabulary.counts_and_labels(model)}, term_counts AS (
            SELECT model_id, label_id, term,
                {counts.weighted("occurrences")} AS n_ck,
                {counts.weighted("documents")} AS df_ck
            FROM counts WHERE selected
        ), label_totals AS (
            {weights.label_totals(sizes, model, "model_id")}
        ), absences AS (
            {weights.absences(model)}
        ), weights AS (
            {weights.weights(t"term_counts", t"label_totals", model, "model_id", estimates.pools_labels(model))}
        ), label_weights AS (
            SELECT model_id, label,
                {weights.label_constants(model)}
            FROM label_totals JOIN absences USING (model_id, label_id)
        ), documents AS (
            SELECT document_key AS position, model_id FROM folded WHERE document_key IN (SELECT unnest({keys}))
        ), terms AS (
            SELECT position, documents.model_id, {counts.TERM_AND_COUNT}
            FROM {occurrences} JOIN documents ON position = document_key
        ), {join.scores(model, by="model_id")}
        SELECT position, label, length, score FROM scores"""
    routine.give(query("position bigint, label text, length bigint, score double", rows))
