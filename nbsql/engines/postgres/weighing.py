"""Reading the packed rows as weights, where they hold counts too."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add

import sqlalchemy as sa

from nbsql.engines.postgres import packed
from nbsql.engines.postgres.dialect import function
from nbsql.engines.postgres.packed import PACKED, SLOTS, WIDTH
from nbsql.sql import estimates, opening, weights
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Relation,
    Select,
    double,
    either,
    element,
    named,
    pick,
)
from nbsql.sql.estimates import Cell
from nbsql.sql.routine import Routine
from nbsql.sql.side_by_side import Layout
from nbsql.sql.tables import rows_of

type Weigh = Callable[[Relation], Relation]
"""From packed rows, with any other columns, to the same with weights."""


def by_label_id(labels: Relation, names: str) -> Select:
    """One row, with the `last` id and each column as an array that has an element for every id up to it."""
    last = sa.select(sa.func.max(labels.c.label_id)).scalar_subquery()
    slots = sa.select(sa.func.generate_series(0, last, type_=INTEGER).label("id")).subquery("slots")
    arrays = {
        name: sa.type_coerce(
            sa.func.array_agg(labels.c[name]).aggregate_order_by(slots.c.id), sa.ARRAY(labels.c[name].type)
        )
        for name in names.split()
    }
    columns = named(**arrays, last=sa.func.max(slots.c.id))
    return sa.select(*columns).outerjoin_from(slots, labels, labels.c.label_id == slots.c.id)


def of_slot(values: Expr, layout: Layout, rows: Relation, slot: int) -> Expr:
    """The element of one of `by_label_id`'s arrays."""
    return element(values, slot + 1 if layout.one_block else rows.c.first_label + (slot + 1))


def _each_slot(rows: Relation, value: Callable[[int, Expr], Expr], **others: Expr) -> Select:
    slots = {name: either(rows.c[name].is_not(None), value(slot, rows.c[name])) for slot, name in enumerate(SLOTS)}
    kept = dict(rows.c.items()) | slots | others
    return sa.select(*named(**kept))


def _bernoulli_weight(alpha: Expr, count: Expr, documents: Expr) -> Expr:
    return estimates.weight(Cell(_settings("bernoulli", "uniform", alpha), df_ck=count, N_c=documents))


def _corpus_weight(alpha: Expr, rate: Expr, mean_rate: Expr) -> Expr:
    """With the count as a share of its label's total, T_c is 1."""
    return estimates.weight(Cell(_settings("multinomial", "corpus", alpha), n_ck=rate, T_c=double(1), p_k=mean_rate))


FORMULAS = (_bernoulli_weight, _corpus_weight)
"""Each is installed as a function, which the planner puts in line, so that it is spelled once for all slots."""


def _settings(event_model: str, smoothing: str, alpha: Expr) -> Record:
    return Record({"event_model": sa.literal(event_model), "smoothing": sa.literal(smoothing), "alpha": alpha})


def _bernoulli(model: Record, sizes: Record, layout: Layout, rows: Relation) -> Relation:
    def weight(slot: int, count: Expr) -> Expr:
        return function(
            _bernoulli_weight.__name__,
            DOUBLE,
            model.alpha,
            count,
            of_slot(sizes.weighted_documents, layout, rows, slot),
        )

    return _each_slot(rows, weight).subquery("weighed")


def _corpus(model: Record, sizes: Record, layout: Layout, rows: Relation) -> Relation:
    shares = _each_slot(rows, lambda slot, count: count / of_slot(sizes.weighted_occurrences, layout, rows, slot))
    rates = layout.fence(shares).subquery("rates")
    total: Expr = reduce(add, (sa.func.coalesce(rates.c[name], 0) for name in SLOTS))
    total = total if layout.one_block else sa.func.sum(total).over(partition_by=rates.c.term)
    pooled = layout.fence(sa.select(rates, *named(p_k=total / sizes.labels_with_terms))).subquery("pooled")

    def weight(slot: int, rate: Expr) -> Expr:
        return function(_corpus_weight.__name__, DOUBLE, model.alpha, rate, pooled.c.p_k)

    shared = estimates.term_weight(Cell(_settings("multinomial", "corpus", model.alpha), p_k=pooled.c.p_k))
    return _each_slot(pooled, weight, term_weight=shared).subquery("weighed")


def for_each_form(routine: Routine, model: Record, give: Callable[[Layout, Expr, Weigh], None]) -> None:
    """Add a call of `give` for each form that the model's rows may have, with its layout and the last label's id."""

    def by_layout(last: Expr, weigh: Callable[[Layout, Relation], Relation]) -> None:
        one_block, several = packed.layout(one_block=True), packed.layout(one_block=False)
        with routine.when(last < WIDTH):
            give(one_block, last, partial(weigh, one_block))
        give(several, last, partial(weigh, several))

    with routine.when(packed.holds_counts(model)):
        labels = sa.select(weights.label_totals(weights.one_model(model))).cte("sizes")
        arrays = by_label_id(labels, "weighted_documents weighted_occurrences")
        sizes = routine.let(
            "sizes", arrays.add_columns(*named(labels_with_terms=sa.func.max(labels.c.labels_with_terms)))
        )
        with routine.when(model.event_model == "bernoulli"):
            by_layout(sizes.last, partial(_bernoulli, model, sizes))
        by_layout(sizes.last, partial(_corpus, model, sizes))
    by_layout(packed.last_label(routine, model), lambda _, rows: rows)


def _packed_rows(routine: Routine) -> None:
    """A model's side-by-side weights: those of some terms, or with NULL all."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    terms, stored = routine.parameter("terms", TEXTS), rows_of(PACKED, model.model_id)
    rows = sa.select(stored).where(sa.or_(terms.is_(None), stored.c.term == sa.any_(terms)))

    def give(layout: Layout, last: Expr, weigh: Weigh) -> None:
        routine.give(sa.select(*pick(weigh(rows.subquery("wanted")), " ".join(PACKED.columns))))

    for_each_form(routine, model, give)
