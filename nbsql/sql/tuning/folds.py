"""Scoring training documents by cross-validation, where one cannot simply be subtracted.

Each fold is a model of its own: the whole less the fold's counts. A model that selects its vocabulary chooses it again
from what is left. A blend, or a model with several labels, needs folds because a document moves the weights of every
label. In the SQL, a fold takes the place of a model's id.
"""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BIGINTS, DOUBLE, INTEGER, TEXT, Expr, Record, column, in_byte_order
from nbsql.sql.compiler.templates import Lines, OneOf, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import blend, counts, label_sets, lookup, vocabulary, weights
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, LABELS, SUMS
from nbsql.sql.scoring import join

FOLDS = 10
SCORES = "position bigint, label text, length bigint, score double"
_FOLD = t"CAST(digest % {FOLDS} AS {INTEGER})"
"""The digest picks it, which keeps copies of a text together."""
_CELLS = "n_ck double, df_ck double, n_own double, df_own double"


def are_needed(model: Record) -> Expr:
    return sa.or_(vocabulary.selects_terms(model), blend.is_chosen(model), model.multi_label)


def as_blend(model: Record) -> Record:
    """With these settings fixed, the formulas of the other models are left out of a statement."""
    return model.but(**blend.SETTINGS)


def _less_held(*names: str) -> Lines:
    return Lines([counts.added(name, "whole", "-", "held") for name in names])


def _documents(model: Record, keys: Expr) -> Template:
    """The steps `documents` and `terms`, of those that are to be scored."""
    return t"""
        documents AS (
            SELECT document_key AS position, {_FOLD} AS model_id, label_id AS actual_id
            FROM {DOCUMENTS:stored} WHERE model_id = {model.model_id} AND document_key IN (SELECT unnest({keys}))
        ), terms AS MATERIALIZED (
            SELECT position, documents.model_id, {counts.TERM_AND_COUNT}
            FROM {counts.stored_occurrences(model.model_id)} JOIN documents ON position = document_key
        )"""


def _fold_counts(routine: Routine) -> None:
    """The counts that these documents' folds leave. A row with no term has a label's totals."""
    model, keys = lookup.existing(routine, routine.parameter("model", TEXT)), routine.parameter("keys", BIGINTS)
    own = t"model_id = {model.model_id}"
    # A blend has no use for |V|, so unless it chooses a vocabulary, the documents' own terms are enough.
    all_terms = sa.or_(vocabulary.selects_terms(model), ~blend.is_chosen(model))
    n, df = counts.weighted("occurrences"), counts.weighted("documents")
    by_sets = t"""
        SELECT model_id, member_id, CASE WHEN term IS NULL THEN members.label END, term, sum(n_ck), sum(df_ck),
            sum(n_ck * share), sum(df_ck * share), max(cells.V), max(absence)
        FROM (SELECT *, label_id AS set_id FROM cells) AS cells JOIN (
            {label_sets.members(t"label_sizes", "model_id", "documents")}
        ) AS members USING (model_id, set_id)
        WHERE {model.multi_label} GROUP BY model_id, member_id, members.label, term"""
    as_stored = t"""
        SELECT model_id, label_id, label, term, n_ck, df_ck, n_ck AS n_own, df_ck AS df_own, V, absence
        FROM cells WHERE NOT {model.multi_label}"""
    rows = t"""
        WITH {_documents(model, keys)}, folds AS (
            SELECT DISTINCT model_id AS fold FROM documents
        ), in_folds AS (
            SELECT fold AS model_id, document_key, label_id, weight, 1 AS sign
            FROM {DOCUMENTS:stored} JOIN folds ON fold = {_FOLD} WHERE {own}
        ), held AS (
            {counts.term_counts(t"in_folds AS documents", counts.stored_occurrences(model.model_id), model, sa.true())}
        ), label_sizes AS (
            SELECT fold AS model_id, whole.label_id, label,
                {_less_held(*SUMS)}
            FROM {LABELS:whole} CROSS JOIN folds LEFT JOIN (
                SELECT * FROM (
                    SELECT model_id, label_id, {counts.document_sums(sa.true())}
                    FROM in_folds GROUP BY model_id, label_id
                ) AS sizes LEFT JOIN (
                    SELECT model_id, label_id, {counts.OCCURRENCE_SUMS} FROM held GROUP BY model_id, label_id
                ) AS lengths USING (model_id, label_id)
            ) AS held ON held.model_id = fold AND held.label_id = whole.label_id
            WHERE whole.{own} AND whole.documents > coalesce(held.documents, 0)
        ), all_counts AS (
            SELECT fold AS model_id, whole.term, whole.label_id,
                {_less_held(*SUMS)}
            FROM (
                SELECT DISTINCT model_id AS fold, term FROM terms WHERE NOT {all_terms}
                UNION ALL
                SELECT * FROM folds, (SELECT DISTINCT term FROM {COUNTS} WHERE {own}) AS known WHERE {all_terms}
            ) AS needed JOIN {COUNTS:whole} ON whole.term = needed.term
            LEFT JOIN held ON held.model_id = fold AND held.term = whole.term AND held.label_id = whole.label_id
            WHERE whole.{own} AND whole.documents > coalesce(held.documents, 0)
        ), {vocabulary.counts_and_labels(model)}, cells AS (
            SELECT model_id, label_id, label, CAST(NULL AS {TEXT}) AS term, {n} AS n_ck, {df} AS df_ck, V, absence
            FROM labels JOIN (
                {weights.absences(model)}
            ) AS absences USING (model_id, label_id) WHERE {all_terms}
            UNION ALL SELECT model_id, label_id, label, NULL, {n}, {df}, NULL, CAST(NULL AS {DOUBLE})
            FROM label_sizes WHERE NOT {all_terms}
            UNION ALL SELECT model_id, label_id, NULL, term, {n}, {df}, NULL, NULL FROM counts WHERE selected
        )
        SELECT * FROM (
            {OneOf([(~model.multi_label, as_stored), (model.multi_label, by_sets)])}
        ) AS counted (model_id, label_id, label, term, n_ck, df_ck, n_own, df_own, V, absence)"""
    columns = f"model_id integer, label_id integer, label text, term text, {_CELLS}, v bigint, absence double"
    routine.give(query(columns, rows))


def left_out(routine: Routine, model: Record, keys: Expr) -> Template:
    """The steps `documents` and `terms` to score, and the `term_counts` and `label_totals` that lack their folds."""
    sizes = t"""
        SELECT model_id, label_id, label, V, absence, df_ck AS N_c, n_ck AS T_c,
            df_own AS N_c_own, n_own AS T_c_own, {weights.stated_prior(model, column("label"))} AS stated_prior
        FROM cells WHERE term IS NULL"""
    return t"""
        {_documents(model, keys)}, cells AS MATERIALIZED (
            SELECT * FROM {routine.rows_of(_fold_counts, model=model.model, keys=keys)}
        ), term_counts AS NOT MATERIALIZED (
            SELECT model_id, label_id, {in_byte_order(t"term")} AS term, n_ck, df_ck, n_own, df_own
            FROM cells WHERE term IS NOT NULL
        ), label_totals AS (
            {weights.label_totals(sizes, model, "model_id")}
        )"""


def _by_folds(routine: Routine) -> None:
    """Each label's score for the documents with these keys, by a plain model of the other folds."""
    model, keys = lookup.existing(routine, routine.parameter("model", TEXT)), routine.parameter("keys", BIGINTS)
    cells = t"term_counts JOIN label_totals USING (model_id, label_id)"
    rows = t"""
        WITH {left_out(routine, model, keys)}, weights AS (
            {weights.weights(cells, cells, model, "model_id", weights.pools_labels(model), may_blend=False)}
        ), label_weights AS (
            SELECT model_id, label,
                {weights.label_constants(model, may_blend=False)}
            FROM label_totals
        ), {join.scores(model, by="model_id")}
        SELECT position, label, length, score FROM scores"""
    routine.give(query(SCORES, rows))
