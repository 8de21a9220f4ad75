"""The scikit-learn classifier, against MultinomialNB and inside scikit-learn's own tools."""

import copy
import gc
import pickle
import random
import subprocess
import sys
import tempfile
import weakref

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from nbsql import SettingError, SourceError
from nbsql.settings import SETTINGS
from nbsql.sklearn import NaiveBayesClassifier


def documents(count, seed):
    """Each label leans to its own words. As text, 10 sorts before 2, and as a number it does not."""
    rng = random.Random(seed)
    labels = [rng.choice([-1, 2, 10]) for _ in range(count)]
    texts = [" ".join(f"w{round(rng.gauss(20 + label, 6))}".replace("-", "") for _ in range(6)) for label in labels]
    return texts, np.array(labels)


TEXTS, LABELS = documents(120, seed=1)
NEW = [*documents(30, seed=2)[0], "", "unknown words", "w19 " * 3000]
WEIGHTS = np.random.default_rng(3).uniform(0.1, 4, len(TEXTS))


def reference(classifier):
    return Pipeline([("terms", CountVectorizer()), ("nb", classifier)])


def assert_same(ours, theirs):
    assert_array_equal(ours.classes_, theirs.classes_, strict=True)
    assert_array_equal(ours.predict(NEW), theirs.predict(NEW), strict=True)
    assert_allclose(ours.predict_proba(NEW), theirs.predict_proba(NEW), atol=1e-8)
    assert_allclose(ours.predict_log_proba(NEW), theirs.predict_log_proba(NEW), rtol=1e-7, atol=1e-8)


@pytest.fixture(scope="module")
def fitted():
    return NaiveBayesClassifier().fit(TEXTS, LABELS)


@pytest.mark.parametrize(
    ("settings", "classifier", "weights"),
    [
        ({}, MultinomialNB(), None),
        ({"alpha": 0.2}, MultinomialNB(alpha=0.2), WEIGHTS),
        ({"priors": "uniform"}, MultinomialNB(fit_prior=False), None),
        ({"priors": {-1: 0.2, 2: 0.5, 10: 0.3}}, MultinomialNB(class_prior=[0.2, 0.5, 0.3]), None),
        ({"event_model": "bernoulli"}, BernoulliNB(), WEIGHTS),
    ],
)
def test_it_equals_scikit_learn_on_the_same_terms_and_weights(settings, classifier, weights):
    ours = NaiveBayesClassifier(**settings).fit(TEXTS, LABELS, sample_weight=weights)
    assert_same(ours, reference(classifier).fit(TEXTS, LABELS, nb__sample_weight=weights))


def test_every_setting_is_a_parameter_with_the_same_default():
    assert NaiveBayesClassifier().get_params() == {
        each.name: each.default for each in SETTINGS if each.name not in ("features", "multi_label")
    } | {"tune": False}


def test_the_parameters_reach_the_model():
    settings = {"smoothing": "corpus", "weighting": "binary", "min_df": 2, "max_terms": 9, "ngrams": 2}
    model = NaiveBayesClassifier(**settings, char_ngrams=(3, 4), stop_words=["w20"]).fit(TEXTS, LABELS).model_
    assert model.info().items() >= (settings | {"char_ngrams": "3-4"}).items()
    assert model.tokenize("w20") == {}


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "Z", "é"],
        pd.Series(["b", "a", "10"]),
        pd.Series(["b", "a", "b"], dtype="category"),
        np.array([10, 2, 9], dtype=np.int8),
        [True, False, True],
        [1.0, 0.0, -3.0],
    ],
    ids=str,
)
def test_classes_have_scikit_learns_order_and_dtype(labels):
    texts = ["aa", "bb", "cc"]
    ours, theirs = NaiveBayesClassifier().fit(texts, labels), reference(MultinomialNB()).fit(texts, labels)
    assert_array_equal(ours.classes_, np.unique(np.asarray(labels)), strict=True)
    # The last text is a tie wherever the priors are equal.
    assert_array_equal(ours.predict([*texts, ""]), theirs.predict([*texts, ""]))
    assert ours.predict(texts).dtype == ours.classes_.dtype


@pytest.mark.parametrize(
    "container",
    [
        tuple,
        iter,
        np.array,
        lambda texts: np.array(texts, dtype=object).reshape(-1, 1),
        lambda texts: pd.Series(texts, index=range(len(texts), 0, -1)),
        lambda texts: pd.DataFrame({"id": texts}),
        pl.Series,
        lambda texts: pl.DataFrame({"body": texts}),
        pa.array,
    ],
)
def test_texts_may_come_in_any_container(fitted, container):
    texts = [*NEW[:3], None]
    assert_allclose(fitted.predict_proba(container(texts)), fitted.predict_proba([*NEW[:3], ""]))


def test_no_texts_give_no_rows(fitted):
    assert fitted.predict([]).shape == (0,)
    assert fitted.predict_proba([]).shape == fitted.predict_log_proba([]).shape == (0, 3)


def test_partial_fit_takes_new_labels_and_words_and_adds_a_repeated_batch():
    ours, texts = NaiveBayesClassifier(), np.array(TEXTS)
    batches = [LABELS == 10, LABELS != 10, LABELS != 10]
    for batch in batches:
        ours.partial_fit(texts[batch], LABELS[batch], sample_weight=WEIGHTS[batch])
    ours.partial_fit([], [])
    rows = np.concatenate([np.flatnonzero(batch) for batch in batches])
    assert_same(ours, reference(MultinomialNB()).fit(texts[rows], LABELS[rows], nb__sample_weight=WEIGHTS[rows]))
    assert ours.n_samples_seen_ == ours.model_.info().documents == len(rows)


def test_a_class_with_no_document_has_probability_zero_until_it_gets_one():
    ours = NaiveBayesClassifier(priors={"a": 0.5, "b": 0.125, "c": 0.375})
    ours.partial_fit(["bb", "cc"], ["b", "c"], classes=["a", "b", "c"])
    assert_allclose(ours.predict_proba([""]), [[0, 0.25, 0.75]])
    assert ours.predict_log_proba([""])[0, 0] == -np.inf
    assert_allclose(ours.partial_fit(["aa"], ["a"]).predict_proba([""]), [[0.5, 0.125, 0.375]])


def test_a_weight_of_zero_is_a_row_left_out(fitted):
    ours = NaiveBayesClassifier().fit([*TEXTS, "w20 unknown"], [*LABELS, 99], sample_weight=[1] * len(TEXTS) + [0])
    assert_allclose(ours.predict_proba(NEW), np.c_[fitted.predict_proba(NEW), np.zeros(len(NEW))], atol=1e-12)


def test_fit_starts_afresh(fitted):
    assert_same(NaiveBayesClassifier().fit(["unknown"], ["x"]).fit(TEXTS, LABELS), fitted)


def test_a_refused_call_changes_nothing(fitted):
    ours = copy.deepcopy(fitted)
    for texts, labels, weights, message in [
        ("one text", [1], None, "not one str"),
        ([["aa", "bb"]], [1], None, r"shape \(1, 2\)"),
        (CountVectorizer().fit_transform(["aa"]), [1], None, "leave out the vectoriser"),
        (["aa", 5], [1, 2], None, "row 2 is of type int"),
        (["aa", "bb"], [1], None, "inconsistent numbers"),
        (["aa", "bb"], [1, None], None, "row 2 has a missing or blank label"),
        (["aa"], [" "], None, "row 1 has a missing or blank label"),
        (["aa"], [0.5], None, "continuous"),
        (["aa"], [7], [-1], "row 1 has a weight"),
    ]:
        for verb in (ours.fit, ours.partial_fit):
            with pytest.raises(ValueError, match=message):
                verb(texts, labels, sample_weight=weights)
    with pytest.raises(SourceError, match="nothing to fit"):
        ours.fit(["aa"], [1], sample_weight=[0])
    with pytest.raises(ValueError, match="Mix of label input types"):
        ours.partial_fit(["aa"], ["x"])
    with pytest.raises(SettingError, match="alpha"):
        ours.set_params(alpha=0).fit(TEXTS, LABELS)
    assert_same(ours, fitted)


def test_clones_and_copies_share_nothing(fitted):
    before = fitted.predict_proba(NEW)
    for unfitted in (clone(fitted), pickle.loads(pickle.dumps(clone(fitted)))):
        with pytest.raises(NotFittedError):
            unfitted.predict(NEW)
    assert clone(fitted).fit(["w20"], [5]).predict(["w19"]) == [5]
    for duplicate in (copy.copy(fitted), copy.deepcopy(fitted)):
        assert_same(duplicate, fitted)
        assert duplicate.partial_fit(["w20"], [5]).model_.info().documents == len(TEXTS) + 1
    assert_allclose(fitted.predict_proba(NEW), before)


def test_a_pickle_works_in_another_process_and_keeps_its_calibration():
    ours = NaiveBayesClassifier(alpha=0.5, ngrams=2).fit(TEXTS, LABELS, sample_weight=WEIGHTS)
    ours.model_.calibrate()
    program = (
        "import pickle, sys; estimator, texts = pickle.load(sys.stdin.buffer); "
        "pickle.dump(estimator.predict_log_proba(texts), sys.stdout.buffer)"
    )
    ran = subprocess.run([sys.executable, "-c", program], input=pickle.dumps((ours, NEW)), capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    assert_allclose(np.exp(pickle.loads(ran.stdout)), ours.predict_proba(NEW), atol=1e-12)


def test_nothing_is_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("NBSQL_DB", str(tmp_path / "theirs.duckdb"))
    ours = copy.deepcopy(NaiveBayesClassifier().fit(TEXTS, LABELS))
    database = weakref.ref(ours.model_._engine._file)
    del ours
    gc.collect()
    assert database() is None
    assert list(tmp_path.iterdir()) == []


def test_cross_validation_of_a_pipeline_equals_scikit_learns():
    frame = pd.DataFrame({"other": 1, "body": TEXTS})
    ours = Pipeline([("body", FunctionTransformer(lambda rows: rows[["body"]])), ("nb", NaiveBayesClassifier())])
    options = {"cv": 2, "scoring": "neg_log_loss", "error_score": "raise"}
    theirs = cross_val_score(reference(MultinomialNB()), TEXTS, LABELS, **options)
    assert_allclose(cross_val_score(ours, frame, LABELS, **options), theirs)


def test_a_grid_search_in_two_processes_equals_scikit_learns():
    alphas, options = [0.01, 3.0], {"cv": 2, "scoring": "neg_log_loss", "error_score": "raise"}
    with joblib.parallel_config("loky", idle_worker_timeout=2):
        ours = GridSearchCV(NaiveBayesClassifier(), {"alpha": alphas}, n_jobs=2, **options).fit(TEXTS, LABELS)
    theirs = GridSearchCV(reference(MultinomialNB()), {"nb__alpha": alphas}, **options).fit(TEXTS, LABELS)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_same(ours, theirs)
