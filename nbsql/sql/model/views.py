"""The views: from the stored counts, by way of θ, to the weights that every scorer reads."""

from string.templatelib import Template

from nbsql.sql.compiler.expressions import BIGINT, BOOLEAN, INTEGER, TEXT, Record, Spelled, by_settings, column
from nbsql.sql.compiler.templates import View
from nbsql.sql.model import estimates, weights
from nbsql.sql.model.counts import TERM_AND_COUNT, total, weighted
from nbsql.sql.model.estimates import Cell, Estimate
from nbsql.sql.model.tables import COSTS, COUNTS, DOCUMENTS, LABELS, MODELS, OCCURRENCES, SETTING_COLUMNS, type_in_force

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
        {estimates.pools_labels(_SETTINGS)} AS pools_labels
    FROM {MODELS} JOIN {COUNTS} ON counts.model_id = {_LOOKED_UP}
    WHERE selected""",
)

LABEL_TOTALS = View(
    "_label_totals",
    "N_c and T_c: the documents and the occurrences of label c. T is the sum of T_c, and V the size of the vocabulary.",
    weights.label_totals(
        t"""
        SELECT model, event_model, alpha, smoothing, priors, vocabulary_size AS V, label_id, label,
            labels.documents, occurrences, extra_documents, extra_occurrences, absence,
            coefficients AS all_coefficients, features,
            {weighted("documents", "labels")} AS N_c,
            {weighted("occurrences")} AS T_c,
            {weights.stated_prior(_SETTINGS, column("label"))} AS stated_prior
        FROM {MODELS} JOIN {LABELS} ON labels.model_id = {_LOOKED_UP}
        WHERE {Spelled("warn_if_stale", BOOLEAN)}""",
        _SETTINGS,
        "model",
    ),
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
        FROM {TERM_COUNTS} JOIN {LABEL_TOTALS} USING (model, label_id)
        GROUP BY model, term
    ) AS vocabulary USING (model)
    LEFT JOIN {TERM_COUNTS} USING (model, term, label_id)""",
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

_WITH_COEFFICIENTS = t"JOIN (SELECT model, coefficients FROM {MODELS}) AS fitted USING (model)"

WEIGHTS = View(
    "weights",
    "The estimates in force in sparse log form: a row only where the label has the term.",
    weights.weights(TERM_COUNTS, LABEL_TOTALS, _SETTINGS, "model", column("pools_labels"), _WITH_COEFFICIENTS),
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

_FIRST_SETTINGS = ", ".join(name for name in SETTING_COLUMNS if name != "folding")

MODEL_LIST = View(
    "models",
    "Each model with its settings and sizes.",
    t"""
    SELECT model, documents, coalesce(labels, 0) AS labels, vocabulary_size, coalesce(occurrences, 0) AS occurrences,
        {_FIRST_SETTINGS!s},
        temperature, length_exponent, gap_exponent,
        {[t"{type_in_force(column(name, TEXT))} AS {name!s}" for name in ("id_type", "label_type")]},
        tokenizer_version, version, follows,
        {Spelled("staleness", TEXT)} AS stale, folding, {Spelled("pending", BIGINT)} AS pending, coefficients,
        costs, {", ".join(COSTS)!s}, features
    FROM {MODELS} LEFT JOIN (
        SELECT model_id, CAST(count(*) AS {BIGINT}) AS labels, {total(t"occurrences")} AS occurrences
        FROM {LABELS} GROUP BY model_id
    ) AS sizes USING (model_id)""",
)

_IN_ORDER = (
    TERM_COUNTS,
    LABEL_TOTALS,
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
)

VIEWS = frozendict({view.name: view for view in _IN_ORDER})
"""Each comes after those that it reads."""
