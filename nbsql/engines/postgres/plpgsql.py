"""Compiles a routine's steps into a PL/pgSQL function."""

import re
from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

import sqlalchemy as sa

from nbsql.engines.postgres.dialect import DIALECT
from nbsql.engines.postgres.documents import SCHEMA
from nbsql.engines.postgres.sqlstates import NOTE, SQLSTATES
from nbsql.sql.compiler import steps
from nbsql.sql.compiler.expressions import SqlType
from nbsql.sql.compiler.steps import REQUIRED, Program, Step, walk
from nbsql.sql.compiler.templates import SLOT_MARK, Query, fill, slot

_WRITES = (steps.Stage, steps.Append, steps.Insert, steps.Merge, steps.Delete, steps.Update, steps.Lock, steps.Native)
_MARGIN = "    "
_ALIASED = re.compile(f"({SLOT_MARK}table:\\w+{SLOT_MARK}) AS (\\w+)")
_SIMPLE_CAST = re.compile(rf"CAST\(([\w.]+|{SLOT_MARK}[\w:.]+{SLOT_MARK}) AS (\w+(\[\])?)\)")
_REPEAT = f"{SLOT_MARK}repeat:"
# A digest that the source did not come with is taken only where it is read.
SOURCE = (
    "(SELECT position, id, label, weight, text, terms, counts, "
    f"coalesce(digest, {SCHEMA}._digest(text, terms, counts)) AS digest FROM pg_temp.nbsql_source)"
)


def parameter_name(routine_name: str, name: str) -> str:
    """A private function's parameters are marked, since they may not share a name with a column that it returns."""
    return DIALECT.quote_name(f"p_{name}" if routine_name.startswith("_") else name)


def declaration(name: str, kind: SqlType, default: object = REQUIRED) -> str:
    given = "" if default is REQUIRED else f" DEFAULT {DIALECT.constant(default, kind)}"
    return f"{name} {DIALECT.type_name(kind)}{given}"


def columns(types: Mapping[str, SqlType], collation: str = "") -> str:
    return ", ".join(
        declaration(DIALECT.quote_name(name), kind) + (collation if isinstance(kind, sa.String) else "")
        for name, kind in types.items()
    )


def compiled(part: Any) -> str:
    """With PostgreSQL's short casts, and without the aliases of tables that the statement never uses."""
    sql = _SIMPLE_CAST.sub(r"\1::\2", DIALECT.compile(part))
    return _ALIASED.sub(lambda match: match[0] if re.search(rf"\b{match[2]}[.]", sql) else match[1], sql)


def _large(sql: str) -> str:
    """Marks do not nest."""
    return sql and f"{{large:{re.sub('[{]few:.*?:[}]', '', sql)}:}}"


def _few(sql: str) -> str:
    return sql and f"{{few:{sql}:}}"


def _writes(routine: Program) -> bool:
    return any(
        isinstance(s, _WRITES) or (isinstance(s, steps.Call) and _writes(s.routine)) for s in walk(routine.steps)
    )


class Function:
    """A stage is a temporary table. With attributes `for_few`, the definition has the marks of sql/twice.sql, which
    also makes of it a function named with _few. There a stage is an array, and those of its callers are passed in."""

    def __init__(self, routine: Program, attributes: str = "", for_few: str | None = None) -> None:
        self._routine, self._twice = routine, for_few is not None
        self.name = routine.name + (_few("_few") if self._twice else "")
        self._attributes = _large(attributes) + _few(for_few) if for_few else attributes
        self._calls: dict[str, str] = {}
        self._variables: dict[str, str] = {}
        self._staged: set[str] = set()
        stages = [s.name for s in walk(routine.steps) if isinstance(s, steps.Stage)]
        # A routine that takes a query has staged it.
        self._tables = [*dict.fromkeys(stages + (["source"] if "query" in routine.parameters else []))]

    def definition(self) -> str:
        routine = self._routine
        gives = isinstance(routine.steps[-1], steps.Give)
        body = [*self._block(routine.steps), *([] if gives else self._cleanup())]
        is_private = self.name.startswith("_")
        arrays = {name: f"staged_{name} {SCHEMA}._{name}_row[]" for name in (*routine.borrowed, *self._tables)}
        passed = _few("".join(f"{arrays[name]}, " for name in routine.borrowed) * self._twice)
        parameters, variables = [], [_few(" ".join(f"{arrays[n]};" for n in self._tables))] * self._twice
        for name, (kind, default) in routine.parameters.items():
            parameters.append(declaration(parameter_name(self.name, name), kind, default))
            # A public parameter is named like a column. A copy, unlike an alias, drops the caller's collation.
            collation = ' COLLATE "default"' if isinstance(kind, sa.String) else ""
            variables += [] if is_private else [f"p_{name} {DIALECT.type_name(kind)}{collation} := ${len(parameters)};"]
        parameters += [f"p_{name} text" for name in routine.inputs]
        result = f"TABLE ({columns(routine.returns)})" if routine.returns else "SETOF record" if gives else "void"
        variables += [f"{name} {kind};" for name, kind in self._variables.items()]
        safety = "" if re.match("STABLE|IMMUTABLE", self._attributes) or _writes(routine) else " STABLE PARALLEL SAFE"
        lines = [
            f"-- {routine.summary}" if is_private else "",
            f"CREATE OR REPLACE FUNCTION {SCHEMA}.{self.name}({passed}{', '.join(parameters)})",
            f"RETURNS {result} LANGUAGE plpgsql{safety} {self._attributes}".strip()
            + " AS $function$ #variable_conflict use_column",
            f"DECLARE {' '.join(variables)}" if variables else "",
            "BEGIN",
            indent("\n".join(body).removesuffix("\nRETURN;"), _MARGIN),
            "END $function$;",
            "" if is_private else f"COMMENT ON FUNCTION {SCHEMA}.{self.name} IS {DIALECT.quote_text(routine.summary)};",
        ]
        text = "\n".join(filter(None, lines))
        return f"CALL {SCHEMA}._define_twice($twice$\n{text}$twice$);\n" if self._twice else f"{text}\n"

    def _resolve(self, kind: str, name: str) -> str:
        match kind:
            case "parameter":
                return f"p_{name}"
            case "variable":
                record, field = name.split(".")
                return f"v_{record}.{DIALECT.quote_name(field)}"
            case "stage" if name in self._calls:
                return fill(self._calls[name], self._resolve)
            case "stage" if self._twice:
                return f"STAGED {name}"
            case "stage":
                return SOURCE if name == "source" else f"pg_temp.nbsql_{name}"
            case "among" | "implied":
                column, stage, its_column = re.split(r"=|[.](?=[^=]*$)", name)
                if self._twice:
                    return f"{column} {'IMPLIED ' * (kind == 'implied')}AMONG {stage}.{its_column}"
                values = f"SELECT {its_column} FROM {self._resolve('stage', stage)}"
                return f"{column} IN ({values})" if kind == "among" else "true"
        return f"{SCHEMA}.{name}" if kind == "table" else slot(kind, name)

    def _sql(self, part: Any) -> str:
        return fill(compiled(part), self._resolve).replace(" AND true", "")

    def _as_text(self, sql: str, marker: str, values: list[str]) -> str:
        """A statement for EXECUTE or format(), with a marker for each variable, which is added to `values`."""

        def resolve(kind: str, name: str) -> str:
            if kind == "stage" and name in self._routine.inputs:
                return f"(%{self._routine.inputs.index(name) + 1}$s)"
            if kind == "stage" and name in self._calls:
                return fill(self._calls[name], resolve)
            if kind in ("repeat", "repeated"):
                return "{{" + name + " " if kind == "repeat" else "}}"
            value = self._resolve(kind, name)
            if kind not in ("parameter", "variable"):
                return value
            values.extend([] if value in values else [value])
            return marker.format(values.index(value) + 1)

        return f"$sql${fill(sql, resolve)}$sql$"

    def _run_time_sql(self, sql: str) -> str:
        """A statement that has inputs, or columns that are spelled out when it runs."""
        values: list[str] = []
        inputs = ", ".join(f"p_{name}" for name in self._routine.inputs)
        text = self._as_text("\n" + indent(sql.replace("%", "%%") if inputs else sql, _MARGIN), "${}", values)
        text = f"{SCHEMA}._spelled_out(v_repeat.times, {text})"
        using = ", ".join(f"/*${place}*/{value}" for place, value in enumerate(values, start=1))
        return f"EXECUTE {f'format({text}, {inputs})' if inputs else text}" + (using and f"\nUSING {using}")

    def _statement(self, part: Any, head: str = "") -> str:
        sql = compiled(part)
        return self._run_time_sql(head + sql) if _REPEAT in sql else head + self._sql(part)

    def _record(self, name: str) -> str:
        self._variables[f"v_{name}"] = "record"
        return f"v_{name}"

    def _block(self, inner: list[Step]) -> Iterator[str]:
        for step in inner:
            yield from self._step(step)

    def _nested(self, inner: list[Step]) -> str:
        return indent("\n".join(self._block(inner)), _MARGIN)

    def _cleanup(self) -> Iterator[str]:
        if self._tables:
            dropped = f"DROP TABLE IF EXISTS {', '.join(f'pg_temp.nbsql_{name}' for name in self._tables)};"
            yield _large(dropped) if self._twice else dropped

    def _stage(self, step: steps.Stage) -> Iterator[str]:
        table = f"nbsql_{step.name}"
        if self._twice:
            yield from (f"STAGE {step.name} AS", indent(self._sql(step.query), _MARGIN), "END STAGE;")
        elif step.name in self._staged:
            # The query may read the table that it replaces.
            yield self._statement(step.query, f"CREATE TEMP TABLE {table}_next AS ") + ";"
            yield f"DROP TABLE IF EXISTS pg_temp.{table}; ALTER TABLE pg_temp.{table}_next RENAME TO {table};"
        else:
            created = self._statement(step.query, f"CREATE TEMP TABLE {table} AS\n")
            yield f"DROP TABLE IF EXISTS pg_temp.{table}; {created};"
        self._staged.add(step.name)

    def _step(self, step: Step) -> Iterator[str]:
        match step:
            case steps.Let():
                yield f"{self._statement(step.query)} INTO {self._record(step.name)};"
            case steps.Stage():
                yield from self._stage(step)
            case steps.Append() | steps.Insert() | steps.Merge() | steps.Delete() | steps.Update():
                yield f"{self._sql(step)};"
            case steps.Lock():
                yield f"PERFORM {SCHEMA}._lock({self._sql(step.model)});"
            case steps.Tell():
                how = (
                    f"USING ERRCODE = '{SQLSTATES[step.error]}'" if step.error else f"WARNING USING ERRCODE = '{NOTE}'"
                )
                for place, (condition, message) in enumerate(step.cases):
                    yield f"{'ELSIF' if place else 'IF'} {self._condition(condition)} THEN"
                    yield indent(f"RAISE {how}, MESSAGE = {self._sql(message)};", _MARGIN)
                yield "END IF;"
            case steps.When(condition=None):
                large, few = ("\n".join(self._block(each)) for each in (step.steps, step.otherwise))
                yield from filter(None, (_large(large), _few(few)) if self._twice else (large,))
            case steps.When():
                yield from (f"IF {self._condition(step.condition)} THEN", self._nested(step.steps))
                yield from ("ELSE", self._nested(step.otherwise)) if step.otherwise else ()
                yield "END IF;"
            case steps.Each():
                yield f"FOR {self._record(step.name)} IN {self._sql(step.query)}\nLOOP"
                yield from (self._nested(step.steps), "END LOOP;")
            case steps.Call():
                yield from self._call(step)
            case steps.Give(query=None):
                yield "RETURN;"
            case steps.Give(query=Query(values=values)) if values:
                yield from (f"RETURN QUERY SELECT {self._sql([*values.values()])};", *self._cleanup(), "RETURN;")
            case steps.Give():
                yield f"RETURN QUERY {self._statement(step.query)};"
                yield from (*self._cleanup(), "RETURN;")
            case steps.Native():
                yield f"{self._sql(step.statement)};"

    def _condition(self, condition: Any) -> str:
        sql = self._sql(condition)
        # Else the first THEN of a CASE would end the condition.
        return f"({sql})" if "THEN" in sql else sql

    def _call(self, step: steps.Call) -> Iterator[str]:
        called = step.routine
        stages = "".join(f"staged_{name}, " for name in called.borrowed) * self._twice
        in_order = list(step.arguments) == list(called.parameters)[: len(step.arguments)]
        arguments = [
            f"{'' if in_order else f'{parameter_name(called.name, name)} => '}{DIALECT.compile(value)}"
            for name, value in step.arguments.items()
        ]
        for name, rows in step.inputs.items():
            values: list[str] = []
            text = self._as_text(compiled(rows), "%{}$L", values)
            arguments.append(f"\n{_MARGIN}p_{name} => format({', '.join([text, *values])})")
        call = f"{SCHEMA}.{called.name}{_few(stages and '_few')}({_few(stages)}{', '.join(arguments)})"
        if step.as_stage:
            self._calls[step.name] = call
        elif called.returns:
            yield f"SELECT * INTO {self._record(step.name)} FROM {fill(call, self._resolve)};"
        else:
            yield f"PERFORM {fill(call, self._resolve)};"
