"""SQL expressions that Python composes, on SQLAlchemy Core: formulas, conditions and messages."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from string.templatelib import Template
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import operators, visitors
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

type Expr = sa.ColumnElement[Any]
type SqlType = TypeEngine[Any]

UNTYPED: SqlType = sa.types.NullType()
TEXT: SqlType = sa.Text()
INTEGER: SqlType = sa.Integer()
BIGINT: SqlType = sa.BigInteger()
DOUBLE: SqlType = sa.Double()
BOOLEAN: SqlType = sa.Boolean()
EXACT: SqlType = sa.DECIMAL(38, 18)
"""Weighted sums are fixed point, so what is added and then subtracted leaves no residue."""
TEXTS: SqlType = sa.ARRAY(sa.Text)
INTEGERS: SqlType = sa.ARRAY(sa.Integer)
BIGINTS: SqlType = sa.ARRAY(sa.BigInteger)
DOUBLES: SqlType = sa.ARRAY(sa.Double)


class Sql(sa.ColumnElement[Any]):
    """A template as an expression, which formulas can compute with."""

    inherit_cache = False

    def __init__(self, template: Template, kind: SqlType = UNTYPED) -> None:
        self.template = template
        self.type = kind

    def self_group(self, against: Any = None) -> Expr:
        return self if against in (None, operators.comma_op, operators.as_) else sa.Grouping(self)


def expression(value: Any) -> Expr:
    if isinstance(value, Template):
        return Sql(value)
    return value if isinstance(value, sa.ColumnElement) else sa.literal(value)


def column(name: str, kind: SqlType = UNTYPED) -> Expr:
    """A column that is in scope where the expression is used, with or without its table's alias."""
    return sa.column(sa.quoted_name(name, quote=False), kind)


class Record:
    """Named expressions: a routine's variables, or the columns that stand in for them in a view."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.fields = {name: expression(value) for name, value in fields.items()}

    def __getattr__(self, name: str) -> Expr:
        try:
            return self.fields[name]
        except KeyError:
            raise AttributeError(name) from None

    def but(self, **changes: Any) -> Record:
        return Record(self.fields | changes)

    def only(self, *names: str) -> dict[str, Expr]:
        return {name: self.fields[name] for name in names}


class Spelled(FunctionElement[Any]):
    """An operation that each engine spells its own way: see `Compiler.spellings`."""

    inherit_cache = False
    formula: Formula | None = None

    def __init__(self, operation: str, result: SqlType = UNTYPED, *arguments: Any) -> None:
        super().__init__(*map(expression, arguments))
        self.name = operation
        self.type = result


@dataclass(frozen=True)
class Formula:
    """An expression that many statements use. PostgreSQL installs it once, as a function that it puts in line."""

    body: Callable[..., Any]
    parameters: tuple[SqlType, ...]
    result: SqlType

    def __call__(self, *arguments: Any) -> Expr:
        call = Spelled("formula", self.result, *arguments)
        call.formula = self
        return call


def formula(*parameters: SqlType, result: SqlType = DOUBLE) -> Callable[[Callable[..., Any]], Formula]:
    return lambda body: Formula(body, parameters, result)


def by_settings(*cases: tuple[Expr, Any], otherwise: Any, kind: SqlType = DOUBLE) -> Expr:
    """A CASE of this type. Where its conditions are on variables alone, an engine may choose before it runs."""
    still_open = []
    for condition, value in cases:
        if condition is sa.true():
            otherwise = value
            break
        sides = [side.value for side in condition.get_children() if isinstance(side, sa.BindParameter)]
        if len(sides) != 2 or condition.operator is not operator.eq:
            still_open.append((condition, expression(value)))
        elif sides[0] == sides[1]:
            # The caller has fixed this setting, so the branches that it rules out are not even written.
            otherwise = value
            break
    if not still_open:
        return sa.type_coerce(expression(otherwise), kind)
    return Spelled("by_settings", kind, sa.case(*still_open, else_=expression(otherwise)))


def is_constant(value: Expr) -> bool:
    """Whether it is a constant once its variables are filled in."""
    return not any(map(_may_vary, visitors.iterate(value)))


def _may_vary(part: object) -> bool:
    if isinstance(part, Spelled):
        # An operation with no arguments reads something else, such as the clock.
        return len(part.clauses) == 0
    return isinstance(part, Sql) or (isinstance(part, sa.ColumnClause) and not part.is_literal)


def element(items: Any, index: Any, of: SqlType = DOUBLE) -> Expr:
    """Counts from 1, and is NULL past the end."""
    return Spelled("element", of, items, index)


def double(value: Any) -> Expr:
    return sa.cast(value, DOUBLE)


def null(kind: SqlType) -> Expr:
    return sa.cast(sa.null(), kind)


def ln(value: Any) -> Expr:
    return sa.func.ln(value, type_=DOUBLE)


def greatest(first: Expr, *others: Any) -> Expr:
    return sa.func.greatest(first, *others, type_=first.type)


def either(condition: Any, then: Any, otherwise: Any = None) -> Expr:
    return sa.case((condition, then), else_=otherwise)


def exists(rows: Template) -> Expr:
    return Sql(t"EXISTS ({rows})", BOOLEAN)


def message(template: Template) -> Expr:
    """The template's words and the values in it as one text, whatever their types."""
    parts: list[Any] = []
    for part in (each if isinstance(each, str) else each.value for each in template):
        if isinstance(part, str | int) and parts and isinstance(parts[-1], str):
            parts[-1] += str(part)
        else:
            parts.append(str(part) if isinstance(part, int) else part)
    texts = [each if isinstance(each.type, sa.String) else sa.cast(each, TEXT) for each in map(expression, parts)]
    joined = texts[0]
    for text in texts[1:]:
        joined = joined.concat(text)
    return joined


def listed(names: Template) -> Expr:
    """The first texts in a query's one column, in order and with commas between, for a message."""
    joined = Spelled("array_text", TEXT, t"array_agg(name ORDER BY name)", ", ")
    rows = t"""
        (SELECT nullif({joined}, '') FROM (
            SELECT * FROM ({names}) AS names (name) ORDER BY 1 LIMIT 30
        ) AS listed)"""
    return Sql(rows, TEXT)


def digest(text: Any) -> Expr:
    """The first 60 bits of a text's MD5, the same on every engine."""
    return Spelled("digest", BIGINT, text)


def in_byte_order(text: Any) -> Expr:
    """Byte order is code-point order, and the fastest to compare."""
    return Spelled("in_byte_order", TEXT, text)


def matches(text: Any, pattern: Any) -> Expr:
    return Spelled("matches", BOOLEAN, text, pattern)
