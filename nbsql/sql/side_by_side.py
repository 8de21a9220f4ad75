"""The same scores from weights that are laid side by side, a row for a term and a column for a label.

One join and `width` sums then score a term for `width` labels. More labels take further blocks of columns, each
known by `first_label`, the id of its first; a term has rows only in the blocks where it has a weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from nbsql.sql import scoring, weights
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    Expr,
    Record,
    Relation,
    Select,
    array,
    either,
    explode,
    named,
    pick,
)
from nbsql.sql.weights import Counted


@dataclass(frozen=True)
class Layout:
    width: int
    one_block: bool
    in_order: bool = False
    """Label ids count from 0 in code-point order, so the first label to tie is the one that wins."""
    many_documents: bool = False
    """A query has many documents at once, and not one at a time."""
    fence: Callable[[Select], Select] = lambda query: query
    """Keeps an engine from copying a subquery's expressions into every place that uses them."""
    last_label: Expr | None = None
    """Where the width is fixed, this lets a planner drop the work of the slots that no label has."""

    def if_used(self, slot: int, value: Expr) -> Expr:
        return value if self.last_label is None else either(self.last_label >= slot, value)

    def spread(self, prefix: str, slot: Expr, value: Expr) -> list[sa.Label[float]]:
        return [self.if_used(i, sa.func.max(either(slot == i, value))).label(f"{prefix}{i}") for i in range(self.width)]

    def placed(self, rows: Relation) -> Relation:
        slot = rows.c.label_id % self.width
        return self.fence(sa.select(rows, *named(slot=slot, first_label=rows.c.label_id - slot))).subquery("placed")

    def pack(self, sparse: Relation, *by: str) -> Select:
        """From `weights.weights` to (term, first_label, leads, term_weight, w0, …). A term's first row `leads`."""
        placed = self.placed(sparse)
        first, keys = placed.c.first_label, [placed.c[name] for name in (*by, "term")]
        leads = sa.true() if self.one_block else first == sa.func.min(first).over(partition_by=keys)
        return sa.select(
            *keys,
            first,
            *named(leads=leads, term_weight=sa.func.max(placed.c.term_weight)),
            *self.spread("w", placed.c.slot, placed.c.weight),
        ).group_by(*keys, first)

    def sums(self, terms: Relation, packed: Relation, *by: Expr) -> Select:
        """For `scoring.valued` terms. The caller joins the two."""
        keys = [*by] if self.one_block else [*by, packed.c.first_label]
        return sa.select(
            *keys,
            *scoring.totals(terms, packed.c.term_weight, None if self.one_block else packed.c.leads),
            *(
                self.if_used(i, sa.func.sum(terms.c.value * packed.c[f"w{i}"])).label(f"e{i}")
                for i in range(self.width)
            ),
        ).group_by(*keys)

    def shared(self, query: Select, name: str) -> Relation:
        """The rows in a form that `over_blocks` can read."""
        return query.cte(name) if self.many_documents and not self.one_block else query.subquery(name)

    def over_blocks(
        self,
        rows: sa.FromClause,
        blocks: Relation,
        position: Expr,
        aggregate: Callable[[Expr], sa.Function[Any]],
        values: dict[str, Expr],
    ) -> tuple[sa.FromClause, dict[str, Expr]]:
        """Each value aggregated over a document's rows in `blocks`, and what to select that from in place of `rows`."""
        if self.one_block:
            return rows, values
        if not self.many_documents:
            return rows, {name: aggregate(value).over() for name, value in values.items()}
        # A window would sort and copy every one of these wide rows.
        each = sa.select(blocks.c.position, *(aggregate(value).label(name) for name, value in values.items()))
        whole = each.group_by(blocks.c.position).subquery(f"all_{blocks.name}")
        return rows.outerjoin(whole, whole.c.position == position), {name: whole.c[name] for name in values}

    def completed(self, documents: Relation | None, blocks: Relation, found: Select, settings: Record) -> Relation:
        """Every document with every block, and its totals over them, given `sums`. No `documents` means just one."""
        sums = self.shared(found, "sums")
        position: Expr = sa.cast(1, INTEGER) if documents is None else documents.c.position
        same = [] if documents is None else [sums.c.position == position]
        rows: sa.FromClause
        if self.one_block:
            first_label: Expr = sa.literal(0)
            rows = sums if documents is None else documents.outerjoin(sums, same[0])
        else:
            first_label = blocks.c.first_label
            rows = blocks if documents is None else documents.join(blocks, sa.true())
            rows = rows.outerjoin(sums, sa.and_(*same, sums.c.first_label == first_label))
        rows, totals = self.over_blocks(rows, sums, position, sa.func.sum, {n: sums.c[n] for n in scoring.TOTALS})
        query = sa.select(
            *named(position=position, first_label=first_label),
            *scoring.filled(Record(totals), settings),
            *(sums.c[f"e{i}"] for i in range(self.width)),
        )
        return self.fence(query.select_from(rows)).subquery("completed")

    def unpacked(self, rows: Select, **values: list[Expr]) -> Relation:
        """The rows once for each `slot`, with its one of the values."""
        arrays = {name: array(*each, of=DOUBLE) for name, each in values.items()}
        slots = sa.literal(list(range(self.width)), sa.ARRAY(sa.Integer))
        return explode("unpacked", rows.add_columns(*named(slot=slots, **arrays)), "slot", *arrays)

    def scores(self, completed: Relation, labels: Relation) -> Select:
        """As `scoring.scores`, given `weights.label_weights`."""
        rows = sa.select(*pick(completed, "position first_label known_terms length mass shared scale"))
        each = self.unpacked(rows, evidence=[completed.c[f"e{i}"] for i in range(self.width)])
        return sa.select(
            each.c.position,
            labels.c.label,
            scoring.score(labels.c.intercept, labels.c.label_weight, each.c.evidence, each).label("score"),
            *pick(each, "known_terms length"),
        ).join_from(each, labels, labels.c.label_id == each.c.first_label + each.c.slot)


def placed_labels(counted: Counted) -> Select:
    """`weights.label_weights`, with each label's place in code-point order."""
    labels = weights.label_weights(counted).subquery("label_weights")
    return sa.select(labels, sa.cast(sa.func.row_number().over(order_by=labels.c.label), INTEGER).label("place"))
