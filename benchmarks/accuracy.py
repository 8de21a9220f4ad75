"""Test accuracy and calibration after tuning on the training set alone, beside a linear SVM; and the audit."""

import random

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nbsql
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, header, row

_CHOSEN = ("event_model", "smoothing", "weighting", "alpha", "priors", "ngrams", "char_ngrams")
_CORPORA = ("20ng", "banking77", "reuters_r52", "reuters_r8", "webkb", "rt_polarity")


def _audited(db: nbsql.Database, texts: list[str], labels: list[str], seed: int) -> float:
    chance, names, labels = random.Random(seed), sorted(set(labels)), list(labels)
    flipped = chance.sample(range(len(texts)), len(texts) // 20)
    for index in flipped:
        labels[index] = chance.choice([name for name in names if name != labels[index]])
    model = db.model(f"flipped {seed}")
    model.train(texts, labels, ids=range(len(texts)))
    return len(set(model.audit(250).column("id")) & set(flipped)) / 250


def run(bench: Bench) -> None:
    header("Corpus", "Default", "Tuned", "Linear SVM", "Calibration error, default", "Tuned", "Chosen")
    with nbsql.connect(":memory:") as db:
        for corpus in filter(bench.wants, map(Corpus, _CORPORA)):
            (labels, texts), test = corpus.parts()["train"], corpus.parts()["test"][::-1]
            model = db.model(corpus.name)
            model.train(texts, labels, ids=range(len(texts)))
            default = model.evaluate(*test)
            model.train(texts, labels, ids=range(len(texts)), tune=True)
            tuned, chosen = model.evaluate(*test), ", ".join(str(model.info()[name]) for name in _CHOSEN)
            svm = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC()).fit(texts, labels).score(*test)
            accuracies = (f"{accuracy:.1%}" for accuracy in (default.accuracy, tuned.accuracy, svm))
            row(corpus, *accuracies, *(f"{result.calibration_error:.3f}" for result in (default, tuned)), chosen)
            model.drop()

        header("Corpus", "Default")
        for corpus in map(Corpus, ("sib200_hin_Deva", "sib200_jpn_Jpan", "sib200_tha_Thai")):
            model = db.model(corpus.name)
            model.train(*corpus.parts()["train"][::-1])
            row(corpus, f"{model.evaluate(*corpus.parts()['test'][::-1]).accuracy:.1%}")

        labels, texts = Corpus("banking77").parts()["train"]
        shares = ", ".join(f"{_audited(db, texts, labels, seed):.1%}" for seed in range(5))
        print(f"\nFlipped labels among the audit's top 250, with 5% of banking77 flipped, five seeds: {shares}")
