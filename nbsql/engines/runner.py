"""Runs a routine's steps from Python, for engines that have no procedural language."""

import re
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, lru_cache
from typing import Any

import sqlalchemy as sa

from nbsql.engines.base import Row
from nbsql.errors import SourceError
from nbsql.sql.compiler.expressions import SqlType, is_constant
from nbsql.sql.compiler.steps import (
    REQUIRED,
    Append,
    Call,
    Change,
    Delete,
    Each,
    Give,
    Insert,
    Let,
    Lock,
    Merge,
    Program,
    Stage,
    Step,
    Tell,
    Update,
    When,
)
from nbsql.sql.compiler.templates import SLOT_MARK, Query, fill, row, spelled_out
from nbsql.sql.dialect import Dialect
from nbsql.sql.model.views import VIEWS

_LONGEST_REMEMBERED = 10_000
_VALUE_SLOTS = (f"{SLOT_MARK}variable:", f"{SLOT_MARK}parameter:")
_REPEATED = re.compile(f"{SLOT_MARK}repeat:(.?){SLOT_MARK}(.*?){SLOT_MARK}repeated:{SLOT_MARK}", re.DOTALL)


@lru_cache(maxsize=64)
def _spelled_out(sql: str, times: int) -> str:
    return _REPEATED.sub(lambda match: spelled_out(match[2], match[1], times), sql)


@cache
def compiled(statement: Any, dialect: Dialect) -> str:
    return dialect.compile(statement)


@cache
def values_for(step: When | Call | Tell | Lock | Update) -> Query:
    """A row of the values that a step needs."""
    match step:
        case When():
            return row({"holds": sa.true() if step.condition is None else step.condition})
        case Call():
            return row(step.arguments)
        case Tell():
            return row({"message": sa.case(*step.cases)})
        case Lock():
            return row({"model": step.model})
    return row({"model_id": step.model_id, **step.values})


@cache
def _plain_values(query: Query) -> dict[str, str | sa.BindParameter[Any]]:
    """For a row of nothing but variables and constants, which needs no round trip: each one's slot, or itself."""
    values: dict[str, str | sa.BindParameter[Any]] = {}
    for name, given in query.values.items():
        value = given.clause if isinstance(given, sa.TypeCoerce) else given
        if isinstance(value, sa.BindParameter):
            values[name] = value
        elif isinstance(value, sa.ColumnClause) and value.name.startswith(_VALUE_SLOTS):
            values[name] = value.name.strip(SLOT_MARK)
        else:
            return {}
    return values


@cache
def _is_constant_row(query: Query) -> bool:
    return bool(query.values) and all(map(is_constant, query.values.values()))


@lru_cache(maxsize=1024)
def _answer_to(sql: str) -> list[Row]:
    """A place for the row of a constant query, which is empty until a runner has asked."""
    return []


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

    def view(self, name: str) -> str:
        """A view as a FROM item. Spelled out, it reads the same rows as the session's other statements."""
        return f"({self.sql(VIEWS[name].query)})"

    @abstractmethod
    def stage(self, name: str, sql: str) -> str:
        """Keep a query's rows, and give them as a FROM item."""

    @abstractmethod
    def change(self, step: Change) -> None: ...

    def batched(self, query: Query) -> str:
        """The query's SQL. An engine may cut it up: see `Stage.in_batches`."""
        return self.sql(query)

    def lock(self, step: Lock) -> None:  # noqa: B027
        """Nothing, where a session has the whole database to itself."""

    def sql(self, statement: Any) -> str:
        return self.filled(compiled(statement, self.dialect))

    def rows(self, query: Query) -> list[Row]:
        if plain := _plain_values(query):
            return [{name: self._values[v][0] if isinstance(v, str) else v.value for name, v in plain.items()}]
        sql = self.sql(query)
        return [self.constant_row(sql)] if _is_constant_row(query) else self.fetch(sql)

    def constant_row(self, sql: str) -> Row:
        """Most steps only work something out from variables. The engine is asked each such question once."""
        answer = _answer_to(sql) if len(sql) <= _LONGEST_REMEMBERED else []
        answer[:] = answer or self.fetch(sql)
        return deepcopy(answer[0])

    def filled(self, sql: str, stages: Mapping[str, str] | None = None) -> str:
        def resolve(kind: str, name: str) -> str:
            if kind == "table":
                return self.view(name) if name in VIEWS else self.table(name)
            if kind == "stage":
                return (stages or {}).get(name) or self.stages[name]
            if kind == "implied":
                return "true"
            if kind == "among":
                column, stage, its_column = re.split(r"=|[.](?=[^=]*$)", name)
                return f"{column} IN (SELECT {its_column} FROM {resolve('stage', stage)} AS staged)"
            literal = self.dialect.literal(*self._values[f"{kind}:{name}"])
            if SLOT_MARK in literal:
                raise SourceError(f"{name.rpartition('.')[2]} holds a NUL character, which no database can store")
            return literal

        if f"{SLOT_MARK}repeat:" in sql:
            sql = _spelled_out(sql, self._values["variable:repeat.times"][0])
        return fill(sql, resolve)

    def run(self, routine: Program, arguments: Mapping[str, Any]) -> list[Row]:
        with self._given(routine, arguments) as query:
            return [] if query is None else self.rows(query)

    @contextmanager
    def result(self, routine: Program, arguments: Mapping[str, Any]) -> Iterator[str | None]:
        """Run all but the query that the routine gives, and yield that while its stages are there."""
        with self._given(routine, arguments) as query:
            yield None if query is None else self.sql(query)

    @contextmanager
    def _given(self, routine: Program, arguments: Mapping[str, Any]) -> Iterator[Query | None]:
        assert arguments.keys() <= routine.parameters.keys()
        outer, self._values = self._values, {}
        for name, (kind, default) in routine.parameters.items():
            value = arguments.get(name, default)
            assert value is not REQUIRED, name
            self._values[f"parameter:{name}"] = (value, kind)
        self.stages = self.stages.new_child()
        try:
            given = self._steps(routine.steps)
            yield given.query if given else None
        finally:
            self._values, self.stages = outer, self.stages.parents

    def bind(self, name: str, types: Mapping[str, SqlType], values: Row) -> None:
        self._values |= {f"variable:{name}.{field}": (values.get(field), kind) for field, kind in types.items()}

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
                return self._steps(step.steps if self.rows(values_for(step))[0]["holds"] else step.otherwise)
            case Let():
                self.bind(step.name, step.query.columns, next(iter(self.rows(step.query)), {}))
            case Each():
                for each in self.rows(step.query):
                    self.bind(step.name, step.query.columns, each)
                    self._steps(step.steps)
            case Tell():
                if (message := self.rows(values_for(step))[0]["message"]) and step.error:
                    raise step.error(message)
                self.notes += [message] if message else []
            case Stage():
                sql = self.batched(step.query) if step.in_batches else self.sql(step.query)
                self.stages[step.name] = self.stage(step.name, sql)
            case Call():
                self._call(step)
            case Lock():
                self.lock(step)
            case Insert() | Append() | Merge() | Delete() | Update():
                self.change(step)
            case _:
                raise NotImplementedError(step)
        return None

    def _call(self, step: Call) -> None:
        [arguments] = self.rows(values_for(step)) if step.arguments else [{}]
        if not step.as_stage:
            self.bind(step.name, step.routine.returns, next(iter(self.run(step.routine, arguments)), {}))
            return
        self.stages |= {name: f"({self.sql(rows)})" for name, rows in step.inputs.items()}
        with self.result(step.routine, arguments) as sql:
            assert sql is not None
        self.stages[step.name] = f"({sql})"
