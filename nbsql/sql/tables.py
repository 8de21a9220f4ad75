"""The tables as queries see them. The revisions in ``migrations/`` create them, and a test holds the two equal."""

from dataclasses import dataclass

import sqlalchemy as sa

from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    DOUBLES,
    EXACT,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Relation,
    SqlType,
    explode,
    slot_relation,
)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    key: tuple[str, ...]
    columns: dict[str, SqlType]

    def __call__(self, alias: str | None = None) -> Relation:
        return slot_relation("table", self.name, self.columns, alias)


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

CALIBRATION = ("temperature", "length_exponent", "gap_exponent")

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


def source() -> Relation:
    """The caller's documents, as the engine has staged them. Each has a text, or else terms and counts."""
    return slot_relation("stage", "source", SOURCE_COLUMNS)


def rows_of(table: Table, model_id: sa.ColumnElement[int], name: str | None = None) -> Relation:
    """One model's rows."""
    rows = table("stored")
    return sa.select(rows).where(rows.c.model_id == model_id).subquery(name or table.name.lstrip("_"))


def by_term(occurrences: Relation) -> Relation:
    """With a row for each `term` and `count`, where they come as the arrays `terms` and `counts`."""
    arrays = {name: name[:-1] for name in ("terms", "counts") if name in occurrences.c}
    if not arrays:
        return occurrences
    renamed = sa.select(*(column.label(arrays.get(column.name, column.name)) for column in occurrences.c))
    return explode(occurrences.name, renamed, *arrays.values())
