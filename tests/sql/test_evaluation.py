import hashlib
import random

import numpy as np
import pytest
from sklearn import metrics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import mutual_info_classif
from support.reference import VARIANTS, Reference, made_up_documents, train, words
from support.sizes import FULL

import nbsql


def documents_with_hard_cases(weighted, others=14):
    """A label's last document, one whose label has terms only through it, and terms that occur once."""
    extra = [("alone", "w1 only only", 1), ("thin", "w2 w3 rare", 1), ("thin", "", 1)]
    return made_up_documents(others, weighted=weighted) + extra


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "chosen",
    [*VARIANTS, {"priors": {"alone": 0.1, "thin": 0.3, "label0": 0.2, "label1": 0.15, "label2": 0.25}}],
    ids=str,
)
def test_leave_one_out_equals_a_refit(model, chosen, weighted):
    documents = documents_with_hard_cases(weighted)
    train(model, documents, **chosen)

    rows = model.held_out()
    assert len(rows) == len(documents)
    for row in rows:
        label, text, _ = documents[row.id]
        expected = Reference([other for other in documents if other[:2] != (label, text)], **chosen).probabilities(text)
        assert row.probability == pytest.approx(max(expected.values()), abs=1e-9)
        assert expected[row.predicted] == pytest.approx(row.probability, abs=1e-9)
        assert row.label_probability == pytest.approx(expected.get(label, 0), abs=1e-9)


FAR_APART = [("x", "aa", 1e9), ("x", "aa bb", 1e-9), ("y", "bb", 1), ("y", "cc", 1)]
TENTHS = [("x", "aa", 1), ("x", "bb", 0.1), ("y", "cc", 0.1)]
SHARED_BY_TWO = [("x", "w5 w1 w2 w11 w3 w9", 1), ("x", "w7 w4 w2 w2 w3 w2", 1), ("y", "w9", 1), ("y", "", 1)]
FAMILIES = [{}, {"event_model": "bernoulli"}, {"event_model": "complement"}, {"smoothing": "corpus"}]


@pytest.mark.parametrize(
    ("documents", "chosen"),
    [
        *((documents_with_hard_cases(weighted=False, others=14 if FULL else 3), chosen) for chosen in FAMILIES[:3]),
        *((FAR_APART, chosen) for chosen in FAMILIES),
        (TENTHS, {"event_model": "bernoulli", "priors": "uniform", "alpha": 1e-30}),
        (SHARED_BY_TWO, {"event_model": "complement", "weighting": "log", "priors": "uniform", "alpha": 1e-30}),
    ],
)
def test_leave_one_out_equals_really_forgetting(model, documents, chosen):
    train(model, documents, **chosen)

    for row in model.held_out():
        model.forget(id for id, other in enumerate(documents) if other[:2] == documents[row.id][:2])
        really = model.predict(documents[row.id][1])
        train(model, documents)
        assert (row.predicted, row.probability) == (really.label, pytest.approx(really.probability, abs=1e-9))
    assert model.evaluate().method == "leave-one-out"


def test_weights_that_are_far_apart_can_be_tuned(model):
    train(model, FAR_APART)
    model.tune()
    assert 0 < model.info().temperature < np.inf
    assert 0.5 <= model.predict("cc").probability <= 1


@pytest.mark.parametrize(
    "chosen", [{"min_df": 2, "weighting": "log"}, {"max_terms": 6, "event_model": "bernoulli"}], ids=str
)
def test_a_selected_vocabulary_is_chosen_again_for_each_fold(db, model, chosen):
    documents = made_up_documents(40, weighted=True)
    train(model, documents, **chosen)
    folds = [int(hashlib.md5(text.encode()).hexdigest()[:15], 16) % 10 for _, text, _ in documents]
    rows = {row.id: row for row in model.held_out()}

    for fold in sorted(set(folds))[:: 1 if FULL else 4]:
        refit = db.model(f"without {fold}")
        train(refit, [d for d, f in zip(documents, folds, strict=True) if f != fold], **chosen)
        ids = [id for id, f in enumerate(folds) if f == fold]
        for really in refit.predict([documents[id][1] for id in ids], ids=ids):
            assert rows[really.id].predicted == really.label
            assert rows[really.id].probability == pytest.approx(really.probability, abs=1e-9)
    assert model.evaluate().method == "10-fold"


@pytest.mark.parametrize("event_model", ["bernoulli", "multinomial"])
def test_max_terms_keeps_the_terms_with_the_most_information(place, model, event_model):
    labels, texts, _ = zip(*made_up_documents(200), strict=True)
    model.train(texts, labels, event_model=event_model, max_terms=7)

    if event_model == "multinomial":
        labels, texts = zip(
            *((label, word) for label, text in zip(labels, texts, strict=True) for word in words(text)), strict=True
        )
    vectorizer = CountVectorizer(analyzer=words, binary=True)
    information = mutual_info_classif(vectorizer.fit_transform(texts), labels, discrete_features=True)
    expected = vectorizer.get_feature_names_out()[np.argsort(-information)[:7]]
    assert {term for (term,) in place.sql("SELECT term FROM nbsql.vocabulary")} == set(expected)
    assert model.configure(max_terms=0).vocabulary_size == len(information)


@pytest.mark.core
def test_the_metrics_are_scikit_learns(model):
    documents = made_up_documents(60, labels=4)
    train(model, documents)
    actual, texts, _ = map(np.array, zip(*made_up_documents(150, labels=4, seed=5), strict=True))
    reference = Reference(documents)
    probabilities = np.array([list(reference.probabilities(text).values()) for text in texts])
    predicted, sureness = np.array(reference.labels)[probabilities.argmax(1)], probabilities.max(1)
    right, bins = predicted == actual, np.minimum(sureness * 15 + 1e-9, 14).astype(int)

    result = model.evaluate([*(f"{text}." for text in texts), "unlabelled"], [*actual, None])
    assert (result.method, result.documents) == ("source", 150)
    assert result.accuracy == pytest.approx(right.mean())
    assert result.macro_f1 == pytest.approx(metrics.f1_score(actual, predicted, average="macro"))
    assert result.log_loss == pytest.approx(metrics.log_loss(actual, probabilities))
    assert result.calibration_error == pytest.approx(
        sum(abs((right - sureness)[bins == b].sum()) for b in range(15)) / 150
    )
    expected = metrics.precision_recall_fscore_support(actual, predicted, average=None, zero_division=0)
    for name, values in zip(("precision", "recall", "f1", "documents"), expected, strict=True):
        assert result.labels.column(name) == pytest.approx(values)
    matrix = metrics.confusion_matrix(actual, predicted)
    assert result.confusion.column("documents") == matrix[matrix > 0].tolist()
    for row in result.coverage:
        answered = sureness >= row.min_probability - 1e-12
        assert (row.coverage, row.accuracy) == pytest.approx((answered.mean(), right[answered].mean()))


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize("labels", [3, 150])
def test_a_large_source_is_evaluated_as_a_small_one_is(model, labels):
    train(model, made_up_documents(4 * labels, labels=labels))
    model.calibrate()
    actual, texts, _ = zip(*made_up_documents(200, labels=labels + 1, seed=5), strict=True)
    texts = [f"{text}." for text in texts]

    small = model.evaluate([*texts, ""], [*actual, "unknown"])
    large = model.evaluate([*texts, "", "zz " * 200_000], [*actual, "unknown", None])
    assert large.confusion == small.confusion
    assert (large.log_loss, large.calibration_error) == pytest.approx((small.log_loss, small.calibration_error))


@pytest.mark.engines("duckdb")
def test_leave_one_out_in_parts_equals_really_forgetting(model):
    labels, texts, _ = zip(*made_up_documents(5000, labels=500), strict=True)
    model.train(texts, labels, ids=range(5000))
    outcomes = {row.id: row for row in model.held_out()}
    assert len(outcomes) == 5000
    for id in (0, 4999):
        model.forget(other for other in range(5000) if (texts[other], labels[other]) == (texts[id], labels[id]))
        expected = model.predict(texts[id])
        assert (outcomes[id].predicted, outcomes[id].probability) == pytest.approx(
            (expected.label, expected.probability)
        )
        model.train(texts, labels, ids=range(5000))


@pytest.mark.parametrize("chosen", [{}, {"min_df": 2}], ids=str)
def test_copies_of_a_text_are_held_out_together(model, chosen):
    chance = random.Random(0)
    noise = [(chance.choice("xy"), f"w{chance.randrange(9)} own{n} more{n}", 1) for n in range(400)]
    train(model, noise * 2, **chosen)

    result = model.evaluate()
    assert (result.documents, result.trained) == (800, 800)
    assert 0.35 < result.accuracy < 0.65
    assert len(model.audit(top=800)) == round(800 * (1 - result.accuracy))


@pytest.mark.parametrize("trained_ids", [True, False], ids=["trained with ids", "trained with none"])
@pytest.mark.parametrize("given_ids", [True, False], ids=["given ids", "given none"])
def test_training_documents_in_a_source_are_scored_as_if_forgotten(place, model, trained_ids, given_ids):
    documents = [(label, f"{text} n{id}", 1) for id, (label, text, _) in enumerate(made_up_documents(30))]
    labels, texts, _ = zip(*documents[:20], strict=True)
    model.train(texts, labels, ids=range(20) if trained_ids else None)
    # The source disagrees with the training about one label.
    rows = [(id, "label2" if id == 10 else label, text) for id, (label, text, _) in enumerate(documents)][10:]
    place.table("t", "id INTEGER, label TEXT, text TEXT", rows)
    query = f"SELECT {'id, ' if given_ids else ''}label, text FROM t"

    others = {id: Reference([each for place, each in enumerate(documents[:20]) if place != id]) for id, _, _ in rows}
    loss = -np.mean([np.log(others[id].probabilities(text)[label]) for id, label, text in rows])
    ids, labels, texts = zip(*rows, strict=True)
    for result in (model.evaluate(query=query), model.evaluate(texts, labels, ids=ids if given_ids else None)):
        assert (result.documents, result.trained, result.log_loss) == (20, 10, pytest.approx(loss, abs=1e-9))
    if place.engine == "postgres":
        in_sql = place.sql(f"SELECT documents, trained, log_loss FROM nbsql.evaluate('m', '{query}')")
        assert in_sql == [(20, 10, pytest.approx(loss, abs=1e-9))]


@pytest.mark.core
def test_a_training_document_has_the_same_id_and_text(place, model):
    model.train(["aa", "aa bb", "cc", "cc dd"], [1, 1, 0, 0], ids=[1, 2, 3, 4])

    result = model.evaluate(["aa", "aa bb", "cc cc"], [1.0, "1.0", 0], ids=[1, 9, 3])
    assert (result.trained, result.documents, result.accuracy) == (1, 2 if place.engine == "trino" else 3, 1)


def test_a_source_with_none_of_the_models_labels_is_refused(place, model):
    model.train(["aa", "bb"], ["x", "y"])
    with pytest.raises(nbsql.SourceError, match=r"The source has: X, Y\. The model has: x, y"):
        model.evaluate(["aa aa", "bb bb"], ["X", "Y"])
    if place.engine == "postgres":
        with pytest.raises(Exception, match="no label of the source"):
            place.sql("SELECT * FROM nbsql.evaluate('m', $$SELECT 1, 'X', 'aa'$$)")


def test_audit_and_terms(model):
    texts = [f"{topic} {topic}s common n{n}" for topic in ("cat", "dog") for n in range(10)]
    labels = [1] * 10 + [2] * 10
    labels[3] = 2
    model.train(texts, labels, ids=range(20))

    assert [(row.id, row.label, row.suggested) for row in model.audit()] == [(3, 2, 1)]
    assert [(row.label, row.term) for row in model.terms(2)] == [(1, "cat"), (1, "cats"), (2, "dog"), (2, "dogs")]
