"""Running routines on DuckDB."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import compress, count
from typing import Any

lazy import pyarrow as pa
lazy from duckdb import DuckDBPyConnection

from nbsql.engines.base import Row, quoted
from nbsql.engines.duckdb import branches
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.runner import Runner, compiled
from nbsql.sql.compiler.steps import Append, Change, Give, Step, Tokenise
from nbsql.sql.compiler.templates import Query
from nbsql.sql.model.tables import OCCURRENCES
lazy from nbsql.in_memory import terms, threads
lazy from nbsql.in_memory.tokeniser import tokeniser_of

_BATCH_BYTES, _PART_BYTES = 2**22, 2**26
"""How much of a source a branch of a UNION takes, and how much Python holds at a time."""
_IN_ANY_ORDER = "JOIN (SELECT unnest([true]) AS always) ON (count > 0) = always"
"""Drops no row. An insert that keeps its order leaves part-filled row groups, which the checkpoint writes again."""

_numbers = count()


class _Lent:
    """DuckDB keeps whatever was registered until its transaction ends, so it gets this, which can be emptied."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__(requested_schema)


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

    def view(self, name: str) -> str:
        return self.table(name)

    def stage(self, name: str, sql: str) -> str:
        table = self._temporary.setdefault(name, f"temp.main.nbsql_{name}_{next(_numbers)}")
        self.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {sql}")
        return table

    def append(self, table: str | None, name: str, sql: str) -> str:
        """Add rows to a stage, which the first of them create."""
        if table is None:
            return self.stage(name, sql)
        self.execute(f"INSERT INTO {table} {sql}")
        return table

    @contextmanager
    def reading(self, name: str, rows: pa.Table) -> Iterator[None]:
        """Let statements read these rows under this name."""
        lent = _Lent(rows)
        self.native.register(name, lent)
        try:
            yield
        finally:
            del lent.rows
            self.native.unregister(name)

    def drop_stages(self) -> None:
        if self._temporary:
            self.execute("; ".join(f"DROP TABLE IF EXISTS {table}" for table in self._temporary.values()))

    def sql(self, statement: Any) -> str:
        return self.filled(compiled(statement, branches.MARKING))

    def filled(self, sql: str, stages: Mapping[str, str] | None = None) -> str:
        if conditions := branches.conditions_in(sql):
            listed = ", ".join(f"{condition} AS holds_{number}" for number, condition in conditions.items())
            answers = self.constant_row(super().filled(f"SELECT {listed}"))
            sql = branches.pruned(sql, frozenset(compress(conditions, answers.values())))
        return super().filled(sql, stages)

    def change(self, step: Change) -> None:
        self.has_written |= not isinstance(step, Append)
        self.execute(self.sql(step))

    def parts(self, most_bytes: int = _PART_BYTES, row_bytes: int = 64) -> list[str]:
        """The stage `source` cut into ranges of positions, in order, each as a FROM item. There is always one."""
        source = self.stages["source"]
        ends = self.execute(
            f"SELECT min(low), max(high) FROM (SELECT *, sum(size) OVER (ORDER BY low) // {most_bytes} AS part FROM ("
            f"SELECT min(position) AS low, max(position) AS high, sum(size + {row_bytes}) AS size FROM {source} "
            "GROUP BY position // 16)) GROUP BY part ORDER BY part"
        )
        return [f"(FROM {source} WHERE position BETWEEN {low} AND {high})" for low, high in ends] or [source]

    def batched(self, query: Query) -> str:
        """DuckDB gives a whole row group to one thread, so long texts would run on one core. The branches of a UNION
        run side by side, if a sort follows that frees them from keeping their order."""
        sql = compiled(query, branches.MARKING)
        union = " UNION ALL ".join(f"({self.filled(sql, {'source': part})})" for part in self.parts(_BATCH_BYTES))
        return f"FROM ({union}) ORDER BY position"

    def _step(self, step: Step) -> Give | None:
        if not isinstance(step, Tokenise):
            return super()._step(step)
        [model], self.has_written = self.rows(step.model), True
        tokenised = partial(terms.occurrences, tokeniser=tokeniser_of(model))
        for part in self.parts():
            texts = self.filled(compiled(step.texts, branches.MARKING), {"source": part})
            documents = self.arrow(f"SELECT position, text FROM {texts}").to_batches()
            if found := [batch for piece in threads.in_pieces(tokenised, documents) for batch in piece]:
                with self.reading("nbsql_found", pa.Table.from_batches(found)):
                    self.execute(
                        f"INSERT INTO {self.table(OCCURRENCES.name)} ({', '.join(OCCURRENCES.columns)}) "
                        f"SELECT {model['model_id']}, {model['last_document_key']} + position, term, count "
                        f"FROM nbsql_found {_IN_ANY_ORDER}"
                    )
        return None
