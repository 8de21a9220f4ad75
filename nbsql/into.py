"""Predictions into a table, which is never overwritten unasked."""

from dataclasses import dataclass

from nbsql.engines.base import InDatabase, Row, Scoring, Session, Source, kept_names, quoted, split_name
from nbsql.errors import OutputError, SettingError, SourceError
from nbsql.value_types import sql_type


@dataclass(frozen=True)
class Into:
    table: str
    replace: bool = False
    incremental: bool = False
    rescore: bool = False

    def __post_init__(self) -> None:
        if self.replace and self.incremental:
            raise SettingError("choose either replace or incremental")
        if self.rescore and not self.incremental:
            raise SettingError("rescore goes with incremental")


def _target(session: Session, schema: str, source: Source, into: Into) -> tuple[str, bool]:
    """The table as SQL, and whether it exists."""
    session.lock_table(into.table.lower())
    found = session.find_table(into.table)
    parts = split_name(found or into.table)
    if len(parts) > 1 and parts[-2].lower() == schema.lower() and parts[-1].startswith("_"):
        raise OutputError(f'"{into.table}" is a name that nbsql keeps for itself: choose another')
    if found and isinstance(source, InDatabase) and found == source.table:
        raise OutputError(f'"{into.table}" is the source, which its predictions would overwrite: choose another table')
    if found and not (into.replace or into.incremental):
        raise OutputError(f'the table "{into.table}" exists: ask to replace its contents, or to score incrementally')
    return found or ".".join(map(quoted, parts)), found is not None


def _due(session: Session, scorable: str, target: str | None, version: int | None) -> tuple[str, int]:
    """The rows that the target lacks, or has for another text or version, and how many rows there are in all."""
    [ids] = session.fetch(
        f"SELECT count(*) AS all_rows, count(id) AS identified, count(DISTINCT id) AS ids FROM {scorable} AS source"
    )
    if ids["ids"] < ids["all_rows"]:
        lacking, repeated = ids["all_rows"] - ids["identified"], ids["identified"] - ids["ids"]
        raise SourceError(
            f"scoring incrementally needs one id for each row: {lacking} have none, and {repeated} repeat one"
        )
    if target is None:
        return scorable, ids["all_rows"]
    if not {"id", "text_digest", "model_version"} <= dict(session.describe(f"SELECT * FROM {target}")).keys():
        raise OutputError(f"{target} was not written by predict, so it cannot be added to")
    current = "stored.id = source.given_id AND stored.text_digest = source.digest"
    current += "" if version is None else f" AND stored.model_version = {version}"
    due = f"(SELECT * FROM {scorable} AS source WHERE NOT EXISTS (SELECT 1 FROM {target} AS stored WHERE {current}))"
    return due, ids["all_rows"]


def predict_into(
    session: Session, schema: str, model: Row, source: Source, scoring: Scoring, into: Into
) -> dict[str, int]:
    """Gives the numbers of documents scored and left unchanged."""
    target, exists = _target(session, schema, source, into)
    scorable, all_rows = session.scorable(source), None
    if into.incremental:
        scorable, all_rows = _due(
            session, scorable, target if exists else None, model["version"] if into.rescore else None
        )
    scored = session.score(model["model"], scorable, scoring, subset=into.incremental and exists)
    columns = {name: name for name in ("id", *scoring.columns, "model_version", "text_digest")}
    if model["label_type"] != "text":
        columns["label"] = f"CAST(label AS {sql_type(model['label_type'])})"
    columns |= {name: f"kept_{index}" for index, name in enumerate(kept_names(source))}
    rows = f"SELECT {', '.join(f'{value} AS {quoted(name)}' for name, value in columns.items())} FROM {scored}"
    # A table that fits keeps its grants, its indexes and the views on it.
    fits = exists and set(session.describe(rows)) <= set(session.describe(f"SELECT * FROM {target}"))
    if exists and into.incremental and not fits:
        raise OutputError(f"{target} has other columns than these predictions: score it once with replace")
    if fits:
        session.fetch(f"DELETE FROM {target}" + (f" WHERE id IN (SELECT id FROM {scored})" if into.incremental else ""))
        session.fetch(f"INSERT INTO {target} ({', '.join(map(quoted, columns))}) {rows}")
    else:
        if exists:
            session.fetch(f"DROP TABLE {target}")
        session.fetch(f"CREATE TABLE {target} AS {rows}")
    [counted] = session.fetch(
        f"SELECT count(*) AS scored FROM {scored}" + ("" if scoring.top is None else " WHERE rank = 1")
    )
    return {"scored": counted["scored"], "unchanged": 0 if all_rows is None else all_rows - counted["scored"]}
