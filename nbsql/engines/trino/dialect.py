"""Trino's spelling."""

from collections.abc import Callable
from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import Expr, SqlType, is_constant
from nbsql.sql.compiler.templates import Unnested
from nbsql.sql.dialect import Dialect

# Java 17 knows Unicode 13, and basic folding needs 14, which added these capitals.
_NEW_CAPITALS = "\u2c2f\ua7c0\ua7d0\ua7d6\ua7d8" + "".join(
    chr(point) for point in range(0x10570, 0x10596) if point not in (0x1057B, 0x1058B, 0x10593)
)


class TrinoDialect(Dialect):
    spellings = Dialect.spellings | {
        "array_position": "nullif(array_position({0}, {1}), 0)",
        "array_text": "array_join({0}, {1})",
        "at_milliseconds": "CAST(from_unixtime({0} / 1e3, 'UTC') AS TIMESTAMP(6) WITH TIME ZONE)",
        "break_runs": "regexp_replace({0}, {1} || '{{{2}}}', '$0' || {3})",
        "bytes": "length(to_utf8({0}))",
        "digest": "from_base(substr(to_hex(md5(to_utf8({0}))), 1, 15), 16)",
        "element": "element_at({0}, {1})",
        "epoch_milliseconds": "CAST(to_unixtime(current_timestamp) * 1000 AS BIGINT)",
        "from_index": "slice({0}, {1}, cardinality({0}))",
        "is_ascii": "(length(to_utf8({0})) = length({0}))",
        "json_field": (
            "CASE WHEN json_size({0}, '$[\"' || {1} || '\"]') IS NOT NULL "
            "THEN json_extract_scalar({0}, '$[\"' || {1} || '\"]') WHEN {0} IS NOT NULL THEN fail({2}) END"
        ),
        "json_string": "json_format(CAST({0} AS JSON))",
        "label_set": (
            "array_join(array_sort(array_distinct(transform({0}, w -> nullif(trim(CAST(w AS VARCHAR)), '')))), {1})"
        ),
        "map_characters": (
            "reduce(array_distinct(regexp_extract_all({1}, {2})), CAST({0} AS VARCHAR), "
            "(mapped, c) -> replace(mapped, c, coalesce(split_part(split_part({4}, c || '=', 2), '|', 1), "
            "normalize(c, NFKC))), mapped -> mapped)"
        ),
        "matches": "regexp_like({0}, {1})",
        "md5": "lower(to_hex(md5(to_utf8({0}))))",
        "not_materialized": "",
        "normalize": "normalize({0}, NFC)",
        "of_document": "array_agg({0}) OVER (PARTITION BY position)",
        # A lambda may not hold a subquery, so the arguments come in as a row.
        "pieces": (
            "flatten(transform(ARRAY[ROW({0}, {1}, {2})], p -> flatten(transform("
            "filter(sequence(0, 6), n -> n BETWEEN p[2] AND least(p[3], length(p[1]))), n -> "
            "transform(sequence(1, length(p[1]) - n + 1), i -> '#' || substr(p[1], i, n))))))"
        ),
        "replace_all": "regexp_replace({0}, {1}, {2})",
        "shift_right": "bitwise_right_shift({0}, {1})",
        "split": "split({0}, {1})",
        "stated_costs": (
            "reduce(zip({3}, {4}, {5}), 0e0, (total, m) -> total + coalesce(IF(m[2] = {0}, "
            "(m[3] - 1) * element_at({2}, nullif(array_position({1}, m[1]), 0))), 0), total -> total)"
        ),
        # A double's own text is like 1.5E0.
        "text_of": (
            "IF(typeof({0}) IN ('double', 'real'), "
            "json_format(CAST(try_cast(CAST({0} AS VARCHAR) AS DOUBLE) AS JSON)), CAST({0} AS VARCHAR))"
        ),
        "unicode_lower": f"translate(lower({{0}}), '{_NEW_CAPITALS}', '{_NEW_CAPITALS.lower()}')",
        "wanted_words": "filter({0}, w -> length(w) BETWEEN 1 AND {1} AND NOT contains({2}, w))",
        "words_with_pairs": (
            "flatten(transform(regexp_extract_all({0}, {1}), w -> if(length(w) > 2 AND regexp_like(w, {2}), "
            "regexp_extract_all(w, '(?=(..))', 1), ARRAY[w])))"
        ),
    }

    has_history_table = False
    """A model's last entries are in its row, so that they commit with it and cost no statement."""

    def type_name(self, kind: SqlType) -> str:
        if isinstance(kind, sa.ARRAY):
            return f"ARRAY({self.type_name(kind.item_type)})"
        if isinstance(kind, sa.String):
            return "VARCHAR"
        return "DOUBLE" if isinstance(kind, sa.Float) else super().type_name(kind)

    def choice(self, conditions: list[Expr], branches: Callable[[], list[str]]) -> str | None:
        """A union with its conditions outside its branches too, which makes Trino drop the dead ones whole.

        It would keep an aggregate of no rows, as a branch on one node, and then gather the whole union there.
        """
        known = [self.compile(condition) if is_constant(condition) else None for condition in conditions]
        if not any(known) or not (queries := branches())[0].startswith("SELECT"):
            return None
        guarded = []
        for place, (query, own) in enumerate(zip(queries, [*known, None], strict=True)):
            tests = [f"({own or 'true'})", *(f"NOT ({earlier})" for earlier in known[:place] if earlier)]
            guarded.append(f"SELECT * FROM ({query}) AS branch WHERE {' AND '.join(tests)}")
        return " UNION ALL ".join(guarded)

    def unnested(self, part: Unnested) -> Template:
        names = part.arrays.split(", ")
        each, packed = (", ".join(f"{alias}.{name}" for name in names) for alias in ("each", "packed"))
        return t"""
            (SELECT {part.others!s}, {each!s} FROM (
                {part.rows}
            ) AS packed CROSS JOIN UNNEST({packed!s}) AS each ({part.arrays!s}))"""


DIALECT = TrinoDialect()
