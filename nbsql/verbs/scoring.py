"""The verbs that label texts, and say why."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from numbers import Real
from typing import Any, Unpack

import sqlalchemy as sa
lazy import pyarrow as pa

from nbsql import advice, predictions, source_options
from nbsql.engines.base import Scoring, Source, id_mode
from nbsql.engines.into import Into, predict_into
from nbsql.engines.loaded_models import LoadedModels
from nbsql.errors import SettingError, SourceError
from nbsql.io.readers import Rows, frames
from nbsql.io.readers.columns import Column
from nbsql.results import Explanation, Record, Records, ScoringReport, typed_records
from nbsql.scorer import Scorer, keep_fresh
from nbsql.source_options import AlreadyOpen, Opener, SourceOptions
from nbsql.sql.scoring import one_text
from nbsql.verbs.named_model import NamedModel, only_source_options
lazy from nbsql.in_memory.weights import Weights

_FEW_BYTES = 50_000
_EXPLANATION = ("term", "count", "contribution", "label", "runner_up")


class ScoringVerbs(NamedModel):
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
        scoring, given = Scoring(top, min_probability), only_source_options(dict(options))
        if into is None and (replace or incremental or rescore):
            raise SettingError("replace, incremental and rescore go with into")
        if into is not None and output is not None:
            raise SettingError("choose either into or output")
        is_one = source is None or isinstance(source, Mapping) or predictions.is_one_text(source)
        if is_one and not (given or keep or into or output):
            return self._predict_text(self._as_text(source), scoring)
        destination = None if into is None else Into(into, replace, incremental, rescore)
        with predictions.writer(output, source) as write:
            open_source = source_options.opener(source, self._with_features(source, given), labelled=False, keep=keep)
            if destination is not None:
                opened, counts = self._score_into(open_source, scoring, destination)
            else:
                with self._scored(open_source, scoring, is_streamed=write is not None) as (opened, tables):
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
        given = self._with_features(None, only_source_options(dict(options)))
        open_source = source_options.opener(None, given, labelled=False)
        with self._engine.session("read") as session:
            return session.scoring_sql(self._stored(session), open_source(session), Scoring(top, min_probability))

    def explain(self, text: str | Mapping[str, Any]) -> Explanation:
        """Each term's share of the log odds of the text's label against the runner-up."""
        rows = self._records(one_text.explain, _EXPLANATION, text=predictions.storable(self._as_text(text)))
        words = str(text.get("text") or "") if isinstance(text, Mapping) else text
        return Explanation(words or "", rows[0].label, rows[0].runner_up, rows)

    def tokenize(self, text: str | Mapping[str, Any]) -> dict[str, int]:
        """The terms that this model makes of a text, with their counts."""
        rows = self._run("read", one_text.tokenize, text=predictions.storable(self._as_text(text)))
        return {row["term"]: row["count"] for row in rows}

    def _as_text(self, text: Any) -> Any:
        return predictions.one_row(text, self._loaded.features(self.name)) if isinstance(text, Mapping) else text

    def _predict_text(self, text: str | None, scoring: Scoring) -> Any:
        if (weights := self._loaded.if_faster(self.name, len(text or ""))) is not None:
            return Scorer(weights).predict(text, top=scoring.top, min_probability=scoring.min_probability)
        with self._engine.session("read", one_statement=True) as session:
            rows = session.predict_text(self.name, predictions.storable(text), scoring)
        scoring = scoring.of(rows[0])
        records = typed_records(rows[0], scoring.columns, rows)
        return records if scoring.is_ranked else records[0]

    def _score_into(self, open_source: Opener, scoring: Scoring, into: Into) -> tuple[Source, dict[str, int]]:
        with self._engine.session("write") as session:
            stored, opened = self._stored(session), open_source(session)
            if into.incremental and id_mode(opened) == "none":
                raise SourceError("scoring incrementally needs an id column")
            opened, store = _scorable(opened, scoring := scoring.of(stored)), session.own_into() or predict_into
            return opened, store(session, self._engine.schema, stored, opened, scoring, into)

    @contextmanager
    def _scored(
        self, open_source: Opener, scoring: Scoring, is_streamed: bool
    ) -> Iterator[tuple[Source, Iterator[pa.Table]]]:
        """The source and its predictions: made in this process where that is faster, and else in the database."""
        rows: Any = open_source.rows if isinstance(open_source, AlreadyOpen) else None
        if rows is not None and (weights := self._weights_for(rows, is_streamed)) is not None:
            rows = _scorable(rows, scoring.of(weights.model))
            yield rows, predictions.in_memory(weights, rows, scoring)
            return
        with self._engine.session("read") as session:
            scoring = scoring.of(stored := self._stored(session))
            opened = _scorable(open_source(session), scoring)
            yield opened, predictions.tables(session.predict(self.name, opened, scoring), stored, opened, scoring)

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


def _scorable(source: Source, scoring: Scoring) -> Source:
    predictions.check_kept(source, scoring)
    return source_options.numbered_if_no_ids(source)
