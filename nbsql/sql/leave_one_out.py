"""Scoring each training document as if it had never been trained, by subtracting its own counts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from nbsql.sql import counting, estimates, scoring, weights
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    Expr,
    Record,
    Relation,
    Select,
    array,
    by_settings,
    count_if,
    double,
    either,
    explode,
    greatest,
    ln,
    named,
    null,
    pick,
    total,
)
from nbsql.sql.estimates import Cell
from nbsql.sql.weights import Counted

_SMALLEST_SUM = 1e-18
"""One unit of the fixed point."""


@dataclass(frozen=True)
class LeftOut:
    documents: Relation
    """document_key, label_id, and the `weight` and `copies` of the identical documents that are left out as one."""
    occurrences: Relation
    """Those documents' rows."""
    counted: Counted
    alphas: list[Expr]
    """Each that is not NULL is a candidate, and all are scored from the same subtraction."""
    candidates: list[Expr]
    """Their numbers."""

    def by_candidate(self, name: str, rows: Select, **values: list[Expr]) -> Relation:
        """The rows once for each `candidate`, with its one of the values."""
        arrays = {column: array(*each, of=DOUBLE) for column, each in values.items()}
        arrays["candidate"] = array(*self.candidates, of=INTEGER)
        each = explode("each_candidate", rows.add_columns(*named(**arrays)), *arrays)
        return sa.select(each).where(each.c.candidate.is_not(None)).subquery(name)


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


def _gaps(rest: Relation, counts: Relation, candidates: Relation, settings: Record) -> Relation:
    """Each label's sum of `absence_gap`, for each size that it has with a document left out or none."""
    histogram = (
        sa.select(*pick(counts, "label_id N_c weighted_documents"), sa.func.count().label("terms"))
        .where(settings.event_model == "bernoulli")
        .group_by(counts.c.label_id, counts.c.N_c, counts.c.weighted_documents)
        .cte("histogram")
    )
    sizes = sa.union(*(sa.select(*pick(rows, "label_id N_c")) for rows in (rest, histogram))).subquery("sizes")
    cell = Cell(settings, N_c=sizes.c.N_c, df_ck=histogram.c.weighted_documents)
    keys = [candidates.c.candidate, sizes.c.label_id, sizes.c.N_c]
    return (
        sa.select(*keys, sa.func.sum(histogram.c.terms * estimates.absence_gap(cell)).label("gaps"))
        .join_from(histogram, sizes, sizes.c.label_id == histogram.c.label_id)
        .join(candidates, sa.true())
        .group_by(*keys)
        .cte("gaps")
    )


def _evidence(left_out: LeftOut, terms: Relation, counts: Relation, model: Record) -> Relation:
    """For the labels that are not the document's own. This is the large join, so the candidates share its rows."""
    own_counts = {"n_ck": counts.c.weighted_occurrences, "df_ck": counts.c.weighted_documents}
    cell = Cell(model, n_k=terms.c.n_k, p_k=terms.c.p_k, N_c=counts.c.N_c, T_c=counts.c.T_c, **own_counts)

    def under(alpha: Expr) -> Expr:
        weight = estimates.weight(replace(cell, settings=model.but(alpha=alpha)))
        return by_settings((alpha.is_not(None), sa.func.sum(terms.c.value * weight)), otherwise=null(DOUBLE))

    sums = (
        sa.select(terms.c.document_key, counts.c.label_id)
        .add_columns(*(under(alpha).label(f"e{i}") for i, alpha in enumerate(left_out.alphas)))
        .join_from(terms, counts, sa.and_(counts.c.term == terms.c.term, counts.c.label_id != terms.c.label_id))
        .where(terms.c.known)
        .group_by(terms.c.document_key, counts.c.label_id)
        .cte("sums_by_label")
    )
    each: list[Expr] = [sums.c[f"e{i}"] for i in range(len(left_out.alphas))]
    return left_out.by_candidate("evidence", sa.select(*pick(sums, "document_key label_id")), evidence=each)


def scores(left_out: LeftOut, model: Record) -> Select:
    """For each candidate, document (its key is `position`) and label: score, log_prior, known_terms and length."""
    candidates = left_out.by_candidate("candidates", sa.select(), alpha=left_out.alphas)
    settings = model.but(alpha=candidates.c.alpha)
    labels = sa.select(weights.label_totals(left_out.counted)).cte("whole_labels")
    stored = left_out.counted.counts.subquery("counts")
    counts = (
        sa.select(stored, *named(T_c=labels.c.weighted_occurrences, N_c=labels.c.weighted_documents))
        .add_columns((stored.c.weighted_occurrences / labels.c.weighted_occurrences).label("rate"))
        .join_from(stored, labels, labels.c.label_id == stored.c.label_id)
        .cte("whole_counts")
    )
    given = left_out.documents
    # Fixed point is slow, and needed only where documents have weights.
    weighted = sa.or_(given.c.weight != given.c.copies, sa.exists().where(labels.c.extra_documents.is_not(None)))
    exact_weight = either(weighted, counting.exactly(given.c.weight, given.c.copies)).label("exact_weight")
    documents = sa.select(given, exact_weight).cte("leaving")
    all_terms = _terms(documents, left_out.occurrences, counts, model)
    rest = _remainders(documents, all_terms, labels)
    terms = _known_terms(all_terms, rest, counts, model)

    pooled = Cell(settings, n_k=terms.c.n_k, p_k=terms.c.p_k)
    own = replace(pooled, n_ck=terms.c.n_ck, df_ck=terms.c.df_ck, N_c=terms.c.N_c, T_c=terms.c.T_c)
    gap_change = estimates.absence_gap(own) - estimates.absence_gap(replace(own, df_ck=terms.c.df_before))
    by_document = [candidates.c.candidate, terms.c.document_key]
    sums = (
        sa.select(
            *by_document,
            *scoring.totals(terms, either(terms.c.known, estimates.term_weight(pooled)), terms.c.known),
            *named(
                evidence=sa.func.sum(either(terms.c.known, terms.c.value * estimates.weight(own))),
                gap_change=sa.func.sum(either(model.event_model == "bernoulli", gap_change, 0)),
            ),
        )
        .join_from(terms, candidates, sa.true())
        .group_by(*by_document)
        .cte("own_sums")
    )
    evidence = _evidence(left_out, terms, counts, model)
    measured = (
        sa.select(
            *pick(candidates, "candidate alpha"),
            rest.c.document_key,
            *scoring.filled(sums, model),
            sums.c.evidence,
            sa.func.coalesce(sums.c.gap_change, 0).label("gap_change"),
        )
        .join_from(rest, candidates, sa.true())
        .outerjoin(
            sums, sa.and_(sums.c.document_key == rest.c.document_key, sums.c.candidate == candidates.c.candidate)
        )
        .cte("measured")
    )
    pairs = _pairs(rest, labels, model)
    gaps = _gaps(rest, counts, candidates, settings)
    cell = Cell(model.but(alpha=measured.c.alpha), T_c=pairs.c.T_c, N_c=pairs.c.N_c, V=pairs.c.V, T=pairs.c["T"])
    absence = estimates.absence(cell, sa.func.coalesce(gaps.c.gaps, 0) + either(pairs.c.own, measured.c.gap_change, 0))
    score = scoring.score(
        pairs.c.log_prior + absence,
        estimates.label_weight(cell),
        either(pairs.c.own, measured.c.evidence, evidence.c.evidence),
        measured,
    )

    def same(relation: Relation, **columns: Any) -> Expr:
        return sa.and_(
            relation.c.candidate == measured.c.candidate,
            relation.c.label_id == pairs.c.label_id,
            *(relation.c[name] == value for name, value in columns.items()),
        )

    return (
        sa.select(
            measured.c.candidate,
            pairs.c.document_key.label("position"),
            *pick(pairs, "actual actual_id label label_id"),
            score.label("score"),
            pairs.c.log_prior,
            *pick(measured, "known_terms length"),
        )
        .join_from(pairs, measured, measured.c.document_key == pairs.c.document_key)
        .outerjoin(evidence, same(evidence, document_key=pairs.c.document_key))
        .outerjoin(gaps, same(gaps, N_c=pairs.c.N_c))
    )


def _pairs(rest: Relation, labels: Relation, model: Record) -> Relation:
    """Each document with each label that the model would have without it."""
    own = labels.c.label_id == rest.c.label_id
    N_c = either(own, rest.c.N_c, labels.c.weighted_documents)
    prior = estimates.prior(model, N_c, weights.stated_prior(model, labels.c.label), rest.c.document_key)
    return (
        sa.select(
            *pick(rest, "document_key actual T V"),
            *pick(labels, "label_id label"),
            *named(
                own=own,
                actual_id=rest.c.label_id,
                N_c=N_c,
                T_c=either(own, rest.c.T_c, labels.c.weighted_occurrences),
                log_prior=ln(prior),
            ),
        )
        .join_from(rest, labels, sa.or_(~own, rest.c.survives))
        .cte("pairs")
    )
