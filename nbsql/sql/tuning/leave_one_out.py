"""Scoring each training document as if it had never been trained, by subtracting it from the counts."""

from dataclasses import replace
from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import (
    BOOLEAN,
    DOUBLE,
    DOUBLES,
    EXACT,
    INTEGER,
    Expr,
    Record,
    Spelled,
    Sql,
    by_settings,
    column,
    element,
)
from nbsql.sql.compiler.templates import Repeated, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, estimates, weights
from nbsql.sql.model.estimates import Cell
from nbsql.sql.model.tables import MODELS
from nbsql.sql.scoring import join

SETTINGS = ("event_model", "smoothing", "weighting", "priors", "prior_labels", "prior_values")

_SMALLEST_SUM = 1e-18
"""One unit of the fixed point."""


def _less(whole: str, stored: str, part: str, any_weighted: Expr) -> Template:
    """A weighted sum less a part that is not all of it. Beside a far heavier part, only fixed point keeps the rest."""
    extra = stored.replace("documents", "extra_documents").replace("occurrences", "extra_occurrences")
    exact = t"CAST({stored!s} + coalesce({extra!s}, 0) - exact_{part!s} AS {DOUBLE})"
    return t"greatest({by_settings((any_weighted, exact), otherwise=t'{whole!s} - {part!s}')}, {_SMALLEST_SUM})"


def _exactly(value: Template, count: Template, any_weighted: Expr) -> Expr:
    """Fixed point is slow, and needed only where documents have weights."""
    return by_settings((any_weighted, counts.exactly(value, count)), otherwise=sa.null(), kind=EXACT)


def _spread(value: str, window: str = "") -> Template:
    """The aggregates over labels that `_of_others` reads."""
    return t"""
        count({value!s}){window!s} AS sharers, sum({value!s}){window!s} AS whole,
        min({value!s}){window!s} AS lowest, max({value!s}){window!s} AS highest"""


def _of_others(own: str) -> Template:
    """The sum over the other labels. Where that is one label's value, rounding must not set the two apart."""
    return t"""
        CASE sharers - CASE WHEN {own!s} > 0 THEN 1 ELSE 0 END
            WHEN 0 THEN 0 WHEN 1 THEN CASE WHEN {own!s} < highest THEN highest ELSE lowest END
            ELSE greatest(whole - {own!s}, lowest)
        END"""


def _subtraction(routine: Routine, model: Record, any_weighted: Expr) -> Template:
    """The steps `rest` and `rest_of_terms`: the totals, and its own terms' counts, without each document."""
    documents, occurrences, labels, term_counts = map(routine.input, ("documents", "occurrences", "labels", "counts"))
    share_of_pool = by_settings(
        (model.event_model == "complement", t"n_ck"),
        (model.smoothing == "corpus", t"n_ck / T_c"),
        otherwise=sa.null(),
    )
    return t"""
        documents AS (
            -- Copies of a text leave together, as one document of their total weight.
            SELECT *, {_exactly(t"weight", t"copies", any_weighted)} AS exact_weight
            FROM {documents}
        ), labels AS (
            SELECT *,
                {_spread("nullif(T_c, 0)", " OVER ()")}
            FROM {labels}
        ), counts AS (
            SELECT counts.*, T_c, N_c, {share_of_pool} AS pooled
            FROM {term_counts} JOIN labels ON labels.label_id = counts.label_id
        ), pools AS (
            SELECT term, {counts.total(t"term_documents")} AS df_k,
                {_spread("pooled")}
            FROM counts GROUP BY term
        ), own_terms AS (
            -- What each document added to the counts. A term is still known if another document has it.
            SELECT document_key, label_id, weight, exact_weight, copies, term, count, sharers, whole, lowest, highest,
                df_k > copies AS is_known, weight * share AS added,
                {_exactly(t"weight * share", t"count * copies", any_weighted)} AS exact_added
            FROM (
                {counts.valued(t"documents", t"{occurrences}", model)}
            ) AS found JOIN pools USING (term)
        ), own_totals AS (
            SELECT document_key, sum(added) AS added, sum(exact_added) AS exact_added,
                {counts.total(t"count * copies")} AS length, count(*) FILTER (WHERE NOT is_known) AS lost_terms
            FROM own_terms GROUP BY document_key
        ), rest AS (
            -- The totals of the document's own label, and of the whole model, once the document is gone.
            SELECT *, of_other_labels + T_c AS T
            FROM (
                SELECT document_key, label_id, documents > copies AS keeps_label, V - coalesce(lost_terms, 0) AS V,
                    sharers - CASE WHEN occurrences = length THEN 1 ELSE 0 END AS labels_with_terms,
                    CASE WHEN documents = copies THEN 0
                        ELSE {_less("N_c", "documents", "weight", any_weighted)} END AS N_c,
                    CASE WHEN length IS NULL THEN T_c WHEN occurrences = length THEN 0
                        ELSE {_less("T_c", "occurrences", "added", any_weighted)} END AS T_c,
                    {_of_others("T_c")} AS of_other_labels
                FROM documents JOIN labels USING (label_id) LEFT JOIN own_totals USING (document_key)
            ) AS own_label
        ), rest_of_terms AS (
            SELECT document_key, label_id, term, count, is_known, N_c, T_c, n_ck, df_ck, df_before,
                {estimates.term_value(column("count"), model)} AS value,
                CASE WHEN {model.event_model} = 'complement' THEN of_others + n_ck END AS n_k,
                CASE WHEN {model.smoothing} = 'corpus' AND is_known
                    THEN (of_others + coalesce(n_ck / nullif(T_c, 0), 0)) / labels_with_terms END AS p_k
            FROM (
                SELECT document_key, term, count, is_known, df_ck AS df_before,
                    CASE WHEN term_documents = copies THEN 0
                        ELSE {_less("n_ck", "term_occurrences", "added", any_weighted)} END AS n_ck,
                    CASE WHEN term_documents = copies OR {model.event_model} <> 'bernoulli' THEN 0
                        ELSE {_less("df_ck", "term_documents", "weight", any_weighted)} END AS df_ck,
                    {_of_others("pooled")} AS of_others
                FROM own_terms JOIN counts USING (term, label_id)
            ) AS own_counts JOIN rest USING (document_key)
        )"""


def _scores(model: Record, alphas: Expr) -> Template:
    cell = Cell.of_columns(model.but(alpha=column("alpha", DOUBLE)))
    each_alpha = Cell.of_columns(model.but(alpha=element(alphas, t"# + 1")))
    gap_change = estimates.absence_gap(cell) - estimates.absence_gap(replace(cell, df_ck=column("df_before", DOUBLE)))
    # Unless the model pools labels, another label's weight is the same for every document, and is worked out once.
    other_weight = by_settings(
        (estimates.pools_labels(model), estimates.pooled_weight(each_alpha)), otherwise=t"weight#"
    )
    gaps: Any = Sql(t"coalesce(gaps, 0) + CASE WHEN is_own THEN gap_change ELSE 0 END")
    return t"""
        candidates AS (
            SELECT unnest(ARRAY[{Repeated(t"#")}]) AS candidate, unnest({alphas}) AS alpha
        ), own_evidence AS (
            SELECT candidate, document_key,
                {join.totals("is_known")},
                sum(value * {estimates.weight(cell)}) FILTER (WHERE is_known) AS own_evidence,
                sum(CASE WHEN {model.event_model} = 'bernoulli' THEN {gap_change} END) AS gap_change
            FROM (
                SELECT *, CASE WHEN is_known THEN {estimates.term_weight(cell)} END AS term_weight
                FROM rest_of_terms CROSS JOIN candidates
            ) AS terms
            GROUP BY candidate, document_key
        ), other_evidence AS (
            -- This is the large join, so all the candidates share its rows, with a column each.
            SELECT document_key, label_id,
                unnest(ARRAY[{Repeated(t"#")}]) AS candidate, unnest(ARRAY[{Repeated(t"evidence#")}]) AS other_evidence
            FROM (
                SELECT document_key, label_id,
                    {Repeated(t"sum(value * {other_weight}) AS evidence#")}
                FROM (
                    SELECT document_key, label_id AS own_label_id, term, value, n_k, p_k FROM rest_of_terms
                    WHERE is_known
                ) AS terms JOIN (
                    SELECT *, {Repeated(t"{estimates.own_weight(each_alpha)} AS weight#")}
                    FROM counts {Spelled("fence")}
                ) AS counts USING (term)
                WHERE label_id <> own_label_id GROUP BY document_key, label_id
            ) AS sums
        ), measured AS (
            SELECT candidate, alpha, document_key, own_evidence, coalesce(gap_change, 0) AS gap_change,
                {join.measures(model)}
            FROM rest CROSS JOIN candidates LEFT JOIN own_evidence USING (document_key, candidate)
        ), histogram AS (
            SELECT label_id, N_c, df_ck, count(*) AS terms FROM counts WHERE {model.event_model} = 'bernoulli'
            GROUP BY label_id, N_c, df_ck
        ), gaps AS (
            -- Bernoulli's sum over a label's terms, for each size that the label has with a document gone or none.
            SELECT candidate, label_id, N_c, sum(terms * {estimates.absence_gap(cell)}) AS gaps
            FROM (SELECT label_id, N_c FROM rest UNION SELECT label_id, N_c FROM histogram) AS sizes
            JOIN (SELECT label_id, df_ck, terms FROM histogram) AS cells USING (label_id) CROSS JOIN candidates
            GROUP BY candidate, label_id, N_c
        ), pairs AS (
            -- Each document with each label that the model would have without it.
            SELECT *, ln({weights.prior(model, "document")}) AS log_prior
            FROM (
                SELECT document_key, rest.label_id AS actual_id, labels.label_id, label, rest.T, rest.V,
                    labels.label_id = rest.label_id AS is_own,
                        {weights.stated_prior(model, column("label"))} AS stated_prior,
                    CASE WHEN labels.label_id = rest.label_id THEN rest.N_c ELSE labels.N_c END AS N_c,
                    CASE WHEN labels.label_id = rest.label_id THEN rest.T_c ELSE labels.T_c END AS T_c
                FROM rest JOIN labels ON labels.label_id <> rest.label_id OR keeps_label
            ) AS sizes
            WINDOW document AS (PARTITION BY document_key)
        )
        SELECT candidate, document_key AS position, actual_id, label_id, label, length, log_prior,
            {join.score()} AS score
        FROM (
            SELECT *, CASE WHEN is_own THEN own_evidence ELSE other_evidence END AS evidence,
                log_prior + {estimates.absence(cell, gaps)} AS intercept,
                {estimates.label_weight(cell)} AS label_weight
            FROM pairs JOIN measured USING (document_key)
            LEFT JOIN other_evidence USING (document_key, candidate, label_id)
            LEFT JOIN gaps USING (candidate, label_id, N_c)
        ) AS parts"""


def _leave_one_out(routine: Routine) -> None:
    """Each label's score for each document, by a model that never had it, under each alpha. A candidate is an alpha's
    place, from 0. The last four parameters are queries, so that tuning can try counts that are not stored."""
    model = Record({name: routine.parameter(name, MODELS.columns[name]) for name in SETTINGS})
    alphas, any_weighted = routine.parameter("alphas", DOUBLES), routine.parameter("any_weighted", BOOLEAN)
    routine.repeat(Spelled("cardinality", INTEGER, alphas))
    routine.give(
        query(
            "candidate integer, position bigint, actual_id integer, label_id integer, label text, length bigint, "
            "log_prior double, score double",
            t"WITH {_subtraction(routine, model, any_weighted)}, {_scores(model, alphas)}",
        )
    )
