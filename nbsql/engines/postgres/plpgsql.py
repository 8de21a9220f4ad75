"""Compiles a routine's steps into a PL/pgSQL function."""

from collections.abc import Callable, Iterator, Mapping
from inspect import signature
from textwrap import indent

import sqlalchemy as sa
from sqlalchemy.sql.elements import ClauseElement

from nbsql.engines import statements
from nbsql.engines.layout import laid_out
from nbsql.engines.postgres.dialect import DIALECT
from nbsql.engines.postgres.documents import SCHEMA
from nbsql.engines.postgres.engine import SQLSTATES
from nbsql.engines.postgres.session import NOTE
from nbsql.sql.dialect import fill
from nbsql.sql.elements import DOUBLE, TEXT, TEXTS, Expr, Query, SqlType, slot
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
    Native,
    Refuse,
    Routine,
    Stage,
    Step,
    Update,
    Warn,
    When,
    walk,
)


def parameter_name(routine_name: str, name: str) -> str:
    """A private function's parameters are marked, since they may not share a name with a column that it returns."""
    return DIALECT.quote_name(f"p_{name}" if routine_name.startswith("_") else name)


def default_clause(kind: SqlType, default: object) -> str:
    return "" if default is REQUIRED else f" DEFAULT {'NULL' if default is None else DIALECT.literal(default, kind)}"


def writes(routine: Routine) -> bool:
    changes = Stage | Insert | Merge | Delete | Update | Lock | Native
    return any(isinstance(s, changes) or (isinstance(s, Call) and writes(s.routine)) for s in walk(routine.steps))


def formula(expression: Callable[..., Expr]) -> str:
    """A function of numbers, in plain SQL."""
    names = signature(expression).parameters
    body = DIALECT.compile(expression(*(sa.literal_column(name, DOUBLE) for name in names)))
    return (
        f"CREATE OR REPLACE FUNCTION {SCHEMA}.{expression.__name__}({', '.join(f'{name} float8' for name in names)})\n"
        f"RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$\n{laid_out(f'SELECT {body}')}\n$$;\n"
    )


class Function:
    """With `in_memory`, a stage is a variable with an array for each column, which suits a few documents: nothing
    is created, and plans are kept. Otherwise it is a temporary table."""

    def __init__(
        self,
        routine: Routine,
        settings: Mapping[str, str],
        *,
        name: str | None = None,
        in_memory: bool = False,
        stages: Mapping[str, str] | None = None,
        first_parameters: str = "",
        attributes: str = "",
    ) -> None:
        self._routine = routine
        self._settings = settings
        self.name = name or routine.name
        self._in_memory = in_memory
        self._stages = dict(stages or {})
        self._first_parameters = [first_parameters] if first_parameters else []
        self._attributes = attributes or ("VOLATILE" if writes(routine) else "STABLE PARALLEL SAFE")
        self._records: dict[str, None] = {}
        self._tables = (
            [] if in_memory else [*dict.fromkeys(s.name for s in walk(routine.steps) if isinstance(s, Stage))]
        )

    def definition(self) -> str:
        routine = self._routine
        ends = [] if routine.steps and isinstance(routine.steps[-1], Give) else [*self._cleanup()]
        body = "\n".join([*self._block(routine.steps), *ends])
        parameters, declarations = [*self._first_parameters], []
        for name, (kind, default) in routine.parameters.items():
            parameters.append(
                f"{parameter_name(self.name, name)} {DIALECT.type_name(kind)}{default_clause(kind, default)}"
            )
            # Not an alias, which would take the collation of the caller's column.
            collation = ' COLLATE "default"' if kind in (TEXT, TEXTS) else ""
            declarations.append(f"the_{name} {DIALECT.type_name(kind)}{collation} := ${len(parameters)};")
        declarations += [f"{record} record;" for record in self._records]
        columns = ", ".join(f"{DIALECT.quote_name(n)} {DIALECT.type_name(kind)}" for n, kind in routine.returns.items())
        head = laid_out(
            f"CREATE OR REPLACE FUNCTION {SCHEMA}.{self.name}({', '.join(parameters)}) "
            f"\nRETURNS {f'TABLE ({columns})' if columns else 'void'}"
        )
        settings = "".join(f"\nSET {name} = {value}" for name, value in self._settings.items())
        return (
            f"{head}\nLANGUAGE plpgsql {self._attributes}{settings}\nAS $function$\n#variable_conflict use_column\n"
            f"DECLARE\n{indent(chr(10).join(declarations), '  ')}\nBEGIN\n{indent(body, '  ')}\nEND\n$function$;\n"
            f"COMMENT ON FUNCTION {SCHEMA}.{self.name} IS {DIALECT.quote_text(routine.summary or 'Internal.')};\n"
        )

    def _resolve(self, kind: str, name: str) -> str:
        if kind == "parameter":
            return f"the_{name}"
        if kind == "variable":
            record, field = name.split(".")
            return f"this_{record}.{DIALECT.quote_name(field)}"
        if kind == "stage":
            return self._stages.get(name, f"pg_temp.nbsql_{name}")
        if kind == "among":
            column, stage = name.split("=")
            return f"{column} = ANY (staged_{stage})" if self._in_memory else "true"
        return f"{SCHEMA}.{name}" if kind == "table" else slot(kind, name)

    def _sql(self, statement: ClauseElement | str) -> str:
        return fill(statement if isinstance(statement, str) else DIALECT.compile(statement), self._resolve)

    def _record(self, name: str) -> str:
        self._records[name] = None
        return name

    def _block(self, steps: list[Step]) -> Iterator[str]:
        for step in steps:
            yield from self._step(step)

    def _nested(self, steps: list[Step]) -> str:
        return indent("\n".join(self._block(steps)) or "NULL;", "  ")

    def _cleanup(self) -> Iterator[str]:
        if self._tables:
            yield laid_out(f"DROP TABLE IF EXISTS {', '.join(f'pg_temp.nbsql_{name}' for name in self._tables)};")

    def _stage(self, name: str, query: Query) -> Iterator[str]:
        sql = self._sql(query)
        if not self._in_memory:
            yield f"DROP TABLE IF EXISTS pg_temp.nbsql_{name};"
            yield laid_out(f"CREATE TEMP TABLE nbsql_{name} AS \n{sql};")
            return
        record = self._record(f"staged_{name}")
        columns = [DIALECT.quote_name(column) for column in query.exported_columns.keys()]  # noqa: SIM118
        arrays = ", ".join(f"array_agg(staged.{column}) AS {column}" for column in columns)
        yield laid_out(f"SELECT {arrays} \nINTO {record} \nFROM ({sql}) AS staged;")
        fields = ", ".join(f"{record}.{column}" for column in columns)
        self._stages[name] = f"(SELECT * FROM unnest({fields}) AS staged ({', '.join(columns)}))"

    def _step(self, step: Step) -> Iterator[str]:
        match step:
            case Let():
                yield laid_out(f"{self._sql(step.query)} \nINTO {self._record(f'this_{step.name}')};")
            case Stage():
                yield from self._stage(step.name, step.query)
            case Insert(keep=(name, _)) if self._in_memory and step.table is not DIALECT.occurrence_table:
                # Occurrences are found again by their key, and their arrays would not fit in one.
                yield from self._stage(name, step.query)
                yield laid_out(
                    f"{self._sql(statements.insert_head(step, DIALECT))}SELECT * FROM {self._stages[name]} AS kept;"
                )
            case Insert() | Append() | Merge() | Delete() | Update():
                yield laid_out(self._sql(statements.change(step, DIALECT)) + ";")
                if isinstance(step, Insert) and step.keep:
                    self._stages[step.keep[0]] = f"({self._sql(step.keep[1])})"
                    yield from () if self._in_memory else [f"PERFORM {SCHEMA}._take_stock('{step.table.name}');"]
            case Lock():
                yield f"PERFORM {SCHEMA}._lock({self._sql(step.model)});"
            case Refuse() | Warn():
                how = f"WARNING USING ERRCODE = '{NOTE}'"
                if isinstance(step, Refuse):
                    how = f"USING ERRCODE = '{SQLSTATES[step.error]}'"
                refusal = self._record("refusal")
                yield laid_out(f"{self._sql(step.query)} \nINTO {refusal};")
                yield f"IF {refusal}.message IS NOT NULL THEN"
                yield f"  RAISE {how}, MESSAGE = {refusal}.message;\nEND IF;"
            case When():
                # In brackets, or the first THEN of a CASE would end the condition.
                yield laid_out(f"IF ({self._sql(step.condition)}) THEN")
                yield self._nested(step.steps)
                yield from ("ELSE", self._nested(step.otherwise)) if step.otherwise else ()
                yield "END IF;"
            case Each():
                yield laid_out(f"FOR {self._record(f'this_{step.name}')} IN {self._sql(step.query)} \nLOOP")
                yield from (self._nested(step.steps), "END LOOP;")
            case Call():
                yield from self._call(step)
            case Give():
                # RETURN QUERY wants the very types that the function declares.
                columns = ", ".join(
                    f"CAST(result.{DIALECT.quote_name(name)} AS {DIALECT.type_name(kind)})"
                    for name, kind in self._routine.returns.items()
                )
                yield laid_out(f"RETURN QUERY SELECT {columns} \nFROM ({self._sql(step.query)}) AS result;")
                yield from (*self._cleanup(), "RETURN;")
            case Native():
                yield self._sql(step.statement) + ";"

    def _call(self, step: Call) -> Iterator[str]:
        name = step.routine.name
        arguments = ", ".join(f"{parameter_name(name, p)} => {self._sql(value)}" for p, value in step.arguments.items())
        call = f"{SCHEMA}.{name}({arguments})"
        if step.as_stage:
            self._stages[step.name] = call
        elif step.routine.returns:
            yield laid_out(f"SELECT * INTO {self._record(f'this_{step.name}')} FROM {call};")
        else:
            yield laid_out(f"PERFORM {call};")
