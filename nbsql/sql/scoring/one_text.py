"""The routines that take one text: its terms, its labels, and why it gets them."""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BOOLEAN, DOUBLE, INTEGER, TEXT, TEXTS, Expr, Record, Spelled, Sql, column
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Dialect, Routine
from nbsql.sql.model import estimates, lookup, tokeniser
from nbsql.sql.model.views import PRIORS
from nbsql.sql.scoring import join, ranking

EXPLANATION = "term text, count integer, contribution double, label text, runner_up text"

DEFAULT_SETTINGS = Record(
    {"ngrams": 1, "char_ngrams": "0", "stop_words": sa.literal([], TEXTS), "folding": "full", "features": "none"}
)


def occurrences(dialect: Dialect, text: Any, settings: Record) -> Template:
    document = t"(SELECT 1 AS position, {text} AS text, {tokeniser.NO_TERMS}) AS document"
    return dialect.occurrences(document, settings, sa.false())


def _tokenized(routine: Routine, text: Expr, model: Record) -> Template:
    """The steps that the plain join reads. With the terms in an array, an engine reads only their weights."""
    found = routine.let(
        "text",
        query(
            "terms text[], counts integer[]",
            t"""
            SELECT array_agg(term) AS terms, array_agg(count) AS counts
            FROM (
                {occurrences(routine.dialect, text, model)}
            ) AS found""",
        ),
    )
    return t"""
        documents AS (
            SELECT 1 AS position
        ), terms AS (
            SELECT 1 AS position, unnest({found.terms}) AS term, unnest({found.counts}) AS count
        ), {join.stored_weights(t"model = {model.model}", t"{Spelled('is_in', BOOLEAN, t'term', found.terms)}")}"""


def _predict_text(routine: Routine) -> None:
    """The likeliest labels of one text."""
    name, text = routine.parameter("model", TEXT), routine.parameter("text", TEXT)
    top, min_probability = routine.parameter("top", INTEGER), routine.parameter("min_probability", DOUBLE)
    ranking.check_options(routine, top, min_probability)
    model = lookup.for_scoring(routine, name)
    routine.give(
        query(
            f"{ranking.PREDICTION}, label_type text, multi_label boolean",
            t"""
            WITH {_tokenized(routine, text, model)}, {join.scores(model)},
                {ranking.predictions(model, top, min_probability)}
            SELECT label, probability, known_terms, rank, log_score, {model.label_type} AS label_type,
                {model.multi_label} AS multi_label
            FROM predictions ORDER BY rank""",
        )
    )


def explanation(steps: Template, name: Expr, model: Record) -> Template:
    """Each known term's share of the log odds of the best label against the runner-up, largest first.

    The steps define `terms`, `weights`, `label_weights` and the two best `predictions`.
    """
    evidence = estimates.evidence(column("weights", DOUBLE), model)
    return t"""
        WITH {steps}, pair AS (
            SELECT max(CASE WHEN rank = 1 THEN label END) AS label, max(CASE WHEN rank = 2 THEN label END) AS runner_up
            FROM predictions
        ), sides AS (
            -- The best label counts for, and the runner-up against. A lone label has nothing to be compared with.
            SELECT label, label_weight, log_score,
                CASE WHEN {model.multi_label} THEN intercept ELSE ln(prior) END AS log_prior,
                CASE WHEN rank = 2 THEN -1 WHEN runner_up IS NULL THEN 0 ELSE 1 END AS side
            FROM predictions JOIN label_weights USING (label) JOIN {PRIORS} USING (label)
            CROSS JOIN (SELECT runner_up FROM pair) AS second
            WHERE model = {name}
        ), shares AS (
            SELECT term, count, sum(side * value * {evidence} / scale) AS share
            FROM (
                SELECT term, count, side, value, scale, coalesce(weight, 0) + label_weight AS weights
                FROM (
                    SELECT *, {estimates.scale(Sql(t"sum(value * value) OVER ()"), model)} AS scale
                    FROM ({join.valued(t"terms WHERE term IN (SELECT term FROM weights)", model)}) AS known
                ) AS known CROSS JOIN sides LEFT JOIN weights USING (term, label)
            ) AS cells
            GROUP BY term, count
        ), parts AS (
            SELECT 1 AS part, term, count, share FROM shares
            UNION ALL SELECT 2, '(prior)', NULL, sum(side * log_prior) FROM sides
            UNION ALL SELECT 3, '(absent terms)', NULL, rest - (SELECT coalesce(sum(share), 0) FROM shares)
            FROM (SELECT sum(side * (log_score - log_prior)) AS rest FROM sides) AS unexplained
            WHERE {model.event_model} = 'bernoulli'
        )
        SELECT term, count, share + 0 AS contribution, label, runner_up
        FROM parts CROSS JOIN pair ORDER BY part, floor(abs(share) * 1e9 + 0.5) DESC, term"""


def explain(routine: Routine) -> None:
    """Each term's share of the log odds of a text's label against the runner-up. The shares sum to the log odds."""
    model = lookup.for_scoring(routine, routine.parameter("model", TEXT))
    text = routine.parameter("text", TEXT)
    best_two = routine.rows_of(_predict_text, model=model.model, text=text, top=2, min_probability=0.0)
    steps = t"{_tokenized(routine, text, model)}, predictions AS (SELECT * FROM {best_two})"
    routine.give(query(EXPLANATION, explanation(steps, model.model, model)))


def tokens(found: Template) -> Template:
    return t"""
        SELECT term, count FROM (
            {found}
        ) AS found ORDER BY term"""


def tokenize(routine: Routine) -> None:
    """A text's terms and their counts, by default or as the given model makes them."""
    text, name = routine.parameter("text", TEXT), routine.parameter("model", TEXT, None)
    with routine.when(name.is_(None)):
        routine.values("settings", **DEFAULT_SETTINGS.fields)
    with routine.otherwise():
        model = lookup.existing(routine, name)
        settings = routine.values("settings", **model.only(*DEFAULT_SETTINGS.fields))
    routine.give(query("term text, count integer", tokens(occurrences(routine.dialect, text, settings))))
