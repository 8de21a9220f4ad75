"""PostgreSQL's scoring queries. Each document is scored on its own, which keeps its hash tables small."""

import sqlalchemy as sa

from nbsql.engines.postgres import packed
from nbsql.engines.postgres.dialect import DIALECT
from nbsql.engines.postgres.documents import SCHEMA, outside, slice_parameter, terms_of
from nbsql.engines.postgres.weighing import Weigh, by_label_id, for_each_form, of_slot
from nbsql.sql import opening, scoring, side_by_side, weights
from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Relation,
    Select,
    all_but,
    element,
    explode,
    in_byte_order,
    named,
    null,
    pick,
    slot_relation,
)
from nbsql.sql.routine import Routine
from nbsql.sql.winners import Contest

LOOKED_UP = (
    f"LATERAL (SELECT * FROM {SCHEMA}._packed_weights AS stored "
    "WHERE stored.model_id = {} AND stored.term = terms.term OFFSET 0)"
)
"""One index probe for each term, whatever the planner believes of the table."""


def _completed(
    document: Record, model: Record, last_label: Expr, layout: side_by_side.Layout, weigh: Weigh = lambda rows: rows
) -> Relation:
    """The stage `packed` is `LOOKED_UP`, or else `_packed_rows`, to be hashed once."""
    counted = terms_of(document, model, document.has_terms)
    found = sa.select(in_byte_order(counted.c.term).label("term"), counted.c["count"]).subquery("found")
    terms = layout.fence(scoring.valued(found, model)).subquery("terms")
    rows = slot_relation("stage", "packed", packed.PACKED.columns)
    joined = sa.select(terms, *all_but(rows, "model_id term")).join_from(terms, rows, rows.c.term == terms.c.term)
    known = weigh(joined.subquery("known"))
    return layout.completed(None, _blocks(last_label), layout.sums(known, known), model)


def _blocks(last_label: Expr) -> Relation:
    starts = sa.func.generate_series(0, last_label, packed.WIDTH, type_=INTEGER)
    return sa.select(starts.label("first_label")).subquery("blocks")


def _predict_text(routine: Routine) -> None:
    """The likeliest labels of one text."""
    name, text = routine.parameter("model", TEXT), routine.parameter("text", TEXT)
    top, min_probability = routine.parameter("top", INTEGER), routine.parameter("min_probability", DOUBLE)
    with routine.when(sa.or_(top < 1, ~min_probability.between(0, 1))):
        scoring.check_options(routine, top, min_probability)
    model = opening.for_scoring(routine, name)
    labels = weights.label_weights(weights.one_model(model)).subquery("label_weights")
    one = Record({"text": text, "terms": null(TEXTS), "counts": null(INTEGERS), "has_terms": sa.false()})

    def give(layout: side_by_side.Layout, last_label: Expr, weigh: Weigh) -> None:
        scored = layout.scores(_completed(one, model, last_label, layout, weigh), labels)
        rows = scoring.predictions(scored.subquery("scored"), model, top, min_probability)
        routine.give(rows.add_columns(model.label_type.label("label_type")).order_by(rows.selected_columns.rank))

    for_each_form(routine, model, give)


def _constants(routine: Routine, model: Record) -> Record:
    """The constants of the labels as arrays, by label id, and the labels in code-point order."""
    labels = side_by_side.placed_labels(weights.one_model(model)).cte("placed")
    in_order = sa.type_coerce(sa.func.array_agg(labels.c.label).aggregate_order_by(labels.c.place), TEXTS)
    arrays = by_label_id(labels, "label_id label intercept label_weight place")
    return routine.let("labels", arrays.add_columns(in_order.label("in_order")))


_RESULTS = {
    "position": BIGINT,
    "label": TEXT,
    "probability": DOUBLE,
    "known_terms": BIGINT,
    "rank": INTEGER,
    "log_score": DOUBLE,
    "actual": TEXT,
    "actual_probability": DOUBLE,
}


def _results(rows: Relation, **others: Expr) -> Select:
    """Predictions and outcomes in one shape, so that one function can give either."""
    given = dict(rows.c.items()) | ({"label": rows.c.predicted} if "predicted" in rows.c else {}) | others
    return sa.select(*named(**{name: sa.cast(given.get(name, sa.null()), kind) for name, kind in _RESULTS.items()}))


def _score_slice(routine: Routine) -> None:
    """Score a slice a document at a time, against one hash table of all the weights, or of just those that it needs."""
    (given, has_terms), name = slice_parameter(routine), routine.parameter("model", TEXT)
    kinds = {"outcomes": BOOLEAN, "top": INTEGER, "min_probability": DOUBLE, "all_weights": BOOLEAN}
    options = Record({option: routine.parameter(option, kind) for option, kind in kinds.items()})
    model = opening.existing(routine, name)
    with routine.when(options.all_weights):
        routine.values("wanted", terms=null(TEXTS))
    with routine.otherwise():
        found = DIALECT.occurrences(given, model, has_terms).subquery("occurrences")
        terms = sa.select(found.c.term).distinct().subquery("terms")
        listed = sa.func.coalesce(sa.func.array_agg(terms.c.term), sa.literal([], TEXTS))
        routine.let("wanted", sa.select(listed.label("terms")))
    constants = _constants(routine, model)
    # The table that counts a text's words never shrinks, and is cleared for each text, so the long ones go last.
    given = sa.select(given).order_by(sa.func.octet_length(given.c.text)).subquery("shortest_first")
    document = outside(given).but(has_terms=has_terms)

    def give_each(query: Select, **others: Expr) -> None:
        each = query.lateral("each_document")
        routine.give(_results(each, position=given.c.position, **others).join_from(given, each, sa.true()))

    def best(one_block: bool) -> Select:
        layout = packed.layout(one_block, constants.last)
        completed = _completed(document, model, constants.last, layout)

        def constant(name: str, index: int) -> Expr:
            return of_slot(constants.fields[name], layout, completed, index)

        found = layout.fence(Contest(layout, sa.select(completed), completed, constant, model).best()).subquery("best")
        label = element(constants.in_order, found.c.place, TEXT)
        sure = scoring.if_sure(label, found.c.probability, options.min_probability)
        return sa.select(sure.label("label"), *pick(found, "probability known_terms log_score"), *named(rank=1))

    with routine.when(sa.and_(~options.outcomes, sa.func.coalesce(options.top, 1) == 1)):
        with routine.when(constants.last < packed.WIDTH):
            give_each(best(one_block=True))
        give_each(best(one_block=False))
    names = ("label_id", "label", "intercept", "label_weight")
    slots = explode("slots", sa.select(*pick(constants, " ".join(names))), *names)
    labels = sa.select(slots).where(slots.c.label.is_not(None)).subquery("labels")
    layout = packed.layout(False, constants.last)
    scores = layout.scores(_completed(document, model, constants.last, layout), labels)
    scored = scores.add_columns(in_byte_order(document.label).label("actual")).subquery("scored")
    with routine.when(options.outcomes):
        give_each(scoring.outcomes(scored, model))
    give_each(scoring.predictions(scored, model, options.top, options.min_probability))
