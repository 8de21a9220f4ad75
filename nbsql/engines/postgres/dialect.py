"""PostgreSQL's spelling, and the steps that only it adds to the shared routines."""

from collections.abc import Callable
from math import isfinite
from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.engines.postgres.documents import SCHEMA, SLICES, batches, document_terms, text_settings
from nbsql.errors import ModelError
from nbsql.sql.compiler.expressions import INTEGER, TEXT, Expr, Formula, Record, Spelled, Sql, SqlType
from nbsql.sql.compiler.spelling import bare
from nbsql.sql.compiler.steps import Native
from nbsql.sql.compiler.templates import Lines, Staged, Table, query
from nbsql.sql.dialect import STAGED, Definition, Dialect, Routine
from nbsql.sql.model.tables import HISTOGRAMS, LABELS, LABELS_WITH_GAPS, LISTED_OCCURRENCES

_LEAST_PART = 1000


class PostgresDialect(Dialect):
    spellings = Dialect.spellings | {
        "ascii_lower": 'lower({0} COLLATE "C")',
        "break_runs": "regexp_replace({0} COLLATE \"C\", {1} || '{{{2}}}', E'\\\\&' || {3}, 'g')",
        "bytes": "CAST(octet_length({0}) AS BIGINT)",
        "digest": "CAST(CAST('x' || left(md5({0}), 15) AS BIT(60)) AS BIGINT)",
        "distinct_sorted": 'ARRAY(SELECT DISTINCT w COLLATE "C" FROM unnest({0}) AS w ORDER BY 1)',
        "epoch_milliseconds": "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        "fence": "OFFSET 0",
        "is_in": "{0} = ANY ({1})",
        "only_value": "max({0}) FILTER (WHERE {1})",
        "pending": (
            f"(SELECT count(*) FROM {SCHEMA}._queued_changes AS queued "
            "WHERE queued.model_id = models.model_id AND reason IS NULL)"
        ),
        "staleness": f"CASE WHEN follows IS NOT NULL THEN {SCHEMA}._staleness(model_id) END",
        "term_and_count": 'unnest(terms) COLLATE "C" AS term, unnest(counts) AS count',
        "warn_if_stale": f"follows IS NULL OR {SCHEMA}._warn_if_stale(models.model_id)",
        # Most counts are 1, and removing those costs less than unnesting them.
        "document_lengths": (
            "SELECT document_key,\n    cardinality(counts) + "
            "(SELECT coalesce(sum(n - 1), 0) FROM unnest(array_remove(counts, 1)) AS n) AS length\nFROM {0}"
        ),
        "in_byte_order": '({0}) COLLATE "C"',
        "is_ascii": "(octet_length({0}) = length({0}))",
        "json_cells": (
            "SELECT rows.key, cells.key, CAST(cells.value AS float8) "
            "FROM json_each(CAST({0} AS JSON)) AS rows, json_each_text(rows.value) AS cells"
        ),
        "json_field": SCHEMA + "._json_field({0}, {1}, {2})",
        "json_keys": "(SELECT array_agg(key) FROM json_each_text(CAST({0} AS JSON)))",
        "json_numbers": "(SELECT array_agg(CAST(value AS DOUBLE PRECISION)) FROM json_each_text(CAST({0} AS JSON)))",
        "label_set": (
            '(SELECT string_agg(DISTINCT trim(w) COLLATE "C", {1} ORDER BY trim(w) COLLATE "C") '
            "FROM unnest(CAST({0} AS text[])) AS w WHERE trim(w) <> '')"
        ),
        "map_characters": SCHEMA + "._map_characters({0}, {2}, {4})",
        # This cannot be hashed, so the planner looks a model's rows up, and never reads those of every model.
        "looked_up": "ANY (ARRAY[{0}])",
        "matches": "({0} ~ {1})",
        "may_hold_out": f"has_table_privilege('{SCHEMA}._occurrences', 'SELECT')",
        "md5": "md5({0})",
        "normalize": SCHEMA + "._nfc({0})",
        "pieces": (
            "ARRAY(SELECT '#' || substr({0}, i, n) "
            "FROM generate_series({1}, {2}) AS n, generate_series(1, length({0}) - n + 1) AS i)"
        ),
        # A parameter takes the collation of the caller's column, which may ignore letter case.
        "plain_name": '{0} COLLATE "default"',
        # Not current_user, which is the schema's owner in a commit to a followed table.
        "role": "coalesce(nullif(current_setting('role'), 'none'), session_user)",
        "shift_right": "({0} >> {1})",
        "stated_costs": SCHEMA + "._stated_costs({0}, {1}, {2}, {3}, {4}, {5})",
        "unicode_lower": SCHEMA + "._lower({0})",
        "unicode_words": SCHEMA + "._unicode_words({0}, {1})",
        "wanted_words": "ARRAY(SELECT w FROM unnest({0}) AS w WHERE length(w) BETWEEN 1 AND {1} AND w <> ALL ({2}))",
        "words_with_pairs": (
            "(SELECT CASE WHEN folded ~ unspaced THEN "
            "ARRAY(SELECT concat(unnest(c[:greatest(cardinality(c) - 1, 1)]), unnest(c[2:])) FROM ("
            "SELECT CASE WHEN m[1] ~ unspaced THEN string_to_array(m[1], NULL) ELSE m END AS c "
            "FROM regexp_matches(folded, word, 'g') AS m OFFSET 0) AS runs) "
            "ELSE ARRAY(SELECT (regexp_matches(folded, word, 'g'))[1]) END "
            'FROM (SELECT {0} COLLATE "C" AS folded, {1} AS word, {2} AS unspaced OFFSET 0) AS given)'
        ),
    }
    occurrence_table = LISTED_OCCURRENCES

    def __init__(self) -> None:
        super().__init__()
        self.formulas: dict[str, Formula] = {}
        """Those that the SQL compiled so far calls."""

    @property
    def contents(self) -> tuple[Table, ...]:
        return (*(LABELS_WITH_GAPS if table is LABELS else table for table in super().contents), HISTOGRAMS)

    def spelled(self, operation: Spelled) -> str:
        if operation.formula is None:
            return super().spelled(operation)
        self.formulas[name := f"_{operation.formula.body.__name__.lstrip('_')}"] = operation.formula
        return f"{SCHEMA}.{name}({self.compile([*map(bare, operation.clauses)])})"

    def literal(self, value: object, kind: sa.types.TypeEngine[object]) -> str:
        if isinstance(value, list) and value and all(type(item) is float and isfinite(item) for item in value):
            return f"CAST(ARRAY{value} AS float8[])"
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

    def type_name(self, kind: SqlType) -> str:
        if isinstance(kind, sa.ARRAY):
            return super().type_name(kind)
        name = super().type_name(kind)
        return "float8" if isinstance(kind, sa.Float) else name if SCHEMA in name else name.lower().replace(" ", "")

    def occurrences(self, documents: Any, settings: Record, has_terms: Expr) -> Template:
        return t"SELECT position, term, count FROM {documents},\nLATERAL {document_terms(settings, has_terms)}"

    def occurrences_in_bulk(self, documents: Any, settings: Record, has_terms: Expr) -> Template:
        return t"""
            SELECT listed.* FROM (
                {batches(documents, t"NULL")}
            ) AS batches, {SCHEMA!s}._terms_in_parallel(documents, {text_settings(settings)}) AS listed
            WHERE listed.terms IS NOT NULL"""

    def in_parts(self, routine: Routine, part: Definition, model: Record, wanted: Template, costly: Expr) -> Template:
        """A part for each process, as the branches of a UNION, which parallel workers can share."""
        listed = t"""
            SELECT array_agg(document_key) AS keys, array_agg(actual) AS actual,
                1 + count(*)::integer / CASE WHEN {costly} THEN 1 ELSE least(
                    current_setting('max_parallel_workers_per_gather')::integer + 1, {SLICES},
                        count(*)::integer / {_LEAST_PART} + 1
                ) END AS n
            FROM (
                {wanted}
            ) AS wanted"""
        each, called = (
            routine.let("all", query("keys bigint[], actual text[], n integer", listed)),
            self.routine(part),
        )

        def branch(place: int) -> Template:
            cut = t"[{place} * {each.n} + 1:{place + 1} * {each.n}]"
            return t"SELECT * FROM {SCHEMA!s}.{called.name!s}({model.model}, {each.keys}{cut}, {each.actual}{cut})"

        return t"{Lines([branch(place) for place in range(SLICES)], ' UNION ALL')}"

    def stage_query(self, routine: Routine, model: Expr, given: Expr, roles: str) -> None:
        listed = "{" + roles + "}"
        joined = t"({SCHEMA!s}._with_features({model}, {listed}, {given})).query"
        routine.add(Native(t"PERFORM {SCHEMA!s}._stage({joined}, {listed}) WHERE {given} <> {STAGED}"))

    def has_terms(self, routine: Routine) -> Expr:
        return Sql(t"terms IS NOT NULL")

    def answers(self, routine: Routine, documents: Template, model: Record) -> Template:
        rows = t"$rows$SELECT position AS id, NULL AS label, text, terms, counts FROM {documents}$rows$"
        return t"""
            SELECT position, label, probability FROM {SCHEMA!s}._score({model.model}, {rows}, 'given.id', 1, NULL)
            AS (version int8, position int8, label text, probability float8, known int8, rank int4, score float8)"""

    def trained_keys(self, labelled: Staged, model_id: Expr, matched: Callable[[Any, Any], Template]) -> Template:
        """Through a function that a role which only scores may call."""
        arrays = t"SELECT array_agg(position), array_agg(id), array_agg(actual), array_agg(digest) FROM {labelled}"
        return t"""
            SELECT matched.* FROM ({arrays}) AS listed (positions, ids, labels, digests),
                {SCHEMA!s}._trained_keys({model_id}, positions, ids, labels, digests) AS matched"""

    def new_model_id(self) -> Expr:
        return Sql(t"nextval('{SCHEMA!s}._model_ids')", INTEGER)

    def check_readable(self, routine: Routine, model: Record, for_scoring: Expr) -> None:
        with routine.when(sa.and_(for_scoring, model.follows.is_not(None))):
            staleness = routine.values("stale", why=Sql(t"{SCHEMA!s}._staleness({model.model_id})", TEXT)).why
            routine.refuse(ModelError, (staleness.is_not(None), staleness))

    def after_loading(self, routine: Routine, *tables: Table) -> None:
        routine.add(Native(t"PERFORM {SCHEMA!s}._analyze({[table.name for table in tables]})"))

    def after_growing(self, routine: Routine, before: Expr, after: Expr) -> None:
        # Kept plans date from when the tables were smaller. New statistics replace them each time a model doubles.
        doublings_before, doublings_after = (sa.func.floor(sa.func.log(2, size + 1)) for size in (before, after))
        with routine.when(sa.and_(doublings_after > doublings_before, doublings_before >= 4)):
            self.after_loading(routine, *self.contents)

    def before_dropping(self, routine: Routine, name: Expr) -> None:
        routine.add(Native(t"PERFORM {SCHEMA!s}._stop_following({name})"))


DIALECT = PostgresDialect()
