"""PostgreSQL's spelling, and the steps that only it adds to the shared routines."""

from typing import ClassVar

import sqlalchemy as sa

from nbsql.engines.postgres import packed
from nbsql.engines.postgres.documents import SCHEMA, SLICES, TERM_ARRAYS, batches, outside, rows_from, terms_of
from nbsql.errors import ModelError
from nbsql.sql import terms, weights
from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import (
    BIGINT,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Query,
    Record,
    Relation,
    Select,
    Spelled,
    either,
    element,
    in_byte_order,
    least,
    named,
    null,
    scalar,
)
from nbsql.sql.routine import Definition, Native, Routine
from nbsql.sql.tables import DOCUMENTS, LISTED_OCCURRENCES, Table, rows_of

_LEAST_PART = 1000


def function(name: str, result: sa.types.TypeEngine[object], *arguments: object) -> Expr:
    """A call of one of our own functions."""
    return Spelled("own_function", result, sa.literal_column(name), sa.tuple_(*arguments))


class PostgresDialect(Dialect):
    spellings = Dialect.spellings | {
        "ascii_lower": 'lower({0} COLLATE "C")',
        "break_runs": "regexp_replace({0} COLLATE \"C\", {1} || '{{{2}}}', E'\\\\&' || {3}, 'g')",
        "bytes": "CAST(octet_length({0}) AS BIGINT)",
        "digest": "CAST(CAST('x' || left(md5({0}), 15) AS BIT(60)) AS BIGINT)",
        "distinct_sorted": 'ARRAY(SELECT DISTINCT w COLLATE "C" FROM unnest({0}) AS w ORDER BY 1)',
        "epoch_milliseconds": "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        "in_byte_order": '({0}) COLLATE "C"',
        "is_ascii": "(octet_length({0}) = length({0}))",
        "json_keys": "(SELECT array_agg(key) FROM json_each_text(CAST({0} AS JSON)))",
        "json_numbers": "(SELECT array_agg(CAST(value AS DOUBLE PRECISION)) FROM json_each_text(CAST({0} AS JSON)))",
        "map_characters": SCHEMA + "._map_characters({0}, {2}, {4})",
        "matches": "({0} ~ {1})",
        "md5": "md5({0})",
        "normalize": SCHEMA + "._nfc({0})",
        "own_function": SCHEMA + ".{0}{1}",
        "pieces": (
            "ARRAY(SELECT '#' || substr({0}, i, n) "
            "FROM generate_series({1}, {2}) AS n, generate_series(1, length({0}) - n + 1) AS i)"
        ),
        "shift_right": "({0} >> {1})",
        # Most counts are 1, and removing those costs less than unnesting them.
        "total_of_counts": "cardinality({0}) + (SELECT coalesce(sum(n - 1), 0) FROM unnest(array_remove({0}, 1)) AS n)",
        "unicode_lower": SCHEMA + "._lower({0})",
        "unicode_words": SCHEMA + "._unicode_words({0}, {1})",
        "wanted_words": "ARRAY(SELECT w FROM unnest({0}) AS w WHERE length(w) BETWEEN 1 AND {1} AND w <> ALL ({2}))",
        "words_with_pairs": (
            "(SELECT CASE WHEN folded ~ {2} THEN "
            "ARRAY(SELECT concat(unnest(c[:greatest(cardinality(c) - 1, 1)]), unnest(c[2:])) FROM ("
            "SELECT CASE WHEN m[1] ~ {2} THEN string_to_array(m[1], NULL) ELSE m END AS c "
            "FROM regexp_matches(folded, {1}, 'g') AS m OFFSET 0) AS runs) "
            "ELSE ARRAY(SELECT (regexp_matches(folded, {1}, 'g'))[1]) END "
            'FROM (SELECT {0} COLLATE "C" AS folded OFFSET 0) AS given)'
        ),
    }
    own_tables: ClassVar[tuple[Table, ...]] = (packed.PACKED,)
    occurrence_table = LISTED_OCCURRENCES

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
        counted = terms_of(outside(documents), settings, has_terms)
        found = named(position=documents.c.position, term=in_byte_order(counted.c.term), count=counted.c["count"])
        return sa.select(*found).join_from(documents, counted, sa.true())

    def occurrences_in_bulk(self, documents: Relation, settings: Record, has_terms: Expr) -> Query:
        batch = batches(documents, null(TEXT))
        arguments = (batch.c.documents, *(settings.fields[name] for name in terms.TEXT_SETTINGS))
        listed = rows_from(f"{SCHEMA}._terms_in_parallel", "listed", arguments, **TERM_ARRAYS)
        return sa.select(listed).join_from(batch, listed, listed.c.terms.is_not(None))

    def counts_for(self, occurrences: Relation, counted: weights.Counted) -> weights.Counted:
        wanted = sa.cast(scalar(sa.select(sa.func.array_agg(occurrences.c.term.distinct()))), TEXTS)
        return counted.only(lambda term: term == sa.any_(wanted))

    def in_parts(self, routine: Routine, part: Definition, model: Record, costly: Expr) -> Query:
        """A part for each process, as the branches of a UNION, which parallel workers can share."""
        processes = sa.cast(sa.func.current_setting("max_parallel_workers_per_gather"), INTEGER) + 1
        wanted = either(costly, 1, sa.cast(least(processes, SLICES, model.documents // _LEAST_PART + 1), INTEGER))
        key = rows_of(DOCUMENTS, model.model_id).c.document_key
        placed = sa.select(key, sa.func.ntile(wanted).over(order_by=key).label("part")).subquery("placed")
        ends = named(first=sa.func.min(placed.c.document_key), last=sa.func.max(placed.c.document_key))
        ranges = sa.select(*ends).group_by(placed.c.part).subquery("ranges")
        arrays = {name: sa.type_coerce(sa.func.array_agg(end), sa.ARRAY(BIGINT)) for name, end in ranges.c.items()}
        keys, called = routine.let("keys", sa.select(*named(**arrays))), self.routine(part)

        def branch(place: int) -> Select:
            first, last = (element(ends, place, BIGINT) for ends in (keys.first, keys.last))
            rows = rows_from(f"{SCHEMA}.{called.name}", "part", (model.model, first, last), **called.returns)
            return sa.select(rows).where(first.is_not(None))

        return sa.union_all(*(branch(place + 1) for place in range(SLICES)))

    def new_model_id(self) -> Expr:
        return function("_new_model_id", INTEGER)

    def own_derived(self, model: Record) -> list[tuple[str, Relation, Relation, str, str]]:
        return [packed.derived(model)]

    def check_readable(self, routine: Routine, model: Record) -> None:
        with routine.when(sa.and_(model.for_scoring, model.follows.is_not(None))):
            routine.refuse(ModelError, (sa.true(), function("_staleness", TEXT, model.model_id)))

    def counts_changed(self, routine: Routine, model: Record, changed: Relation, documents: Record) -> None:
        with routine.when(~documents.mostly_new):
            packed.patch(routine, model, changed, may_remove=documents.leaving > 0)
        # Kept plans date from when the tables were smaller. New statistics replace them each time a model doubles.
        before, after = (
            sa.func.floor(sa.func.log(2, n + 1)) for n in (model.documents, model.documents + documents.added)
        )
        with routine.when(sa.and_(after > before, before >= 4)):
            tables = ", ".join(self.quote_text(table.name) for table in self.contents)
            routine.add(Native(f"PERFORM {SCHEMA}._take_stock({tables})"))

    def selection_changed(self, routine: Routine, model: Record, changed: Relation, afresh: Expr) -> None:
        with routine.when(~afresh):
            packed.patch(routine, model, changed, may_remove=sa.true())

    def settled(self, routine: Routine, model: Record, afresh: Expr) -> None:
        with routine.when(afresh):
            packed.repack(routine, model)

    def dropping(self, routine: Routine, name: Expr) -> None:
        routine.add(Native(f"PERFORM {self.compile(function('_stop_following', TEXT, name))}"))


DIALECT = PostgresDialect()
