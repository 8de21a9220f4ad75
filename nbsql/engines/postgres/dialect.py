"""PostgreSQL's spelling, and the steps that only it adds to the shared routines."""

from typing import ClassVar

import sqlalchemy as sa

from nbsql.engines.postgres import packed
from nbsql.errors import ModelError
from nbsql.sql import terms, weights
from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import (
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Query,
    Record,
    Relation,
    Spelled,
    named,
    scalar,
    slot,
)
from nbsql.sql.routine import Native, Routine
from nbsql.sql.tables import Table

SCHEMA = slot("schema", "")


def function(name: str, result: sa.types.TypeEngine[object], *arguments: object) -> Expr:
    """A call of one of our own functions."""
    return Spelled("own_function", result, sa.literal_column(name), sa.tuple_(*arguments))


def _terms(routine: Routine) -> None:
    """One document's terms and their counts, from its text or else from the caller's terms."""
    text, given, counts = (routine.parameter(*p) for p in (("text", TEXT), ("terms", TEXTS), ("counts", INTEGERS)))
    kinds = {"ngrams": INTEGER, "char_ngrams": TEXT, "stop_words": TEXTS}
    settings = Record({name: routine.parameter(name, kind) for name, kind in kinds.items()})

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
    call: sa.Function[object] = sa.sql.functions.Function(sa.quoted_name(f"{SCHEMA}._terms", quote=False), *arguments)
    return call.table_valued(sa.column("term", TEXT), sa.column("count", INTEGER)).alias("counted")


def in_byte_order(text: Expr) -> Expr:
    return text.collate("C")


class PostgresDialect(Dialect):
    spellings: ClassVar[dict[str, str]] = Dialect.spellings | {
        "ascii_lower": 'lower({0} COLLATE "C")',
        "bytes": "CAST(octet_length({0}) AS BIGINT)",
        "digest": "CAST(CAST('x' || left(md5({0}), 15) AS BIT(60)) AS BIGINT)",
        "distinct_sorted": 'ARRAY(SELECT DISTINCT w COLLATE "C" FROM unnest({0}) AS w ORDER BY 1)',
        "epoch_milliseconds": "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        "extract_all": "ARRAY(SELECT (regexp_matches({0} COLLATE \"C\", {1}, 'g'))[1])",
        "is_ascii": "(octet_length({0}) = length({0}))",
        "json_keys": "(SELECT array_agg(key) FROM json_each_text(CAST({0} AS JSON)))",
        "json_numbers": "(SELECT array_agg(CAST(value AS DOUBLE PRECISION)) FROM json_each_text(CAST({0} AS JSON)))",
        "matches": "({0} ~ {1})",
        "md5": "md5({0})",
        "normalize": SCHEMA + "._nfc({0})",
        "own_function": SCHEMA + ".{0}{1}",
        "pieces": (
            "ARRAY(SELECT '#' || substr({0}, i, n) "
            "FROM generate_series({1}, {2}) AS n, generate_series(1, length({0}) - n + 1) AS i)"
        ),
        "series": "ARRAY(SELECT generate_series({0}, {1}))",
        "shift_right": "({0} >> {1})",
        "unicode_lower": SCHEMA + "._lower({0})",
        "unicode_words": SCHEMA + "._unicode_words({0})",
        "wanted_words": "ARRAY(SELECT w FROM unnest({0}) AS w WHERE length(w) BETWEEN 1 AND {1} AND w <> ALL ({2}))",
    }
    own_tables: ClassVar[tuple[Table, ...]] = (packed.PACKED,)

    def literal(self, value: object, kind: sa.types.TypeEngine[object]) -> str:
        return repr(value) if type(value) is int else super().literal(value, kind)

    def quote_text(self, text: str) -> str:
        """In printable ASCII, so that it means the same under any client encoding and string syntax."""
        if text.isascii() and text.isprintable() and "\\" not in text:
            return super().quote_text(text)

        def escaped(character: str) -> str:
            point = ord(character)
            if 32 <= point < 127:
                return character * 2 if character in "\\'" else character
            return f"\\u{point:04X}" if point <= 0xFFFF else f"\\U{point:08X}"

        return "E'" + "".join(map(escaped, text)) + "'"

    def occurrences(self, documents: Relation, settings: Record, has_terms: Expr) -> Query:
        counted = terms_of(Record(documents.c.items()), settings)
        found = named(position=documents.c.position, term=in_byte_order(counted.c.term), count=counted.c["count"])
        return sa.select(*found).join_from(documents, counted, sa.true())

    def counts_for(self, occurrences: Relation, model: Record) -> weights.Counted:
        wanted = sa.cast(scalar(sa.select(sa.func.array_agg(occurrences.c.term))), TEXTS)
        return weights.one_model(model).only(lambda term: term == sa.any_(wanted))

    def new_model_id(self) -> Expr:
        return function("_new_model_id", INTEGER)

    def own_derived(self, model: Record) -> list[tuple[str, Relation, Relation, str, str]]:
        return [packed.derived(model)]

    def check_readable(self, routine: Routine, model: Record) -> None:
        with routine.when(sa.and_(model.for_scoring, model.follows.is_not(None))):
            routine.refuse(ModelError, (sa.true(), function("_staleness", TEXT, model.model_id)))

    def counts_changed(self, routine: Routine, model: Record, changed: Relation, documents: Record) -> None:
        packed.patch(routine, model, changed, documents)

    def settled(self, routine: Routine, model: Record) -> None:
        packed.repack_if_due(routine, model)

    def dropping(self, routine: Routine, name: Expr) -> None:
        routine.add(Native(f"PERFORM {self.compile(function('_stop_following', TEXT, name))}"))


DIALECT = PostgresDialect()
