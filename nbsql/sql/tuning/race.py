"""Candidate settings race by leave-one-out: all of them meet a small sample, and the best go on to larger ones."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    INTEGER,
    INTEGERS,
    TEXT,
    Expr,
    Record,
    either,
    element,
)
from nbsql.sql.compiler.templates import Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, lookup, vocabulary
from nbsql.sql.scoring import ranking
from nbsql.sql.tuning import calibration, leave_one_out, metrics

_ROUNDS = [(10**6, 1000, 12), (4 * 10**6, 12, 6), (16 * 10**6, 3, 3)]
"""The (document, term, label) cells that a candidate may take, and how many run with the model's terms and others."""
_LEAST_SAMPLE = 400

BOARD = (
    "event_model text, smoothing text, weighting text, alpha double, priors text, ngrams integer, char_ngrams text, "
    "text_place integer, candidate integer, documents bigint, accuracy double, macro_f1 double, log_loss double"
)
"""The stage `board`. A candidate numbered n is on it as 2n with its priors, and as 2n + 1 with uniform ones."""


def best_first(metric: Expr) -> Template:
    """The order of the board. A result on a larger sample comes before any on a smaller one."""
    return t"""
        documents DESC, floor(0.5 + 1e9 * CASE {metric}
            WHEN 'log_loss' THEN -log_loss WHEN 'macro_f1' THEN macro_f1 ELSE accuracy END) DESC NULLS LAST,
        text_place, candidate"""


def _leading(routine: Routine, candidates: Staged, count: Template | Expr, way: Record) -> Template:
    """By the results with these terms or, until there are some, by those with other terms."""
    return t"""
        SELECT * FROM {candidates} WHERE candidate IN (
            SELECT candidate FROM {candidates} LEFT JOIN (
                SELECT candidate - candidate % 2 AS entry, row_number() OVER (ORDER BY text_place <> {way.text_place},
                    {best_first(way.metric)}) AS standing
                FROM {routine.staged("board")}
            ) AS results ON entry = 2 * candidate
            GROUP BY candidate ORDER BY min(standing) NULLS LAST, candidate LIMIT {count})"""


def _count_trials(routine: Routine) -> None:
    """Stage the labels, and the counts of the sample's terms, under one weighting."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    weighting, any_weighted = routine.parameter("weighting", TEXT), routine.parameter("any_weighted", BOOLEAN)
    trial = model.but(weighting=weighting, event_model=sa.literal("multinomial"))
    documents, occurrences = routine.staged("trial_documents"), routine.staged("trial_occurrences")
    recounted = routine.stage(
        "recounted", counts.term_counts(t"{documents:documents}", t"{occurrences:occurrences}", trial, any_weighted)
    )
    steps = t"""
        all_counts AS (
            SELECT * FROM {recounted}
        ), label_sizes AS (
            SELECT model_id, label_id, label, {counts.document_sums(any_weighted)}
            FROM {documents} GROUP BY model_id, label_id, label
        ), {vocabulary.counts_and_labels(trial)}"""
    routine.append(
        routine.staged("trial_counts"),
        t"""
            WITH {steps}
            SELECT {weighting}, *,
                {counts.weighted("documents")},
                {counts.weighted("occurrences")}
            FROM (
                SELECT label_id, label, V, NULL AS term, {counts.SUMS} FROM labels
                UNION ALL SELECT label_id, NULL, NULL, term, {counts.SUMS} FROM counts
                WHERE selected AND term IN (SELECT term FROM {routine.staged("sample_terms")})
            ) AS sums""",
    )


TRIAL_COUNTS = (
    "weighting text, label_id integer, label text, v bigint, term text, documents bigint, occurrences bigint, "
    "extra_documents exact, extra_occurrences exact, weighted_documents double, weighted_occurrences double"
)
"""A row with no term holds a label's totals."""


def _heat(routine: Routine) -> None:
    """Score the first documents of the sample for the runners that differ only in alpha, and put them on the board."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    family = {name: routine.parameter(name, TEXT) for name in ("event_model", "smoothing", "weighting")}
    alphas, numbers = routine.parameter("alphas", sa.ARRAY(DOUBLE)), routine.parameter("candidates", INTEGERS)
    size, way = routine.parameter("documents", BIGINT), _way(routine)
    trial = model.but(**family, priors=either(way.vary_priors, "fitted", model.priors))
    trial_counts = t"{routine.staged('trial_counts')} WHERE weighting = {trial.weighting}"
    scored = routine.rows_of(
        leave_one_out._leave_one_out,
        **trial.only(*leave_one_out.SETTINGS),
        alphas=alphas,
        any_weighted=way.any_weighted,
        documents=t"SELECT * FROM {routine.staged('sample')} WHERE place <= {size}",
        occurrences=t"SELECT * FROM {routine.staged('sample_occurrences')}",
        labels=t"""
            SELECT *, weighted_documents AS N_c, weighted_occurrences AS T_c FROM {trial_counts} AND term IS NULL""",
        counts=t"""
            SELECT label_id, term, documents AS term_documents, occurrences AS term_occurrences,
                extra_documents AS term_extra_documents, extra_occurrences AS term_extra_occurrences,
                weighted_documents AS df_ck, weighted_occurrences AS n_ck
            FROM {trial_counts} AND term IS NOT NULL""",
    )
    scored = routine.stage(
        "heat", t"SELECT candidate, position, actual_id, label_id, length, log_prior, score FROM {scored}"
    )
    priors = t"JOIN (VALUES (0), (1)) AS priors (uniform) ON uniform = 0 OR {way.vary_priors}"
    # Log loss means little before calibration, so it is measured after, and only when it decides.
    with routine.when(way.metric == "log_loss"):
        routine.stage(
            "scores",
            t"""
            SELECT 2 * candidate + uniform AS candidate, position, label_id = actual_id AS is_own, length,
                score - uniform * log_prior AS score
            FROM {scored} {priors}""",
        )
        routine.stage("losses", t"SELECT candidate, loss FROM {routine.rows_of(calibration._fit_calibration)}")
    with routine.otherwise():
        losses = routine.empty_stage("losses", "candidate integer, loss double")
    rows = t"""
        WITH scores AS NOT MATERIALIZED (
            SELECT candidate, position, actual_id, label_id, score, score - log_prior AS without_prior FROM {scored}
        ), bests AS (
            SELECT candidate, position, max(score) - {ranking.tolerance(t"max(score)")} AS tied,
                max(without_prior) - {ranking.tolerance(t"max(without_prior)")} AS tied_without_prior
            FROM scores GROUP BY candidate, position
        ), winners AS (
            SELECT candidate, actual_id, min(CASE WHEN score > tied THEN label_id END) AS winner,
                min(CASE WHEN without_prior > tied_without_prior THEN label_id END) AS winner_without_prior
            FROM scores JOIN bests USING (candidate, position) GROUP BY candidate, position, actual_id
        ), tally AS (
            SELECT 2 * candidate + uniform AS candidate, actual_id AS actual,
                CASE WHEN uniform = 1 THEN winner_without_prior ELSE winner END AS predicted, count(*) AS documents
            FROM winners {priors} GROUP BY 1, 2, 3
        ), overall AS (
            SELECT candidate, candidate % 2 AS uniform, CAST(floor(candidate / 2) AS {INTEGER}) + 1 AS member,
                {counts.total(t"documents")} AS documents,
                {metrics.ACCURACY} AS accuracy
            FROM tally GROUP BY candidate
        ), macro AS (
            SELECT candidate, avg(f1) AS macro_f1 FROM (
                {metrics.by_label("candidate, label")}
            ) AS by_label GROUP BY candidate
        )
        SELECT {[*family.values()]}, {element(alphas, t"member")},
            CASE WHEN uniform = 1 THEN 'uniform' ELSE {trial.priors} END, {way.ngrams}, {way.char_ngrams},
                {way.text_place},
            2 * {element(numbers, t"member", INTEGER)} + uniform, documents, accuracy, macro_f1, loss
        FROM overall JOIN macro USING (candidate) LEFT JOIN {losses} USING (candidate)"""
    routine.append(routine.staged("board"), rows)


def _way(routine: Routine) -> Record:
    """The parameters that stay the same for one way of making terms. The model's own way has the text_place 0."""
    return routine.parameters(
        "metric text, ngrams integer, char_ngrams text, text_place integer, vary_priors boolean, any_weighted boolean"
    )


def _race(routine: Routine) -> None:
    """Run every round for one way of making terms. `cells` is what one document of the sample costs."""
    name, cells, way = routine.parameter("model", TEXT), routine.parameter("cells", DOUBLE), _way(routine)
    sample, occurrences = routine.staged("sample"), routine.staged("trial_occurrences")
    budgets, own, other = (sa.literal(list(values), INTEGERS) for values in zip(*_ROUNDS, strict=True))
    rounds = routine.stage(
        "rounds",
        t"""
        SELECT least(greatest(CAST(floor(budget / {cells}) AS {BIGINT}), {_LEAST_SAMPLE}),
            (SELECT count(*) FROM {sample})) AS size,
            max(runners) AS runners
        FROM (
            SELECT unnest({budgets}) AS budget,
                unnest(CASE WHEN {way.text_place} = 0 THEN {own} ELSE {other} END) AS runners
        ) AS plan GROUP BY 1""",
    )
    found = routine.stage(
        "sample_occurrences",
        t"""
        SELECT * FROM {occurrences}
        WHERE document_key IN (SELECT document_key FROM {sample} WHERE place <= (SELECT max(size) FROM {rounds}))""",
    )
    routine.stage("sample_terms", t"SELECT DISTINCT term FROM (SELECT {counts.TERM_AND_COUNT} FROM {found}) AS terms")
    most = either(way.text_place == 0, *_ROUNDS[0][1:])
    entered = routine.stage("entered", _leading(routine, routine.staged("candidates"), most, way))
    routine.empty_stage("trial_counts", TRIAL_COUNTS)
    with routine.each("trial", query("weighting text", t"SELECT DISTINCT weighting FROM {entered}")) as trial:
        routine.call(_count_trials, model=name, weighting=trial.weighting, any_weighted=way.any_weighted)
    plan = query("size bigint, runners integer", t"SELECT size, runners FROM {rounds} ORDER BY size")
    with routine.each("round", plan) as this_round:
        families = query(
            "event_model text, smoothing text, weighting text, alphas double[], candidates integer[]",
            t"""
            SELECT event_model, smoothing, weighting, array_agg(alpha) AS alphas, array_agg(candidate) AS candidates
            FROM {routine.stage("runners", _leading(routine, entered, this_round.runners, way))}
            GROUP BY event_model, smoothing, weighting""",
        )
        with routine.each("family", families) as family:
            routine.call(_heat, model=name, **family.fields, documents=this_round.size, **way.fields)
