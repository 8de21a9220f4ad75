"""Test accuracy and calibration after tuning on the training set alone, the audit, and a trial of reweighting."""

import random

import nbsql
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, header, row

_CHOSEN = ("event_model", "smoothing", "weighting", "alpha", "priors", "ngrams", "char_ngrams")
_ROUNDS, _RAISE = 3, 1.5


def _reweighted(model: nbsql.Model, texts: list[str], labels: list[str]) -> None:
    """A few rounds of raising the weight of the documents that leave-one-out gets wrong."""
    weights = [1.0] * len(texts)
    for _ in range(_ROUNDS):
        wrong = [each.id for each in model.held_out() if each.predicted != each.label]
        for id in wrong:
            weights[id] *= _RAISE
        model.train(
            [texts[i] for i in wrong], [labels[i] for i in wrong], ids=wrong, weights=[weights[i] for i in wrong]
        )


def _audited(db: nbsql.Database, texts: list[str], labels: list[str], seed: int) -> float:
    chance, names, labels = random.Random(seed), sorted(set(labels)), list(labels)
    flipped = chance.sample(range(len(texts)), len(texts) // 20)
    for index in flipped:
        labels[index] = chance.choice([name for name in names if name != labels[index]])
    model = db.model(f"flipped {seed}")
    model.train(texts, labels, ids=range(len(texts)))
    return len(set(model.audit(250).column("id")) & set(flipped)) / 250


def run(bench: Bench) -> None:
    header("Corpus", "Default", "Tuned", "Calibration error, default", "Tuned", "Reweighted", "Chosen")
    with nbsql.connect(":memory:") as db:
        for corpus in filter(bench.wants, map(Corpus, ("20ng", "banking77", "reuters_r52", "reuters_r8"))):
            (labels, texts), test = corpus.parts()["train"], corpus.parts()["test"][::-1]
            model = db.model(corpus.name)
            model.train(texts, labels, ids=range(len(texts)))
            default = model.evaluate(*test)
            model.train(texts, labels, ids=range(len(texts)), tune=True)
            tuned, chosen = model.evaluate(*test), ", ".join(str(model.info()[name]) for name in _CHOSEN)
            _reweighted(model, texts, labels)
            errors = (f"{result.calibration_error:.3f}" for result in (default, tuned))
            row(
                corpus,
                f"{default.accuracy:.1%}",
                f"{tuned.accuracy:.1%}",
                *errors,
                f"{model.evaluate(*test).accuracy:.1%}",
                chosen,
            )
            model.drop()

        header("Corpus", "Default")
        for corpus in map(Corpus, ("sib200_hin_Deva", "sib200_jpn_Jpan", "sib200_tha_Thai")):
            model = db.model(corpus.name)
            model.train(*corpus.parts()["train"][::-1])
            row(corpus, f"{model.evaluate(*corpus.parts()['test'][::-1]).accuracy:.1%}")

        labels, texts = Corpus("banking77").parts()["train"]
        shares = ", ".join(f"{_audited(db, texts, labels, seed):.1%}" for seed in range(5))
        print(f"\nFlipped labels among the audit's top 250, with 5% of banking77 flipped, five seeds: {shares}")
