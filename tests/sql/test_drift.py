"""drift: its figures against scipy, and when it raises an alarm."""

import math
from collections import Counter
from statistics import mean

import pytest
from scipy import stats
from support.command_line import run
from support.jobs import postgres_only, tickets
from support.topics import topics

import nbsql

TRAIN = topics(300, seed=1)
ALIKE = [text for *_, text in topics(200, seed=2)]
FOREIGN = [f"parcel {text}" for *_, text in topics(50, seed=3, word="x")]


def test_the_figures(model):
    model.train([*TRAIN, (1, *TRAIN[0][1:])])
    batch = ALIKE + FOREIGN
    result = model.drift([*batch, *FOREIGN, TRAIN[5][2]])
    assert (result.drifted, result.documents, result.new_terms[0]) == (True, 250, "parcel")
    assert {"terms", "fit"} <= set(result.changed)

    having = Counter(word for *_, text in TRAIN for word in set(text.split()))

    def unknown(texts, own):
        return mean(mean(having[word] <= own for word in set(text.split())) for text in texts)

    held_out = [row for row in model.held_out() if row.id != 1]
    assert result.unknown_share == pytest.approx(unknown(batch, 0))
    assert result.usual_unknown_share == pytest.approx(unknown([text for *_, text in TRAIN], 1))
    assert result.confidence == pytest.approx(mean(model.predict(batch).column("probability")))
    assert result.usual_confidence == pytest.approx(mean(row.probability for row in held_out))

    now, usual = Counter(model.classify(batch)), Counter(row.predicted for row in held_out)
    table = [[counts[label] for label in "abc"] for counts in (now, usual)]
    p_value = stats.chi2_contingency(table, lambda_="log-likelihood").pvalue
    assert result.labels_z == pytest.approx(stats.norm.isf(p_value), abs=0.06)
    gaps = {label: now[label] / 250 - usual[label] / 300 for label in "abc"}
    shares = [(now[label] + usual[label]) / 550 for label in "abc"]
    by_chance = sum(stats.halfnorm.mean(scale=math.sqrt(p * (1 - p) * (1 / 250 + 1 / 300))) for p in shares)
    assert result.labels_shift == pytest.approx((sum(map(abs, gaps.values())) - by_chance) / 2)
    assert result.growing_label == max(gaps, key=gaps.get)


@pytest.mark.parametrize("settings", [{}, {"ngrams": 2, "char_ngrams": "3", "min_df": 2}, {"tune": True}], ids=str)
def test_only_a_large_change_beyond_chance_is_drift(model, settings):
    model.train(TRAIN, **settings)
    assert model.drift(ALIKE).changed == []
    mixed = model.drift(ALIKE + FOREIGN)
    assert mixed.drifted
    assert all(term.isalnum() for term in mixed.new_terms)
    if not settings:
        assert not model.drift(FOREIGN[:1]).drifted
        assert not model.drift(ALIKE + FOREIGN, min_shift=0.5).drifted
        one_topic = model.drift(ALIKE[::3])
        assert (one_topic.changed, one_topic.growing_label) == (["labels"], "c")


def test_own_terms_features_and_the_smallest_inputs(db, model):
    model.train([[f"error {id % 3}", f"id {id}"] for id in range(30)], [id % 3 for id in range(30)], terms=True)
    assert model.drift([["error 7", "error 1"]], terms=True).new_terms == ["error 7"]
    with pytest.warns(nbsql.NbsqlWarning, match="nothing was tested"):
        assert model.drift(query="SELECT 'a' AS text WHERE false").drifted is False
    with pytest.raises(nbsql.SettingError, match="min_shift from 0 to 1"):
        model.drift(["a"], min_shift=2)
    with pytest.raises(nbsql.SettingError, match="give one source"):
        model.drift()
    lone = db.model("lone")
    lone.train([{"label": "a", "plan": "free"}], features=["plan"])
    result = lone.drift([{"plan": "gold"}])
    assert (result.drifted, len(result.new_terms)) == (False, 1)


def test_the_command_line(place, model):
    model.train(TRAIN)
    options = ("drift", "m", "-", "--input-format", "lines", "--db", place.url)
    assert run(*options, "--format", "json", stdin="\n".join(ALIKE)).json["drifted"] is False
    alarm = run(*options, stdin="\n".join(FOREIGN))
    assert (alarm.status, "parcel" in alarm.out, "have drifted" in alarm.err) == (3, True, True)
    assert "Note: The source has no text that is new" in run(*options, stdin=TRAIN[0][2]).err


@postgres_only
def test_in_sql(place, model):
    model.train(TRAIN)
    tickets(place, rows=topics(50, seed=3, word="x"))
    twice = "SELECT drifted, documents FROM (VALUES ('m'), ('m')) AS names (name), nbsql.drift(name, 'TABLE t')"
    assert place.sql(twice) == [(True, 50)] * 2
