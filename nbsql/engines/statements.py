"""The SQL of the steps that change a table, for engines that change rows in place."""

from nbsql.sql.dialect import Dialect
from nbsql.sql.elements import Query, slot
from nbsql.sql.routine import Append, Delete, Insert, Merge, Update
from nbsql.sql.tables import MODELS


def _columns(query: Query, dialect: Dialect) -> list[str]:
    return [dialect.quote_name(name) for name in query.exported_columns.keys()]  # noqa: SIM118


def insert_head(step: Insert | Append, dialect: Dialect) -> str:
    target = slot("table", step.table.name) if isinstance(step, Insert) else slot("stage", step.stage)
    return f"INSERT INTO {target} ({', '.join(_columns(step.query, dialect))}) \n"


def change(step: Insert | Append | Merge | Delete | Update, dialect: Dialect) -> str:
    match step:
        case Insert() | Append():
            return insert_head(step, dialect) + dialect.compile(step.query)
        case Merge():
            return _merge(step, dialect)
        case Delete():
            return f"DELETE FROM {slot('table', step.table.name)} AS stored \nWHERE {dialect.compile(step.condition)}"
        case Update():
            values = ", ".join(f"{name} = {dialect.compile(value)}" for name, value in step.values.items())
            model_id = dialect.compile(step.model_id)
            return f"UPDATE {slot('table', MODELS.name)} \nSET {values} \nWHERE model_id = {model_id}"


def _merge(step: Merge, dialect: Dialect) -> str:
    given = _columns(step.query, dialect)
    columns = [name for name in given if name != "gone"]
    same = [f"stored.{name} = merged.{name}" for name in step.table.key]
    if step.among is not None:
        same.append(dialect.compile(step.among))
    values = ", ".join(f"{name} = merged.{name}" for name in columns if name not in step.table.key)
    has_gone = "gone" in given
    return (
        f"MERGE INTO {slot('table', step.table.name)} AS stored \nUSING ({dialect.compile(step.query)}) AS merged "
        f"\nON {' AND '.join(same)} "
        + ("\nWHEN MATCHED AND merged.gone THEN DELETE " if has_gone else "")
        + f"\nWHEN MATCHED THEN UPDATE SET {values} "
        + f"\nWHEN NOT MATCHED{' AND NOT merged.gone' if has_gone else ''} THEN "
        + f"INSERT ({', '.join(columns)}) VALUES ({', '.join(f'merged.{name}' for name in columns)})"
    )
