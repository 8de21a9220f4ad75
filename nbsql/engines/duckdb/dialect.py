"""DuckDB's spelling."""

import json
from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import TEXT, Expr, Record, SqlType, column
from nbsql.sql.compiler.steps import Tokenise
from nbsql.sql.compiler.templates import row
from nbsql.sql.dialect import Dialect, Routine
from nbsql.sql.model import tokeniser

_LONG_LIST = 30


def _counted_in_place(lists: Template, keys: str = "position") -> Template:
    """Each text's `terms` are counted within its row, which is faster than GROUP BY for all but long texts."""
    return t"""
        SELECT {keys!s}, unnest(map_keys(counted)) AS term, CAST(unnest(map_values(counted)) AS INTEGER) AS count
        FROM (SELECT {keys!s}, list_histogram(terms) AS counted FROM ({lists}) AS lists) AS histograms"""


class DuckDialect(Dialect):
    spellings = Dialect.spellings | {
        "array_position": "list_position({0}, {1})",
        # A counted class would take longer to compile than a text takes to score. So the runs are set apart by a
        # variation selector, which the text no longer has, and every second part is one.
        # array_to_string is a macro that would evaluate the text twice.
        "break_runs": (
            "list_aggr(list_transform("
            "string_split(regexp_replace({0}, {1} || '+', '\ufe01\\0\ufe01', 'g'), '\ufe01'), lambda part, place: "
            "CASE WHEN place % 2 = 1 OR strlen(part) < {2} THEN part ELSE list_aggr(list_transform("
            "string_split(part, ''), lambda c, i: CASE WHEN i % {2} = 0 THEN c || {3} ELSE c END), 'string_agg', '') "
            "END), 'string_agg', '')"
        ),
        "bytes": "strlen({0})",
        "cardinality": "len({0})",
        "digest": "CAST('0x' || substr(md5({0}), 1, 15) AS BIGINT)",
        "distinct_sorted": "list_sort(list_distinct({0}))",
        "epoch_milliseconds": "epoch_ms(now())",
        "is_ascii": "(strlen({0}) = length({0}))",
        "is_in": "{0} IN {1}",
        # Sums run faster over zeros than over NULLs.
        "only_value": "coalesce(max(CASE WHEN {1} THEN {0} END), 0)",
        "json_cells": (
            "SELECT truths.key, cells.key, CAST(cells.value AS DOUBLE) "
            "FROM json_each({0}) AS truths, json_each(truths.value) AS cells"
        ),
        "json_field": (
            "CASE WHEN CASE WHEN json_valid({0}) THEN json_exists({0}, '$.\"' || {1} || '\"') END "
            "THEN json_extract_string({0}, '$.\"' || {1} || '\"') WHEN {0} IS NOT NULL THEN error({2}) END"
        ),
        "json_keys": "json_keys({0})",
        "json_numbers": "CAST(json_extract_string({0}, '$.*') AS DOUBLE[])",
        "label_set": (
            "array_to_string(list_sort(list_distinct("
            "list_transform({0}, lambda w: nullif(trim(CAST(w AS TEXT)), '')))), {1})"
        ),
        # No replacement has 20 characters, and splitting all the rest of the table would take ten times as long.
        "map_characters": (
            "list_reduce(list_distinct(regexp_extract_all({1}, {2})), "
            "lambda mapped, c: replace(mapped, c, string_split(string_split({3}, c || '=')[2][:20], '|')[1]), {0})"
        ),
        "matches": "regexp_matches({0}, {1})",
        "md5": "md5({0})",
        "normalize": "nfc_normalize({0})",
        "pieces": (
            "flatten(list_transform(range({1}, {2} + 1), lambda n: "
            "list_transform(range(1, length({0}) - n + 2), lambda i: '#' || substr({0}, i, n))))"
        ),
        "shift_right": "({0} >> {1})",
        "stated_costs": (
            "list_sum(list_transform(list_zip({3}, {4}, {5}), "
            "lambda m: CASE WHEN m[2] = {0} THEN (m[3] - 1) * {2}[list_position({1}, m[1])] END))"
        ),
        "unicode_lower": "lower({0})",
        "wanted_words": "list_filter({0}, lambda w: length(w) BETWEEN 1 AND {1} AND NOT list_contains({2}, w))",
        "width_bucket": "len(list_filter({1}, lambda bound: bound <= {0}))",
        "words_with_pairs": (
            "flatten(list_transform(regexp_extract_all({0}, {1}), lambda w: "
            "CASE WHEN length(w) > 2 AND regexp_matches(w, {2}) THEN "
            "list_transform([string_split(w, '')], lambda c: list_transform(c[2:], lambda x, i: c[i] || x))[1] "
            "ELSE [w] END))"
        ),
    }

    def word_occurrences(self, documents: Template, settings: Record) -> Template:
        words = t"SELECT position, {tokeniser.words(column('text', TEXT), settings.folding)} AS terms FROM {documents}"
        is_wanted = t"term <> '' AND {tokeniser.is_short_enough(column('term', TEXT))}"
        return t"SELECT * FROM ({_counted_in_place(words)}) AS words WHERE {is_wanted}"

    def ngram_occurrences(self, documents: Template, settings: Record) -> Template:
        ngrams = tokeniser.ngrams(documents, settings)
        lists = t"SELECT position, prefix, flatten(list(term)) AS terms FROM ({ngrams}) AS ngrams GROUP BY ALL"
        return t"SELECT position, prefix || term AS term, count FROM ({_counted_in_place(lists, 'position, prefix')})"

    def store_occurrences(self, routine: Routine, documents: Template, model: Record, has_terms: Expr) -> None:
        with routine.when(has_terms):
            super().store_occurrences(routine, documents, model, has_terms)
        with routine.otherwise():
            routine.add(Tokenise(documents, row(model.only("model_id", "last_document_key", *tokeniser.TEXT_SETTINGS))))

    def literal(self, value: object, kind: SqlType) -> str:
        if isinstance(value, list) and len(value) > _LONG_LIST:
            # DuckDB parses one string far faster than an expression for each element.
            return f"CAST(CAST({self.quote_text(json.dumps(value))} AS JSON) AS {self.type_name(kind)})"
        return super().literal(value, kind)

    def type_name(self, kind: SqlType) -> str:
        return "DOUBLE" if isinstance(kind, sa.Float) else super().type_name(kind)


DIALECT = DuckDialect()
