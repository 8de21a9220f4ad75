"""From what a caller says of a source to the `Source` that an engine reads."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

lazy import pyarrow as pa

from nbsql.engines.base import InDatabase, Session, Source, numbered
from nbsql.errors import SettingError, SourceError
from nbsql.io.readers import Rows, read_rows
from nbsql.io.readers.columns import Column, choose_columns, folded, listed
from nbsql.io.readers.paths import looks_like_data_file
from nbsql.sql.compiler.expressions import TEXT, TEXTS, Spelled
from nbsql.value_types import LABEL_SEPARATOR


class SourceOptions(TypedDict, total=False):
    """Where the documents are, and which columns hold what. A column is a name, or a position from 1."""

    table: str | None
    query: str | None
    id: Column | Literal[False] | None
    """False leaves out an id column that would be found unaided."""
    text: Column | Sequence[Column] | None
    label: Column | None
    label_separator: str | None
    """What stands between several labels in one text."""
    weight: Column | None
    terms: Column | bool | None
    """A column of lists of your own terms; or True, for documents that are lists of terms or term-to-count mappings."""
    term: Column | None
    count: Column | None
    """With `term`, for a table or a query that has a row for each document and term."""
    ids: Iterable[Any] | None
    weights: Iterable[float] | None
    encoding: str | None
    delimiter: str | None
    header: bool
    sheet: str | int | None
    input_format: str | None
    progress: Callable[[int], object] | None
    """Called with the number of rows read so far."""


_FOR_COLUMNS = ("id", "text", "label", "weight", "terms", "features")
_IN_DATABASE = ("table", "query", "term", "count")

type Opener = Callable[[Session], Source]


@dataclass
class AlreadyOpen:
    rows: Rows

    def __call__(self, session: Session) -> Source:
        return self.rows


def split(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The source's options that are given, and the rest."""
    ours = {k: v for k, v in options.items() if k in SourceOptions.__annotations__}
    given = {k: v for k, v in ours.items() if v is not None and not (k == "header" and v)}
    return given, {k: v for k, v in options.items() if k not in ours}


def may_have_features(source: Any, options: Mapping[str, Any]) -> bool:
    """Texts and terms have no columns, so they need not wait for the model's features to be looked up."""
    first = source[0] if isinstance(source, list | tuple) and source else None
    is_text = isinstance(first, str) and not looks_like_data_file(first)
    return not (is_text or options.get("terms") or "term" in options or options.get("input_format") == "lines")


def has_text(source: Source) -> bool:
    return source.has_text if isinstance(source, Rows) else bool(source.columns.text)


def opener(source: Any, options: dict[str, Any], *, labelled: bool, labels: Any = None, keep: Any = ()) -> Opener:
    """A file is opened at once, so that a fault in it shows before the database is touched."""
    if (source is not None) + ("table" in options) + ("query" in options) != 1:
        raise SettingError("give one source: documents or a file, a table, or a query")
    if (separator := options.get("label_separator")) is not None and not (labelled and separator):
        raise SettingError("label_separator is a text such as |, for a source that is read with its labels")
    if isinstance(source, Rows):
        return AlreadyOpen(source)
    if source is not None:
        for name in options.keys() & _IN_DATABASE:
            raise SettingError(f"{name} is for a table or a query; here, give each document's terms with terms")
        # A text to be labelled may come from anyone, so only the caller's own options can make it a path.
        says_file = keep or options.keys() - {"ids", "weights", "progress", "features"}
        if isinstance(source, str) and not (labelled or says_file or source == "-"):
            raise SourceError(
                f"predict does not open a file that a bare string names. To read the file, pass Path({source!r:.80}); "
                "to label this as a text, use classify(text) or predict([text])"
            )
        rows = read_rows(source, labelled=labelled, labels=labels, keep=keep, **options)
        return AlreadyOpen(rows)
    for name in (options.keys() - {*_FOR_COLUMNS, *_IN_DATABASE, "progress", "label_separator"}) | (
        {"labels"} if labels is not None else set()
    ):
        raise SettingError(f"{name} does not apply to a table or a query")
    return lambda session: _with_label_sets(session, in_database(session, options, labelled, keep), separator)


def _with_label_sets(session: Session, source: InDatabase, separator: str | None) -> InDatabase:
    """With a column of arrays, or of texts that the separator divides, as the one text that several labels are."""
    if (label := source.columns.label) is None or not (separator or source.has_label_arrays):
        return source
    labels: Any = t"c{label}"
    if not source.has_label_arrays:
        labels = Spelled("split", TEXTS, t"CAST({labels} AS {TEXT})", separator)
    values = {index: f"c{index}" for index in range(len(source.names))}
    values[label] = f"{session.dialect.compile(Spelled('label_set', TEXT, labels, LABEL_SEPARATOR))} AS c{label}"
    return replace(source, query=f"SELECT {', '.join(values.values())} FROM {numbered(source)}")


@contextmanager
def naming_files(open_source: Opener) -> Iterator[None]:
    """An engine knows a row only by its position. Where there are several files, its errors get the file and line."""
    try:
        yield
    except SourceError as error:
        if isinstance(open_source, AlreadyOpen):
            error.args = (open_source.rows.located(str(error)),)
        raise


def table_named(session: Session, name: str) -> str:
    if (found := session.find_table(name)) is None:
        raise SourceError(
            f'there is no table "{name}"; the tables are: {", ".join(session.table_names()[:30]) or "none"}'
        )
    return found


def in_database(session: Session, options: dict[str, Any], labelled: bool, keep: Any = ()) -> InDatabase:
    table = table_named(session, options["table"]) if "table" in options else None
    query = f"SELECT * FROM {table}" if table else options["query"].rstrip().rstrip(";")
    names, types = map(list, zip(*session.describe(query), strict=True))
    wanted = {name: options[name] for name in _FOR_COLUMNS if name in options}
    key = session.primary_key(table) if table and "id" not in wanted and "term" not in options else []
    if len(key) == 1:
        wanted["id"] = key[0]
    if "term" not in options:
        if "count" in options:
            raise SettingError("count goes with term")
        columns = choose_columns(names, labelled=labelled, keep=keep, **wanted)
        return InDatabase(query, names, columns, columns.ids_named, table, types=types)
    if listed(keep) or "terms" in wanted or "text" in wanted:
        raise SettingError("term cannot go with text, terms or keep")
    count = options.get("count", "count" if "count" in map(folded, names) else None)
    columns = choose_columns(names, labelled=labelled, terms=options["term"], keep=listed(count), **wanted)
    if columns.id is None or columns.terms is None:
        raise SourceError(f"rows of terms need an id column to say whose they are; the columns are: {', '.join(names)}")
    long_form = (columns.terms, columns.keep[0] if columns.keep else None)
    return InDatabase(query, names, replace(columns, terms=None, keep=[]), columns.ids_named, table, long_form, types)


def numbered_if_no_ids(source: Source) -> Source:
    """Predictions of rows with no ids are numbered from 1."""
    if isinstance(source, InDatabase) or source.has_ids:
        return source

    def with_numbers(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        before = 0
        for batch in batches:
            yield batch.set_column(1, "id", pa.arange(before + 1, before + len(batch) + 1).cast(pa.string()))
            before += len(batch)

    batches = with_numbers(source.batches)
    return Rows(batches, has_terms=source.has_terms, id_type="bigint", kept=source.kept, notes=source.notes)


def of_ids(session: Session, ids: Sequence[Any], query: str | None) -> Source:
    """Rows with ids and no labels, which is how a source says that documents are to go."""
    if query is None:
        return read_rows([None] * len(ids), labelled=False, ids=ids) if ids else Rows(iter(()), True, True)
    query = query.rstrip().rstrip(";")
    names = [name for name, _ in session.describe(query)]
    column = choose_columns([*names, ""], labelled=False, id=1 if len(names) == 1 else "id", text=len(names) + 1)
    return InDatabase(f"SELECT given.*, '' FROM (\n{query}\n) AS given", [*names, ""], column, ids_named=True)


def followed_columns(session: Session, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    for name in options.keys() - {"table", "id", "text", "label", "weight", "progress", "features"}:
        hint = ": give it a column of arrays" if name == "label_separator" else ""
        raise SettingError(f"{name} does not apply to follow{hint}")
    if "table" not in options:
        raise SettingError("follow needs a table")
    source = in_database(session, options, labelled=True)
    columns, names = source.columns, source.names
    if source.table is None or columns.id is None or columns.label is None:
        raise SourceError(f"follow needs an id column to tell the rows apart; the columns are: {', '.join(names)}")
    return source.table, {
        "id": names[columns.id],
        "label": names[columns.label],
        "texts": [names[index] for index in columns.text] or ["text"],
        "weight": None if columns.weight is None else names[columns.weight],
    }


def names_a_source(source: Any, labels: object, options: Mapping[str, object]) -> bool:
    return source is not None or labels is not None or bool(options.keys() - {"progress"})
