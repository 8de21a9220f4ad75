"""The verbs within one DuckDB transaction."""

from collections.abc import Iterator
from typing import Any

lazy import pyarrow as pa

from nbsql.engines.base import Row, Scoring, Source, kept_names, quoted, split_name
from nbsql.engines.duckdb import scoring as bulk
from nbsql.engines.duckdb import sources
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.plain_sql import plain_sql
from nbsql.engines.runner_session import RunSession, Staged
from nbsql.io.readers.rows import Rows
from nbsql.sql.dialect import Definition
from nbsql.sql.model.tables import SOURCE
from nbsql.sql.scoring.bulk import MODEL, SOURCE_TYPES
from nbsql.sql.training import labels
from nbsql.sql.tuning import held_out, metrics
from nbsql.value_types import sql_type

_LABELLED = t"SELECT * REPLACE (actual AS label) FROM ({labels.as_in_model(SOURCE, MODEL.model_id)})"
_TRAINED = t"""
    SELECT position, label, trained_key FROM ({held_out.with_trained_key(SOURCE, MODEL.model_id)})
    WHERE trained_key IS NOT NULL"""


class DuckSession(RunSession[DuckRunner]):
    def arrow(self, definition: Definition, /, **arguments: Any) -> pa.Table:
        with self._runner.result(DIALECT.routine(definition), arguments) as sql:
            assert sql is not None
            return self._runner.arrow(sql)

    def view(self, name: str, model: str | None = None) -> list[Row]:
        only = "" if model is None else f"WHERE model = {DIALECT.quote_text(model)}"
        return self._runner.fetch(f"FROM {self._runner.table(name)} {only} ORDER BY 1, 2")

    def fetch(self, sql: str) -> list[Row]:
        self._runner.has_written |= not sql.startswith("SELECT")
        return self._runner.fetch(sql)

    def describe(self, query: str) -> list[tuple[str, str]]:
        return [(row["column_name"], row["column_type"]) for row in self._runner.fetch(f"DESCRIBE FROM (\n{query}\n)")]

    def _tables(self) -> dict[tuple[str, ...], str]:
        """Every table and view by each way to write its name, in lower case. The nearest one takes a short name."""
        listed = self._runner.fetch(
            "SELECT table_catalog, table_schema, table_name, table_schema = current_schema() AS near "
            "FROM information_schema.tables ORDER BY table_catalog = 'temp', table_catalog = current_database(), near"
        )
        tables: dict[tuple[str, ...], str] = {}
        for *parts, near in map(dict.values, listed):
            catalog, schema, name = (part.lower() for part in parts)
            spellings = [(catalog, schema, name), (schema, name), *([(catalog, name), (name,)] if near else [])]
            tables |= dict.fromkeys(spellings, ".".join(map(quoted, parts)))
        return tables

    def find_table(self, name: str) -> str | None:
        tables = self._tables()
        return tables.get((name.lower(),)) or tables.get(tuple(split_name(name.lower())))

    def table_names(self) -> list[str]:
        return sorted(split_name(table)[-1] for spelling, table in self._tables().items() if len(spelling) == 1)

    def primary_key(self, table: str) -> list[str]:
        place = ", ".join(map(DIALECT.quote_text, split_name(table)))
        keys = self._runner.fetch(
            "SELECT unnest(constraint_column_names) AS name FROM duckdb_constraints() "
            f"WHERE constraint_type = 'PRIMARY KEY' AND (database_name, schema_name, table_name) = ({place})"
        )
        return [key["name"] for key in keys]

    def _stage(self, source: Source, digests: bool = False) -> Staged:
        staged = sources.stage(self._runner, source)
        self._runner.bind("source", SOURCE_TYPES, {"has_terms": staged.has_terms})
        return staged

    def predict_text(self, model: str, text: str | None, scoring: Scoring) -> list[Row]:
        self._runner.ascii_only = text is None or text.isascii()
        return super().predict_text(model, text, scoring)

    def predict(self, model: str, source: Source, scoring: Scoring) -> Iterator[pa.Table]:
        self._start(model, scoring)
        self._stage(source)
        id = "id" if isinstance(source, Rows) else "position" if source.columns.id is None else "given_id"
        kept = "".join(f", kept_{index}" for index in range(len(kept_names(source))))
        shape: bulk.Shape = "best" if scoring.top is None else "top"
        for statement in bulk.statements(self._runner, shape, f"{id} AS given{kept}"):
            yield self._runner.arrow(
                f"SELECT position, given AS id, * EXCLUDE (position, given) FROM ({statement}) "
                f"ORDER BY position{'' if scoring.top is None else ', rank'}"
            )

    def tally(self, model: str, source: Source) -> list[Row]:
        self._start(model, Scoring())
        self._stage(source)
        runner = self._runner
        runner.stages["source"] = runner.stage("source", runner.sql(_LABELLED))
        trained = runner.stage("trained", runner.sql(_TRAINED))
        [held] = runner.fetch(f"SELECT list(trained_key) AS keys, list(label) AS actual FROM {trained}")
        if held["keys"]:
            runner.stages["source"] = f"(FROM {runner.stages['source']} ANTI JOIN {trained} USING (position))"
        rows = [row for statement in bulk.statements(runner, "tally") for row in runner.fetch(statement)]
        return [*rows, *(self.run(metrics._held_out_tally, model=model, **held) if held["keys"] else ())]

    def scorable(self, source: Source) -> str:
        staged = self._stage(source, digests=True)
        rows = f"FROM {self._runner.stages['source']}"
        if isinstance(source, Rows):
            return f"(SELECT *, CAST(id AS {sql_type(staged.id_type)}) AS given_id {rows})"
        return f"({rows})" if source.columns.id is not None else f"(SELECT * REPLACE (position AS given_id) {rows})"

    def score(self, model: str, scorable: str, scoring: Scoring, subset: bool) -> str:
        runner, stored = self._runner, self._start(model, scoring)
        source = runner.stages["source"] = runner.stage("due", f"FROM {scorable}") if subset else scorable
        kept = "".join(f", {name}" for name, _ in self.describe(f"FROM {source}") if name.startswith("kept_"))
        table = None
        columns = f"given_id AS id, CAST({stored['version']} AS BIGINT) AS model_version, digest AS text_digest{kept}"
        for rows in bulk.statements(runner, "best" if scoring.top is None else "top", columns):
            if table is None:
                table = runner.stage("scored", rows)
            else:
                runner.execute(f"INSERT INTO {table} {rows}")
        assert table is not None
        return table

    def scoring_sql(self, model: Row, source: Source, scoring: Scoring) -> str:
        return plain_sql(DIALECT, self._runner.table, model, source, scoring)
