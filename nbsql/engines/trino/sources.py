"""A source as a query with the columns of `tables.SOURCE_COLUMNS`, then `given_id` and the kept ones."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.types as types

from nbsql.engines.base import InDatabase, Source, joined_text, numbered
from nbsql.engines.runner import compiled
from nbsql.engines.runner_session import Staged
from nbsql.engines.trino.dialect import DIALECT
from nbsql.engines.trino.runner import TrinoRunner
from nbsql.io.readers.rows import Rows
from nbsql.sql.model.tokeniser import SOURCE_DIGEST
from nbsql.value_types import ValueType, sql_type

_TYPES: dict[str, ValueType] = {
    **dict.fromkeys(("tinyint", "smallint"), "smallint"),
    **dict.fromkeys(("real", "double"), "double precision"),
    "integer": "integer",
    "bigint": "bigint",
    "decimal": "numeric",
    "boolean": "boolean",
    "date": "date",
    "uuid": "uuid",
}
_SENT = {
    "position": "BIGINT",
    "id": "VARCHAR",
    "label": "VARCHAR",
    "weight": "DOUBLE",
    "text": "VARCHAR",
    "terms": "ARRAY(VARCHAR)",
    "counts": "ARRAY(INTEGER)",
    "digest": "BIGINT",
}
_NO_TERMS = "CAST(NULL AS ARRAY(VARCHAR)) AS terms, CAST(NULL AS ARRAY(INTEGER)) AS counts"
_DIGEST = compiled(SOURCE_DIGEST, DIALECT)

_CHUNK_CHARACTERS = 750_000
"""Trino takes statements of a million characters by default, and the rest of a scoring query needs room."""
_INLINE_CHARACTERS = 10_000
_BUCKETS = 1024
_RENUMBERED_ROWS = 10_000


NUMBER = f"(row_number() OVER (PARTITION BY bucket) - 1) * {_BUCKETS} + bucket + 1"
"""Unique, and with few gaps, among `bucketed` rows. One sequence would take them all through one node."""


def bucketed(query: str) -> str:
    return f"(SELECT *, random({_BUCKETS}) AS bucket FROM ({query}))"


def storable_type(kind: ValueType) -> str:
    """Iceberg has no small integers."""
    return sql_type("integer" if kind == "smallint" else kind)


def stage(runner: TrinoRunner, source: Source) -> Staged:
    """Bind the stage `source`, reading the caller's query once."""
    if isinstance(source, Rows):
        runner.stages["source"] = loaded(runner, source)
        return Staged(source.has_terms, source.id_type, source.label_type)
    query, staged = of_query(runner, source)
    content = ", ".join(name for name in _SENT if name != "position")
    order = "CAST(given_id AS BIGINT)" if staged.id_type in ("smallint", "integer", "bigint") else "0"
    table, rows = runner.keep(f"SELECT {NUMBER} AS position, {order} AS number, {content} FROM {bucketed(query)}")
    if rows <= _RENUMBERED_ROWS:
        table = (
            f"(SELECT row_number() OVER (ORDER BY number, id, digest, position) AS position, {content} FROM {table})"
        )
    runner.stages["source"] = table
    return staged


def of_query(runner: TrinoRunner, source: InDatabase) -> tuple[str, Staged]:
    """Without `position`."""
    types = [kind for _, kind in runner.client.describe(source.query)]
    columns = source.columns

    def value_type(index: int | None) -> ValueType:
        return "text" if index is None else _TYPES.get(types[index].partition("(")[0], "text")

    def as_text(index: int | None) -> str:
        value = "NULL" if index is None else f"c{index}"
        if value_type(index) not in ("double precision", "numeric"):
            return f"CAST({value} AS VARCHAR)"
        # A double's own text is like 1.5E0, and its JSON is the shortest that reads back the same.
        digits = f"json_format(CAST({value} AS JSON))"
        plain = value if value_type(index) == "numeric" else f"try_cast({digits} AS DECIMAL(38, 20))"
        return rf"regexp_replace(coalesce(CAST({plain} AS VARCHAR), {digits}), '\.0+$|(\.[0-9]*[1-9])0+$', '$1')"

    weight = f"CAST({'NULL' if columns.weight is None else f'c{columns.weight}'} AS DOUBLE) AS weight"
    given_id = "CAST(NULL AS BIGINT)" if columns.id is None else f"c{columns.id}"
    kept = "".join(f", c{index} AS kept_{place}" for place, index in enumerate(columns.keep))
    common = f"{as_text(columns.id)} AS id, {as_text(columns.label)} AS label, {weight}, {given_id} AS given_id{kept}"
    no_text = "CAST(NULL AS VARCHAR) AS text"
    if source.term_and_count:
        term, count = source.term_and_count
        refusal = f"fail('a term''s count must be a whole number, not ' || {as_text(count)})"
        whole = "1" if count is None else f"CAST(IF(c{count} % 1 <> 0, {refusal}, c{count}) AS INTEGER)"
        pairs = f"SELECT {common}, CAST(c{term} AS VARCHAR) AS term, {whole} AS n FROM {numbered(source)}"
        content = "array_agg(term ORDER BY term, n) AS terms, array_agg(n ORDER BY term, n) AS counts"
        query = f"SELECT id, label, weight, given_id, {no_text}, {content} FROM ({pairs}) GROUP BY 1, 2, 3, 4"
    elif columns.terms is not None:
        listed = f"CAST(c{columns.terms} AS ARRAY(VARCHAR))"
        content = f"{listed} AS terms, transform({listed}, term -> 1) AS counts"
        query = f"SELECT {common}, {no_text}, {content} FROM {numbered(source)}"
    else:
        query = f"SELECT {common}, {joined_text(columns, DIALECT)} AS text, {_NO_TERMS} FROM {numbered(source)}"
    staged = Staged(not columns.texts, value_type(columns.id), value_type(columns.label))
    return f"SELECT *, {_DIGEST} AS digest FROM ({query})", staged


def _length(text: str) -> int:
    """In a statement: Java counts UTF-16 units, and a quote is written twice."""
    return len(text.encode("utf-16-le")) // 2 + text.count("'")


def chunks(batch: pa.RecordBatch, kept: int = 0) -> Iterator[str]:
    """The rows as JSON arrays that each fit a statement. Trino parses VALUES far slower."""
    names = [*_SENT, *(f"kept_{index}" for index in range(kept))]
    columns = [batch[name].to_pylist() if name in batch.schema.names else [None] * len(batch) for name in names]
    rows: list[str] = []
    size = 0
    for row in zip(*columns, strict=True):
        cells = [str(cell) if isinstance(cell, float) else cell for cell in row]
        spelled = json.dumps(cells, ensure_ascii=False, separators=(",", ":"), default=str)
        length = _length(spelled) + 1
        if rows and size + length > _CHUNK_CHARACTERS:
            yield f"[{','.join(rows)}]"
            rows, size = [], 0
        rows.append(spelled)
        size += length
    if rows:
        yield f"[{','.join(rows)}]"


def unpacked(chunked: str, kept: dict[str, str] | None = None) -> str:
    """The rows of a query of JSON `chunk`s."""
    types = _SENT | (kept or {})
    # JSON has no NaN, so doubles come as text.
    row = ", ".join(f'"{name}" {"VARCHAR" if kind == "DOUBLE" else kind}' for name, kind in types.items())
    as_double = "CAST(replace(replace({}, 'inf', 'Infinity'), 'nan', 'NaN') AS DOUBLE)"
    values = {name: as_double.format(name) if kind == "DOUBLE" else name for name, kind in types.items()}
    values["digest"] = f"coalesce(digest, {_DIGEST})"
    return (
        f"SELECT {', '.join(f'{value} AS {name}' for name, value in values.items())} FROM ({chunked}) "
        f"CROSS JOIN UNNEST(CAST(json_parse(chunk) AS ARRAY(ROW({row}))))"
    )


def one_chunk(chunk: str) -> str:
    return f"SELECT {DIALECT.quote_text(chunk)} AS chunk"


def loaded(runner: TrinoRunner, rows: Rows) -> str:
    """The rows as a FROM item. All but a few go into a working table."""
    kept: dict[str, str] = {f"kept_{index}": "VARCHAR" for index in range(len(rows.kept))}

    def all_chunks() -> Iterator[str]:
        for batch in rows.batches:
            kept.update({name: _kept_type(batch[name].type) for name in kept})
            yield from chunks(batch, len(kept))

    remaining = all_chunks()
    first = list(islice(remaining, 2)) or ["[]"]
    runner.in_hand = len(first) == 1 and len(first[0]) <= _INLINE_CHARACTERS
    if runner.in_hand:
        return f"({unpacked(one_chunk(first[0]), kept)})"
    table = None
    for number, chunk in enumerate(chain(first, remaining)):
        # A document that is too long for a statement goes in pieces.
        step = len(chunk) if _length(chunk) <= _CHUNK_CHARACTERS + 2 else _CHUNK_CHARACTERS // 2
        for start in range(0, len(chunk), step):
            text = DIALECT.quote_text(chunk[start : start + step])
            piece = f"SELECT {number} AS number, {start} AS start, CAST({text} AS VARCHAR) AS piece"
            if table is None:
                table, _ = runner.keep(piece)
            else:
                runner.write(f"INSERT INTO {table} {piece}")
    joined = f"SELECT array_join(array_agg(piece ORDER BY start), '') AS chunk FROM {table} GROUP BY number"
    return runner.keep(unpacked(joined, kept))[0]


def _kept_type(kind: Any) -> str:
    tests = {"BIGINT": types.is_integer, "DOUBLE": types.is_floating, "BOOLEAN": types.is_boolean}
    return next((name for name, test in tests.items() if test(kind)), "VARCHAR")
