"""How a model lies in Iceberg tables, which have no transaction in common.

Every statement of a write appends a *batch*: rows that carry an id of their own, in a partition of their own. A
model's row lists the batches that make it up, so a write takes effect only when it swaps that row.

- Documents and occurrences grow by batches. One that is removed gets a tombstone until the write has committed.
- Counts and labels are written whole by each change, so that scoring reads one partition and reconciles nothing.

The row has a *generation*, which every commit raises and which outlives a drop. A batch's id starts with the
generation that its writer saw, so one that is older than the row and not listed in it can never be committed.
"""

import json
import secrets
from dataclasses import dataclass, field

from nbsql.engines.base import Row, quoted
from nbsql.engines.trino.dialect import DIALECT
from nbsql.sql.model.tables import DOCUMENTS, HISTORY, MODELS, OCCURRENCES

TABLES = {table.name: table for table in DIALECT.contents}
TOMBSTONES = {table.name: f"_removed{table.name}" for table in (OCCURRENCES, DOCUMENTS)}
BATCHED = (*TABLES, *TOMBSTONES.values())

_RANDOM_BITS = 36

AT_START = "current_timestamp - INTERVAL '0.001' SECOND"
"""One instant for every table of a query. Trino wants it to be in the past."""


@dataclass
class Version:
    """A model as of one commit, or as a write is making it."""

    model_id: int
    generation: int = 0
    row: Row | None = None
    """None for a model that has been dropped, or never was."""
    batches: dict[str, list[int]] = field(default_factory=dict)
    history: list[Row] = field(default_factory=list)

    @property
    def first_batch(self) -> int:
        """No write that starts from this version has a lower one."""
        return self.generation << _RANDOM_BITS

    def new_batch(self) -> int:
        return self.first_batch + secrets.randbits(_RANDOM_BITS)

    def holds(self, table: str) -> str:
        """The condition on a table's rows. It picks whole partitions."""
        listed = ", ".join(map(str, self.batches.get(table, ())))
        return f"(model_id = {self.model_id} AND batch IN ({listed}))" if listed else "false"


def version_of(stored: Row) -> Version:
    """Until it is upgraded, the table of an earlier release lacks some columns."""
    row = None if stored["model"] is None else {name: stored.get(name) for name in MODELS.columns}
    return Version(
        stored["model_id"], stored["generation"], row, stored["batches"], json.loads(stored.get("history") or "[]")
    )


def model_values(row: Row) -> list[str]:
    return [
        f"CAST({DIALECT.literal(row.get(name), kind)} AS {DIALECT.type_name(kind)})"
        for name, kind in MODELS.columns.items()
    ]


@dataclass(frozen=True)
class Schema:
    catalog: str
    name: str

    def __str__(self) -> str:
        return f"{quoted(self.catalog)}.{quoted(self.name)}"

    def at(self, table: str, instant: str | None = None) -> str:
        return f"{self}.{table}" + (f" FOR TIMESTAMP AS OF ({instant})" if instant else "")

    def listing(self) -> str:
        """A query of the tables and views, to which conditions may be added."""
        tables = f"{quoted(self.catalog)}.information_schema.tables"
        return f"SELECT table_name FROM {tables} WHERE table_schema = {DIALECT.quote_text(self.name)}"

    def rows_of(self, table: str, versions: list[Version], instant: str | None) -> str:
        """A table as a FROM item that has the rows of these versions."""

        def held(name: str, columns: str) -> str:
            conditions = [version.holds(name) for version in versions if version.batches.get(name)]
            return f"SELECT {columns} FROM {self.at(name, instant)} WHERE ({' OR '.join(conditions) or 'false'})"

        rows, tombstones = held(table, ", ".join(TABLES[table].columns)), TOMBSTONES.get(table, "")
        if any(version.batches.get(tombstones) for version in versions):
            return _without(rows, held(tombstones, "model_id, document_key"))
        return f"({rows})"

    def committed(self, table: str) -> str:
        """A table as a FROM item for stored SQL: the rows that are committed when its query starts."""
        models = self.at(MODELS.name, AT_START)
        if table == MODELS.name:
            return f"(SELECT {', '.join(MODELS.columns)} FROM {models} WHERE model IS NOT NULL)"
        if table == HISTORY.name:
            fields = ", ".join(f"{name} {DIALECT.type_name(kind)}" for name, kind in HISTORY.columns.items())
            entries = f"CAST(json_parse(history) AS ARRAY(ROW({fields})))"
            return f"(SELECT entries.* FROM {models} CROSS JOIN UNNEST({entries}) AS entries)"

        def held(name: str, columns: str) -> str:
            listed = (
                f"SELECT model_id, batch FROM {models} CROSS JOIN UNNEST(element_at(batches, '{name}')) AS b (batch)"
            )
            return f"SELECT {columns} FROM {self.at(name, AT_START)} JOIN ({listed}) USING (model_id, batch)"

        rows = held(table, ", ".join(TABLES[table].columns))
        return _without(rows, held(TOMBSTONES[table], "model_id, document_key")) if table in TOMBSTONES else f"({rows})"


def _without(rows: str, tombstones: str) -> str:
    return (
        f"(SELECT held.* FROM ({rows}) AS held LEFT JOIN ({tombstones}) AS removed ON removed.model_id = held.model_id "
        "AND removed.document_key = held.document_key WHERE removed.document_key IS NULL)"
    )
