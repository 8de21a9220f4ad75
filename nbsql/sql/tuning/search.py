"""Tuning: search the settings, apply the best, and calibrate."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.errors import ModelError, SettingError
from nbsql.settings import METRICS
from nbsql.sql.compiler.expressions import DOUBLE, INTEGER, TEXT, Expr, Record, message
from nbsql.sql.compiler.templates import Lines, Query, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, lookup, tables
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, LABELS, SOURCE
from nbsql.sql.training import configuration, write
from nbsql.sql.tuning import calibration, held_out, race

_GRID = [
    *(
        ("multinomial", "uniform", weighting, [1, 0.3, 0.1, 0.03, 0.01, 0.001])
        for weighting in ("count", "binary", "log")
    ),
    *(("multinomial", "corpus", weighting, [0.1, 0.3, 1, 3, 10, 30]) for weighting in ("count", "binary", "log")),
    *(("complement", "uniform", weighting, [3, 1, 0.3, 0.1]) for weighting in ("count", "binary", "log")),
    ("bernoulli", "uniform", "count", [1, 0.1, 0.01]),
]
"""The book's settings are first, since a tie goes to the earlier. Each is tried with fitted and uniform priors."""

_TEXT_GRID = [(1, "0", 1, 10**9), (2, "0", 2, 10**9), (2, "4", 6, 40)]
"""ngrams, char_ngrams, about how many times the occurrences of words they make, and the most terms that a document
may have on average. Pieces of words are for short texts, where a whole word is often unseen."""
_MOST_OCCURRENCES = 2 * 10**7
"""Longer terms are tried only where they would make no more occurrences than this."""

_TRIED = "event_model text, smoothing text, weighting text, alpha double, priors text, ngrams integer, char_ngrams text"
_LEADERBOARD = f"rank integer, {_TRIED}, accuracy double, macro_f1 double, log_loss double, documents bigint"


def _candidates(model: Record, fixed: Record) -> Template:
    """The grid and the model's own settings, less what contradicts a setting that the caller has fixed."""
    families = [t"({place}, {[*family]}, ARRAY[{alphas}])" for place, (*family, alphas) in enumerate(_GRID, start=1)]
    return t"""
        SELECT event_model, smoothing, weighting, alpha, CAST(min(place) AS {INTEGER}) AS candidate
        FROM (
            SELECT event_model, smoothing, weighting, coalesce({fixed.alpha}, CAST(alpha AS {DOUBLE})) AS alpha,
                10 * family + place AS place
            FROM (VALUES
                {Lines(families)}
            ) AS grid (family, event_model, smoothing, weighting, alphas),
                UNNEST(alphas) WITH ORDINALITY AS tried (alpha, place)
            WHERE event_model = coalesce({fixed.event_model}, event_model)
                AND smoothing = coalesce({fixed.smoothing}, smoothing)
                AND weighting = coalesce({fixed.weighting}, weighting)
            UNION ALL SELECT {model.event_model}, {model.smoothing}, {model.weighting}, {model.alpha}, 0
        ) AS wanted
        GROUP BY event_model, smoothing, weighting, alpha"""


def _ways_to_make_terms(model: Record, fixed: Record, has_text: Expr, occurrences: Expr) -> Query:
    ways = [t"({place}, {[*way]})" for place, way in enumerate(_TEXT_GRID, start=1)]
    rows = t"""
        SELECT ngrams, char_ngrams, min(place) AS text_place
        FROM (
            SELECT coalesce({fixed.ngrams}, ngrams) AS ngrams,
                coalesce({fixed.char_ngrams}, char_ngrams) AS char_ngrams, place
            FROM (VALUES {ways}) AS grid (place, ngrams, char_ngrams, growth, longest), (
                -- A model that has longer terms already has grown by about as much as the grid says.
                SELECT CAST({occurrences} AS {DOUBLE})
                    / CASE WHEN {model.char_ngrams} <> '0' THEN 6 WHEN {model.ngrams} > 1 THEN 2 ELSE 1 END AS words
            ) AS corpus
            WHERE {has_text} AND growth * words <= {_MOST_OCCURRENCES} AND words / {model.documents} <= longest
            UNION ALL SELECT {model.ngrams}, {model.char_ngrams}, 0
        ) AS ways
        GROUP BY ngrams, char_ngrams ORDER BY text_place"""
    return query("ngrams integer, char_ngrams text, text_place integer", rows)


def _stage_documents(routine: Routine, model: Record, has_text: Expr) -> Record:
    """Stage a copy of the documents, so that the search needs no lock. Gives what a sample of them costs."""
    labels = t"""
        (SELECT model_id, label_id AS stored_id, label,
            CAST(row_number() OVER (ORDER BY label) AS {INTEGER}) AS label_id
        FROM {LABELS} WHERE model_id = {model.model_id}) AS labels"""
    # Labels are numbered in code-point order, so that the least number wins a tie.
    with routine.when(has_text):
        routine.stage(
            "trial_documents",
            t"""
            SELECT model_id, label_id, label, position AS document_key, coalesce(weight, 1) AS weight, digest, 1 AS sign
            FROM {tables.SOURCE} JOIN {labels} USING (label)
            WHERE coalesce(weight, 1) > 0""",
        )
    with routine.otherwise():
        documents = routine.stage(
            "trial_documents",
            t"""
            SELECT labels.model_id, labels.label_id, label, document_key, weight, digest, 1 AS sign
            FROM {DOCUMENTS} JOIN {labels} ON stored_id = documents.label_id
            WHERE documents.model_id = {model.model_id}""",
        )
    sample = routine.stage("sample", held_out.each_text(documents))
    rows = t"""
        SELECT (SELECT count(*) FROM {sample}) AS texts,
            EXISTS (SELECT 1 FROM {documents} WHERE weight <> 1) AS any_weighted,
            {counts.total(t"documents")} AS occurrences,
            -- A label's row in the ranking costs about as much as ten cells of the join.
            coalesce(sum(CAST(documents AS {DOUBLE}) * labels), 0) / {model.documents}
                + 10 * (SELECT count(*) FROM {LABELS} WHERE model_id = {model.model_id}) AS cells
        FROM (
            SELECT sum(documents) AS documents, count(*) AS labels FROM {COUNTS} WHERE model_id = {model.model_id}
            GROUP BY term
        ) AS terms"""
    return routine.let("corpus", query("texts bigint, any_weighted boolean, occurrences bigint, cells double", rows))


def _search(routine: Routine, model: Record, fixed: Record, metric: Expr, has_text: Expr) -> Query:
    """Gives the leaderboard."""
    corpus = _stage_documents(routine, model, has_text)
    routine.refuse(
        ModelError, (corpus.texts < 2, message(t'model "{model.model}" needs two different documents to tune'))
    )
    routine.stage("candidates", _candidates(model, fixed))
    board = routine.empty_stage("board", race.BOARD)
    with routine.each("way", _ways_to_make_terms(model, fixed, has_text, corpus.occurrences)) as way:
        with routine.when(has_text):
            settings = model.but(ngrams=way.ngrams, char_ngrams=way.char_ngrams)
            made = t"""
                SELECT position AS document_key, {routine.dialect.term_columns!s} FROM (
                    {routine.dialect.occurrences_in_bulk(SOURCE, settings, sa.false())}
                ) AS found"""
            routine.stage("trial_occurrences", made, batches=("source",))
        with routine.otherwise():
            routine.stage("trial_occurrences", t"SELECT * FROM {counts.stored_occurrences(model.model_id)}")
        vary_priors = sa.and_(fixed.priors.is_(None), model.priors != "explicit")
        options = {"metric": metric, "vary_priors": vary_priors, "any_weighted": corpus.any_weighted}
        routine.call(race._race, model=model.model, cells=corpus.cells, **way.fields, **options)
    rows = t"""
        SELECT CAST(row_number() OVER (ORDER BY {race.best_first(metric)}) AS {INTEGER}) AS rank,
            event_model, smoothing, weighting, alpha, priors, ngrams, char_ngrams, accuracy, macro_f1, log_loss,
                documents
        FROM (SELECT *, max(documents) OVER (PARTITION BY text_place, candidate) AS last_round FROM {board}) AS rounds
        WHERE documents = last_round"""
    return query(_LEADERBOARD, rows)


def _tune(routine: Routine) -> None:
    """Search, apply the best and calibrate. Gives the leaderboard.

    `ids` is given when the texts that were just trained are still staged, and the settings are those to hold fixed.
    """
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT)
    written = {p: routine.parameter(p, TEXT, None) for p in ("ids", "id_type", "label_type")}
    fixed = configuration.setting_parameters(routine)
    unknown = message(t"metric must be one of {', '.join(METRICS)}, not {sa.func.coalesce(metric, 'NULL')}")
    routine.refuse(SettingError, (sa.func.coalesce(metric, "").not_in(METRICS), unknown))
    model = lookup.for_scoring(routine, name)
    text = routine.values("text", is_whole=False)
    with routine.when(written["ids"].is_not(None)):
        whole = t"""
            SELECT CASE WHEN {written["ids"]} = 'none'
                THEN count(*) ELSE count(DISTINCT id) END = {model.documents} AS is_whole
            FROM {tables.SOURCE} WHERE trim(label) <> '' AND coalesce(weight, 1) > 0"""
        routine.let("text", query("is_whole boolean", whole))
    leaderboard = routine.stage("leaderboard", _search(routine, model, fixed, metric, text.is_whole))
    winner = routine.let("winner", query(_TRIED, t"SELECT * FROM {leaderboard} WHERE rank = 1"))
    best = winner.but(priors=sa.func.nullif(winner.priors, "explicit")).fields
    with routine.when(sa.and_(winner.ngrams == model.ngrams, winner.char_ngrams == model.char_ngrams)):
        routine.call(configuration.configure, model=name, **best)
    with routine.otherwise():
        routine.call(write._write, model=name, verb="train", **written, **best)
    routine.call(calibration.calibrate, model=name)
    routine.give(query(_LEADERBOARD, t"SELECT * FROM {leaderboard} ORDER BY rank"))


def tune(routine: Routine) -> None:
    """Search the settings by leave-one-out, apply the best and calibrate. Gives the leaderboard."""
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT, "accuracy")
    leaderboard = routine.rows_of(_tune, model=name, metric=metric)
    routine.give(query(_LEADERBOARD, t"SELECT * FROM {leaderboard} ORDER BY rank"))
