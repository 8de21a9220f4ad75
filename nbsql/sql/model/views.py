"""The views: from the stored counts, by way of θ, to the weights that every scorer reads."""

from string.templatelib import Template

from nbsql.sql.compiler.expressions import BIGINT, BOOLEAN, INTEGER, TEXT, Record, Spelled, by_settings, column
from nbsql.sql.compiler.templates import View
from nbsql.sql.model import label_sets, weights
from nbsql.sql.model.counts import TERM_AND_COUNT, total, weighted
from nbsql.sql.model.estimates import Cell, Estimate
from nbsql.sql.model.tables import (
    COSTS,
    COUNTS,
    DOCUMENTS,
    HISTORY,
    HISTORY_COUNTS,
    LABELS,
    MODELS,
    OCCURRENCES,
    SETTING_COLUMNS,
    TAGGING,
    type_in_force,
)

_SETTINGS = Record({name: column(name, kind) for name, kind in MODELS.columns.items()})
_CELL = Cell.of_columns(_SETTINGS)
_LOOKED_UP = Spelled("looked_up", INTEGER, t"models.model_id")

TERM_COUNTS = View(
    "_term_counts",
    "n_ck and df_ck: the occurrences of term k in label c, and the documents that have it. Both are weighted.",
    t"""
    SELECT model, counts.model_id, label_id, term, counts.documents AS term_documents, occurrences AS term_occurrences,
        extra_documents AS term_extra_documents, extra_occurrences AS term_extra_occurrences,
        {weighted("occurrences")} AS n_ck,
        {weighted("documents", "counts")} AS df_ck,
        {weights.pools_labels(_SETTINGS)} AS pools_labels, multi_label AS of_sets
    FROM {MODELS} JOIN {COUNTS} ON counts.model_id = {_LOOKED_UP}
    WHERE selected""",
)

_OF_MODEL = t"""
    model, event_model, alpha, smoothing, priors, vocabulary_size AS V, coefficients AS all_coefficients, features,
    multi_label"""

_LABEL_SIZES = View(
    "_label_sizes",
    "N_c and T_c: the documents and the occurrences of label c. V is the size of the vocabulary.",
    t"""
    SELECT {_OF_MODEL}, label_id, label, labels.documents, occurrences, extra_documents, extra_occurrences, absence,
        {weights.stated_prior(_SETTINGS, column("label"))} AS stated_prior,
        {weighted("documents", "labels")} AS N_c,
        {weighted("occurrences")} AS T_c
    FROM {MODELS} JOIN {LABELS} ON labels.model_id = {_LOOKED_UP}
    WHERE {Spelled("warn_if_stale", BOOLEAN)}""",
)

MEMBERS = View(
    "_members",
    "With multi_label, a stored label is a set. These are its members, each with 1 over their number as its share.",
    label_sets.members(t"{_LABEL_SIZES} WHERE multi_label", "model", "documents, N_c, T_c"),
)

LABEL_TOTALS = View(
    "_label_totals",
    "Each label, with sets taken apart. T and N are the occurrences and the documents of the whole model.",
    weights.label_totals(
        t"""
        SELECT *, N_c AS N_c_own, T_c AS T_c_own FROM {_LABEL_SIZES} WHERE NOT multi_label
        UNION ALL
        SELECT {_OF_MODEL}, member_id, label, sums.documents, NULL, NULL, NULL, NULL, NULL,
            N_c, T_c, N_c_own, T_c_own
        FROM {MODELS} JOIN (
            SELECT model, member_id, label, {total(t"documents")} AS documents, sum(N_c) AS N_c, sum(T_c) AS T_c,
                sum(N_c * share) AS N_c_own, sum(T_c * share) AS T_c_own
            FROM {MEMBERS} GROUP BY model, member_id, label
        ) AS sums USING (model)""",
        _SETTINGS,
        "model",
    ),
)

LABEL_COUNTS = View(
    "_label_counts",
    "The term counts, with sets taken apart. Summed over labels, n_own and df_own count each document once.",
    t"""
    SELECT model, label_id, term, term_documents, n_ck, df_ck, n_ck AS n_own, df_ck AS df_own, pools_labels
    FROM {TERM_COUNTS} WHERE NOT of_sets
    UNION ALL
    SELECT model, member_id, term, {total(t"term_documents")}, sum(n_ck), sum(df_ck), sum(n_ck * share),
        sum(df_ck * share), true
    FROM {TERM_COUNTS} JOIN (SELECT *, set_id AS label_id FROM {MEMBERS}) AS members USING (model, label_id)
    WHERE of_sets GROUP BY model, member_id, term""",
)

_CELLS = View(
    "_cells",
    "Every label with every term, and all the counts that an estimate of theta may need.",
    t"""
    SELECT model, label, term, alpha, smoothing, V, T, N_c, T_c, n_k, p_k,
        coalesce(n_ck, 0) AS n_ck, coalesce(df_ck, 0) AS df_ck
    FROM {LABEL_TOTALS}
    JOIN (
        SELECT model, term, {weights.pooled_counts()}
        FROM {LABEL_COUNTS} JOIN {LABEL_TOTALS} USING (model, label_id)
        GROUP BY model, term
    ) AS vocabulary USING (model)
    LEFT JOIN {LABEL_COUNTS} USING (model, term, label_id)""",
)


def _theta(formula: str, estimate: Estimate) -> Template:
    return t"""
        -- {formula!s}
        SELECT *, numerator / denominator AS theta
        FROM (
            SELECT model, label, term,
                {estimate.numerator} AS numerator,
                {estimate.denominator} AS denominator
            FROM {_CELLS}
        ) AS estimates"""


_MULTINOMIAL = Estimate(
    *(
        by_settings((_SETTINGS.smoothing == "corpus", corpus), otherwise=uniform)
        for corpus, uniform in zip(_CELL.corpus, _CELL.uniform, strict=True)
    )
)

WEIGHTS = View(
    "weights",
    "The estimates in force in sparse log form: a row only where the label has the term.",
    weights.weights(
        t"{TERM_COUNTS} JOIN {_LABEL_SIZES} USING (model, label_id)",
        t"{LABEL_COUNTS} JOIN {LABEL_TOTALS} USING (model, label_id)",
        _SETTINGS,
        "model",
        column("pools_labels"),
    ),
)

LABEL_WEIGHTS = View(
    "label_weights",
    "The constants of a label's score: intercept once, and label_weight for every known term.",
    t"""
    SELECT model, label,
        {weights.label_constants(_SETTINGS.but(coefficients=column("all_coefficients")))}
    FROM {LABEL_TOTALS}""",
)

PRIORS = View(
    "priors",
    "Each label with its number of documents and the prior in force.",
    t"SELECT model, label, documents, prior FROM {LABEL_TOTALS}",
)

_CHANGED_AT = Spelled("at_milliseconds", TEXT, t"version")
"""A version is the time of the change that made it."""


def summed_history(which: Template) -> Template:
    """Each entry with the counts of its whole run. All but the last of a run are `gone`."""
    sums = [t"CAST(sum({name!s}) OVER same AS {BIGINT}) AS {name!s}" for name in HISTORY_COUNTS]
    return t"""
        SELECT model, entry, version, role, verb, run, {sums}, documents, version < max(version) OVER same AS gone
        FROM {HISTORY} WHERE {which} WINDOW same AS (PARTITION BY model, role, verb, run)"""


_FIRST_SETTINGS = ", ".join(name for name in SETTING_COLUMNS if name != "folding")

MODEL_LIST = View(
    "models",
    "Each model with its settings and sizes.",
    t"""
    SELECT model, documents, coalesce(members, labels, 0) AS labels, vocabulary_size,
        coalesce(occurrences, 0) AS occurrences,
        {_FIRST_SETTINGS!s},
        temperature, length_exponent, gap_exponent,
        {[t"{type_in_force(column(name, TEXT))} AS {name!s}" for name in ("id_type", "label_type")]},
        tokenizer_version, version, follows,
        {Spelled("staleness", TEXT)} AS stale, folding, {Spelled("pending", BIGINT)} AS pending, coefficients,
        costs, {", ".join(COSTS)!s}, features, multi_label, {", ".join(TAGGING)!s}, {_CHANGED_AT} AS updated_at
    FROM {MODELS} LEFT JOIN (
        SELECT model_id, CAST(count(*) AS {BIGINT}) AS labels, {total(t"occurrences")} AS occurrences
        FROM {LABELS} GROUP BY model_id
    ) AS sizes USING (model_id) LEFT JOIN (
        SELECT model_id, count(DISTINCT label) AS members
        FROM {label_sets.each_member(t"{LABELS} JOIN {MODELS} USING (model_id) WHERE multi_label", "label", "model_id")}
            AS members GROUP BY model_id
    ) AS sets USING (model_id)""",
)

_IN_ORDER = (
    TERM_COUNTS,
    _LABEL_SIZES,
    MEMBERS,
    LABEL_TOTALS,
    LABEL_COUNTS,
    _CELLS,
    View(
        "theta_multinomial",
        "P(term | label) for every label and term: (alpha + n) / (alpha |V| + T), or the corpus m-estimate.",
        _theta("By default alpha is 1, which gives (1 + n_ck) / (|V| + T_c).", _MULTINOMIAL),
    ),
    View(
        "theta_bernoulli",
        "P(a document has the term | label) for every label and term: (alpha + df) / (2 alpha + N).",
        _theta("By default alpha is 1, which gives (1 + df_ck) / (2 + N_c).", _CELL.present),
    ),
    View(
        "theta_complement",
        "P(term | any other label) for every label and term.",
        _theta("The multinomial of all the other labels: (1 + n_k - n_ck) / (|V| + T - T_c).", _CELL.complement),
    ),
    WEIGHTS,
    LABEL_WEIGHTS,
    PRIORS,
    View(
        "vocabulary",
        "The terms that a model knows, with their counts over all labels.",
        t"""
        SELECT model, term, {total(t"term_occurrences")} AS occurrences, {total(t"term_documents")} AS documents
        FROM {TERM_COUNTS} GROUP BY model, term""",
    ),
    View(
        "documents",
        "The training documents. Their text is not stored.",
        t"""
        SELECT model, document_id, label, length, weight
        FROM {MODELS} JOIN {DOCUMENTS} USING (model_id) JOIN {LABELS} USING (model_id, label_id)""",
    ),
    View(
        "occurrences",
        "The document-term table: how often each document has each term.",
        t"""
        SELECT model, document_id, label, {TERM_AND_COUNT}
        FROM {MODELS} JOIN {DOCUMENTS} USING (model_id) JOIN {LABELS} USING (model_id, label_id)
        JOIN {OCCURRENCES} USING (model_id, document_key)""",
    ),
    MODEL_LIST,
    View(
        "history",
        "When each model changed, by which role and verb. A day's small writes are summed.",
        t"""
        SELECT model, {_CHANGED_AT} AS changed_at, role, verb, {", ".join(HISTORY_COUNTS)!s}, documents, version FROM (
            {summed_history(t"true")}
        ) AS entries WHERE NOT gone""",
    ),
)

VIEWS = frozendict({view.name: view for view in _IN_ORDER})
"""Each comes after those that it reads."""
