"""From side-by-side sums to the likeliest labels, with no row for each label, which would be most of the cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import sqlalchemy as sa

from nbsql.sql import scoring
from nbsql.sql.elements import (
    DOUBLE,
    Expr,
    Record,
    Relation,
    Select,
    Spelled,
    array,
    double,
    either,
    element,
    greatest,
    is_settled,
    least,
    named,
    pick,
)
from nbsql.sql.side_by_side import Layout
from nbsql.sql.tables import CALIBRATION

_NEGLIGIBLE = -50
"""e to this power is lost in a sum that has a 1 in it."""
_HEATS = 10


@dataclass(frozen=True)
class Contest:
    layout: Layout
    rows: Select
    """It selects from `completed`, and from whatever `constant` reads."""
    completed: Relation
    constant: Callable[[str, int], Expr]
    """A slot's intercept, label_weight or place in code-point order, or NULL where there is no label."""
    model: Record

    def best(self, actual_id: Expr | None = None) -> Select:
        """(position, place, probability, known_terms, log_score).

        Given the id of each document's actual label, the result also has `actual_probability`.
        """
        layout = self.layout
        others = [] if layout.in_order else [self.constant("place", i).label(f"p{i}") for i in range(layout.width)]
        others += [] if actual_id is None else named(actual_slot=actual_id - self.completed.c.first_label)
        both = self._with_best(others)
        winners = [
            (score > both.c.tied, both.c.first_label + (i + 1) if layout.in_order else both.c[f"p{i}"])
            for i, score in enumerate(self._scores(both))
        ]
        place = sa.case(*winners) if layout.in_order else least(*(either(*winner) for winner in winners))
        odds, rest = self._all_odds(both), named(known_terms=both.c.known_terms, log_score=both.c.best)
        shares = {"probability": double(1)}
        if actual_id is not None:
            own = element(array(*self._scores(both), of=DOUBLE), both.c.actual_slot + 1)
            own_odds = scoring.odds(self._log_odds(both, own))
            shares["actual_probability"] = either(both.c.actual_slot.between(0, layout.width - 1), own_odds, 0)
        if layout.one_block:
            return sa.select(both.c.position, *named(place=place, **{n: x / odds for n, x in shares.items()}), *rest)
        merged = named(place=sa.func.min(place), **{n: sa.func.max(x) / sa.func.sum(odds) for n, x in shares.items()})
        return sa.select(both.c.position, *merged, *rest).group_by(both.c.position, both.c.known_terms, both.c.best)

    def leading(self, top: Expr, labels: Relation) -> Select:
        """As `scoring.scores`, but with few rows besides those of the `top` labels.

        The first row of each block stays too, and its `block_odds` stand in for the labels that have gone.
        """

        def cutoff(scores: list[Expr]) -> Expr:
            """A score that `top` labels reach. Sorting only the best of each heat costs far less than sorting all."""
            heats = array(*(greatest(*scores[i::_HEATS]) for i in range(min(_HEATS, len(scores)))), of=DOUBLE)
            return either(top > 1, Spelled("nth_largest", DOUBLE, heats, top), greatest(*scores))

        both = self._with_best([self.completed.c.length], cutoff=cutoff)
        figures = named(block_odds=self._all_odds(both), cutoff=both.c.cutoff - (both.c.best - both.c.tied))
        listed = sa.select(*pick(both, "position first_label known_terms length"), *figures)
        each = self.layout.unpacked(listed, score=self._scores(both))
        return (
            sa.select(
                *pick(each, "position score known_terms length"),
                labels.c.label,
                either(each.c.slot == 0, each.c.block_odds).label("block_odds"),
            )
            .join_from(each, labels, labels.c.label_id == each.c.first_label + each.c.slot)
            .where(sa.or_(each.c.slot == 0, each.c.cutoff.is_(None), each.c.score >= each.c.cutoff))
        )

    def _scores(self, rows: Relation) -> list[Expr]:
        return [rows.c[f"s{i}"] for i in range(self.layout.width)]

    def _with_best(self, others: Sequence[Expr], **highest: Callable[[list[Expr]], Expr]) -> Relation:
        """The scores, with the best of all blocks, and the highest that any block gives for each other function."""
        layout, completed, constant = self.layout, self.completed, self.constant
        scores = {
            f"s{i}": scoring.score(
                constant("intercept", i), constant("label_weight", i), completed.c[f"e{i}"], completed
            )
            for i in range(layout.width)
        }
        columns = named(softening=scoring.softening(completed.c.length, self.model), **scores)
        # A setting that is a subquery comes along as a column, or it would be planned for every slot.
        columns += [setting for setting in pick(self.model, " ".join(CALIBRATION)) if not is_settled(setting)]
        rows = self.rows.with_only_columns(*pick(completed, "position first_label known_terms"), *columns, *others)
        scored = layout.shared(layout.fence(rows), "scored")
        wanted = {"best": greatest(*self._scores(scored))} | {n: f(self._scores(scored)) for n, f in highest.items()}
        joined, found = layout.over_blocks(scored, scored, scored.c.position, sa.func.max, wanted)
        tied = found["best"] - scoring.tolerance(found["best"])
        return layout.fence(sa.select(scored, *named(**found, tied=tied)).select_from(joined)).subquery("with_best")

    def _log_odds(self, both: Relation, score: Expr) -> Expr:
        calibration = self.model.but(**{name: both.c[name] for name in CALIBRATION if name in both.c})
        return scoring.log_odds(both.c.best - score, both.c.softening, calibration)

    def _all_odds(self, both: Relation) -> Expr:
        """In brackets of 16, since engines limit how deep an expression may be."""
        odds: list[Expr] = [
            sa.func.exp(greatest(self._log_odds(both, score), _NEGLIGIBLE), type_=DOUBLE)
            for score in self._scores(both)
        ]
        groups: list[Expr] = [sa.Grouping(reduce(add, odds[i : i + 16])) for i in range(0, len(odds), 16)]
        return reduce(add, groups)
