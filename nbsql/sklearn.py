"""A scikit-learn classifier of raw texts, which keeps its model in an in-memory DuckDB of its own."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("nbsql.sklearn needs scikit-learn: pip install scikit-learn", name=error.name) from error

import numpy as np
from numpy.typing import NDArray

from nbsql.database import DEFAULT_SCHEMA, connect
from nbsql.errors import NbsqlWarning, SourceError
from nbsql.io.readers.values import plain, spell
from nbsql.model import Model
from nbsql.settings import SETTINGS
from nbsql.sql.scoring.ranking import TIE

type Floats = NDArray[np.float64]

_SETTINGS = [setting for setting in SETTINGS if setting.name not in ("features", "multi_label")]
"""The estimator takes texts alone."""


class NaiveBayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes on raw texts. The parameters are the settings of an nbsql model, with the same defaults.

    With `tune=True`, `fit` chooses the settings that were left at their defaults, which is usually far more accurate.
    `partial_fit` keeps that choice.

    X is a list, an array, a series or a one-column frame of texts, in which a missing value is an empty text.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted. One that has no document has probability 0.
    model_ : nbsql.Model
        The fitted model, to explain, audit or export.
    n_samples_seen_ : int
        How many rows were given. They have the ids 1, 2, … in that order.
    """

    folding, tune = "basic", False
    costs: str | Mapping[Any, Mapping[Any, float]] = "none"
    """For a pickle from before there were such parameters."""

    def __init__(
        self,
        *,
        event_model: str = "multinomial",
        alpha: float = 1.0,
        smoothing: str = "uniform",
        priors: str | Mapping[Any, float] = "fitted",
        weighting: str = "count",
        min_df: int = 1,
        max_terms: int = 0,
        ngrams: int = 1,
        char_ngrams: str | int | tuple[int, int] = "0",
        stop_words: str | Iterable[str] = "",
        folding: str = "full",
        tune: bool = False,
        costs: str | Mapping[Any, Mapping[Any, float]] = "none",
    ) -> None:
        self.event_model = event_model
        self.alpha = alpha
        self.smoothing = smoothing
        self.priors = priors
        self.weighting = weighting
        self.min_df = min_df
        self.max_terms = max_terms
        self.ngrams = ngrams
        self.char_ngrams = char_ngrams
        self.stop_words = stop_words
        self.folding = folding
        self.tune = tune
        self.costs = costs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model on these texts."""
        return self._add(X, y, sample_weight, None, afresh=True, tune=self.tune)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add these texts, even if they were added before. Any batch may bring new labels and words."""
        # A stream may well start with one label, or have an empty batch.
        with warnings.catch_warnings(action="ignore", category=NbsqlWarning):
            return self._add(X, y, sample_weight, classes, afresh=not hasattr(self, "model_"))

    def predict(self, X: Any) -> NDArray[Any]:
        """Each text's label: the likeliest or, with costs, the cheapest. Of those that tie, the first one wins."""
        check_is_fitted(self)
        stored = list(map(_stored, self.classes_))
        if stored == sorted(stored) or self.costs != "none":
            # The database breaks ties in this same order, so it need not give every label's score.
            return np.asarray(self.classes_[self._places(self.model_.predict(_texts(X)).column("label"))])
        scores = self._scored(X)[1]
        best = scores.max(axis=1, keepdims=True)
        labels: NDArray[Any] = self.classes_[(best - scores < TIE * np.maximum(1, abs(best))).argmax(axis=1)]
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """A row for each text, and a column for each of `classes_`."""
        return self._scored(X)[0]

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`, which stays finite where a long text's probability underflows."""
        probabilities, scores = self._scored(X)
        if self.model_.info().temperature is not None:
            # Someone calibrated `model_`, so the scores are no longer the log odds.
            with np.errstate(divide="ignore"):
                return np.log(probabilities)
        behind = scores - scores.max(axis=1, keepdims=True)
        logarithms: Floats = behind + np.log(probabilities.max(axis=1, keepdims=True))
        return logarithms

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            with TemporaryDirectory(prefix="nbsql-") as folder:
                self.model_.export(file := Path(folder, "model.parquet"))
                state["model_"] = file.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "model_" in state:
            with TemporaryDirectory(prefix="nbsql-") as folder:
                (file := Path(folder, "model.parquet")).write_bytes(state["model_"])
                state["model_"] = _new_model()
                state["model_"].import_(file)
        super().__setstate__(state)

    def _add(self, X: Any, y: Any, sample_weight: Any, declared: Any, afresh: bool, tune: bool = False) -> Self:
        """Nothing of the estimator changes until the write has succeeded."""
        texts, labels = _texts(X), _labels(y)
        weights = _weights(sample_weight, len(texts))
        check_consistent_length(texts, labels, weights)
        present = labels[weights != 0]
        if afresh and not len(present):
            raise SourceError("there is nothing to fit: no text was given with a weight above zero")
        known = [labels, *([] if afresh else [self.classes_]), *([] if declared is None else [_labels(declared)])]
        known = [each for each in known if len(each)]
        # This refuses a mix of strings and numbers, which NumPy would turn into strings.
        unique_labels(*known)
        classes = np.unique(np.concatenate(known))
        model, before = (_new_model(), 0) if afresh else (self.model_, self.n_samples_seen_)
        settings = {setting.name: getattr(self, setting.name) for setting in _SETTINGS}
        if self.tune or self.event_model == "blend":
            # A setting that is given stays fixed, so leave out those that tuning or the blend should choose.
            settings |= {s.name: None for s in _SETTINGS if np.array_equal(settings[s.name], np.array(s.default))}
        if isinstance(self.priors, Mapping):
            trained = {*present, *([] if afresh else model.priors().column("label"))}
            settings["priors"] = _priors_without(self.priors, set(classes) - trained)
        ids = range(before + 1, before + len(texts) + 1)
        model.train(texts, labels, ids=ids, weights=weights, tune=tune, **settings)
        self.model_: Model = model
        self.classes_: NDArray[Any] = classes
        self.n_samples_seen_: int = before + len(texts)
        return self

    def _scored(self, X: Any) -> tuple[Floats, Floats]:
        """The probabilities and the log scores, by text and class."""
        check_is_fitted(self)
        texts = _texts(X)
        shape = (len(texts), len(self.classes_))
        probabilities, scores = np.zeros(shape), np.full(shape, -np.inf)

        def fill(table: Any) -> None:
            if len(table):
                labels = table["label"].combine_chunks().dictionary_encode()
                columns = self._places(labels.dictionary.to_pylist())[labels.indices.to_numpy()]
                cells = table["id"].to_numpy() - 1, columns
                probabilities[cells], scores[cells] = table["probability"].to_numpy(), table["log_score"].to_numpy()

        self.model_.predict(texts, top=len(self.classes_), output=fill)
        return probabilities, scores

    def _places(self, labels: list[Any]) -> NDArray[np.intp]:
        places = {_stored(label): place for place, label in enumerate(self.classes_)}
        return np.array([places[_stored(label)] for label in labels], dtype=np.intp)


def _new_model() -> Model:
    return connect(":memory:", schema=DEFAULT_SCHEMA).model("estimator")


def _stored(label: Any) -> str:
    return spell(plain(label))[0]


def _texts(X: Any) -> list[str | None]:
    wanted = "X must be a list, an array, a series or a one-column frame of raw texts"
    if isinstance(X, str | bytes | Mapping) or not (isinstance(X, Iterable) or hasattr(X, "__array__")):
        raise SourceError(f"{wanted}, not one {type(X).__name__}")
    if hasattr(X, "toarray"):
        raise SourceError(f"{wanted}, not a sparse matrix: leave out the vectoriser")
    values = np.asarray(X if hasattr(X, "__array__") else list(X), dtype=object)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise SourceError(f"{wanted}, but has the shape {values.shape}")
    texts = [value if type(value) is str else plain(value) for value in values.ravel()]
    for row, text in enumerate(texts, 1):
        if not isinstance(text, str | None):
            raise SourceError(f"{wanted}, but row {row} is of type {type(text).__name__}")
    return texts


def _labels(y: Any) -> NDArray[Any]:
    labels: NDArray[Any] = column_or_1d(y, warn=True)
    # The model would skip such a row, where scikit-learn's users expect every row to count.
    for row, label in enumerate(map(plain, labels.tolist()), 1):
        if label is None or (isinstance(label, str) and not label.strip()):
            raise SourceError(f"row {row} has a missing or blank label")
    check_classification_targets(labels)
    return labels


def _weights(sample_weight: Any, count: int) -> Floats:
    weights = np.asarray(1 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.ndim > 1:
        raise SourceError(f"sample_weight must have one number for each text, but has the shape {weights.shape}")
    return weights if weights.ndim else np.full(count, weights)


def _priors_without(priors: Mapping[Any, float], absent: set[Any]) -> dict[Any, float]:
    """A model refuses a prior for a label that it lacks, so the others share it until that label comes."""
    kept = {plain(label): prior for label, prior in priors.items() if label not in absent}
    scale = sum(priors.values()) / (sum(kept.values()) or 1) if len(kept) < len(priors) else 1
    return {label: prior * scale for label, prior in kept.items()}
