"""The seam between the verbs and an engine."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import sqlalchemy as sa
lazy import pyarrow as pa

from nbsql.errors import DatabaseError, SettingError
from nbsql.io.readers.columns import Columns
from nbsql.io.readers.rows import Rows
from nbsql.sql.dialect import Definition, Dialect

type Row = dict[str, Any]
type Access = Literal["read", "write", "create"]
"""`create` is a write that may install the schema first."""


@dataclass(frozen=True)
class InDatabase:
    """Documents that a query gives. They never leave the database."""

    query: str
    names: list[str]
    columns: Columns
    ids_named: bool
    table: str | None = None
    """The table that the query reads whole, if the user named one."""
    term_and_count: tuple[int, int | None] | None = None
    """The query has a row for each document and term, and these are the columns."""
    types: Sequence[str] = ()

    @property
    def has_label_arrays(self) -> bool:
        label = self.columns.label
        return label is not None and (self.types[label].endswith("]") or self.types[label].startswith("array("))


type Source = Rows | InDatabase


@dataclass(frozen=True)
class Scoring:
    top: int | None = None
    min_probability: float | None = None
    multi_label: bool = False
    """The model has several labels, so with no `top` a document has a row for each label that it is given."""

    def __post_init__(self) -> None:
        for name, kind, number in (("top", int, Integral), ("min_probability", float, Real)):
            if (value := getattr(self, name)) is not None:
                if not isinstance(value, number):
                    raise SettingError(f"{name} must be a {'whole ' if kind is int else ''}number, not {value!r}")
                object.__setattr__(self, name, kind(max(min(float(value), 2**31 - 1), -(2**31))))
        if self.top is not None and self.top < 1:
            raise SettingError(f"top must be at least 1, not {self.top}")
        if self.min_probability is not None and not 0 <= self.min_probability <= 1:
            raise SettingError(f"min_probability must be from 0 to 1, not {self.min_probability:g}")

    @property
    def is_ranked(self) -> bool:
        return self.top is not None or self.multi_label

    def of(self, model: Mapping[str, Any]) -> Scoring:
        return Scoring(self.top, self.min_probability, True) if model["multi_label"] else self

    @property
    def columns(self) -> list[str]:
        return ["label", "probability", "known_terms", *(["rank", "log_score"] if self.is_ranked else [])]

    @property
    def arrow_types(self) -> dict[str, pa.DataType]:
        """Of the `columns`, with the label as text."""
        types = (pa.string(), pa.float64(), pa.int64(), pa.int32(), pa.float64())
        return dict(zip(self.columns, types, strict=False))


class Session(ABC):
    """One transaction."""

    dialect: Dialect

    @abstractmethod
    def run(self, definition: Definition, /, **arguments: Any) -> list[Row]:
        """Run a shared routine."""

    @abstractmethod
    def run_on(self, source: Source, definition: Definition, /, **arguments: Any) -> list[Row]:
        """Run a routine that takes a `query`, with this source in its place."""

    @abstractmethod
    def view(self, name: str, model: str | None = None) -> list[Row]:
        """The rows of a public view, for one model or for all."""

    @abstractmethod
    def fetch(self, sql: str) -> list[Row]:
        """Run finished SQL."""

    @abstractmethod
    def describe(self, query: str) -> list[tuple[str, str]]:
        """The names and SQL types of a query's columns."""

    @abstractmethod
    def find_table(self, name: str) -> str | None:
        """The table or view that a user means by this name, as SQL with its schema."""

    @abstractmethod
    def table_names(self) -> list[str]:
        """For a message that lists what there is."""

    @abstractmethod
    def primary_key(self, table: str) -> list[str]: ...

    def lock_table(self, table: str) -> None:  # noqa: B027
        """Wait for other jobs that write predictions to this table."""

    @abstractmethod
    def write(self, source: Source, tune: str | None, /, **arguments: Any) -> tuple[Row, list[Row]]:
        """Stage the source and run `training._write`, then tune by that metric. Gives the report and leaderboard."""

    @abstractmethod
    def predict_text(self, model: str, text: str | None, scoring: Scoring) -> list[Row]:
        """label, probability, known_terms, rank, log_score and label_type."""

    @abstractmethod
    def predict(self, model: str, source: Source, scoring: Scoring) -> Iterator[pa.Table]:
        """Tables of position, id, label, probability, known_terms, with `top` rank and log_score, and
        then the kept columns. Labels are text. Ids are text for `Rows`, and else as the query has them."""

    @abstractmethod
    def scorable(self, source: Source) -> str:
        """The source as a FROM item for `score`. It has id, given_id in the type that it came in, and digest."""

    @abstractmethod
    def score(self, model: str, scorable: str, scoring: Scoring, subset: bool) -> str:
        """Stage the predictions for `scorable`, or for a subset of it, with text_digest and model_version."""

    @abstractmethod
    def tally(self, model: str, source: Source) -> list[Row]:
        """`evaluation.tally` of a labelled source."""

    @abstractmethod
    def scoring_sql(self, model: Row, source: Source, scoring: Scoring) -> str:
        """See `plain_sql`."""

    def own_into(self) -> Callable[..., dict[str, int]] | None:
        """What takes the place of `into.predict_into`, on an engine that has no transactions."""
        return None

    def follow(self, model: str, table: str, columns: Mapping[str, Any], **arguments: Any) -> Row:
        """Only where `Engine.require_triggers` passes."""
        raise NotImplementedError

    def unfollow(self, model: str) -> None:
        raise NotImplementedError

    def catch_up(self, model: str) -> Row:
        raise NotImplementedError

    def check_table(self, model: str, repair: bool) -> list[Row]:
        """A further part of `check`, for a model that follows a table."""
        return []

    def arrow(self, definition: Definition, /, **arguments: Any) -> pa.Table:
        """`run`, for a large result."""
        return pa.Table.from_pylist(self.run(definition, **arguments))

    def weights(self, model: str, terms: set[str] | None = None) -> pa.Table:
        """The model's rows of the view `weights`: at least those of these terms, or else all."""
        types = {"label": pa.string(), "term": pa.string(), "weight": pa.float64(), "term_weight": pa.float64()}
        return pa.Table.from_pylist(self.view("weights", model), pa.schema(types))


class Engine(ABC):
    """A database and the schema in it."""

    schema: str
    name: str
    """How messages name the database. It holds no password."""
    is_on_callers_connection = False
    staging: Access = "read"
    """What a verb needs that changes nothing, but keeps its source in a temporary table."""
    scores_in_memory = False
    """It runs in this process, so nothing is gained by sending it documents to score."""

    def stamp(self) -> object:
        """A value that every write changes, if there is one that costs far less than a query."""
        return None

    @abstractmethod
    def session(self, access: Access, *, one_statement: bool = False) -> AbstractContextManager[Session]:
        """Reads see one state of the database and create nothing. A write happens whole or not at all."""

    @abstractmethod
    def upgrade(self) -> tuple[str | None, str]:
        """Install or upgrade the schema. Gives the revisions before and after."""

    @abstractmethod
    def close(self) -> None: ...

    def purge(self) -> None:
        raise SettingError("Iceberg's old files go with expire_snapshots, within the catalog's own limits on retention")

    def require_triggers(self) -> None:
        raise SettingError("following a table needs PostgreSQL, which has triggers; here, run sync after it changes")

    def predict_arguments(self, scoring: Scoring) -> list[sa.ColumnElement[Any]]:
        """What follows the model and the text in a call of the SQL function `predict`."""
        raise SettingError("a selectable needs PostgreSQL or DuckDB, which store functions; here, use sql()")


_RUNNING: ContextVar[tuple[list[object], ...]] = ContextVar("running", default=())


@contextmanager
def no_nested_write(database: object, write: bool) -> Iterator[None]:
    """A verb calls the user's code, as a source or an output. A write from there would wait for that verb for ever."""
    running = [os.getpid(), database]
    if write and running in _RUNNING.get():
        raise DatabaseError(
            "a write cannot start inside another verb on the same database, as from a source or an output function: "
            "collect the documents, and write them afterwards"
        )
    with _RUNNING.set((*_RUNNING.get(), running)):
        try:
            yield
        finally:
            # A task that the user's code started has a copy of the context, and may outlive the verb.
            running.clear()


def execute(connection: sa.Connection, sql: str) -> sa.CursorResult[Any]:
    """Run finished SQL, in which neither % nor : is a placeholder."""
    return connection.exec_driver_sql(sql, execution_options={"no_parameters": True})


def rows(result: sa.CursorResult[Any]) -> list[Row]:
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result]


def printable(url: sa.URL) -> str:
    """Without the query string, which may hold a password too."""
    return sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database).render_as_string()


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def numbered(source: InDatabase) -> str:
    """The query as a FROM item whose columns are c0, c1, …, whatever the user called them."""
    columns = ", ".join(f"c{index}" for index in range(len(source.names)))
    return f"(\n{source.query}\n) AS given ({columns})"


def joined_text(columns: Columns, dialect: Dialect) -> str:
    """SQL for a row's text or, with features, for the JSON object that takes its place."""
    texts = [f"CAST(c{index} AS VARCHAR)" for index in columns.text]
    text = texts[0] if len(texts) == 1 else f"concat_ws(chr(10), {', '.join(texts)})"
    if not columns.features:
        return text
    values = {name: dialect.spellings["text_of"].format(f"c{index}") for name, index in columns.features.items()}
    fields = [
        dialect.quote_text(f'"{name}":') + " || " + dialect.spellings["json_string"].format(f"coalesce({value}, '')")
        for name, value in sorted((values | ({"text": text} if texts else {})).items())
    ]
    return "'{' || " + " || ',' || ".join(fields) + " || '}'"


def id_mode(source: Source) -> str:
    """As `training._write` takes it."""
    has_ids = source.has_ids if isinstance(source, Rows) else source.columns.id is not None
    return "none" if not has_ids else "named" if source.ids_named else "unaided"


def kept_names(source: Source) -> list[str]:
    return source.kept if isinstance(source, Rows) else [source.names[index] for index in source.columns.keep]


_PART = r'"(?:[^"]|"")+"|[^".]+'


def split_name(name: str) -> list[str]:
    """``schema.table`` as its parts, each with or without double quotes. Any other text is one plain name."""
    if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}", name):
        return [name]
    return [part[1:-1].replace('""', '"') if part.startswith('"') else part for part in re.findall(_PART, name)]
