"""Predictions for many documents, given back as records or frames, or streamed to a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from nbsql.engines.base import Row, Scoring, Session, Source, kept_names
from nbsql.errors import SettingError
from nbsql.outputs import open_output
from nbsql.results import Records
from nbsql.sources import Rows, frames, typed

if TYPE_CHECKING:
    import pyarrow as pa

_DATA_FILES = (".csv", ".tsv", ".txt", ".gz", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


def is_one_text(source: Any) -> bool:
    """A string is a text, unless it is the name of a data file that exists."""
    return isinstance(source, str) and not (source.lower().endswith(_DATA_FILES) and os.path.isfile(source))


def storable(text: str | None) -> str | None:
    """NUL and lone surrogates separate terms, and no database can hold them."""
    if text is None or (text.isascii() and "\0" not in text):
        return text
    return text.replace("\0", " ").encode("utf-8", "replace").decode()


def check_kept(source: Source, scoring: Scoring) -> None:
    taken = {"id", "position", "model_version", "text_digest", *scoring.columns}
    for name in kept_names(source):
        if name.lower() in taken:
            raise SettingError(f'the column "{name}" cannot be kept: the predictions have one of that name')
        taken.add(name.lower())


def tables(session: Session, model: Row, source: Source, scoring: Scoring) -> Iterator[pa.Table]:
    """At least one table, with ids and labels in their own types and kept columns under their own names."""
    import pyarrow as pa

    names = ["position", "id", *scoring.columns, *kept_names(source)]
    empty = True
    for table in session.predict(model["model"], source, scoring):
        empty = False
        table = table.set_column(2, "label", typed(table["label"], model["label_type"]))
        if isinstance(source, Rows):
            table = table.set_column(1, "id", typed(table["id"], source.id_type))
        yield table.rename_columns(names)
    if empty:
        yield pa.table({name: pa.array([], pa.int64() if name == "position" else pa.string()) for name in names})


def writer(output: Any) -> AbstractContextManager[Callable[[pa.Table], object] | None]:
    return nullcontext(output) if output is None or callable(output) else open_output(output)


def written(results: Iterator[pa.Table], write: Callable[[pa.Table], object]) -> int:
    """Gives the number of documents."""
    import pyarrow.compute as pc

    documents = 0
    for table in results:
        write(table.drop_columns("position"))
        documents += (
            len(table.filter(pc.field("rank") == 1))
            if table.column_names[5:6] == ["rank"] and len(table)
            else len(table)
        )
    return documents


def collected(results: Iterator[pa.Table], source: Any) -> Any:
    import pyarrow as pa

    parts = list(results)
    if parts[0]["id"].type != parts[-1]["id"].type:
        # Ids of another type came late, which made them all text.
        parts = [part.set_column(1, "id", part["id"].cast(pa.string())) for part in parts]
    table = pa.concat_tables(parts, promote_options="permissive")
    return (
        frames.like(source, table)
        if frames.is_frame(source)
        else Records(table.column_names[1:], table.drop_columns("position"))
    )
