"""What the routines ask of an engine. Each engine subclasses `Dialect` with only what differs."""

from collections.abc import Callable
from string.templatelib import Template
from typing import Any, ClassVar

from nbsql.sql.compiler.expressions import INTEGER, Expr, Record, Spelled, Sql
from nbsql.sql.compiler.routines import Recorder, recorded
from nbsql.sql.compiler.spelling import Compiler
from nbsql.sql.compiler.steps import Program
from nbsql.sql.compiler.templates import OneOf, Staged, Table, query
from nbsql.sql.model import tokeniser
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, LABELS, MODELS, OCCURRENCES, SOURCE
from nbsql.sql.scoring import join, ranking

type Routine = Recorder[Dialect]
type Definition = Callable[[Routine], None]

_ROWS_A_PART = 2 * 10**6
STAGED = "(staged)"
"""In place of a routine's `query`, where the session has made the stage `source` already."""


class Dialect(Compiler):
    spellings = frozendict(
        {
            "array_position": "array_position({0}, {1})",
            "array_text": "array_to_string({0}, {1})",
            "ascii_lower": "lower({0})",
            "at_milliseconds": "to_timestamp({0} / 1e3)",
            "cardinality": "cardinality({0})",
            "document_lengths": "SELECT document_key, CAST(sum(count) AS BIGINT) AS length FROM {0} GROUP BY 1",
            "element": "({0})[{1}]",
            "fence": "",
            "from_index": "({0})[{1}:]",
            "in_byte_order": "{0}",
            "json_string": "CAST(to_json({0}) AS VARCHAR)",
            "looked_up": "{0}",
            "may_hold_out": "true",
            "not_materialized": " NOT MATERIALIZED",
            "of_document": "array_agg({0}) FILTER (WHERE {1}) OVER (PARTITION BY position)",
            "pending": "CAST(0 AS BIGINT)",
            "plain_name": "{0}",
            "replace_all": "regexp_replace({0}, {1}, {2}, 'g')",
            "role": "CAST(NULL AS VARCHAR)",
            "split": "string_to_array({0}, {1})",
            "staleness": "CAST(NULL AS VARCHAR)",
            "term_and_count": "term, count",
            "text_of": "CAST({0} AS VARCHAR)",
            "warn_if_stale": "true",
            "width_bucket": "width_bucket({0}, {1})",
        }
    )
    """Besides the plain ones:

    `words_with_pairs` gives the matches of {1} in {0}, each that also matches {2} as its overlapping pairs.
    `break_runs` puts {3} after every {2} characters of a run in {0} of the class {1}.
    `map_characters` replaces in {0} each character of the class {2} that {1} has. The table {3} is written as
    ``a=b|c=d|``. An engine that has NFKC uses that, with the exceptions in the much shorter table {4}.
    `json_cells` is a query of the two keys and the number of each cell in an object of objects.
    `json_field` is the value, as text, of the key {1} in the object {0}. Without that key, it fails with the words {2}.
    `label_set` joins the array {0} with {1}: trimmed, in order, and with no blank or repeat.
    `width_bucket` counts the rising bounds {1} that are at most {0}.
    `of_document` lists {0} over a document's rows, and need not where {1} is false.
    `stated_costs` sums (cost − 1) × odds over the mistakes {3}, {4}, {5} that answer {0}; labels {1} have odds {2}.
    """

    occurrence_table: ClassVar[Table] = OCCURRENCES
    has_history_table: ClassVar[bool] = True

    @property
    def contents(self) -> tuple[Table, ...]:
        """The tables that hold a model, but for its own row."""
        return (self.occurrence_table, DOCUMENTS, COUNTS, LABELS)

    def routine(self, definition: Definition) -> Program:
        return recorded(definition, self)

    def spelled(self, operation: Spelled) -> str:
        if operation.name == "unicode_words" and operation.name not in self.spellings:
            return self.compile(tokeniser.unicode_words(*operation.clauses))
        return super().spelled(operation)

    def occurrences(self, documents: Any, settings: Record, has_terms: Expr) -> Template:
        """(position, term, count) for a FROM item with `position`, `text`, `terms` and `counts`."""
        plain = tokeniser.single_words(settings)
        branches = [
            (has_terms, tokeniser.given_occurrences(t"{documents} WHERE {has_terms}")),
            (plain, self.word_occurrences(t"{documents} WHERE {~has_terms & plain}", settings)),
            (~plain, self.ngram_occurrences(t"{documents} WHERE {~has_terms & ~plain}", settings)),
        ]
        return t"{OneOf(branches)}"

    def word_occurrences(self, documents: Template, settings: Record) -> Template:
        return tokeniser.word_occurrences(documents, settings)

    def ngram_occurrences(self, documents: Template, settings: Record) -> Template:
        return tokeniser.ngram_occurrences(documents, settings)

    def occurrences_in_bulk(self, documents: Any, settings: Record, has_terms: Expr) -> Template:
        """The same as the `occurrence_table` holds them, for a staged source that may be large."""
        return self.occurrences(documents, settings, has_terms)

    def store_occurrences(self, routine: Routine, documents: Template, model: Record, has_terms: Expr) -> None:
        """A new document's key is its position, after the model's last key."""
        columns = ", ".join([*self.occurrence_table.columns][-2:])
        rows = t"""
            SELECT {model.model_id} AS model_id, {model.last_document_key} + position AS document_key, {columns!s}
            FROM (
                {self.occurrences_in_bulk(documents, model, has_terms)}
            ) AS found"""
        routine.insert(self.occurrence_table, query(self.occurrence_table.columns, rows))

    def in_parts(self, routine: Routine, part: Definition, model: Record, wanted: Template, costly: Expr) -> Template:
        """The rows that `part` gives for the wanted documents, given a model, their `keys` and `actual` labels.

        It is `costly` where each part repeats much of the work. Here they run in turn, which bounds the memory.
        """
        rows = routine.empty_stage("parts", self.routine(part).returns)
        parts = t"""
            SELECT array_agg(document_key) AS keys, array_agg(actual) AS actual
            FROM (
                SELECT *, sum(length + (SELECT count(*) FROM {LABELS} WHERE model_id = {model.model_id}))
                    OVER (ORDER BY document_key) AS rows_so_far
                FROM ({wanted}) AS wanted
            ) AS sized
            GROUP BY floor(rows_so_far / {_ROWS_A_PART})"""
        with routine.each("part", query("keys bigint[], actual text[]", parts)) as each:
            routine.append(rows, t"SELECT * FROM {routine.rows_of(part, model=model.model, **each.fields)}")
        return t"SELECT * FROM {rows}"

    def stage_query(self, routine: Routine, model: Expr, given: Expr, roles: str) -> None:
        """Add the steps that make the stage `source` from a query, unless that is NULL or `STAGED`."""

    def has_terms(self, routine: Routine) -> Expr:
        """Whether a row of the stage `source` has terms, and not a text. All of its rows are alike."""
        rows = t"SELECT EXISTS (SELECT 1 FROM {SOURCE} WHERE terms IS NOT NULL) AS has_terms"
        return routine.let("given", query("has_terms boolean", rows)).has_terms

    def answers(self, routine: Routine, documents: Template, model: Record) -> Template:
        """(position, label, probability) for a FROM item of rows of the stage `source`."""
        found = self.occurrences(t"(SELECT * FROM documents) AS documents", model, self.has_terms(routine))
        return t"""
            WITH documents AS (SELECT * FROM {documents}), terms AS ({found}),
                {join.stored_weights(t"model = {model.model}")}, {join.scores(model)},
                {ranking.predictions(model, 1, 0)}
            SELECT position, label, probability FROM predictions"""

    def trained_keys(self, labelled: Staged, model_id: Expr, matched: Callable[[Any, Any], Template]) -> Template:
        """(position, actual, trained_key) for the rows that `matched` finds to be training documents."""
        rows = matched(t"{labelled:source}", model_id)
        return t"SELECT position, actual, trained_key FROM ({rows}) AS matched WHERE trained_key IS NOT NULL"

    def new_model_id(self) -> Expr:
        return Sql(t"(SELECT coalesce(max(model_id), 0) + 1 FROM {MODELS})", INTEGER)

    def check_readable(self, routine: Routine, model: Record, for_scoring: Expr) -> None:
        """Add the steps that refuse a model that has fallen behind."""

    def after_loading(self, routine: Routine, table: Table) -> None:
        """Add the steps that follow a large insert."""

    def after_growing(self, routine: Routine, before: Expr, after: Expr) -> None:
        """Add the steps that follow a change in a model's number of documents."""

    def before_dropping(self, routine: Routine, name: Expr) -> None:
        """Add the steps that come before a model is dropped."""
