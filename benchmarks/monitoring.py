"""Whether promote can be fooled, and how often drift raises an alarm."""

import random

import nbsql
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, header, row

_CORPORA = ("20ng", "banking77", "reuters_r8")
_BATCH = 500


def promote(bench: Bench) -> None:
    """The live model has the training set. The candidate has only what it is compared on: a quarter of the test set."""
    measures = ("by `predict`", "by `promote`", "on the rest")
    header("Corpus", "The candidate has", *(f"Candidate, {how}" for how in measures), "Live", "Promoted")
    for corpus in filter(bench.wants, map(Corpus, _CORPORA)):
        parts = corpus.parts()
        labels, texts = (column[::4] for column in parts["test"])
        rest = [[value for index, value in enumerate(column) if index % 4] for column in parts["test"]]
        ids = range(len(texts))
        with nbsql.connect(":memory:") as db:
            db.model("live").train(*parts["train"][::-1])
            for what, copies, first_id in (("The documents", 1, 0), ("Five copies, under other ids", 5, len(texts))):
                candidate = db.model(what)
                candidate.train(texts * copies, labels * copies, ids=range(first_id, first_id + len(texts) * copies))
                seeming = sum(map(str.__eq__, candidate.classify(texts), labels, strict=True)) / len(texts)
                result = candidate.promote("live", texts, labels, ids=ids, dry_run=True)
                truth = candidate.evaluate(*rest[::-1]).accuracy
                shares = (seeming, result.candidate_accuracy, truth, result.live_accuracy)
                row(corpus, what, *(f"{share:.1%}" for share in shares), "yes" if result.promoted else "no")


def _alarms(model: nbsql.Model, own: list[str], other: list[str], samples: int) -> str:
    chance, foreign = random.Random(0), _BATCH // 5 if other else 0
    batches = (chance.sample(own, _BATCH - foreign) + chance.sample(other, foreign) for _ in range(samples))
    return f"{sum(model.drift(batch).drifted for batch in batches)} of {samples}"


def drift(bench: Bench) -> None:
    """Samples of a test set, as they are and with a fifth of their texts from another corpus's."""
    header("Model", "False alarms", *(f"Caught, with {name}" for name in _CORPORA))
    tests = {name: Corpus(name).parts()["test"][1] for name in _CORPORA}
    for corpus in filter(bench.wants, map(Corpus, _CORPORA)):
        with nbsql.connect(":memory:") as db:
            model, own = db.model("m"), tests[corpus.name]
            model.train(*corpus.parts()["train"][::-1])
            mixed = ["" if other is own else _alarms(model, own, other, 10) for other in tests.values()]
            row(corpus, _alarms(model, own, [], 100), *mixed)
