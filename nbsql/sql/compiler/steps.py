"""The steps that a routine is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from string.templatelib import Template

from nbsql.errors import NbsqlError
from nbsql.sql.compiler.expressions import Expr, SqlType
from nbsql.sql.compiler.templates import Query, Table

REQUIRED = sentinel("REQUIRED")


@dataclass(eq=False)
class Let:
    """Name the first row of a query. With no row, every field is NULL."""

    name: str
    query: Query


@dataclass(eq=False)
class Stage:
    """Keep a query's rows until the routine ends."""

    name: str
    query: Query
    in_batches: bool = False
    """The query may be run on each of several ranges of the stage `source`'s `position`."""


@dataclass(eq=False)
class Append:
    stage: str
    rows: Template


@dataclass(eq=False)
class Insert:
    table: Table
    query: Query


@dataclass(eq=False)
class Merge:
    """Insert the rows, or overwrite those with the same key. A row whose column `gone` is true is deleted."""

    table: Table
    query: Query
    among: Template
    """Holds for every stored row that can match. It names the table ``stored``."""


@dataclass(eq=False)
class Delete:
    table: Table
    condition: Template
    """It names the table ``stored``."""
    whole: bool
    """It holds for all of a model's rows."""


@dataclass(eq=False)
class Update:
    """Change fields of one model's row."""

    table: Table
    model_id: Expr
    values: dict[str, Expr]


@dataclass(eq=False)
class Lock:
    """Wait for the other writers of the model with this name."""

    model: Expr


@dataclass(eq=False)
class Tell:
    """Raise the message of the first condition that holds. With no error, it is a note for the caller."""

    error: type[NbsqlError] | None
    cases: list[tuple[Expr, Expr]]


@dataclass(eq=False)
class When:
    condition: Expr | None
    """None for steps that a write of only a few rows never needs."""
    steps: list[Step] = field(default_factory=list)
    otherwise: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Each:
    name: str
    query: Query
    steps: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Call:
    """Run another routine, and name the first row that it gives or, as a stage, all of them."""

    name: str
    routine: Program
    arguments: dict[str, Expr]
    inputs: dict[str, Template]
    as_stage: bool


@dataclass(eq=False)
class Give:
    """End the routine with the query's rows, or with none."""

    query: Query | None


@dataclass(eq=False)
class Native:
    """A statement that only one engine's dialect adds."""

    statement: Template


@dataclass(eq=False)
class Tokenise:
    """Store the occurrences of the source's texts, with the tokeniser that Python has."""

    texts: Template
    model: Query


type Change = Append | Insert | Merge | Delete | Update
type Step = Let | Stage | Change | Lock | Tell | When | Each | Call | Give | Native | Tokenise


@dataclass(eq=False)
class Program:
    """A routine as it was recorded."""

    name: str
    summary: str
    parameters: dict[str, tuple[SqlType, object]] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    """The parameters that are queries."""
    borrowed: list[str] = field(default_factory=list)
    """The stages of its callers that it reads."""
    returns: dict[str, SqlType] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, When):
            yield from walk(step.steps + step.otherwise)
        elif isinstance(step, Each):
            yield from walk(step.steps)
