"""What is left of a model's counts without each of some documents, found by subtraction."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from nbsql.sql import counting, estimates, weights
from nbsql.sql.elements import (
    DOUBLE,
    EXACT,
    Expr,
    Record,
    Relation,
    by_settings,
    count_if,
    double,
    either,
    greatest,
    named,
    null,
    pick,
    total,
)
from nbsql.sql.weights import Counted

_SMALLEST_SUM = 1e-18
"""One unit of the fixed point."""


class Left(NamedTuple):
    labels: Relation
    counts: Relation
    """These two are the whole model's."""
    totals: Relation
    """For each document: N_c and T_c of its label, T and V."""
    terms: Relation
    """For each document and term: n_ck and df_ck in its label, n_k and p_k."""


def _left(sums: Relation, name: str, part: Expr, exact_part: Expr, weighted: Expr) -> Expr:
    """A weighted sum less a part that is not all of it. Beside a far heavier part, only fixed point keeps the rest."""
    exact = double(sums.c[name] + sa.func.coalesce(sums.c[f"extra_{name}"], 0) - exact_part)
    return greatest(by_settings((weighted, exact), otherwise=sums.c[f"weighted_{name}"] - part), _SMALLEST_SUM)


def _exactly(value: Expr, plain: Expr, weighted: Expr) -> Expr:
    """Fixed point is slow, and needed only where documents have weights."""
    return by_settings((weighted, counting.exactly(value, plain)), otherwise=null(EXACT), kind=EXACT)


def _spread(value: Expr) -> dict[str, sa.Function[Any]]:
    """The aggregates over labels that `_of_others` needs."""
    return {
        "pooled": sa.func.count(value),
        "whole": sa.func.sum(value),
        "lowest": sa.func.min(value),
        "highest": sa.func.max(value),
    }


def _of_others(spread: Relation, own: Expr) -> Expr:
    """The sum over the other labels. Where that is one label's value, rounding must not set the two apart."""
    others = spread.c.pooled - either(own > 0, 1, 0)
    only = either(own < spread.c.highest, spread.c.highest, spread.c.lowest)
    return sa.case((others == 0, double(0)), (others == 1, only), else_=greatest(spread.c.whole - own, spread.c.lowest))


def _terms(documents: Relation, occurrences: Relation, counts: Relation, model: Record, weighted: Expr) -> Relation:
    """Each document's terms that are in the vocabulary, with what it added to their counts."""
    found, spread = counting.valued(documents, occurrences, model), _spread(counts.c.pooling)
    by_term = sa.select(counts.c.term, *named(documents=total(counts.c.documents), **spread))
    pooled = by_term.group_by(counts.c.term).cte("pooled")
    added = found.c.weight * found.c.value
    return (
        sa.select(
            *pick(found, "document_key label_id weight exact_weight copies term count"),
            *pick(pooled, " ".join(spread)),
            *named(
                added=added,
                exact_added=_exactly(added, found.c["count"] * found.c.copies, weighted),
                value=estimates.term_value(found.c["count"], model),
                known=pooled.c.documents > found.c.copies,
            ),
        )
        .join_from(found, pooled, pooled.c.term == found.c.term)
        .cte("own_terms")
    )


def _remainders(documents: Relation, terms: Relation, whole: Relation, weighted: Expr) -> Relation:
    """For each document, the totals of the model that is left, and of its own label in it."""
    figures = named(
        added=sa.func.sum(terms.c.added),
        exact_added=sa.func.sum(terms.c.exact_added),
        length=total(terms.c["count"]),
        lost=count_if(~terms.c.known),
    )
    sums = sa.select(terms.c.document_key, *figures).group_by(terms.c.document_key).subquery("sums")
    sizes = _spread(either(whole.c.occurrences > 0, whole.c.weighted_occurrences))
    labels = sa.select(whole, *(each.over().label(name) for name, each in sizes.items())).subquery("sized_labels")
    added, exact_added, length, lost = (sa.func.coalesce(sums.c[each.name], 0) for each in figures)
    survives, has_terms = labels.c.documents > documents.c.copies, labels.c.occurrences > length * documents.c.copies
    N_c = _left(labels, "documents", documents.c.weight, documents.c.exact_weight, weighted)
    T_c = either(has_terms, _left(labels, "occurrences", added, exact_added, weighted), double(0))
    return (
        sa.select(
            *pick(documents, "document_key label_id"),
            labels.c.label.label("actual"),
            *named(
                survives=survives,
                N_c=either(survives, N_c, 0),
                T_c=T_c,
                T=_of_others(labels, labels.c.weighted_occurrences) + T_c,
                V=labels.c.vocabulary_size - lost,
                labels_with_terms=labels.c.labels_with_terms - either(sa.and_(~has_terms, length > 0), 1, 0),
            ),
        )
        .join_from(documents, labels, labels.c.label_id == documents.c.label_id)
        .outerjoin(sums, sums.c.document_key == documents.c.document_key)
        .cte("remainders")
    )


def _known_terms(terms: Relation, rest: Relation, counts: Relation, model: Record, weighted: Expr) -> Relation:
    """The terms that other documents have too, with their counts once the document is gone."""
    stays = counts.c.documents > terms.c.copies
    n_ck = either(stays, _left(counts, "occurrences", terms.c.added, terms.c.exact_added, weighted), double(0))
    df_ck = either(stays, _left(counts, "documents", terms.c.weight, terms.c.exact_weight, weighted), double(0))
    n_k = _of_others(terms, counts.c.pooling) + n_ck
    rates = _of_others(terms, counts.c.pooling) + either(rest.c.T_c > 0, n_ck / rest.c.T_c, 0)

    def only_for(needed: Expr, value: Expr) -> Expr:
        return by_settings((needed, value), otherwise=null(DOUBLE))

    return (
        sa.select(
            *pick(terms, "document_key label_id term count value known"),
            *pick(rest, "N_c T_c"),
            *named(
                n_ck=n_ck,
                df_ck=only_for(model.event_model == "bernoulli", df_ck),
                df_before=counts.c.weighted_documents,
                n_k=only_for(model.event_model == "complement", n_k),
                p_k=only_for(model.smoothing == "corpus", either(terms.c.known, rates / rest.c.labels_with_terms)),
            ),
        )
        .join_from(terms, rest, rest.c.document_key == terms.c.document_key)
        .join(counts, sa.and_(counts.c.term == terms.c.term, counts.c.label_id == terms.c.label_id))
        .cte("left_terms")
    )


def without_each(given: Relation, occurrences: Relation, counted: Counted, model: Record, weighted: Expr) -> Left:
    """`weighted` may be false only if none of the model's documents has a weight other than 1."""
    labels = sa.select(weights.label_totals(counted)).cte("whole_labels")
    stored = counted.counts.subquery("counts")
    n_ck, T_c = stored.c.weighted_occurrences, labels.c.weighted_occurrences
    pooling = by_settings(
        (model.event_model == "complement", n_ck), (model.smoothing == "corpus", n_ck / T_c), otherwise=null(DOUBLE)
    )
    counts = (
        sa.select(stored, *named(T_c=T_c, N_c=labels.c.weighted_documents, pooling=pooling))
        .join_from(stored, labels, labels.c.label_id == stored.c.label_id)
        .cte("whole_counts")
    )
    exact_weight = _exactly(given.c.weight, given.c.copies, weighted).label("exact_weight")
    documents = sa.select(given, exact_weight).subquery("leaving")
    all_terms = _terms(documents, occurrences, counts, model, weighted)
    rest = _remainders(documents, all_terms, labels, weighted)
    return Left(labels, counts, rest, _known_terms(all_terms, rest, counts, model, weighted))
