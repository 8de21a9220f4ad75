"""Documents on their way to the tokeniser: one at a time, or in batches that parallel workers share."""

import sqlalchemy as sa

from nbsql.sql import terms
from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Relation,
    Spelled,
    SqlType,
    bigint,
    either,
    in_byte_order,
    named,
    slot,
)
from nbsql.sql.routine import Routine
from nbsql.sql.tables import MODELS, SOURCE_COLUMNS

SCHEMA = slot("schema", "")
SLICES = 16
"""The most processes that share a job."""
_BATCH_BYTES = 32 * 2**20
TERM_ARRAYS = {"position": BIGINT, "terms": TEXTS, "counts": INTEGERS}


def _text_settings(routine: Routine) -> Record:
    return Record({n: routine.parameter(n, MODELS.columns[n]) for n in terms.TEXT_SETTINGS})


def _terms(routine: Routine) -> None:
    """One document's terms and their counts, where they are the caller's own or are not just its words."""
    text, given, counts = (routine.parameter(*p) for p in (("text", TEXT), ("terms", TEXTS), ("counts", INTEGERS)))
    settings = _text_settings(routine)

    def give(found: sa.Select[*tuple[object, ...]]) -> None:
        routine.give(found.with_only_columns(*found.selected_columns[1:], maintain_column_froms=True))

    one = sa.literal(1).label("position")
    with routine.when(given.is_not(None)):
        give(terms.given_occurrences(sa.select(one, *named(terms=given, counts=counts))))
    give(terms.ngram_occurrences(sa.select(one, text.label("text")), settings))


def terms_of(document: Record, settings: Record, has_terms: Expr) -> Relation:
    """A lateral FROM item of (term, count). Counting within one document keeps the hash table small.

    Single words are counted in line, where that table is kept from one document to the next. Either way the planner
    expects 100 terms or more, which `_packed_rows` relies on.
    """
    text, terms_given, counts = document.text, document.terms, document.counts
    unicode = Spelled("array_text", TEXT, Spelled("unicode_words", TEXTS, text, settings.folding), " ")
    spaced = in_byte_order(either(Spelled("is_ascii", BOOLEAN, text), terms.ascii_spaced(text), unicode))
    word = sa.func.string_to_table(spaced, " ", type_=TEXT).column_valued("word")
    plain = sa.and_(~has_terms, terms.single_words(settings))
    words = terms.counted_words(sa.select(*named(position=1, term=word)).where(plain).subquery("words"))
    arguments = (text, terms_given, counts, *(settings.fields[name] for name in terms.TEXT_SETTINGS))
    other = rows_from(f"{SCHEMA}._terms", "other", arguments, term=TEXT, count=INTEGER)
    return sa.union_all(
        words.with_only_columns(*words.selected_columns[1:], maintain_column_froms=True),
        sa.select(in_byte_order(other.c.term), other.c["count"]).where(~plain),
    ).lateral("counted")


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
    sized = sa.select(sa.cast(sa.tuple_(*fields), _Document()).label("document"), batch.label("batch")).subquery(
        "sized"
    )
    return sa.select(sa.func.array_agg(sized.c.document).label("documents")).group_by(sized.c.batch).subquery("batches")


def outside(documents: Relation) -> Record:
    """The columns as a lateral subquery names them, which must not put their relation in its own FROM."""
    return Record({name: sa.literal_column(f"{documents.name}.{name}", c.type) for name, c in documents.c.items()})


def slice_parameter(routine: Routine) -> tuple[Relation, Expr]:
    """The documents of one slice of a batch, and whether they come as terms."""
    columns = {name: SOURCE_COLUMNS[name] for name in ("position", "label", "text", "terms", "counts")}
    given = rows_from("unnest", "given", (routine.parameter("documents", sa.ARRAY(_Document())),), **columns)
    return given, routine.values("slice", has_terms=sa.exists().where(given.c.terms.is_not(None))).has_terms


def _terms_of_slice(routine: Routine) -> None:
    """Each document's terms and counts, as arrays."""
    (given, has_terms), settings = slice_parameter(routine), _text_settings(routine)
    counted = terms_of(outside(given), settings, has_terms)
    arrays = {
        name: sa.type_coerce(sa.func.array_agg(counted.c[name[:-1]]), TERM_ARRAYS[name]) for name in ("terms", "counts")
    }
    found = sa.select(*named(**arrays)).lateral("found")
    routine.give(sa.select(given.c.position, found).join_from(given, found, sa.true()))
