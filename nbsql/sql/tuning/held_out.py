"""Honest scores for training documents: each is scored, with its copies, by a model that never had them."""

from string.templatelib import Template
from typing import Any

from nbsql.sql.compiler.expressions import (
    BIGINT,
    BIGINTS,
    DOUBLE,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Spelled,
    column,
    either,
    element,
    matches,
)
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import blend, label_sets, lookup
from nbsql.sql.model.tables import DOCUMENTS, LABELS, OCCURRENCES
from nbsql.sql.model.views import LABEL_TOTALS, TERM_COUNTS
from nbsql.sql.scoring import ranking
from nbsql.sql.tuning import blend_fit, folds, leave_one_out

_OUTCOME = (
    "id text, actual text, predicted text, probability double, actual_probability double, margin double, "
    "length bigint, rank integer"
)
_MADE_UP_ID = "^[0-9a-f]{12}-[0-9]+$"
"""The ids that training gives to rows that came with none."""


def method(model: Record) -> Expr:
    return either(folds.are_needed(model), f"{folds.FOLDS}-fold", "leave-one-out")


def each_text(documents: Any) -> Template:
    """The documents with copies as one. `place` is an order for sampling, as good as random and the same everywhere.

    It goes fold by fold, so that a sample needs few of them.
    """
    return t"""
        SELECT min(document_key) AS document_key, label_id, sum(weight) AS weight, count(*) AS copies,
            row_number() OVER (ORDER BY digest % {folds.FOLDS}, digest, label_id) AS place
        FROM {documents} GROUP BY digest, label_id"""


def _copies(routine: Routine) -> None:
    """Each of these documents, with the one among them that stands for its copies, and their number and weight."""
    model_id, keys = routine.parameter("model_id", INTEGER), routine.parameter("keys", BIGINTS)
    rows = t"""
        WITH wanted AS (
            SELECT * FROM {DOCUMENTS} WHERE model_id = {model_id} AND document_key IN (SELECT unnest({keys}))
        ), texts AS (
            SELECT digest, label_id, first_key, sum(weight) AS total_weight, count(*) AS copies
            FROM {DOCUMENTS} JOIN (
                SELECT digest, label_id, min(document_key) AS first_key FROM wanted GROUP BY digest, label_id
            ) AS firsts USING (digest, label_id)
            WHERE model_id = {model_id} GROUP BY digest, label_id, first_key
        )
        SELECT document_key, document_id, label_id, first_key, total_weight AS weight, copies
        FROM wanted JOIN texts USING (digest, label_id)"""
    columns = "document_key bigint, document_id text, label_id integer, first_key bigint, weight double, copies bigint"
    routine.give(query(columns, rows))


def _held_out_scores(routine: Routine) -> None:
    """Each label's score for the documents with these keys. Of copies, only the first is given."""
    model, keys = lookup.existing(routine, routine.parameter("model", TEXT)), routine.parameter("keys", BIGINTS)
    columns, own = folds.SCORES, t"model_id = {model.model_id}"
    with routine.when(blend.is_chosen(model)):
        features = routine.rows_of(blend_fit._blend_features, model=model.model, keys=keys)
        rows = t"""
            SELECT position, label, length, score FROM (
                {blend_fit.scores(routine, features, model.coefficients)}
            ) AS scores"""
        routine.give(query(columns, rows))
    with routine.when(folds.are_needed(model)):
        routine.give(query(columns, t"SELECT * FROM {routine.rows_of(folds._by_folds, model=model.model, keys=keys)}"))
    copies = routine.rows_of(_copies, model_id=model.model_id, keys=keys)
    scores = routine.rows_of(
        leave_one_out._leave_one_out,
        **model.only(*leave_one_out.SETTINGS),
        alphas=t"ARRAY[{model.alpha}]",
        any_weighted=t"EXISTS (SELECT 1 FROM {DOCUMENTS} WHERE {own} AND weight <> 1)",
        documents=t"SELECT document_key, label_id, weight, copies FROM {copies} WHERE document_key = first_key",
        occurrences=t"SELECT * FROM {OCCURRENCES} WHERE {own}",
        labels=t"SELECT * FROM {LABEL_TOTALS} WHERE model = {model.model}",
        counts=t"SELECT * FROM {TERM_COUNTS} WHERE {own} AND model = {model.model}",
    )
    routine.give(query(columns, t"SELECT position, label, length, score FROM {scores}"))


def _held_out_part(routine: Routine) -> None:
    """The outcome of each of these documents. One that leaves no model behind has no prediction."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    keys, actual = routine.parameter("keys", BIGINTS), routine.parameter("actual", TEXTS)
    with routine.when(Spelled("cardinality", BIGINT, keys) == 0):
        routine.end()
    rows = t"""
        WITH wanted AS (
            SELECT document_id, first_key, coalesce(actual, label) AS actual
            FROM (SELECT unnest({keys}) AS document_key, unnest({actual}) AS actual) AS given
            JOIN {routine.rows_of(_copies, model_id=model.model_id, keys=keys)} USING (document_key)
            JOIN {LABELS} USING (label_id) WHERE model_id = {model.model_id}
        ), cases AS (
            SELECT first_key, actual, row_number() OVER (ORDER BY first_key, actual) AS position
            FROM wanted GROUP BY first_key, actual
        ), scores AS (
            SELECT cases.position, actual, label, length, score
            FROM {routine.rows_of(_held_out_scores, model=model.model, keys=keys):held}
            JOIN cases ON first_key = held.position
        ), {ranking.outcomes(model)}
        SELECT document_id AS id, actual, predicted, coalesce(probability, 0) AS probability,
            coalesce(actual_probability, 0) AS actual_probability, margin, length, coalesce(rank, 1) AS rank
        FROM wanted JOIN cases USING (first_key, actual) LEFT JOIN outcomes USING (position, actual)"""
    routine.give(query(_OUTCOME, rows))


def _held_out(routine: Routine) -> None:
    """The outcomes of the documents with these keys, which are said to have these labels. By default, of them all."""
    model = lookup.for_scoring(routine, routine.parameter("model", TEXT))
    keys, actual = routine.parameter("keys", BIGINTS, None), routine.parameter("actual", TEXTS, None)
    wanted = t"""
        SELECT document_key, length, actual
        FROM {DOCUMENTS} LEFT JOIN (
            SELECT unnest({keys}) AS document_key, unnest({actual}) AS actual
        ) AS given USING (document_key)
        WHERE model_id = {model.model_id} AND ({keys} IS NULL OR actual IS NOT NULL)"""
    parts = routine.dialect.in_parts(routine, _held_out_part, model, wanted, costly=folds.are_needed(model))
    routine.give(query(_OUTCOME, parts))


def with_trained_key(source: Any, model_id: Any) -> Template:
    """To rows with an id, an `actual` label and a digest, adds `trained_key`: which training document a row is.

    That takes the same id and text or, where either came with no id, the same text.
    """
    place = t"coalesce({Spelled('array_position', INTEGER, t'labels', t'source.actual')}, 1)"
    return t"""
        SELECT source.*, coalesce(named.document_key, CASE WHEN source.id IS NULL OR has_no_id
            THEN {element(t"keys", place, BIGINT)} END) AS trained_key
        FROM {source}
        LEFT JOIN {DOCUMENTS:named} ON named.model_id = {model_id} AND named.document_id = source.id
            AND named.digest = source.digest
        LEFT JOIN (
            SELECT digest, bool_or(has_no_id) AS has_no_id, array_agg(label) AS labels, array_agg(first_key) AS keys
            FROM (
                SELECT digest, label, min(document_key) AS first_key,
                    bool_or({matches(column("document_id"), _MADE_UP_ID)}) AS has_no_id
                FROM {DOCUMENTS} JOIN {LABELS} USING (model_id, label_id) WHERE model_id = {model_id}
                GROUP BY digest, label
            ) AS copies
            GROUP BY digest
        ) AS texts ON texts.digest = source.digest"""


def held_out(routine: Routine) -> None:
    """What the model would say of each training document, had it not been trained on it or its copies."""
    outcomes = routine.rows_of(_held_out, model=routine.parameter("model", TEXT))
    rows = t"""
        SELECT id, actual AS label, predicted, probability, actual_probability AS label_probability
        FROM {outcomes} ORDER BY {Spelled("in_byte_order", TEXT, t"id")}, rank, probability DESC"""
    routine.give(query("id text, label text, predicted text, probability double, label_probability double", rows))


def suspects(outcomes: Any, top: Expr) -> Template:
    """Ranked by the held-out log odds against their own label, over the square root of their length, since the noise
    in a sum of term weights grows that way. A label's only document has no such odds, and comes last."""
    return t"""
        SELECT * FROM (
            SELECT id, actual AS label, predicted AS suggested, probability, suspicion,
                row_number() OVER (ORDER BY floor(suspicion * 1e9 + 0.5) DESC NULLS LAST, id) AS place
            FROM (SELECT *, margin / sqrt(CAST(greatest(length, 1) AS {DOUBLE})) AS suspicion
                FROM {outcomes}) AS outcomes
            WHERE rank = 1 AND NOT {label_sets.IS_RIGHT}
        ) AS ranked WHERE place <= {top}"""


def audit(routine: Routine) -> None:
    """The training documents most likely to be mislabelled, each with the label that the others suggest."""
    name, top = routine.parameter("model", TEXT), routine.parameter("top", INTEGER, 50)
    ranking.check_options(routine, top)
    rows = t"""
        SELECT id, label, suggested, probability, suspicion FROM (
            {suspects(routine.rows_of(_held_out, model=name), top)}
        ) AS suspects ORDER BY place"""
    routine.give(query("id text, label text, suggested text, probability double, suspicion double", rows))
