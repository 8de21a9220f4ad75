"""Tuning on DuckDB against scikit-learn's five-fold grid search over the same candidates, from text to result."""

from functools import partial
from typing import Any

import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.preprocessing import normalize

from benchmarks import peers
from benchmarks.bulk import warmed_up
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, Clock, duration, header, row

_SETTINGS = ("event_model", "smoothing", "weighting", "alpha", "priors")


class _CorpusSmoothedNB(MultinomialNB):
    def _update_feature_log_prob(self, alpha: float) -> None:
        rates = self.feature_count_ / np.maximum(self.feature_count_.sum(1, keepdims=True), 1e-300)
        # A term that only the held-out fold has is the same for every label.
        self.feature_log_prob_ = np.log(rates + alpha * rates.mean(0) + 1e-300)


class _Candidate(ClassifierMixin, BaseEstimator):
    def __init__(self, settings: dict[str, Any] | None = None) -> None:
        self.settings = settings

    def _weighted(self, counts: Any) -> Any:
        weighting = self.settings["weighting"]
        return counts.sign() if weighting == "binary" else normalize(counts.log1p()) if weighting == "log" else counts

    def fit(self, counts: Any, labels: Any) -> _Candidate:
        kinds = {"multinomial": MultinomialNB, "complement": ComplementNB, "bernoulli": BernoulliNB}
        kind = _CorpusSmoothedNB if self.settings["smoothing"] == "corpus" else kinds[self.settings["event_model"]]
        self.model_ = kind(alpha=self.settings["alpha"], fit_prior=self.settings["priors"] == "fitted")
        self.classes_ = self.model_.fit(self._weighted(counts), labels).classes_
        return self

    def predict(self, counts: Any) -> Any:
        return self.model_.predict(self._weighted(counts))


def _nbsql(corpus: Corpus, clock: Clock) -> tuple[list[dict[str, Any]], float]:
    parts, model = corpus.parts(), warmed_up(":memory:").model("m")
    with clock("tune"):
        model.train(*parts["train"][::-1])
        board = model.tune()
    return [{name: entry[name] for name in _SETTINGS} for entry in board], model.evaluate(*parts["test"][::-1]).accuracy


def _grid_search(corpus: Corpus, candidates: list[dict[str, Any]], clock: Clock) -> tuple[None, float]:
    """It tokenises once, where a Pipeline would do so again for every candidate and fold."""
    (labels, texts), (test_labels, test_texts) = corpus.parts().values()
    with clock("tune"):
        vectorizer = peers.vectorizer()
        search = GridSearchCV(_Candidate(), {"settings": candidates}, cv=5, n_jobs=2)
        search.fit(vectorizer.fit_transform(texts), labels)
    # Idle workers would keep this process alive for minutes.
    get_reusable_executor().shutdown(kill_workers=True)
    return None, search.score(vectorizer.transform(test_texts), test_labels)


def run(bench: Bench) -> None:
    header("Corpus", "Candidates", "nbsql", "GridSearchCV", "Ratio", "Test accuracy", "GridSearchCV")
    for corpus in filter(bench.wants, map(Corpus, ("20ng", "banking77", "reuters_r52", "reuters_r8"))):
        candidates, _ = _nbsql(corpus, Clock())
        results = bench.race({"nbsql": partial(_nbsql, corpus), "peer": partial(_grid_search, corpus, candidates)})
        ours, theirs = (result.seconds["tune"] for result in results.values())
        bench.ratios[f"DuckDB tune, {corpus}|scikit-learn"] = theirs / ours
        accuracies = (f"{result.answer[1]:.1%}" for result in results.values())
        row(corpus, len(candidates), duration(ours), duration(theirs), f"**{theirs / ours:.1f}×**", *accuracies)
