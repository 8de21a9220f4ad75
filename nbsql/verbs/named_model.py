"""What every verb of a model has to hand."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NoReturn, Self

from nbsql import advice, predictions, source_options
from nbsql.engines.base import Access, Engine, Row, Session, Source
from nbsql.engines.loaded_models import LoadedModels
from nbsql.errors import DatabaseError, ModelError, SettingError
from nbsql.results import Record, Records, WriteReport, typed_records
from nbsql.settings import features_in
from nbsql.source_options import Opener
from nbsql.sql.dialect import Definition
from nbsql.sql.model import lookup


class NamedModel:
    def __init__(self, engine: Engine, loaded: LoadedModels, name: str) -> None:
        if not isinstance(name, str) or predictions.storable(name) != name:
            raise SettingError(f"a model's name must be plain text, not {name!r}")
        self._engine, self._loaded = engine, loaded
        self.name = name

    def __repr__(self) -> str:
        return f"<nbsql model {self.name!r} in {self._engine.name}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Model holds a database's connections, so it cannot be pickled: "
            "pass model.scorer() to score in another process, or connect there"
        )

    def __copy__(self) -> Self:
        return self._named(self.name)

    def info(self) -> Record:
        """The model's row of the view `models`: its settings and sizes."""
        with self._engine.session("read") as session:
            self._stored(session, for_scoring=False)
            return Record(session.view("models", self.name)[0])

    def priors(self) -> Records:
        """Each label in code-point order, with its number of documents and its prior."""
        with self._engine.session("read") as session:
            return typed_records(
                self._stored(session), ("label", "documents", "prior"), session.view("priors", self.name)
            )

    def _named(self, name: str) -> Self:
        return type(self)(self._engine, self._loaded, name)

    def _stored(self, session: Session, for_scoring: bool = True) -> Row:
        return session.run(lookup._model, model=self.name, for_scoring=for_scoring)[0]

    def _run(self, access: Access, definition: Definition, **arguments: Any) -> list[Row]:
        with self._engine.session(access) as session:
            return session.run(definition, model=self.name, **arguments)

    def _records(self, definition: Definition, columns: Sequence[str], **arguments: Any) -> Records:
        with self._engine.session("read") as session:
            rows = session.run(definition, model=self.name, **arguments)
            return typed_records(self._stored(session), columns, rows)

    def _report(self, report: Row, **more: Any) -> WriteReport:
        advice.warn(report["notes"])
        return WriteReport(self._engine.name, self.name, **report, **more)

    def _with_features(self, source: Any, options: dict[str, Any], given: str | None = None) -> dict[str, Any]:
        """A source's options, with the names of the features: those that are given, or else the model's."""
        if given is None and source_options.may_have_features(source, options):
            # Whatever keeps the model from being read, the verb itself will report, or will mend by creating it.
            with suppress(ModelError, DatabaseError):
                given = self._loaded.features(self.name)
            if given not in (None, "none") and options.get("text") and "text" not in features_in(given or ""):
                raise SettingError(f'model "{self.name}" has features and no text, so text does not apply')
        return options | ({"features": [*names]} if (names := features_in(given or "none")) else {})

    def _labelled(self, source: Any, labels: Any, options: dict[str, Any]) -> Opener | None:
        """None where the caller gave no source."""
        given = only_source_options(options)
        if not source_options.names_a_source(source, labels, given):
            return None
        return source_options.opener(source, self._with_features(source, given), labelled=True, labels=labels)


def only_source_options(options: dict[str, Any]) -> dict[str, Any]:
    given, others = source_options.split(options)
    for name in others:
        raise SettingError(f"{name!r} is not an option here")
    return given


def checked_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise SettingError(f"{name} must be a number, not {value!r}")
    return float(value)


def run_on(session: Session, source: Source | None, definition: Definition, /, **arguments: Any) -> list[Row]:
    if source is None:
        return session.run(definition, **arguments)
    rows = session.run_on(source, definition, **arguments)
    advice.warn(advice.on_source(source))
    return rows
