"""Documents on their way to the tokeniser: one at a time, or in batches that parallel workers share."""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BOOLEAN, INTEGERS, TEXT, TEXTS, Record, Spelled, column
from nbsql.sql.compiler.templates import query, slot
from nbsql.sql.dialect import Routine
from nbsql.sql.model import features, tokeniser
from nbsql.sql.model.tables import MODELS

SCHEMA = slot("schema", "")
SLICES = 16
"""The most processes that share a job."""
BATCH_BYTES = 32 * 2**20


def _text_settings(routine: Routine) -> Record:
    return Record({name: routine.parameter(name, MODELS.columns[name]) for name in tokeniser.TEXT_SETTINGS})


def text_settings(model: Record) -> list[Any]:
    return [model.fields[name] for name in tokeniser.TEXT_SETTINGS]


def _other_terms(routine: Routine) -> None:
    """One document's terms and their counts, where they are the caller's own or are not just its words."""
    text, given, counts = (routine.parameter(*p) for p in (("text", TEXT), ("terms", TEXTS), ("counts", INTEGERS)))
    settings = _text_settings(routine)

    def give(found: Template) -> None:
        routine.give(query("term text, count integer", t"SELECT term, count FROM (\n    {found}\n) AS found"))

    with routine.when(given.is_not(None)):
        give(tokeniser.given_occurrences(t"(SELECT 1 AS position, {given} AS terms, {counts} AS counts) AS document"))
    document = t"(SELECT 1 AS position, {text} AS text) AS document"
    with routine.when(features.are_used(settings)):
        give(tokeniser.ngram_occurrences(document, settings))
    give(tokeniser.ngram_occurrences(document, settings.but(features="none")))


def document_terms_body() -> Template:
    """Of the function `_document_terms`, which the planner puts in line."""
    settings = Record({name: column(name, MODELS.columns[name]) for name in tokeniser.TEXT_SETTINGS})
    text, plain = column("text", TEXT), sa.and_(~column("has_terms", BOOLEAN), tokeniser.single_words(settings))
    return t"""
        SELECT word, count(*)::integer
        FROM string_to_table(CASE WHEN {Spelled("is_ascii", BOOLEAN, text)}
            THEN {tokeniser.ascii_spaced(text)}
            ELSE array_to_string({Spelled("unicode_words", TEXTS, text, settings.folding)}, ' ')
        END COLLATE "C", ' ') AS word
        WHERE {plain} AND word <> ''
        -- Under an aggregate, so that the length is tested once a term and not once an occurrence.
        GROUP BY word HAVING CASE WHEN count(*) > 0 THEN {tokeniser.is_short_enough(column("word", TEXT))} END
        UNION ALL
        SELECT term COLLATE "C", count FROM {SCHEMA!s}._other_terms(text, terms, counts, {text_settings(settings)})
        WHERE NOT {plain}"""


def document_terms(model: Record, has_terms: Any) -> Template:
    """A FROM item of (term, count), for the document whose text, terms and counts are in scope."""
    return t"""
        (SELECT term COLLATE "C", count FROM {SCHEMA!s}._document_terms(text, terms, counts, {has_terms},
            {text_settings(model)})) AS found"""


def batches(documents: Any, label: Template, most_bytes: Any = BATCH_BYTES) -> Template:
    """The documents as arrays. Workers never get an INSERT, a temporary table or a lateral subquery, but they do
    get function calls on the slices of an array."""
    return t"""
        SELECT array_agg(document) AS documents
        FROM (
            SELECT (position, {label}, text, terms, counts)::{SCHEMA!s}._document AS document,
                sum(coalesce(octet_length(text), pg_column_size(terms), 0) + 100)
                    OVER (ROWS UNBOUNDED PRECEDING) AS bytes
            FROM {documents}
        ) AS sized
        GROUP BY bytes / {most_bytes}"""


class _Document(sa.types.UserDefinedType[object]):
    cache_ok = True

    def get_col_spec(self, **_: object) -> str:
        return f"{SCHEMA}._document"


DOCUMENTS = sa.ARRAY(_Document())
"""The type of one slice of a batch."""


def _terms_of_slice(routine: Routine) -> None:
    """Each document's terms and counts, as arrays."""
    given, settings = routine.parameter("documents", DOCUMENTS), _text_settings(routine)
    rows = t"""
        SELECT position, listed.* FROM unnest({given}) AS given, LATERAL (
            SELECT array_agg(term) AS terms, array_agg(count) AS counts
            FROM {document_terms(settings, t"terms IS NOT NULL")}
        ) AS listed"""
    routine.give(query("position bigint, terms text[], counts integer[]", rows))
