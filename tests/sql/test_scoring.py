"""Every way to score, under every setting, against the dense reference."""

import math

import pytest
from support.places import literal
from support.reference import VARIANTS, Reference, made_up_documents, train

import nbsql

TEXTS = ["w1 w1 t0x1 t1x0 unknown", "", "t2x2 w3 w3 w3 once4", "t33x0 t139x1 w2"]
# Enough text that an engine takes its bulk path.
PADDING = ["w1 " * 200_000]


def assert_as_reference(rows, reference, text):
    expected = reference.probabilities(text)
    assert {row["label"]: row["probability"] for row in rows} == pytest.approx(expected, abs=1e-9)
    scores = {label: reference.score(label, text) for label in expected}
    assert {row["label"]: row["log_score"] for row in rows} == pytest.approx(scores, abs=1e-9)


def assert_every_path(place, model, reference):
    labels = len(reference.labels)
    for text in TEXTS:
        assert_as_reference(model.predict(text, top=labels), reference, text)
    for padding in ([], PADDING):
        ranked, best = model.predict(TEXTS + padding, top=labels), model.predict(TEXTS + padding)
        for id, text in enumerate(TEXTS, start=1):
            own = [row for row in ranked if row.id == id]
            assert_as_reference(own, reference, text)
            assert [row.rank for row in own] == list(range(1, labels + 1))
            assert best[id - 1] == pytest.approx({name: own[0][name] for name in best.columns}, abs=1e-12)
    if place.engine != "trino":
        rows = place.sql(
            f"SELECT label, probability, log_score FROM nbsql.predict('m', {literal(TEXTS[0])}, top := {labels})"
        )
        named = [dict(zip(("label", "probability", "log_score"), row, strict=True)) for row in rows]
        assert_as_reference(named, reference, TEXTS[0])


@pytest.mark.parametrize("chosen", [*VARIANTS, {"min_df": 3, "smoothing": "corpus"}], ids=str)
def test_scores_and_views(place, model, chosen):
    documents = [*made_up_documents(30, weighted=True), ("silent", "", 1)]
    train(model, documents)
    model.configure(**chosen)
    reference = Reference(documents, **chosen)

    assert_every_path(place, model, reference)
    view = place.sql(f"SELECT label, term, theta FROM nbsql.theta_{reference.event_model}")
    expected = {(c, k): reference.theta(c, k) for c in reference.labels for k in reference.vocabulary}
    assert {(c, k): theta for c, k, theta in view} == pytest.approx(expected, abs=1e-12)


STORED_FORMS = [
    {},
    {"event_model": "complement", "weighting": "log"},
    {"event_model": "bernoulli"},
    {"smoothing": "corpus"},
]


@pytest.mark.parametrize("chosen", STORED_FORMS, ids=str)
def test_more_labels_than_fit_side_by_side(place, model, chosen):
    documents = made_up_documents(190, labels=140)
    train(model, documents, **chosen)
    gone = [id for id, (label, _, _) in enumerate(documents) if label in ("label0", "label34")]
    model.forget(gone)
    assert_every_path(place, model, Reference([d for id, d in enumerate(documents) if id not in gone], **chosen))


@pytest.mark.parametrize("labels", [2, 40, 140])
def test_the_top_labels_in_bulk_are_those_of_one_text_even_in_a_tie(place, model, labels):
    train(model, made_up_documents(190, labels=labels), priors="uniform")
    place.table("t", "id INTEGER, text TEXT", list(enumerate(TEXTS + PADDING)))
    place.sql("UPDATE nbsql._models SET temperature = 2, length_exponent = 0.5, gap_exponent = 0.75")
    columns = ("label", "rank", "probability", "log_score")
    for top in (1, 3, 12):
        each = [row for text in TEXTS + PADDING for row in model.predict(text, top=top)]
        expected = [pytest.approx(tuple(row[name] for name in columns), abs=1e-9) for row in each]
        assert [tuple(row[name] for name in columns) for row in model.predict(TEXTS + PADDING, top=top)] == expected
        call = f"nbsql.predict_query('m', 'SELECT id, text FROM t', top := {top})"
        assert place.sql(f"SELECT {', '.join(columns)} FROM {call} ORDER BY id, rank") == expected


@pytest.mark.parametrize(
    "chosen", [*STORED_FORMS, {"min_df": 2, "event_model": "complement"}, {"min_df": 2, "smoothing": "corpus"}], ids=str
)
def test_a_small_write_to_a_large_model_is_seen_at_once(place, model, chosen):
    documents = made_up_documents(300)
    train(model, documents, **chosen)
    added = [("new", "w1 unknown once4", 1), ("rare", "lonely", 1)]
    train(model, added, first_id=300)
    model.forget(4)
    reference = Reference([*documents[:4], *documents[5:], *added], **chosen)

    assert_every_path(place, model, reference)
    assert not any(model.check().column("mismatches"))
    loss = -math.log(reference.probabilities(TEXTS[0])["label1"])
    assert model.evaluate(TEXTS[:1], ["label1"]).log_loss == pytest.approx(loss)


@pytest.mark.core
@pytest.mark.parametrize("chosen", VARIANTS[:5], ids=str)
def test_an_explanation_sums_to_the_log_odds(model, chosen):
    documents = made_up_documents(30)
    train(model, documents, **chosen)
    reference, (best, second) = Reference(documents, **chosen), model.predict(TEXTS[0], top=2)

    explanation = model.explain(TEXTS[0])
    assert (explanation.label, explanation.runner_up) == (best.label, second.label)
    assert explanation.log_odds == pytest.approx(math.log(best.probability / second.probability), abs=1e-9)
    shares = {row.term: row.contribution for row in explanation}
    assert shares["(prior)"] == pytest.approx(math.log(reference.prior(best.label) / reference.prior(second.label)))
    assert ("(absent terms)" in shares) == (reference.event_model == "bernoulli")
    if "weighting" not in chosen:
        ratio = math.log(reference.theta(best.label, "w1") / reference.theta(second.label, "w1"))
        assert shares["w1"] == pytest.approx(
            ratio * {"multinomial": 2, "bernoulli": 1, "complement": -2}[reference.event_model]
        )


def test_every_scorer_reads_the_view_weights(new_place):
    model = new_place.db.model("m")
    model.train(["aa", "bb"], ["x", "y"])
    new_place.table("t", "id INTEGER, label TEXT, text TEXT", [(7, "x", "aa aa")])
    printed = model.sql(table="t")

    def answers():
        in_sql = [
            "nbsql.predict('m', 'aa aa')",
            "nbsql.predict_query('m', 'SELECT id, text FROM t')",
            f"({printed}) AS p",
        ]
        return {
            model.classify("aa aa"),
            model.explain("aa aa").label,
            model.evaluate(table="t").confusion[0].predicted,
            model.predict(table="t")[0].label,
            *(model.predict(["aa aa", *padding], top=top)[0].label for padding in ([], PADDING) for top in (None, 2)),
            *(new_place.sql(f"SELECT label FROM {rows}")[0][0] for rows in in_sql),
        }

    assert answers() == {"x"}
    new_place.sql("CREATE TABLE wrong AS SELECT model, label, term, -weight AS weight, term_weight FROM nbsql.weights")
    new_place.sql("CREATE OR REPLACE VIEW nbsql.weights AS SELECT * FROM wrong")
    new_place.sql("UPDATE nbsql._models SET version = version + 1")
    assert answers() == {"y"}


def test_min_probability_withholds_the_label(model):
    model.train(["aa", "bb"], ["x", "y"])
    for padding in ([], PADDING):
        rows = model.predict(["aa aa aa", "zz", *padding], min_probability=0.8)
        assert [(row.label, round(row.probability, 3)) for row in rows[:2]] == [("x", 0.889), (None, 0.5)]
    assert model.classify("zz", min_probability=0.5) == "x"
    assert model.classify("zz", min_probability=0.51) is None


@pytest.mark.parametrize("option", [{"top": 0}, {"top": 1.5}, {"min_probability": 1.1}, {"min_probability": math.nan}])
def test_bad_options_are_refused(model, option):
    model.train(["aa"], ["x"])
    for source in ("aa", ["aa"]):
        with pytest.raises(nbsql.SettingError, match=next(iter(option))):
            model.predict(source, **option)


@pytest.mark.parametrize(
    "call",
    [
        "nbsql.classify('m', 'aa', min_probability := 80)",
        "* FROM nbsql.predict('m', 'aa', top := 0)",
        "* FROM nbsql.predict_query('m', $$SELECT 1, 'aa'$$, top := -1)",
    ],
)
def test_bad_options_are_refused_in_sql(place, model, call):
    model.train(["aa"], ["x"])
    with pytest.raises(Exception, match=r"(top|min_probability) must be"):
        place.sql(f"SELECT {call}")


def test_every_row_of_a_table_gets_a_prediction(place, model):
    model.train(["aa", "bb"], ["x", "y"])
    place.table("inbox", "id INTEGER, text TEXT", [(1, "aa"), (1, "bb"), (None, "bb"), (2, None)])
    rows = model.predict(table="inbox")
    assert sorted((str(row.id), row.label) for row in rows) == [("1", "x"), ("1", "y"), ("2", "x"), ("None", "y")]
    assert model.predict(query="SELECT * FROM inbox WHERE false") == model.predict([]) == []


def test_a_stream_is_scored_as_it_comes(model):
    model.train(["aa", "bb"], ["x", "y"])
    texts = iter(["aa", "bb", "bb", "aa", "aa"])
    predictions = model.stream(texts, batch_size=2)
    assert [next(predictions).label, next(texts)] == ["x", "bb"]
    assert [(row.id, row.label) for row in predictions] == [(2, "y"), (3, "x"), (4, "x")]


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize(
    "chosen", [{}, {"ngrams": 3, "stop_words": "aa"}, {"ngrams": 0, "char_ngrams": "2-3"}], ids=str
)
def test_the_macros_score_a_constant_and_a_column_as_python_does(place, model, chosen):
    texts = ["Bb_aa, CC!", "cc bb " * 400, "İz 今天下雨 bb", "#", None]
    model.train([*texts, *["bb dd"] * 35], range(40), **chosen)
    place.db.model("other").train(texts, list("vwxyz"))
    place.table("t", "id INTEGER, model TEXT, text TEXT", [(id, "m", text) for id, text in enumerate(texts)])
    expected = [pytest.approx((str(r.label), r.probability, r.known_terms)) for r in model.predict(texts)]
    columns = "label, probability, known_terms"
    assert [place.sql(f"SELECT {columns} FROM nbsql.predict('m', {literal(text)})")[0] for text in texts] == expected
    for name in ("'m'", "model"):
        assert place.sql(f"SELECT {columns} FROM t, nbsql.predict({name}, text) ORDER BY id") == expected


@pytest.mark.parametrize("column", ["body", "text", "label", "term", "position", "count"])
def test_the_sql_functions_read_the_callers_columns_whatever_their_names(place, column):
    place.db.model("one").train(["aa", "bb"], ["x", "y"])
    place.db.model("two").train(["aa", "bb"], ["q", "p"])
    place.table("t", f'id INTEGER, model TEXT, "{column}" TEXT', [(1, "one", "aa"), (2, "one", "bb"), (3, "two", "aa")])

    assert place.sql(f'SELECT nbsql.classify(model, "{column}") FROM t ORDER BY id') == [("x",), ("y",), ("q",)]
    joined = f"""SELECT p.label FROM t, nbsql.predict(model, "{column}", top := id) AS p WHERE rank = 1 ORDER BY id"""
    assert place.sql(joined) == [("x",), ("y",), ("q",)]
    explained = f"""SELECT e.term FROM t, nbsql.explain(model, "{column}") AS e WHERE e.count = 1 ORDER BY id"""
    assert place.sql(explained) == [("aa",), ("bb",), ("aa",)]
    for columns in (f'id, "{column}" AS body', f'"{column}" AS text, id'):
        in_bulk = f"SELECT id, label FROM nbsql.predict_query('one', 'SELECT {columns} FROM t') ORDER BY id"
        assert place.sql(in_bulk) == [("1", "x"), ("2", "y"), ("3", "x")]


def test_a_query_of_texts_alone_is_scored_in_sql(place, model):
    model.train(["aa", "bb"], ["x", "y"])
    assert place.sql("SELECT id, label FROM nbsql.predict_query('m', 'SELECT ''bb'' AS body')") == [(None, "y")]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"event_model": "gaussian"}, "event_model must be one of"),
        ({"event_model": "bernoulli", "weighting": "log"}, "bernoulli sees only presence"),
        ({"event_model": "complement", "smoothing": "corpus"}, "smoothing=corpus is for the multinomial"),
        ({"priors": "equal"}, "priors must be fitted, uniform"),
        ({"priors": {"x": 0.5, "y": 0.9}}, "sum to 1"),
        ({"priors": {"x": 1.0, "y": 0}}, "above 0"),
        ({"priors": {"x": 1.0}}, "lacks: y"),
        ({"priors": {"x": 0.5, "y": 0.25, "z": 0.25}}, "unknown labels: z"),
        ({"stop_words": "Spanish"}, "no list Spanish"),
        ({"stop_words": "lists/stop.txt"}, "the words themselves"),
        ({"min_df": 0}, "min_df"),
        ({"ngrams": 0}, "ngrams=0"),
        ({"alhpa": 2}, "no setting 'alhpa'"),
    ],
)
def test_a_setting_is_honoured_or_refused(model, chosen, message):
    model.train(["aa", "bb"], ["x", "y"])
    before = model.info()
    with pytest.raises(nbsql.SettingError, match=message):
        model.configure(**chosen)
    assert model.info() == before


@pytest.mark.core
def test_stated_priors(model):
    model.train(["aa", "bb", "bb"], [True, False, False], priors={True: 0.9, False: 0.1})
    assert model.predict("zz") == {"label": True, "probability": pytest.approx(0.9), "known_terms": 0}
    model.train(["cc"], ["later"])
    assert model.priors().column("prior") == pytest.approx([0.075, 0.25, 0.675])
