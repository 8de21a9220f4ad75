"""The verbs within one DuckDB transaction."""

from collections.abc import Iterator
from typing import Any

lazy import pyarrow as pa

from nbsql.engines.base import Row, Scoring, Source, kept_names, quoted, split_name
from nbsql.engines.duckdb import sources
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.runner import DuckRunner
from nbsql.engines.loaded_models import LoadedModels
from nbsql.engines.plain_sql import plain_sql
from nbsql.engines.runner_session import RunSession, Staged
from nbsql.io.readers.rows import Rows
from nbsql.sql.compiler.expressions import TEXTS
from nbsql.sql.dialect import Definition
from nbsql.sql.model.tables import SOURCE
from nbsql.sql.scoring.bulk import MODEL, SOURCE_TYPES
from nbsql.sql.training import labels
from nbsql.sql.tuning import held_out, metrics
from nbsql.value_types import sql_type
lazy from nbsql.in_memory.weights import Weights

_LABELLED = t"SELECT * REPLACE (actual AS label) FROM ({labels.as_in_model(SOURCE, MODEL.model_id)})"
_TRAINED = t"""
    SELECT position, label, trained_key FROM ({held_out.with_trained_key(SOURCE, MODEL.model_id)})
    WHERE trained_key IS NOT NULL"""
_TALLY = metrics.tally(t"(SELECT *, label AS predicted FROM nbsql_scored)", MODEL.model)


class DuckSession(RunSession[DuckRunner]):
    def __init__(self, runner: DuckRunner, loaded: LoadedModels) -> None:
        super().__init__(runner)
        self._loaded = loaded
        self._has_terms = False

    def weights(self, model: str, terms: set[str] | None = None) -> pa.Table:
        rows = f"{self._runner.table('weights')} WHERE model = {DIALECT.quote_text(model)}"
        if terms is not None:
            rows += f" AND term IN (SELECT unnest({DIALECT.literal([*terms], TEXTS)}))"
        return self._runner.arrow(f"SELECT label, term, weight, term_weight FROM {rows}")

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
        self._has_terms = staged.has_terms
        return staged

    def _scored(self, weights: Weights, scoring: Scoring, columns: str = "") -> Iterator[tuple[pa.Table, str]]:
        """Score the staged source in memory, a part at a time. Gives the predictions, and their join to its rows."""
        runner, content = self._runner, "terms, counts" if self._has_terms else "text"
        for part in runner.parts(row_bytes=64 * min(scoring.top or 1, len(weights))):
            documents = runner.arrow(f"SELECT position, {content}{columns} FROM {part}")
            tables = list(weights.predict(documents.to_batches(), scoring.top, scoring.min_probability))
            scored = pa.concat_tables(tables) if tables else _nothing_scored()
            yield scored, f"nbsql_scored AS scored JOIN {part} AS source USING (position)"

    def predict(self, model: str, source: Source, scoring: Scoring) -> Iterator[pa.Table]:
        weights = self._loaded.within(self, model)
        self._stage(source)
        id = "id" if isinstance(source, Rows) else "position" if source.columns.id is None else "given_id"
        kept = "".join(f", kept_{index}" for index in range(len(kept_names(source))))
        listed, order = f"position, {id} AS id, {_predicted(scoring)}{kept}", ", rank" if scoring.is_ranked else ""
        for scored, part in self._scored(weights, scoring):
            with self._runner.reading("nbsql_scored", scored):
                table = self._runner.arrow(f"SELECT {listed} FROM {part} ORDER BY position{order}")
            yield table

    def tally(self, model: str, source: Source) -> list[Row]:
        self._start(model, Scoring())
        self._stage(source)
        runner = self._runner
        runner.stages["source"] = runner.stage("source", runner.sql(_LABELLED))
        trained = runner.stage("trained", runner.sql(_TRAINED))
        [held] = runner.fetch(f"SELECT list(trained_key) AS keys, list(label) AS actual FROM {trained}")
        if held["keys"]:
            runner.stages["source"] = f"(FROM {runner.stages['source']} ANTI JOIN {trained} USING (position))"
        rows = []
        for scored, _ in self._scored(self._loaded.within(self, model), Scoring(), ", label AS actual"):
            with runner.reading("nbsql_scored", scored):
                rows += runner.fetch(runner.sql(_TALLY))
        return [*rows, *(self.run(metrics._held_out_tally, model=model, **held) if held["keys"] else ())]

    def scorable(self, source: Source) -> str:
        staged = self._stage(source, digests=True)
        rows = f"FROM {self._runner.stages['source']}"
        if isinstance(source, Rows):
            return f"(SELECT *, CAST(id AS {sql_type(staged.id_type)}) AS given_id {rows})"
        return f"({rows})" if source.columns.id is not None else f"(SELECT * REPLACE (position AS given_id) {rows})"

    def score(self, model: str, scorable: str, scoring: Scoring, subset: bool) -> str:
        runner, weights = self._runner, self._loaded.within(self, model)
        source = runner.stages["source"] = runner.stage("due", f"FROM {scorable}") if subset else scorable
        kept = "".join(f", {name}" for name, _ in self.describe(f"FROM {source}") if name.startswith("kept_"))
        table, version = None, f"CAST({weights.model['version']} AS BIGINT) AS model_version"
        for scored, part in self._scored(weights, scoring):
            rows = f"SELECT given_id AS id, {_predicted(scoring)}, {version}, digest AS text_digest{kept} FROM {part}"
            with runner.reading("nbsql_scored", scored):
                table = runner.append(table, "scored", rows)
        assert table is not None
        return table

    def scoring_sql(self, model: Row, source: Source, scoring: Scoring) -> str:
        return plain_sql(DIALECT, self._runner.table, model, source, scoring)


def _predicted(scoring: Scoring) -> str:
    return ", ".join(f"scored.{name}" for name in scoring.columns)


def _nothing_scored() -> pa.Table:
    others = {"position": pa.int64(), "actual": pa.string(), "actual_probability": pa.float64()}
    return pa.schema(Scoring(top=1).arrow_types | others).empty_table()
