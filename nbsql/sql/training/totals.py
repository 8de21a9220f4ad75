"""The end of every write: bring what depends on all of the counts up to date."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.errors import SettingError
from nbsql.sql.compiler.expressions import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    TEXT,
    Expr,
    Record,
    Spelled,
    greatest,
    listed,
    message,
)
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, lookup, vocabulary, weights
from nbsql.sql.model.counts import SUMS
from nbsql.sql.model.tables import COUNTS, HISTOGRAMS, LABELS, MODELS
from nbsql.sql.training import costs, histograms

COUNT_COLUMNS, LABEL_COLUMNS = (", ".join(table.columns) for table in (COUNTS, LABELS))


def now() -> Expr:
    return Spelled("epoch_milliseconds", BIGINT)


def next_version(model: Record) -> Expr:
    """Never less than the time, so that a model that is dropped and trained again never repeats a version."""
    return greatest(model.version + 1, now())


def _recounted(routine: Routine) -> None:
    """A model's counts, from its occurrences alone."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    stored = counts.stored_documents(model.model_id), counts.stored_occurrences(model.model_id)
    routine.give(query(counts.TERM_COUNT_COLUMNS, counts.term_counts(*stored, model, sa.true())))


def recounted_labels(model: Record) -> Template:
    """Each label's documents and extra_documents, from the documents alone."""
    return t"""
        SELECT model_id, label_id, {counts.document_sums(sa.true())}
        FROM {counts.stored_documents(model.model_id)} GROUP BY model_id, label_id"""


def _recount(routine: Routine) -> None:
    """Rebuild a model's counts from its occurrences. Choosing the vocabulary again completes the job."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    routine.delete(COUNTS, model.model_id)
    rows = t"""
        SELECT model_id, term, label_id, {SUMS}, true AS selected
        FROM {routine.rows_of(_recounted, model=model.model)} ORDER BY {Spelled("in_byte_order", TEXT, t"term")}"""
    routine.insert(COUNTS, query(COUNT_COLUMNS, rows))
    rows = t"""
        SELECT model_id, label_id, label, coalesce(sizes.documents, 0) AS documents, occurrences, sizes.extra_documents,
            extra_occurrences, absence, sizes.documents IS NULL AS gone
        FROM {LABELS} LEFT JOIN (
            {recounted_labels(model)}
        ) AS sizes USING (model_id, label_id)
        WHERE model_id = {model.model_id}"""
    routine.merge(LABELS, model.model_id, query(f"{LABEL_COLUMNS}, gone", rows))
    size = t"SELECT {counts.total(t'documents')} AS documents FROM {LABELS} WHERE model_id = {model.model_id}"
    routine.update(MODELS, model.model_id, **routine.let("size", query("documents bigint", size)).fields)


def _stored(model: Record, counts_step: str, labels_step: str) -> Template:
    return t"""
        {counts_step!s} AS{Spelled("not_materialized", TEXT)} (SELECT * FROM {COUNTS}
        WHERE model_id = {model.model_id}),
        {labels_step!s} AS (SELECT * FROM {LABELS} WHERE model_id = {model.model_id})"""


def _reselect(routine: Routine) -> None:
    """Choose the vocabulary again, and sum each label's counts over it."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    rows = t"""
        WITH {_stored(model, "all_counts", "label_sizes")}
        SELECT * FROM (
            {vocabulary.selected_counts(model, also=t", selected AS was_selected")}
        ) AS chosen WHERE selected <> was_selected"""
    routine.merge(COUNTS, model.model_id, query(COUNT_COLUMNS, rows))
    if histograms.are_kept(routine):
        routine.delete(HISTOGRAMS, model.model_id)
    # With no stage, since this runs in the commits to a followed table, where a temporary table is not allowed.
    rows = t"""
        WITH {_stored(model, "counts", "label_sizes")}
        SELECT *, CAST(NULL AS {DOUBLE}) AS absence FROM (
            {vocabulary.LABELS_OVER_VOCABULARY}
        ) AS totals"""
    routine.merge(LABELS, model.model_id, query(LABEL_COLUMNS, rows))
    terms = t"SELECT DISTINCT term FROM {COUNTS} WHERE model_id = {model.model_id} AND selected"
    size = query("vocabulary_size bigint", t"SELECT count(*) AS vocabulary_size FROM ({terms}) AS terms")
    routine.update(MODELS, model.model_id, **routine.let("size", size).fields)


def _sum_absences(routine: Routine) -> None:
    """Store what each label's score gets from a Bernoulli model's absent terms."""
    model = lookup.stored(routine, routine.parameter("model", TEXT))
    if histograms.are_kept(routine):
        histograms.store_absences(routine, model)
        return
    rows = t"""
        WITH counts AS (SELECT * FROM {COUNTS} WHERE model_id = {model.model_id}),
        labels AS (SELECT *, {model.vocabulary_size} AS V FROM {LABELS} WHERE model_id = {model.model_id})
        SELECT model_id, label_id, label, {SUMS}, absences.absence
        FROM labels JOIN (
            {weights.absences(model)}
        ) AS absences USING (model_id, label_id)"""
    routine.merge(LABELS, model.model_id, query(LABEL_COLUMNS, rows))


def _check_stated_priors(routine: Routine, model: Record, labels: Template) -> None:
    stated = t"SELECT label FROM UNNEST({model.prior_labels}) AS stated (label)"
    lists = routine.values(
        "labels",
        unknown=listed(t"{stated} EXCEPT {labels}"),
        unstated=listed(t"{labels} EXCEPT {stated}"),
        known=listed(labels),
    )
    routine.refuse(
        SettingError,
        (
            lists.unknown.is_not(None),
            message(t"priors names unknown labels: {lists.unknown}; the labels are: {lists.known}"),
        ),
        (lists.unstated.is_not(None), message(t"priors must name every label, and lacks: {lists.unstated}")),
    )


def depends_on_all_counts(model: Record) -> Expr:
    return vocabulary.selects_terms(model) | (model.event_model == "bernoulli")


def _finish_write(routine: Routine) -> None:
    """Choose the vocabulary, sum Bernoulli's absent terms and take a new version."""
    name = routine.parameter("model", TEXT)
    reselect = routine.parameter("reselect", BOOLEAN)
    given = routine.parameters("stated_priors boolean, stated_costs boolean", False)
    model = lookup.stored(routine, name)
    labels = t"SELECT label FROM {LABELS} WHERE model_id = {model.model_id}"
    with routine.when(sa.and_(given.stated_priors, model.priors == "explicit")):
        _check_stated_priors(routine, model, labels)
    with routine.when(sa.and_(given.stated_costs, model.costs != "none")):
        costs.check_labels(routine, model, labels)
    with routine.when(sa.or_(reselect, vocabulary.selects_terms(model))):
        routine.call(_reselect, model=name)
    with routine.when(model.event_model == "bernoulli"):
        routine.call(_sum_absences, model=name)
    routine.update(MODELS, model.model_id, version=next_version(model))
