"""What the sessions share of engines whose routines Python runs."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Any, NamedTuple

from nbsql.engines.base import Row, Scoring, Session, Source, id_mode
from nbsql.engines.runner import Runner
from nbsql.io.readers.rows import Rows
from nbsql.sql.dialect import STAGED, Definition
from nbsql.sql.model import lookup
from nbsql.sql.model.tables import MODELS
from nbsql.sql.scoring import bulk, one_text
from nbsql.value_types import ValueType
lazy from nbsql.sql.training import write
lazy from nbsql.sql.tuning import search


class Staged(NamedTuple):
    has_terms: bool
    id_type: ValueType
    label_type: ValueType


class RunSession[AnyRunner: Runner](Session):
    def __init__(self, runner: AnyRunner) -> None:
        self._runner, self.dialect = runner, runner.dialect

    @abstractmethod
    def _stage(self, source: Source, digests: bool = False) -> Staged:
        """Bind the stage `source`."""

    def run(self, definition: Definition, /, **arguments: Any) -> list[Row]:
        return self._runner.run(self._runner.dialect.routine(definition), arguments)

    def run_on(self, source: Source, definition: Definition, /, **arguments: Any) -> list[Row]:
        self._stage(source, digests=True)
        return self.run(definition, query=STAGED, **arguments)

    def write(self, source: Source, tune: str | None, /, **arguments: Any) -> tuple[Row, list[Row]]:
        staged = self._stage(source, digests=True)
        written = {"ids": id_mode(source), "id_type": staged.id_type, "label_type": staged.label_type}
        position = source.position_name if isinstance(source, Rows) else "row"
        [report] = self.run(write._write, **written, has_terms=staged.has_terms, position_name=position, **arguments)
        report["notes"] = [*self._runner.notes]
        if tune is None:
            return report, []
        settings = self._runner.dialect.routine(search._tune).parameters
        fixed = {name: value for name, value in arguments.items() if name in settings}
        return report, self.run(search._tune, metric=tune, **({} if staged.has_terms else written), **fixed)

    def predict_text(self, model: str, text: str | None, scoring: Scoring) -> list[Row]:
        return self.run(
            one_text._predict_text, model=model, text=text, top=scoring.top, min_probability=scoring.min_probability
        )

    def _start(self, model: str, scoring: Scoring) -> Row:
        """Check the model, and bind it and the options for the queries of `bulk`."""
        [stored] = self.run(lookup._model, model=model, for_scoring=True)
        self._runner.bind("model", MODELS.columns, stored)
        self._runner.bind("options", bulk.OPTION_TYPES, asdict(scoring))
        return stored
