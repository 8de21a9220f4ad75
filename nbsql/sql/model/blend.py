"""The blend: a weight that is a sum of several functions of the counts, each times a fitted coefficient.

    weight_ck = Σ_j β_(kind of k, j) · form_j(c, k)

The m-estimate leaves open how far to trust a count. The blend learns that from held-out documents, as deleted
interpolation does for language models. Beside the notation of `estimates`, there are K labels and N documents, and

    r        n_ck / T_c, the term's rate in the label
    p        r / Σ_c r
    q        n_ck / n_k
    focus    1 + Σ_c p ln p / ln K: 1 for a term of one label, and 0 for one that all use alike
    rarity   1 + ln((1 + N) / (1 + df_k))
    trust    df_k / (df_k + 2)
"""

from functools import reduce
from operator import add
from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import DOUBLE, INTEGER, Expr, Record, by_settings, column, element, ln
from nbsql.sql.model import features

_n_ck, _N_c, _T_c, _T, _K, _r, _p, _q, _focus, _rarity, _trust = (
    column(name, DOUBLE) for name in ("n_ck", "N_c", "T_c", "T", "K", "r", "p", "q", "focus", "rarity", "trust")
)
_ROOT = sa.func.sqrt(_r, type_=DOUBLE)

FORMS = (
    ln(1 + 100 * _n_ck) * _focus,
    ln(1 + 10 * _n_ck / 3) * _focus,
    ln(1 + 10 * _K * _p) * _focus,
    _ROOT * _focus,
    _ROOT * _trust,
    _ROOT * _rarity,
    _n_ck / _N_c * _rarity,
    _q,
)

LABEL_FORMS = (ln(1 + _T_c), ln(1 + _K * sa.func.coalesce(_T_c / sa.func.nullif(_T, 0), 0)))
"""These make `label_weight`, which offsets what a label gains merely by having more text."""

KINDS = ("word", "run of words", "piece of a word")
KIND = t"CASE WHEN substr(term, 1, 1) = '#' THEN 2 WHEN strpos(term, ' ') > 0 THEN 1 ELSE 0 END"
"""Each feature is a further kind. The first is 4, since the coefficients of the `LABEL_FORMS` are in the place of 3."""

DEFAULT = [
    *(0.0, 7.0, 1.5, 0.0, 0.0, 14.0, 3.0, 0.0),
    *(0.1, 11.0, 0.5, 0.0, 0.0, 0.0, 0.0, 1.4),
    *(0.0, 2.9, 0.0, 0.0, 15.0, 5.8, 0.0, 0.0),
    *(-0.3, -1.4),
]
"""The coefficients of the `FORMS` for each kind, and then of the `LABEL_FORMS`. A fit starts here and is drawn back
toward here, so few documents change them little. They were fitted to the training sets of several corpora at once,
at several sizes, with none of a term's allowed below 0: having a term then never counts against a label."""

SETTINGS = frozendict(event_model="blend", smoothing="uniform", weighting="log", alpha=1)
"""A blend has no use for any others."""

DAMPING = 10
"""Added to a document's squared values, so that a few terms are weak evidence."""
SCALE_EXPONENT = 0.75
"""The evidence of n terms then grows as the fourth root of n, since they largely repeat one another."""


def is_chosen(settings: Record) -> Expr:
    return settings.event_model == "blend"


def is_allowed(given: Record) -> Expr:
    """Whether these settings, of which any may be NULL, leave room for a blend."""
    return sa.and_(*(sa.func.coalesce(given.fields[name] == value, True) for name, value in SETTINGS.items()))


def measures(settings: Record) -> Template:
    """The columns that `FORMS` read, from a term's counts in the window `labels`."""
    entropy = by_settings((is_chosen(settings), t"n_ck / T_c * ln(n_ck / T_c)"), otherwise=sa.null())
    rates, df_k = t"sum(n_ck / T_c) OVER labels", t"sum(df_own) OVER labels"
    return t"""
        coalesce({len(KINDS)} + {features.place_of_term(settings)}, {KIND}) AS kind,
        n_ck / T_c AS r, n_ck / T_c / {rates} AS p, n_ck / sum(n_own) OVER labels AS q,
        1 + (sum({entropy}) OVER labels / {rates} - ln({rates})) / ln(greatest(K, 2)) AS focus,
        1 + ln((1 + N) / (1 + {df_k})) AS rarity, {df_k} / ({df_k} + 2) AS trust"""


def _weighed(forms: tuple[Expr, ...], coefficients: list[Expr]) -> Expr:
    return reduce(add, (beta * form for beta, form in zip(coefficients, forms, strict=True)))


def weight(settings: Record, forms: tuple[Expr, ...] = FORMS) -> Expr:
    """Until a feature has coefficients of its own, its terms are weighed as words are by default."""
    own = [element(settings.coefficients, len(FORMS) * column("kind", INTEGER) + j + 1) for j in range(len(FORMS))]
    return _weighed(forms, [sa.func.coalesce(*pair, type_=DOUBLE) for pair in zip(own, DEFAULT, strict=False)])


def label_weight(settings: Record) -> Expr:
    first = len(FORMS) * len(KINDS) + 1
    return _weighed(LABEL_FORMS, [element(settings.coefficients, first + j) for j in range(len(LABEL_FORMS))])


def scale(squares: Expr) -> Expr:
    return sa.func.power(squares + DAMPING, SCALE_EXPONENT, type_=DOUBLE)
