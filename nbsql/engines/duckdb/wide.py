"""Many documents against weights that are laid side by side as they are needed, which DuckDB is quick to do."""

import sqlalchemy as sa

from nbsql.sql import scoring, side_by_side, weights
from nbsql.sql.elements import DOUBLES, TEXT, Record, Relation, Select, element, named, pick, scalar
from nbsql.sql.side_by_side import Layout
from nbsql.sql.winners import Contest

_CONSTANTS = ("intercept", "label_weight")
SEEMS_LARGE = (
    sa.select(*named(position=0, term=sa.cast(sa.column("range"), TEXT), count=0))
    .select_from(sa.func.range(10**9))
    .limit(scalar(sa.select(sa.literal(0))))
)
"""No occurrences, but a large estimate, or DuckDB would take a text for one term and build its hash table on those."""


def layout(width: int, one_block: bool) -> Layout:
    return Layout(width, one_block, in_order=True, many_documents=True)


def labels(counted: weights.Counted) -> Select:
    """With ids that count from 0 in code-point order."""
    placed = side_by_side.placed_labels(counted).subquery("placed")
    renumbered = named(label_id=placed.c.place - 1, stored_id=placed.c.label_id)
    return sa.select(*renumbered, *pick(placed, "label place intercept label_weight"))


def packed(shape: Layout, counted: weights.Counted, labels: Relation) -> Select:
    sparse = weights.weights(counted).subquery("weights")
    renumbered = sa.select(labels.c.label_id, *pick(sparse, "term weight term_weight")).join_from(
        sparse, labels, labels.c.stored_id == sparse.c.label_id
    )
    rows = shape.pack(renumbered.subquery("renumbered")).subquery("packed")
    # Sums run faster over zeros than over NULLs.
    return sa.select(*(sa.func.coalesce(c, 0).label(c.name) if c.name[1:].isdigit() else c for c in rows.c))


def blocks(shape: Layout, labels: Relation) -> Select:
    """The labels' constants side by side. A slot past the last label is NULL."""
    placed = shape.placed(labels)
    lists = {
        n: sa.type_coerce(sa.func.list(placed.c[n]).aggregate_order_by(placed.c.slot), DOUBLES) for n in _CONSTANTS
    }
    listed = sa.select(placed.c.first_label, *named(**lists)).group_by(placed.c.first_label).subquery("listed")
    columns = {f"{name}{i}": element(listed.c[name], i + 1) for name in _CONSTANTS for i in range(shape.width)}
    return sa.select(listed.c.first_label, *named(**columns))


def contest(
    shape: Layout, documents: Relation, occurrences: Relation, packed: Relation, blocks: Relation, model: Record
) -> Contest:
    terms = scoring.valued(occurrences, model).subquery("terms")
    sums = shape.sums(terms, packed, terms.c.position).join_from(terms, packed, packed.c.term == terms.c.term)
    completed = shape.completed(sa.select(documents.c.position).subquery("positions"), blocks, sums, model)
    own_block = sa.true() if shape.one_block else blocks.c.first_label == completed.c.first_label
    rows = sa.select(completed).join_from(completed, blocks, own_block)
    return Contest(shape, rows, completed, lambda name, index: blocks.c[f"{name}{index}"], model)
