"""The model's formulas, each written once as a function of count columns.

The notation is that of Belew, *Finding Out About*, chapter 7, after McCallum & Nigam (1998):

    n_ck    occurrences of term k in the documents labelled c
    df_ck   documents labelled c that contain k
    T_c     the sum of n_ck over the vocabulary
    N_c     documents labelled c
    V       the size of the vocabulary

With a weighting, or weighted documents, all but V are weighted sums.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    TEXT,
    Expr,
    Record,
    by_settings,
    column,
    double,
    either,
    formula,
    greatest,
    ln,
)
from nbsql.sql.model import blend


class Estimate(NamedTuple):
    numerator: Expr
    denominator: Expr

    @property
    def theta(self) -> Expr:
        return self.numerator / self.denominator


def multinomial(n_ck: Expr, T_c: Expr, V: Expr, alpha: Expr) -> Estimate:
    """θ_ck = (α + n_ck) / (α|V| + T_c)"""
    return Estimate(alpha + n_ck, alpha * V + T_c)


def bernoulli(df_ck: Expr, N_c: Expr, alpha: Expr) -> Estimate:
    """θ_ck = (α + df_ck) / (2α + N_c)"""
    return Estimate(alpha + df_ck, 2 * alpha + N_c)


def m_estimate(n_ck: Expr, T_c: Expr, m: Expr, p_k: Expr) -> Estimate:
    """θ_ck = (n_ck + m·p_k) / (T_c + m) (Mitchell 1997). The multinomial above is p_k = 1/|V| with m = α|V|."""
    return Estimate(n_ck + m * p_k, T_c + m)


ZERO = sa.literal_column("0", DOUBLE)
ONE = sa.literal_column("1", DOUBLE)


def minus(whole: Expr, part: Expr) -> Expr:
    """Rounding must not take a weighted count below zero."""
    return whole if part is ZERO else greatest(whole - part, 0)


@dataclass(frozen=True)
class Cell:
    """One label and one term under a model's settings. A formula reads only the counts that it needs."""

    settings: Record
    T_c: Expr = ZERO
    N_c: Expr = ZERO
    V: Expr = ZERO
    T: Expr = ZERO
    """T_c summed over labels."""
    n_ck: Expr = ZERO
    df_ck: Expr = ZERO
    n_k: Expr = ZERO
    """n_ck summed over labels."""
    p_k: Expr = ZERO
    """The mean of n_ck / T_c over the labels that have terms."""

    @classmethod
    def of_columns(cls, settings: Record) -> Cell:
        """Where each count is a column with its name in the notation above."""
        return cls(settings, *(column(count.name, DOUBLE) for count in fields(cls)[1:]))

    @property
    def unseen(self) -> Cell:
        """The same cell, had the label never had the term."""
        return replace(self, n_ck=ZERO, df_ck=ZERO)

    @property
    def uniform(self) -> Estimate:
        return multinomial(self.n_ck, self.T_c, self.V, self.settings.alpha)

    @property
    def corpus(self) -> Estimate:
        """m = α·T_c. For a label with no terms, any m gives θ = p_k."""
        return m_estimate(self.n_ck, self.T_c, either(self.T_c > 0, self.settings.alpha * self.T_c, 1), self.p_k)

    @property
    def complement(self) -> Estimate:
        """The multinomial of all the other labels (Rennie et al. 2003). A high θ counts against this one."""
        return multinomial(minus(self.n_k, self.n_ck), minus(self.T, self.T_c), self.V, self.settings.alpha)

    @property
    def present(self) -> Estimate:
        return bernoulli(self.df_ck, self.N_c, self.settings.alpha)

    @property
    def absent(self) -> Estimate:
        """1 − θ, from the documents that lack the term, so that it stays exact where θ is near 1."""
        return bernoulli(minus(self.N_c, self.df_ck), self.N_c, self.settings.alpha)

    @property
    def odds(self) -> Expr:
        return self.present.numerator / self.absent.numerator


def by_variant(settings: Record, *, uniform: Any, corpus: Any, bernoulli: Any, complement: Any) -> Expr:
    return by_settings(
        (settings.event_model == "bernoulli", bernoulli),
        (settings.event_model == "complement", complement),
        (settings.smoothing == "corpus", corpus),
        otherwise=uniform,
    )


def pools_labels(settings: Record) -> Expr:
    """Whether a cell's estimate needs the term's counts in the other labels."""
    return sa.or_(settings.event_model.in_(["complement", "blend"]), settings.smoothing == "corpus")


# The sparse form. For every variant,
#
#     score = ln P(c) + absence + Σ_k value_k · (weight_ck + label_weight_c + term_weight_k)
#
# and weight_ck is zero wherever n_ck is, so scoring never builds labels × vocabulary.


def own_weight(cell: Cell) -> Expr:
    """weight_ck, for a model that does not pool labels."""
    is_bernoulli, unseen = cell.settings.event_model == "bernoulli", cell.unseen
    uniform = cell.uniform.numerator / unseen.uniform.numerator
    return ln(by_settings((is_bernoulli, cell.odds / unseen.odds), otherwise=uniform))


def pooled_weight(cell: Cell) -> Expr:
    """weight_ck, for one that needs n_k or p_k."""
    is_complement, unseen = cell.settings.event_model == "complement", cell.unseen
    corpus = cell.corpus.numerator / unseen.corpus.numerator
    return ln(by_settings((is_complement, unseen.complement.numerator / cell.complement.numerator), otherwise=corpus))


def weight(cell: Cell) -> Expr:
    return by_settings((pools_labels(cell.settings), pooled_weight(cell)), otherwise=own_weight(cell))


def label_weight(cell: Cell) -> Expr:
    # With no vocabulary there is no term to weigh, and V = 1 only keeps the quotient defined.
    unseen = replace(cell.unseen, V=greatest(cell.V, 1), p_k=ONE)
    return ln(
        by_variant(
            cell.settings,
            uniform=unseen.uniform.theta,
            corpus=unseen.corpus.theta,
            bernoulli=unseen.odds,
            complement=unseen.complement.denominator,
        )
    )


def term_weight(cell: Cell) -> Expr:
    complement = -ln(cell.unseen.complement.numerator)
    return by_settings(
        (cell.settings.event_model == "complement", complement),
        (cell.settings.smoothing == "corpus", ln(cell.p_k)),
        otherwise=ZERO,
    )


class AgainstRest(NamedTuple):
    weight: Expr
    label_weight: Expr
    term_weight: Expr
    intercept: Expr


def against_rest(cell: Cell, N: Expr) -> AgainstRest:
    """With several labels, a score is the log odds of having a label: its multinomial against its complement."""
    unseen, sized = cell.unseen, replace(cell.unseen, V=greatest(cell.V, 1))
    return AgainstRest(
        ln(cell.uniform.numerator / unseen.uniform.numerator * unseen.complement.numerator / cell.complement.numerator),
        ln(sized.uniform.theta * sized.complement.denominator),
        -ln(unseen.complement.numerator),
        # A label that every document has is as good as certain.
        ln(cell.N_c / greatest(N - cell.N_c, 1e-100)),
    )


def evidence(weights: Expr, settings: Record) -> Expr:
    """What one occurrence of a term says for a label, given weight_ck + label_weight_c.

    For Bernoulli that sum is the log odds of θ, since `absence` has counted the term as missing. This gives ln θ.
    """
    return by_settings((settings.event_model == "bernoulli", -ln(1 + sa.func.exp(-weights))), otherwise=weights)


def absence_gap(cell: Cell) -> Expr:
    """How much a term's ln(1 − θ) differs from that of a term that the label never had."""
    return ln(cell.absent.numerator / cell.unseen.absent.numerator)


def absence(cell: Cell, gaps: Expr) -> Expr:
    """Bernoulli's Σ ln(1 − θ_ck) over the whole vocabulary, given the label's sum of `absence_gap`."""
    is_bernoulli = cell.settings.event_model == "bernoulli"
    return by_settings((is_bernoulli, cell.V * ln(cell.unseen.absent.theta) + gaps), otherwise=ZERO)


@formula(INTEGER, TEXT, BOOLEAN)
def _term_value(count: Expr, weighting: Expr, sees_presence: Expr) -> Expr:
    """What a term's count in a document is worth, before the document is scaled."""
    return by_settings(
        (sa.or_(weighting == "binary", sees_presence), ONE),
        (weighting == "log", ln(double(count) + 1)),
        otherwise=double(count),
    )


def term_value(count: Expr, settings: Record) -> Expr:
    return _term_value(count, settings.weighting, settings.event_model == "bernoulli")


def counted_value(count: Expr, settings: Record) -> Expr:
    """One set of counts serves every event model, so only the weighting decides what goes into them."""
    return _term_value(count, settings.weighting, sa.false())


def counted_scale(squares: Expr, settings: Record) -> Expr:
    """The divisor of a training document's values, given the sum of their squares, which must not be 0."""
    return by_settings((settings.weighting == "log", sa.func.sqrt(squares, type_=DOUBLE)), otherwise=ONE)


@formula(DOUBLE, TEXT, TEXT)
def _scale(squares: Expr, event_model: Expr, weighting: Expr) -> Expr:
    """The divisor of a scored document's values, given the sum of their squares."""
    plain = counted_scale(squares, Record({"weighting": weighting}))
    return by_settings((event_model == "blend", blend.scale(squares)), otherwise=plain)


def scale(squares: Expr, settings: Record) -> Expr:
    return _scale(squares, settings.event_model, settings.weighting)


def prior(settings: Record, N_c: Expr, N: Expr, stated: Expr, over_labels: Callable[[Expr], Expr]) -> Expr:
    """P(c) = N_c / N, or equal, or as stated.

    A label that came after the priors were stated gets its fitted prior, and the stated ones share the rest.
    """
    share = over_labels(either(stated.is_not(None), N_c)) / N
    fitted = N_c / N
    return by_settings(
        (settings.priors == "uniform", 1 / over_labels(double(1))),
        (settings.priors == "explicit", sa.func.coalesce(share * stated / over_labels(stated), fitted)),
        otherwise=fitted,
    )


@formula(DOUBLE, DOUBLE)
def information(joint: Expr, margin: Expr) -> Expr:
    """x ln x + (S - x) ln (S - x) - S ln S, for x of S events.

    Summed over labels, less the same for all labels together, it is S times the mutual information between a term
    and the label (McCallum & Nigam 1998, section 3). It is zero where x is, so that sum is sparse too.
    """

    def x_ln_x(x: Expr) -> Expr:
        return either(x > 0, x * ln(x), ZERO)

    return x_ln_x(joint) + x_ln_x(margin - joint) - x_ln_x(margin)
