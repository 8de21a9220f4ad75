"""The one statement that commits a write, and the sweep that follows it. See `storage`."""

import json
import random
import time
from contextlib import suppress

from nbsql.engines.trino.client import Client, RefusedError
from nbsql.engines.trino.dialect import DIALECT
from nbsql.engines.trino.storage import BATCHED, TOMBSTONES, Schema, Version, model_values
from nbsql.errors import ConflictError
from nbsql.sql.model.tables import MODELS

_ATTEMPTS = 8
_ENTRIES_KEPT = 100
"""Of a model's history, which every session reads with its row."""
_COMMITS_A_COMPACTION = 16
_SCRATCH_SECONDS = 7 * 24 * 3600


def conflict() -> ConflictError:
    return ConflictError("another writer changed the model first. Nothing was changed: run this again")


def stage_table(version: Version) -> str:
    """A name for a write's working table. It is swept with the write's batches."""
    return f"_stage_{version.model_id}_{version.new_batch()}"


def scratch_table() -> str:
    """A name for a working table that belongs to no write, and so is swept only by its age."""
    return f"_stage_0_{int(time.time())}_{random.SystemRandom().getrandbits(48)}"


def commit(client: Client, schema: Schema, version: Version) -> None:
    """Swap the model's row if it is still of the generation that the write saw, and advance the version to it."""
    lists = ", ".join(f"('{name}', ARRAY{batches})" for name, batches in version.batches.items() if batches)
    batches = f"CAST(map_from_entries(ARRAY[{lists}]) AS MAP(VARCHAR, ARRAY(BIGINT)))" if lists else "map()"
    names = [*MODELS.columns, "generation", "batches", "history"]
    values = [*model_values(version.row or {"model_id": version.model_id}), str(version.generation + 1), batches]
    values.append(DIALECT.quote_text(json.dumps(version.history[-_ENTRIES_KEPT:])))
    swapped = _changed(
        client,
        f"MERGE INTO {schema.at(MODELS.name)} AS stored USING (SELECT {', '.join(values)}) AS new ({', '.join(names)}) "
        f"ON stored.model_id = new.model_id WHEN MATCHED AND stored.generation = {version.generation} "
        f"THEN UPDATE SET {', '.join(f'{name} = new.{name}' for name in names[1:])} "
        f"WHEN NOT MATCHED THEN INSERT ({', '.join(names)}) VALUES ({', '.join(f'new.{name}' for name in names)})",
    )
    if not swapped:
        raise conflict()
    version.generation += 1


def _changed(client: Client, statement: str) -> int:
    """Run a MERGE or a DELETE, again if Iceberg finds that the table changed under it. Gives its number of rows."""
    for attempt in range(_ATTEMPTS):
        try:
            return sum(row["rows"] or 0 for row in client.fetch(statement))
        except RefusedError as error:
            if not _is_clash(error):
                raise
            time.sleep(random.uniform(0, 0.2 * 2**attempt))
    raise conflict()


def _is_clash(error: RefusedError) -> bool:
    return any(sign in str(error).lower() for sign in ("conflicting", "missing data files", "failed to commit"))


def purge(client: Client, schema: Schema, version: Version) -> None:
    """Delete what a committed version's tombstones hide, and then the tombstones."""
    for table, tombstones in TOMBSTONES.items():
        if not version.batches.get(tombstones):
            continue
        removed = f"FROM {schema.at(tombstones)} WHERE {version.holds(tombstones)}"
        [keys] = client.fetch(f"SELECT min(document_key) AS low, max(document_key) AS high {removed}")
        if keys["low"] is not None:
            _changed(
                client,
                f"DELETE FROM {schema.at(table)} WHERE {version.holds(table)} AND document_key "
                f"BETWEEN {keys['low']} AND {keys['high']} AND document_key IN (SELECT document_key {removed})",
            )
            _changed(client, f"DELETE {removed}")


def sweep(client: Client, schema: Schema, version: Version) -> None:
    """Delete what a committed version has superseded, and what writers left that can no longer commit."""
    purge(client, schema, version)
    older = f"model_id = {version.model_id} AND batch < {version.first_batch}"
    dead = {table: f"FROM {schema.at(table)} WHERE {older} AND NOT {version.holds(table)}" for table in BATCHED}
    found = [f"(SELECT '{table}' {rows} LIMIT 1)" for table, rows in dead.items()]
    for row in client.fetch(" UNION ALL ".join([f"{schema.listing()} AND table_name LIKE '_stage%'", *found])):
        name = row["table_name"]
        if name in dead:
            _changed(client, f"DELETE {dead[name]}")
        elif _is_abandoned(name, version):
            drop(client, schema, name)
    if version.generation % _COMMITS_A_COMPACTION == 0 and version.generation:
        # Each commit leaves two small files that every read opens. Losing a race here costs nothing.
        with suppress(RefusedError):
            client.fetch(f"ALTER TABLE {schema.at(MODELS.name)} EXECUTE optimize")


def _is_abandoned(table: str, version: Version) -> bool:
    match table.split("_"):
        case ["", "stage", "0", made, _] if made.isdecimal():
            return int(made) < time.time() - _SCRATCH_SECONDS
        case ["", "stage", model_id, batch] if batch.isdecimal():
            return model_id == str(version.model_id) and int(batch) < version.first_batch
    return False


def drop(client: Client, schema: Schema, table: str) -> None:
    client.fetch(f"DROP TABLE IF EXISTS {schema.at(table)}")
