"""Statements are template strings, which read the same once they are compiled.

What a template may hold between braces:

    {model.alpha}            an expression, or another template
    {"text"} {3} {DOUBLE}    a literal or a type, in the engine's spelling
    {name!s}                 a string that is SQL already, such as a column's name
    {COUNTS} {COUNTS:old}    a table, view or stage as a FROM item, under its own name or an alias
    {[a, b]}                 several of these, with commas between

A *slot* stands in the compiled SQL for what only the engine can fill in: a variable's value, or a table's full name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import BIGINT, BOOLEAN, DOUBLE, EXACT, INTEGER, TEXT, UNTYPED, Expr, SqlType

_TYPES = {
    "": UNTYPED,
    "text": TEXT,
    "integer": INTEGER,
    "bigint": BIGINT,
    "double": DOUBLE,
    "boolean": BOOLEAN,
    "exact": EXACT,
}

SLOT_MARK = "\0"
"""Brackets a slot. No engine lets a statement hold it, so it is never anything else."""


def slot(kind: str, name: str) -> str:
    return f"{SLOT_MARK}{kind}:{name}{SLOT_MARK}"


def fill(sql: str, resolve: Callable[[str, str], str]) -> str:
    """Fill every slot in one pass, so that nothing put in is ever read as a slot."""
    parts = sql.split(SLOT_MARK)
    parts[1::2] = [resolve(*marked.split(":", 1)) for marked in parts[1::2]]
    return "".join(parts)


def declared(columns: str) -> dict[str, SqlType]:
    """From names and, where a step needs them, types: ``"id text, keys bigint[]"``."""

    def typed(name: str, kind: str = "") -> tuple[str, SqlType]:
        element = _TYPES[kind.removesuffix("[]")]
        return name, sa.ARRAY(element) if kind.endswith("[]") else element

    return dict(typed(*each.split()) for each in columns.split(",") if each.strip())


@dataclass(frozen=True, eq=False)
class Query:
    template: Template
    columns: Mapping[str, SqlType]
    values: Mapping[str, Expr] = field(default_factory=dict)
    """Where the query is one row of expressions, and has no FROM."""


def query(columns: str | Mapping[str, SqlType], template: Template) -> Query:
    return Query(template, declared(columns) if isinstance(columns, str) else columns)


def row(values: Mapping[str, Expr]) -> Query:
    named = [t"{value} AS {Name(name)}" for name, value in values.items()]
    return Query(t"SELECT {named}", {name: value.type for name, value in values.items()}, values)


@dataclass(frozen=True)
class Name:
    """A column's name, quoted if it has to be."""

    name: str


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    key: tuple[str, ...]
    columns: dict[str, SqlType]


@dataclass(frozen=True, eq=False)
class View:
    name: str
    comment: str
    query: Template


@dataclass(frozen=True)
class Staged:
    """The rows that a routine has kept under this name."""

    name: str


@dataclass(frozen=True)
class Lines:
    """Several parts of a template, each on a line of its own."""

    parts: list[Any]
    separator: str = ","


@dataclass(frozen=True)
class OneOf:
    """A union of queries that each test their own condition. An engine may keep just the first that holds."""

    branches: list[tuple[Expr, Template]]


@dataclass(frozen=True)
class Unnested:
    """A FROM item: a query's rows, once for each element of its arrays, which are zipped and padded with NULL."""

    rows: Template
    others: str
    arrays: str


@dataclass(frozen=True)
class Repeated:
    """A template once for each number from 0, which takes the place of every ``#`` in it.

    With no `times`, it is spelled out when the statement runs, as often as `Recorder.repeat` has said.
    """

    template: Template
    separator: str = ","
    times: int | None = None


def spelled_out(sql: str, separator: str, times: int) -> str:
    return f" {separator} ".join(sql.replace("#", str(number)) for number in range(times))


def among(name: str, stage: Staged, its_column: str, *, is_implied: bool = False) -> Template:
    """Whether a column's value is in a stage. Where a join implies that, it only helps an engine to use an index."""
    return t"{slot('implied' if is_implied else 'among', f'{name}={stage.name}.{its_column}')!s}"
