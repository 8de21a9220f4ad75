"""Running routines on DuckDB."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import compress, count
from string.templatelib import Template
from typing import Any, NamedTuple

lazy import pyarrow as pa
lazy from duckdb import DuckDBPyConnection

from nbsql.engines.base import Row, quoted
from nbsql.engines.duckdb import branches
from nbsql.engines.duckdb.branches import ANY_TEXT, suited_to
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.runner import Runner, compiled
from nbsql.sql.compiler.spelling import insert_head
from nbsql.sql.compiler.steps import Append, Change, Insert
from nbsql.sql.compiler.templates import Query

_SMALLEST_BATCH, _LARGEST_BATCH = 2**18, 2**22
_BATCHES_A_STATEMENT = 16
_LONG_TEXT_BYTES = 256

_numbers = count()


@lru_cache(maxsize=1024)
def _answer_to(sql: str) -> list[tuple[Any, ...]]:
    """A place for the row of a query that reads no table, which is empty until a runner has asked."""
    return []


class Batch(NamedTuple):
    low: int
    high: int
    not_ascii: float
    """The share of its bytes that are in texts that are not ASCII."""
    long_texts: bool


class DuckRunner(Runner):
    def __init__(self, native: DuckDBPyConnection, schema: str) -> None:
        super().__init__(DIALECT)
        self.native = native
        [(self.catalog,)] = self.execute("SELECT current_database()")
        # With the catalog, since a file that is named like the schema makes the bare name ambiguous.
        self.schema = f"{quoted(self.catalog)}.{quoted(schema)}"
        self.has_written = False
        self.ascii_only = False
        """Every text that this session tokenises is known to be ASCII."""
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
        self.native.register(name, rows)
        try:
            yield
        finally:
            self.native.unregister(name)

    def drop_stages(self) -> None:
        if self._temporary:
            self.execute("; ".join(f"DROP TABLE IF EXISTS {table}" for table in self._temporary.values()))

    def sql(self, statement: Any) -> str:
        return self.filled(compiled(statement, suited_to(ascii_only=self.ascii_only)))

    def filled(self, sql: str, stages: Mapping[str, str] | None = None) -> str:
        if conditions := branches.conditions_in(sql):
            asked = super().filled(f"SELECT {', '.join(conditions.values())}")
            answers = _answer_to(asked)
            answers[:] = answers or self.execute(asked)
            sql = branches.pruned(sql, frozenset(compress(conditions, answers[0])))
        return super().filled(sql, stages)

    def change(self, step: Change) -> None:
        self.has_written |= not isinstance(step, Append)
        if isinstance(step, Insert) and step.batches:
            head = self.filled(DIALECT.compile(insert_head(step)))
            for statement in self.in_batches(step.query, step.batches):
                # Through one scan: each branch would leave part-filled row groups for the checkpoint to write again.
                self.execute(f"{head} WITH made AS MATERIALIZED ({statement}) FROM made")
        else:
            self.execute(self.filled(compiled(step, ANY_TEXT)))

    def batched(self, query: Query, stages: tuple[str, ...]) -> str:
        if not stages:
            return self.sql(query)
        union = " UNION ALL ".join(self.in_batches(query, stages))
        # DuckDB runs the branches one after another to keep their order, unless a sort or an aggregate follows.
        return f"FROM ({union}) ORDER BY position" if "position" in query.columns else union

    def in_batches(self, query: Query, stages: tuple[str, ...]) -> list[str]:
        """Statements that each run the query on several ranges of positions, in the order of the positions."""
        return [self.united(query, stages, batches) for batches in self.batches(stages[0])]

    def batches(self, stage: str, row_bytes: int = 64) -> list[list[Batch]]:
        """The source's rows that are in the stage, cut into batches, a list of them for each statement.

        DuckDB gives a whole row group to one thread, so long texts would run on one core. Branches of a UNION run
        side by side, and their smaller hash tables stay in the processor's cache.
        """
        rows = f"{self.stages['source']} AS source"
        if stage != "source":
            rows += f" SEMI JOIN {self.stages[stage]} USING (position)"
        ranges = self.execute(
            f"WITH sized AS (SELECT position, size + {row_bytes} AS size, is_ascii FROM {rows}), "
            "buckets AS (SELECT min(position) AS low, max(position) AS high, sum(size) AS size, count(*) AS texts, "
            "coalesce(sum(size) FILTER (NOT is_ascii), 0) AS other FROM sized GROUP BY position // 16) "
            "SELECT min(low), max(high), sum(other) / sum(size), "
            f"sum(size) / sum(texts) > {row_bytes + _LONG_TEXT_BYTES} "
            f"FROM (SELECT *, sum(size) OVER (ORDER BY low) // greatest({_SMALLEST_BATCH}, "
            f"least({_LARGEST_BATCH}, sum(size) OVER () // 8)) AS part FROM buckets) GROUP BY part ORDER BY part"
        )
        batches = [Batch(*each) for each in ranges] or [Batch(0, 0, 0, False)]
        return [batches[i : i + _BATCHES_A_STATEMENT] for i in range(0, len(batches), _BATCHES_A_STATEMENT)]

    def united(self, query: Query | Template, stages: tuple[str, ...], batches: list[Batch]) -> str:
        long_texts = 2 * sum(batch.long_texts for batch in batches) > len(batches)
        any_text, ascii_text = (
            compiled(query, suited_to(ascii_only=ascii_only, long_texts=long_texts)) for ascii_only in (False, True)
        )

        def branch(sql: str, low: int, high: int, only: str = "true") -> str:
            within = f"position BETWEEN {low} AND {high}"
            cut = {s: f"(FROM {self.stages[s]} WHERE {within} AND {only if s == 'source' else 'true'})" for s in stages}
            return f"({self.filled(sql, cut)})"

        others = sum(batch.not_ascii for batch in batches)
        if others == 0 or others > len(batches) / 4 or len(batches) < 3 or any_text == ascii_text:
            return " UNION ALL ".join(branch(any_text if b.not_ascii else ascii_text, b.low, b.high) for b in batches)
        # The few texts that are not ASCII share one branch.
        rest = branch(any_text, batches[0].low, batches[-1].high, "NOT is_ascii")
        return " UNION ALL ".join([rest, *(branch(ascii_text, b.low, b.high, "is_ascii") for b in batches)])
