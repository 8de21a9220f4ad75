"""A model's weights in the caller's process, for services, pools and streams."""

import atexit
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nbsql import predictions, source_options
from nbsql.engines import forks
from nbsql.engines.base import Scoring
from nbsql.io.readers import frames, read_rows
from nbsql.results import Record, Records
from nbsql.settings import features_in
lazy from nbsql.in_memory.weights import Weights

_BEST = Scoring()


class Scorer:
    """Gives the database's answers with no connection. Threads and forked processes may share one, and it pickles."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def __repr__(self) -> str:
        return f"<nbsql scorer of {self._weights.model['model']!r}, version {self.version}>"

    @property
    def version(self) -> int:
        """That of the model whose weights it now has."""
        return int(self._weights.model["version"])

    def classify(self, text: str | Iterable[Any] | None, *, min_probability: float | None = None) -> Any:
        """The label of a text or of a mapping of features, or a list of labels for several, or for a frame."""
        scoring = _BEST if min_probability is None else Scoring(None, min_probability)
        if text is None or isinstance(text, str):
            return self._weights.best(text or "", scoring.min_probability)[0]
        if isinstance(text, Mapping):
            return self.predict(text, top=1, min_probability=min_probability)[0].label
        several = text if frames.is_frame(text) else predictions.texts(text)
        scoring = Scoring(1, min_probability) if self._weights.model["multi_label"] else scoring
        return [label for table in self._tables(several, scoring) for label in table["label"].to_pylist()]

    def predict(self, source: Any, *, top: int | None = None, min_probability: float | None = None) -> Any:
        """As `Model.predict`, for a text, several texts or a frame. A string is always a text."""
        scoring = _BEST if top is None and min_probability is None else Scoring(top, min_probability)
        if not (isinstance(source, str) or source is None):
            if not isinstance(source, Mapping):
                return predictions.collected(self._tables(source, scoring), source)
            source = predictions.one_row(source, self._weights.model["features"])
        scoring = scoring.of(self._weights.model)
        if not scoring.is_ranked:
            label, probability, known_terms = self._weights.best(source or "", scoring.min_probability)
            return Record(label=label, probability=probability, known_terms=known_terms)
        rows = self._weights.likeliest(source or "", scoring.top, scoring.min_probability)
        return Records(scoring.columns, (dict(zip(scoring.columns, row, strict=True)) for row in rows))

    def _tables(self, source: Any, scoring: Scoring) -> Any:
        weights = self._weights
        features = features_in(weights.model["features"]) if source_options.may_have_features(source, {}) else {}
        rows: Any = source_options.numbered_if_no_ids(read_rows(source, labelled=False, features=[*features]))
        return predictions.in_memory(weights, rows, scoring)


def keep_fresh(scorer: Scorer, current: Callable[[], Weights], seconds: float) -> None:
    """For as long as the scorer is in use. The thread is no part of it, so a pickle holds no address or password."""
    stop = threading.Event()
    reference = weakref.ref(scorer, lambda _: stop.set())

    def refresh() -> None:
        reported = None
        while not stop.wait(seconds) and (alive := reference()):
            try:
                alive._weights, reported = current(), None
            except Exception as error:
                if reported != (reported := str(error)):
                    logging.getLogger("nbsql").warning("%s could not be refreshed: %s", repr(alive), reported)
            del alive

    thread = threading.Thread(target=refresh, name="nbsql refresh", daemon=True)
    thread.start()
    _REFRESHED[scorer] = (current, seconds, stop, thread)


_REFRESHED: weakref.WeakKeyDictionary[
    Scorer, tuple[Callable[[], Weights], float, threading.Event, threading.Thread]
] = weakref.WeakKeyDictionary()


def _restart_threads() -> None:
    for scorer, (current, seconds, _, _) in list(_REFRESHED.items()):
        keep_fresh(scorer, current, seconds)


def _stop_threads() -> None:
    """A thread that is still inside a database's library when Python exits can abort the process."""
    for _, _, stop, thread in list(_REFRESHED.values()):
        stop.set()
        thread.join(5)


forks.in_each_child(_restart_threads)
atexit.register(_stop_threads)
