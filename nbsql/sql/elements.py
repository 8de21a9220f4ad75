"""The few SQL constructs that Core lacks: slots that are filled when a statement runs, and engine-spelled forms."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import visitors
from sqlalchemy.sql.elements import quoted_name
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.selectable import NamedFromClause, SelectBase, TableClause
from sqlalchemy.types import TypeEngine

type Expr = sa.ColumnElement[Any]
type Relation = NamedFromClause
type Query = SelectBase
type Select = sa.Select[*tuple[Any, ...]]
type SqlType = TypeEngine[Any]

TEXT: SqlType = sa.Text()
INTEGER: SqlType = sa.Integer()
BIGINT: SqlType = sa.BigInteger()
DOUBLE: SqlType = sa.Double()
BOOLEAN: SqlType = sa.Boolean()
EXACT: SqlType = sa.DECIMAL(38, 18)
"""Weighted sums are fixed point, so what is added and then subtracted leaves no residue."""
TEXTS: SqlType = sa.ARRAY(sa.Text)
INTEGERS: SqlType = sa.ARRAY(sa.Integer)
DOUBLES: SqlType = sa.ARRAY(sa.Double)

SLOT_MARK = "\0"
"""Brackets a slot in compiled SQL. No engine lets a statement hold it, so it is never anything else."""


def slot(kind: str, name: str) -> str:
    return f"{SLOT_MARK}{kind}:{name}{SLOT_MARK}"


def slot_relation(kind: str, name: str, columns: Mapping[str, SqlType], alias: str | None = None) -> Relation:
    """A table or a stage, whose real name the engine supplies."""
    table = sa.table(quoted_name(slot(kind, name), quote=False), *(sa.column(*pair) for pair in columns.items()))
    return table.alias(alias or name.lstrip("_"))


def column_types(relation: Relation | Query) -> dict[str, SqlType]:
    return {name: column.type for name, column in relation.exported_columns.items()}


class Record:
    """Named expressions: a routine's variables, or the columns that stand in for them in a view."""

    def __init__(self, fields: Mapping[str, Expr] | Iterable[tuple[str, Any]]) -> None:
        self.fields = dict(fields)

    def __getattr__(self, name: str) -> Expr:
        try:
            return self.fields[name]
        except KeyError:
            raise AttributeError(name) from None

    def but(self, **changes: Expr) -> Record:
        return Record(self.fields | changes)


def fields_of(relation: Relation) -> Record:
    return Record(relation.c.items())


def named(**expressions: Any) -> list[sa.Label[Any]]:
    return [(e if isinstance(e, sa.ColumnElement) else sa.literal(e)).label(name) for name, e in expressions.items()]


def pick(relation: Relation | Record, names: str) -> list[sa.Label[Any]]:
    """The columns whose names are listed, with spaces between."""
    record = relation if isinstance(relation, Record) else fields_of(relation)
    return [record.fields[name].label(name) for name in names.split()]


def all_but(relation: Relation, names: str) -> list[Expr]:
    return [column for column in relation.c if column.name not in names.split()]


class Spelled(FunctionElement[Any]):
    """An operation that each engine spells its own way: see `Dialect.spellings`."""

    inherit_cache = False

    def __init__(self, operation: str, result: SqlType, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.name = operation
        self.type = result


class Exploded(TableClause):
    """A query's rows, with one row for each element of its array columns. Arrays are zipped and padded with NULL."""

    inherit_cache = False

    def __init__(self, rows: Query, arrays: tuple[str, ...]) -> None:
        types = column_types(rows)
        types |= {name: kind.item_type for name in arrays if isinstance(kind := types[name], sa.ARRAY)}
        super().__init__("exploded", *(sa.column(*pair) for pair in types.items()))
        self.rows = rows
        self.arrays = arrays


def explode(name: str, rows: Query, *arrays: str) -> Relation:
    return Exploded(rows, arrays).alias(name)


def by_settings(*cases: tuple[Expr, Any], otherwise: Any, kind: SqlType = DOUBLE) -> Expr:
    """A CASE of this type. Where its conditions are on variables alone, an engine may settle it before it runs."""
    still_open = []
    for condition, value in cases:
        sides = [side.value for side in condition.get_children() if isinstance(side, sa.BindParameter)]
        if len(sides) != 2 or condition.operator is not operator.eq:
            still_open.append((condition, value))
        elif sides[0] == sides[1]:
            # The caller has fixed this setting, so the branches that it rules out are not even written.
            otherwise = value
            break
    if not still_open:
        return sa.type_coerce(otherwise, kind)
    return Spelled("by_settings", kind, sa.case(*still_open, else_=otherwise))


def one_of(*branches: tuple[Expr, Select]) -> Query:
    """A union of queries, of which only the first whose condition holds has rows. It may be settled early too."""
    union = sa.union_all(*(query for _, query in branches))
    return union.execution_options(conditions=[condition for condition, _ in branches])


def is_settled(condition: Expr) -> bool:
    """Whether it reads no table, and so is a constant once its variables are filled in."""
    return not any(
        isinstance(part, sa.ScalarSelect) or (isinstance(part, sa.ColumnClause) and not part.is_literal)
        for part in visitors.iterate(condition)
    )


def array(*items: Any, of: SqlType) -> Expr:
    return Spelled("array", sa.ARRAY(of), *items)


def element(items: Expr, index: Any, of: SqlType = DOUBLE) -> Expr:
    """Counts from 1, and is NULL past the end."""
    return Spelled("element", of, items, index)


def double(value: Any) -> Expr:
    return sa.cast(value, DOUBLE)


def bigint(value: Any) -> Expr:
    return sa.cast(value, BIGINT)


def null(kind: SqlType) -> Expr:
    return sa.cast(sa.null(), kind)


def no_rows(columns: Mapping[str, SqlType]) -> Select:
    return sa.select(*named(**{name: null(kind) for name, kind in columns.items()})).where(sa.false())


def ln(value: Any) -> Expr:
    return sa.func.ln(value, type_=DOUBLE)


def greatest(first: Expr, *others: Any) -> Expr:
    return sa.func.greatest(first, *others, type_=first.type)


def least(first: Expr, *others: Any) -> Expr:
    return sa.func.least(first, *others, type_=first.type)


def total(value: Any) -> Expr:
    """A sum of whole numbers that stays one: engines widen it to types that are slow to compute with."""
    return bigint(sa.func.coalesce(sa.func.sum(value), 0))


def count_if(condition: Expr) -> sa.FunctionFilter[Any]:
    return sa.func.count(type_=BIGINT).filter(condition)


def either(condition: Any, then: Any, otherwise: Any = None) -> Expr:
    return sa.case((condition, then), else_=otherwise)


def scalar(query: Select) -> Expr:
    return query.correlate(None).scalar_subquery()


def sentence(*parts: Any) -> Expr:
    """The parts as one text, whatever their types."""
    texts = [
        sa.literal(part) if isinstance(part, str) else part if isinstance(part.type, sa.String) else sa.cast(part, TEXT)
        for part in parts
    ]
    joined: Expr = texts[0]
    for text in texts[1:]:
        joined = joined.concat(text)
    return joined


def digest(text: Expr) -> Expr:
    """The first 60 bits of a text's MD5, the same on every engine."""
    return Spelled("digest", BIGINT, text)


def in_byte_order(text: Expr) -> Expr:
    """Byte order is code-point order, and the fastest to compare."""
    return Spelled("in_byte_order", TEXT, text)


def matches(text: Expr, pattern: Any) -> Expr:
    return Spelled("matches", BOOLEAN, text, pattern)


def listed(names: Select) -> Expr:
    """The texts in a query's one column, in order and with commas between, for a message."""
    [name] = names.order_by(*names.selected_columns).limit(30).subquery("listed").c
    in_order = sa.func.array_agg(name).aggregate_order_by(name)
    return scalar(sa.select(sa.func.nullif(Spelled("array_text", TEXT, in_order, ", "), "", type_=TEXT)))
