import hashlib
import math
import pickle
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from support.reference import made_up_documents, train

import nbsql
from nbsql.sklearn import NaiveBayesClassifier
from nbsql.sql.model import blend
from nbsql.sql.tuning import blend_fit

RICH = {"event_model": "blend", "ngrams": 2, "char_ngrams": "4"}
TEXTS = ["w1 w2 t0x0 t1x1 t1x1 unheard", "t2x2", "", "w3 " * 40]


def terms_of(text, rich):
    words = text.split()
    pieces = [f"#{f'_{word}_'[i : i + 4]}" for word in words for i in range(len(word) - 1)]
    return Counter(words + ([*map(" ".join, pairwise(words)), *pieces] if rich else []))


def dense(documents, texts, rich=True):
    """From the formulas of docs/model.md: the labels, their log priors, and what each coefficient is multiplied by."""
    labels = sorted({label for label, _, _ in documents})
    terms = sorted({term for _, text, _ in documents for term in terms_of(text, rich)})

    def values(text):
        found = terms_of(text, rich)
        return np.log1p([found[term] for term in terms])

    member = np.array([[weight * (label == each) for label, _, weight in documents] for each in labels])
    v = np.array([values(text) for _, text, _ in documents])
    n = member @ (v / np.maximum(np.linalg.norm(v, axis=1, keepdims=True), 1e-300))
    df, N_c, T_c, K = (member @ (v > 0)).sum(0), member.sum(1, keepdims=True), n.sum(1, keepdims=True), len(labels)
    r = n / T_c
    p = r / r.sum(0)
    focus = 1 + (p * np.log(np.maximum(p, 1e-300))).sum(0) / math.log(K)
    rarity, trust = 1 + np.log((1 + N_c.sum()) / (1 + df)), df / (df + 2)
    forms = [np.log1p(x) * focus for x in (n / 0.01, n / 0.3, 10 * K * p)]
    forms += [np.sqrt(r) * x for x in (focus, trust, rarity)] + [n / N_c * rarity, n / n.sum(0)]
    kind = np.array([2 if term[0] == "#" else int(" " in term) for term in terms])
    parts = [form * (kind == each) for each in range(3) for form in forms]
    parts += [np.log1p(x) + 0 * n for x in (T_c, K * T_c / T_c.sum())]
    scaled = np.array([values(text) / (values(text) @ values(text) + 10) ** 0.75 for text in texts])
    return labels, np.log(N_c / N_c.sum())[:, 0], np.einsum("dk,jck->dcj", scaled, np.array(parts))


def scores(model, texts):
    rows = model.predict(texts, top=99)
    return np.array([score for *_, score in sorted((row.id, row.label, row.log_score) for row in rows)])


def expected_scores(documents, texts, coefficients):
    _, log_priors, features = dense(documents, texts)
    return (log_priors + features @ coefficients).ravel()


def by_folds(documents, rich=True):
    """Each document's number, own label, log priors and features, by the model that lacks its fold."""
    folds = [int(hashlib.md5(text.encode()).hexdigest()[:15], 16) % 10 for _, text, _ in documents]
    for fold in set(folds):
        held = [number for number, each in enumerate(folds) if each == fold]
        rest = [document for document, each in zip(documents, folds, strict=True) if each != fold]
        labels, log_priors, features = dense(rest, [documents[number][1] for number in held], rich)
        for number, rows in zip(held, features, strict=True):
            yield number, labels.index(documents[number][0]), log_priors, rows


def in_order(count):
    """Documents whose label shows only in the order of two words."""
    chance, pairs = random.Random(0), {"dull": "dog bites", "news": "bites dog"}
    labels = chance.choices([*pairs], k=count)
    return [(label, f"w{chance.randrange(9)} {pairs[label]} n{number}", 1) for number, label in enumerate(labels)]


@pytest.mark.core
def test_scores_follow_the_formulas_through_learning_and_forgetting(model):
    documents = made_up_documents(40, weighted=True)
    train(model, documents[:30], **RICH)
    train(model, documents[30:], first_id=30)
    assert scores(model, TEXTS) == pytest.approx(expected_scores(documents, TEXTS, blend.DEFAULT), abs=1e-9)

    model.forget(range(5, 12))
    expected = expected_scores(documents[:5] + documents[12:], TEXTS, blend.DEFAULT)
    assert scores(model, TEXTS) == pytest.approx(expected, abs=1e-9)
    assert scores(model.scorer(), TEXTS) == pytest.approx(expected, abs=1e-9)
    second, best = sorted(expected[:3])[1:]
    assert model.predict(TEXTS[0], top=1)[0].log_score == pytest.approx(best, abs=1e-9)
    assert sum(model.explain(TEXTS[0]).column("contribution")) == pytest.approx(best - second, abs=1e-9)


@pytest.mark.parametrize("max_terms", [0, 10**6])
def test_held_out_documents_are_scored_by_the_other_folds(model, max_terms):
    documents = made_up_documents(60, weighted=True)
    train(model, documents, **RICH, max_terms=max_terms)
    found = {row.id: row.label_probability for row in model.held_out()}

    for number, own, log_priors, features in by_folds(documents):
        score = log_priors + features @ blend.DEFAULT
        assert found[number] == pytest.approx(math.exp(score[own] - logsumexp(score)), abs=1e-9)
    assert model.evaluate().method == "10-fold"


def test_tuning_finds_the_least_penalised_loss_and_the_coefficients_last(db, model, tmp_path):
    documents = list({text: (label, text, 1) for label, text, _ in made_up_documents(200)}.values())
    labels, texts, _ = zip(*documents, strict=True)
    [row] = model.train(texts, labels, ids=range(len(texts)), event_model="blend", tune=True).leaderboard
    fitted = np.array(model.info().coefficients)

    _, own, log_priors, features = map(np.array, zip(*by_folds(documents), strict=True))

    def loss(beta):
        score = log_priors + features @ beta
        penalty = np.dot(blend_fit.RIDGE, (beta - blend.DEFAULT) ** 2) / 2
        return (logsumexp(score, 1) - score[range(len(own)), own]).sum() + penalty

    least = minimize(loss, fitted).fun
    assert loss(fitted) < least + 0.1 < loss(np.array(blend.DEFAULT))
    assert model.info().temperature == 1
    assert row.accuracy == pytest.approx(model.evaluate().accuracy)

    model.forget([0, 1])
    model.export(tmp_path / "model.parquet")
    db.model("imported").import_(tmp_path / "model.parquet")
    for each in (model, db.model("imported"), model.copy("copied")):
        assert scores(each, TEXTS) == pytest.approx(expected_scores(documents[2:], TEXTS, fitted), abs=1e-9)
    assert model.configure(event_model="multinomial").coefficients is None


def test_one_known_word_is_weak_evidence(model):
    documents = [
        (label, " ".join(f"{label}{(n + i) % 30}" for i in range(20)), 1) for label in "abcd" for n in range(9)
    ]
    train(model, documents, event_model="blend")

    assert model.predict(documents[0][1]).probability > 0.99
    assert model.predict("a0 and other words").probability < 0.7
    assert model.predict("other words").probability == pytest.approx(0.25)


@pytest.mark.parametrize("setting", [{"weighting": "count"}, {"alpha": 0.1}, {"smoothing": "corpus"}])
def test_a_setting_that_the_blend_would_ignore_is_refused_or_ends_it(model, setting):
    with pytest.raises(nbsql.SettingError, match=f"set .*{next(iter(setting))}="):
        model.train(["a"], ["x"], event_model="blend", **setting)
    model.train(["a", "b"], ["x", "y"], **setting)
    assert model.configure(event_model="blend").weighting == "log"
    assert model.configure(**setting).event_model == "multinomial"


def test_the_estimator_tunes_what_was_left_at_its_default():
    labels, texts, _ = zip(*in_order(60), strict=True)
    fitted = NaiveBayesClassifier(tune=True, char_ngrams=3).fit(texts, labels).partial_fit(["a cat"], ["dull"])
    info = fitted.model_.info()

    assert (info.event_model, info.ngrams, info.char_ngrams, info.documents) == ("blend", 2, "3", 61)
    assert fitted.score(texts, labels) == 1
    assert pickle.loads(pickle.dumps(fitted)).predict_proba(texts) == pytest.approx(fitted.predict_proba(texts))


def test_texts_that_all_share_a_fold_cannot_fit_a_blend(model):
    with pytest.raises(nbsql.ModelError, match="too few documents"):
        model.train(["w0", "w12"], ["x", "y"], event_model="blend", tune=True)


@pytest.mark.engines("postgres")
def test_a_followed_blend_learns_each_commit(place, model):
    place.sql("CREATE TABLE t (id integer PRIMARY KEY, label text, text text)")
    place.sql("INSERT INTO t VALUES (1, 'x', 'w1 w2'), (2, 'y', 'w2 w3')")
    model.follow("t", **RICH)
    place.sql("INSERT INTO t VALUES (3, 'y', 'w1 t2x2')")

    expected = expected_scores([("x", "w1 w2", 1), ("y", "w2 w3", 1), ("y", "w1 t2x2", 1)], TEXTS, blend.DEFAULT)
    assert scores(model, TEXTS) == pytest.approx(expected, abs=1e-9)
