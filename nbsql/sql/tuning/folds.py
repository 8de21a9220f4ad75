"""Scoring training documents by cross-validation, where one cannot simply be subtracted.

Each fold is a model of its own: the whole less the fold's counts. A model that selects its vocabulary chooses it again
from what is left. A blend needs folds because each weight depends on the term's counts in all labels.
"""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BIGINTS, INTEGER, TEXT, Expr, Record, column
from nbsql.sql.compiler.templates import Lines, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import blend, counts, estimates, lookup, vocabulary, weights
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, LABELS, SUMS
from nbsql.sql.scoring import join

FOLDS = 10
SCORES = "position bigint, label text, length bigint, score double"


def are_needed(model: Record) -> Expr:
    return sa.or_(vocabulary.selects_terms(model), blend.is_chosen(model))


def as_blend(model: Record) -> Record:
    """With these settings fixed, the formulas of the other models are left out of a statement."""
    return model.but(**blend.SETTINGS)


def _less_held(*names: str) -> Lines:
    return Lines([counts.added(name, "whole", "-", "held") for name in names])


def _held(model: Record, keys: Expr) -> Template:
    """The steps `documents` and `terms` to score, and the `held` counts and `label_sizes` of their `folds`."""
    occurrences = counts.stored_occurrences(model.model_id)
    return t"""
        -- A fold takes the place of a model's id. The digest picks it, which keeps copies of a text together.
        folded AS (
            SELECT CAST(digest % {FOLDS} AS {INTEGER}) AS model_id, document_key, label_id, weight, 1 AS sign
            FROM {DOCUMENTS} WHERE model_id = {model.model_id}
        ), documents AS (
            SELECT document_key AS position, model_id, label_id AS actual_id
            FROM folded WHERE document_key IN (SELECT unnest({keys}))
        ), terms AS MATERIALIZED (
            SELECT position, documents.model_id, {counts.TERM_AND_COUNT}
            FROM {occurrences} JOIN documents ON position = document_key
        ), folds AS (
            SELECT DISTINCT model_id AS fold FROM documents
        ), in_folds AS (
            SELECT * FROM folded WHERE model_id IN (SELECT fold FROM folds)
        ), held AS (
            {counts.term_counts(t"in_folds AS documents", occurrences, model, sa.true())}
        ), label_sizes AS (
            SELECT fold AS model_id, whole.label_id, label,
                {_less_held("documents", "extra_documents")}
            FROM {LABELS:whole} CROSS JOIN folds LEFT JOIN (
                SELECT model_id, label_id, {counts.document_sums(sa.true())}
                FROM in_folds GROUP BY model_id, label_id
            ) AS held ON held.model_id = fold AND held.label_id = whole.label_id
            WHERE whole.model_id = {model.model_id} AND whole.documents > coalesce(held.documents, 0)
        )"""


def _remaining(model: Record, rows: Template) -> Template:
    """Each fold's counts, from rows that have a `fold` and the `whole` model's counts."""
    return t"""
        SELECT fold AS model_id, whole.term, whole.label_id,
            {_less_held(*SUMS)}
        FROM {rows}
        LEFT JOIN held ON held.model_id = fold AND held.term = whole.term AND held.label_id = whole.label_id
        WHERE whole.model_id = {model.model_id} AND whole.documents > coalesce(held.documents, 0)"""


def _weighted(model: Record, selected: str) -> Template:
    """The steps `term_counts` and `label_totals`, from `counts` and `labels`."""
    sizes = t"""
        SELECT *, {weights.stated_prior(model, column("label"))} AS stated_prior,
            {counts.weighted("documents")} AS N_c,
            {counts.weighted("occurrences")} AS T_c
        FROM labels"""
    return t"""
        term_counts AS MATERIALIZED (
            SELECT model_id, label_id, term,
                {counts.weighted("occurrences")} AS n_ck,
                {counts.weighted("documents")} AS df_ck
            FROM counts WHERE {selected!s}
        ), label_totals AS (
            {weights.label_totals(sizes, model, "model_id")}
        )"""


def subtracted(model: Record, keys: Expr) -> Template:
    """The steps up to `term_counts` and `label_totals` with the stored vocabulary, for only the documents' terms."""
    needed = t"""
        (SELECT DISTINCT model_id AS fold, term FROM terms) AS needed
        JOIN {COUNTS:whole} ON whole.term = needed.term AND selected"""
    return t"""
        {_held(model, keys)}, counts AS (
            {_remaining(model, needed)}
        ), labels AS (
            SELECT sizes.*, {_less_held("occurrences", "extra_occurrences")}
            FROM label_sizes AS sizes
            JOIN {LABELS:whole} ON whole.model_id = {model.model_id} AND whole.label_id = sizes.label_id
            LEFT JOIN (
                SELECT model_id, label_id, {counts.OCCURRENCE_SUMS} FROM held
                WHERE NOT {vocabulary.selects_terms(model)}
                    OR term IN (SELECT term FROM {COUNTS} WHERE model_id = {model.model_id} AND selected)
                GROUP BY model_id, label_id
            ) AS held ON held.model_id = sizes.model_id AND held.label_id = sizes.label_id
        ), {_weighted(model, "true")}"""


def _by_folds(routine: Routine) -> None:
    """Each label's score for the documents with these keys, by a model of the other folds with its own vocabulary."""
    model, keys = lookup.existing(routine, routine.parameter("model", TEXT)), routine.parameter("keys", BIGINTS)
    rows = t"""
        WITH {_held(model, keys)}, all_counts AS (
            {_remaining(model, t"{COUNTS:whole} CROSS JOIN folds")}
        ), {vocabulary.counts_and_labels(model)}, {_weighted(model, "selected")}, absences AS (
            {weights.absences(model)}
        ), weights AS (
            {weights.weights(t"term_counts", t"label_totals", model, "model_id", estimates.pools_labels(model))}
        ), label_weights AS (
            SELECT model_id, label,
                {weights.label_constants(model)}
            FROM label_totals JOIN absences USING (model_id, label_id)
        ), {join.scores(model, by="model_id")}
        SELECT position, label, length, score FROM scores"""
    routine.give(query(SCORES, rows))
