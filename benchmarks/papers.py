"""Published results, reproduced through nbsql: McCallum & Nigam (1998), and Wang & Manning (2012)."""

import random
import re
import statistics
from collections.abc import Iterator

from support.corpora import corpus

import nbsql
from benchmarks import chart
from benchmarks.harness import Bench, header, row

_SIZES = (10, 30, 100, 300, 1000, 2000, 5000, 10_000, 20_000, 0)
_EVENT_MODELS = ("multinomial", "bernoulli")
_SPLITS = 5

type Labelled = list[tuple[str, str]]
type Curves = dict[str, dict[int, float]]


def _body(message: str) -> str:
    return re.split(r"\r?\n\r?\n", message, maxsplit=1)[-1]


def _newsgroup_text(message: str) -> str:
    """With no header, uuencoded line, digit or one-letter word."""
    return " ".join(re.findall("[A-Za-z]{2,}", re.sub(r"(?m)^M[ -`]{60}\r?$", "", _body(message))))


def _page_text(page: str) -> str:
    return " ".join(re.findall("[A-Za-z]{2,}", re.sub("<[^>]*>", " ", _body(page))))


def _random_splits(documents: Labelled, held_out: float) -> Iterator[tuple[Labelled, Labelled]]:
    for seed in range(_SPLITS):
        shuffled, cut = random.Random(seed).sample(documents, len(documents)), int(len(documents) * held_out)
        yield shuffled[cut:], shuffled[:cut]


def _accuracy(model: nbsql.Model, test: Labelled) -> float:
    """As the papers measure it. `evaluate` would first forget the cross-posted articles that are in both parts."""
    answers = model.classify([text for text, _ in test])
    return statistics.mean(answer == label for answer, (_, label) in zip(answers, test, strict=True))


def _curves(db: nbsql.Database, documents: Labelled, held_out: float, **settings: object) -> Curves:
    """Mean accuracy for each event model, by the size of the vocabulary. The whole one is under its mean size."""
    runs: dict[tuple[str, int], list[tuple[int, float]]] = {}
    model = db.model("paper")
    for train, test in _random_splits(documents, held_out):
        model.train(train, min_df=2, **settings)
        for event_model in _EVENT_MODELS:
            for size in _SIZES:
                kept = model.configure(event_model=event_model, max_terms=size).vocabulary_size
                runs.setdefault((event_model, size), []).append((kept, _accuracy(model, test)))
        model.drop()
    curves: Curves = {event_model: {} for event_model in _EVENT_MODELS}
    for (event_model, _), each in runs.items():
        sizes, accuracies = zip(*each, strict=True)
        curves[event_model][round(statistics.mean(sizes))] = statistics.mean(accuracies)
    return curves


def _ten_folds(db: nbsql.Database, documents: Labelled, ngrams: int) -> float:
    shuffled, model, accuracies = random.Random(0).sample(documents, len(documents)), db.model("folds"), []
    for fold in range(10):
        model.train([d for i, d in enumerate(shuffled) if i % 10 != fold], weighting="binary", ngrams=ngrams)
        accuracies.append(_accuracy(model, shuffled[fold::10]))
        model.drop()
    return statistics.mean(accuracies)


def run(bench: Bench) -> None:
    def documents(name: str, clean=str) -> Labelled:
        _, labels, texts = corpus(name, "all")
        return list(zip(map(clean, texts), labels, strict=True))

    def result(name: str, published: float, ours: float) -> None:
        row(name, f"{published}%", f"{ours:.1%}", f"{ours * 100 - published:+.1f}")

    header("Result", "Published", "nbsql", "Difference")
    with nbsql.connect(":memory:") as db:
        news = _curves(db, documents("20ng_19997", _newsgroup_text), 0.2, stop_words="english")
        result("Newsgroups, multinomial, best vocabulary", 85, max(news["multinomial"].values()))
        result("Newsgroups, Bernoulli, best vocabulary", 74, max(news["bernoulli"].values()))
        pages = _curves(db, documents("webkb", _page_text), 0.3)
        result("WebKB, Bernoulli, 100 terms", 87, pages["bernoulli"][100])
        result("WebKB, multinomial, 5,000 terms", 86, pages["multinomial"][5000])
        result("RT-s, binary counts", 77.9, _ten_folds(db, documents("rt_polarity"), 1))
        result("RT-s, with bigrams", 79.0, _ten_folds(db, documents("rt_polarity"), 2))
    if bench.images:
        chart.vocabulary({"Newsgroups": news, "WebKB": pages}, bench.images / "vocabulary.svg")
