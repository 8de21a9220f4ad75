"""Documents on their way to the tokeniser: one at a time, or in batches that parallel workers share."""

import sqlalchemy as sa

from nbsql.engines.postgres import packed
from nbsql.errors import ModelError
from nbsql.sql import terms, weights
from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import (
    BIGINT,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Query,
    Record,
    Relation,
    Spelled,
    SqlType,
    bigint,
    explode,
    named,
    null,
    scalar,
    slot,
)
from nbsql.sql.routine import Native, Routine
from nbsql.sql.tables import MODELS, SOURCE_COLUMNS, Table

SCHEMA = slot("schema", "")
_BATCH_BYTES = 32 * 2**20
TERM_ARRAYS = {"position": BIGINT, "term": TEXTS, "count": INTEGERS}


def _text_settings(routine: Routine) -> Record:
    return Record({n: routine.parameter(n, MODELS.columns[n]) for n in ("ngrams", "char_ngrams", "stop_words")})


def _terms(routine: Routine) -> None:
    """One document's terms and their counts, from its text or else from the caller's terms."""
    text, given, counts = (routine.parameter(*p) for p in (("text", TEXT), ("terms", TEXTS), ("counts", INTEGERS)))
    settings = _text_settings(routine)

    def give(found: sa.Select[*tuple[object, ...]]) -> None:
        routine.give(found.with_only_columns(*found.selected_columns[1:], maintain_column_froms=True))

    one = sa.literal(1).label("position")
    with routine.when(given.is_not(None)):
        give(terms.given_occurrences(sa.select(one, *named(terms=given, counts=counts))))
    with routine.when(terms.single_words(settings)):
        give(terms.word_occurrences(sa.select(one, text.label("text"))))
    give(terms.ngram_occurrences(sa.select(one, text.label("text")), settings))


def terms_of(document: Record, settings: Record) -> Relation:
    """A FROM item of (term, count). Counting within one document keeps the hash table small."""
    arguments = (
        document.text,
        document.terms,
        document.counts,
        settings.ngrams,
        settings.char_ngrams,
        settings.stop_words,
    )
    return rows_from(f"{SCHEMA}._terms", "counted", arguments, term=TEXT, count=INTEGER)


def rows_from(name: str, alias: str, arguments: tuple[Expr, ...], **columns: SqlType) -> Relation:
    call: sa.Function[object] = sa.Function(sa.quoted_name(name, quote=False), *arguments)
    return call.table_valued(*(sa.column(*pair) for pair in columns.items())).alias(alias)


class _Document(sa.types.UserDefinedType[object]):
    cache_ok = True

    def get_col_spec(self, **_: object) -> str:
        return f"{SCHEMA}._document"


def batches(documents: Relation, label: Expr) -> Relation:
    """The documents as arrays. Workers never get an INSERT, a temporary table or a lateral subquery, but they do
    get function calls on the slices of an array."""
    size = sa.func.coalesce(Spelled("bytes", BIGINT, documents.c.text), sa.func.pg_column_size(documents.c.terms), 0)
    batch = bigint(sa.func.sum(size + 100).over(rows=(None, 0))) // _BATCH_BYTES
    fields = (documents.c.position, label, documents.c.text, documents.c.terms, documents.c.counts)
    sized = sa.select(sa.cast(sa.tuple_(*fields), _Document()).label("document"), batch.label("batch")).subquery("sized")
    return sa.select(sa.func.array_agg(sized.c.document).label("documents")).group_by(sized.c.batch).subquery("batches")


def slice_parameter(routine: Routine) -> Relation:
    """The documents of one slice of a batch."""
    columns = {name: SOURCE_COLUMNS[name] for name in ("position", "label", "text", "terms", "counts")}
    return rows_from("unnest", "given", (routine.parameter("documents", sa.ARRAY(_Document())),), **columns)


def _terms_of_slice(routine: Routine) -> None:
    """Each document's terms and counts, as arrays, which cost less than rows to pass from a worker."""
    given, settings = slice_parameter(routine), _text_settings(routine)
    counted = terms_of(Record({name: sa.literal_column(f"given.{name}") for name in given.c.keys()}), settings)  # noqa: SIM118
    arrays = {name: sa.type_coerce(sa.func.array_agg(counted.c[name]), TERM_ARRAYS[name]) for name in ("term", "count")}
    found = sa.select(*named(**arrays)).lateral("found")
    routine.give(sa.select(given.c.position, found).join_from(given, found, sa.true()))


def in_byte_order(text: Expr) -> Expr:
    return text.collate("C")
