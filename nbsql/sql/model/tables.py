"""The tables as queries see them. The revisions in ``migrations/`` create them, and a test holds the two equal."""

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BIGINT, BOOLEAN, DOUBLE, DOUBLES, EXACT, INTEGER, INTEGERS, TEXT, TEXTS, Expr
from nbsql.sql.compiler.templates import Staged, Table

SETTING_COLUMNS = {
    "event_model": TEXT,
    "alpha": DOUBLE,
    "smoothing": TEXT,
    "priors": TEXT,
    "prior_labels": TEXTS,
    "prior_values": DOUBLES,
    "weighting": TEXT,
    "min_df": INTEGER,
    "max_terms": INTEGER,
    "ngrams": INTEGER,
    "char_ngrams": TEXT,
    "stop_words": TEXTS,
    "folding": TEXT,
}

COSTS = {"cost_truths": TEXTS, "cost_answers": TEXTS, "cost_values": DOUBLES}
"""The setting `costs`, with an element for each mistake that it names, in order. With none they are NULL."""

CALIBRATION = ("temperature", "length_exponent", "gap_exponent")
TAGGING = ("threshold", "best_weight", "bias")
"""With `temperature`, the calibration of a model with several labels."""

MODELS = Table(
    "_models",
    ("model_id",),
    {
        "model_id": INTEGER,
        "model": TEXT,
        "version": BIGINT,
        **SETTING_COLUMNS,
        **dict.fromkeys(CALIBRATION, DOUBLE),
        "tokenizer_version": INTEGER,
        "id_type": TEXT,
        "label_type": TEXT,
        "documents": BIGINT,
        "vocabulary_size": BIGINT,
        "last_document_key": BIGINT,
        "follows": TEXT,
        # Its first version, which a copy inherits. It tells a model from an earlier one that had the same name.
        "origin": BIGINT,
        "coefficients": DOUBLES,
        "costs": TEXT,
        **COSTS,
        "features": TEXT,
        "multi_label": BOOLEAN,
        **dict.fromkeys(TAGGING, DOUBLE),
    },
)

# A weighted sum is its whole-number count plus its extra, which is NULL where nothing is weighted.
SUMS = {"documents": BIGINT, "occurrences": BIGINT, "extra_documents": EXACT, "extra_occurrences": EXACT}

LABELS = Table(
    "_labels",
    ("model_id", "label_id"),
    {"model_id": INTEGER, "label_id": INTEGER, "label": TEXT, **SUMS, "absence": DOUBLE},
)

DOCUMENTS = Table(
    "_documents",
    ("model_id", "document_id"),
    {
        "model_id": INTEGER,
        "document_id": TEXT,
        "document_key": BIGINT,
        "label_id": INTEGER,
        "weight": DOUBLE,
        "length": BIGINT,
        "digest": BIGINT,
    },
)

OCCURRENCES = Table(
    "_occurrences",
    ("model_id", "document_key", "term"),
    {"model_id": INTEGER, "document_key": BIGINT, "term": TEXT, "count": INTEGER},
)

LISTED_OCCURRENCES = Table(
    OCCURRENCES.name,
    ("model_id", "document_key"),
    {"model_id": INTEGER, "document_key": BIGINT, "terms": TEXTS, "counts": INTEGERS},
)
"""The same, a row for each document, for an engine that pays for every row that it stores."""

COUNTS = Table(
    "_counts",
    ("model_id", "term", "label_id"),
    {"model_id": INTEGER, "term": TEXT, "label_id": INTEGER, **SUMS, "selected": BOOLEAN},
)

HISTOGRAMS = Table(
    "_histograms",
    ("model_id", "label_id", "df_ck"),
    {"model_id": INTEGER, "label_id": INTEGER, "df_ck": DOUBLE, "terms": BIGINT},
)
"""On PostgreSQL only: see `training.histograms`."""

LABELS_WITH_GAPS = Table(LABELS.name, LABELS.key, LABELS.columns | {"gaps": DOUBLE})
"""Beside histograms, a label keeps the sum of `estimates.absence_gap` over its own."""

HISTORY_COUNTS = ("writes", "added", "replaced", "removed")
HISTORY = Table(
    "_history",
    ("model", "entry"),
    {
        **{"model": TEXT, "entry": BIGINT, "version": BIGINT, "role": TEXT, "verb": TEXT, "run": BIGINT},
        **dict.fromkeys((*HISTORY_COUNTS, "documents"), BIGINT),
    },
)
"""By name, so that it outlasts a model that is replaced. A role's entries of one verb and `run` are shown as one."""

SOURCE_COLUMNS = {
    "position": BIGINT,
    "id": TEXT,
    "label": TEXT,
    "weight": DOUBLE,
    "text": TEXT,
    "terms": TEXTS,
    "counts": INTEGERS,
    "digest": BIGINT,
}

SOURCE = Staged("source")
"""The caller's documents, as the engine has staged them. Each has a text, or else terms and counts."""


def type_in_force(stored: Expr) -> Expr:
    """Of a model's `id_type` or `label_type`: see `training.stored_types`."""
    return sa.func.split_part(stored, ",", 1, type_=TEXT)
