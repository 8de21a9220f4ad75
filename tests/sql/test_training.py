import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reference import VARIANTS, made_up_documents, train
from support.sizes import FULL

import nbsql

DOCUMENT = st.tuples(
    st.sampled_from("xyz"),
    st.lists(st.sampled_from(["aa", "bb", "cc", "dd", "é", "雨"]), max_size=5).map(" ".join),
    st.sampled_from([1, 1, 0.1, 2.7]),
)
ID = st.integers(0, 6)
STEP = st.dictionaries(ID, DOCUMENT, min_size=1, max_size=4) | st.lists(ID, min_size=1, max_size=3)


def stored_counts(place, model):
    return sorted(
        place.sql(
            "SELECT term, label, c.documents, c.occurrences, coalesce(c.extra_documents, 0), "
            "coalesce(c.extra_occurrences, 0), selected FROM nbsql._counts AS c JOIN nbsql._models USING (model_id) "
            f"JOIN nbsql._labels USING (model_id, label_id) WHERE model = '{model}'"
        )
    )


@settings(max_examples=15 if FULL else 4)
@given(steps=st.lists(STEP, max_size=6), chosen=st.sampled_from([{}, {}, *VARIANTS, {"min_df": 2}, {"max_terms": 2}]))
def test_any_history_equals_one_training_on_what_remains(place, steps, chosen):
    place.clear()
    model, fresh, remaining = place.db.model("m"), place.db.model("fresh"), {}

    def write(target, documents):
        labels, texts, weights = ([row[i] for row in documents.values()] for i in range(3))
        target.train(texts, labels, weights=weights, ids=list(documents), **chosen)

    write(model, {})
    for step in steps:
        if isinstance(step, dict):
            write(model, step)
            remaining |= step
        else:
            model.forget(step)
            remaining = {id: document for id, document in remaining.items() if id not in step}
    write(fresh, remaining)

    assert place.state("m") == place.state("fresh")
    assert stored_counts(place, "m") == stored_counts(place, "fresh")
    assert not any(model.check().column("mismatches"))
    if remaining:
        ours, theirs = (each.predict("aa bb é", top=3) for each in (model, fresh))
        assert ours.column("label") == theirs.column("label")
        assert ours.column("log_score") == pytest.approx(theirs.column("log_score"), abs=1e-12)


@pytest.mark.core
@pytest.mark.parametrize("chosen", [{}, {"event_model": "bernoulli"}, {"weighting": "log", "min_df": 2}])
def test_large_batches_add_replace_and_forget(place, model, chosen):
    first, second = (made_up_documents(600, labels, seed, weighted=True) for labels, seed in ((40, 1), (35, 2)))
    train(model, first, **chosen)
    report = train(model, second[:300], first_id=450)
    model.forget(range(200))
    train(place.db.model("fresh"), first[200:450] + second[:300], first_id=200, **chosen)

    assert report.added == 150
    assert report.replaced + report.unchanged == 150
    assert place.state("m") == place.state("fresh")
    assert not any(model.check().column("mismatches"))


def test_nothing_of_a_forgotten_document_stays_in_any_table(place, model):
    model.train(["shared", "shared secretword"], ["x", "secretlabel"], ids=["1", "secretid"], weights=[1, 0.3])
    model.forget("secretid")

    tables = place.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = 'nbsql'")
    assert len(tables) > 10
    assert "secret" not in str([place.sql(f"SELECT * FROM nbsql.{name}") for (name,) in tables])


def test_the_report_counts_every_row(model):
    model.train(["aa", "bb", "cc"], ["x", "y", "y"], ids=[1, 2, 3])
    report = model.train(["aa", "b2", "cc", "dd", "ee", "dd"], ["x", "y", None, "x", " ", "x"], ids=[1, 2, 3, 4, 5, 4])
    counts = (report.added, report.replaced, report.unchanged, report.removed, report.skipped, report.documents)
    assert counts == (1, 1, 2, 1, 1, 3)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(5, "x", "aa"), (None, "x", "bb")], "row 2 has no id"),
        ([(5, "x", "aa"), (6, "x", "aa"), (5, "y", "aa")], 'row 3 repeats the id "5" of row 1'),
        ([(5, "x" * 501, "aa")], "row 1 has a label of more than 500"),
        ([(n, f"some text {n}", "x") for n in range(5, 305)], "swapped"),
        ([(7, "x", "new"), (1, "x", "other")], 'row 2 has the id "1".*name the id column.*leave their ids out'),
    ],
)
def test_a_bad_source_is_refused_whole(place, model, rows, message):
    model.train(["aa"], ["x"], ids=[1])
    before = place.state("m")
    place.table("t", "id INTEGER, label TEXT, text TEXT", rows)

    for source in ({"table": "t"}, {"source": [dict(zip(["ID", "Label", "Text"], row, strict=True)) for row in rows]}):
        with pytest.raises(nbsql.SourceError, match=message):
            model.train(**source)
    assert place.state("m") == before


def test_a_primary_key_counts_as_named(place, model):
    place.table("t", "number INTEGER PRIMARY KEY, label TEXT, text TEXT", [(1, "x", "aa")])
    model.train(["old"], ["y"], ids=["1"])
    assert model.train(table="t").replaced == 1


def test_with_no_ids_a_source_is_known_by_its_content(place, model):
    rows = [("aa", "x"), ("aa", "x"), ("bb", "y")]
    place.table("t", "text TEXT, label TEXT", rows[::-1])
    assert model.train(rows).added == 3
    assert model.train(table="t").unchanged == 3
    assert model.train([("aa", "y"), ("aa", "x"), ("bb", "x")], allow_repeats=True).added == 3


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), 1e12])
def test_a_bad_weight_is_refused(model, weight):
    with pytest.raises(nbsql.SourceError, match=r"row 2.*weight"):
        model.train(["aa", "bb"], ["x", "y"], weights=[1, weight])


def test_a_weight_is_like_repeating_the_document(place, model):
    model.train(["aa bb", "bb", "zz"], ["x", "y", "z"], weights=[3, 1, 0])
    place.db.model("repeated").train(["aa bb"] * 3 + ["bb"], ["x"] * 3 + ["y"])
    for view in ("theta_multinomial", "theta_bernoulli"):
        assert place.state("m")[view] == place.state("repeated")[view]


def test_labels_of_mixed_types_come_back_as_text(model):
    model.train(["aa"], [1])
    model.train(["bb"], ["2"])
    assert model.classify(["aa", "bb"]) == [1, 2]
    model.train(["cc"], ["007"])
    assert model.classify(["aa", "cc"]) == ["1", "007"]


@pytest.mark.core
def test_a_replacement_that_changes_no_count_is_still_stored(place, model):
    model.train(["aa bb", "cc"], ["x", "y"], ids=[1, 2])
    before = model.predict("aa")
    assert model.train(["bb, aa"], ["x"], ids=[1]).replaced == 1
    assert model.train(["bb, aa"], ["x"], ids=[1]).unchanged == 1
    assert model.predict("aa") == before
