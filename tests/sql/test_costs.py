"""Costs choose the answer and leave the probabilities alone, in every scorer."""

import json
import random

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import precision_score, recall_score, roc_auc_score
from sklearn.naive_bayes import MultinomialNB
from support.command_line import run
from support.corpora import corpus

import nbsql
from nbsql.sklearn import NaiveBayesClassifier

TEXTS = ["win cash now", "win a prize now", "see you at lunch", "call me now", "lunch now"]
LABELS = ["spam", "spam", "ham", "ham", "ham"]
COSTS = {"ham": {"spam": 20}}


def documents(seed, labels, size):
    chance = random.Random(seed)
    chosen = [labels[n % len(labels)] for n in range(size)]
    words = [[f"w{labels.index(label) + chance.randrange(9)}" for _ in range(chance.randint(1, 6))] for label in chosen]
    return [" ".join(each) for each in words], chosen


def reference(texts, labels, new):
    vectorizer = CountVectorizer(token_pattern=r"\w+").fit(texts)
    return MultinomialNB().fit(vectorizer.transform(texts), labels).predict_proba(vectorizer.transform(new))


def matrix(costs, labels):
    return np.array([[costs.get(truth, {}).get(answer, truth != answer) for answer in labels] for truth in labels])


@pytest.mark.core
def test_the_answer_is_the_cheapest_label(place, model):
    model.train(TEXTS, LABELS, costs=COSTS)
    place.table("inbox", "id integer, label text, text text", [(1, "ham", "win"), (2, "spam", "win cash win prize")])
    ham, spam = reference(TEXTS, LABELS, ["win", "win cash win prize"]).T
    assert 0.5 < spam[0] < 20 / 21 < spam[1]

    answers = [(row.label, row.probability) for row in model.predict(table="inbox")]
    assert answers == [("ham", pytest.approx(ham[0])), ("spam", pytest.approx(spam[1]))]
    assert model.classify("win") == "ham"
    assert sorted(row[:2] for row in place.sql(model.sql(table="inbox"))) == [(1, "ham"), (2, "spam")]
    result = model.evaluate(["win", "win win cash prize", "win a"], ["spam", "ham", "spam"])
    assert (result.cost, result.roc_auc) == (22, 0)


@pytest.mark.parametrize("seed", range(3))
def test_every_scorer_ranks_by_expected_cost(place, model, seed):
    chance, labels = random.Random(seed), list("abcde")
    costs = {t: {a: round(chance.uniform(0, 9), 3) for a in chance.sample(labels, 3) if a != t} for t in labels[1:]}
    (texts, trained), (new, _) = documents(seed, labels, 60), documents(seed + 9, labels, 25)
    model.train(texts, trained, costs=costs)
    place.table("inbox", "id integer, text text", list(enumerate(new)))
    probabilities = reference(texts, trained, new)
    order = np.argsort(probabilities @ matrix(costs, labels))
    assert (order[:, 0] != probabilities.argmax(1)).any()

    for top in (1, 3):
        wanted = [
            (labels[place], pytest.approx(probabilities[n, place], abs=1e-9))
            for n, row in enumerate(order)
            for place in row[:top]
        ]
        named = f"top {':=' if place.engine == 'duckdb' else '=>'} {top}"
        for rows in (model.predict(table="inbox", top=top), model.scorer().predict(new, top=top)):
            assert [(row.label, row.probability) for row in rows] == wanted
        for source in (
            f"inbox, nbsql.predict('m', text, {named})",
            f"nbsql.predict_query('m', 'SELECT * FROM inbox', {named})",
            f"({model.sql(table='inbox', top=top)}) AS printed",
        ):
            assert place.sql(f"SELECT label, probability FROM {source} ORDER BY CAST(id AS integer), rank") == wanted
    answers = [labels[place] for place in order[:, 0]]
    assert [model.scorer().classify(text) for text in new] == answers
    assert model.explain(new[0]).label == answers[0]


def test_the_cost_of_an_evaluation_is_that_of_a_refit_without_each_document(model):
    labels, costs = list("abc"), {"a": {"b": 5, "c": 0.5}, "c": {"a": 3}}
    texts, trained = documents(1, labels, 30)
    texts = [f"{text} only{n}" for n, text in enumerate(texts)]
    model.train(texts, trained, costs=costs)
    left_out = np.vstack(
        [reference(texts[:n] + texts[n + 1 :], trained[:n] + trained[n + 1 :], [text]) for n, text in enumerate(texts)]
    )
    answers, actual = (left_out @ matrix(costs, labels)).argmin(1), [labels.index(label) for label in trained]

    for result in (model.evaluate(), model.evaluate(texts, trained)):
        assert result.cost == matrix(costs, labels)[actual, answers].sum()
        assert result.log_loss == pytest.approx(-np.log(left_out[range(30), actual]).mean())
        assert result.roc_auc is None


@pytest.mark.parametrize("costs", [None, {"a": {"b": 2}}])
def test_the_new_metrics_agree_with_scikit_learn(model, costs):
    (texts, labels), (new, actual) = documents(1, ["a", "b"], 80), documents(2, ["a", "b"], 300)
    new = [f"{text} unknown" for text in new]
    model.train(texts, labels, costs=costs)
    probabilities = reference(texts, labels, new)
    answers = (probabilities @ matrix(costs or {}, "ab")).argmin(1)
    result = model.evaluate(new, actual)

    assert result.roc_auc == pytest.approx(roc_auc_score(actual, probabilities[:, 1].round(12)), abs=5e-4)
    assert result.log_loss == pytest.approx(-np.log(probabilities[range(300), [n % 2 for n in range(300)]]).mean())
    assert {row.label for row in result.thresholds} == {"a", "b"}
    for row in result.thresholds:
        place, truth = "ab".index(row.label), np.array(actual) == row.label
        given = (answers == place) & (probabilities[:, place] >= row.min_probability - 1e-12)
        expected = given.sum(), precision_score(truth, given), recall_score(truth, given)
        assert (row.documents, row.precision, row.recall) == pytest.approx(expected)


def test_costs_keep_the_calibration_and_travel_with_the_model(db, model, tmp_path):
    texts, labels = documents(3, ["a", "b"], 40)
    model.train(texts, labels)
    fit, before = model.calibrate(), model.classify(texts)
    info = model.configure(costs={"a": {"a": 0, "b": 50}, "b": {"a": 1}})
    assert info.temperature == fit.temperature
    assert model.configure(costs='{"b": {"a": 1.0}, "a": {"b": 50}}').version == info.version
    model.tune()
    answers = model.classify(texts)
    assert answers.count("b") < before.count("b")

    model.export(tmp_path / "m.parquet")
    db.model("imported").import_(tmp_path / "m.parquet")
    assert db.model("imported").classify(texts) == model.copy("copied").classify(texts) == answers
    assert model.configure(costs={}).costs == "none"
    assert model.classify(texts) != answers


def test_a_cost_of_a_forgotten_label_is_ignored(place, model):
    model.train(["x", "y", "z"], ["a", "b", "c"], ids=[1, 2, 3], costs={"c": {"a": 99}, "a": {"c": 0}})
    model.forget(3)
    assert model.scorer().classify("x") == place.sql("SELECT nbsql.classify('m', 'x')")[0][0] == "a"


@pytest.mark.parametrize(
    ("costs", "words"),
    [
        ({"hm": {"spam": 2}}, "unknown labels: hm; the labels are: ham, spam"),
        ({"ham": {"junk": 2}}, "unknown labels: junk"),
        ({"ham": 20}, "costs must be none, or like"),
        ({"ham": {"spam": float("nan")}}, "costs must be none, or like"),
        ({"ham": {"spam": -1}}, "from 0 to"),
        ({"ham": {"ham": 3}}, "a right answer costs 0"),
        ('{"ham": {"spam": 2, "spam": 3}}', "twice"),
    ],
)
def test_bad_costs_are_refused_and_change_nothing(db, model, costs, words):
    with pytest.raises(nbsql.SettingError, match=words):
        model.train(TEXTS, LABELS, costs=costs)
    assert not db.models()
    model.train(TEXTS, LABELS, costs=COSTS)
    with pytest.raises(nbsql.SettingError, match=words):
        model.configure(costs=costs)
    assert json.loads(model.info().costs) == COSTS


@pytest.mark.engines("duckdb")
def test_the_command_line_the_report_and_the_estimator(place, model, tmp_path):
    model.train(TEXTS, LABELS)
    run("configure", "m", "--costs", json.dumps(COSTS), "--db", place.url)
    assert run("classify", "m", "win", "--db", place.url).out == "ham\n"
    assert float(run("evaluate", "m", "--db", place.url).rows[0]["cost"]) == 2
    assert run("evaluate", "m", "--part", "thresholds", "--db", place.url).rows[0]["precision"] == "0.6"
    assert "<dt>Cost</dt>" in model.report(tmp_path / "report.html").read_text("utf-8")
    estimator = NaiveBayesClassifier(costs={10: {2: 20}}).fit(TEXTS, [2, 2, 10, 10, 10])
    assert list(estimator.predict(["win", "win cash win prize"])) == [10, 2]


@pytest.mark.engines("duckdb")
def test_costs_lower_the_cost_on_held_out_sms(model):
    _, labels, texts = corpus("sms_spam", "all")
    model.train(*([each for n, each in enumerate(column) if n % 5] for column in (texts, labels)))
    plain = model.evaluate(texts[::5], labels[::5]).confusion
    model.configure(costs=COSTS)
    before = sum(row.documents * (20 if row.label == "ham" else 1) for row in plain if row.label != row.predicted)
    assert model.evaluate(texts[::5], labels[::5]).cost < before
