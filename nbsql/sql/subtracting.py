"""What is left of a model's counts without each of some documents, found by subtraction."""

from collections.abc import Callable
from typing import Any, NamedTuple

import sqlalchemy as sa

from nbsql.sql import counting, estimates, weights
from nbsql.sql.elements import (
    DOUBLE,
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


def _left(sums: Relation, name: str, part: Expr, exact_part: Expr) -> Expr:
    """A weighted sum less a part that is not all of it. Beside a far heavier part, only fixed point keeps the rest."""
    exact = sums.c[name] + sa.func.coalesce(sums.c[f"extra_{name}"], 0) - exact_part
    rough = sums.c[f"weighted_{name}"] - part
    return greatest(either(exact_part.is_(None), rough, double(exact)), _SMALLEST_SUM)


def _spread(name: str, value: Expr, over: Callable[[Any], Expr] = lambda aggregate: aggregate) -> list[sa.Label[Any]]:
    """The aggregates over labels that `_of_others` needs."""
    return [over(getattr(sa.func, each)(value)).label(f"{name}_{each}") for each in ("count", "sum", "min", "max")]


def _of_others(rows: Relation, name: str, own: Expr) -> Expr:
    """The sum over the other labels. Where that is one label's value, rounding must not set the two apart."""
    labels, whole, lowest, highest = (rows.c[f"{name}_{each}"] for each in ("count", "sum", "min", "max"))
    others = labels - either(own > 0, 1, 0)
    only = either(own < highest, highest, lowest)
    return sa.case((others == 0, double(0)), (others == 1, only), else_=greatest(whole - own, lowest))


def _terms(documents: Relation, occurrences: Relation, counts: Relation, model: Record) -> Relation:
    """Each document's terms that are in the vocabulary, with what it added to their counts."""
    found = counting.valued(documents, occurrences, model)
    spreads = [*_spread("n", counts.c.weighted_occurrences), *_spread("rate", counts.c.rate)]
    by_term = sa.select(counts.c.term, total(counts.c.documents).label("documents"), *spreads)
    pooled = by_term.group_by(counts.c.term).cte("pooled")
    added = found.c.weight * found.c.value
    exact_added = either(found.c.exact_weight.is_not(None), counting.exactly(added, found.c["count"] * found.c.copies))
    pools = estimates.pools_labels(model)
    return (
        sa.select(
            *pick(found, "document_key label_id weight exact_weight copies term count"),
            *(
                by_settings((pools, double(pooled.c[each.name])), otherwise=null(DOUBLE)).label(each.name)
                for each in spreads
            ),
            *named(
                added=added,
                exact_added=exact_added,
                value=estimates.term_value(found.c["count"], model),
                known=pooled.c.documents > found.c.copies,
            ),
        )
        .join_from(found, pooled, pooled.c.term == found.c.term)
        .cte("own_terms")
    )


def _remainders(documents: Relation, terms: Relation, whole: Relation) -> Relation:
    """For each document, the totals of the model that is left, and of its own label in it."""
    figures = named(
        added=sa.func.sum(terms.c.added),
        exact_added=sa.func.sum(terms.c.exact_added),
        length=total(terms.c["count"]),
        lost=count_if(~terms.c.known),
    )
    sums = sa.select(terms.c.document_key, *figures).group_by(terms.c.document_key).subquery("sums")
    sizes = _spread("size", either(whole.c.occurrences > 0, whole.c.weighted_occurrences), lambda each: each.over())
    labels = sa.select(whole, *sizes).subquery("sized_labels")
    added, length, lost = (sa.func.coalesce(sums.c[name], 0) for name in ("added", "length", "lost"))
    survives, has_terms = labels.c.documents > documents.c.copies, labels.c.occurrences > length * documents.c.copies
    T_c = either(has_terms, _left(labels, "occurrences", added, sums.c.exact_added), double(0))
    return (
        sa.select(
            *pick(documents, "document_key label_id"),
            labels.c.label.label("actual"),
            *named(
                survives=survives,
                N_c=either(survives, _left(labels, "documents", documents.c.weight, documents.c.exact_weight), 0),
                T_c=T_c,
                T=_of_others(labels, "size", labels.c.weighted_occurrences) + T_c,
                V=labels.c.vocabulary_size - lost,
                labels_with_terms=labels.c.labels_with_terms - either(sa.and_(~has_terms, length > 0), 1, 0),
            ),
        )
        .join_from(documents, labels, labels.c.label_id == documents.c.label_id)
        .outerjoin(sums, sums.c.document_key == documents.c.document_key)
        .cte("remainders")
    )


def _known_terms(terms: Relation, rest: Relation, counts: Relation, model: Record) -> Relation:
    """The terms that other documents have too, with their counts once the document is gone."""
    stays = counts.c.documents > terms.c.copies
    n_ck = either(stays, _left(counts, "occurrences", terms.c.added, terms.c.exact_added), double(0))
    df_ck = either(stays, _left(counts, "documents", terms.c.weight, terms.c.exact_weight), double(0))
    n_k = _of_others(terms, "n", counts.c.weighted_occurrences) + n_ck
    rates = _of_others(terms, "rate", counts.c.rate) + either(rest.c.T_c > 0, n_ck / rest.c.T_c, 0)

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


def without_each(given: Relation, occurrences: Relation, counted: Counted, model: Record) -> Left:
    labels = sa.select(weights.label_totals(counted)).cte("whole_labels")
    stored = counted.counts.subquery("counts")
    counts = (
        sa.select(stored, *named(T_c=labels.c.weighted_occurrences, N_c=labels.c.weighted_documents))
        .add_columns((stored.c.weighted_occurrences / labels.c.weighted_occurrences).label("rate"))
        .join_from(stored, labels, labels.c.label_id == stored.c.label_id)
        .cte("whole_counts")
    )
    # Fixed point is slow, and needed only where documents have weights.
    weighted = sa.or_(given.c.weight != given.c.copies, sa.exists().where(labels.c.extra_documents.is_not(None)))
    exact_weight = either(weighted, counting.exactly(given.c.weight, given.c.copies)).label("exact_weight")
    documents = sa.select(given, exact_weight).cte("leaving")
    all_terms = _terms(documents, occurrences, counts, model)
    rest = _remainders(documents, all_terms, labels)
    return Left(labels, counts, rest, _known_terms(all_terms, rest, counts, model))
