"""Several labels for a document, against scikit-learn's one-vs-rest Naive Bayes."""

import hashlib
import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import f1_score, precision_recall_fscore_support
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import MultiLabelBinarizer
from support.command_line import run

from nbsql import SettingError, SourceError

NAMES = ["a", "b", "c", "d é"]


def made_up(count, seed):
    chance = random.Random(seed)
    labels = [sorted(chance.sample(NAMES, chance.choice([1, 1, 2, 3]))) for _ in range(count)]
    own = [[f"{label[0]}{chance.randrange(6)}" for label in each * 2] for each in labels]
    noise = [[f"{chance.choice('abcdww')}{chance.randrange(9)}" for _ in range(3)] for _ in labels]
    return [" ".join(a + b) for a, b in zip(own, noise, strict=True)], labels


TEXTS, LABELS = made_up(60, 0)
NEW_TEXTS, NEW_LABELS = made_up(25, 1)
NEW_TEXTS[0] = "unknown"


def expected(texts, labels, new_texts, alpha=1.0):
    vectorizer = CountVectorizer()
    peer = OneVsRestClassifier(MultinomialNB(alpha=alpha)).fit(vectorizer.fit_transform(texts), as_matrix(labels))
    return peer.predict_proba(vectorizer.transform(new_texts))


def as_matrix(labels):
    return MultiLabelBinarizer(classes=NAMES).fit_transform(labels)


def given(probabilities, threshold=0.5):
    """For each document, its labels from the likeliest, with their probabilities."""
    ranked = [sorted(zip(NAMES, row, strict=True), key=lambda pair: -round(pair[1], 12)) for row in probabilities]
    return [[pair for rank, pair in enumerate(row) if rank == 0 or pair[1] >= threshold] for row in ranked]


def approximately(documents):
    return [(id, label, pytest.approx(p, abs=1e-9)) for id, pairs in enumerate(documents, 1) for label, p in pairs]


def triples(rows):
    return [(int(row.id), row.label, row.probability) for row in rows]


@pytest.fixture
def tagger(model):
    model.train(TEXTS, LABELS, ids=range(len(TEXTS)), multi_label=True)
    return model


def create_inbox(place):
    rows = ", ".join(f"({id}, '{text}')" for id, text in enumerate(NEW_TEXTS, 1))
    place.sql(f"CREATE TABLE inbox AS SELECT * FROM (VALUES {rows}) AS given (id, text)")


@pytest.mark.core
def test_arrays_in_a_table_give_scikit_learns_labels_and_metrics(place, model):
    def values(texts, labels):
        rows = ", ".join(f"(ARRAY{each[::-1]}, '{text}')" for text, each in zip(texts, labels, strict=True))
        return f"SELECT * FROM (VALUES {rows}) AS given (label, text)"

    model.train(query=values(TEXTS, LABELS), multi_label=True)
    answers = given(expected(TEXTS, LABELS, NEW_TEXTS))
    assert triples(model.predict(NEW_TEXTS)) == approximately(answers)

    result = model.evaluate(query=values(NEW_TEXTS, NEW_LABELS))
    truth, predicted = as_matrix(NEW_LABELS), as_matrix([[label for label, _ in pairs] for pairs in answers])
    assert result.documents == len(NEW_TEXTS)
    assert result.micro_f1 == pytest.approx(f1_score(truth, predicted, average="micro"))
    assert result.macro_f1 == pytest.approx(f1_score(truth, predicted, average="macro"))
    is_right = [pairs[0][0] in labels for pairs, labels in zip(answers, NEW_LABELS, strict=True)]
    assert result.precision_at_1 == pytest.approx(np.mean(is_right))
    by_label = [result.labels.column(name) for name in ("precision", "recall", "f1", "documents")]
    assert np.allclose(by_label, precision_recall_fscore_support(truth, predicted, average=None))


def test_every_scorer_gives_the_same_labels(place, tagger):
    tagger.forget(range(50, 60))
    tagger.configure(alpha=0.3)
    probabilities = expected(TEXTS[:50], LABELS[:50], NEW_TEXTS, alpha=0.3)
    answers, scorer = given(probabilities), tagger.scorer()
    assert max(map(len, answers)) > 1
    create_inbox(place)

    assert triples(scorer.predict(NEW_TEXTS)) == approximately(answers)
    assert triples(tagger.predict(table="inbox")) == approximately(answers)
    assert triples(tagger.predict(NEW_TEXTS, min_probability=0.1)) == approximately(given(probabilities, 0.1))
    assert triples(tagger.predict(NEW_TEXTS, top=4)) == approximately(given(probabilities, 0))
    assert tagger.classify(NEW_TEXTS) == scorer.classify(NEW_TEXTS) == [pairs[0][0] for pairs in answers]
    for rows in (
        "nbsql.predict_query('m', 'SELECT id, text FROM inbox')",
        f"({tagger.sql(table='inbox')}) AS printed",
        "inbox, nbsql.tags('m', text)",
    ):
        found = place.sql(f"SELECT id::integer, label, probability FROM {rows} ORDER BY 1, 3 DESC, 2")
        assert found == approximately(answers)
    for one in (tagger, scorer):
        assert one.predict(NEW_TEXTS[1]).column("label") == [label for label, _ in answers[1]]
        assert one.classify(NEW_TEXTS[1]) == answers[1][0][0]
    best, second = tagger.predict(NEW_TEXTS[1], top=2).column("log_score")
    assert tagger.explain(NEW_TEXTS[1]).log_odds == pytest.approx(best - second)


def test_the_views_count_labels_and_a_document_is_stored_once(place, tagger):
    assert (tagger.info().labels, tagger.info().documents) == (4, 60)
    assert tagger.priors().column("documents") == as_matrix(LABELS).sum(0).tolist()
    assert place.sql("SELECT sum(count) FROM nbsql.occurrences") == [(len(" ".join(TEXTS).split()),)]
    assert [row.term[0] for row in tagger.terms(1)] == ["a", "b", "c", "d"]
    assert not any(tagger.check().column("mismatches"))
    assert tagger.sync(TEXTS, [each[::-1] for each in LABELS], ids=range(60)).unchanged == 60


def test_held_out_documents_are_scored_by_the_other_folds(tagger):
    folds = np.array([int(hashlib.md5(text.encode()).hexdigest()[:15], 16) % 10 for text in TEXTS])
    probabilities = np.zeros((len(TEXTS), len(NAMES)))
    for fold in set(folds):
        texts, labels = ([each for each, own in zip(c, folds, strict=True) if own != fold] for c in (TEXTS, LABELS))
        probabilities[folds == fold] = expected(texts, labels, np.array(TEXTS)[folds == fold])
    answers, rows = given(probabilities), sorted(tagger.held_out(), key=lambda row: row.id)
    assert [(row.id + 1, row.predicted, row.probability) for row in rows] == approximately(answers)
    assert all(row.label == LABELS[row.id] for row in rows)
    predicted = as_matrix([[label for label, _ in pairs] for pairs in answers])
    assert tagger.evaluate().micro_f1 == pytest.approx(f1_score(as_matrix(LABELS), predicted, average="micro"))
    assert tagger.evaluate(TEXTS, LABELS).trained == 60
    assert {row.id for row in tagger.audit()} == {n for n, pairs in enumerate(answers) if pairs[0][0] not in LABELS[n]}


def test_a_table_of_predictions_follows_each_documents_number_of_labels(place, tagger):
    create_inbox(place)
    assert tagger.predict(table="inbox", into="scored").scored == 25
    place.sql("UPDATE inbox SET text = CASE WHEN id < 13 THEN 'a1 a2 a3' ELSE 'a1 a2 a3 b1 b2 b3' END WHERE id > 1")
    report = tagger.predict(table="inbox", into="scored", incremental=True)
    assert (report.scored, report.unchanged) == (24, 1)
    stored = place.sql("SELECT id, label, probability FROM scored ORDER BY id, rank")
    assert stored == triples(tagger.predict(table="inbox"))


def test_tuning_fits_probabilities_and_a_threshold_that_an_export_keeps(place, model, tmp_path):
    model.train(*made_up(300, 2), multi_label=True, tune=True, ngrams=1, char_ngrams=0)
    info = model.info()
    assert info.event_model == "blend"
    assert model.evaluate(NEW_TEXTS, NEW_LABELS).micro_f1 > 0.75

    scores = np.array([[row.log_score for row in model.predict(text, top=4)] for text in NEW_TEXTS[:5]])
    odds = np.exp(scores / info.temperature + info.best_weight * scores[:, :1] + info.bias)
    wanted = [[p for rank, p in enumerate(row) if rank == 0 or p >= info.threshold] for row in odds / (1 + odds)]
    model.export(tmp_path / "m.parquet")
    (moved := place.db.model("moved")).import_(tmp_path / "m.parquet")
    for text, probabilities in zip(NEW_TEXTS, wanted, strict=False):
        assert moved.scorer().predict(text).column("probability") == pytest.approx(probabilities)
        assert [p for (p,) in place.sql(f"SELECT probability FROM nbsql.tags('m', '{text}')")] == pytest.approx(
            probabilities
        )
    assert "Micro F1" in model.report(tmp_path / "report.html").read_text()


def test_mistakes_promotion_and_drift_go_by_the_best_label(db, tagger):
    answers = given(expected(TEXTS, LABELS, NEW_TEXTS))
    wrong = {id for id, pairs in enumerate(answers) if pairs[0][0] not in NEW_LABELS[id]}
    assert wrong
    listed = tagger.mistakes(NEW_TEXTS, NEW_LABELS, ids=range(25))
    assert {row.id: row.label for row in listed} == {id: NEW_LABELS[id] for id in wrong}
    assert {row.id for row in tagger.mistakes()} == {row.id for row in tagger.audit(source=TEXTS, labels=LABELS)}

    db.model("live").train(TEXTS[:8], LABELS[:8], multi_label=True)
    result = tagger.promote("live", NEW_TEXTS, NEW_LABELS)
    assert (result.promoted, result.documents) == (True, 25)
    assert result.candidate_accuracy == pytest.approx(1 - len(wrong) / 25)

    result = tagger.drift(NEW_TEXTS)
    assert not result.drifted
    assert result.confidence == pytest.approx(np.mean([pairs[0][1] for pairs in answers]))


@pytest.mark.engines("postgres")
def test_a_followed_table_of_arrays(place, model):
    place.sql("CREATE TABLE posts (id integer PRIMARY KEY, label text[], text text)")
    place.sql("INSERT INTO posts VALUES (1, '{x}', 'aa'), (2, '{y}', 'bb'), (3, '{}', 'cc')")
    model.follow("posts")
    place.sql("INSERT INTO posts VALUES (4, '{y,x}', 'aa bb')")
    [(reason,)] = place.sql("SELECT reason FROM nbsql.rejected")
    assert "multi_label" in reason

    model.follow("posts", multi_label=True)
    place.sql("UPDATE posts SET label = '{z,x,NULL,x}' WHERE id = 3")
    assert place.sql("SELECT label, documents FROM nbsql.priors ORDER BY 1") == [("x", 3), ("y", 2), ("z", 1)]
    assert not any(model.check().column("mismatches"))


def test_what_does_not_go_with_several_labels_is_refused(db, tagger):
    single = db.model("single")
    with pytest.raises(SourceError, match=r"row 2 has several labels.*multi_label"):
        single.train(["aa", "bb"], [["x"], ["x", "y"]])
    single.train(["aa", "bb"], [["x"], ["y"]])
    with pytest.raises(SourceError, match="multi_label"):
        single.evaluate(["aa cc"], [["x", "y"]])
    for settings in ({"event_model": "bernoulli"}, {"priors": "uniform"}, {"multi_label": False}):
        with pytest.raises(SettingError, match="multi_label"):
            tagger.configure(**settings)


@pytest.mark.engines("duckdb")
def test_the_command_line_reads_cells_and_fasttext(place, tmp_path):
    (tmp_path / "cells.csv").write_text("label,text\nx | y,aa bb\nx,aa\ny,bb\nz,cc\n")
    (tmp_path / "lines.txt").write_text("__label__y __label__x aa bb\n\naa __label__x\n__label__y bb\n__label__z cc\n")
    run("train", "cells", tmp_path / "cells.csv", "--multi-label", "--label-separator", "|", "--db", place.url)
    run("train", "lines", tmp_path / "lines.txt", "--multi-label", "--db", place.url)
    for name in ("cells", "lines"):
        printed = run("predict", name, tmp_path / "cells.csv", "--format", "json", "--db", place.url)
        assert [row["label"] for row in printed.json if row["id"] == 1] == ["x", "y"]
