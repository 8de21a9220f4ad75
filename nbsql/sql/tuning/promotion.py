"""Putting a candidate in a live model's place, if it does no worse on the same documents."""

import sqlalchemy as sa

from nbsql.errors import ModelError, SettingError, SourceError
from nbsql.sql.compiler.expressions import DOUBLE, TEXT, Expr, Record, either, exists, message, null
from nbsql.sql.compiler.templates import Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import label_sets, lookup, tokeniser
from nbsql.sql.model.tables import COSTS, DOCUMENTS, MODELS, SOURCE
from nbsql.sql.training import history, lifecycle
from nbsql.sql.tuning import outcomes

_COMPARISON = (
    "documents bigint, trained bigint, candidate_accuracy double, live_accuracy double, difference double, "
    "margin double, lost_labels text[]"
)
_Z_95 = 1.96
_ROUNDING = 1e-12


def _stage_own_documents(routine: Routine, candidate: Record, live: Record) -> None:
    """Every text that either model has, as its terms. Where they disagree on a label the live model's stands, or a
    candidate that was trained on wrong labels would be judged by them."""
    both = t"{DOCUMENTS} WHERE model_id IN ({candidate.model_id}, {live.model_id})"
    other_terms = sa.or_(*(candidate.fields[name] != live.fields[name] for name in tokeniser.TEXT_SETTINGS))
    unshared = exists(t"SELECT 1 FROM {both} GROUP BY digest HAVING min(model_id) = max(model_id)")
    needs_texts = "the models make different terms of a text, so neither can score the other's documents: give a source"
    routine.refuse(SettingError, (other_terms & unshared, needs_texts))

    def exported(model: Record) -> Staged:
        return routine.rows_of(lifecycle._export, model=model.model, first_key=0, last_key=model.last_document_key)

    own = routine.stage("own", t"SELECT * FROM {exported(live)}")
    rows = t"""
        SELECT row_number() OVER () AS position, *, {null(TEXT)} AS text FROM (
            SELECT * FROM {own} UNION ALL SELECT * FROM {exported(candidate)}
            WHERE NOT EXISTS (SELECT 1 FROM {own} WHERE own.digest = export.digest)
        ) AS documents"""
    routine.stage(SOURCE.name, rows)


def _compare(routine: Routine, candidate: Record, live: Record) -> Record:
    """A paired comparison, in which the copies of a text count once. A mistake costs 1, unless costs are stated."""
    old, new = (
        routine.stage(name, t"SELECT * FROM {routine.rows_of(outcomes._outcomes, model=model.model, by_text=True)}")
        for name, model in (("of_live", live), ("of_candidate", candidate))
    )
    costs = [t"unnest(coalesce({live.fields[name]}, {candidate.fields[name]})) AS {name!s}" for name in COSTS]
    rows = t"""
        WITH sides AS (
            SELECT position, side, actual, trained, CASE WHEN {label_sets.IS_RIGHT} THEN 1 ELSE 0 END AS is_right,
                CASE WHEN {label_sets.IS_RIGHT} THEN 0 ELSE coalesce(cost_values, 1) END AS cost
            FROM (SELECT *, 1 AS side FROM {new} UNION ALL SELECT *, -1 FROM {old}) AS outcomes
            LEFT JOIN (SELECT {costs}) AS costs ON cost_truths = actual AND cost_answers = predicted
        ), pairs AS (
            SELECT {label_sets.first(t"min(actual)")} AS label, bool_or(trained) AS trained,
                -2 * avg(side * cost) AS gain, avg((1 + side) * is_right) AS new_right,
                avg((1 - side) * is_right) AS old_right
            FROM sides JOIN {SOURCE} USING (position) GROUP BY digest, source.label
        )
        SELECT count(*) AS documents, count(*) FILTER (WHERE trained) AS trained,
            CAST(avg(new_right) AS {DOUBLE}) AS candidate_accuracy, CAST(avg(old_right) AS {DOUBLE}) AS live_accuracy,
            avg(gain) + 0 AS difference, {_Z_95} * stddev_samp(gain) / sqrt(count(*)) AS margin,
            ARRAY(SELECT label FROM pairs GROUP BY label HAVING sum(gain) < -{_ROUNDING}
                ORDER BY sum(gain), label) AS lost_labels
        FROM pairs"""
    return routine.let("compared", query(_COMPARISON, rows))


def _are_same(candidate: Record, live: Record) -> Expr:
    """Whether one is a copy of the other, with no change to either since."""
    both = t"model_id IN ({candidate.model_id}, {live.model_id})"
    settings = t"SELECT 1 FROM {MODELS} WHERE {both} GROUP BY {', '.join(lifecycle.COPIED)!s} HAVING count(*) = 1"
    documents = t"SELECT 1 FROM {DOCUMENTS} WHERE {both} GROUP BY document_id, label_id, weight, digest"
    return ~exists(t"{settings}\nUNION ALL {documents} HAVING count(*) = 1")


def promote(routine: Routine) -> None:
    """Replace a live model with a candidate that is no worse, on a query of (id, label, text) or on their documents."""
    names = routine.parameters("candidate text, live text")
    source = routine.parameter("query", TEXT, None)
    tolerance = sa.func.coalesce(routine.parameter("tolerance", DOUBLE, 0.0), 0)
    previous = sa.func.coalesce(routine.parameter("previous", TEXT, None), names.live.concat("_previous"))
    dry_run = routine.parameters("dry_run boolean", False).dry_run
    all_names = t"SELECT DISTINCT name FROM UNNEST(ARRAY[{names.candidate}, {names.live}, {previous}]) AS names (name)"
    routine.refuse(
        SettingError,
        (~tolerance.between(0, 1e9), message(t"tolerance must be 0 or more, not {tolerance}")),
        (
            ~exists(t"SELECT 1 FROM ({all_names}) AS names HAVING count(name) = 3"),
            "the candidate, the live model and the previous one need three different names. To go back, use copy",
        ),
    )
    # In order of name, as copy takes them. Neither model can then change between the comparison and the swap.
    with routine.each("each", query("name text", t"{all_names} ORDER BY name")) as each:
        routine.lock(each.name)
    lookup.for_scoring(routine, names.candidate)
    candidate, live = lookup.stored(routine, names.candidate, "candidate"), lookup.stored(routine, names.live, "live")
    routine.refuse(
        ModelError,
        (live.follows.is_not(None), message(t'model "{names.live}" follows a table: unfollow it first')),
        (live.features != candidate.features, "the models have different features: evaluate each, and then use copy"),
    )
    routine.dialect.stage_query(routine, names.candidate, source, "id,label,text")
    has_rival = sa.func.coalesce(live.documents, 0) > 0
    with routine.when(has_rival):
        with routine.when(source.is_(None)):
            _stage_own_documents(routine, candidate, live)
        compared = _compare(routine, candidate, live)
        routine.refuse(
            SourceError,
            (compared.documents == 0, "there is no labelled document to compare the models on"),
            (
                compared.candidate_accuracy + compared.live_accuracy == 0,
                "neither model labels any of the documents rightly: see that they have the models' labels",
            ),
        )
    with routine.otherwise():
        routine.values("compared", **{name: null(kind) for name, kind in query(_COMPARISON, t"").columns.items()})
    passes = sa.func.coalesce(compared.difference + tolerance, 0) >= -_ROUNDING
    # A job that is run again must not overwrite the model to go back to.
    swaps = passes & dry_run.is_not(True) & ~(has_rival & _are_same(candidate, live))
    decided = routine.values("decided", swaps=swaps)
    with routine.when(decided.swaps):
        with routine.when(has_rival):
            routine.call(lifecycle.copy, model=names.live, target=previous, replace=True)
        routine.call(lifecycle.copy, model=names.candidate, target=names.live, replace=True)
        history.erase(routine, names.live, since=sa.func.coalesce(live.version, 0))
        routine.call(history._record, model=names.live, verb="promote")
    routine.give_values(promoted=passes, **compared.fields, kept_as=either(decided.swaps & has_rival, previous))
