"""The verbs within one PostgreSQL transaction. Each is a call of the functions that analysts use."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import chain
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.rows import dict_row
lazy import pyarrow as pa
lazy import pyarrow.csv

from nbsql.engines.base import (
    InDatabase,
    Row,
    Scoring,
    Session,
    Source,
    id_mode,
    joined_text,
    kept_names,
    numbered,
    quoted,
    split_name,
)
from nbsql.engines.postgres.sqlstates import NOTE
from nbsql.errors import SourceError
from nbsql.io.readers.rows import Rows
from nbsql.settings import SETTINGS
lazy from nbsql.engines.plain_sql import plain_sql
lazy from nbsql.engines.postgres.arrow import arrow_table
lazy from nbsql.engines.postgres.dialect import DIALECT
lazy from nbsql.sql.dialect import STAGED, Definition
lazy from nbsql.sql.model.tokeniser import SOURCE_DIGEST

FEW_ROWS, FEW_BYTES = 100, 100_000
"""Up to here a write goes through indexes and kept plans, and costs the same whatever the model's size."""


JSON_ROWS = (
    "json_to_recordset($1) AS rows (position bigint, id text, label text, weight float8, text text, terms text[], "
    "counts integer[], digest bigint)"
)
_SOURCE_COLUMNS = ("position", "id", "label", "weight", "text", "terms", "counts", "digest")
_FETCHED_ROWS = 50_000


@cache
def content_digest() -> str:
    return DIALECT.compile(SOURCE_DIGEST)


def _as_json(batch: pa.RecordBatch) -> str:
    wanted = [name for name in batch.schema.names if name in _SOURCE_COLUMNS]
    rows = json.dumps(batch.select(wanted).to_pylist(), ensure_ascii=False, allow_nan=True)
    if batch["weight"].null_count < len(batch):
        for special in ("NaN", "Infinity", "-Infinity"):
            rows = rows.replace(f'"weight": {special},', f'"weight": "{special}",')
    return rows


class PostgresSession(Session):
    dialect = DIALECT

    def __init__(self, connection: sa.Connection, schema: str) -> None:
        self._native: psycopg.Connection[Any] = connection.connection.driver_connection  # type: ignore[assignment]
        self._schema = quoted(schema)
        self._stages: list[str] = []

    def _cursor(self) -> psycopg.RawCursor[Row]:
        return psycopg.RawCursor(self._native, row_factory=dict_row)

    def fetch(self, sql: str, *parameters: object) -> list[Row]:
        with self._cursor() as cursor:
            cursor.execute(sql, parameters or None, prepare=False)
            return cursor.fetchall() if cursor.description is not None else []

    def _call(self, function: str, *first: object, **named: object) -> list[Row]:
        marker = "p_" if function.startswith("_") else ""
        places = [f"${place}" for place in range(1, len(first) + len(named) + 1)]
        places[len(first) :] = [f'"{marker}{name}" => {p}' for name, p in zip(named, places[len(first) :], strict=True)]
        return self.fetch(f"SELECT * FROM {self._schema}.{function}({', '.join(places)})", *first, *named.values())

    def run(self, definition: Definition, /, **arguments: Any) -> list[Row]:
        return self._call(definition.__name__, **arguments)

    def view(self, name: str, model: str | None = None) -> list[Row]:
        only, parameters = ("", ()) if model is None else ("WHERE model = $1", (model,))
        return self.fetch(f'SELECT * FROM {self._schema}.{name} {only} ORDER BY model COLLATE "C", 2', *parameters)

    def describe(self, query: str) -> list[tuple[str, str]]:
        [described] = self._call("_describe", query)
        return list(zip(described["names"], described["types"], strict=True))

    def find_table(self, name: str) -> str | None:
        spellings = dict.fromkeys([quoted(name), *(".".join(map(quoted, split_name(n))) for n in (name, name.lower()))])
        [found] = self.fetch(
            "SELECT (SELECT format('%I.%I', nspname, relname) "
            "FROM unnest($1::text[]) WITH ORDINALITY AS given (name, place) "
            "JOIN pg_class ON pg_class.oid = to_regclass(name) JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "ORDER BY place LIMIT 1) AS name",
            list(spellings),
        )
        return found["name"]  # type: ignore[no-any-return]

    def table_names(self) -> list[str]:
        listed = self.fetch(
            "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND pg_table_is_visible(oid) "
            "AND relnamespace <> 'pg_catalog'::regnamespace ORDER BY 1"
        )
        return [row["relname"] for row in listed]

    def primary_key(self, table: str) -> list[str]:
        keys = self.fetch(
            "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey) "
            "WHERE indrelid = $1::regclass AND indisprimary",
            table,
        )
        return [key["attname"] for key in keys]

    def lock_table(self, table: str) -> None:
        self.fetch("SELECT pg_advisory_xact_lock(hashtext('nbsql into'), hashtext($1))", table)

    def _with_roles(self, source: InDatabase, id: str | None = None) -> tuple[str, list[str]]:
        """The query with its columns named for their roles, as `_source` finds them."""
        columns = source.columns
        chosen = {"id": columns.id, "label": columns.label, "weight": columns.weight, "terms": columns.terms}
        if source.term_and_count:
            chosen["term"], chosen["count"] = source.term_and_count
        chosen |= {f"kept_{place}": index for place, index in enumerate(columns.keep)}
        named = {role: f"c{index}" for role, index in chosen.items() if index is not None}
        named |= {"text": joined_text(columns, DIALECT)} if columns.texts else {}
        named |= {"id": id} if id and "id" not in named else {}
        listed = ", ".join(f"{value} AS {quoted(role)}" for role, value in named.items())
        return f"SELECT {listed} FROM {numbered(source)}", [
            r for r in ("id", "label", "text", "terms", "term") if r in named
        ]

    def _copy(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._call("_new_source")
        self._stages.append("pg_temp.nbsql_source")
        for batch in batches:
            names = [name for name in batch.schema.names if name in _SOURCE_COLUMNS]
            statement = f"COPY pg_temp.nbsql_source ({', '.join(names)}) FROM STDIN"
            with self._cursor() as cursor:
                if "terms" in names:
                    with cursor.copy(statement) as copy:
                        for row in zip(*(batch[name].to_pylist() for name in names), strict=True):
                            copy.write_row(row)
                    continue
                buffer = io.BytesIO()
                pyarrow.csv.write_csv(batch.select(names), buffer, pyarrow.csv.WriteOptions(include_header=False))
                with cursor.copy(f"{statement} (FORMAT csv, ENCODING 'UTF8')") as copy:
                    copy.write(buffer.getbuffer())

    def _noted(self, call: Callable[..., list[Row]], /, *first: object, **named: object) -> Row:
        """The report that the call gives, with the notes that came as warnings."""
        notes: list[str] = []
        # The socket's own handler, since the connection that it belongs to may be the caller's.
        socket = self._native.pgconn
        usual = socket.notice_handler

        def take(result: psycopg.pq.abc.PGresult) -> None:
            notice = psycopg.errors.Diagnostic(result, self._native.info.encoding)
            if notice.sqlstate == NOTE and notice.message_primary:
                notes.append(notice.message_primary)
            elif usual:
                usual(result)

        socket.notice_handler = take
        try:
            return call(*first, **named)[0] | {"notes": notes}
        finally:
            socket.notice_handler = usual

    def write(self, source: Source, tune: str | None, /, **arguments: Any) -> tuple[Row, list[Row]]:
        written: dict[str, Any] = {"ids": id_mode(source)}
        if isinstance(source, Rows):
            first = [batch for _, batch in zip(range(2), source.batches, strict=False)]
            written |= {"id_type": source.id_type, "label_type": source.label_type}
            has_terms, arguments["position_name"] = source.has_terms, source.position_name
            few = len(first) == 1 and len(first[0]) <= FEW_ROWS and first[0].nbytes <= FEW_BYTES
            if few and tune is None and arguments["verb"] not in ("sync", "replace") and "features" not in arguments:
                given = _as_json(first[0])
                return self._noted(self._call, "_write_json", given, has_terms=has_terms, **written, **arguments), []
            self._copy(chain(first, source.batches))
        else:
            [staged] = self._call("_stage", *self._with_roles(source))
            self._stages.append("pg_temp.nbsql_source")
            written |= {"id_type": staged["id_type"], "label_type": staged["label_type"]}
            has_terms = not source.columns.texts
        report = self._noted(self._call, "_write_staged", has_terms=has_terms, **written, **arguments)
        if tune is None:
            return report, []
        fixed = {name: value for name, value in arguments.items() if name in ("model", *(s.name for s in SETTINGS))}
        return report, self._call("_tune", metric=tune, **({} if has_terms else written), **fixed)

    def run_on(self, source: Source, definition: Definition, /, **arguments: Any) -> list[Row]:
        if isinstance(source, Rows):
            self._copy(source.batches)
            # The routine drops it.
            self._stages.pop()
        else:
            self._call("_stage", *self._with_roles(source))
        return self.run(definition, query=STAGED, **arguments)

    def drop_stages(self) -> None:
        if self._stages:
            self.fetch(f"DROP TABLE {', '.join(self._stages)}")
            self._stages.clear()

    def predict_text(self, model: str, text: str | None, scoring: Scoring) -> list[Row]:
        return self._call("_predict_text", model, text, scoring.top, scoring.min_probability)

    def _scored(self, query: str) -> str:
        """A FROM item of the query's id, digest and kept columns, with the predictions.

        Its parameters are the model, the query, top, min_probability, and the rows that the query reads as $1.
        """
        types = dict(self.describe(query.replace(JSON_ROWS, JSON_ROWS.replace("$1", "NULL"))))
        names = {"given_id": "id", "digest": "text_digest"} | {name: name for name in types if name.startswith("kept_")}
        carried = [name for name in names if name in types]
        return (
            f"{self._schema}._score($1, $2, '{', '.join(f'given.{name}' for name in carried)}', $3, $4, $5) AS scored "
            f"(model_version bigint, {''.join(f'{names[name]} {types[name]}, ' for name in carried)}"
            "label text, probability float8, known_terms bigint, rank integer, log_score float8)"
        )

    def _canonical(self, source: InDatabase) -> str:
        """The query as `_score` reads it."""
        return str(self._call("_source", *self._with_roles(source, id="row_number() OVER ()"))[0]["sql"])

    def predict(self, model: str, source: Source, scoring: Scoring) -> Iterator[pa.Table]:
        results, options = scoring.columns, (scoring.top, scoring.min_probability)
        kept = [f"kept_{index}" for index in range(len(kept_names(source)))]
        if isinstance(source, InDatabase):
            query = self._canonical(source)
            sql = f"SELECT 0 AS position, id, {', '.join(results + kept)} FROM {self._scored(query)}"
            yield from self._streamed(sql, (model, query, *options, None))
            return
        query = f"SELECT position AS given_id, label, text, terms, counts FROM {JSON_ROWS}"
        sql = f"SELECT id, {', '.join(results)} FROM {self._scored(query)}"
        for batch in source.batches:
            places = batch.set_column(0, "position", pa.arange(0, len(batch)))
            for table in self._streamed(sql, (model, query, *options, _as_json(places))):
                rows = pa.Table.from_batches([batch]).take(table["id"])
                yield pa.table({n: (table if n in results else rows)[n] for n in ("position", "id", *results, *kept)})

    def _streamed(self, sql: str, parameters: tuple[object, ...]) -> Iterator[pa.Table]:
        with psycopg.RawServerCursor(self._native, "nbsql_predictions") as cursor:
            cursor.execute(sql, parameters)
            while True:
                rows = cursor.fetchmany(_FETCHED_ROWS)
                yield arrow_table(rows, cursor.description or [])
                if len(rows) < _FETCHED_ROWS:
                    return

    def tally(self, model: str, source: Source) -> list[Row]:
        if isinstance(source, InDatabase):
            return self._call("_tally", model, self._call("_source", *self._with_roles(source))[0]["with_digests"])
        query = f"SELECT id, label, text, terms, counts, {content_digest()} AS digest FROM {JSON_ROWS}"
        return [row for batch in source.batches for row in self._call("_tally", model, query, _as_json(batch))]

    def scorable(self, source: Source) -> str:
        if isinstance(source, InDatabase):
            return f"(SELECT *, {content_digest()} AS digest FROM ({self._canonical(source)}) AS source)"
        if source.kept:
            raise SourceError("on PostgreSQL, columns of a file cannot be kept in a table: load the file first")
        self._copy(source.batches)
        return (
            f"(SELECT CAST(id AS {source.id_type}) AS given_id, id, label, text, terms, counts, "
            f"{content_digest()} AS digest FROM pg_temp.nbsql_source)"
        )

    def score(self, model: str, scorable: str, scoring: Scoring, subset: bool) -> str:
        query = f"SELECT * FROM {scorable} AS due"
        sql = f"CREATE TEMP TABLE nbsql_scored AS SELECT * FROM {self._scored(query)}"
        self.fetch(sql, model, query, scoring.top, scoring.min_probability, None)
        self._stages.append("pg_temp.nbsql_scored")
        return "pg_temp.nbsql_scored"

    def scoring_sql(self, model: Row, source: Source, scoring: Scoring) -> str:
        def public(name: str) -> str:
            """A role that only scores reads the settings from the view `models`."""
            return f"{self._schema}.{name.replace('_models', 'models')}".rstrip(".")

        return plain_sql(DIALECT, public, model, source, scoring)

    def follow(self, model: str, table: str, columns: Mapping[str, Any], **arguments: Any) -> Row:
        named = {"name": model, "source": table, **columns, **arguments}
        places = ", ".join(f"{name} => ${place}" for place, name in enumerate(named, start=1))
        return self._noted(self.fetch, f"SELECT * FROM {self._schema}._follow({places})", *named.values())

    def unfollow(self, model: str) -> None:
        self._call("unfollow", model)

    def catch_up(self, model: str) -> Row:
        return self._call("catch_up", model)[0]

    def check_table(self, model: str, repair: bool) -> list[Row]:
        return self._call("_check_table", model, repair)
