"""The verbs of one model."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, Unpack

import sqlalchemy as sa
lazy import pyarrow as pa

from nbsql import advice, evaluations, mistakes, predictions, source_options
from nbsql.engines.base import Access, Engine, Row, Scoring, Session, Source, id_mode
from nbsql.engines.into import Into, predict_into
from nbsql.engines.loaded_models import LoadedModels
from nbsql.errors import DatabaseError, ModelError, SettingError, SourceError
from nbsql.io.readers import Rows, frames
from nbsql.io.readers.columns import Column
from nbsql.results import Evaluation, Explanation, Record, Records, ScoringReport, WriteReport, typed_records
from nbsql.scorer import Scorer, keep_fresh
from nbsql.settings import Settings, as_arguments, features_in
from nbsql.source_options import SourceOptions
from nbsql.sql.dialect import Definition
from nbsql.sql.model import lookup
from nbsql.sql.model.tables import HISTORY_COUNTS
from nbsql.sql.scoring import one_text, telling_terms
from nbsql.sql.training import checks, configuration, lifecycle
from nbsql.sql.tuning import calibration, drift, held_out, metrics, outcomes, promotion, search
from nbsql.value_types import parsed
lazy from nbsql import exports
lazy from nbsql.in_memory.weights import Weights
lazy from nbsql.report import write_report

_FEW_BYTES = 50_000
_MISTAKE = ("id", "label", "predicted", "probability")
_HISTORY = ("changed_at", "role", "verb", *HISTORY_COUNTS, "documents", "version")


class TrainOptions(SourceOptions, Settings, total=False):
    pass


class Model:
    """A name in a database. The model itself is created by its first training."""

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

    def __copy__(self) -> Model:
        return Model(self._engine, self._loaded, self.name)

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

    def info(self) -> Record:
        """The model's row of the view `models`: its settings and sizes."""
        with self._engine.session("read") as session:
            self._stored(session, for_scoring=False)
            return Record(session.view("models", self.name)[0])

    def history(self) -> Records:
        """When the model changed, by which role and verb, and how many documents that moved. The oldest comes first."""
        with self._engine.session("read") as session:
            self._stored(session, for_scoring=False)
            return Records(_HISTORY, session.view("history", self.name))

    def priors(self) -> Records:
        """Each label in code-point order, with its number of documents and its prior."""
        with self._engine.session("read") as session:
            return typed_records(
                self._stored(session), ("label", "documents", "prior"), session.view("priors", self.name)
            )

    def classify(self, text: str | Iterable[Any] | None, *, min_probability: float | None = None) -> Any:
        """The label of a text or of a mapping of features, or a list of labels for several, or for a frame."""
        text = self._as_text(text)
        if text is None or isinstance(text, str):
            answer = self._predict_text(text, Scoring(None, min_probability))
            return (answer[0] if isinstance(answer, Records) else answer).label
        labels: list[Any] = []
        self.predict(
            text if frames.is_frame(text) else predictions.texts(text),
            min_probability=min_probability,
            output=lambda table: labels.extend(predictions.answers(table)["label"].to_pylist()),
        )
        return labels

    def predict(
        self,
        source: Any = None,
        *,
        top: int | None = None,
        min_probability: float | None = None,
        keep: Column | Sequence[Column] = (),
        output: str | os.PathLike[str] | Callable[[pa.Table], object] | None = None,
        into: str | None = None,
        replace: bool = False,
        incremental: bool = False,
        rescore: bool = False,
        **options: Unpack[SourceOptions],
    ) -> Any:
        """Labels with their probabilities.

        One text gives a `Record`, or with `top` or `multi_label` a `Records`. A frame gives the same kind of frame,
        and any other source a `Records`. With `into` (a table) or `output` (a file, or a function of Arrow tables),
        the predictions go there, and a `ScoringReport` comes back.
        """
        scoring, given = Scoring(top, min_probability), _only_source_options(dict(options))
        if into is None and (replace or incremental or rescore):
            raise SettingError("replace, incremental and rescore go with into")
        if into is not None and output is not None:
            raise SettingError("choose either into or output")
        is_one = source is None or isinstance(source, Mapping) or predictions.is_one_text(source)
        if is_one and not (given or keep or into or output):
            return self._predict_text(self._as_text(source), scoring)
        destination = None if into is None else Into(into, replace, incremental, rescore)
        with predictions.writer(output, source) as write, ExitStack() as stack:
            open_source = source_options.opener(source, self._with_features(source, given), labelled=False, keep=keep)
            opened: Any = getattr(open_source, "rows", None)
            weights = None if opened is None or into is not None else self._weights_for(opened, write is not None)
            if weights is None:
                session = stack.enter_context(self._engine.session("read" if into is None else "write"))
                stored, opened = self._stored(session), open_source(session)
            scoring = scoring.of(stored if weights is None else weights.model)
            if incremental and id_mode(opened) == "none":
                raise SourceError("scoring incrementally needs an id column")
            predictions.check_kept(opened, scoring)
            opened = source_options.numbered_if_no_ids(opened)
            if destination is not None:
                store = session.own_into() or predict_into
                counts = store(session, self._engine.schema, stored, opened, scoring, destination)
            else:
                if weights is not None:
                    tables = predictions.in_memory(weights, opened, scoring)
                else:
                    tables = predictions.tables(session.predict(self.name, opened, scoring), stored, opened, scoring)
                if write is None:
                    collected = predictions.collected(tables, source)
                else:
                    counts = {"scored": predictions.written(tables, write)}
        advice.warn(notes := advice.on_source(opened))
        if into is None and output is None:
            return collected
        place = into or ("" if callable(output) else str(output))
        return ScoringReport(self._engine.name, self.name, place, **counts, notes=notes)

    def scorer(self, refresh: float | None = None) -> Scorer:
        """The model's weights in this process, which score with no connection.

        With `refresh`, a thread looks for a changed model once in so many seconds.
        """
        if refresh is not None:
            if isinstance(refresh, bool) or not isinstance(refresh, Real) or not 0 < refresh < threading.TIMEOUT_MAX:
                raise SettingError(f"refresh must be a number of seconds above 0, not {refresh!r}")
            if self._engine.is_on_callers_connection:
                raise SettingError("refresh runs in a thread, which cannot share your connection: give a path or a URL")
        loaded = LoadedModels(self._engine) if self._engine.is_on_callers_connection else self._loaded
        scorer = Scorer(loaded.current(self.name))
        if refresh is not None:
            keep_fresh(scorer, lambda: loaded.current(self.name), float(refresh))
        return scorer

    def stream(
        self,
        texts: Iterable[str | None],
        *,
        top: int | None = None,
        min_probability: float | None = None,
        batch_size: int = 1000,
    ) -> Iterator[Record]:
        """Predictions for texts as they come, numbered from 1. Each batch sees the model as it then is."""
        remaining, before = iter(texts), 0
        while batch := list(islice(remaining, batch_size)):
            ids = range(before + 1, before + len(batch) + 1)
            yield from self.predict(batch, ids=ids, top=top, min_probability=min_probability)
            before += len(batch)

    def selectable(
        self, text: sa.ColumnElement[str], *, top: int = 1, min_probability: float | None = None
    ) -> sa.FromClause:
        """The predictions for a text column, to be joined to its table with ``.join(predictions, true())``."""
        function = getattr(getattr(sa.func, self._engine.schema), "predict")  # noqa: B009
        arguments = self._engine.predict_arguments(Scoring(top, min_probability))
        columns: dict[str, Any] = {
            "label": sa.Text(),
            "probability": sa.Double(),
            "known_terms": sa.BigInteger(),
            "rank": sa.Integer(),
            "log_score": sa.Double(),
        }
        call = function(sa.literal(self.name, literal_execute=True), text, *arguments)
        return call.table_valued(*(sa.column(*pair) for pair in columns.items())).lateral()  # type: ignore[no-any-return]

    def sql(
        self, *, top: int | None = None, min_probability: float | None = None, **options: Unpack[SourceOptions]
    ) -> str:
        """One plain query that scores a table or a query, as `predict` does, by a join to the model's counts."""
        given = self._with_features(None, _only_source_options(dict(options)))
        open_source = source_options.opener(None, given, labelled=False)
        with self._engine.session("read") as session:
            return session.scoring_sql(self._stored(session), open_source(session), Scoring(top, min_probability))

    def explain(self, text: str | Mapping[str, Any]) -> Explanation:
        """Each term's share of the log odds of the text's label against the runner-up."""
        rows = self._records("read", one_text.explain, text=predictions.storable(self._as_text(text)))
        words = str(text.get("text") or "") if isinstance(text, Mapping) else text
        return Explanation(words or "", rows[0].label, rows[0].runner_up, rows)

    def tokenize(self, text: str | Mapping[str, Any]) -> dict[str, int]:
        """The terms that this model makes of a text, with their counts."""
        rows = self._run("read", one_text.tokenize, text=predictions.storable(self._as_text(text)))
        return {row["term"]: row["count"] for row in rows}

    def terms(self, top: int = 10) -> Records:
        """Each label's most telling terms."""
        return self._records("read", telling_terms.terms, top=top)

    def evaluate(
        self, source: Any = None, labels: Iterable[Any] | None = None, **options: Unpack[SourceOptions]
    ) -> Evaluation:
        """Metrics on a labelled source or, with none, on each training document scored without itself."""
        given = _only_source_options(dict(options))
        if not source_options.names_a_source(source, labels, given):
            result = self._evaluate_and_audit(0)[0]
        else:
            open_source = source_options.opener(
                source, self._with_features(source, given), labelled=True, labels=labels
            )
            with self._engine.session("read") as session:
                stored, opened = self._stored(session), open_source(session)
                tally = session.tally(self.name, opened)
                result = evaluations.from_tally(session, stored, tally, advice.on_source(opened))
        advice.warn(result.notes)
        return result

    def drift(
        self, source: Any = None, *, min_shift: float = drift.MIN_SHIFT, **options: Unpack[SourceOptions]
    ) -> Record:
        """Whether a source's texts are unlike the training texts: in unknown terms, confidence or the mix of labels."""
        given = self._with_features(source, _only_source_options(dict(options)))
        open_source = source_options.opener(source, given, labelled=False)
        arguments = {"model": self.name, "min_shift": _number("min_shift", min_shift)}
        with self._engine.session(self._engine.staging) as session:
            [row] = _run_on(session, open_source(session), drift.drift, **arguments)
            kind = self._stored(session)["label_type"]
        if not row["documents"]:
            advice.warn(["The source has no text that is new to the model, so nothing was tested."])
        return Record(row, growing_label=parsed(row["growing_label"], kind))

    def report(
        self,
        path: str | os.PathLike[str],
        source: Any = None,
        labels: Iterable[Any] | None = None,
        *,
        texts: bool = True,
        **options: Unpack[SourceOptions],
    ) -> Path:
        """Write one self-contained page of the metrics, on a labelled source or by leave-one-out.

        It shows the source's texts that the model got wrong, unless `texts` is False.
        """
        return write_report(self, path, source, labels, texts=texts, **options)

    def held_out(self) -> Records:
        """What the model would say of each training document, had it not been trained on it."""
        return self._records("read", held_out.held_out)

    def mistakes(
        self, source: Any = None, labels: Any = None, *, top: int | None = None, **options: Unpack[SourceOptions]
    ) -> Records:
        """The wrong answers that `evaluate` counts, the surest first. With a source, their texts and deciding terms."""
        open_source, top = self._labelled(source, labels, dict(options)), Scoring(top).top
        with self._engine.session(self._engine.staging) as session:
            stored, opened = self._stored(session), open_source(session) if open_source else None
            rows = _run_on(session, opened, outcomes.mistakes, model=self.name)[:top]
        if opened is None:
            return typed_records(stored, _MISTAKE, rows)
        id_type = "bigint" if id_mode(opened) == "none" else opened.id_type if isinstance(opened, Rows) else "text"
        return self._with_terms(stored | {"id_type": id_type}, _MISTAKE, rows, "predicted")

    def audit(self, top: int = 50, source: Any = None, labels: Any = None, **options: Unpack[SourceOptions]) -> Records:
        """The training documents most likely to be mislabelled, with the suggested label.

        With the source that they were trained from, also their texts and deciding terms.
        """
        if (open_source := self._labelled(source, labels, dict(options))) is None:
            return self._records("read", held_out.audit, top=top)
        with self._engine.session(self._engine.staging) as session:
            stored, rows = self._stored(session), session.run(held_out.audit, model=self.name, top=top)
            rows = mistakes.with_texts(session, self._engine.schema, stored, open_source(session), rows)
        return self._with_terms(stored, _COLUMNS[held_out.audit].split(), rows, "suggested")

    def tune(self, metric: str = "accuracy") -> Records:
        """Fit the blend, compare it with plain models on held-out documents, and apply the best. Gives their ranks."""
        rows = self._run("write", search.tune, metric=metric)
        return Records(rows[0], rows)

    def calibrate(self) -> Record:
        """Fit the probabilities to held-out outcomes under the present settings."""
        return Record(self._run("write", calibration.calibrate)[0])

    def copy(self, target: str, *, replace: bool = False) -> Model:
        """Freeze the model under another name. With `replace`, it takes the place of a live one atomically."""
        copied = Model(self._engine, self._loaded, target)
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
        names = {"candidate": self.name, "live": Model(self._engine, self._loaded, live).name}
        names |= {} if previous is None else {"previous": Model(self._engine, self._loaded, previous).name}
        arguments = names | {"tolerance": _number("tolerance", tolerance), "dry_run": bool(dry_run)}
        open_source = self._labelled(source, labels, dict(options))
        with self._engine.session("write") as session:
            [row] = _run_on(session, open_source(session) if open_source else None, promotion.promote, **arguments)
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

    def _with_features(self, source: Any, options: dict[str, Any], given: str | None = None) -> dict[str, Any]:
        """A source's options, with the names of the features: those that are given, or else the model's."""
        if given is None and source_options.may_have_features(source, options):
            # Whatever keeps the model from being read, the verb itself will report, or will mend by creating it.
            with suppress(ModelError, DatabaseError):
                given = self._loaded.features(self.name)
            if given not in (None, "none") and options.get("text") and "text" not in features_in(given or ""):
                raise SettingError(f'model "{self.name}" has features and no text, so text does not apply')
        return options | ({"features": [*names]} if (names := features_in(given or "none")) else {})

    def _labelled(self, source: Any, labels: Any, options: dict[str, Any]) -> source_options.Opener | None:
        """None where the caller gave no source."""
        given = _only_source_options(options)
        if not source_options.names_a_source(source, labels, given):
            return None
        return source_options.opener(source, self._with_features(source, given), labelled=True, labels=labels)

    def _with_terms(self, stored: Row, columns: Sequence[str], rows: list[Row], answer: str) -> Records:
        weights = self._loaded.current(self.name, [row["text"] for row in rows])
        return typed_records(stored, [*columns, "terms", "text"], mistakes.with_terms(weights, rows, answer))

    def _as_text(self, text: Any) -> Any:
        return predictions.one_row(text, self._loaded.features(self.name)) if isinstance(text, Mapping) else text

    def _report(self, report: Row, **more: Any) -> WriteReport:
        advice.warn(report["notes"])
        return WriteReport(self._engine.name, self.name, **report, **more)

    def _evaluate_and_audit(self, top: int) -> tuple[Evaluation, Records]:
        """From one pass, for the report."""
        with self._engine.session("read") as session:
            stored, rows = self._stored(session), session.run(metrics._held_out_tally, model=self.name, suspects=top)
            tally, suspects = ([row for row in rows if row["part"] == part] for part in ("tally", "suspects"))
            result = evaluations.from_tally(session, stored, tally, [], rows[0]["method"])
        return result, typed_records(stored, _COLUMNS[held_out.audit].split(), suspects)

    def _stored(self, session: Session, for_scoring: bool = True) -> Row:
        return session.run(lookup._model, model=self.name, for_scoring=for_scoring)[0]

    def _run(self, access: Access, definition: Definition, **arguments: Any) -> list[Row]:
        with self._engine.session(access) as session:
            return session.run(definition, model=self.name, **arguments)

    def _records(self, access: Access, definition: Definition, **arguments: Any) -> Records:
        with self._engine.session(access) as session:
            rows = session.run(definition, model=self.name, **arguments)
            return typed_records(self._stored(session), _COLUMNS[definition].split(), rows)

    def _weights_for(self, rows: Rows, is_streamed: bool) -> Weights | None:
        """If these documents are better scored without going to the database."""
        start = predictions.start(rows)
        size = sum(batch.nbytes for batch in start)
        if not self._engine.scores_in_memory:
            return self._loaded.if_faster(self.name, size)
        # A late id of another type makes them all text. To know that before any is written, the database holds them.
        if is_streamed and rows.id_type != "text" and len(start) > 1:
            return None
        is_few = len(start) == 1 and size < _FEW_BYTES and not rows.has_terms
        return self._loaded.current(self.name, start[0]["text"].to_pylist() if is_few else None)

    def _predict_text(self, text: str | None, scoring: Scoring) -> Any:
        if (weights := self._loaded.if_faster(self.name, len(text or ""))) is not None:
            return Scorer(weights).predict(text, top=scoring.top, min_probability=scoring.min_probability)
        with self._engine.session("read", one_statement=True) as session:
            rows = session.predict_text(self.name, predictions.storable(text), scoring)
        scoring = scoring.of(rows[0])
        records = typed_records(rows[0], scoring.columns, rows)
        return records if scoring.is_ranked else records[0]


_COLUMNS: dict[Definition, str] = {
    one_text.explain: "term count contribution label runner_up",
    telling_terms.terms: "label rank term documents score",
    held_out.held_out: "id label predicted probability label_probability",
    held_out.audit: "id label suggested probability suspicion",
}


def _only_source_options(options: dict[str, Any]) -> dict[str, Any]:
    given, others = source_options.split(options)
    for name in others:
        raise SettingError(f"{name!r} is not an option here")
    return given


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise SettingError(f"{name} must be a number, not {value!r}")
    return float(value)


def _run_on(session: Session, source: Source | None, definition: Definition, /, **arguments: Any) -> list[Row]:
    if source is None:
        return session.run(definition, **arguments)
    rows = session.run_on(source, definition, **arguments)
    advice.warn(advice.on_source(source))
    return rows
