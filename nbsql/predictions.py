"""Predictions for many documents, given back as records or frames, or streamed to a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from nbsql.engines.base import Scoring, Source, kept_names
from nbsql.errors import OutputError, SettingError, SourceError
from nbsql.io.readers import Rows, frames, typed
from nbsql.io.readers.paths import is_among, looks_like_data_file
from nbsql.io.readers.values import as_object, plain, spell
from nbsql.io.writers import open_output
from nbsql.results import Records
from nbsql.settings import features_in
from nbsql.sql.model.features import lacking
lazy from nbsql.in_memory.weights import Weights


def is_one_text(source: Any) -> bool:
    """A string that looks like a data file's name is not scored, since it may be a path with a slip in it."""
    return isinstance(source, str) and not looks_like_data_file(source)


def texts(several: Any) -> list[Any]:
    if isinstance(several, Mapping | bytes) or not isinstance(several, Iterable):
        raise SourceError(f"give a text, several texts or a frame, not a {type(several).__name__}")
    return list(several)


def one_row(row: Mapping[Any, Any], features: str) -> str:
    """A mapping as a document of a model that has these features."""
    if not (names := features_in(features)):
        raise SourceError("this model has no features, so give it a text, several texts or a frame, not a dict")
    fields = []
    for name in names:
        if name not in row:
            raise SourceError(lacking(name, features))
        try:
            fields.append((name, None if (value := plain(row[name])) is None else storable(spell(value)[0])))
        except TypeError as error:
            raise SourceError(f"the {name} is of type {error}, not a string or a number") from None
    return as_object(fields)


def storable(text: str | None) -> str | None:
    """NUL and lone surrogates separate terms, and no database can hold them."""
    if not isinstance(text, str | None):
        raise SourceError(f"give one text, as a str, not a {type(text).__name__}")
    if text is None or (text.isascii() and "\0" not in text):
        return text
    return text.replace("\0", " ").encode("utf-8", "replace").decode()


def check_kept(source: Source, scoring: Scoring) -> None:
    taken = {"id", "position", "model_version", "text_digest", "log_score", *scoring.columns}
    for name in kept_names(source):
        if name.lower() in taken:
            raise SettingError(f'the column "{name}" cannot be kept: the predictions have one of that name')
        taken.add(name.lower())


def start(rows: Rows) -> list[pa.RecordBatch]:
    """The first two batches, which are left to be read."""
    first = list(islice(rows.batches, 2))
    rows.batches = chain(first, rows.batches)
    return first


def in_memory(weights: Weights, rows: Rows, scoring: Scoring) -> Iterator[pa.Table]:
    scored = weights.predict(rows.batches, scoring.top, scoring.min_probability)
    return tables(scored, weights.model, rows, scoring.of(weights.model))


def tables(
    scored: Iterator[pa.Table], model: Mapping[str, Any], source: Source, scoring: Scoring
) -> Iterator[pa.Table]:
    """At least one table, with ids and labels in their own types and kept columns under their own names."""
    names = ["position", "id", *scoring.columns, *kept_names(source)]
    empty = True
    for table in scored:
        empty = False
        table = table.set_column(2, "label", typed(table["label"], model["label_type"]))
        if isinstance(source, Rows):
            table = table.set_column(1, "id", typed(table["id"], source.id_type))
        yield table.rename_columns(names)
    if empty:
        numbered = not isinstance(source, Rows) and source.columns.id is None
        types = scoring.arrow_types | {
            "position": pa.int64(),
            "id": typed([], source.id_type if isinstance(source, Rows) else "bigint" if numbered else "text").type,
            "label": typed([], model["label_type"]).type,
        }
        yield pa.schema({name: types.get(name, pa.string()) for name in names}).empty_table()


def writer(output: Any, source: Any = None) -> AbstractContextManager[Callable[[pa.Table], object] | None]:
    if output is None or callable(output):
        return nullcontext(output)
    source = Path(source) if isinstance(source, str) else source
    if is_among(output, source if isinstance(source, list | tuple) else [source]):
        raise OutputError(f"Writing {output} would overwrite what is being read.")
    return open_output(output)


def answers(table: pa.Table) -> pa.Table:
    """Each document's first row."""
    # A kept column may be called rank, but never log_score.
    return table.filter(pc.field("rank") == 1) if "log_score" in table.column_names else table


def written(results: Iterator[pa.Table], write: Callable[[pa.Table], object]) -> int:
    """Gives the number of documents."""
    documents = 0
    for table in results:
        write(table.drop_columns("position"))
        documents += len(answers(table))
    return documents


def collected(results: Iterator[pa.Table], source: Any) -> Any:
    parts = list(results)
    if parts[0]["id"].type != parts[-1]["id"].type:
        # Ids of another type came late, which made them all text.
        parts = [part.set_column(1, "id", part["id"].cast(pa.string())) for part in parts]
    table = pa.concat_tables(parts, promote_options="permissive")
    if not frames.is_frame(source):
        return Records(table.column_names[1:], table.drop_columns("position"))
    return frames.like(source, table if len(table) else _typed_as(source, table))


def _typed_as(frame: Any, empty: pa.Table) -> pa.Table:
    """With no row to tell the types of the id and the kept columns, they come from the frame's schema."""
    try:
        given = pa.table(frame).schema
    except TypeError, ValueError, pa.ArrowException:
        return empty
    types = {"id" if field.name.lower() == "id" else field.name: field.type for field in given}
    ours = {"position", *Scoring(1 if "log_score" in empty.column_names else None).columns}
    return pa.schema(
        {field.name: field.type if field.name in ours else types.get(field.name, field.type) for field in empty.schema}
    ).empty_table()
