"""Predictions into a table, which is never overwritten unasked."""

import json
import re
from dataclasses import dataclass

import sqlalchemy as sa

from nbsql.engines.base import InDatabase, Row, Scoring, Session, Source, kept_names, quoted, split_name
from nbsql.engines.installing import VERSION_TABLE
from nbsql.errors import OutputError, SettingError, SourceError
from nbsql.sql.scoring import if_sure
from nbsql.value_types import sql_type

MARKS = {"id", "text_digest", "model_version"}
"""The columns that tell a table of predictions."""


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


def columns_of(session: Session, table: str) -> dict[str, str]:
    return dict(session.describe(f"SELECT * FROM {table}"))


def _scanned(session: Session, query: str) -> set[str]:
    """The tables in a query's plan, and so those behind its views too."""
    *_, plan = session.fetch(f"EXPLAIN (FORMAT JSON) SELECT * FROM (\n{query}\n) AS given")[0].values()
    text = plan if isinstance(plan, str) else json.dumps(plan)
    return set(re.findall(r'"(?:Relation Name|Table)": "((?:[^"\\]|\\.)*)"', text))


def _is_source(session: Session, source: Source, table: str) -> bool:
    """A query may consult earlier predictions, but any other table that it reads holds the user's own data."""
    if not isinstance(source, InDatabase):
        return False
    return table == source.table or (
        not columns_of(session, table).keys() >= MARKS
        and bool(_scanned(session, source.query) & _scanned(session, f"SELECT * FROM {table}"))
    )


def _is_ours(session: Session, schema: str, parts: list[str]) -> bool:
    """Whether the name is a private one of this nbsql schema, or of another in the same database."""
    if len(parts) < 2 or not parts[-1].startswith("_"):
        return False
    version_table = ".".join(map(quoted, [*parts[:-1], VERSION_TABLE]))
    return parts[-2].lower() == schema.lower() or session.find_table(version_table) is not None


def find_target(session: Session, schema: str, source: Source, into: Into) -> tuple[str, bool]:
    """The table as SQL, and whether it exists."""
    # By the last part, so that jobs take turns however each spells the name.
    session.lock_table(split_name(into.table)[-1].lower())
    found = session.find_table(into.table)
    parts = split_name(found or into.table)
    if _is_ours(session, schema, parts):
        raise OutputError(f'"{into.table}" is a name that nbsql keeps for itself: choose another')
    if found and _is_source(session, source, found):
        raise OutputError(f'"{into.table}" is the source, which its predictions would overwrite: choose another table')
    for model in session.view("models") if found else ():
        if model["follows"] and session.find_table(model["follows"]) == found:
            raise OutputError(f'the model "{model["model"]}" follows "{into.table}": choose another table')
    if found and not (into.replace or into.incremental):
        raise OutputError(
            f'the table "{into.table}" exists: replace its contents (--replace, or replace), or score only what is new '
            "(--incremental, or incremental)"
        )
    return found or ".".join(map(quoted, parts)), found is not None


def _up_to_date(session: Session, target: str, model: Row, scoring: Scoring, into: Into) -> str:
    """The ids and digests whose stored rows are what these options would give."""
    sure = if_sure(sa.true(), sa.column("probability"), sa.literal(scoring.min_probability or 0))
    tests = [f"bool_and((label IS NULL) = ({sure.compile(compile_kwargs={'literal_binds': True})} IS NULL))"]
    if scoring.top is not None:
        tests.append(f"count(*) = {min(scoring.top, session.view('models', model['model'])[0]['labels'])}")
    if into.rescore:
        tests.append(f"bool_and(model_version = {model['version']})")
    return f"SELECT id, text_digest FROM {target} GROUP BY id, text_digest HAVING {' AND '.join(tests)}"


def due_rows(
    session: Session, scorable: str, target: str | None, model: Row, scoring: Scoring, into: Into
) -> tuple[str, int]:
    """The rows for which the target is not up to date, and how many rows there are in all."""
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
    if not columns_of(session, target).keys() >= MARKS:
        raise OutputError(f"{target} was not written by predict, so it cannot be added to")
    current = (
        f"SELECT 1 FROM ({_up_to_date(session, target, model, scoring, into)}) AS stored "
        "WHERE stored.id = source.given_id AND stored.text_digest = source.digest"
    )
    return f"(SELECT * FROM {scorable} AS source WHERE NOT EXISTS ({current}))", ids["all_rows"]


def make_fit(session: Session, target: str, wanted: dict[str, str], incremental: bool) -> bool:
    """Whether the table can take the predictions, and so keep its grants, its indexes and the views on it."""
    stored = columns_of(session, target)
    if incremental and not (wanted.items() <= stored.items() and ("rank" in wanted or not _is_ranked(session, target))):
        raise OutputError(
            f"{target} has other columns than these predictions: score it once with --replace, or replace"
        )
    if not stored.keys() >= MARKS or any(stored.get(name, kind) != kind for name, kind in wanted.items()):
        return False
    for name, kind in wanted.items():
        if name not in stored:
            session.fetch(f"ALTER TABLE {target} ADD COLUMN {quoted(name)} {kind}")
    return True


def _is_ranked(session: Session, target: str) -> bool:
    return {"rank", "log_score"} <= columns_of(session, target).keys() and bool(
        session.fetch(f"SELECT 1 FROM {target} WHERE log_score IS NOT NULL LIMIT 1")
    )


def predict_into(
    session: Session, schema: str, model: Row, source: Source, scoring: Scoring, into: Into
) -> dict[str, int]:
    """Gives the numbers of documents scored and left unchanged."""
    target, exists = find_target(session, schema, source, into)
    scorable, all_rows = session.scorable(source), None
    if into.incremental:
        scorable, all_rows = due_rows(session, scorable, target if exists else None, model, scoring, into)
    scored = session.score(model["model"], scorable, scoring, subset=into.incremental and exists)
    columns = {name: name for name in ("id", *scoring.columns, "model_version", "text_digest")}
    if model["label_type"] != "text":
        columns["label"] = f"CAST(label AS {sql_type(model['label_type'])})"
    columns |= {name: f"kept_{index}" for index, name in enumerate(kept_names(source))}
    rows = f"SELECT {', '.join(f'{value} AS {quoted(name)}' for name, value in columns.items())} FROM {scored}"
    if exists and make_fit(session, target, dict(session.describe(rows)), into.incremental):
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
