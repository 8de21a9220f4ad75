"""Running routines on Trino: the models' rows are held in memory, and every change to a table is an append."""

import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from nbsql.engines.base import Row, quoted
from nbsql.engines.duckdb.dialect import DIALECT as DUCKDB
from nbsql.engines.runner import Runner, compiled, values_for
from nbsql.engines.trino import commits
from nbsql.engines.trino.client import Client
from nbsql.engines.trino.dialect import DIALECT
from nbsql.engines.trino.local import LocalRunner, models_relation
from nbsql.engines.trino.storage import TOMBSTONES, Schema, Version
from nbsql.errors import DatabaseError
from nbsql.sql.compiler.steps import Append, Change, Delete, Insert, Lock, Merge, Update
from nbsql.sql.compiler.templates import SLOT_MARK, Query, Table, slot
from nbsql.sql.model.tables import HISTORY, MODELS

_KEPT = {"changes", "leaving", "delta", "new_counts"}
"""Stages that are costly and read often. Any other stays a query, which is safe since batches never change."""
_FEW_ROWS = {"label_ids", "spellings", "totals"}
_INLINE_ROWS, _INLINE_CHARACTERS = 500, 30_000
_READS_DATA = re.compile(f"{SLOT_MARK}(stage:|among:|table:(?!{MODELS.name}{SLOT_MARK}))")


class TrinoRunner(Runner):
    def __init__(self, client: Client, schema: Schema, versions: list[Version], instant: str) -> None:
        super().__init__(DIALECT)
        self.client, self.schema, self._instant = client, schema, instant
        self.versions = {version.model_id: version for version in versions}
        self.committed = deepcopy(self.versions)
        self.in_hand = False
        """The source is small and came from the client, so its stages may be carried in the statements' text."""
        self.tokenizing = False
        """Whether even a query that reads no table is Trino's to answer."""
        self.locked: dict[str, Version] = {}
        self._written = Version(0)
        """A write changes one model: the last that it claimed."""
        self.in_use: set[int] = set()
        self.local = LocalRunner(self._models)
        self._appended: dict[str, list[int]] = {}
        self._working_tables: list[str] = []

    def fetch(self, sql: str) -> list[Row]:
        return self.client.fetch(sql)

    def rows(self, query: Query) -> list[Row]:
        sql = compiled(query, DUCKDB)
        if _READS_DATA.search(sql) or (self.tokenizing and "regexp_extract_all" in sql):
            return self.fetch(self.sql(query))
        return self.local.rows_under(self._values, query)

    def bind(self, name: str, types: Mapping[str, Any], row: Row) -> None:
        super().bind(name, types, row)
        # A statement then names the batches of the models at hand, not those of the whole schema.
        if row.get("model_id") is not None:
            self.in_use.add(row["model_id"])

    def _models(self) -> list[Row]:
        return [version.row for version in self.versions.values() if version.row]

    def table(self, name: str) -> str:
        if name == MODELS.name:
            return models_relation(DIALECT, self._models())
        if name == HISTORY.name:
            return self.schema.committed(name)
        # A writer reads the present, which has its own batches.
        instant = None if self.locked else self._instant
        return self.schema.rows_of(name, [self.versions[model_id] for model_id in self.in_use], instant)

    def stage(self, name: str, sql: str) -> str:
        if name in _FEW_ROWS or (name in _KEPT and self.in_hand):
            return self._inlined(sql) or self.keep(sql)[0]
        return self.keep(sql)[0] if name in _KEPT else f"({sql})"

    def _inlined(self, sql: str) -> str | None:
        """The query's rows as a literal, unless they are too many."""
        with self.client.cursor(f"SELECT * FROM ({sql}) LIMIT {_INLINE_ROWS + 1}") as cursor:
            rows = cursor.fetchall()
            columns = [(quoted(column.name), column.type_code) for column in cursor.description]
        if not rows:
            return f"(SELECT {', '.join(f'CAST(NULL AS {kind}) AS {name}' for name, kind in columns)} LIMIT 0)"
        cells = [["NULL" if cell is None else DIALECT.quote_text(str(cell)) for cell in row] for row in rows]
        values = ", ".join(f"ROW({', '.join(row)})" for row in cells)
        if len(rows) > _INLINE_ROWS or len(values) > _INLINE_CHARACTERS or SLOT_MARK in values:
            return None
        typed = ", ".join(f"CAST({name} AS {kind}) AS {name}" for name, kind in columns)
        return f"(SELECT {typed} FROM (VALUES {values}) AS given ({', '.join(name for name, _ in columns)}))"

    def keep(self, sql: str, properties: dict[str, str] | None = None) -> tuple[str, int]:
        """A working table with the query's rows, and their number."""
        owner = next(iter(self.locked.values()), None)
        self._working_tables.append(name := commits.stage_table(owner) if owner else commits.scratch_table())
        [made] = self.write(f"CREATE TABLE {self.schema.at(name)} AS {sql}", properties)
        return self.schema.at(name), made["rows"]

    def write(self, sql: str, properties: dict[str, str] | None = None) -> list[Row]:
        # Sketches of every column would cost more than the rows, and sizes are all that these joins need.
        no_sketches = {f"{self.schema.catalog}.collect_extended_statistics_on_write": "false"}
        # A batch is one partition, which must not be left to one writer.
        return self.client.fetch(sql, no_sketches | {"use_preferred_write_partitioning": "false"} | (properties or {}))

    def lock(self, step: Lock) -> None:
        self.claim(self.rows(values_for(step))[0]["model"])

    def claim(self, name: str) -> Version:
        """Start to write to the model of this name. No one waits: the second writer to commit fails."""
        if name not in self.locked:
            version = next((v for v in self.versions.values() if v.row and v.row["model"] == name), None)
            version = self.locked[name] = version or self._vacancy(name)
            # An earlier writer may have died before it had swept.
            commits.purge(self.client, self.schema, version)
            for each in (version, self.committed[version.model_id]):
                each.batches = {t: batches for t, batches in each.batches.items() if t not in TOMBSTONES.values()}
        self._written = self.locked[name]
        return self._written

    def _vacancy(self, name: str) -> Version:
        """The id follows from the name, so that two writers that create one model compete for one row."""
        model_id = zlib.crc32(name.encode()) % 2**30 + 1
        while model_id in self.versions and self.versions[model_id].row:
            model_id += 1
        self.committed.setdefault(model_id, Version(model_id))
        return self.versions.setdefault(model_id, Version(model_id))

    def change(self, step: Change) -> None:
        match step:
            case Append():
                self.stages[step.stage] = f"(SELECT * FROM {self.stages[step.stage]} UNION ALL {self.sql(step.rows)})"
            case Update():
                [values] = self.rows(values_for(step))
                version = self.versions[values["model_id"]]
                version.row = (version.row or {}) | values
            case Insert() if step.table is MODELS:
                [row] = self.rows(step.query)
                version = self.claim(row["model"])
                version.row = row | {"model_id": version.model_id}
            case Insert() if step.table is HISTORY:
                [entry] = self.rows(step.query)
                self.claim(entry["model"]).history.append(entry | {"role": self.client.user})
            case Delete() if step.table is HISTORY:
                self._written.history = []
            case Insert():
                self._append(self._written, step.table.name, list(step.table.columns), self.sql(step.query))
            case Merge():
                self._merge(step)
            case Delete():
                self._delete(step)

    def _append(self, version: Version, table: str, columns: list[str], sql: str, replace: bool = False) -> None:
        batch, listed = version.new_batch(), ", ".join(columns)
        self._appended.setdefault(table, []).append(batch)
        [made] = self.write(
            f"INSERT INTO {self.schema.at(table)} (batch, {listed}) SELECT {batch}, {listed} FROM ({sql})"
        )
        earlier = [] if replace else version.batches.get(table, [])
        version.batches[table] = earlier + ([batch] if made["rows"] else [])

    def _merge(self, step: Merge) -> None:
        version, table = self._written, step.table
        gone = "merged.gone" if "gone" in step.query.columns else "false"
        is_new = "merged.model_id IS NOT NULL"
        values = ", ".join(f"IF({is_new}, merged.{name}, stored.{name}) AS {name}" for name in table.columns)
        same = " AND ".join(f"stored.{name} = merged.{name}" for name in table.key)
        rows = (
            f"SELECT {values} FROM {self._own(table, version)} AS stored "
            f"FULL JOIN ({self.sql(step.query)}) AS merged ON {same} WHERE NOT ({is_new} AND {gone})"
        )
        self._append(version, table.name, list(table.columns), rows, replace=True)

    def _own(self, table: Table, version: Version) -> str:
        return self.schema.rows_of(table.name, [version], None)

    def _delete(self, step: Delete) -> None:
        version, name = self._written, step.table.name
        if step.table is MODELS:
            version.row = None
        elif step.whole:
            version.batches = {t: b for t, b in version.batches.items() if t not in (name, TOMBSTONES.get(name))}
        else:
            keys = f"SELECT DISTINCT model_id, document_key FROM {slot('table', name)} AS stored WHERE "
            sql = self.filled(keys + compiled(step.condition, DIALECT))
            self._append(version, TOMBSTONES[name], ["model_id", "document_key"], sql)

    def changed(self) -> Version | None:
        changed = [version for model_id, version in self.versions.items() if version != self.committed[model_id]]
        assert len(changed) <= 1, "a commit swaps one row"
        return next(iter(changed), None)

    def has_appended(self, batches: set[int]) -> bool:
        return any(batches.intersection(own) for own in self._appended.values())

    def discard_batches(self) -> None:
        """For a write that is known not to have committed. The next commit sweeps whatever this cannot."""
        with suppress(DatabaseError):
            for table, batches in self._appended.items():
                self.fetch(f"DELETE FROM {self.schema.at(table)} WHERE batch IN ({', '.join(map(str, batches))})")

    def close(self) -> None:
        self.local.close()
        with suppress(DatabaseError):
            while self._working_tables:
                commits.drop(self.client, self.schema, self._working_tables.pop())
