"""Running routines on DuckDB."""

from __future__ import annotations

from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any

from nbsql.engines import statements
from nbsql.engines.base import Row, quoted
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.runner import Runner, compiled
from nbsql.sql.elements import Query
from nbsql.sql.routine import Append, Delete, Insert, Merge, Update

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

_BATCH_BYTES = 4 * 2**20
_BATCHES_A_STATEMENT = 16

_change = cache(statements.change)
_numbers = count()


class DuckRunner(Runner):
    def __init__(self, native: DuckDBPyConnection, schema: str) -> None:
        super().__init__(DIALECT)
        self.native = native
        [(self.catalog,)] = self.execute("SELECT current_database()")
        # With the catalog, since a file that is named like the schema makes the bare name ambiguous.
        self.schema = f"{quoted(self.catalog)}.{quoted(schema)}"
        self.has_written = False
        self._temporary: dict[str, str] = {}

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return self.native.execute(sql).fetchall()

    def fetch(self, sql: str) -> list[Row]:
        result = self.native.execute(sql)
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def arrow(self, sql: str) -> pa.Table:
        return self.native.sql(sql).to_arrow_table()

    def table(self, name: str) -> str:
        return f"{self.schema}.{name}"

    def stage(self, name: str, sql: str) -> str:
        table = self._temporary.setdefault(name, f"temp.main.nbsql_{name}_{next(_numbers)}")
        self.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {sql}")
        return table

    def drop_stages(self) -> None:
        if self._temporary:
            self.execute("; ".join(f"DROP TABLE IF EXISTS {table}" for table in self._temporary.values()))

    def change(self, step: Insert | Append | Merge | Delete | Update) -> None:
        self.has_written |= not isinstance(step, Append)
        if isinstance(step, Insert) and step.batches:
            head = self.filled(statements.insert_head(step, DIALECT))
            for statement in self.in_batches(compiled(step.query, DIALECT), step.batches):
                self.execute(head + statement)
        else:
            self.execute(self.filled(_change(step, DIALECT)))

    def batched(self, query: Query, stages: tuple[str, ...]) -> str:
        if not stages:
            return self.sql(query)
        return " UNION ALL ".join(self.in_batches(compiled(query, DIALECT), stages))

    def in_batches(self, sql: str, stages: tuple[str, ...], row_bytes: int = 64) -> list[str]:
        """Statements that each run the query on several ranges of positions, in the order of the positions.

        DuckDB gives a whole row group to one thread, so long texts would run on one core. Branches of a UNION run
        side by side, and their smaller hash tables stay in the processor's cache.
        """
        sizes = f"SELECT position, size + {row_bytes} AS size FROM {self.stages[stages[0]]}"
        ranges = self.execute(
            f"WITH buckets AS (SELECT min(position) AS low, max(position) AS high, sum(size) AS size FROM ({sizes}) "
            "GROUP BY position // 16) "
            f"SELECT min(low), max(high) FROM (SELECT *, sum(size) OVER (ORDER BY low) // {_BATCH_BYTES} AS part "
            "FROM buckets) GROUP BY part ORDER BY part"
        )
        if len(ranges) < 2:
            return [self.filled(sql)]
        branches = [
            self.filled(sql, {s: f"(FROM {self.stages[s]} WHERE position BETWEEN {low} AND {high})" for s in stages})
            for low, high in ranges
        ]
        return [
            " UNION ALL ".join(f"({branch})" for branch in branches[start : start + _BATCHES_A_STATEMENT])
            for start in range(0, len(branches), _BATCHES_A_STATEMENT)
        ]
