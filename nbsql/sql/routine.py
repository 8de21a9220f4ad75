"""Verbs that take several statements, recorded once as steps.

PostgreSQL compiles the steps into PL/pgSQL functions, and Python calls those. On engines with no procedural
language, Python runs the same steps one at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.selectable import NamedFromClause

from nbsql.errors import NbsqlError
from nbsql.sql.elements import (
    BOOLEAN,
    Expr,
    Query,
    Record,
    Relation,
    Select,
    SqlType,
    column_types,
    named,
    slot,
    slot_relation,
)
from nbsql.sql.tables import MODELS, Table
lazy from nbsql.sql.dialect import Dialect

REQUIRED = sentinel("REQUIRED")


@dataclass(eq=False)
class Let:
    """Name the first row of a query. With no row, every field is NULL."""

    name: str
    query: Query


@dataclass(eq=False)
class Stage:
    """Keep a query's rows until the outermost routine ends."""

    name: str
    query: Query
    batches: tuple[str, ...] = ()
    """As for `Insert`."""


@dataclass(eq=False)
class Append:
    stage: str
    query: Query


@dataclass(eq=False)
class Insert:
    table: Table
    query: Query
    batches: tuple[str, ...] = ()
    """Stages that may be cut into the same ranges of `position`, with the query run on each. `source` is one."""
    keep: tuple[str, Query] | None = None
    """A stage for the inserted rows, and a query that finds them again where that is cheaper than a copy."""


@dataclass(eq=False)
class Merge:
    """Insert the rows, or overwrite those with the same key. A row whose column `gone` is true is deleted."""

    table: Table
    query: Query
    among: Expr | None = None
    """Holds for every stored row that can match. It names the table ``stored``."""


@dataclass(eq=False)
class Delete:
    table: Table
    condition: Expr
    """It names the table ``stored``."""
    whole: bool = False
    """It holds for all of a model's rows."""


@dataclass(eq=False)
class Update:
    """Change fields of one model's row."""

    model_id: Expr
    values: dict[str, Expr]


@dataclass(eq=False)
class Lock:
    """Wait for the other writers of the model with this name."""

    model: Expr


@dataclass(eq=False)
class Refuse:
    """Raise the message that the query gives, unless it gives none or NULL."""

    error: type[NbsqlError]
    query: Query


@dataclass(eq=False)
class Warn:
    """Tell the caller the message that the query gives, unless it gives none or NULL."""

    query: Query


@dataclass(eq=False)
class When:
    condition: Expr
    steps: list[Step] = field(default_factory=list)
    otherwise: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Each:
    name: str
    query: Query
    steps: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Call:
    """Run another routine, and name the first row that it gives."""

    name: str
    routine: Routine
    arguments: dict[str, Expr]
    as_stage: bool = False
    """Keep all of its rows, as a stage."""


@dataclass(eq=False)
class Give:
    """End the routine with the query's rows."""

    query: Query


@dataclass(eq=False)
class Native:
    """A statement that only one engine's dialect adds."""

    statement: str


type Step = (
    Let | Stage | Append | Insert | Merge | Delete | Update | Lock | Refuse | Warn | When | Each | Call | Give | Native
)
type Definition = Callable[[Routine], None]


class Routine:
    """Records what a definition, a function of one Routine, asks for."""

    def __init__(self, definition: Definition, dialect: Dialect) -> None:
        self.name = definition.__name__
        self.summary = " ".join((definition.__doc__ or "").partition("\n\n")[0].split())
        self.dialect = dialect
        self.parameters: dict[str, tuple[SqlType, object]] = {}
        self.returns: dict[str, SqlType] = {}
        self.steps: list[Step] = []
        self._open = self.steps
        definition(self)

    def add(self, step: Step) -> None:
        self._open.append(step)

    def parameter(self, name: str, kind: SqlType, default: object = REQUIRED) -> Expr:
        self.parameters[name] = (kind, default)
        return sa.literal_column(slot("parameter", name), kind)

    def let(self, name: str, query: Query) -> Record:
        self.add(Let(name, query))
        return variables(name, column_types(query))

    def values(self, name: str, /, **values: Any) -> Record:
        return self.let(name, sa.select(*named(**values)))

    def stage(self, name: str, query: Query, batches: tuple[str, ...] = ()) -> Relation:
        self.add(Stage(name, query, batches))
        return slot_relation("stage", name, column_types(query))

    def append(self, stage: Relation, query: Query) -> None:
        self.add(Append(stage.name, query))

    def insert(self, table: Table, query: Query) -> None:
        self.add(Insert(table, query))

    def insert_and_keep(
        self, name: str, table: Table, query: Query, found_by: Query, batches: tuple[str, ...] = ()
    ) -> Relation:
        self.add(Insert(table, query, batches, (name, found_by)))
        return slot_relation("stage", name, column_types(query))

    def merge(self, table: Table, query: Query, among: Callable[[Relation], Expr] | None = None) -> None:
        self.add(Merge(table, query, among(table("stored")) if among else None))

    def delete(self, table: Table, model_id: Expr, where: Callable[[Relation], Expr] | None = None) -> None:
        stored = table("stored")
        condition = sa.and_(stored.c.model_id == model_id, where(stored) if where else sa.true())
        self.add(Delete(table, condition, whole=where is None))

    def update(self, model_id: Expr, /, **values: Any) -> None:
        self.add(Update(model_id, {n: sa.type_coerce(v, MODELS.columns[n]) for n, v in values.items()}))

    def lock(self, model: Expr) -> None:
        self.add(Lock(model))

    def refuse(self, error: type[NbsqlError], *cases: tuple[Expr, Any]) -> None:
        """Raise the message of the first condition that holds."""
        self.add(Refuse(error, sa.select(sa.case(*cases).label("message"))))

    def refuse_any(self, error: type[NbsqlError], messages: Select) -> None:
        self.add(Refuse(error, messages.limit(1)))

    def warn(self, *cases: tuple[Expr, Any]) -> None:
        self.add(Warn(sa.select(sa.case(*cases).label("message"))))

    def warn_of_any(self, messages: Select) -> None:
        self.add(Warn(messages.limit(1)))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        self.add(step := When(condition))
        with self._inside(step.steps):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        last = self._open[-1]
        assert isinstance(last, When)
        with self._inside(last.otherwise):
            yield

    @contextmanager
    def each(self, name: str, query: Query) -> Iterator[Record]:
        self.add(step := Each(name, query))
        with self._inside(step.steps):
            yield variables(name, column_types(query))

    def call(self, definition: Definition, /, **arguments: Any) -> Record:
        called = self._call(definition, arguments, as_stage=False)
        return variables(called.name, called.routine.returns)

    def rows_of(self, definition: Definition, /, **arguments: Any) -> Relation:
        """For use in one statement."""
        called = self._call(definition, arguments, as_stage=True)
        return slot_relation("stage", called.name, called.routine.returns)

    def _call(self, definition: Definition, arguments: dict[str, Any], as_stage: bool) -> Call:
        routine = self.dialect.routine(definition)
        typed: dict[str, Expr] = {n: sa.type_coerce(v, routine.parameters[n][0]) for n, v in arguments.items()}
        self.add(step := Call(routine.name.lstrip("_"), routine, typed, as_stage))
        return step

    def give(self, query: Query) -> None:
        self.returns = self.returns or column_types(query)
        assert list(self.returns) == list(column_types(query))
        self.add(Give(query))

    @contextmanager
    def _inside(self, steps: list[Step]) -> Iterator[None]:
        outer, self._open = self._open, steps
        yield
        self._open = outer


def variables(name: str, types: dict[str, SqlType]) -> Record:
    return Record({key: sa.literal_column(slot("variable", f"{name}.{key}"), kind) for key, kind in types.items()})


def outer(column: Expr) -> Expr:
    """A column of the table that a delete is about, for use inside a subquery of its condition."""
    return sa.literal_column(f"stored.{column.name}", column.type)


def among(column: Expr, stage: Relation, name: str) -> Expr:
    """Restates what a join to the stage implies, for an engine that can turn it into index look-ups."""
    assert isinstance(column, sa.ColumnClause)
    assert isinstance(column.table, NamedFromClause)
    return sa.literal_column(slot("among", f"{column.table.name}.{column.name}={stage.name}.{name}"), BOOLEAN)


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, When):
            yield from walk(step.steps + step.otherwise)
        elif isinstance(step, Each):
            yield from walk(step.steps)
