"""From templates and expressions to one engine's SQL text."""

import re
import textwrap
from collections.abc import Callable
from string.templatelib import Template
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect, PGTypeCompiler
from sqlalchemy.ext.compiler import compiles

from nbsql.sql.compiler import steps
from nbsql.sql.compiler.expressions import DOUBLE, UNTYPED, Expr, Spelled, Sql, SqlType
from nbsql.sql.compiler.templates import (
    Lines,
    Name,
    OneOf,
    Query,
    Repeated,
    Staged,
    Table,
    Unnested,
    View,
    slot,
    spelled_out,
)

_SHORT_CASE = 110
# Between these, an operation needs no brackets of its own.
_OPENS = re.compile(r"([(,]|\b(SELECT|WHERE|WHEN|THEN|ELSE))\s*$")
_CLOSES = re.compile(r"\s*(\Z|[),]|(AS|THEN|ELSE|END|GROUP|UNION|WINDOW)\b)")
_BLANKS = re.compile(r" +$|\n *$", re.MULTILINE)


class Compiler:
    """The engines share PostgreSQL's grammar for nearly all that nbsql uses. A subclass supplies what differs."""

    spellings: frozendict[str, str] = frozendict()
    """A format string for each `Spelled` operation."""

    def __init__(self) -> None:
        self._core = _CoreDialect(self)

    def compile(self, part: Any, alias: str = "") -> str:
        """SQL with every value inline and its slots still open, for a step or anything that a template may hold."""
        match part:
            case Template():
                return self._template(part)
            case Sql() | Query():
                return self._template(part.template)
            case sa.ColumnClause() if part.is_literal:
                return part.name
            case sa.ColumnElement():
                return str(part.compile(dialect=self._core, compile_kwargs={"literal_binds": True}))
            case sa.types.TypeEngine():
                return self.type_name(part)
            case Table() | View() | Staged():
                name = slot("stage" if isinstance(part, Staged) else "table", part.name)
                return f"{name} AS {alias or part.name.lstrip('_')}"
            case Name():
                return self.quote_name(part.name)
            case list():
                return ", ".join(map(self.compile, part))
            case Lines():
                return f"{part.separator}\n".join(map(self.compile, part.parts))
            case OneOf():
                queries = [self.compile(rows) for _, rows in part.branches]
                chosen = self.choice([condition for condition, _ in part.branches[:-1]], lambda: queries)
                return chosen or "\nUNION ALL\n".join(queries)
            case Unnested():
                return self.compile(self.unnested(part))
            case Repeated(times=None):
                return f"{slot('repeat', part.separator)}{self.compile(part.template)}{slot('repeated', '')}"
            case Repeated(times=int(times)):
                return spelled_out(self.compile(part.template), part.separator, times)
            case steps.Append() | steps.Insert() | steps.Merge() | steps.Delete() | steps.Update():
                return self._template(_statement(part))
        return self.constant(part)

    def _template(self, template: Template) -> str:
        """Whatever is put in keeps its own lines, indented as the line is that it starts on."""
        sql, *texts = textwrap.dedent("\1".join(template.strings)).strip("\n").split("\1")
        for given, after in zip(template.interpolations, texts, strict=True):
            part = given.value if given.conversion == "s" else self.compile(given.value, given.format_spec)
            is_operation = isinstance(given.value, sa.sql.elements.OperatorExpression)
            if is_operation and not (_OPENS.search(sql[-200:]) and _CLOSES.match(after)):
                part = f"({part})"
            line = sql[sql.rfind("\n") + 1 :]
            sql += part.replace("\n", "\n" + " " * (len(line) - len(line.lstrip()))) + after
        return _BLANKS.sub("", sql)

    def spelled(self, operation: Spelled) -> str:
        if operation.formula:
            return f"({self.compile(operation.formula.body(*operation.clauses))})"
        return self.spellings[operation.name].format(*map(self.compile, operation.clauses))

    def by_settings(self, case: sa.Case[Any], kind: SqlType) -> str:
        conditions, values = [condition for condition, _ in case.whens], [*(v for _, v in case.whens), case.else_]
        if chosen := self.choice(conditions, lambda: [self.compile(sa.cast(value, kind)) for value in values]):
            return chosen
        branches = [t"WHEN {bare(condition)} THEN {bare(value)}" for condition, value in case.whens]
        branches += [] if isinstance(case.else_, sa.Null) else [t"ELSE {bare(case.else_)}"]
        lines = self.compile(Lines(branches, ""))
        if len(lines) < _SHORT_CASE and lines.count("\n") < len(branches):
            return f"CASE {lines.replace('\n', ' ')} END"
        return f"CASE\n{textwrap.indent(lines, '    ')}\nEND"

    def choice(self, conditions: list[Expr], branches: Callable[[], list[str]]) -> str | None:
        """SQL that leaves it to run time to keep one of the branches, the last if no condition holds; or None."""
        return None

    def unnested(self, part: Unnested) -> Template:
        arrays = [t"unnest({name!s}) AS {name!s}" for name in part.arrays.split(", ")]
        return t"""
            (SELECT {part.others!s}, {arrays} FROM (
                {part.rows}
            ) AS packed)"""

    def type_name(self, kind: SqlType) -> str:
        if isinstance(kind, sa.ARRAY):
            return self.type_name(kind.item_type) + "[]"
        return "TEXT" if isinstance(kind, sa.String) else PGTypeCompiler(self._core).process(kind)

    def constant(self, value: object, kind: SqlType = UNTYPED) -> str:
        """A literal in a statement's own text, where a line break would be indented along with the rest."""
        if not isinstance(value, str | bool | list):
            return "NULL" if value is None else repr(value)
        lines = self.literal(value, kind).split("\n")
        return f"({"' || chr(10) || '".join(lines)})" if len(lines) > 1 else lines[0]

    def literal(self, value: object, kind: SqlType) -> str:
        if isinstance(value, str):
            return self.quote_text(value)
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, list | tuple):
            assert isinstance(kind, sa.ARRAY)
            items = (repr(item) if type(item) is int else self.literal(item, kind.item_type) for item in value)
            spelled = f"ARRAY[{', '.join(items)}]"
        elif value is None:
            spelled = "NULL"
            if isinstance(kind, sa.types.NullType):
                return spelled
        elif isinstance(value, float):
            spelled, kind = f"'{value}'".replace("inf", "Infinity").replace("nan", "NaN"), DOUBLE
        else:
            spelled = str(value)
        return f"CAST({spelled} AS {self.type_name(kind)})"

    def quote_text(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def quote_name(self, name: str) -> str:
        # These two may name a column, but not a function's parameter or result.
        return f'"{name}"' if name in ("position", "precision") else self._core.identifier_preparer.quote(name)


def bare(value: Any) -> Any:
    return value.element if isinstance(value, sa.Grouping) else value


def _statement(step: steps.Change) -> Template:
    match step:
        case steps.Append():
            return t"INSERT INTO {slot('stage', step.stage)!s}\n{step.rows}"
        case steps.Insert():
            columns = [*map(Name, step.query.columns)]
            return t"INSERT INTO {slot('table', step.table.name)!s} ({columns})\n{step.query}"
        case steps.Delete():
            return t"DELETE FROM {step.table:stored} WHERE {step.condition}"
        case steps.Update():
            values = [t"{name!s} = {value}" for name, value in step.values.items()]
            return t"UPDATE {slot('table', step.table.name)!s} SET {values} WHERE model_id = {step.model_id}"
    names, is_gone = [name for name in step.query.columns if name != "gone"], "gone" in step.query.columns
    changed = ", ".join(f"{name} = new.{name}" for name in names if name not in step.table.key)
    return t"""
        MERGE INTO {step.table:stored} USING (
            {step.query}
        ) AS new ON {" AND ".join(f"stored.{name} = new.{name}" for name in step.table.key)!s} AND {step.among}
        {"WHEN MATCHED AND gone THEN DELETE" if is_gone else ""!s}
        WHEN MATCHED THEN UPDATE SET {changed!s}
        WHEN NOT MATCHED{" AND NOT gone" if is_gone else ""!s} THEN INSERT ({", ".join(names)!s})
            VALUES ({", ".join(f"new.{name}" for name in names)!s})"""


class _CoreCompiler(PGCompiler):
    dialect: _CoreDialect

    def visit_truediv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        # Every quotient here has a double on one side, so Core's casts would only clutter the SQL.
        return f"{self.process(binary.left, **kw)} / {self.process(binary.right, **kw)}"

    def visit_is_not_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        # Trino has no IS NOT TRUE.
        test = "IS NOT" if isinstance(binary.right, sa.Null) else "IS DISTINCT FROM"
        return f"{self.process(binary.left, **kw)} {test} {self.process(binary.right, **kw)}"

    def visit_typeclause(self, typeclause: Any, **kw: Any) -> str:
        return self.dialect.owner.type_name(typeclause.type)

    def render_literal_value(self, value: Any, type_: Any) -> str:
        return self.dialect.owner.constant(value, type_)


class _CoreDialect(PGDialect):
    statement_compiler = _CoreCompiler
    supports_statement_cache = False

    def __init__(self, owner: Compiler) -> None:
        super().__init__(paramstyle="named")  # type: ignore[no-untyped-call]
        self.owner = owner


@compiles(Spelled)
def _compile_spelled(operation: Spelled, compiler: _CoreCompiler, **kw: Any) -> str:
    if operation.name == "by_settings":
        [case] = operation.clauses
        assert isinstance(case, sa.Case)
        return compiler.dialect.owner.by_settings(case, operation.type)
    return compiler.dialect.owner.spelled(operation)


@compiles(Sql)
def _compile_sql(sql: Sql, compiler: _CoreCompiler, **kw: Any) -> str:
    return compiler.dialect.owner.compile(sql)
