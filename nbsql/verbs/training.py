"""The verbs that change a model's documents or settings."""

from collections.abc import Iterable
from typing import Any, Unpack

from nbsql import advice, predictions, source_options
from nbsql.errors import SettingError
from nbsql.results import Record, Records, WriteReport
from nbsql.settings import Settings, as_arguments
from nbsql.source_options import SourceOptions
from nbsql.sql.training import configuration
from nbsql.verbs.named_model import NamedModel


class TrainOptions(SourceOptions, Settings, total=False):
    pass


class TrainingVerbs(NamedModel):
    def train(
        self,
        source: Any = None,
        labels: Any = None,
        *,
        replace: bool = False,
        allow_repeats: bool = False,
        tune: bool = False,
        metric: str | None = None,
        **options: Unpack[TrainOptions],
    ) -> WriteReport:
        """Create the model or add to it. A document whose id was trained before is replaced.

        With `replace`, the source becomes the whole model. Rows with no ids are refused if the model has most of their
        texts, unless `allow_repeats` is given. A string with one label is one document.

        With `tune`, the settings that are not given are then searched, by `metric`, and the model is calibrated.
        """
        if metric is not None and not tune:
            raise SettingError("--metric (metric=) goes with --tune (tune=True)")
        is_one_label = isinstance(labels, str) or not isinstance(labels, Iterable | None)
        if isinstance(source, str) and is_one_label:
            if not predictions.is_one_text(source):
                raise SettingError(f"{source} is a file's name: for its column of labels, write label={labels!r}")
            source, labels = [source], [labels]
        verb, tuned_by = "replace" if replace else "train", (metric or "accuracy") if tune else None
        return self._write(verb, source, labels, dict(options), tuned_by, allow_repeats=bool(allow_repeats) or None)

    def sync(
        self,
        source: Any = None,
        labels: Iterable[Any] | None = None,
        *,
        allow_shrink: bool = False,
        dry_run: bool = False,
        **options: Unpack[TrainOptions],
    ) -> WriteReport:
        """Make the model equal to the source, or with `dry_run` only report what that would change.

        Losing over half of the documents, the labels or the vocabulary needs `allow_shrink`.
        """
        return self._write("sync", source, labels, dict(options), allow_shrink=allow_shrink, dry_run=dry_run)

    def forget(self, *ids: Any, query: str | None = None) -> WriteReport:
        """Remove documents, given as ids, one iterable of ids, or a query of them."""
        if len(ids) == 1 and isinstance(ids[0], Iterable) and not isinstance(ids[0], str):
            ids = tuple(ids[0])
        if query is not None and ids:
            raise SettingError("give either ids or a query")
        with self._engine.session("write") as session:
            source = source_options.of_ids(session, ids, query)
            report, _ = session.write(source, None, model=self.name, verb="forget")
        return self._report(report)

    def follow(
        self,
        name: str | None = None,
        /,
        *,
        allow_shrink: bool = False,
        wait: float | None = None,
        **options: Unpack[TrainOptions],
    ) -> WriteReport:
        """Sync with a table, and stay equal to it as it changes. PostgreSQL only.

        `wait` is the longest that a commit waits for the model, in seconds: at first 1. With 0, it only records.
        """
        given, settings = source_options.split(dict(options))
        self._engine.require_triggers()
        arguments: dict[str, Any] = as_arguments(settings) | ({} if wait is None else {"wait": wait})
        given = self._with_features(None, given, arguments.get("features"))
        with self._engine.session("create") as session:
            found, columns = source_options.followed_columns(session, ({} if name is None else {"table": name}) | given)
            report = session.follow(self.name, found, columns, allow_shrink=allow_shrink, **arguments)
        return self._report(report)

    def unfollow(self) -> None:
        self._engine.require_triggers()
        with self._engine.session("write") as session:
            session.unfollow(self.name)

    def catch_up(self) -> Record:
        """Apply the changes to a followed table that wait. Gives how many were `applied`, and the `rejected` rows."""
        self._engine.require_triggers()
        with self._engine.session("write") as session:
            return Record(session.catch_up(self.name))

    def configure(self, **settings: Unpack[Settings]) -> Record:
        """Change settings with no retraining. All but costs clear the calibration. Gives the model's `info`."""
        if arguments := as_arguments(settings):
            self._run("write", configuration.configure, **arguments)
        return self.info()

    def _write(
        self, verb: str, source: Any, labels: Any, options: dict[str, Any], tune: str | None = None, **arguments: Any
    ) -> WriteReport:
        given, settings = source_options.split(options)
        arguments |= as_arguments(settings)
        given = self._with_features(source, given, arguments.get("features"))
        open_source = source_options.opener(source, given, labelled=True, labels=labels)
        with source_options.naming_files(open_source), self._engine.session("create") as session:
            opened = open_source(session)
            if arguments.get("features", "none") != "none" and source_options.has_text(opened):
                arguments["features"] += ",text"
            report, board = session.write(opened, tune, model=self.name, verb=verb, **arguments)
        report["notes"] = advice.on_write(opened, report["notes"])
        leaderboard = Records(board[0], board) if board else None
        return self._report(report, leaderboard=leaderboard, dry_run=bool(arguments.get("dry_run")))
