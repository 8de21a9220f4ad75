"""Tuning on DuckDB against scikit-learn's five-fold grid search for a linear SVM, from text to result."""

from functools import partial

from joblib.externals.loky import get_reusable_executor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from benchmarks.bulk import warmed_up
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, Clock, duration, header, row

_GRID = {"C": [0.1, 0.3, 1, 3, 10]}


def _nbsql(corpus: Corpus, clock: Clock) -> float:
    parts, model = corpus.parts(), warmed_up(":memory:").model("m")
    with clock("tune"):
        model.train(*parts["train"][::-1])
        model.tune()
    return model.evaluate(*parts["test"][::-1]).accuracy


def _grid_search(corpus: Corpus, clock: Clock) -> float:
    """It tokenises once, where a Pipeline would do so again for every candidate and fold."""
    (labels, texts), (test_labels, test_texts) = corpus.parts().values()
    with clock("tune"):
        vectorizer = TfidfVectorizer(sublinear_tf=True)
        search = GridSearchCV(LinearSVC(), _GRID, cv=5, n_jobs=2)
        search.fit(vectorizer.fit_transform(texts), labels)
    # Idle workers would keep this process alive for minutes.
    get_reusable_executor().shutdown(kill_workers=True)
    return search.score(vectorizer.transform(test_texts), test_labels)


def run(bench: Bench) -> None:
    header("Corpus", "nbsql", "GridSearchCV", "Ratio", "Test accuracy", "GridSearchCV")
    for corpus in filter(bench.wants, map(Corpus, ("20ng", "banking77", "reuters_r52", "reuters_r8"))):
        results = bench.race({"nbsql": partial(_nbsql, corpus), "peer": partial(_grid_search, corpus)})
        ours, theirs = (result.seconds["tune"] for result in results.values())
        bench.ratios[f"DuckDB tune, {corpus}|scikit-learn"] = theirs / ours
        accuracies = (f"{result.answer:.1%}" for result in results.values())
        row(corpus, duration(ours), duration(theirs), f"**{theirs / ours:.1f}×**", *accuracies)
