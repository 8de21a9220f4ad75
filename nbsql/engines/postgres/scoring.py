"""PostgreSQL's scoring queries. Each document is scored on its own, which streams, and runs in parallel."""

from collections.abc import Iterator

import sqlalchemy as sa

from nbsql.engines.postgres import packed
from nbsql.engines.postgres.dialect import DIALECT, SCHEMA, in_byte_order, terms_of
from nbsql.sql import evaluation, explaining, opening, scoring, side_by_side, weights
from nbsql.sql.elements import (
    DOUBLE,
    DOUBLES,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Relation,
    Select,
    Spelled,
    element,
    explode,
    named,
    null,
    pick,
    slot,
    slot_relation,
)
from nbsql.sql.routine import Routine, variables
from nbsql.sql.tables import MODELS, SOURCE_COLUMNS

LOOKED_UP = (
    f"LATERAL (SELECT * FROM {SCHEMA}._packed_weights AS stored "
    "WHERE stored.model_id = {} AND stored.term = terms.term OFFSET 0)"
)
"""One index probe for each term, whatever the planner believes of the table."""


def _completed(document: Record, model: Record, blocks: Relation, layout: side_by_side.Layout) -> Relation:
    """The stage `packed` is `LOOKED_UP`, or else all of a model's rows, to be hashed once."""
    counted = terms_of(document, model)
    found = sa.select(in_byte_order(counted.c.term).label("term"), counted.c["count"]).subquery("found")
    terms = layout.fence(scoring.valued(found, model)).subquery("terms")
    rows = slot_relation("stage", "packed", packed.PACKED.columns)
    sums = layout.sums(terms, rows).join_from(terms, rows, rows.c.term == terms.c.term)
    return layout.completed(None, blocks, sums.subquery("sums"), model)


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
    document = explaining.one_document(text)

    def give(scored: Select) -> None:
        rows = scoring.predictions(scored.subquery("scored"), model, top, min_probability)
        routine.give(rows.add_columns(model.label_type.label("label_type")).order_by(rows.selected_columns.rank))

    with routine.when(model.unpacked_changes == 0):
        counted = weights.one_model(model)
        labels = weights.label_weights(counted).subquery("label_weights")
        last = routine.let("last", sa.select(sa.func.max(counted.labels.subquery("labels").c.label_id).label("label")))
        one = Record({"text": text, "terms": null(TEXTS), "counts": null(INTEGERS)})
        for one_block in (True, False):
            with routine.when((last.label < packed.WIDTH) if one_block else sa.true()):
                layout = packed.layout(one_block)
                give(layout.scores(_completed(one, model, _blocks(last.label), layout), labels))
    found = DIALECT.occurrences(document, model, sa.false()).cte("occurrences")
    give(
        scoring.scores(
            sa.select(document.c.position).subquery("documents"), found, DIALECT.counts_for(found, model), model
        )
    )


def _constants(routine: Routine) -> None:
    """The constants of a model's labels as arrays, by label id, and the labels in code-point order."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    labels = side_by_side.placed_labels(weights.one_model(model)).cte("placed")
    last = sa.select(sa.func.max(labels.c.label_id)).scalar_subquery()
    slots = sa.select(sa.func.generate_series(0, last, type_=INTEGER).label("label_id")).subquery("slots")

    def by_id(name: str) -> Expr:
        return sa.func.array_agg(labels.c[name]).aggregate_order_by(slots.c.label_id)

    in_order = sa.func.array_agg(labels.c.label).aggregate_order_by(labels.c.place).filter(labels.c.label.is_not(None))
    arrays = {name: sa.type_coerce(by_id(name), kind) for name, kind in _CONSTANTS.items() if name != "in_order"}
    routine.give(
        sa.select(*named(**arrays, in_order=sa.type_coerce(in_order, TEXTS))).outerjoin_from(
            slots, labels, labels.c.label_id == slots.c.label_id
        )
    )


_CONSTANTS = {"label": TEXTS, "intercept": DOUBLES, "label_weight": DOUBLES, "place": INTEGERS, "in_order": TEXTS}
_MODEL = variables("model", MODELS.columns)
_LABELS = variables("labels", _CONSTANTS)
_OPTIONS = variables("options", {"top": INTEGER, "min_probability": DOUBLE})
_GIVEN = Record({name: sa.literal_column(f"given.{name}", kind) for name, kind in SOURCE_COLUMNS.items()})

ARGUMENTS = {
    "options.rows": "$1",
    "options.top": "$2",
    "options.min_probability": "$3",
    **{f"model.{name}": f"($4).{name}" for name in MODELS.columns},
    **{f"labels.{name}": f"${number}" for number, name in enumerate(_CONSTANTS, start=5)},
}
"""How a bulk query's variables are passed to EXECUTE, in `sql/scoring.sql`."""


def _for_one(shape: str, one_block: bool) -> Select:
    """Scores the document `given`, from the packed weights."""
    layout = packed.layout(one_block)
    blocks = _blocks(Spelled("cardinality", INTEGER, _LABELS.label) - 1)
    completed = _completed(_GIVEN, _MODEL, blocks, layout)
    if shape == "best":

        def constant(name: str, index: int) -> Expr:
            return element(_LABELS.fields[name], index + 1 if one_block else completed.c.first_label + (index + 1))

        best = layout.fence(layout.best(sa.select(completed), completed, constant, _MODEL)).subquery("best")
        label = scoring.if_sure(
            element(_LABELS.in_order, best.c.place, TEXT), best.c.probability, _OPTIONS.min_probability
        )
        return sa.select(label.label("label"), *pick(best, "probability known_terms log_score"))
    ids = Spelled("series", INTEGERS, 0, Spelled("cardinality", INTEGER, _LABELS.label) - 1)
    arrays = named(label_id=ids, **{name: _LABELS.fields[name] for name in ("label", "intercept", "label_weight")})
    slots = explode("slots", sa.select(*arrays), "label_id", "label", "intercept", "label_weight")
    labels = sa.select(*pick(slots, "label_id intercept label_weight"), in_byte_order(slots.c.label).label("label"))
    scored = layout.scores(completed, labels.where(slots.c.label.is_not(None)).subquery("labels"))
    return _finish(scored.add_columns(_GIVEN.label.label("actual")).subquery("scored"), shape)


def _finish(scored: Relation, shape: str, *keys: str) -> Select:
    if shape == "tally":
        return scoring.outcomes(scored, _MODEL)
    rows = scoring.predictions(scored, _MODEL, _OPTIONS.top, _OPTIONS.min_probability, *keys)
    return rows if shape == "top" else rows.with_only_columns(*(c for c in rows.selected_columns if c.name != "rank"))


def bulk_queries() -> Iterator[tuple[str, str]]:
    """Each way to score a query, with slots for the query, for the columns to carry, and for the packed weights."""
    query, carried = slot("text", "query"), slot("text", "carried")
    outcomes = slot_relation(
        "text", "outcomes", {"actual": TEXT, "predicted": TEXT, "probability": DOUBLE, "actual_probability": DOUBLE}
    )
    tally = DIALECT.compile(evaluation.tally(outcomes))

    def tallied(rows: str) -> str:
        return tally.replace(slot("text", "outcomes"), f"({rows})")

    for shape in ("best", "top", "tally"):
        for one_block in (True, False):
            one = DIALECT.compile(_for_one(shape, one_block))
            each = f"FROM ({query}) AS given \nCROSS JOIN LATERAL ({one}) AS scored"
            sql = tallied(f"SELECT scored.* \n{each}") if shape == "tally" else f"SELECT {carried}scored.* \n{each}"
            yield f"{shape}, {'one block' if one_block else 'blocks'}", sql
        source = slot_relation("text", "numbered", SOURCE_COLUMNS)
        found = DIALECT.occurrences(source, _MODEL, sa.false()).cte("occurrences")
        documents = sa.select(source.c.position, source.c.label.label("actual")).subquery("documents")
        scored = scoring.scores(documents, found, weights.one_model(_MODEL), _MODEL).subquery("scored")
        rows = _finish(scored, shape, "position")
        flat = DIALECT.compile(rows).replace(slot("text", "numbered"), "given")
        results = ", ".join(f"scored.{name}" for name in rows.selected_columns.keys()[1:])
        order = "given.position, scored.rank" if shape == "top" else "given.position"
        joined = f"SELECT {carried}{results} \nFROM given JOIN ({flat}) AS scored USING (position) \nORDER BY {order}"
        numbered = (
            f"WITH given AS MATERIALIZED (SELECT row_number() OVER () AS position, * FROM ({query}) AS source) \n"
        )
        yield f"{shape}, live counts", numbered + (tallied(flat) if shape == "tally" else joined)
