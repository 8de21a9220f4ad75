"""Rows as businesses have them: mistakes that differ in cost."""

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
