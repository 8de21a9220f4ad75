"""The weights that a process keeps between calls: when to load them, and telling that they are still current."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from nbsql.engines.base import Engine, Row, Session
from nbsql.sql.model import lookup
lazy from nbsql.in_memory.tokeniser import tokeniser_of
lazy from nbsql.in_memory.weights import Weights

_MOST_MODELS = 16
_TERMS_FOR_STARTING = 5000
"""Loading even an empty model takes as long as loading this many terms does."""


# An alias, since a dataclass evaluates its annotations, and that would load NumPy for a command on one text.
type _WeightsIfLoaded = Weights | None


@dataclass
class _Seen:
    """One version of a model."""

    model: Row
    weights: _WeightsIfLoaded = None
    stamp: object = None
    """The engine's stamp from before the model was last found unchanged."""
    spent: float = 0
    """What scoring in the database has cost since, as the number of terms that could have been loaded for it."""


class LoadedModels:
    """Threads need no lock here: at worst, two of them load the same weights."""

    def __init__(self, engine: Engine, terms_a_call: int = 0, terms_a_byte: float = 0) -> None:
        """So many terms load in the time that the database takes over a call to score, and over a byte of text."""
        self._engine, self._terms_a_call, self._terms_a_byte = engine, terms_a_call, terms_a_byte
        self._seen: dict[str, _Seen] = {}

    def current(self, name: str, texts: Iterable[str | None] | None = None) -> Weights:
        """The weights as the database now has them. Of a large model, a few texts at first get only what they need."""
        stamp = self._engine.stamp()
        if (seen := self._seen.get(name)) and seen.weights is not None and stamp and seen.stamp == stamp:
            return seen.weights
        with self._engine.session("read") as session:
            seen, terms = self._see(session, name), None
            if (weights := seen.weights) is None:
                seen.spent += self._terms_a_call
                if texts is not None and seen.spent < _cost(seen):
                    terms = {*chain.from_iterable(map(tokeniser_of(seen.model).terms, filter(None, texts)))}
                rows = session.view("label_weights", name), session.weights(name, terms)
        # After the session, so that a file is held no longer than it takes to read.
        weights = Weights(seen.model, *rows) if weights is None else weights
        if terms is None:
            seen.weights, seen.stamp = weights, stamp
        return weights

    def within(self, session: Session, name: str) -> Weights:
        """The weights as this transaction sees them."""
        seen = self._see(session, name)
        if seen.weights is None:
            seen.weights = Weights(seen.model, session.view("label_weights", name), session.weights(name))
        return seen.weights

    def if_faster(self, name: str, text_bytes: int = 0) -> Weights | None:
        """The current weights, once scoring in the database has cost as much as loading them would.

        So one call loads nothing, nor do calls that each follow a write, and no run of calls costs much over twice
        what the best choice would have.
        """
        engine = self._engine
        if not self._terms_a_call:
            return None
        seen, stamp = self._seen.get(name) or self._keep(name, _Seen({})), engine.stamp()
        if seen.weights is not None and stamp and seen.stamp == stamp:
            return seen.weights
        spent = seen.spent + text_bytes * self._terms_a_byte
        if seen.weights is not None or spent >= _cost(seen):
            before = seen
            with engine.session("read", one_statement=True) as session:
                seen = self._see(session, name)
            if seen.weights is not None:
                seen.stamp = stamp
                return seen.weights
            spent = spent if seen is before else text_bytes * self._terms_a_byte
            if spent >= _cost(seen):
                return self.current(name)
        seen.spent = spent + self._terms_a_call
        return None

    def features(self, name: str) -> str:
        """The model's setting, which says what columns to read."""
        seen, stamp = self._seen.get(name), self._engine.stamp()
        if seen and stamp and seen.stamp == stamp:
            return str(seen.model["features"])
        with self._engine.session("read", one_statement=True) as session:
            return str(session.run(lookup._model, model=name, for_scoring=False)[0]["features"])

    def clear(self) -> None:
        self._seen.clear()

    def _see(self, session: Session, name: str) -> _Seen:
        [model] = session.run(lookup._model, model=name, for_scoring=True)
        seen = self._seen.get(name)
        return seen if seen and seen.model == model else self._keep(name, _Seen(model))

    def _keep(self, name: str, seen: _Seen) -> _Seen:
        self._seen[name] = seen
        for oldest in [*self._seen][:-_MOST_MODELS]:
            self._seen.pop(oldest, None)
        return seen


def _cost(seen: _Seen) -> float:
    return _TERMS_FOR_STARTING + int(seen.model.get("vocabulary_size", 0))
