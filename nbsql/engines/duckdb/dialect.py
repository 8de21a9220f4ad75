"""DuckDB's spelling."""

from collections.abc import Callable

import sqlalchemy as sa

from nbsql.sql import terms
from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import (
    BOOLEAN,
    INTEGERS,
    TEXTS,
    Expr,
    Record,
    Relation,
    Select,
    SqlType,
    explode,
    named,
    one_of,
)

_SHORT_TEXTS = sa.literal_column("short_texts", BOOLEAN)
"""Settled by the dialect that compiles the query, so that one recorded routine suits texts of any length."""


def _tallied(texts: Select, position: Expr, listed: Expr) -> Relation:
    """Each text's terms counted in place, which keeps its rows together. GROUP BY is faster only for long texts."""
    each = texts.with_only_columns(position, sa.func.list_histogram(listed).label("tally")).subquery("tallies")
    keys, values = sa.func.map_keys(each.c.tally, type_=TEXTS), sa.cast(sa.func.map_values(each.c.tally), INTEGERS)
    return explode("tallied", sa.select(each.c.position, *named(term=keys, count=values)), "term", "count")


def _either_way(in_place: Select, grouped: Select) -> Select:
    return sa.select(one_of((_SHORT_TEXTS, in_place), (~_SHORT_TEXTS, grouped)).subquery("counted"))


class DuckDialect(Dialect):
    spellings = Dialect.spellings | {
        "array": "[{all}]",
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
        "json_keys": "json_keys({0})",
        "json_numbers": "CAST(json_extract_string({0}, '$.*') AS DOUBLE[])",
        # No replacement has 20 characters, and splitting all the rest of the table would take ten times as long.
        "map_characters": (
            "list_reduce(list_distinct(regexp_extract_all({1}, {2})), "
            "lambda mapped, c: replace(mapped, c, string_split(string_split({3}, c || '=')[2][:20], '|')[1]), {0})"
        ),
        "matches": "regexp_matches({0}, {1})",
        "md5": "md5({0})",
        "normalize": "nfc_normalize({0})",
        "nth_largest": "list_sort({0}, 'DESC', 'NULLS LAST')[{1}]",
        "pieces": (
            "flatten(list_transform(range({1}, {2} + 1), lambda n: "
            "list_transform(range(1, length({0}) - n + 2), lambda i: '#' || substr({0}, i, n))))"
        ),
        "shift_right": "({0} >> {1})",
        "unicode_lower": "lower({0})",
        "wanted_words": "list_filter({0}, lambda w: length(w) BETWEEN 1 AND {1} AND NOT list_contains({2}, w))",
        "words_with_pairs": (
            "flatten(list_transform(regexp_extract_all({0}, {1}), lambda w: "
            "CASE WHEN length(w) > 2 AND regexp_matches(w, {2}) THEN "
            "list_transform([string_split(w, '')], lambda c: list_transform(c[2:], lambda x, i: c[i] || x))[1] "
            "ELSE [w] END))"
        ),
    }

    def __init__(self, long_texts: bool = False) -> None:
        super().__init__()
        self._long_texts = long_texts

    def choice(self, conditions: list[Expr], branches: Callable[[], list[str]]) -> str | None:
        return branches()[self._long_texts] if conditions[0] is _SHORT_TEXTS else None

    def word_occurrences(self, documents: Select, settings: Record) -> Select:
        position, text = documents.selected_columns
        found = _tallied(documents, position, terms.words(text, settings.folding))
        wanted = sa.select(found).where(found.c.term != "", terms.is_short_enough(found.c.term))
        return _either_way(wanted, terms.word_occurrences(documents, settings))

    def ngram_occurrences(self, documents: Select, settings: Record) -> Select:
        runs = terms.ngrams(documents, settings).subquery("ngrams")
        by_text = sa.select(runs).group_by(runs.c.position)
        found = _tallied(by_text, runs.c.position, sa.func.flatten(sa.func.list(runs.c.term)))
        return _either_way(sa.select(found), terms.ngram_occurrences(documents, settings))

    def type_name(self, kind: SqlType) -> str:
        return "DOUBLE" if isinstance(kind, sa.Float) else super().type_name(kind)


DIALECT = DuckDialect()
