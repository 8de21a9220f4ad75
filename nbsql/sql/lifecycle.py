"""Whole models: copying, dropping, checking and exporting them."""

import sqlalchemy as sa

from nbsql.errors import ModelError
from nbsql.sql import configuring, counting, opening, settling, vocabulary
from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Relation,
    Select,
    all_but,
    double,
    greatest,
    least,
    named,
    pick,
    sentence,
    total,
)
from nbsql.sql.routine import Routine, outer
from nbsql.sql.tables import CALIBRATION, COUNTS, DOCUMENTS, LABELS, MODELS, SUMS, by_term, rows_of


def _clear(routine: Routine, model: Record) -> None:
    for table in routine.dialect.contents:
        routine.delete(table, model.model_id)


def drop(routine: Routine) -> None:
    """Remove a model with all that it was trained on. Gives the number of its documents."""
    name = routine.parameter("model", TEXT)
    routine.dialect.dropping(routine, name)
    routine.lock(name)
    model = opening.existing(routine, name)
    _clear(routine, model)
    routine.delete(MODELS, model.model_id)
    routine.give(sa.select(*pick(model, "documents")))


def _vacate(routine: Routine) -> None:
    """Leave an empty model under the name, with the default settings, for copy or import to fill."""
    name = routine.parameter("model", TEXT)
    replace = routine.parameter("replace", BOOLEAN)
    routine.lock(name)
    old = routine.let("old", opening.model_named(name))
    with routine.when(old.model_id.is_not(None)):
        routine.refuse(
            ModelError,
            (
                replace.is_not(True),
                sentence('model "', name, '" exists; to overwrite it, ask to replace it (--replace, or replace)'),
            ),
            (old.follows.is_not(None), sentence('model "', name, '" follows a table: unfollow it first')),
        )
        _clear(routine, old)
        routine.delete(MODELS, old.model_id)
    routine.call(configuring._prepare, model=name, may_create=True)
    new = routine.let("new", opening.model_named(name))
    routine.update(new.model_id, version=greatest(sa.func.coalesce(old.version, 0), new.version))
    routine.give(opening.model_named(name))


def copy(routine: Routine) -> None:
    """Freeze a model under another name. With replace, it takes the place of a live one atomically."""
    name, target_name = routine.parameter("model", TEXT), routine.parameter("target", TEXT)
    replace = routine.parameter("replace", BOOLEAN, False)
    routine.refuse(ModelError, (name == target_name, "a model cannot be copied onto itself"))
    # In order of name, so that a promotion and a rollback at the same moment do not deadlock.
    routine.lock(least(name, target_name))
    routine.lock(greatest(name, target_name))
    model = opening.for_scoring(routine, name)
    target = routine.call(_vacate, model=target_name, replace=replace)
    for table in routine.dialect.contents:
        rows = rows_of(table, model.model_id)
        routine.insert(table, sa.select(*pick(target, "model_id"), *all_but(rows, "model_id")))
    copied = {n: value for n, value in model.fields.items() if n not in ("model_id", "model", "version", "follows")}
    routine.update(target.model_id, **copied)
    routine.call(settling._settle, model=target_name, reselect=False)
    routine.give(sa.select(*pick(model, "documents")))


def _mismatches(name: str, stored: Relation, expected: Relation, key: str, exact: str, close: str = "") -> Select:
    def value(rows: Relation, column: str) -> Expr:
        return sa.func.coalesce(double(rows.c[column]), 0)

    wrong = [stored.c[c].is_distinct_from(expected.c[c]) for c in exact.split()] + [
        sa.func.abs(value(stored, c) - value(expected, c)) > 1e-9 * greatest(sa.func.abs(value(expected, c)), 1)
        for c in close.split()
    ]
    both = stored.join(expected, sa.and_(*(stored.c[c] == expected.c[c] for c in key.split())), full=True)
    return sa.select(*named(part=name, mismatches=sa.func.count(type_=BIGINT))).select_from(both).where(sa.or_(*wrong))


def _verify(routine: Routine) -> None:
    """How many rows of each derived part disagree with the occurrences, all read in one statement."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    occurrences = routine.dialect.stored_occurrences(model)
    counts, sizes = counting.recounted(occurrences, model)
    labels, size = rows_of(LABELS, model.model_id), sizes.subquery("sizes")
    with_names = sa.select(size, labels.c.label).outerjoin_from(size, labels, labels.c.label_id == size.c.label_id)
    selected, totals, counted = vocabulary.derived(counts.cte("recounted"), with_names.cte("labelled"), model)
    documents = rows_of(DOCUMENTS, model.model_id)
    expected = sa.select(
        *named(
            model_id=model.model_id,
            documents=total(totals.c.documents),
            vocabulary_size=sa.func.coalesce(sa.func.max(totals.c.vocabulary_size), 0),
        )
    )
    plain, extra = (" ".join(n for n in SUMS if n.startswith("extra") == is_extra) for is_extra in (False, True))
    with_terms = sa.select(documents).where(documents.c.length != 0).subquery("with_terms")
    routine.give(
        sa.union_all(
            _mismatches(
                "counts", rows_of(COUNTS, model.model_id), selected, "term label_id", f"{plain} selected", extra
            ),
            _mismatches("labels", labels, totals, "label_id", plain, extra),
            _mismatches("absences", labels, counted.labels.subquery("expected"), "label_id", "", "absence"),
            _mismatches(
                "lengths", with_terms, counting.lengths(occurrences).subquery("lengths"), "document_key", "length"
            ),
            _mismatches(
                "sizes",
                rows_of(MODELS, model.model_id),
                expected.subquery("expected"),
                "model_id",
                "documents vocabulary_size",
            ),
            *(
                _mismatches(part, stored, derived, key, "", columns)
                for part, stored, derived, key, columns in routine.dialect.own_derived(model)
            ),
        )
    )


def _repair(routine: Routine) -> None:
    """Rebuild all that is derived from a model's occurrences."""
    name = routine.parameter("model", TEXT)
    routine.lock(name)
    model = opening.existing(routine, name)
    documents = rows_of(DOCUMENTS, model.model_id)
    lengths = counting.lengths(routine.dialect.stored_occurrences(model)).subquery("lengths")
    routine.delete(
        routine.dialect.occurrence_table,
        model.model_id,
        lambda found: ~sa.exists().where(documents.c.document_key == outer(found.c.document_key)),
    )
    length = sa.func.coalesce(lengths.c.length, 0)
    routine.merge(
        DOCUMENTS,
        sa.select(*all_but(documents, "length"), length.label("length"))
        .outerjoin_from(documents, lengths, lengths.c.document_key == documents.c.document_key)
        .where(documents.c.length != length),
    )
    routine.call(settling._recount, model=name)
    routine.call(settling._settle, model=name, reselect=True)


def _export_ranges(routine: Routine) -> None:
    """Ranges of document keys that each hold about two million occurrences."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    routine.give(counting.key_ranges(model, rows_a_document=10, most_rows=2 * 10**6))


def _export(routine: Routine) -> None:
    """The documents in a range of keys, each with its terms."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    first, last = routine.parameter("first_key", BIGINT), routine.parameter("last_key", BIGINT)
    documents, labels = (rows_of(table, model.model_id) for table in (DOCUMENTS, LABELS))
    found = by_term(routine.dialect.stored_occurrences(model))
    packed = (
        sa.select(
            found.c.document_key,
            # Both aggregates see the rows in the same order, whichever that is.
            sa.type_coerce(sa.func.array_agg(found.c.term), TEXTS).label("terms"),
            sa.type_coerce(sa.func.array_agg(found.c["count"]), INTEGERS).label("counts"),
        )
        .where(found.c.document_key.between(first, last))
        .group_by(found.c.document_key)
        .subquery("packed")
    )
    routine.give(
        sa.select(documents.c.document_id.label("id"), labels.c.label, documents.c.weight, documents.c.digest)
        .add_columns(packed.c.terms, packed.c.counts)
        .join_from(documents, labels, labels.c.label_id == documents.c.label_id)
        .outerjoin(packed, packed.c.document_key == documents.c.document_key)
        .where(documents.c.document_key.between(first, last))
        .order_by(documents.c.document_key)
    )


RESTORED = (
    "prior_labels",
    "prior_values",
    "priors",
    "stop_words",
    *CALIBRATION,
    "tokenizer_version",
)
"""What an import sets as it was stored, since no setting spells it."""


def _restore(routine: Routine) -> None:
    """The last step of an import."""
    name = routine.parameter("model", TEXT)
    values = {column: routine.parameter(column, MODELS.columns[column]) for column in RESTORED}
    routine.update(opening.existing(routine, name).model_id, **values)
