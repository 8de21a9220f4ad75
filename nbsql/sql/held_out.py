"""Honest scores for the training documents, with no held-out set and no refit."""

from collections.abc import Callable

import sqlalchemy as sa

from nbsql.sql import counting, leave_one_out, opening, scoring, vocabulary, weights
from nbsql.sql.elements import (
    BIGINT,
    DOUBLE,
    INTEGER,
    INTEGERS,
    TEXT,
    Expr,
    Record,
    Relation,
    Select,
    all_but,
    double,
    either,
    explode,
    greatest,
    named,
    pick,
)
from nbsql.sql.routine import Routine
from nbsql.sql.tables import COUNTS, DOCUMENTS, LABELS, SUMS, by_term, rows_of

FOLDS = 10


def method(model: Record) -> Expr:
    return either(vocabulary.selects_terms(model), f"{FOLDS}-fold", "leave-one-out")


def each_text(documents: Relation) -> Select:
    """Exact duplicates as one, so that none is scored by its own copy.

    `place` follows the digests, an order for sampling that is as good as random and the same on every engine.
    """
    place = sa.func.row_number().over(order_by=[documents.c.digest, documents.c.label_id])
    return sa.select(
        sa.func.min(documents.c.document_key).label("document_key"),
        documents.c.label_id,
        sa.func.sum(documents.c.weight).label("weight"),
        documents.c.digest,
        sa.func.count().label("copies"),
        place.label("place"),
    ).group_by(documents.c.label_id, documents.c.digest)


def occurrences_of(documents: Relation, occurrences: Relation) -> Relation:
    wanted = occurrences.c.document_key.in_(sa.select(documents.c.document_key))
    return sa.select(occurrences).where(wanted).subquery("their_occurrences")


def _by_leaving_out(model: Record, documents: Relation, occurrences: Relation, weighted: Expr) -> Select:
    found, counted = occurrences_of(documents, occurrences), weights.one_model(model)
    left_out = leave_one_out.LeftOut(documents, found, counted, weighted, [model.alpha], [sa.literal(1)])
    return leave_one_out.scores(left_out, model)


def _by_folds(model: Record, documents: Relation, occurrences: Relation) -> Select:
    """Each fold is a model: the whole less the fold's counts, with a vocabulary chosen from what is left.

    A document's digest picks its fold, which keeps duplicates together.
    """

    def fold_of(rows: Relation) -> sa.Label[int]:
        return sa.cast(rows.c.digest % FOLDS, INTEGER).label("model")

    everything, found = rows_of(DOCUMENTS, model.model_id), by_term(occurrences)
    folded = counting.signed(everything).add_columns(fold_of(everything)).cte("folded")
    folds = explode("folds", sa.select(sa.literal(list(range(FOLDS)), INTEGERS).label("model")), "model")

    def without(whole: Relation, part: Select, key: str, kept: str, name: str) -> Relation:
        held = part.subquery("held")
        same = sa.and_(held.c.model == folds.c.model, *(held.c[c] == whole.c[c] for c in key.split()))
        sums = [counting.added(column, (1, whole), (-1, held)) for column in SUMS if column in held.c]
        return (
            sa.select(folds.c.model, *pick(whole, f"{key} {kept}"), *sums)
            .join_from(whole, folds, sa.true())
            .outerjoin(held, same)
            .where(whole.c.documents > sa.func.coalesce(held.c.documents, 0))
            .cte(name)
        )

    held_counts = counting.term_counts(folded, occurrences, model, sa.true(), by="model")
    by_label = [folded.c.model, folded.c.label_id]
    held_sizes = sa.select(*by_label, *counting.document_sums(folded, sa.true())).group_by(*by_label)
    labels = rows_of(LABELS, model.model_id)
    *_, counted = vocabulary.derived(
        without(rows_of(COUNTS, model.model_id), held_counts, "term label_id", "", "fold_counts"),
        without(labels, held_sizes, "label_id", "label", "fold_labels"),
        model,
    )
    scored = (
        sa.select(*named(position=documents.c.document_key, actual=labels.c.label), fold_of(documents))
        .join_from(documents, labels, labels.c.label_id == documents.c.label_id)
        .cte("scored_documents")
    )
    terms = sa.select(*pick(scored, "position model"), *pick(found, "term count")).join_from(
        found, scored, scored.c.position == found.c.document_key
    )
    return scoring.scores(scored, terms.subquery("terms"), counted, model)


def with_scores(routine: Routine, model: Record, documents: Relation, use: Callable[[Relation], object]) -> None:
    """Add the steps of `use` for each method. A selected vocabulary would leak, so it takes folds."""
    columns = "position actual label score known_terms length"
    stored = routine.dialect.stored_occurrences(model)
    with routine.when(vocabulary.selects_terms(model)):
        use(sa.select(*pick(_by_folds(model, documents, stored).subquery("by_folds"), columns)).subquery("scored"))
    with routine.otherwise():
        weighted = counting.any_weighted(routine, rows_of(DOCUMENTS, model.model_id))
        left = _by_leaving_out(model, documents, stored, weighted).subquery("left")
        use(sa.select(*pick(left, columns)).subquery("scored"))


def _outcomes(documents: Relation, labels: Relation, scored: Relation, model: Record) -> Select:
    outcomes = scoring.outcomes(scored, model).subquery("outcomes")
    return (
        sa.select(
            *named(id=documents.c.document_id, actual=labels.c.label),
            outcomes.c.predicted,
            *(sa.func.coalesce(outcomes.c[name], 0).label(name) for name in ("probability", "actual_probability")),
            *pick(outcomes, "margin length"),
        )
        .join_from(documents, labels, labels.c.label_id == documents.c.label_id)
        .outerjoin(outcomes, outcomes.c.position == documents.c.document_key)
    )


def _held_out_range(routine: Routine) -> None:
    """The outcome of each training document in a range of keys. One that leaves no model behind has no prediction."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    first, last = routine.parameter("first_key", BIGINT), routine.parameter("last_key", BIGINT)
    documents, labels = rows_of(DOCUMENTS, model.model_id), rows_of(LABELS, model.model_id)
    left_out = (
        sa.select(documents, *named(copies=1)).where(documents.c.document_key.between(first, last)).cte("left_out")
    )
    with_scores(routine, model, left_out, lambda scored: routine.give(_outcomes(left_out, labels, scored, model)))


def _held_out(routine: Routine) -> None:
    """Each training document's outcome."""
    model = opening.for_scoring(routine, routine.parameter("model", TEXT))
    routine.give(routine.dialect.in_parts(routine, _held_out_range, model, costly=vocabulary.selects_terms(model)))


def held_out(routine: Routine) -> None:
    """What the model would say of each training document, had it not been trained on it."""
    outcomes = routine.rows_of(_held_out, model=routine.parameter("model", TEXT))
    routine.give(
        sa.select(
            outcomes.c.id,
            outcomes.c.actual.label("label"),
            *pick(outcomes, "predicted probability"),
            outcomes.c.actual_probability.label("label_probability"),
        ).order_by(outcomes.c.id)
    )


def suspects(outcomes: Relation, top: Expr) -> Relation:
    """Ranked by the held-out log odds against their own label, over the square root of their length, since the noise
    in a sum of term weights grows that way. A label's only document has no such odds, and comes last."""
    suspicion = outcomes.c.margin / sa.func.sqrt(double(greatest(outcomes.c.length, 1)), type_=DOUBLE)
    order = [sa.func.floor(suspicion * 1e9 + 0.5).desc().nulls_last(), outcomes.c.id]
    ranked = (
        sa.select(
            outcomes.c.id,
            *named(label=outcomes.c.actual, suggested=outcomes.c.predicted),
            outcomes.c.probability,
            suspicion.label("suspicion"),
            sa.func.row_number(type_=BIGINT).over(order_by=order).label("place"),
        )
        .where(outcomes.c.predicted != outcomes.c.actual)
        .subquery("ranked")
    )
    return sa.select(ranked).where(ranked.c.place <= top).subquery("suspects")


def audit(routine: Routine) -> None:
    """The training documents most likely to be mislabelled, each with the label that the others suggest."""
    name, top = routine.parameter("model", TEXT), routine.parameter("top", INTEGER, 50)
    scoring.check_options(routine, top)
    found = suspects(routine.rows_of(_held_out, model=name), top)
    routine.give(sa.select(*all_but(found, "place")).order_by(found.c.place))
