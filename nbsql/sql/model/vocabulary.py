"""Which terms are in the vocabulary, and each label's totals over it."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import DOUBLE, Expr, Record, Sql, column
from nbsql.sql.model import estimates
from nbsql.sql.model.counts import OCCURRENCE_SUMS, SUMS


def selects_terms(model: Record) -> Expr:
    return sa.or_(model.min_df > 1, model.max_terms > 0)


def kept_terms(model: Record) -> Template:
    """The terms that min_df and max_terms keep, from the steps `all_counts` and `label_sizes`. Both ignore weights.

    As in McCallum & Nigam, the events of the mutual information are documents for Bernoulli, and else occurrences.
    """
    is_bernoulli = model.event_model == "bernoulli"
    of_labels = estimates.information(column("joint"), column("events"))
    of_all = estimates.information(Sql(t"sum(joint)"), Sql(t"max(all_events)"))
    return t"""
        SELECT model_id, term
        FROM (
            -- Rounded, so that equal information is a tie, which the term decides and not the order of a sum.
            SELECT model_id, term, row_number() OVER (
                PARTITION BY model_id ORDER BY floor(1e5 * CASE WHEN {model.max_terms} > 0 THEN
                    sum({of_labels}) - {of_all} END + 0.5) DESC, term) AS place
            FROM (
                SELECT *, CAST(CASE WHEN {is_bernoulli} THEN documents ELSE occurrences END AS {DOUBLE}) AS joint
                FROM all_counts
            ) AS cells JOIN (
                SELECT *, sum(events) OVER (PARTITION BY model_id) AS all_events
                FROM (
                    SELECT model_id, label_id,
                        CAST(CASE WHEN {is_bernoulli} THEN documents ELSE coalesce(length, 0) END AS {DOUBLE}) AS events
                    FROM label_sizes LEFT JOIN (
                        SELECT model_id, label_id, sum(occurrences) AS length FROM all_counts
                        GROUP BY model_id, label_id
                    ) AS lengths USING (model_id, label_id)
                ) AS margins
            ) AS margins USING (model_id, label_id)
            WHERE {selects_terms(model)}
            GROUP BY model_id, term HAVING sum(documents) >= {model.min_df}
        ) AS ranked
        WHERE {model.max_terms} = 0 OR place <= {model.max_terms}"""


def selected_counts(model: Record, also: Template = t"") -> Template:
    """The step `all_counts`, with whether each term is `selected`."""
    return t"""
        SELECT model_id, term, label_id, {SUMS}, NOT {selects_terms(model)} OR is_kept IS NOT NULL AS selected{also}
        FROM all_counts LEFT JOIN (
            SELECT *, true AS is_kept FROM (
                {kept_terms(model)}
            ) AS kept
        ) AS kept USING (model_id, term)"""


LABELS_OVER_VOCABULARY = t"""
    SELECT model_id, label_id, label, documents, extra_documents,
        coalesce(lengths.occurrences, 0) AS occurrences, lengths.extra_occurrences, coalesce(V, 0) AS V
    FROM label_sizes
    LEFT JOIN (
        SELECT model_id, label_id, {OCCURRENCE_SUMS}
        FROM counts WHERE selected GROUP BY model_id, label_id
    ) AS lengths USING (model_id, label_id)
    LEFT JOIN (
        SELECT model_id, count(*) AS V FROM (SELECT DISTINCT model_id, term FROM counts WHERE selected) AS terms
        GROUP BY model_id
    ) AS vocabulary USING (model_id)"""
"""The step `label_sizes`, with T_c and |V| summed from the step `counts`."""


def counts_and_labels(model: Record) -> Template:
    """The steps `counts` and `labels`, as a write would store them, from `all_counts` and `label_sizes`."""
    return t"""
        counts AS (
            {selected_counts(model)}
        ), labels AS (
            {LABELS_OVER_VOCABULARY}
        )"""
