"""A whole model as one Parquet file: a row for each document with its terms, and the settings as metadata."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nbsql.engines.base import Row, Session
from nbsql.errors import OutputError, SourceError
from nbsql.io.atomic import replacing, writing
from nbsql.io.readers import Rows
from nbsql.settings import SETTINGS
from nbsql.sql.model import lookup
from nbsql.sql.model.tables import COSTS, TAGGING
from nbsql.sql.training import lifecycle
from nbsql.value_types import SPELLINGS

FORMAT = 2
"""Format 1 has no `folding` or `coefficients`. A release that knows only that one must refuse a file that has."""

_KEY = b"nbsql"
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "label": pa.string(),
        "weight": pa.float64(),
        "digest": pa.int64(),
        "terms": pa.list_(pa.string()),
        "counts": pa.list_(pa.int32()),
    }
)
_SETTINGS = [setting.name for setting in SETTINGS if setting.name not in lifecycle.RESTORED]
_STORED = [*_SETTINGS, *lifecycle.RESTORED, "id_type", "label_type", "documents"]
_OPTIONAL = {"costs": "none", "features": "none", "multi_label": False, **dict.fromkeys((*COSTS, *TAGGING))}
"""What an earlier export may lack."""
_ROWS_A_BATCH = 4096


def export_model(session: Session, name: str, path: Path) -> int:
    [model] = session.run(lookup._model, model=name, for_scoring=True)
    schema = _SCHEMA.with_metadata({_KEY: json.dumps({"format": FORMAT} | {key: model[key] for key in _STORED})})
    with replacing(path) as temporary, writing(path):
        if (old := path.expanduser()).exists() and old.stat().st_size and not _is_export(old):
            raise OutputError(f"cannot write {path}: it is not an earlier export. Choose another name, or remove it")
        with pq.ParquetWriter(temporary, schema, compression="zstd", write_page_checksum=True) as writer:
            for keys in session.run(lifecycle._export_ranges, model=name):
                writer.write_table(session.arrow(lifecycle._export, model=name, **keys).cast(schema))
    return int(model["documents"])


def _is_export(path: Path) -> bool:
    with suppress(pa.ArrowException):
        return _KEY in (pq.read_schema(path).metadata or {})
    return False


def read_model(path: Path) -> tuple[dict[str, Any], Rows]:
    try:
        file = pq.ParquetFile(path.expanduser(), page_checksum_verification=True)
        stored = json.loads((file.schema_arrow.metadata or {})[_KEY])
        is_newer = stored["format"] > FORMAT
    except FileNotFoundError as error:
        raise SourceError(f"there is no file {path}") from error
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise SourceError(f"{path} is not a model that nbsql exported, or it is damaged") from error
    if is_newer:
        raise SourceError(f"{path} is in format {stored['format']}, from a newer nbsql: upgrade the nbsql package")
    if stored["format"] == 1:
        stored |= {"folding": "basic", "coefficients": None}
    stored = _OPTIONAL | stored
    if (
        not stored.keys() >= set(_STORED)
        or not file.schema_arrow.equals(_SCHEMA)
        # The types are later written into SQL.
        or not all(stored[key] in list(SPELLINGS) for key in ("id_type", "label_type"))
        or file.metadata.num_rows != stored["documents"]
    ):
        raise SourceError(f"{path} was changed after it was exported")

    def batches() -> Iterator[pa.RecordBatch]:
        before = 0
        try:
            with file:
                for batch in file.iter_batches(_ROWS_A_BATCH):
                    yield batch.add_column(0, "position", pa.arange(before + 1, before + len(batch) + 1))
                    before += len(batch)
        except (OSError, pa.ArrowException) as error:
            raise SourceError(f"{path} is damaged: {error}") from error

    types = {key: stored[key] for key in ("id_type", "label_type")}
    return stored, Rows(batches(), has_ids=True, ids_named=True, has_terms=True, **types)


def import_model(session: Session, name: str, stored: dict[str, Any], rows: Rows, replace: bool) -> Row:
    session.run(lifecycle._vacate, model=name, replace=replace)
    report, _ = session.write(rows, None, model=name, verb="import", **{key: stored[key] for key in _SETTINGS})
    session.run(lifecycle._restore, model=name, **{key: stored[key] for key in lifecycle.RESTORED})
    return report
