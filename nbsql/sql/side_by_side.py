"""The same scores from weights that are laid side by side, a row for a term and a column for a label.

One join and `width` sums then score a term for `width` labels. More labels take further blocks of columns, each
known by `first_label`, the id of its first; a term has rows only in the blocks where it has a weight.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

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
    double,
    either,
    element,
    explode,
    greatest,
    least,
    named,
    pick,
)
from nbsql.sql.weights import Counted

_NEGLIGIBLE = -50
"""e to this power is lost in a sum that has a 1 in it."""


@dataclass(frozen=True)
class Layout:
    width: int
    one_block: bool
    in_order: bool = False
    """Label ids count from 0 in code-point order, so the first label to tie is the one that wins."""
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

    def completed(self, documents: Relation | None, blocks: Relation, sums: Relation, settings: Record) -> Relation:
        """Every document with every block, and its totals over them. No `documents` means there is just one."""
        position: Expr = sa.cast(1, INTEGER) if documents is None else documents.c.position
        same = [] if documents is None else [sums.c.position == position]
        rows: sa.FromClause
        if self.one_block:
            first_label: Expr = sa.literal(0)
            totals = Record(sums.c.items())
            rows = sums if documents is None else documents.outerjoin(sums, same[0])
        else:
            first_label = blocks.c.first_label
            partition = None if documents is None else position
            totals = Record({n: sa.func.sum(sums.c[n]).over(partition_by=partition) for n in scoring.TOTALS})
            rows = blocks if documents is None else documents.join(blocks, sa.true())
            rows = rows.outerjoin(sums, sa.and_(*same, sums.c.first_label == first_label))
        query = sa.select(
            *named(position=position, first_label=first_label),
            *scoring.filled(totals, settings),
            *(sums.c[f"e{i}"] for i in range(self.width)),
        )
        return self.fence(query.select_from(rows)).subquery("completed")

    def scores(self, completed: Relation, labels: Relation) -> Select:
        """As `scoring.scores`, given `weights.label_weights`."""
        each = explode(
            "unpacked",
            sa.select(
                *pick(completed, "position first_label known_terms length mass shared scale"),
                *named(
                    slot=sa.literal(list(range(self.width)), sa.ARRAY(sa.Integer)),
                    evidence=array(*(completed.c[f"e{i}"] for i in range(self.width)), of=DOUBLE),
                ),
            ),
            "slot",
            "evidence",
        )
        return sa.select(
            each.c.position,
            labels.c.label,
            scoring.score(labels.c.intercept, labels.c.label_weight, each.c.evidence, each).label("score"),
            *pick(each, "known_terms length"),
        ).join_from(each, labels, labels.c.label_id == each.c.first_label + each.c.slot)

    def best(
        self,
        rows: Select,
        completed: Relation,
        constant: Callable[[str, int], Expr],
        model: Record,
        actual_id: Expr | None = None,
    ) -> Select:
        """(position, place, probability, known_terms, log_score) with no row for each label, which is most of the cost.

        `rows` selects from `completed`, and `constant` gives a slot's intercept, label_weight and place in
        code-point order, or NULL where there is no label. Given the id of each document's actual label, the
        result also has `actual_probability`.
        """
        slots = range(self.width)
        scored = self.fence(
            rows.with_only_columns(
                *pick(completed, "position known_terms"),
                scoring.softening(completed.c.length, model).label("softening"),
                *(
                    scoring.score(
                        constant("intercept", i), constant("label_weight", i), completed.c[f"e{i}"], completed
                    ).label(f"s{i}")
                    for i in slots
                ),
                (completed.c.first_label + 1).label("first_place"),
                *([] if actual_id is None else named(actual_slot=actual_id - completed.c.first_label)),
                *(constant("place", i).label(f"p{i}") for i in slots if not self.in_order),
            )
        ).subquery("scored")
        top = greatest(*(scored.c[f"s{i}"] for i in slots))
        top = top if self.one_block else sa.func.max(top).over(partition_by=scored.c.position)
        both = self.fence(sa.select(scored, *named(best=top, tied=top - scoring.tolerance(top)))).subquery("with_best")
        logs = [scoring.log_odds(both.c.best - both.c[f"s{i}"], both.c.softening, model) for i in slots]
        odds = _balanced_sum([sa.func.exp(greatest(each, _NEGLIGIBLE), type_=DOUBLE) for each in logs])
        winners = [
            (both.c[f"s{i}"] > both.c.tied, both.c.first_place + i if self.in_order else both.c[f"p{i}"]) for i in slots
        ]
        place = sa.case(*winners) if self.in_order else least(*(either(*winner) for winner in winners))
        rest = named(known_terms=both.c.known_terms, log_score=both.c.best)
        shares = {"probability": double(1)}
        if actual_id is not None:
            own = element(array(*(both.c[f"s{i}"] for i in slots), of=DOUBLE), both.c.actual_slot + 1)
            own_odds = scoring.odds(scoring.log_odds(both.c.best - own, both.c.softening, model))
            shares["actual_probability"] = either(both.c.actual_slot.between(0, self.width - 1), own_odds, 0)
        if self.one_block:
            return sa.select(both.c.position, *named(place=place, **{n: x / odds for n, x in shares.items()}), *rest)
        merged = named(place=sa.func.min(place), **{n: sa.func.max(x) / sa.func.sum(odds) for n, x in shares.items()})
        return sa.select(both.c.position, *merged, *rest).group_by(both.c.position, both.c.known_terms, both.c.best)


def _balanced_sum(terms: list[Expr]) -> Expr:
    """In brackets of 16, since engines limit how deep an expression may be."""
    groups: list[Expr] = [sa.Grouping(reduce(add, terms[i : i + 16])) for i in range(0, len(terms), 16)]
    return reduce(add, groups)


def placed_labels(counted: Counted) -> Select:
    """`weights.label_weights`, with each label's place in code-point order."""
    labels = weights.label_weights(counted).subquery("label_weights")
    return sa.select(labels, sa.cast(sa.func.row_number().over(order_by=labels.c.label), INTEGER).label("place"))
