"""How shared queries become one engine's SQL text. An engine subclasses `Dialect` with only what differs."""

from collections.abc import Callable
from typing import Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGCompiler, PGDialect, PGTypeCompiler
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.elements import ClauseElement

from nbsql.sql import counting, terms, weights
from nbsql.sql.elements import (
    DOUBLE,
    SLOT_MARK,
    Exploded,
    Expr,
    Query,
    Record,
    Relation,
    Select,
    Spelled,
    SqlType,
    no_rows,
    one_of,
    scalar,
)
from nbsql.sql.routine import Definition, Routine
from nbsql.sql.tables import COUNTS, DOCUMENTS, LABELS, MODELS, OCCURRENCES, Table, rows_of

_ROWS_A_PART = 2 * 10**6


class Dialect:
    spellings = frozendict(
        {
            "array": "ARRAY[{all}]",
            "array_position": "array_position({0}, {1})",
            "array_text": "array_to_string({0}, {1})",
            "ascii_lower": "lower({0})",
            "element": "({0})[{1}]",
            "from_index": "({0})[{1}:]",
            "in_byte_order": "{0}",
            "split": "string_to_array({0}, {1})",
            "by_settings": "{0}",
            "cardinality": "cardinality({0})",
            "replace_all": "regexp_replace({0}, {1}, {2}, 'g')",
        }
    )
    """A template for each `Spelled` operation. `{all}` is every argument, with commas between.

    `words_with_pairs` gives the matches of {1} in {0}, each that also matches {2} as its overlapping pairs.
    `break_runs` puts {3} after every {2} characters of a run in {0} of the class {1}.
    `map_characters` replaces in {0} each character of the class {2} that {1} has. The table {3} is written as
    ``a=b|c=d|``. An engine that has NFKC uses that, with the exceptions in the much shorter table {4}.
    """

    occurrence_table: ClassVar[Table] = OCCURRENCES
    own_tables: ClassVar[tuple[Table, ...]] = ()
    """Tables with a `model_id` that only this engine has."""

    def __init__(self) -> None:
        self._core = _CoreDialect(self)
        self._routines: dict[Definition, Routine] = {}

    @property
    def contents(self) -> tuple[Table, ...]:
        """The tables that hold a model, but for its own row."""
        return (self.occurrence_table, DOCUMENTS, COUNTS, LABELS, *self.own_tables)

    def stored_occurrences(self, model: Record) -> Relation:
        """One model's, in the form of `occurrence_table`."""
        return rows_of(self.occurrence_table, model.model_id)

    def routine(self, definition: Definition) -> Routine:
        if definition not in self._routines:
            self._routines[definition] = Routine(definition, self)
        return self._routines[definition]

    def compile(self, statement: ClauseElement) -> str:
        """SQL with every value inline and its slots still open."""
        return str(statement.compile(dialect=self._core, compile_kwargs={"literal_binds": True}))

    def type_name(self, kind: SqlType) -> str:
        if isinstance(kind, sa.ARRAY):
            return self.type_name(kind.item_type) + "[]"
        return "TEXT" if isinstance(kind, sa.String) else PGTypeCompiler(self._core).process(kind)

    def literal(self, value: object, kind: SqlType) -> str:
        if isinstance(value, str):
            return self.quote_text(value)
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, list | tuple):
            assert isinstance(kind, sa.ARRAY)
            spelled = f"ARRAY[{', '.join(self.literal(item, kind.item_type) for item in value)}]"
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

    def choice(self, conditions: list[Expr], branches: Callable[[], list[str]]) -> str | None:
        """SQL that leaves it to run time to keep one of the branches, the last if no condition holds; or None."""
        return None

    def exploded(self, rows: str, columns: list[str], arrays: list[str]) -> str:
        listed = ", ".join(f"unnest(packed.{c}) AS {c}" if c in arrays else f"packed.{c}" for c in columns)
        return f"(SELECT {listed} \nFROM ({rows}) AS packed)"

    def occurrences(self, documents: Relation, settings: Record, has_terms: Expr) -> Query:
        """(position, term, count) for documents with `position`, `text`, `terms` and `counts`.

        The settings pick one branch, and the engine prunes the others.
        """
        texts = sa.select(documents.c.position, documents.c.text).where(~has_terms)
        given = sa.select(documents.c.position, documents.c.terms, documents.c.counts).where(has_terms)
        plain = terms.single_words(settings)
        return one_of(
            (has_terms, terms.given_occurrences(given)),
            (plain, self.word_occurrences(texts.where(plain), settings)),
            (~plain, self.ngram_occurrences(texts.where(~plain), settings)),
        )

    def word_occurrences(self, documents: Select, settings: Record) -> Select:
        return terms.word_occurrences(documents, settings)

    def ngram_occurrences(self, documents: Select, settings: Record) -> Select:
        return terms.ngram_occurrences(documents, settings)

    def occurrences_in_bulk(self, documents: Relation, settings: Record, has_terms: Expr) -> Query:
        """The same in the form of `occurrence_table`, for a staged source that may be large."""
        return self.occurrences(documents, settings, has_terms)

    def counts_for(self, occurrences: Relation, counted: weights.Counted) -> weights.Counted:
        """Only the counts that some documents need."""
        return counted.only(lambda term: term.in_(sa.select(occurrences.c.term).distinct()))

    def in_parts(self, routine: Routine, part: Definition, model: Record, costly: Expr) -> Query:
        """The rows that `part` gives for all of a model's documents, given its name, a `first_key` and a `last_key`.

        It is `costly` where each part repeats much of the work. Here they run in turn, which bounds the memory.
        """
        rows = routine.stage("parts", no_rows(self.routine(part).returns))
        labels = scalar(sa.select(sa.func.count()).select_from(rows_of(LABELS, model.model_id)))
        with routine.each("keys", counting.key_ranges(model, labels, _ROWS_A_PART)) as keys:
            routine.append(rows, sa.select(routine.rows_of(part, model=model.model, **keys.fields)))
        return sa.select(rows)

    def new_model_id(self) -> Expr:
        return scalar(sa.select(sa.func.coalesce(sa.func.max(MODELS().c.model_id), 0) + 1))

    def own_derived(self, model: Record) -> list[tuple[str, Relation, Relation, str, str]]:
        """For `check`, each of `own_tables` as: a name, its rows, what they should be, its key, its other columns."""
        return []

    def check_readable(self, routine: Routine, model: Record) -> None:
        """Add the steps that refuse a model that has fallen behind."""

    def counts_changed(self, routine: Routine, model: Record, changed: Relation, documents: Record) -> None:
        """Add the steps that follow a change to the counts of the terms in `changed`."""

    def selection_changed(self, routine: Routine, model: Record, changed: Relation, afresh: Expr) -> None:
        """Add the steps that follow when the terms in `changed` have entered or left the vocabulary."""

    def settled(self, routine: Routine, model: Record, afresh: Expr) -> None:
        """Add the last steps of every write. `afresh` holds if it changed the settings, or most of the model."""

    def dropping(self, routine: Routine, name: Expr) -> None:
        """Add the steps that come before a model is dropped."""


def fill(sql: str, resolve: Callable[[str, str], str]) -> str:
    """Fill every slot in one pass, so that nothing put in is ever read as a slot."""
    parts = sql.split(SLOT_MARK)
    parts[1::2] = [resolve(*marked.split(":", 1)) for marked in parts[1::2]]
    return "".join(parts)


class _Compiler(PGCompiler):
    dialect: _CoreDialect

    def visit_truediv_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        # Every quotient here has a double on one side, so Core's casts would only clutter the SQL.
        return f"{self.process(binary.left, **kw)} / {self.process(binary.right, **kw)}"

    def visit_is_not_binary(self, binary: Any, operator: Any, **kw: Any) -> str:
        # Trino has no IS NOT TRUE.
        test = "IS NOT" if isinstance(binary.right, sa.Null) else "IS DISTINCT FROM"
        return f"{self.process(binary.left, **kw)} {test} {self.process(binary.right, **kw)}"

    def visit_compound_select(self, cs: Any, *arguments: Any, **kw: Any) -> str:
        def branches() -> list[str]:
            return [self.process(query, asfrom=True, literal_binds=True) for query in cs.selects]

        conditions = cs.get_execution_options().get("conditions")
        chosen = conditions and self.dialect.owner.choice(conditions[:-1], branches)
        return chosen or str(super().visit_compound_select(cs, *arguments, **kw))  # type: ignore[no-untyped-call]

    def visit_label(self, label: Any, **kw: Any) -> str:  # type: ignore[override]
        # Without a name that says nothing new: people read this SQL, and parsing it is part of a small job's time.
        column = label.element
        if isinstance(column, sa.ColumnClause) and not column.is_literal and column.name == label.name:
            kw["within_columns_clause"] = False
        return str(super().visit_label(label, **kw))  # type: ignore[no-untyped-call]

    def visit_typeclause(self, typeclause: Any, **kw: Any) -> str:
        return self.dialect.owner.type_name(typeclause.type)

    def render_literal_value(self, value: Any, type_: Any) -> str:
        if isinstance(value, str | bool | list):
            return self.dialect.owner.literal(value, type_)
        return "NULL" if value is None else repr(value)


class _CoreDialect(PGDialect):
    """The three engines share PostgreSQL's grammar for all that the queries use, bar `Dialect.spellings`."""

    statement_compiler = _Compiler
    supports_statement_cache = False

    def __init__(self, owner: Dialect) -> None:
        super().__init__(paramstyle="named")  # type: ignore[no-untyped-call]
        self.owner = owner


@compiles(Spelled)
def _compile_spelled(operation: Spelled, compiler: _Compiler, **kw: Any) -> str:
    spellings = compiler.dialect.owner.spellings
    if operation.name == "unicode_words" and operation.name not in spellings:
        return compiler.process(terms.unicode_words(*operation.clauses), **kw)
    if isinstance(case := next(iter(operation.clauses), None), sa.Case) and operation.name == "by_settings":
        values = [*(value for _, value in case.whens), case.else_]
        chosen = compiler.dialect.owner.choice(
            [condition for condition, _ in case.whens],
            lambda: [compiler.process(sa.cast(v, operation.type), **kw) for v in values],
        )
        if chosen:
            return chosen
    arguments = [compiler.process(argument, **kw) for argument in operation.clauses]
    return spellings[operation.name].format(*arguments, all=", ".join(arguments))


@compiles(Exploded)
def _compile_exploded(exploded: Exploded, compiler: _Compiler, **kw: Any) -> str:
    owner = compiler.dialect.owner
    rows = compiler.process(exploded.rows, asfrom=True, literal_binds=True)
    return owner.exploded(rows, [*map(owner.quote_name, exploded.c.keys())], [*map(owner.quote_name, exploded.arrays)])
