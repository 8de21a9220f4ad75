"""The verbs that take a model as a whole."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, Unpack

from nbsql.results import Record, Records, WriteReport
from nbsql.source_options import SourceOptions
from nbsql.sql.model.tables import HISTORY_COUNTS
from nbsql.sql.training import checks, lifecycle
from nbsql.sql.tuning import promotion
from nbsql.value_types import parsed
from nbsql.verbs.named_model import NamedModel, checked_number, run_on
lazy from nbsql import exports

_HISTORY = ("changed_at", "role", "verb", *HISTORY_COUNTS, "documents", "version")


class LifecycleVerbs(NamedModel):
    def history(self) -> Records:
        """When the model changed, by which role and verb, and how many documents that moved. The oldest comes first."""
        with self._engine.session("read") as session:
            self._stored(session, for_scoring=False)
            return Records(_HISTORY, session.view("history", self.name))

    def copy(self, target: str, *, replace: bool = False) -> Self:
        """Freeze the model under another name. With `replace`, it takes the place of a live one atomically."""
        copied = self._named(target)
        self._run("write", lifecycle.copy, target=target, replace=replace)
        return copied

    def promote(
        self,
        live: str,
        source: Any = None,
        labels: Iterable[Any] | None = None,
        *,
        tolerance: float = 0.0,
        previous: str | None = None,
        dry_run: bool = False,
        **options: Unpack[SourceOptions],
    ) -> Record:
        """Take the place of the model `live`, if this one is no worse on a source or, with none, on their documents.

        The replaced model is kept as `previous`: by default, its name with ``_previous`` at the end.
        """
        names = {"candidate": self.name, "live": self._named(live).name}
        names |= {} if previous is None else {"previous": self._named(previous).name}
        arguments = names | {"tolerance": checked_number("tolerance", tolerance), "dry_run": bool(dry_run)}
        open_source = self._labelled(source, labels, dict(options))
        with self._engine.session("write") as session:
            [row] = run_on(session, open_source(session) if open_source else None, promotion.promote, **arguments)
            kind = self._stored(session)["label_type"]
        return Record(row, lost_labels=[parsed(label, kind) for label in row["lost_labels"] or ()])

    def export(self, path: str | os.PathLike[str]) -> int:
        """Write the whole model to a Parquet file. Gives the number of documents."""
        with self._engine.session("read") as session:
            return exports.export_model(session, self.name, Path(path))

    def import_(self, path: str | os.PathLike[str], *, replace: bool = False) -> WriteReport:
        """Create the model from a file that `export` wrote, on any engine."""
        stored, rows = exports.read_model(Path(path))
        with self._engine.session("create") as session:
            report = exports.import_model(session, self.name, stored, rows, replace)
        return self._report(report)

    def check(self, *, repair: bool = False) -> Records:
        """How many rows of each derived part disagree with the occurrences. With `repair`, they are then rebuilt."""
        with self._engine.session("write" if repair else "read") as session:
            found = session.run(checks._verify, model=self.name)
            if repair:
                session.run(checks._repair, model=self.name)
            found += session.check_table(self.name, repair)
        return Records(("part", "mismatches"), sorted(found, key=lambda row: row["part"]))

    def drop(self) -> None:
        """Remove the model with all that it was trained on."""
        self._run("write", lifecycle.drop)
