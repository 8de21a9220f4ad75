"""Faults that users have met in other classifiers, as small inputs."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.corpora import corpus

import nbsql

ODD = "o'x\"; --"
ODD_SQL = '"o\'x""; --"'


@pytest.fixture
def aa_bb(model):
    model.train(["aa", "bb"], ["x", "y"])
    return model


@pytest.mark.core
def test_no_evidence_gives_the_priors(aa_bb):
    expected = {"label": "x", "probability": 0.5, "known_terms": 0}
    assert aa_bb.predict(["", None, "zz"]) == [{"id": id} | expected for id in (1, 2, 3)]
    assert [aa_bb.predict(text) for text in ("", None, "zz")] == [expected] * 3


def test_an_unknown_term_is_ignored(aa_bb):
    assert aa_bb.predict("aa zz", top=2) == aa_bb.predict("aa", top=2)


def test_a_long_text_does_not_underflow(aa_bb):
    for source in ("aa " * 1100, ["aa " * 1100], ["aa " * 200_000]):
        assert [(row.label, row.probability) for row in aa_bb.predict(source, top=2)] == [("x", 1.0), ("y", 0.0)]


@pytest.mark.parametrize("labels", [("x", "y"), ("Z", "a"), ("z", "é"), ("\uffee", "\U00010000")])
def test_a_tie_goes_to_the_first_label_in_code_point_order(model, labels):
    model.train(["bb"], [labels[1]])
    model.train(["aa"], [labels[0]])
    assert model.classify("aa bb") == labels[0]
    assert model.classify(["aa bb", "aa bb " * 100_000]) == [labels[0]] * 2


def test_one_label(model):
    model.train(["aa"], ["x"])
    assert model.predict("aa") == {"label": "x", "probability": 1.0, "known_terms": 1}
    explanation = model.explain("aa")
    assert (explanation.label, explanation.runner_up, explanation.log_odds) == ("x", None, 0)
    for source in ((), (["aa", "bb"], ["x", "y"])):
        with pytest.raises(nbsql.ModelError, match="only one label"):
            model.evaluate(*source)


@pytest.mark.parametrize(
    "settings", [{}, {"event_model": "bernoulli"}, {"event_model": "complement"}, {"smoothing": "corpus"}]
)
def test_an_empty_vocabulary_gives_the_priors(model, settings):
    model.train(["", None, "..."], ["x", "y", "y"], **settings)
    expected = {"label": "y", "probability": pytest.approx(2 / 3), "known_terms": 0}
    assert model.predict("aa") == expected
    assert model.predict(["aa " * 200_000]) == [{"id": 1} | expected]
    assert model.explain("aa").log_odds == pytest.approx(math.log(2))
    assert model.evaluate().documents == 3


def test_priors_count_documents(model):
    model.train(["aa " * 500, "bb"], ["x", "y"])
    assert model.priors().column("prior") == [0.5, 0.5]


def test_priors_are_honoured(model):
    model.train(["aa"] * 99 + ["bb"], ["x"] * 99 + ["y"])
    assert model.classify("bb") == "x"
    model.configure(priors="uniform")
    assert model.classify("bb") == "y"


@pytest.mark.core
def test_new_labels_and_words_in_a_later_batch(place, model):
    model.train(["aa", "bb aa"], ["a", "b"], ids=[1, 2])
    model.train(["cc aa"], ["c"], ids=[3])
    place.db.model("once").train(["aa", "bb aa", "cc aa"], ["a", "b", "c"], ids=[1, 2, 3])
    assert place.state("m") == place.state("once")


@pytest.mark.core
def test_forgetting_a_labels_last_document(place, model):
    model.train(["aa both", "bb both"], ["x", "y"], ids=[1, 2])
    model.forget(2)
    place.db.model("never").train(["aa both"], ["x"], ids=[1])
    assert place.state("m") == place.state("never")
    assert sorted(place.sql("SELECT label, term FROM nbsql.weights WHERE model = 'm'")) == [("x", "aa"), ("x", "both")]


def test_forgetting_what_is_not_there(place, model):
    model.train(["aa", "bb"], ["x", "y"], ids=[1, 2])
    model.forget(1)
    before = place.state("m"), model.info()
    report = model.forget(1, "never")
    assert (report.removed, report.not_found) == (0, 2)
    assert (place.state("m"), model.info()) == before


@pytest.mark.core
def test_a_named_id_replaces(place, model):
    for label in "xy":
        report = model.train([{"id": 1, "text": "aa", "label": label}], id="id")
    place.db.model("once").train(["aa"], ["y"], ids=[1])
    assert (report.added, report.replaced) == (0, 1)
    assert place.state("m") == place.state("once")


@pytest.mark.parametrize("alpha", [0, -1, math.nan, math.inf, "1"])
def test_a_bad_alpha_is_refused(aa_bb, alpha):
    with pytest.raises(nbsql.SettingError, match="alpha"):
        aa_bb.configure(alpha=alpha)
    assert aa_bb.info().alpha == 1


def test_nul_separates_terms(model, tmp_path):
    file = tmp_path / "nul.csv"
    file.write_text("label,text\nx,aa\0bb\n")
    model.train(file)
    model.train(["cc\0dd"], ["y"])
    assert model.info().vocabulary_size == 4
    assert model.predict("aa\0dd").known_terms == 2


def test_large_counts_and_documents(place, model):
    large = " ".join(f"w{i % 50_000}" for i in range(1_600_000))
    assert len(large) > 10**7
    model.train(["aa " * 1000, large], ["x", "y"])
    assert place.sql("SELECT count FROM nbsql.occurrences WHERE term = 'aa'") == [(1000,)]
    assert model.predict(large) == {"label": "y", "probability": 1.0, "known_terms": 50_000}


@pytest.mark.parametrize(("labels", "sql_type"), [((1, 2), "INTEGER"), ((True, False), "BOOLEAN")])
def test_labels_come_back_in_their_type(place, labels, sql_type):
    place.table("t", f"id INTEGER, text TEXT, label {sql_type}", [(7, "aa", labels[0]), (8, "bb", labels[1])])
    from_python, from_table = place.db.model("python"), place.db.model("table")
    from_python.train(["aa", "bb"], labels)
    from_table.train(table="t")

    for model in (from_python, from_table):
        model.predict(table="t", into="scored", replace=True)
        for given_back in (
            [model.classify("aa"), model.classify("bb")],
            model.predict(table="t").column("label"),
            [label for (label,) in place.sql("SELECT label FROM scored ORDER BY id")],
        ):
            assert [(label, type(label)) for label in given_back] == [(label, type(label)) for label in labels]
        assert model.predict(table="t").column("id") == [7, 8]


@pytest.mark.engines("duckdb", "postgres")
def test_odd_names_are_plain_text(place):
    place.table(ODD_SQL, f'{ODD_SQL} TEXT, "%s :x $1" TEXT', [(ODD, "aa"), ("%(y)s \\", "bb")])
    model = place.db.model(ODD)
    model.train(table=ODD, label=ODD, text="%s :x $1")

    assert model.classify(["aa", "bb"]) == [ODD, "%(y)s \\"]
    assert model.explain("aa").label == ODD
    assert model.predict(table=ODD, text="%s :x $1", keep=ODD, into=f"{ODD}2").scored == 2
    assert place.sql(f'SELECT count(*) FROM "o\'x""; --2" WHERE label = {ODD_SQL}') == [(2,)]


def test_two_writers_in_opposite_order(place):
    terms = [f"w{i}" for i in range(300)]

    def write(writer):
        with nbsql.connect(place.url) as db:
            for batch in range(5):
                text = " ".join(terms if writer else reversed(terms))
                db.model("m").train([text], ["x"], ids=[f"{writer}-{batch}"])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, (0, 1)))
    assert set(place.sql("SELECT occurrences, documents FROM nbsql.vocabulary")) == {(10, 10)}


@pytest.mark.core
def test_errors_list_what_exists(place, aa_bb):
    with pytest.raises(nbsql.ModelError, match=r'no model "nope"; the models are: m$'):
        place.db.model("nope").predict("aa")
    empty = place.db.model("empty")
    empty.train(["aa"], ["x"], ids=[1])
    empty.forget(1)
    with pytest.raises(nbsql.ModelError, match=r'"empty" is empty.*: m$'):
        empty.predict(["aa"])
    place.table("inbox", "number INTEGER, body TEXT", [])
    with pytest.raises(nbsql.SourceError, match=r"no column 'text'.*'number', 'body'"):
        aa_bb.predict(table="inbox")
    with pytest.raises(nbsql.SourceError, match=r'no table "outbox".*inbox'):
        aa_bb.predict(table="outbox")


def test_a_source_with_no_ids_is_trained_once(model):
    _, labels, texts = corpus("sms_spam", "all")
    model.train(texts[:2787], labels[:2787])
    model.train(texts[2787:], labels[2787:])
    again = model.train(texts[2787:], labels[2787:])
    assert (again.added, again.unchanged, again.documents) == (0, 2787, 5574)
