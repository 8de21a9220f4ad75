"""Whole models: copying, dropping and exporting them."""

import sqlalchemy as sa

from nbsql.errors import ModelError
from nbsql.sql.compiler.expressions import BOOLEAN, DOUBLE, TEXT, Record, greatest, message
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, lookup
from nbsql.sql.model.tables import CALIBRATION, COSTS, DOCUMENTS, LABELS, MODELS, TAGGING
from nbsql.sql.training import configuration, history, totals

_ROWS_A_RANGE = 2 * 10**6
COPIED = [field for field in MODELS.columns if field not in ("model_id", "model", "version", "follows")]


def _remove(routine: Routine, model: Record) -> None:
    for table in (*routine.dialect.contents, MODELS):
        routine.delete(table, model.model_id)


def drop(routine: Routine) -> None:
    """Remove a model with all that it was trained on. Gives the number of its documents."""
    name = routine.parameter("model", TEXT)
    routine.dialect.before_dropping(routine, name)
    routine.lock(name)
    model = lookup.existing(routine, name)
    _remove(routine, model)
    history.erase(routine, name)
    routine.give_values(documents=model.documents)


def _empty(routine: Routine) -> None:
    """Remove all of a model's documents."""
    model = lookup.stored(routine, routine.parameter("model", TEXT))
    for table in routine.dialect.contents:
        routine.delete(table, model.model_id)
    routine.update(MODELS, model.model_id, documents=0, vocabulary_size=0, version=totals.next_version(model))
    routine.call(history._record, model=model.model, verb="follow", removed=model.documents)


def _vacate(routine: Routine) -> None:
    """Leave an empty model under the name, with the default settings, for copy or import to fill."""
    name, replace = routine.parameter("model", TEXT), routine.parameter("replace", BOOLEAN)
    routine.lock(name)
    old = lookup.stored(routine, name, "old")
    with routine.when(old.model_id.is_not(None)):
        routine.refuse(
            ModelError,
            (
                replace.is_not(True),
                message(t'model "{name}" exists; to overwrite it, ask to replace it (--replace, or replace)'),
            ),
            (old.follows.is_not(None), message(t'model "{name}" follows a table: unfollow it first')),
        )
        _remove(routine, old)
    routine.call(configuration._prepare, model=name, may_create=True)
    new = lookup.stored(routine, name, "new")
    routine.update(MODELS, new.model_id, version=greatest(sa.func.coalesce(old.version, 0), new.version))
    routine.give_values(model_id=new.model_id)


def copy(routine: Routine) -> None:
    """Freeze a model under another name. With replace, it takes the place of a live one atomically."""
    name, target_name = routine.parameter("model", TEXT), routine.parameter("target", TEXT)
    replace = routine.parameter("replace", BOOLEAN, False)
    routine.refuse(ModelError, (name == target_name, "a model cannot be copied onto itself"))
    # In order of name, so that a promotion and a rollback at the same moment do not deadlock.
    routine.lock(sa.func.least(name, target_name))
    routine.lock(greatest(name, target_name))
    lookup.for_scoring(routine, name)
    model = lookup.stored(routine, name)
    target = routine.call(_vacate, model=target_name, replace=replace)
    for table in routine.dialect.contents:
        others = ", ".join([*table.columns][1:])
        rows = t"SELECT {target.model_id} AS model_id, {others!s}\nFROM {table} WHERE model_id = {model.model_id}"
        routine.insert(table, query(table.columns, rows))
    routine.update(MODELS, target.model_id, **model.only(*COPIED))
    routine.call(totals._finish_write, model=target_name, reselect=False)
    routine.call(history._record, model=target_name, verb="copy")
    routine.give_values(documents=model.documents)


def _export_ranges(routine: Routine) -> None:
    """Ranges of document keys that each hold about two million occurrences."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    rows = t"""
        SELECT min(document_key) AS first_key, max(document_key) AS last_key
        FROM (
            SELECT document_key, sum(length + 10) OVER (ORDER BY document_key) AS rows_so_far
            FROM {DOCUMENTS} WHERE model_id = {model.model_id}
        ) AS sized
        GROUP BY floor(CAST(rows_so_far AS {DOUBLE}) / {_ROWS_A_RANGE}) ORDER BY first_key"""
    routine.give(query("first_key bigint, last_key bigint", rows))


def _export(routine: Routine) -> None:
    """The documents in a range of keys, each with its terms."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    keys = routine.parameters("first_key bigint, last_key bigint")
    in_range = t"document_key BETWEEN {keys.first_key} AND {keys.last_key}"
    rows = t"""
        SELECT document_id AS id, label, weight, digest, terms, counts
        FROM {DOCUMENTS} JOIN {LABELS} USING (model_id, label_id) LEFT JOIN (
            -- Both aggregates see the rows in the same order, whichever that is.
            SELECT document_key, array_agg(term) AS terms, array_agg(count) AS counts
            FROM (
                SELECT document_key, {counts.TERM_AND_COUNT}
                FROM {counts.stored_occurrences(model.model_id)} WHERE {in_range}
            ) AS found GROUP BY document_key
        ) AS listed USING (document_key)
        WHERE model_id = {model.model_id} AND {in_range} ORDER BY document_key"""
    routine.give(query("id text, label text, weight double, digest bigint, terms text[], counts integer[]", rows))


RESTORED = (
    *("prior_labels", "prior_values", "priors", "stop_words", "costs", *COSTS, "features"),
    *(*CALIBRATION, *TAGGING, "coefficients", "tokenizer_version"),
)
"""What an import sets as it was stored, since no setting spells it, or since it may name labels that have gone."""


def _restore(routine: Routine) -> None:
    """The last step of an import."""
    name = routine.parameter("model", TEXT)
    values = {field: routine.parameter(field, MODELS.columns[field]) for field in RESTORED}
    routine.update(MODELS, lookup.existing(routine, name).model_id, **values)
