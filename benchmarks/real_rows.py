"""Rows as businesses have them: mistakes that differ in cost, columns beside the text, and several labels."""

from functools import partial

import numpy as np
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import MultiLabelBinarizer
from support.corpora import corpus_file

import nbsql
from benchmarks import peers
from benchmarks.bulk import warmed_up
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, Clock, duration, header, row


def costs(bench: Bench) -> None:
    """Every fifth message is held out. Calling ham spam costs 20."""
    (labels, texts), (test_labels, test_texts) = Corpus("sms_spam").parts().values()
    header("Model", "Costs", "Ham called spam", "Spam called ham", "Total cost")
    for tune in (False, True):
        model = nbsql.connect(":memory:").model("m")
        model.train(texts, labels, tune=tune)
        for stated in ({}, {"ham": {"spam": 20}}):
            model.configure(costs=stated)
            confusion = model.evaluate(test_texts, test_labels).confusion
            wrong = [
                sum(r.documents for r in confusion if r.label == label != r.predicted) for label in ("ham", "spam")
            ]
            row("tuned" if tune else "default", "stated" if stated else "none", *wrong, 20 * wrong[0] + wrong[1])


def features(bench: Bench) -> None:
    train, test = (corpus_file("clothing_reviews", part) for part in ("train", "test"))
    header("Features", "Default", "Tuned")
    for columns in ([], ["title"], ["title", "division", "department", "age"]):
        accuracies = []
        for tune in (False, True):
            model = nbsql.connect(":memory:").model("m")
            model.train(train, features=columns, tune=tune)
            accuracies.append(f"{model.evaluate(test).accuracy:.1%}")
        row(", ".join(columns) or "none", *accuracies)


def _tagged(corpus: Corpus) -> list[tuple[list[str], list[list[str]]]]:
    return [(texts, [each.split("|") for each in labels]) for labels, texts in corpus.parts().values()]


def _tagger(corpus: Corpus, clock: Clock) -> float:
    (train, test), model = _tagged(corpus), warmed_up(":memory:").model("m")
    with clock("train"):
        model.train(*train, multi_label=True)
    with clock("score"):
        model.predict(test[0])
    return model.evaluate(*test).micro_f1


def _one_vs_rest(corpus: Corpus, clock: Clock) -> float:
    ((texts, labels), test), vectorizer, binarizer = _tagged(corpus), peers.vectorizer(), MultiLabelBinarizer()
    with clock("train"):
        peer = OneVsRestClassifier(MultinomialNB()).fit(
            vectorizer.fit_transform(texts), binarizer.fit_transform(labels)
        )
    with clock("score"):
        probabilities = peer.predict_proba(vectorizer.transform(test[0]))
    given = (probabilities >= 0.5) | (np.arange(len(binarizer.classes_)) == probabilities.argmax(1, keepdims=True))
    return f1_score(binarizer.transform(test[1]), given, average="micro")


def several_labels(bench: Bench) -> None:
    """On DuckDB in memory, beside scikit-learn's one-vs-rest Naive Bayes."""
    header("Corpus", "Micro F1", "Peer", "Tuned", "Train", "Peer", "Score", "Peer")
    for corpus in filter(bench.wants, map(Corpus, ("reuters_r90", "goemotions"))):
        ours, theirs = bench.race({each.__name__: partial(each, corpus) for each in (_tagger, _one_vs_rest)}).values()
        (train, test), model = _tagged(corpus), nbsql.connect(":memory:").model("m")
        model.train(*train, multi_label=True, tune=True)
        shares = (f"{share:.1%}" for share in (ours.answer, theirs.answer, model.evaluate(*test).micro_f1))
        row(corpus, *shares, *(duration(each.seconds[job]) for job in ("train", "score") for each in (ours, theirs)))
