"""Runs a routine's steps from Python, for engines that have no procedural language."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.elements import ClauseElement

from nbsql.engines.base import Row
from nbsql.errors import SourceError
from nbsql.sql.dialect import Dialect, fill
from nbsql.sql.elements import SLOT_MARK, Expr, Query, SqlType, column_types, named
from nbsql.sql.routine import (
    REQUIRED,
    Append,
    Call,
    Delete,
    Each,
    Give,
    Insert,
    Let,
    Lock,
    Merge,
    Refuse,
    Routine,
    Stage,
    Step,
    Update,
    Warn,
    When,
)

_VALUE_SLOTS = (f"{SLOT_MARK}variable:", f"{SLOT_MARK}parameter:")


@cache
def compiled(statement: ClauseElement, dialect: Dialect) -> str:
    return dialect.compile(statement)


@cache
def _selecting(step: When | Call) -> Query:
    return sa.select(*named(**({"holds": step.condition} if isinstance(step, When) else step.arguments)))


@cache
def _plain_values(query: Query) -> dict[str, str | sa.BindParameter[Any]]:
    """For a row of nothing but variables and constants, which needs no round trip: each one's slot, or itself."""
    if not isinstance(query, sa.Select) or query.whereclause is not None:
        return {}
    values: dict[str, str | sa.BindParameter[Any]] = {}
    for name, value in query.selected_columns.items():
        while isinstance(value, sa.Label | sa.TypeCoerce):
            value = value.element if isinstance(value, sa.Label) else value.clause
        if isinstance(value, sa.BindParameter):
            values[name] = value
        elif isinstance(value, sa.ColumnClause) and value.name.startswith(_VALUE_SLOTS):
            values[name] = value.name.strip(SLOT_MARK)
        else:
            return {}
    return {} if query.get_final_froms() else values


class Runner(ABC):
    """Variables become literals, so the engine sees constants and prunes the branches that they rule out."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.stages: ChainMap[str, str] = ChainMap()
        """Each stage as a FROM item. A routine sees those of its callers."""
        self.notes: list[str] = []
        self._values: dict[str, tuple[Any, SqlType]] = {}

    @abstractmethod
    def fetch(self, sql: str) -> list[Row]: ...

    @abstractmethod
    def table(self, name: str) -> str:
        """A table as a FROM item."""

    @abstractmethod
    def stage(self, name: str, sql: str) -> str:
        """Keep a query's rows, and give them as a FROM item."""

    @abstractmethod
    def change(self, step: Insert | Append | Merge | Delete | Update) -> None: ...

    def batched(self, query: Query, stages: tuple[str, ...]) -> str:
        """The query's SQL. An engine may cut it up: see `Insert.batches`."""
        return self.sql(query)

    def lock(self, model: Expr) -> None:  # noqa: B027
        """Nothing, where a session has the whole database to itself."""

    def sql(self, statement: ClauseElement) -> str:
        return self.filled(compiled(statement, self.dialect))

    def rows(self, query: Query) -> list[Row]:
        if plain := _plain_values(query):
            return [{name: self._values[v][0] if isinstance(v, str) else v.value for name, v in plain.items()}]
        return self.fetch(self.sql(query))

    def filled(self, sql: str, stages: Mapping[str, str] | None = None) -> str:
        def resolve(kind: str, name: str) -> str:
            if kind == "table":
                return self.table(name)
            if kind == "stage":
                return (stages or {}).get(name) or self.stages[name]
            if kind == "among":
                return "true"
            literal = self.dialect.literal(*self._values[f"{kind}:{name}"])
            if SLOT_MARK in literal:
                raise SourceError(f"{name.rpartition('.')[2]} holds a NUL character, which no database can store")
            return literal

        return fill(sql, resolve)

    def run(self, routine: Routine, arguments: Mapping[str, Any]) -> list[Row]:
        with self._given(routine, arguments) as query:
            return [] if query is None else self.rows(query)

    @contextmanager
    def result(self, routine: Routine, arguments: Mapping[str, Any]) -> Iterator[str | None]:
        """Run all but the query that the routine gives, and yield that while its stages are there."""
        with self._given(routine, arguments) as query:
            yield None if query is None else self.sql(query)

    @contextmanager
    def _given(self, routine: Routine, arguments: Mapping[str, Any]) -> Iterator[Query | None]:
        assert arguments.keys() <= routine.parameters.keys()
        outer, self._values = self._values, {}
        for name, (kind, default) in routine.parameters.items():
            value = arguments.get(name, default)
            assert value is not REQUIRED, name
            self._values[f"parameter:{name}"] = (value, kind)
        self.stages = self.stages.new_child()
        try:
            given = self._steps(routine.steps)
            yield None if given is None else given.query
        finally:
            self._values, self.stages = outer, self.stages.parents

    def bind(self, name: str, types: Mapping[str, SqlType], row: Row) -> None:
        self._values |= {f"variable:{name}.{field}": (row.get(field), kind) for field, kind in types.items()}

    def _steps(self, steps: list[Step]) -> Give | None:
        for step in steps:
            if given := self._step(step):
                return given
        return None

    def _step(self, step: Step) -> Give | None:
        match step:
            case Give():
                return step
            case When():
                return self._steps(step.steps if self.rows(_selecting(step))[0]["holds"] else step.otherwise)
            case Let():
                self.bind(step.name, column_types(step.query), next(iter(self.rows(step.query)), {}))
            case Each():
                for row in self.rows(step.query):
                    self.bind(step.name, column_types(step.query), row)
                    self._steps(step.steps)
            case Refuse():
                for row in self.rows(step.query):
                    if row["message"] is not None:
                        raise step.error(row["message"])
            case Warn():
                self.notes += [row["message"] for row in self.rows(step.query) if row["message"] is not None]
            case Stage():
                self.stages[step.name] = self.stage(step.name, self.batched(step.query, step.batches))
            case Call():
                self._call(step)
            case Lock():
                self.lock(step.model)
            case Insert() | Append() | Merge() | Delete() | Update():
                self.change(step)
                if isinstance(step, Insert) and step.keep:
                    self.stages[step.keep[0]] = f"({self.sql(step.keep[1])})"
            case _:
                raise NotImplementedError(step)
        return None

    def _call(self, step: Call) -> None:
        [arguments] = self.rows(_selecting(step))
        if not step.as_stage:
            self.bind(step.name, step.routine.returns, next(iter(self.run(step.routine, arguments)), {}))
            return
        with self.result(step.routine, arguments) as sql:
            assert sql is not None
            staged = self.stage(step.name, sql)
        self.stages[step.name] = staged
