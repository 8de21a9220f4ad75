"""The steps from counts to weights. The views apply them to the stored counts, and cross-validation to each fold's."""

from string.templatelib import Template
from typing import Any

from nbsql.sql.compiler.expressions import DOUBLE, INTEGER, Expr, Record, Spelled, Sql, by_settings, column, element
from nbsql.sql.model import blend, estimates
from nbsql.sql.model.counts import weighted
from nbsql.sql.model.estimates import Cell


def stated_prior(settings: Record, label: Expr) -> Expr:
    return element(settings.prior_values, Spelled("array_position", INTEGER, settings.prior_labels, label))


def prior(settings: Record, window: str) -> Expr:
    """From the columns `N_c` and `stated_prior` of the labels in the window."""
    return estimates.prior(settings, column("N_c"), column("stated_prior"), lambda x: Sql(t"sum({x}) OVER {window!s}"))


def label_totals(labels: Template, settings: Record, model: str) -> Template:
    """Adds to each label what the formulas need to know of the others."""
    return t"""
        SELECT *, sum(T_c) OVER labels AS T, count(nullif(occurrences, 0)) OVER labels AS labels_with_terms,
            {prior(settings, "labels")} AS prior,
            CAST(count(*) OVER labels AS {DOUBLE}) AS K, sum(N_c) OVER labels AS N
        FROM (
            {labels}
        ) AS sizes
        WINDOW labels AS (PARTITION BY {model!s})"""


def label_constants(settings: Record) -> Template:
    """Columns made from `label_totals`."""
    plain = estimates.label_weight(Cell.of_columns(settings))
    return t"""
        ln(prior) + coalesce(absence, 0) AS intercept,
        {by_settings((blend.is_chosen(settings), blend.label_weight(settings)), otherwise=plain)} AS label_weight"""


def pooled_counts(window: str = "") -> Template:
    """n_k and p_k, as aggregates of a term's counts."""
    return t"sum(n_ck){window!s} AS n_k, sum(n_ck / T_c / labels_with_terms){window!s} AS p_k"


def weights(counts: Any, labels: Any, settings: Record, model: str, pools: Expr, also: Template = t"") -> Template:
    """(model, label, term, weight, term_weight) wherever the label has the term. `model` names the column of that.

    `also` is a join that brings the blend's coefficients, which are too wide to carry through the window's sort.
    """
    cell = Cell.of_columns(settings)
    pooled = by_settings((blend.is_chosen(settings), blend.weight(settings)), otherwise=estimates.pooled_weight(cell))
    return t"""
        -- These models need only the label's own count of the term.
        SELECT {model!s}, label, term,
            {estimates.own_weight(cell)} AS weight,
            CAST(0 AS {DOUBLE}) AS term_weight
        FROM {counts} JOIN {labels} USING ({model!s}, label_id)
        WHERE NOT {pools}
        UNION ALL
        -- These need the term's counts in all labels.
        SELECT {model!s}, label, term,
            {pooled} AS weight,
            {estimates.term_weight(cell)} AS term_weight
        FROM (
            SELECT *, {pooled_counts(" OVER labels")},
                {blend.measures(settings)}
            FROM {counts} JOIN {labels} USING ({model!s}, label_id)
            WHERE {pools}
            WINDOW labels AS (PARTITION BY {model!s}, term)
        ) AS pooled {also}"""


def absences(model: Record) -> Template:
    """(model_id, label_id, absence) from the steps `counts` and `labels`: the one constant that needs every term."""
    cell = Cell.of_columns(model)
    gaps = Sql(t"coalesce(sum({estimates.absence_gap(cell)}) FILTER (WHERE df_ck > 0), 0)")
    return t"""
        SELECT model_id, label_id,
            {estimates.absence(cell, gaps)} AS absence
        FROM (
            SELECT model_id, label_id, V, {weighted("documents")} AS N_c FROM labels
        ) AS sizes LEFT JOIN (
            SELECT model_id, label_id, {weighted("documents")} AS df_ck
            FROM counts WHERE selected AND {model.event_model} = 'bernoulli'
        ) AS cells USING (model_id, label_id)
        GROUP BY model_id, label_id, V, N_c"""
