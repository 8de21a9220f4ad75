"""From counts to the weights that scoring joins.

Everything here is keyed by a column `model`, so the same queries serve the views (every model, by name), the
routines (one model) and cross-validation (a model for each fold).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from nbsql.sql import estimates
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    Expr,
    Query,
    Record,
    Relation,
    Select,
    Spelled,
    double,
    either,
    element,
    fields_of,
    ln,
    named,
    one_of,
    pick,
)
from nbsql.sql.estimates import Cell
from nbsql.sql.tables import COUNTS, LABELS, MODELS, SUMS

_SETTINGS = "event_model alpha smoothing priors prior_labels prior_values"


def weighted_sums(sums: Relation) -> list[sa.Label[Any]]:
    """The stored sums, and beside them the weighted ones that the estimates use."""

    def weighted(name: str) -> Expr:
        return sa.func.coalesce(double(sums.c[name] + sums.c[f"extra_{name}"]), double(sums.c[name]))

    return [
        *pick(sums, " ".join(SUMS)),
        *named(weighted_documents=weighted("documents"), weighted_occurrences=weighted("occurrences")),
    ]


@dataclass(frozen=True)
class Counted:
    """What estimates are made from."""

    labels: Select
    """model, label_id, label, vocabulary_size, absence and the `weighted_sums`."""
    counts: Select
    """model, term, label_id and the `weighted_sums`, for the terms of the vocabulary."""
    settings: Record | None
    """None where they differ by model, and so are columns of `labels`."""

    def only(self, condition: Callable[[Expr], Expr]) -> Counted:
        """With just the terms that meet the condition."""
        return replace(self, counts=self.counts.where(condition(self.counts.selected_columns.term)))

    def of(self, model: Expr) -> Counted:
        labels, counts = (query.where(query.selected_columns.model == model) for query in (self.labels, self.counts))
        return replace(self, labels=labels, counts=counts)

    def settings_in(self, labels: Relation) -> Record:
        return self.settings or fields_of(labels)


def one_model(model: Record) -> Counted:
    labels, counts = LABELS(), COUNTS()
    return Counted(
        sa.select(
            labels.c.model_id.label("model"),
            *pick(labels, "label_id label absence"),
            *pick(model, "vocabulary_size"),
            *weighted_sums(labels),
        ).where(labels.c.model_id == model.model_id),
        sa.select(counts.c.model_id.label("model"), counts.c.term, counts.c.label_id, *weighted_sums(counts)).where(
            counts.c.model_id == model.model_id, counts.c.selected
        ),
        model,
    )


def every_model(readable: Callable[[Relation], Expr]) -> Counted:
    """Each side carries the model's name, so that a filter on it reaches the tables."""
    models, labels, counts = MODELS(), LABELS(), COUNTS()
    return Counted(
        sa.select(
            models.c.model,
            *pick(labels, "label_id label absence"),
            *pick(models, f"vocabulary_size {_SETTINGS}"),
            *weighted_sums(labels),
        )
        .join_from(models, labels, labels.c.model_id == models.c.model_id)
        .where(readable(models)),
        sa.select(models.c.model, counts.c.term, counts.c.label_id, *weighted_sums(counts))
        .join_from(models, counts, counts.c.model_id == models.c.model_id)
        .where(counts.c.selected),
        None,
    )


def stated_prior(settings: Record, label: Expr) -> Expr:
    return element(settings.prior_values, Spelled("array_position", INTEGER, settings.prior_labels, label))


def label_totals(counted: Counted, name: str = "labels") -> Relation:
    """The labels, each with what the formulas need of the others."""
    labels = counted.labels.subquery("own")
    settings = counted.settings_in(labels)
    stated = stated_prior(settings, labels.c.label)
    return sa.select(
        labels,
        *named(
            all_occurrences=sa.func.sum(labels.c.weighted_occurrences).over(partition_by=labels.c.model),
            labels_with_terms=sa.func.count(either(labels.c.occurrences > 0, 1)).over(partition_by=labels.c.model),
            prior=estimates.prior(settings, labels.c.weighted_documents, stated, labels.c.model),
        ),
    ).subquery(name)


def label_cell(counted: Counted, labels: Relation) -> Cell:
    return Cell(
        counted.settings_in(labels),
        T_c=labels.c.weighted_occurrences,
        N_c=labels.c.weighted_documents,
        V=labels.c.vocabulary_size,
        T=labels.c.all_occurrences,
    )


def same_label(left: Relation, right: Relation) -> Expr:
    return sa.and_(left.c.model == right.c.model, left.c.label_id == right.c.label_id)


def label_weights(counted: Counted) -> Select:
    """The constants of each label's score."""
    labels = label_totals(counted)
    return sa.select(
        *pick(labels, "model label_id label prior"),
        *named(
            intercept=ln(labels.c.prior) + sa.func.coalesce(labels.c.absence, 0),
            label_weight=estimates.label_weight(label_cell(counted, labels)),
        ),
    )


def _pooled(counts: Relation, labels: Relation, add_up: Callable[[Expr], Expr]) -> dict[str, Expr]:
    """n_k and p_k."""
    rate = counts.c.weighted_occurrences / labels.c.weighted_occurrences
    return {"n_k": add_up(counts.c.weighted_occurrences), "p_k": add_up(rate / labels.c.labels_with_terms)}


def weights(counted: Counted) -> Query:
    """(model, term, label_id, label, weight, term_weight), wherever the label has the term."""
    counts, labels = counted.counts.subquery("counts"), label_totals(counted)
    joined = counts.join(labels, same_label(counts, labels))
    pools = estimates.pools_labels(counted.settings_in(labels))

    def select(cell: Cell, term_weight: Expr) -> Select:
        return sa.select(
            *pick(counts, "model term label_id"),
            labels.c.label,
            *named(weight=estimates.weight(cell), term_weight=term_weight),
        ).select_from(joined)

    alone = replace(label_cell(counted, labels), n_ck=counts.c.weighted_occurrences, df_ck=counts.c.weighted_documents)
    sums = _pooled(counts, labels, lambda x: sa.func.sum(x).over(partition_by=[counts.c.model, counts.c.term]))
    pooled = replace(alone, n_k=sums["n_k"], p_k=sums["p_k"])
    # Two branches, so that a model that needs no sums over labels pays for none.
    return one_of(
        (~pools, select(alone, estimates.ZERO).where(~pools)),
        (pools, select(pooled, estimates.term_weight(pooled)).where(pools)),
    )


def dense(counted: Counted) -> tuple[Select, Cell, Relation]:
    """Every label with every term: a query of (model, label, term), the cell of its row, and its labels."""
    counts, labels = counted.counts.subquery("counts"), label_totals(counted)
    sums = _pooled(counts, labels, lambda x: sa.func.sum(x, type_=DOUBLE))
    vocabulary = (
        sa.select(counts.c.model, counts.c.term, *named(**sums))
        .join_from(counts, labels, same_label(counts, labels))
        .group_by(counts.c.model, counts.c.term)
        .subquery("vocabulary")
    )
    cell = replace(
        label_cell(counted, labels),
        n_ck=sa.func.coalesce(counts.c.weighted_occurrences, 0),
        df_ck=sa.func.coalesce(counts.c.weighted_documents, 0),
        n_k=vocabulary.c.n_k,
        p_k=vocabulary.c.p_k,
    )
    query = (
        sa.select(labels.c.model, labels.c.label, vocabulary.c.term)
        .join_from(labels, vocabulary, vocabulary.c.model == labels.c.model)
        .outerjoin(counts, sa.and_(same_label(counts, labels), counts.c.term == vocabulary.c.term))
    )
    return query, cell, labels


def absences(counted: Counted) -> Select:
    """(model, label_id, absence): the one constant that takes a pass over all of a label's terms."""
    counts, labels = counted.counts.subquery("counts"), counted.labels.subquery("labels")
    cell = Cell(counted.settings_in(labels), N_c=labels.c.weighted_documents, V=labels.c.vocabulary_size)
    gap = estimates.absence_gap(replace(cell, df_ck=counts.c.weighted_documents))
    gaps = (
        sa.select(counts.c.model, counts.c.label_id, sa.func.sum(gap).label("gaps"))
        .join_from(counts, labels, same_label(counts, labels))
        .where(cell.settings.event_model == "bernoulli")
        .group_by(counts.c.model, counts.c.label_id)
        .subquery("gaps")
    )
    absence = estimates.absence(cell, sa.func.coalesce(gaps.c.gaps, 0))
    return sa.select(labels.c.model, labels.c.label_id, absence.label("absence")).outerjoin_from(
        labels, gaps, same_label(labels, gaps)
    )


def multinomial_in_force(cell: Cell) -> estimates.Estimate:
    corpus = cell.settings.smoothing == "corpus"
    return estimates.Estimate(*(either(corpus, *pair) for pair in zip(cell.corpus, cell.uniform, strict=True)))
