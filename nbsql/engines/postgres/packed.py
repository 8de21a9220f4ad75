"""The stored side-by-side weights, which pay on PostgreSQL only when they are stored. Every write keeps them current.

A row depends on the counts of its own term alone, so a write changes only the rows of its terms. Where a weight also
depends on its label's size, the row holds the count in its place, and `weighing` finishes the job as it is read.
"""

import sqlalchemy as sa

from nbsql.sql import estimates, weights
from nbsql.sql.elements import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    TEXT,
    Expr,
    Record,
    Relation,
    Select,
    either,
    named,
    pick,
)
from nbsql.sql.routine import Routine, among, outer
from nbsql.sql.side_by_side import Layout
from nbsql.sql.tables import LABELS, Table, rows_of

WIDTH = 32
SLOTS = [f"w{slot}" for slot in range(WIDTH)]

PACKED = Table(
    "_packed_weights",
    ("model_id", "term", "first_label"),
    # In the stored order, so that a scan of all of them copies each row as it is.
    {"model_id": INTEGER, "first_label": INTEGER, "term_weight": DOUBLE, "leads": BOOLEAN, "term": TEXT}
    | dict.fromkeys(SLOTS, DOUBLE),
)


def layout(one_block: bool, last_label: Expr | None = None) -> Layout:
    return Layout(WIDTH, one_block, fence=lambda query: query.offset(0), last_label=last_label)


def holds_counts(model: Record) -> Expr:
    return sa.or_(model.event_model == "bernoulli", model.smoothing == "corpus")


def _rows(model: Record, counted: weights.Counted, shape: Layout | None = None) -> Select:
    counts, sparse = counted.counts.subquery("counts"), weights.weights(counted).subquery("weights")
    count = either(model.event_model == "bernoulli", counts.c.weighted_documents, counts.c.weighted_occurrences)
    cells = sa.union_all(
        sa.select(*pick(sparse, "term label_id weight term_weight")).where(~holds_counts(model)),
        sa.select(*pick(counts, "term label_id"), *named(weight=count, term_weight=estimates.ZERO)).where(
            holds_counts(model)
        ),
    )
    return (shape or layout(one_block=False)).pack(cells.subquery("cells")).add_columns(*pick(model, "model_id"))


def _counted(model: Record) -> weights.Counted:
    """With no corpus estimates, which divide by totals that a write has yet to settle."""
    return weights.one_model(model.but(smoothing=sa.literal("uniform")))


def last_label(routine: Routine, model: Record) -> Expr:
    labels = rows_of(LABELS, model.model_id)
    return routine.let("last", sa.select(sa.func.max(labels.c.label_id).label("label"))).label


def patch(routine: Routine, model: Record, changed: Relation, may_remove: Expr) -> None:
    def touched(term: Expr) -> Expr:
        return sa.and_(among(term, changed, "term"), term.in_(sa.select(changed.c.term)))

    fresh = routine.stage("repacked", _rows(model, _counted(model).only(touched)))
    with routine.when(may_remove):
        routine.delete(
            PACKED,
            model.model_id,
            lambda stored: sa.and_(
                touched(stored.c.term),
                ~sa.exists().where(*(fresh.c[key] == outer(stored.c[key]) for key in ("term", "first_label"))),
            ),
        )
    routine.merge(
        PACKED,
        sa.select(fresh),
        among=lambda stored: sa.and_(stored.c.model_id == model.model_id, among(stored.c.term, changed, "term")),
    )


def repack(routine: Routine, model: Record) -> None:
    routine.delete(PACKED, model.model_id)
    last = last_label(routine, model)
    for one_block, branch in ((True, routine.when(last < WIDTH)), (False, routine.otherwise())):
        with branch:
            rows = _rows(model, _counted(model), layout(one_block, last))
            routine.insert(PACKED, rows.order_by(rows.selected_columns.term))


def derived(model: Record) -> tuple[str, Relation, Relation, str, str]:
    stored, expected = rows_of(PACKED, model.model_id), _rows(model, _counted(model)).subquery("expected")
    return "weights", stored, expected, "term first_label", " ".join(["term_weight", *SLOTS])
