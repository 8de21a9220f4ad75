"""The stored side-by-side weights, which pay on PostgreSQL only when they are stored.

Scoring reads them only while the model's `unpacked_changes` is 0, and else joins the live counts.
"""

import sqlalchemy as sa

from nbsql.sql import estimates, vocabulary, weights
from nbsql.sql.elements import BOOLEAN, DOUBLE, INTEGER, TEXT, Expr, Record, Relation, Select, pick
from nbsql.sql.routine import Routine, among, outer
from nbsql.sql.side_by_side import Layout
from nbsql.sql.tables import LABELS, Table, rows_of

WIDTH = 32
_WEIGHTS = [f"w{slot}" for slot in range(WIDTH)]
_REPACK_AFTER = 100
"""Where a write changes every weight, they are packed again once one document in this many has changed."""

PACKED = Table(
    "_packed_weights",
    ("model_id", "term", "first_label"),
    {"model_id": INTEGER, "term": TEXT, "first_label": INTEGER, "leads": BOOLEAN, "term_weight": DOUBLE}
    | dict.fromkeys(_WEIGHTS, DOUBLE),
)


def layout(one_block: bool, last_label: Expr | None = None) -> Layout:
    return Layout(WIDTH, one_block, fence=lambda query: query.offset(0), last_label=last_label)


def _rows(model: Record, counted: weights.Counted, shape: Layout | None = None) -> Select:
    sparse = weights.weights(counted).subquery("weights")
    return (shape or layout(one_block=False)).pack(sparse).add_columns(*pick(model, "model_id"))


def last_label(routine: Routine, model: Record) -> Expr:
    labels = rows_of(LABELS, model.model_id)
    return routine.let("last", sa.select(sa.func.max(labels.c.label_id).label("label"))).label


def _is_local(model: Record) -> Expr:
    """Whether a weight depends on its own count alone, so that a write changes only those of its terms."""
    return sa.and_(model.event_model == "multinomial", ~estimates.pools_labels(model), ~vocabulary.selects_terms(model))


def patch(routine: Routine, model: Record, changed: Relation, tally: Record) -> None:
    """`model` is as it was before the write."""
    with routine.when(sa.and_(_is_local(model), model.unpacked_changes == 0, tally.arriving < model.documents)):

        def touched(term: Expr) -> Expr:
            return sa.and_(among(term, changed, "term"), term.in_(sa.select(changed.c.term)))

        fresh = routine.stage("repacked", _rows(model, weights.one_model(model).only(touched)))
        with routine.when(tally.leaving > 0):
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
        routine.update(model.model_id, unpacked_changes=0)


def repack_if_due(routine: Routine, model: Record) -> None:
    due = sa.or_(_is_local(model), model.unpacked_changes * _REPACK_AFTER >= model.documents)
    with routine.when(sa.and_(model.unpacked_changes > 0, due)):
        routine.delete(PACKED, model.model_id)
        last = last_label(routine, model)
        for one_block, branch in ((True, routine.when(last < WIDTH)), (False, routine.otherwise())):
            with branch:
                rows = _rows(model, weights.one_model(model), layout(one_block, last))
                routine.insert(PACKED, rows.order_by(rows.selected_columns.term))
        routine.update(model.model_id, unpacked_changes=0)


def derived(model: Record) -> tuple[str, Relation, Relation, str, str]:
    in_use = model.unpacked_changes == 0
    stored = sa.select(rows_of(PACKED, model.model_id)).where(in_use).subquery("in_use")
    expected = sa.select(_rows(model, weights.one_model(model)).subquery("live")).where(in_use).subquery("expected")
    return "weights", stored, expected, "term first_label", " ".join(["term_weight", *_WEIGHTS])
