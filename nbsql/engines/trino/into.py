"""Predictions into a table. With no transaction, each way to store them is one statement."""

from typing import Any, override

from nbsql.engines.base import quoted, split_name
from nbsql.engines.into import PredictionTable
from nbsql.engines.trino.runner import TrinoRunner
from nbsql.engines.trino.scoring import BROADCAST
from nbsql.engines.trino.sources import storable_type
from nbsql.errors import OutputError
from nbsql.value_types import ValueType


def predict_into(runner: TrinoRunner, *job: Any) -> dict[str, int]:
    """As `into.predict_into`."""
    return IcebergPredictionTable(runner, *job).write()


class IcebergPredictionTable(PredictionTable):
    time_type = "TIMESTAMP(6) WITH TIME ZONE"

    def __init__(self, runner: TrinoRunner, *job: Any) -> None:
        self._runner = runner
        super().__init__(*job)

    @override
    def storable_type(self, kind: ValueType) -> str:
        return storable_type(kind)

    @override
    def information_schema(self) -> str:
        return f"{quoted(split_name(self.name)[0])}.information_schema"

    @override
    def comparable(self, value: str) -> str:
        return value

    @override
    def staged(self, rows: str, scoring: bool = True) -> str:
        """The broadcasts of scoring would not suit a join of documents to documents."""
        return self._runner.keep(f"SELECT * FROM {rows}", BROADCAST if scoring else None)[0]

    @override
    def create(self, fresh: str) -> int:
        client = self._runner.client
        if len(split_name(self.name)) == 1 and client.users_schema == "default":
            client.fetch("CREATE SCHEMA IF NOT EXISTS default")
        blanks = "".join(f", CAST(NULL AS {self.stored[name]}) AS {quoted(name)}" for name in self.users_columns)
        create = "CREATE OR REPLACE" if self.stored else "CREATE"
        [made] = client.fetch(f"{create} TABLE {self.name} AS SELECT *{blanks} FROM {fresh}", BROADCAST)
        return self.documents_in(self.name) if self.scoring.is_ranked else int(made["rows"])

    @override
    def replace(self, fresh: str) -> int:
        """With nothing of the user's to carry over, one pass over the source does it."""
        return super().replace(fresh) if self.users_columns else self.create(fresh)

    @override
    def refill(self, fresh: str, types: dict[str, str]) -> int:
        return self.create(fresh)

    @override
    def retype(self, column: str, kind: str) -> None:
        raise OutputError(
            f'the column "{column}" of "{self.into.table}" would have to become {kind}, which Trino cannot do in '
            "place: drop that column, or choose another table"
        )
