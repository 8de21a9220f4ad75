"""Test accuracy and calibration after tuning on the training set, beside a linear SVM and fastText; and the audit."""

import random
from statistics import mean

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import nbsql
from benchmarks import peers
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, header, row

type Labelled = tuple[list[str], list[str]]

_CORPORA = ("20ng", "banking77", "reuters_r52", "reuters_r8", "webkb", "rt_polarity")


def _audited(db: nbsql.Database, texts: list[str], labels: list[str], seed: int) -> float:
    chance, names, labels = random.Random(seed), sorted(set(labels)), list(labels)
    flipped = chance.sample(range(len(texts)), len(texts) // 20)
    for index in flipped:
        labels[index] = chance.choice([name for name in names if name != labels[index]])
    model = db.model(f"flipped {seed}")
    model.train(texts, labels, ids=range(len(texts)))
    return len(set(model.audit(250).column("id")) & set(flipped)) / 250


def _measures(bench: Bench, db: nbsql.Database, train: Labelled, test: Labelled) -> list[float]:
    (labels, texts), model = train, db.model("m")
    model.train(texts, labels, ids=range(len(texts)))
    default = model.evaluate(*test[::-1])
    model.train(texts, labels, ids=range(len(texts)), tune=True)
    tuned, is_blend = model.evaluate(*test[::-1]), model.info().event_model == "blend"
    model.drop()
    svm = make_pipeline(TfidfVectorizer(sublinear_tf=True), LinearSVC()).fit(texts, labels).score(*test[::-1])
    fast = peers.fast_text(texts, labels, bench.folder / "fasttext.txt", epoch=25, lr=1.0, wordNgrams=2, dim=50)
    answers = (fast.predict(peers.fast_text_line(text), 1, 0.0, "strict")[0][1] for text in test[1])
    right = mean(answer == f"__label__{label}" for answer, label in zip(answers, test[0], strict=True))
    return [default.accuracy, tuned.accuracy, svm, right, is_blend, default.calibration_error, tuned.calibration_error]


def run(bench: Bench) -> None:
    header("Corpus", "Default", "Tuned", "Linear SVM", "fastText", "Blends", "Calibration error, default", "Tuned")
    with nbsql.connect(":memory:") as db:
        for corpus in filter(bench.wants, map(Corpus, _CORPORA)):
            means = [*map(mean, zip(*(_measures(bench, db, **split) for split in corpus.splits()), strict=True))]
            row(corpus, *(f"{share:.1%}" for share in means[:5]), *(f"{error:.3f}" for error in means[5:]))

        header("Corpus", "Default")
        for corpus in map(Corpus, ("sib200_hin_Deva", "sib200_jpn_Jpan", "sib200_tha_Thai")):
            model = db.model(corpus.name)
            model.train(*corpus.parts()["train"][::-1])
            row(corpus, f"{model.evaluate(*corpus.parts()['test'][::-1]).accuracy:.1%}")

        labels, texts = Corpus("banking77").parts()["train"]
        shares = ", ".join(f"{_audited(db, texts, labels, seed):.1%}" for seed in range(5))
        print(f"\nFlipped labels among the audit's top 250, with 5% of banking77 flipped, five seeds: {shares}")
