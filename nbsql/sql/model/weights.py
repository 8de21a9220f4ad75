"""The steps from counts to weights. The views apply them to the stored counts, and cross-validation to each fold's."""

from string.templatelib import Template
from typing import Any

from nbsql.sql.compiler.expressions import DOUBLE, INTEGER, Expr, Record, Spelled, Sql, by_settings, column, element
from nbsql.sql.model import blend, estimates
from nbsql.sql.model.counts import weighted
from nbsql.sql.model.estimates import Cell
from nbsql.sql.model.tables import MODELS


def stated_prior(settings: Record, label: Expr) -> Expr:
    return element(settings.prior_values, Spelled("array_position", INTEGER, settings.prior_labels, label))


def prior(settings: Record, window: str, N_c_own: str = "N_c") -> Expr:
    """From the columns `N_c` and `stated_prior` of the labels in the window."""

    def over_labels(value: Expr) -> Expr:
        return Sql(t"sum({value}) OVER {window!s}")

    return estimates.prior(settings, column("N_c"), over_labels(column(N_c_own)), column("stated_prior"), over_labels)


def label_totals(labels: Template, settings: Record, model: str) -> Template:
    """Adds to each label what the formulas need to know of the others.

    A count named `_own` is shared out among a document's labels, so that its sum counts each document once.
    """
    return t"""
        SELECT *, sum(T_c_own) OVER labels AS T, count(nullif(T_c, 0)) OVER labels AS labels_with_terms,
            {prior(settings, "labels", "N_c_own")} AS prior,
            CAST(count(*) OVER labels AS {DOUBLE}) AS K, sum(N_c_own) OVER labels AS N
        FROM (
            {labels}
        ) AS sizes
        WINDOW labels AS (PARTITION BY {model!s})"""


def _by_model(settings: Record, part: str, plain: Any, of_blend: Any) -> Expr:
    """`of_blend` is None where the model cannot be one."""
    several = getattr(estimates.against_rest(Cell.of_columns(settings), column("N", DOUBLE)), part)
    cases = [] if of_blend is None else [(blend.is_chosen(settings), of_blend)]
    return by_settings(*cases, (settings.multi_label, several), otherwise=plain)


def label_constants(settings: Record, may_blend: bool = True) -> Template:
    """Columns made from `label_totals`."""
    plain, of_blend = estimates.label_weight(Cell.of_columns(settings)), blend.label_weight(settings)
    return t"""
        {_by_model(settings, "intercept", t"ln(prior) + coalesce(absence, 0)", t"ln(prior)")} AS intercept,
        {_by_model(settings, "label_weight", plain, of_blend if may_blend else None)} AS label_weight"""


def pools_labels(settings: Record) -> Expr:
    return estimates.pools_labels(settings) | settings.multi_label


def pooled_counts(window: str = "") -> Template:
    """n_k and p_k, as aggregates of a term's counts."""
    return t"sum(n_own){window!s} AS n_k, sum(n_ck / T_c / labels_with_terms){window!s} AS p_k"


def weights(
    own: Template, pooled: Template, settings: Record, model: str, pools: Expr, may_blend: bool = True
) -> Template:
    """(model, label, term, weight, term_weight) wherever the label has the term. `model` names the column of that.

    `own` and `pooled` join the counts to their labels, for the two kinds of model.
    """
    cell = Cell.of_columns(settings)
    of_blend = (blend.weight(settings), estimates.ZERO) if may_blend else (None, None)
    measures = t",\n{blend.measures(settings)}" if may_blend else t""
    # The blend's coefficients come last, since they are too wide to carry through the window's sort.
    fitted = t"JOIN (SELECT model, coefficients FROM {MODELS}) AS fitted USING (model)" if may_blend else t""
    return t"""
        -- These models need only the label's own count of the term.
        SELECT {model!s}, label, term,
            {estimates.own_weight(cell)} AS weight,
            CAST(0 AS {DOUBLE}) AS term_weight
        FROM {own}
        WHERE NOT {pools}
        UNION ALL
        -- These need the term's counts in all labels.
        SELECT {model!s}, label, term,
            {_by_model(settings, "weight", estimates.pooled_weight(cell), of_blend[0])} AS weight,
            {_by_model(settings, "term_weight", estimates.term_weight(cell), of_blend[1])} AS term_weight
        FROM (
            SELECT *, {pooled_counts(" OVER labels")}{measures}
            FROM {pooled}
            WHERE {pools}
            WINDOW labels AS (PARTITION BY {model!s}, term)
        ) AS pooled {fitted}"""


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
