"""Rows as businesses have them: mistakes that differ in cost, and columns beside the text."""

from support.corpora import corpus_file

import nbsql
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, header, row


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
