"""`train --tune` beside the last release and a grid search for a linear SVM, and what a blend costs afterwards."""

import json
import random
import sys
from functools import partial
from pathlib import Path
from statistics import mean

from joblib.externals.loky import get_reusable_executor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from benchmarks.bulk import start_afresh, warmed_up
from benchmarks.corpora import Corpus
from benchmarks.harness import RELEASED, Bench, Clock, duration, header, median_seconds, python, row

_GRID = {"C": [0.1, 0.3, 1, 3, 10]}
_CORPORA = [Corpus(name) for name in ("20ng", "banking77", "reuters_r52", "reuters_r8")]

_TIMED = """
import sys, time, nbsql
db = nbsql.connect(sys.argv[1])
db.model("warm").train(["aa", "bb"], ["x", "y"])
start = time.perf_counter()
db.model("m").train(sys.argv[2], tune=True)
print(time.perf_counter() - start)
"""
_ACCURACIES = """
import json, sys, nbsql
samples, test = json.load(open(sys.argv[1]))
for sample in samples:
    model = nbsql.connect(":memory:").model("m")
    model.train(*sample, tune=True)
    print(model.evaluate(*test).accuracy)
"""


def _tuned(program: str, url: str, file: Path, clock: Clock) -> None:
    if "://" in url:
        start_afresh(url)
    clock.seconds["tune"] = float(python("-c", _TIMED, url, file, program=program, cwd=file.parent))


def _grid_search(corpus: Corpus, clock: Clock) -> None:
    """It tokenises once, where a Pipeline would do so again for every candidate and fold."""
    labels, texts = corpus.parts()["train"]
    with clock("tune"):
        search = GridSearchCV(LinearSVC(), _GRID, cv=5, n_jobs=2)
        search.fit(TfidfVectorizer(sublinear_tf=True).fit_transform(texts), labels)
    # Idle workers would keep this process alive for minutes.
    get_reusable_executor().shutdown(kill_workers=True)


def run(bench: Bench) -> None:
    header("Corpus", "DuckDB", "PostgreSQL", "SVM grid search", *["0.1.0, DuckDB"] * bool(RELEASED))
    for corpus in filter(bench.wants, _CORPORA):
        file = corpus.file(bench.folder, "train")
        contenders = {url: partial(_tuned, sys.executable, url, file) for url in (":memory:", bench.postgres)}
        contenders["peer"] = partial(_grid_search, corpus)
        contenders |= {"released": partial(_tuned, RELEASED, ":memory:", file)} if RELEASED else {}
        ours, *others = (result.seconds["tune"] for result in bench.race(contenders).values())
        bench.ratios[f"DuckDB tune, {corpus}|scikit-learn"] = others[1] / ours
        row(corpus, duration(ours), *(f"{duration(seconds)} ({seconds / ours:.1f}×)" for seconds in others))


def _costs(bench: Bench, url: str, corpus: Corpus, event_model: str) -> list[float]:
    labels, texts = corpus.parts()["test"]
    with warmed_up(url) as db:
        model = db.model(event_model)
        model.train(table="train", event_model=event_model, weighting="log", ngrams=2)
        return [
            median_seconds(lambda run: model.predict(table="test", into=f"{event_model}{run}_{id(db)}"), bench.repeats),
            median_seconds(lambda run: model.classify(texts[run][:300]), 30),
            median_seconds(lambda run: model.train(texts[run], labels[run]), 30),
        ]


def blend_costs(bench: Bench) -> None:
    """Beside a multinomial with the same terms, words and pairs."""
    header("Engine", "Corpus", "Score the test set", "Plain", "Score one", "Plain", "Learn one", "Plain")
    for engine, url in {"DuckDB": str(bench.folder / "blend.duckdb"), "PostgreSQL": bench.postgres}.items():
        for corpus in filter(bench.wants, _CORPORA[:2]):
            start_afresh(bench.postgres)
            corpus.load(bench.folder, url)
            pairs = zip(*(_costs(bench, url, corpus, name) for name in ("blend", "multinomial")), strict=True)
            row(engine, corpus, *(duration(seconds) for pair in pairs for seconds in pair))


def few_documents(bench: Bench) -> None:
    """Mean accuracy on 1,000 test documents, over five random samples of the training set."""
    sizes, programs, file = (20, 100, 500), [sys.executable, *filter(None, [RELEASED])], bench.folder / "samples.json"
    header("Corpus", *(name for size in sizes for name in (f"{size} documents", "0.1.0")[: len(programs)]))
    for corpus in filter(bench.wants, (*_CORPORA[:2], *map(Corpus, ("reuters_r8", "rt_polarity")))):
        train, test = ([*zip(texts, labels, strict=True)] for labels, texts in corpus.parts().values())

        def sample(documents: list[tuple[str, str]], size: int, seed: int) -> list[tuple[str, ...]]:
            return [*zip(*random.Random(seed).sample(documents, size), strict=True)]

        cells = []
        for size in sizes:
            file.write_text(json.dumps([[sample(train, size, seed) for seed in range(5)], sample(test, 1000, 0)]))
            printed = (python("-c", _ACCURACIES, file, program=each, cwd=bench.folder) for each in programs)
            cells += [f"{mean(map(float, each.split())):.1%}" for each in printed]
        row(corpus, *cells)
