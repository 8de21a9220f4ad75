"""Tuning: fit the blend, compare it with plain models on held-out documents, and apply the best."""

import sqlalchemy as sa

from nbsql.errors import ModelError, SettingError
from nbsql.settings import METRICS
from nbsql.sql.compiler.expressions import BIGINT, DOUBLE, DOUBLES, TEXT, Expr, Record, either, message, null
from nbsql.sql.compiler.templates import Lines, Query, Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import blend, counts, lookup, tables, vocabulary
from nbsql.sql.model.tables import COUNTS, LABELS, MODELS
from nbsql.sql.training import configuration, history, totals, write
from nbsql.sql.tuning import calibration, held_out, leaderboard

_OWN_PLACE, _BLEND_PLACE = 0, 1
_WEIGHTINGS = ("log", "count", "binary")
_PLAIN = [
    *(("multinomial", "uniform", weighting, [1.0, 0.3, 0.1, 0.03, 0.01]) for weighting in _WEIGHTINGS),
    *(("multinomial", "corpus", weighting, [0.3, 1.0, 3.0, 10.0, 30.0]) for weighting in _WEIGHTINGS),
    *(("complement", "uniform", weighting, [3.0, 1.0, 0.3, 0.1]) for weighting in _WEIGHTINGS),
    ("bernoulli", "uniform", "count", [1.0, 0.1, 0.01]),
]

_AS_SCORED = {"temperature": 1.0, "length_exponent": 0.0, "gap_exponent": 1.0}
"""The calibration of a model whose scores are already log odds."""

_SHORT_TEXT = 40
"""Pieces of words are for texts of up to so many different words, where a whole word is often unseen."""
_WITH_PAIRS, _WITH_PIECES = 2, 6
"""About how many times the occurrences of words these terms make."""
_MOST_OCCURRENCES = 2 * 10**7

_FEWEST_DOCUMENTS, _MOST_DOCUMENTS = 1500, 4000
_MOST_CELLS = 4 * 10**6
"""Between those sizes, the sample has about this many (document, term, label) cells."""


def _plan(model: Record, fixed: Record, has_text: Expr) -> Query:
    """The size of the sample, and the terms to try: the richest that the corpus can afford."""
    growth = either(model.char_ngrams != "0", _WITH_PIECES, either(model.ngrams > 1, _WITH_PAIRS, 1))
    rows = t"""
        SELECT texts,
            CAST(least(greatest({_MOST_CELLS} / cells, {_FEWEST_DOCUMENTS}), {_MOST_DOCUMENTS}) AS {BIGINT}) AS size,
            CASE WHEN {has_text} AND {fixed.ngrams} IS NULL AND words * {_WITH_PAIRS} <= {_MOST_OCCURRENCES}
                THEN greatest({model.ngrams}, 2) ELSE {model.ngrams} END AS ngrams,
            CASE WHEN {has_text} AND {fixed.char_ngrams} IS NULL AND words * {_WITH_PIECES} <= {_MOST_OCCURRENCES}
                    AND {model.char_ngrams} = '0' AND words / {model.documents} <= {_SHORT_TEXT}
                THEN '4' ELSE {model.char_ngrams} END AS char_ngrams
        FROM (
            SELECT coalesce(sum(documents), 0) / {growth} AS words,
                -- A label's row in the ranking costs about as much as ten cells of the join.
                coalesce(sum(documents * labels), 0) / {model.documents}
                    + 10 * (SELECT count(*) FROM {LABELS} WHERE model_id = {model.model_id}) AS cells
            FROM (
                SELECT CAST(sum(documents) AS {DOUBLE}) AS documents, count(*) AS labels
                FROM {COUNTS} WHERE model_id = {model.model_id} GROUP BY term
            ) AS terms
        ) AS corpus, (
            SELECT count(*) AS texts
            FROM (SELECT DISTINCT digest, label_id FROM {counts.stored_documents(model.model_id)}) AS texts
        ) AS texts"""
    return query("texts bigint, size bigint, ngrams integer, char_ngrams text", rows)


def _plain_families(fixed: Record, blends: Expr, is_small: Expr) -> Query:
    """Those that agree with what the caller has fixed. Beside a blend they have a chance only on a small corpus, and
    only those are tried that can share its counts."""
    rows = [
        t"({[*family]}, {sa.literal(alphas, DOUBLES)}, {place})"
        for place, (*family, alphas) in enumerate(_PLAIN, start=_BLEND_PLACE + 1)
    ]
    return query(
        leaderboard.FAMILY,
        t"""
        SELECT event_model, smoothing, weighting,
            CASE WHEN {fixed.alpha} IS NULL THEN alphas ELSE ARRAY[{fixed.alpha}] END AS alphas, place
        FROM (VALUES
            {Lines(rows)}
        ) AS grid (event_model, smoothing, weighting, alphas, place)
        WHERE event_model = coalesce({fixed.event_model}, event_model)
            AND smoothing = coalesce({fixed.smoothing}, smoothing)
            AND weighting = coalesce({fixed.weighting}, weighting)
            AND (NOT {blends} OR ({is_small} AND weighting = 'log'))
        ORDER BY weighting, place""",
    )


_WRITTEN = "ids text, id_type text, label_type text"


def _apply(routine: Routine) -> None:
    """Give the model a candidate's settings. Other terms take another write of the staged source."""
    name, written = routine.parameter("model", TEXT), routine.parameters(_WRITTEN)
    settings, now = routine.parameters(leaderboard.TRIED, None), lookup.stored(routine, name)
    with routine.when(sa.and_(settings.ngrams == now.ngrams, settings.char_ngrams == now.char_ngrams)):
        routine.call(configuration.configure, model=name, **settings.fields)
    with routine.otherwise():
        routine.call(write._write, model=name, verb="train", **written.fields, **settings.fields)


def _sample(routine: Routine) -> None:
    """The documents to hold out. They have the same texts every time, but a write may have given them other keys."""
    given = routine.parameters("model_id integer, size bigint")
    rows = t"""
        SELECT document_key, label_id, weight, copies FROM (
            {held_out.each_text(counts.stored_documents(given.model_id))}
        ) AS texts WHERE place <= {given.size}"""
    routine.give(query("document_key bigint, label_id integer, weight double, copies bigint", rows))


def _stage_sample(routine: Routine, model: Record, size: Expr) -> None:
    routine.stage("tuning_sample", t"SELECT * FROM {routine.rows_of(_sample, model_id=model.model_id, size=size)}")


def _search(
    routine: Routine, model: Record, fixed: Record, metric: Expr, written: dict[str, Expr], has_text: Expr
) -> tuple[Staged, Expr]:
    """Gives the board and the blend's coefficients. The model itself is changed to whatever counts a trial needs."""
    name, plan = model.model, routine.let("plan", _plan(model, fixed, has_text))
    routine.refuse(ModelError, (plan.texts < 2, message(t'model "{name}" needs two different documents to tune')))
    board, terms = routine.empty_stage("board", leaderboard.BOARD), plan.only("ngrams", "char_ngrams")
    options = {"model": name, "metric": metric}
    options["vary_priors"] = sa.and_(fixed.priors.is_(None), model.priors != "explicit", ~model.multi_label)
    with routine.when(~blend.is_chosen(model) & ~model.multi_label):
        _stage_sample(routine, model, plan.size)
        own = model.only("event_model", "smoothing", "weighting")
        routine.call(leaderboard._try_family, **options, **own, alphas=t"ARRAY[{model.alpha}]", place=_OWN_PLACE)
    blends = routine.values("may", blend=blend.is_allowed(fixed)).blend
    no_blend = "with multi_label, tune fits the blend, which these settings rule out: leave them out, or use calibrate"
    routine.refuse(SettingError, (model.multi_label & ~blends, no_blend))
    fitted = routine.values("try_blend", coefficients=null(DOUBLES))
    with routine.when(blends):
        priors = either(options["vary_priors"], "fitted")
        routine.call(_apply, model=name, **written, **blend.SETTINGS, **terms, priors=priors)
        _stage_sample(routine, model, plan.size)
        routine.call(leaderboard._try_blend, **options, place=_BLEND_PLACE)
    is_small = (plan.texts <= _FEWEST_DOCUMENTS) & ~model.multi_label
    with routine.each("family", _plain_families(fixed, blends, is_small)) as family:
        with routine.when(~blends):
            routine.call(_apply, model=name, **written, **family.only("event_model", "smoothing", "weighting"), **terms)
            _stage_sample(routine, model, plan.size)
        routine.call(leaderboard._try_family, **options, **family.fields)
    return board, fitted.coefficients


def _tune(routine: Routine) -> None:
    """Search, apply the best and calibrate. Gives the leaderboard.

    `ids` is given when the texts that were just trained are still staged, and the settings are those to hold fixed.
    """
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT)
    written = routine.parameters(_WRITTEN, None).fields
    fixed = configuration.setting_parameters(routine)
    unknown = message(t"metric must be one of {', '.join(METRICS)}, not {sa.func.coalesce(metric, 'NULL')}")
    routine.refuse(SettingError, (sa.func.coalesce(metric, "").not_in(METRICS), unknown))
    routine.lock(name)
    model = lookup.for_scoring(routine, name)
    text = routine.values("text", is_whole=False)
    with routine.when(written["ids"].is_not(None)):
        whole = t"""
            SELECT CASE WHEN {written["ids"]} = 'none'
                THEN count(*) ELSE count(DISTINCT id) END = {model.documents} AS is_whole
            FROM {tables.SOURCE} WHERE trim(label) <> '' AND coalesce(weight, 1) > 0"""
        routine.let("text", query("is_whole boolean", whole))
    board, coefficients = _search(routine, model, fixed, metric, written, text.is_whole)
    ranked = routine.stage("leaderboard", leaderboard.ranked(board, metric))
    winner = routine.let("winner", query(leaderboard.TRIED, t"SELECT * FROM {ranked} WHERE rank = 1"))
    too_few = message(t'model "{name}" has too few documents to hold any out for a blend')
    routine.refuse(ModelError, (winner.event_model.is_(None), too_few))
    routine.call(_apply, model=name, **written, **winner.but(priors=sa.func.nullif(winner.priors, "explicit")).fields)
    with routine.when(blend.is_chosen(winner)):
        version = totals.next_version(lookup.stored(routine, name, "now"))
        routine.update(MODELS, model.model_id, coefficients=coefficients, **_AS_SCORED, version=version)
    # A blend's fit has calibrated it, unless it has several labels or the sample helped to choose its vocabulary.
    with routine.when(sa.or_(~blend.is_chosen(winner), vocabulary.selects_terms(model), model.multi_label)):
        routine.call(calibration.calibrate, model=name)
    history.erase(routine, name, since=model.version)
    routine.call(history._record, model=name, verb="tune")
    routine.give(query(leaderboard.COLUMNS, t"SELECT * FROM {ranked} ORDER BY rank"))


def tune(routine: Routine) -> None:
    """Fit the blend, compare it with plain models on held-out documents, and apply the best. Gives the leaderboard."""
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT, "accuracy")
    ranked = routine.rows_of(_tune, model=name, metric=metric)
    routine.give(query(leaderboard.COLUMNS, t"SELECT * FROM {ranked} ORDER BY rank"))
