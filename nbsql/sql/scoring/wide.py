"""The wide scorer, for many documents: the same weights, with a row for each term and a column for each label.

The plain join makes a row for each document, term and label. Here one row and `width` sums do that work, several times
as fast. More labels take further blocks of columns, and a term has rows only in the blocks where it has a weight. A
label's `place` is its `block` plus its `slot`, and ``#`` in a column's name stands for each slot.
"""

from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

from nbsql.sql.compiler.expressions import DOUBLE, Record, Spelled, column, is_constant
from nbsql.sql.compiler.templates import Lines, Repeated
from nbsql.sql.model.views import LABEL_WEIGHTS
from nbsql.sql.scoring import join, ranking

WIDEST, BLOCK_WIDTH = 128, 64
"""Up to WIDEST labels share one block. More are split into blocks of BLOCK_WIDTH."""

_NEGLIGIBLE = -50
"""e to this power is lost in a sum that has a 1 in it."""
_FENCE = Spelled("fence")
"""Keeps an engine from copying a step's expressions into every place that uses them."""


def labels(which_model: Template, width: Any) -> Template:
    """For the step `labels`. In code-point order, the first slot that ties with the best is the one that wins."""
    return t"""
        SELECT *, place % {width} AS slot, place - place % {width} AS block
        FROM (
            SELECT *, row_number() OVER (PARTITION BY model ORDER BY label) - 1 AS place FROM {LABEL_WEIGHTS}
            WHERE {which_model}
        ) AS placed"""


@dataclass(frozen=True)
class Wide:
    one_block: bool
    """Only where the steps run once for each document."""
    many_documents: bool
    """The steps see many documents at once. Otherwise they run once for each, and need no `documents`."""
    width: int | None = None
    """None where it is chosen as the statement runs."""

    def each(self, template: Template, separator: str = ",") -> Repeated:
        return Repeated(template, separator, self.width)

    def weights(self, placed_weights: Template, keys: str = "term", if_one_block: Any = False) -> Template:
        """For the step `wide_weights`. A term's first row is the one that counts it for a document."""
        is_first = t"true" if self.one_block else t"{if_one_block} OR block = min(block) OVER (PARTITION BY {keys!s})"
        return t"""
            SELECT {keys!s}, block, {is_first} AS is_first, max(term_weight) AS term_weight,
                {self.each(t"{Spelled('only_value', DOUBLE, t'weight', t'slot = #')} AS weight#")}
            FROM {placed_weights}
            GROUP BY {keys!s}, block"""

    def blocks(self) -> Template:
        """For the step `blocks`: the constants of `labels`. A slot past the last label is NULL."""
        return t"""
            SELECT block, {self.each(t"intercepts[# + 1] AS intercept#, label_weights[# + 1] AS label_weight#")}
            FROM (
                SELECT block, array_agg(intercept ORDER BY slot) AS intercepts,
                    array_agg(label_weight ORDER BY slot) AS label_weights
                FROM labels GROUP BY block
            ) AS listed"""

    def _over_blocks(self, step: str, aggregate: str, values: dict[str, Any]) -> tuple[dict[str, Any], Template]:
        """Each value aggregated over a document's rows in the step, and the join that this takes."""
        if self.one_block:
            return values, t""
        if not self.many_documents:
            return {name: t"{aggregate!s}({value}) OVER ()" for name, value in values.items()}, t""
        # A window would sort and copy every one of these wide rows.
        whole = [t"{aggregate!s}({value}) AS whole_{name!s}" for name, value in values.items()]
        joined = t"LEFT JOIN (SELECT position, {whole} FROM {step!s} GROUP BY position) AS whole USING (position)"
        return {name: t"whole_{name!s}" for name in values}, joined

    def measured(self, known_terms: Template, model: Record) -> Template:
        """The step `measured`: each document with each block, from its valued terms joined to `wide_weights`."""
        keys = [*(["position"] if self.many_documents else []), *([] if self.one_block else ["block"])]
        listed = ", ".join(keys)
        if self.many_documents:
            rows = "documents CROSS JOIN (SELECT block FROM blocks) AS blocks"
        else:
            rows = "" if self.one_block else "(SELECT block FROM blocks) AS blocks"
        rows = f"{rows} LEFT JOIN sums USING ({listed})" if keys else "sums"
        total = "{}" if self.one_block else "whole_{}" if self.many_documents else "sum({}) OVER ()"
        _, whole = self._over_blocks("sums", "sum", {name: column(name) for name in join.TOTALS})
        document = "documents.*" if self.many_documents else "1 AS position"
        return t"""
            sums AS (
                SELECT {f"{listed}, " if keys else ""!s}{self.each(t"sum(value * weight#) AS evidence#")},
                    {join.totals("" if self.one_block else "is_first")}
                FROM {known_terms}
                {f"GROUP BY {listed}" if keys else ""!s}
            ), measured AS (
                SELECT {document!s}, {"0 AS block" if self.one_block else "block"!s}, {self.each(t"evidence#")},
                    {join.measures(model, total)}
                FROM {rows!s} {whole} {_FENCE}
            )"""

    def scores(self) -> Template:
        """The step `scores` as the plain join gives it, from `measured`."""
        return t"""
            scores AS (
                SELECT position, label, known_terms, length, {join.score()} AS score
                FROM (
                    SELECT position, known_terms, length, mass, shared, scale,
                        block + unnest(ARRAY[{self.each(t"#")}]) AS place,
                            unnest(ARRAY[{self.each(t"evidence#")}]) AS evidence
                    FROM measured
                ) AS slots JOIN labels USING (place)
            )"""

    def with_best(self, model: Record, carried: Template, **highest: Template) -> Template:
        """The step `wide_best`: each slot's score, the document's `best`, and the highest of any other values."""
        scores = self.each(t"score#")
        values, whole = self._over_blocks("wide_scores", "max", {"best": t"greatest({scores})", **highest})
        constants = "CROSS JOIN blocks AS constants (only_block)" if self.one_block else "JOIN blocks USING (block)"
        return t"""
            wide_scores AS (
                SELECT position, block, known_terms, {carried}, {model.gap_exponent} AS gap_exponent,
                    {ranking.softening(model)} AS softening,
                    {self.each(t"{join.score('#')} AS score#")}
                FROM measured {constants!s} {_FENCE}
            ), wide_best AS (
                SELECT *, best - {ranking.tolerance(t"best")} AS tied
                FROM (
                    SELECT *, {Lines([t"{value} AS {name!s}" for name, value in values.items()])}
                    FROM wide_scores {whole} {_FENCE}
                ) AS scored {_FENCE}
            )"""

    def _log_odds(self, model: Record, score: str) -> Any:
        # A setting that is a subquery comes along as a column, or it would be planned once for every slot.
        exponent = model.gap_exponent if is_constant(model.gap_exponent) else column("gap_exponent")
        return ranking.log_odds(column("best") - column(score), exponent, column("softening"))

    def block_odds(self, model: Record) -> Repeated:
        """The sum over a row of `wide_best` of the odds against the best label."""
        return self.each(t"exp(greatest({self._log_odds(model, 'score#')}, {_NEGLIGIBLE}))", "+")

    def shortlist(self, model: Record, cutoff: Template, wanted: Template = t"false") -> Template:
        """The step `scores`, from `measured`, with only the labels that reach a `cutoff` made of the slots' scores.

        The first slot of each block keeps its row too, and its `block_odds` stand in for the labels that have gone.
        So do labels that are `wanted`. All stay where any may be given.
        """
        return t"""
            {self.with_best(model, t"length", cutoff=cutoff)}, scores AS (
                SELECT position, label, known_terms, length, score,
                    CASE WHEN slots.slot = 0 THEN block_odds END AS block_odds
                FROM (
                    SELECT position, block, known_terms, length, cutoff - (best - tied) AS cutoff, block_odds,
                        unnest(ARRAY[{self.each(t"#")}]) AS slot, unnest(slot_scores) AS score
                    FROM (
                        SELECT *, {self.block_odds(model)} AS block_odds, ARRAY[{self.each(t"score#")}] AS slot_scores
                        FROM wide_best {_FENCE}
                    ) AS summed
                ) AS slots JOIN labels ON place = slots.block + slots.slot
                WHERE slots.slot = 0 OR {ranking.needs_every_label(model)}
                    OR cutoff IS NULL OR score >= cutoff OR {wanted}
            )"""

    def outcomes(self, model: Record) -> Template:
        """The step `outcomes`, from `measured` in one block: the best label's `place`, with no row for the others.

        It also gives the probability of the label at the document's `actual_place`.
        """
        return t"""
            {self.with_best(model, t"actual_place AS actual_slot")}, answers AS (
                SELECT known_terms, best, softening, gap_exponent,
                    CASE {self.each(t"WHEN score# > tied THEN #", "")} END AS place,
                    CASE WHEN actual_slot >= 0
                        THEN CASE actual_slot {self.each(t"WHEN # THEN score#", "")} END END AS score,
                    {self.block_odds(model)} AS all_odds
                FROM wide_best {_FENCE}
            ), outcomes AS (
                SELECT known_terms, best AS log_score, place, 1 / all_odds AS probability,
                    {ranking.odds(t"log_odds")} / all_odds AS actual_probability
                FROM (SELECT *, {self._log_odds(model, "score")} AS log_odds FROM answers) AS compared
            )"""
