"""promote: its figures against scikit-learn and scipy, what must not fool it, and the swap."""

import random

import psycopg
import pytest
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from support.command_line import run
from support.jobs import postgres_only, tickets
from support.topics import topics

import nbsql

TRAIN, TEST = topics(150, seed=1), topics(90, seed=2)


def trained(db, name, rows, **settings):
    model = db.model(name)
    model.train(rows, **settings)
    return model


def rightness(train, test):
    _, labels, texts = zip(*train, strict=True)
    answers = make_pipeline(CountVectorizer(), MultinomialNB()).fit(texts, labels).predict([row[2] for row in test])
    return [int(answer == row[1]) for answer, row in zip(answers, test, strict=True)]


def test_the_comparison_is_a_paired_test_and_the_swap_can_be_undone(place, db):
    trained(db, "live", TRAIN[:20])
    candidate, before = trained(db, "m", TRAIN), place.state("live")
    new, old = rightness(TRAIN, TEST), rightness(TRAIN[:20], TEST)
    gains = [a - b for a, b in zip(new, old, strict=True)]
    # Copies must not make the difference look surer.
    result = candidate.promote("live", TEST + [(1000 + id, *rest) for id, *rest in TEST[:30]])
    assert result == {
        "promoted": True,
        "documents": 90,
        "trained": 0,
        "candidate_accuracy": pytest.approx(sum(new) / 90),
        "live_accuracy": pytest.approx(sum(old) / 90),
        "difference": pytest.approx(sum(gains) / 90),
        "margin": pytest.approx(1.96 * stats.sem(gains)),
        "lost_labels": [],
        "kept_as": "live_previous",
    }
    assert place.state("live") == place.state("m")
    again = candidate.promote("live", TEST)
    assert (again.promoted, again.kept_as) == (True, None)
    db.model("live_previous").copy("live", replace=True)
    assert place.state("live") == before


@pytest.mark.parametrize("first_id", [TEST[0][0], 5000], ids=["the documents", "copies"])
def test_training_on_the_comparison_does_not_help(db, first_id):
    live, leaked = trained(db, "live", TRAIN), [(first_id + n, *row[1:]) for n, row in enumerate(TEST[:30])]
    candidate, version = trained(db, "m", leaked), live.info().version
    assert sum(rightness(leaked, leaked)) > sum(rightness(TRAIN, leaked))
    honest = sum(rightness([other for other in leaked if other != row], [row])[0] for row in leaked)
    result = candidate.promote("live", TEST[:30])
    assert (result.promoted, result.trained, result.kept_as) == (False, 30, None)
    assert result.candidate_accuracy == pytest.approx(honest / 30)
    assert live.info().version == version
    assert db.models().column("model") == ["live", "m"]


def test_with_no_source_wrong_and_lost_labels_are_caught(db):
    trained(db, "live", TRAIN[:120])
    labels = [row[1] for row in TRAIN]
    random.Random(0).shuffle(labels)
    spoiled = {
        "shuffled": [(id, label, text) for (id, _, text), label in zip(TRAIN, labels, strict=True)],
        "swapped": [(id, {"a": "b", "b": "a"}.get(label, label), text) for id, label, text in TRAIN],
        "lost": [row for row in TRAIN if row[1] != "c"],
    }
    results = {name: trained(db, name, rows).promote("live") for name, rows in spoiled.items()}
    assert not any(result.promoted for result in results.values())
    assert (sorted(results["swapped"].lost_labels), results["lost"].lost_labels[0]) == (["a", "b"], "c")
    assert db.model("lost").promote("live", tolerance=0.5, dry_run=True).promoted
    assert db.model("live").info().labels == 3

    result, held_out = trained(db, "m", TRAIN).promote("live", dry_run=True), db.model("live").evaluate()
    assert result.candidate_accuracy == pytest.approx(db.model("m").evaluate().accuracy)
    assert result.live_accuracy * 150 == pytest.approx(
        held_out.accuracy * 120 + sum(rightness(TRAIN[:120], TRAIN[120:]))
    )


def test_stated_costs_are_what_is_compared(db):
    trained(db, "live", TRAIN)
    candidate = trained(db, "m", TRAIN, costs={"a": {"b": 50, "c": 50}})
    result = candidate.promote("live", TEST, previous="old")
    db.model("old").configure(costs={"a": {"b": 50, "c": 50}})
    wrong = [row[1] for row, right in zip(TEST, rightness(TRAIN, TEST), strict=True) if not right]
    saved = sum(50 if label == "a" else 1 for label in wrong) - candidate.evaluate(TEST).cost
    assert result.candidate_accuracy < result.live_accuracy
    assert (result.promoted, result.difference) == (True, pytest.approx(saved / 90))


def test_what_is_refused(db):
    candidate = trained(db, "m", TRAIN[:20])
    assert candidate.promote("live").live_accuracy is None
    for names in ({"live": "m"}, {"live": "live", "previous": "m"}):
        with pytest.raises(nbsql.SettingError, match="three different names"):
            candidate.promote(**names)
    for tolerance in (-1, float("nan"), "1%"):
        with pytest.raises(nbsql.SettingError, match="tolerance must be"):
            candidate.promote("live", tolerance=tolerance)
    with pytest.raises(nbsql.SourceError, match="neither model"):
        candidate.promote("live", ["a text"], ["unheard of"])
    with pytest.raises(nbsql.SourceError, match="no labelled document"):
        candidate.promote("live", query="SELECT 'a' AS label, 'b' AS text WHERE false")
    with pytest.raises(nbsql.ModelError, match='no model "absent"'):
        db.model("absent").promote("live")
    with pytest.raises(nbsql.SettingError, match="give a source"):
        trained(db, "pairs", TRAIN[:21], ngrams=2).promote("live")
    with pytest.raises(nbsql.ModelError, match="different features"):
        trained(db, "columns", [{"label": "a", "size": 1}, {"label": "b", "size": 9}], features=["size"]).promote(
            "live"
        )


def test_the_command_line(place, db):
    trained(db, "good", TRAIN)
    trained(db, "poor", TRAIN[:6])
    place.table("checked", "id integer, label text, text text", TEST)
    options = ("--table", "checked", "--db", place.url, "--format", "json")
    assert run("promote", "poor", "live", *options).json["promoted"]
    assert run("promote", "good", "live", *options).json["kept_as"] == "live_previous"
    refused = run("promote", "poor", "live", *options)
    assert (refused.status, '"promoted": false' in refused.out, "is worse" in refused.err) == (3, True, True)


@postgres_only
def test_in_sql_it_is_part_of_the_callers_transaction(place, db):
    tickets(place, rows=TEST)
    trained(db, "live", TRAIN[:6])
    trained(db, "m", TRAIN)
    with psycopg.connect(place.url) as connection:
        for query in ("'TABLE t'", "NULL", "'TABLE t'"):
            assert connection.execute(f"SELECT promoted FROM nbsql.promote('m', 'live', {query})").fetchone() == (True,)
        assert db.model("live").info().documents == 6
        connection.rollback()
    assert db.models().column("model") == ["live", "m"]
    db.model("followed").follow("t")
    with pytest.raises(nbsql.ModelError, match="unfollow it first"):
        db.model("m").promote("followed")
