"""Verbs that take several statements, recorded once as steps.

PostgreSQL compiles the steps into PL/pgSQL functions, and Python calls those. On engines with no procedural
language, Python runs the same steps one at a time.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.errors import NbsqlError
from nbsql.sql.compiler import steps
from nbsql.sql.compiler.expressions import INTEGER, Expr, Record, SqlType, expression, null
from nbsql.sql.compiler.steps import REQUIRED, Program, Step
from nbsql.sql.compiler.templates import Query, Staged, Table, declared, query, row, slot


def variables(name: str, types: Mapping[str, SqlType]) -> Record:
    return Record({key: sa.literal_column(slot("variable", f"{name}.{key}"), kind) for key, kind in types.items()})


TIMES = variables("repeat", {"times": INTEGER}).times
"""What `Recorder.repeat` last said."""


@cache
def recorded[D](definition: Callable[[Recorder[D]], None], dialect: D) -> Program:
    summary = " ".join((definition.__doc__ or "").partition("\n\n")[0].split())
    recorder = Recorder(Program(definition.__name__, summary), dialect)
    definition(recorder)
    return recorder.program


class Recorder[D]:
    """What a definition, a function of one Recorder, calls to add each step. See `steps` for what they do."""

    def __init__(self, program: Program, dialect: D) -> None:
        self.program, self.dialect = program, dialect
        self._open = program.steps

    def add(self, step: Step) -> None:
        self._open.append(step)

    def parameter(self, name: str, kind: SqlType, default: object = REQUIRED) -> Expr:
        self.program.parameters[name] = (kind, default)
        return sa.literal_column(slot("parameter", name), kind)

    def parameters(self, columns: str, default: object = REQUIRED) -> Record:
        return Record({name: self.parameter(name, kind, default) for name, kind in declared(columns).items()})

    def input(self, name: str) -> Staged:
        """A parameter that is a query."""
        self.program.inputs.append(name)
        return Staged(name)

    def staged(self, name: str) -> Staged:
        """A stage that a caller has made."""
        if name not in self.program.borrowed:
            self.program.borrowed.append(name)
        return Staged(name)

    def repeat(self, times: Any) -> None:
        """Say how often the later steps spell out each `Repeated`."""
        self.values("repeat", times=sa.cast(expression(times), INTEGER))

    def let(self, name: str, rows: Query) -> Record:
        self.add(steps.Let(name, rows))
        return variables(name, rows.columns)

    def values(self, name: str, /, **values: Any) -> Record:
        return self.let(name, row(Record(values).fields))

    def stage(self, name: str, rows: Query | Template, in_batches: bool = False) -> Staged:
        self.add(steps.Stage(name, query("", rows) if isinstance(rows, Template) else rows, in_batches))
        return Staged(name)

    def empty_stage(self, name: str, columns: str | Mapping[str, SqlType]) -> Staged:
        nulls = row({column: null(kind) for column, kind in query(columns, t"").columns.items()})
        return self.stage(name, t"{nulls} WHERE false")

    def append(self, stage: Staged, rows: Template) -> None:
        self.add(steps.Append(stage.name, rows))

    def insert(self, table: Table, rows: Query) -> None:
        self.add(steps.Insert(table, rows))

    def merge(self, table: Table, model_id: Expr, rows: Query, among: Template | None = None) -> None:
        self.add(steps.Merge(table, rows, _of_model(model_id, among)))

    def delete(self, table: Table, model_id: Expr, where: Template | None = None) -> None:
        self.add(steps.Delete(table, _of_model(model_id, where), whole=where is None))

    def update(self, table: Table, model_id: Expr, /, **values: Any) -> None:
        typed: dict[str, Expr] = {
            name: sa.type_coerce(expression(v), table.columns[name]) for name, v in values.items()
        }
        self.add(steps.Update(table, model_id, typed))

    def lock(self, model: Expr) -> None:
        self.add(steps.Lock(model))

    def refuse(self, error: type[NbsqlError] | None, *cases: tuple[Expr, Any]) -> None:
        self.add(steps.Tell(error, [(condition, expression(words)) for condition, words in cases]))

    def warn(self, *cases: tuple[Expr, Any]) -> None:
        self.refuse(None, *cases)

    def when(self, condition: Expr | None) -> AbstractContextManager[None]:
        self.add(step := steps.When(condition))
        return self._inside(step.steps)

    def unless_few_rows(self) -> AbstractContextManager[None]:
        """These steps are left out of PostgreSQL's write of a few rows, which takes those of `otherwise`."""
        return self.when(None)

    def otherwise(self) -> AbstractContextManager[None]:
        last = self._open[-1]
        assert isinstance(last, steps.When)
        return self._inside(last.otherwise)

    @contextmanager
    def each(self, name: str, rows: Query) -> Iterator[Record]:
        self.add(step := steps.Each(name, rows))
        with self._inside(step.steps):
            yield variables(name, rows.columns)

    def call(self, definition: Callable[[Recorder[D]], None], /, **arguments: Any) -> Record:
        called = self._call(definition, arguments, as_stage=False)
        return variables(called.name, called.routine.returns)

    def rows_of(self, definition: Callable[[Recorder[D]], None], /, **arguments: Any) -> Staged:
        """It runs with each statement that reads it."""
        return Staged(self._call(definition, arguments, as_stage=True).name)

    def _call(self, definition: Callable[[Recorder[D]], None], arguments: dict[str, Any], as_stage: bool) -> steps.Call:
        called = recorded(definition, self.dialect)
        inputs = {name: arguments.pop(name) for name in called.inputs}
        typed: dict[str, Expr] = {
            n: sa.type_coerce(expression(v), called.parameters[n][0]) for n, v in arguments.items()
        }
        self.add(step := steps.Call(called.name.lstrip("_"), called, typed, inputs, as_stage))
        return step

    def give(self, rows: Query) -> None:
        self.program.returns = self.program.returns or dict(rows.columns)
        assert list(self.program.returns) == list(rows.columns)
        self.add(steps.Give(rows))

    def end(self) -> None:
        self.add(steps.Give(None))

    def give_values(self, **values: Any) -> None:
        self.give(row(Record(values).fields))

    @contextmanager
    def _inside(self, inner: list[Step]) -> Iterator[None]:
        outer, self._open = self._open, inner
        yield
        self._open = outer


def _of_model(model_id: Expr, condition: Template | None) -> Template:
    return t"stored.model_id = {model_id}" + (t"" if condition is None else t" AND {condition}")
