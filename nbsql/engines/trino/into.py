"""Predictions into a table. With no transaction, each way to store them is one statement."""

import json

from nbsql.engines.base import InDatabase, Row, Scoring, Session, Source, kept_names, quoted, split_name
from nbsql.engines.into import MARKS, Into, columns_of, due_rows, find_target, make_fit
from nbsql.engines.trino import scoring as bulk
from nbsql.engines.trino.runner import TrinoRunner
from nbsql.engines.trino.sources import storable_type
from nbsql.errors import OutputError


def predict_into(
    runner: TrinoRunner, session: Session, schema: str, model: Row, source: Source, scoring: Scoring, into: Into
) -> dict[str, int]:
    """As `into.predict_into`."""
    client = runner.client
    target, exists = find_target(session, schema, source, into)
    if exists and isinstance(source, InDatabase) and _overwrites(session, source.query, target):
        raise OutputError(f'"{into.table}" is the source, which its predictions would overwrite: choose another table')
    scorable, all_rows = session.scorable(source), None
    if into.incremental:
        scorable, all_rows = due_rows(session, scorable, target if exists else None, model, scoring, into)
        if exists:
            # Apart from the scoring, whose broadcasts would not suit a join of documents to documents.
            scorable, _ = runner.keep(f"SELECT * FROM {scorable}")
    columns = {name: name for name in ("id", *scoring.columns, "model_version", "text_digest")}
    columns["label"] = f"CAST(label AS {storable_type(model['label_type'])})"
    columns |= {name: f"kept_{index}" for index, name in enumerate(kept_names(source))}
    listed = ", ".join(f"{value} AS {quoted(name.lower())}" for name, value in columns.items())
    rows = f"SELECT {listed} FROM {session.score(model['model'], scorable, scoring, subset=False)}"
    if exists and into.incremental:
        make_fit(session, target, dict(session.describe(rows)), incremental=True)
        predictions, stored_rows = runner.keep(rows, bulk.BROADCAST)
        if stored_rows:
            client.fetch(_merge(target, predictions, [quoted(name) for name in columns], scoring))
    else:
        if not exists and len(split_name(target)) == 1 and client.users_schema == "default":
            client.fetch("CREATE SCHEMA IF NOT EXISTS default")
        [made] = client.fetch(f"CREATE {'OR REPLACE ' if exists else ''}TABLE {target} AS {rows}", bulk.BROADCAST)
        stored_rows = made["rows"]
    ranks = 1 if scoring.top is None else min(scoring.top, session.view("models", model["model"])[0]["labels"])
    scored = stored_rows // ranks
    return {"scored": scored, "unchanged": 0 if all_rows is None else all_rows - scored}


def _overwrites(session: Session, query: str, target: str) -> bool:
    """A query may consult earlier predictions, but any other table that it reads holds the user's own data."""
    [plan] = session.fetch(f"EXPLAIN (TYPE IO, FORMAT JSON) SELECT 1 FROM (\n{query}\n)")[0].values()
    read = [scan["table"] for scan in json.loads(plan)["inputTableColumnInfos"]]
    names = [[table["catalog"], table["schemaTable"]["schema"], table["schemaTable"]["table"]] for table in read]
    return split_name(target) in names and not columns_of(session, target).keys() >= MARKS


def _merge(target: str, rows: str, names: list[str], scoring: Scoring) -> str:
    """Each document also gives one row that deletes its old predictions, of which there may be any number."""
    once = "true" if scoring.top is None else "rank = 1 OR NOT _deletes"
    both = f"SELECT * FROM {rows} CROSS JOIN UNNEST(ARRAY[true, false]) AS roles (_deletes) WHERE {once}"
    return (
        f"MERGE INTO {target} AS stored USING ({both}) AS new ON stored.id = IF(new._deletes, new.id) "
        "WHEN MATCHED THEN DELETE WHEN NOT MATCHED AND NOT new._deletes "
        f"THEN INSERT ({', '.join(names)}) VALUES ({', '.join(f'new.{name}' for name in names)})"
    )
