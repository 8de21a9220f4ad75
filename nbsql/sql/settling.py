"""The end of every write: bring what depends on all of the counts up to date."""

import sqlalchemy as sa

from nbsql.errors import SettingError
from nbsql.sql import counting, opening, vocabulary, weights
from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    TEXT,
    Expr,
    Record,
    Relation,
    Spelled,
    explode,
    greatest,
    listed,
    named,
    null,
    pick,
    scalar,
    sentence,
)
from nbsql.sql.routine import Routine
from nbsql.sql.tables import CALIBRATION, COUNTS, LABELS, SUMS, Table, rows_of

UNCALIBRATED = {name: null(DOUBLE) for name in CALIBRATION}

SUM_NAMES = " ".join(SUMS)


def now() -> Expr:
    return Spelled("epoch_milliseconds", BIGINT)


def next_version(model: Record) -> Expr:
    """Never less than the time, so that a model that is dropped and trained again never repeats a version."""
    return greatest(model.version + 1, now())


def keyed(table: Table, model: Record) -> Relation:
    """One model's rows, keyed as the queries of `weights` and `vocabulary` want them."""
    rows = table("stored")
    own = sa.select(rows, rows.c.model_id.label("model")).where(rows.c.model_id == model.model_id)
    return own.subquery(table.name.lstrip("_"))


def _recount(routine: Routine) -> None:
    """Rebuild a model's counts from its occurrences. Settling with a new selection completes the job."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    stored = routine.dialect.stored_occurrences(model)
    counts, sizes = (query.subquery("recounted") for query in counting.recounted(stored, model))
    routine.delete(COUNTS, model.model_id)
    routine.insert(
        COUNTS,
        sa.select(
            *pick(model, "model_id"), *pick(counts, f"term label_id {SUM_NAMES}"), *named(selected=True)
        ).order_by(counts.c.term),
    )
    labels = rows_of(LABELS, model.model_id)
    routine.merge(
        LABELS,
        sa.select(
            *pick(labels, "model_id label_id label occurrences extra_occurrences absence"),
            *(counting.added(name, (1, sizes)) for name in ("documents", "extra_documents")),
            sizes.c.label_id.is_(None).label("gone"),
        ).outerjoin_from(labels, sizes, sizes.c.label_id == labels.c.label_id),
    )
    documents = scalar(sa.select(sa.func.coalesce(sa.func.sum(labels.c.documents), 0)))
    routine.update(model.model_id, documents=sa.cast(documents, BIGINT))


def _reselect(routine: Routine, model: Record, afresh: Expr) -> None:
    counts, labels = keyed(COUNTS, model), keyed(LABELS, model)
    flagged = sa.select(counts, counts.c.selected.label("was_selected")).subquery("flagged")
    chosen = vocabulary.with_selection(flagged, labels, model).subquery("chosen")
    differs = chosen.c.selected != chosen.c.was_selected
    flipped = routine.stage("flipped", sa.select(*pick(chosen, " ".join(COUNTS.columns))).where(differs))
    routine.merge(COUNTS, sa.select(flipped))
    totals = routine.stage("totals", vocabulary.with_totals(counts, labels))
    routine.merge(
        LABELS,
        sa.select(
            *pick(model, "model_id"), *pick(totals, f"label_id label {SUM_NAMES}"), null(DOUBLE).label("absence")
        ),
    )
    size = scalar(sa.select(sa.func.coalesce(sa.func.max(totals.c.vocabulary_size), 0)))
    routine.update(model.model_id, vocabulary_size=size)
    routine.dialect.selection_changed(routine, model, flipped, afresh)


def _check_stated_priors(routine: Routine, model: Record) -> None:
    labels = rows_of(LABELS, model.model_id)
    stated = explode("stated", sa.select(model.prior_labels.label("label")), "label")
    unknown = listed(sa.select(stated.c.label).where(stated.c.label.not_in(sa.select(labels.c.label))))
    unstated = listed(sa.select(labels.c.label).where(labels.c.label.not_in(sa.select(stated.c.label))))
    all_labels = listed(sa.select(labels.c.label))
    routine.refuse(
        SettingError,
        (unknown.is_not(None), sentence("priors names unknown labels: ", unknown, "; the labels are: ", all_labels)),
        (unstated.is_not(None), sentence("priors must name every label, and lacks: ", unstated)),
    )


def _settle(routine: Routine) -> None:
    """Choose the vocabulary, sum Bernoulli's absent terms and take a new version. Defaults need only the last."""
    name = routine.parameter("model", TEXT)
    reselect = routine.parameter("reselect", BOOLEAN)
    stated_priors = routine.parameter("stated_priors", BOOLEAN, False)
    afresh = sa.or_(reselect, routine.parameter("mostly_new", BOOLEAN, False))
    model = routine.let("model", opening.model_named(name))
    needs = routine.values(
        "needs",
        priors=sa.and_(stated_priors, model.priors == "explicit"),
        selection=sa.or_(reselect, vocabulary.selects_terms(model)),
        absence=model.event_model == "bernoulli",
    )
    with routine.when(needs.priors):
        _check_stated_priors(routine, model)
    with routine.when(needs.selection):
        _reselect(routine, model, afresh)
        model = routine.let("model", opening.model_named(name))
    with routine.when(needs.absence):
        labels, absences = rows_of(LABELS, model.model_id), weights.absences(weights.one_model(model)).subquery("new")
        routine.merge(
            LABELS,
            sa.select(*pick(labels, f"model_id label_id label {SUM_NAMES}"), absences.c.absence).join_from(
                labels, absences, absences.c.label_id == labels.c.label_id
            ),
        )
    routine.update(model.model_id, version=next_version(model))
    routine.dialect.settled(routine, model, afresh)
