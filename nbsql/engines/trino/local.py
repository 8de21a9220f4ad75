"""Steps that read only variables and the models' rows. DuckDB answers one in a millisecond, and Trino in a hundred."""

from collections.abc import Mapping
from typing import Any

import duckdb

from nbsql.engines.base import Row
from nbsql.engines.duckdb.dialect import DIALECT as DUCKDB
from nbsql.engines.runner import compiled
from nbsql.errors import SourceError
from nbsql.sql.dialect import Dialect, fill
from nbsql.sql.elements import SLOT_MARK, Query, SqlType
from nbsql.sql.tables import MODELS


def models_relation(dialect: Dialect, models: list[Row]) -> str:
    rows = ", ".join(
        f"({', '.join(dialect.literal(row.get(name), kind) for name, kind in MODELS.columns.items())})"
        for row in models or [{}]
    )
    return f"(SELECT * FROM (VALUES {rows}) AS held ({', '.join(MODELS.columns)}) WHERE model IS NOT NULL)"


class Calculator:
    def __init__(self) -> None:
        self._connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})

    def rows(self, query: Query, values: Mapping[str, tuple[Any, SqlType]], models: list[Row]) -> list[Row]:
        def resolve(kind: str, name: str) -> str:
            if kind == "table":
                return models_relation(DUCKDB, models)
            literal = DUCKDB.literal(*values[f"{kind}:{name}"])
            if SLOT_MARK in literal:
                raise SourceError(f"{name.rpartition('.')[2]} holds a NUL character, which no database can store")
            return literal

        result = self._connection.execute(fill(compiled(query, DUCKDB), resolve))
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def close(self) -> None:
        self._connection.close()
