import random

import pytest
from support.reference import made_up_documents, train

import nbsql

TRIED = ("event_model", "smoothing", "weighting", "alpha", "priors", "ngrams", "char_ngrams")


def distinct_documents(count):
    return list({text: (label, text, 1) for label, text, _ in made_up_documents(count)}.values())


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "log_loss"])
def test_the_leaderboard_is_held_out_and_its_best_is_applied(db, model, metric):
    documents = distinct_documents(80)
    train(model, documents)
    board = model.tune(metric)

    assert board.column(metric) == pytest.approx(sorted(board.column(metric), reverse=metric != "log_loss"))
    assert {name: model.info()[name] for name in TRIED} == {name: board[0][name] for name in TRIED}
    other = db.model("other")
    train(other, documents)
    for row in [row for row in board if row.event_model != "blend"][::9]:
        other.configure(**{name: row[name] for name in TRIED})
        evaluation = other.evaluate()
        assert (row.accuracy, row.macro_f1) == pytest.approx((evaluation.accuracy, evaluation.macro_f1))


def test_duplicates_do_not_flatter(model):
    chance = random.Random(0)
    noise = [(chance.choice("xy"), f"w{chance.randrange(5)} own{n} more{n}", 1) for n in range(100)]
    train(model, noise * 3)

    assert model.evaluate().accuracy < 0.7
    board = model.tune()
    assert board[0].documents == 100
    assert board[0].accuracy < 0.7
    assert model.predict(noise[0][1]).probability < 0.9


@pytest.mark.parametrize("with_ids", [False, True])
def test_with_the_text_it_tries_ngrams_and_keeps_what_was_given(model, with_ids):
    texts = [f"{a} bites {b} n{n}" for n in range(20) for a, b in (("dog", "man"), ("man", "dog"))]
    source = {"source": texts, "labels": ["dull", "news"] * 20, "ids": range(40) if with_ids else None}
    report = model.train(**source, tune=True, event_model="multinomial", priors="fitted")

    assert (report.added, model.info().ngrams, report.leaderboard[0].accuracy) == (40, 2, 1)
    assert {(row.event_model, row.priors) for row in report.leaderboard} == {("multinomial", "fitted")}
    assert model.classify("man bites dog") == "news"
    assert model.train(**source).documents == 40
    assert not any(model.check().column("mismatches"))
    assert set(model.train(["cat"], ["dull"], tune=True).leaderboard.column("ngrams")) == {2}


def test_calibration_keeps_the_ranking_and_lasts_until_configure(model):
    documents = [(label, f"{text} " * 5, 1) for label, text, _ in made_up_documents(400)]
    train(model, documents)
    texts = [text for _, text, _ in documents[:30]] + ["w1 " * 200_000]
    raw, before = model.predict(texts, top=3), model.evaluate()

    fitted = model.calibrate()
    calibrated, after = model.predict(texts, top=3), model.evaluate()
    assert calibrated.column("label") == raw.column("label")
    assert model.predict(texts).column("probability") == pytest.approx(calibrated.column("probability")[::3])
    assert after.accuracy == before.accuracy
    assert after.calibration_error < before.calibration_error / 2

    model.train(["w1"], ["label0"], alpha=1)
    assert model.info().temperature == fitted.temperature
    assert model.configure(alpha=2).temperature is None


@pytest.mark.parametrize("labels", [["x", "x"], ["x", "y"]])
def test_a_tiny_model_can_be_tuned(model, labels):
    model.train(["aa", "bb"], labels, tune=True)
    assert model.classify("aa") == "x"


def test_what_cannot_be_tuned_is_refused(model):
    model.train(["aa", "aa"], ["x", "x"])
    with pytest.raises(nbsql.SettingError, match="metric must be one of"):
        model.tune("auc")
    with pytest.raises(nbsql.ModelError, match="two different documents"):
        model.tune()
