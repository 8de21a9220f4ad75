"""Scoring each training document as if it had never been trained, by subtracting its own counts."""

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
    ln,
    named,
    null,
    pick,
    total,
)
from nbsql.sql.estimates import Cell, minus
from nbsql.sql.weights import Counted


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


def _terms(left_out: LeftOut, counts: Relation, model: Record) -> Relation:
    """Each document's terms that are in the vocabulary, with what it added to their counts."""
    found = counting.valued(left_out.documents, left_out.occurrences, model)
    rate = counts.c.weighted_occurrences / counts.c.T_c
    pooled = (
        sa.select(
            counts.c.term,
            *named(documents=total(counts.c.documents), n_k=sa.func.sum(counts.c.weighted_occurrences)),
            sa.func.sum(rate).label("rates"),
        )
        .group_by(counts.c.term)
        .cte("pooled")
    )
    return (
        sa.select(
            *pick(found, "document_key label_id weight copies term count"),
            *pick(pooled, "n_k rates"),
            *named(
                added=found.c.weight * found.c.value,
                value=estimates.term_value(found.c["count"], model),
                known=pooled.c.documents > found.c.copies,
            ),
        )
        .join_from(found, pooled, pooled.c.term == found.c.term)
        .cte("own_terms")
    )


def _remainders(documents: Relation, terms: Relation, labels: Relation) -> Relation:
    """For each document, the totals of the model that is left, and of its own label in it."""
    sums = (
        sa.select(
            terms.c.document_key,
            *named(added=sa.func.sum(terms.c.added), length=total(terms.c["count"]), lost=count_if(~terms.c.known)),
        )
        .group_by(terms.c.document_key)
        .subquery("sums")
    )
    added, length, lost = (sa.func.coalesce(sums.c[name], 0) for name in ("added", "length", "lost"))
    has_terms = labels.c.occurrences > length * documents.c.copies
    return (
        sa.select(
            *pick(documents, "document_key label_id weight"),
            labels.c.label.label("actual"),
            *named(
                survives=labels.c.documents > documents.c.copies,
                N_c=minus(labels.c.weighted_documents, documents.c.weight),
                T_c=either(has_terms, minus(labels.c.weighted_occurrences, added), double(0)),
                T=minus(labels.c.all_occurrences, added),
                V=labels.c.vocabulary_size - lost,
                labels_with_terms=labels.c.labels_with_terms - either(sa.and_(~has_terms, length > 0), 1, 0),
            ),
        )
        .join_from(documents, labels, labels.c.label_id == documents.c.label_id)
        .outerjoin(sums, sums.c.document_key == documents.c.document_key)
        .cte("remainders")
    )


def _known_terms(terms: Relation, rest: Relation, counts: Relation) -> Relation:
    """The terms that other documents have too, with their counts once the document is gone."""
    stays = counts.c.documents > terms.c.copies
    n_ck = either(stays, minus(counts.c.weighted_occurrences, terms.c.added), double(0))
    own_rate = either(rest.c.T_c > 0, n_ck / rest.c.T_c, 0)
    rates = minus(terms.c.rates, counts.c.weighted_occurrences / counts.c.T_c) + own_rate
    return (
        sa.select(
            *pick(terms, "document_key label_id term count value"),
            *pick(rest, "N_c T_c"),
            *named(
                n_ck=n_ck,
                df_ck=either(stays, minus(counts.c.weighted_documents, terms.c.weight), double(0)),
                df_before=counts.c.weighted_documents,
                n_k=minus(terms.c.n_k, terms.c.added),
                p_k=either(terms.c.known, rates / rest.c.labels_with_terms),
            ),
            terms.c.known,
        )
        .join_from(terms, rest, rest.c.document_key == terms.c.document_key)
        .join(counts, sa.and_(counts.c.term == terms.c.term, counts.c.label_id == terms.c.label_id))
        .cte("left_terms")
    )


def _gaps(rest: Relation, counts: Relation, candidates: Relation, settings: Record) -> Relation:
    """Each label's sum of `absence_gap`, with nothing left out and with each weight that is."""
    histogram = (
        sa.select(*pick(counts, "label_id N_c weighted_documents"), sa.func.count().label("terms"))
        .where(settings.event_model == "bernoulli")
        .group_by(counts.c.label_id, counts.c.N_c, counts.c.weighted_documents)
        .cte("histogram")
    )
    removed = sa.union(sa.select(rest.c.label_id, rest.c.weight), sa.select(histogram.c.label_id, double(0))).subquery(
        "removed"
    )
    cell = Cell(settings, N_c=minus(histogram.c.N_c, removed.c.weight), df_ck=histogram.c.weighted_documents)
    keys = [candidates.c.candidate, removed.c.label_id, removed.c.weight]
    return (
        sa.select(*keys, sa.func.sum(histogram.c.terms * estimates.absence_gap(cell)).label("gaps"))
        .join_from(histogram, removed, removed.c.label_id == histogram.c.label_id)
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
        .join_from(stored, labels, labels.c.label_id == stored.c.label_id)
        .cte("whole_counts")
    )
    all_terms = _terms(left_out, counts, model)
    rest = _remainders(left_out.documents, all_terms, labels)
    terms = _known_terms(all_terms, rest, counts)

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
        .outerjoin(gaps, same(gaps, weight=pairs.c.removed))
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
                removed=either(own, rest.c.weight, 0),
                N_c=N_c,
                T_c=either(own, rest.c.T_c, labels.c.weighted_occurrences),
                log_prior=ln(prior),
            ),
        )
        .join_from(rest, labels, sa.or_(~own, rest.c.survives))
        .cte("pairs")
    )
