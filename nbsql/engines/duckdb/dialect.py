"""DuckDB's spelling."""

from typing import ClassVar

import sqlalchemy as sa

from nbsql.sql import terms
from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import BOOLEAN, INTEGERS, TEXTS, Select, Spelled, SqlType, explode, named, one_of


class DuckDialect(Dialect):
    spellings: ClassVar[dict[str, str]] = Dialect.spellings | {
        "array": "[{all}]",
        "array_position": "list_position({0}, {1})",
        "bytes": "strlen({0})",
        "cardinality": "len({0})",
        "digest": "CAST('0x' || substr(md5({0}), 1, 15) AS BIGINT)",
        "distinct_sorted": "list_sort(list_distinct({0}))",
        "epoch_milliseconds": "epoch_ms(now())",
        "extract_all": "regexp_extract_all({0}, {1})",
        "in_place": "true",
        "is_ascii": "(strlen({0}) = length({0}))",
        "json_keys": "json_keys({0})",
        "json_numbers": "CAST(json_extract_string({0}, '$.*') AS DOUBLE[])",
        "matches": "regexp_matches({0}, {1})",
        "md5": "md5({0})",
        "normalize": "nfc_normalize({0})",
        "pieces": (
            "flatten(list_transform(range({1}, {2} + 1), lambda n: "
            "list_transform(range(1, length({0}) - n + 2), lambda i: '#' || substr({0}, i, n))))"
        ),
        "shift_right": "({0} >> {1})",
        "unicode_lower": "lower({0})",
        "wanted_words": "list_filter({0}, lambda w: length(w) BETWEEN 1 AND {1} AND NOT list_contains({2}, w))",
    }

    def word_occurrences(self, documents: Select) -> Select:
        """`in_place` counts each text's words by themselves. That is slower than GROUP BY for a long text, but
        faster for a short one, and keeps a document's rows together for the steps that follow."""
        position, text = documents.selected_columns
        tallies = documents.with_only_columns(position, sa.func.list_histogram(terms.words(text)).label("tally"))
        each = tallies.subquery("tallies")
        lists = named(
            term=sa.func.map_keys(each.c.tally, type_=TEXTS), count=sa.cast(sa.func.map_values(each.c.tally), INTEGERS)
        )
        found = explode("words", sa.select(each.c.position, *lists), "term", "count")
        in_place = Spelled("in_place", BOOLEAN)
        counted = one_of(
            (in_place, sa.select(found).where(in_place, found.c.term != "", terms.is_short_enough(found.c.term))),
            (~in_place, terms.word_occurrences(documents.where(~in_place))),
        )
        return sa.select(counted.subquery("counted"))

    def type_name(self, kind: SqlType) -> str:
        return "DOUBLE" if isinstance(kind, sa.Float) else super().type_name(kind)


DIALECT = DuckDialect()
