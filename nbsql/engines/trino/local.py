"""Steps that read no more than a few rows of a model.

The client's DuckDB answers one in milliseconds, where Trino takes a round trip and up to seconds to plan it.
"""

from collections.abc import Callable
from typing import Any

import duckdb
lazy import pyarrow as pa

from nbsql.engines.base import Row
from nbsql.engines.duckdb.dialect import DIALECT as DUCKDB
from nbsql.engines.runner import Runner
from nbsql.sql.compiler.expressions import SqlType
from nbsql.sql.compiler.steps import Change
from nbsql.sql.compiler.templates import Query, Table
from nbsql.sql.dialect import Dialect
from nbsql.sql.model.tables import MODELS


def models_relation(dialect: Dialect, models: list[Row]) -> str:
    rows = ", ".join(
        f"({', '.join(dialect.literal(row.get(name), kind) for name, kind in MODELS.columns.items())})"
        for row in models or [{}]
    )
    return f"(SELECT * FROM (VALUES {rows}) AS held ({', '.join(MODELS.columns)}) WHERE model IS NOT NULL)"


class LocalRunner(Runner):
    def __init__(self, models: Callable[[], list[Row]]) -> None:
        super().__init__(DUCKDB)
        self._models = models
        self._connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})

    def fetch(self, sql: str) -> list[Row]:
        result = self._connection.execute(sql)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def rows_under(self, values: dict[str, tuple[Any, SqlType]], query: Query) -> list[Row]:
        """With another runner's variables."""
        self._values = values
        return self.rows(query)

    def hold(self, table: Table, rows: list[Row]) -> None:
        """Take these rows for the table's."""
        self._connection.register("given", pa.table({name: [row[name] for row in rows] for name in table.columns}))
        typed = ", ".join(f"CAST({name} AS {DUCKDB.type_name(kind)}) AS {name}" for name, kind in table.columns.items())
        self.stage(table.name, f"SELECT {typed} FROM given")

    def table(self, name: str) -> str:
        return models_relation(DUCKDB, self._models()) if name == MODELS.name else name

    def stage(self, name: str, sql: str) -> str:
        self._connection.execute(f"CREATE OR REPLACE TABLE {name} AS {sql}")
        return name

    def change(self, step: Change) -> None:
        raise NotImplementedError("the client only reads")

    def close(self) -> None:
        self._connection.close()
