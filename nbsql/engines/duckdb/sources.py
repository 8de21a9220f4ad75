"""Staging a source in a temporary table, from which every statement can read it again."""

lazy import pyarrow as pa

from nbsql.engines.base import InDatabase, Source, joined_text, numbered
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.runner import compiled
from nbsql.engines.runner_session import Staged
from nbsql.errors import SourceError
from nbsql.io.readers.rows import Rows
from nbsql.sql.model.tokeniser import SOURCE_DIGEST
from nbsql.value_types import ValueType

_TYPES: dict[str, ValueType] = {
    **dict.fromkeys(("TINYINT", "UTINYINT", "SMALLINT"), "smallint"),
    **dict.fromkeys(("USMALLINT", "INTEGER"), "integer"),
    **dict.fromkeys(("UINTEGER", "BIGINT"), "bigint"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "double precision"),
    "DECIMAL": "numeric",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "UUID": "uuid",
}
_SIZE = "coalesce(strlen(text), 8 * len(terms), 0) AS size"
_NO_TERMS = "CAST(NULL AS TEXT[]) AS terms, CAST(NULL AS INTEGER[]) AS counts"


def stage(runner: DuckRunner, source: Source) -> Staged:
    """Bind the stage `source`. It also has `size`, the kept columns and, from a query, `given_id`."""
    staged = _stage_rows(runner, source) if isinstance(source, Rows) else _stage_query(runner, source)
    # An expression, so that digests are taken only where they are used, and there on every core.
    digest = f"coalesce(given_digest, {compiled(SOURCE_DIGEST, DIALECT)}) AS digest"
    runner.stages["source"] = f"(SELECT *, {digest} FROM {runner.stages['source']})"
    return staged


def _stage_rows(runner: DuckRunner, rows: Rows) -> Staged:
    table = None
    for batch in rows.batches:
        content = "CAST(NULL AS TEXT) AS text" if rows.has_terms else _NO_TERMS
        digest = "digest" if "digest" in batch.schema.names else "CAST(NULL AS BIGINT)"
        columns = ", ".join(name for name in batch.schema.names if name != "digest")
        query = f"SELECT *, {_SIZE} FROM (SELECT {columns}, {content}, {digest} AS given_digest FROM nbsql_batch)"
        with runner.reading("nbsql_batch", pa.Table.from_batches([batch])):
            table = runner.append(table, "source", query)
    runner.stages["source"] = table or runner.stage(
        "source",
        f"SELECT 0 AS position, '' AS id, '' AS label, 1e0 AS weight, '' AS text, {_NO_TERMS}, 0 AS given_digest, "
        "0 AS size" + "".join(f", '' AS kept_{index}" for index in range(len(rows.kept))) + " LIMIT 0",
    )
    return Staged(rows.has_terms, rows.id_type, rows.label_type)


def _stage_query(runner: DuckRunner, source: InDatabase) -> Staged:
    types = [row["column_type"] for row in runner.fetch(f"DESCRIBE FROM {numbered(source)}")]
    columns = source.columns

    def value_type(index: int | None) -> ValueType:
        return "text" if index is None else _TYPES.get(types[index].partition("(")[0], "text")

    def as_text(index: int | None) -> str:
        text = f"CAST({'NULL' if index is None else f'c{index}'} AS TEXT)"
        if value_type(index) in ("double precision", "numeric"):
            return rf"regexp_replace({text}, '\.0+$|(\.[0-9]*[1-9])0+$', '\1')"
        return text

    weight = f"CAST({'NULL' if columns.weight is None else f'c{columns.weight}'} AS DOUBLE) AS weight"
    given_id = "NULL" if columns.id is None else f"c{columns.id}"
    kept = "".join(f", c{index} AS kept_{place}" for place, index in enumerate(columns.keep))
    common = f"{as_text(columns.id)} AS id, {as_text(columns.label)} AS label, {weight}, {given_id} AS given_id{kept}"
    if source.term_and_count:
        term, count = source.term_and_count
        each = f"CAST(c{term} AS TEXT)", "1" if count is None else f"c{count}"
        if count is not None and not types[count].endswith(("INT", "INTEGER")):
            fractions = runner.fetch(f"SELECT c{count} AS n FROM {numbered(source)} WHERE c{count} % 1 <> 0 LIMIT 1")
            for row in fractions:
                raise SourceError(f"a term's count must be a whole number, not {row['n']}")
        packed = (
            f"SELECT {common}, list_sort(list(row({each[0]}, CAST({each[1]} AS INTEGER)))) AS pairs "
            f"FROM {numbered(source)} GROUP BY ALL ORDER BY given_id"
        )
        unpacked = "list_transform(pairs, lambda p: p[1]) AS terms, list_transform(pairs, lambda p: p[2]) AS counts"
        query = f"SELECT * EXCLUDE (pairs), CAST(NULL AS TEXT) AS text, {unpacked} FROM ({packed})"
    elif columns.terms is not None:
        listed = f"CAST(c{columns.terms} AS TEXT[])"
        content = f"CAST(NULL AS TEXT) AS text, {listed} AS terms, list_transform({listed}, lambda t: 1) AS counts"
        query = f"SELECT {common}, {content} FROM {numbered(source)}"
    else:
        query = f"SELECT {common}, {joined_text(columns, DIALECT)} AS text, {_NO_TERMS} FROM {numbered(source)}"
    runner.stages["source"] = runner.stage(
        "source",
        f"SELECT row_number() OVER () AS position, *, {_SIZE}, CAST(NULL AS BIGINT) AS given_digest FROM ({query})",
    )
    return Staged(not columns.texts, value_type(columns.id), value_type(columns.label))
