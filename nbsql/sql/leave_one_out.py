"""Scoring each training document as if it had never been trained."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from nbsql.sql import estimates, scoring, weights
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    Expr,
    Record,
    Relation,
    Select,
    array,
    by_settings,
    either,
    explode,
    ln,
    named,
    null,
    pick,
)
from nbsql.sql.estimates import Cell
from nbsql.sql.subtracting import without_each
from nbsql.sql.weights import Counted


@dataclass(frozen=True)
class LeftOut:
    documents: Relation
    """document_key, label_id, and the `weight` and `copies` of the identical documents that are left out as one."""
    occurrences: Relation
    """Those documents' rows."""
    counted: Counted
    weighted: Expr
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
    labels, counts, rest, terms = without_each(
        left_out.documents, left_out.occurrences, left_out.counted, model, left_out.weighted
    )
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
