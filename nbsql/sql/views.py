"""The public views."""

from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from nbsql.sql import stored_types, weights
from nbsql.sql.elements import TEXT, Expr, Query, Relation, Select, all_but, bigint, named, null, pick, total
from nbsql.sql.estimates import Estimate
from nbsql.sql.tables import DOCUMENTS, LABELS, MODELS, SETTING_COLUMNS, Table, by_term


class View(NamedTuple):
    name: str
    comment: str
    query: Query


def views(
    occurrences: Table,
    staleness: Callable[[Relation], Expr] = lambda models: null(TEXT),
    readable: Callable[[Relation], Expr] = lambda models: sa.true(),
) -> list[View]:
    """`staleness` says why a row of the models table is behind its source, and `readable` tells the reader so."""
    counted = weights.every_model(readable)
    cells, cell, _ = weights.dense(counted)
    sparse = weights.weights(counted).subquery("sparse")
    constants = weights.label_weights(counted).subquery("constants")
    labels, counts = weights.label_totals(counted), counted.counts.subquery("counts")

    def theta(estimate: Estimate) -> Select:
        return cells.add_columns(*named(**estimate._asdict(), theta=estimate.theta))

    return [
        View(
            "theta_multinomial",
            "P(term | label) for every label and term: (alpha + n) / (alpha |V| + T), or the corpus m-estimate.",
            theta(weights.multinomial_in_force(cell)),
        ),
        View(
            "theta_bernoulli",
            "P(a document has the term | label) for every label and term: (alpha + df) / (2 alpha + N).",
            theta(cell.present),
        ),
        View("theta_complement", "P(term | any other label) for every label and term.", theta(cell.complement)),
        View(
            "weights",
            "The estimates in force in sparse log form: a row only where the label has the term.",
            sa.select(*pick(sparse, "model label term weight term_weight")),
        ),
        View(
            "label_weights",
            "The constants of a label's score: intercept once, and label_weight for every known term.",
            sa.select(*pick(constants, "model label intercept label_weight")),
        ),
        View(
            "priors",
            "Each label with its number of documents and the prior in force.",
            sa.select(*pick(labels, "model label documents prior")),
        ),
        View(
            "vocabulary",
            "The terms that a model knows, with their counts over all labels.",
            sa.select(
                counts.c.model,
                counts.c.term,
                *named(occurrences=total(counts.c.occurrences), documents=total(counts.c.documents)),
            ).group_by(counts.c.model, counts.c.term),
        ),
        View("documents", "The training documents. Their text is not stored.", _documents()),
        View(
            "occurrences", "The document-term table: how often each document has each term.", _occurrences(occurrences)
        ),
        View("models", "Each model with its settings and sizes.", _models(staleness)),
    ]


def _labelled_documents() -> tuple[Select, Relation]:
    models, labels, documents = MODELS(), LABELS(), DOCUMENTS()
    query = (
        sa.select(models.c.model, documents.c.document_id, labels.c.label)
        .join_from(models, documents, documents.c.model_id == models.c.model_id)
        .join(labels, sa.and_(labels.c.model_id == documents.c.model_id, labels.c.label_id == documents.c.label_id))
    )
    return query, documents


def _documents() -> Select:
    query, documents = _labelled_documents()
    return query.add_columns(documents.c.length, documents.c.weight)


def _occurrences(table: Table) -> Select:
    query, documents = _labelled_documents()
    found = table()
    same = sa.and_(found.c.model_id == documents.c.model_id, found.c.document_key == documents.c.document_key)
    labelled = query.join(found, same).add_columns(*all_but(found, "model_id document_key"))
    return sa.select(by_term(labelled.subquery("labelled")))


def _models(staleness: Callable[[Relation], Expr]) -> Select:
    models, labels = MODELS(), LABELS()
    sizes = (
        sa.select(labels.c.model_id, *named(labels=sa.func.count(), occurrences=total(labels.c.occurrences)))
        .group_by(labels.c.model_id)
        .subquery("sizes")
    )
    return sa.select(
        *pick(models, "model documents"),
        bigint(sa.func.coalesce(sizes.c.labels, 0)).label("labels"),
        models.c.vocabulary_size,
        bigint(sa.func.coalesce(sizes.c.occurrences, 0)).label("occurrences"),
        *pick(models, " ".join(name for name in SETTING_COLUMNS if name != "folding")),
        *pick(models, "temperature length_exponent gap_exponent"),
        *(stored_types.in_force(models.c[name]).label(name) for name in ("id_type", "label_type")),
        *pick(models, "tokenizer_version version follows"),
        staleness(models).label("stale"),
        # A view that others depend on can gain columns only at its end.
        models.c.folding,
    ).outerjoin_from(models, sizes, sizes.c.model_id == models.c.model_id)
