"""Scoring in the caller's process: the same answers as the SQL, with no connection."""

import math
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
import tracemalloc
import unicodedata
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.reference import VARIANTS, made_up_documents, train
from support.sizes import FULL

import nbsql
from nbsql.engines import loaded_models
from nbsql.engines.base import Scoring
from nbsql.in_memory import counts, weights
from nbsql.in_memory.tokeniser import Tokeniser
from nbsql.sql.model import characters

FRAGMENTS = [
    *("w1", "W2", "t0x1", "t1x0", "the", "Straße", "ΟΔΟΣ", "İz", "i\u0307", "ﬁn", "ｗ１", "e\u0301", "é", "ﷺ"),
    *("今天", "下", "雨", "ไทย", "हिन्दी", "각", "\u1100\u1161", "🇫", "🇷", "👍", "❤\ufe0f"),
    *" \n\0_#\u00ad\u0323\u0897\u0378\ud800\ua7cb",
    "x" * 100,
    "é" * 100,
    "\u0323\u0301" * 130,
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.just(" ") | st.characters(), max_size=12).map("".join)
TOKENISERS = [
    {"folding": "basic"},
    {"ngrams": 3, "stop_words": ["the", "é"]},
    {"ngrams": 0, "char_ngrams": "2-4"},
    {"ngrams": 2, "char_ngrams": "3", "weighting": "log", "min_df": 2},
    {"ngrams": 2, "char_ngrams": "4", "event_model": "blend"},
]


def in_sql(model, text, top=None):
    with model._engine.session("read") as session:
        rows = session.predict_text(model.name, nbsql.predictions.storable(text), Scoring(top))
    return [pytest.approx({name: row[name] for name in Scoring(top).columns}, abs=1e-9) for row in rows]


def assert_as_sql(model, scorer, texts):
    expected = [in_sql(model, text, top=3) for text in texts]
    assert [list(scorer.predict(text, top=3)) for text in texts] == expected
    without_ids = [{name: row[name] for name in Scoring(3).columns} for row in scorer.predict(texts, top=3)]
    assert without_ids == [row for rows in expected for row in rows]
    for text, row, [best, *_] in zip(texts, scorer.predict(texts), expected, strict=True):
        best = pytest.approx({name: best.expected[name] for name in Scoring().columns}, abs=1e-9)
        assert scorer.predict(text) == best
        assert {name: row[name] for name in Scoring().columns} == best


def train_on_fragments(model, **chosen):
    """The twins tie on every text."""
    joined = [" ".join(FRAGMENTS[::2]), "".join(FRAGMENTS), " ".join(FRAGMENTS)]
    documents = [*made_up_documents(12), *((f"label{n}", text, 1) for n, text in enumerate(joined))]
    train(model, [*documents, *((twin, joined[2], 1) for twin in ("Z", "a", "é"))], **chosen)


@pytest.mark.parametrize("chosen", [*VARIANTS, *TOKENISERS], ids=str)
def test_a_scorer_agrees_with_the_sql_on_any_text(model, chosen):
    train_on_fragments(model, **chosen)
    scorer = model.scorer()

    @settings(max_examples=30 if FULL else 2)
    @given(st.lists(TEXTS, min_size=1, max_size=3))
    @example([" ".join(FRAGMENTS), "".join(FRAGMENTS), "w1 t0x1 " * 300])
    def agrees(texts):
        assert_as_sql(model, scorer, texts)

    agrees()


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize("chosen", [{}, *TOKENISERS], ids=str)
def test_training_in_memory_stores_the_terms_that_the_sql_makes(place, model, chosen):
    @settings(max_examples=10 if FULL else 2)
    @given(st.lists(TEXTS, min_size=1, max_size=4))
    @example([" ".join(FRAGMENTS), "", "".join(FRAGMENTS), "the w1 t0x1 " * 300])
    def agrees(texts):
        model.train(texts, ["x"] * len(texts), ids=range(len(texts)), replace=True, **chosen)
        stored = place.sql("SELECT document_id::integer, term, count FROM nbsql.occurrences")
        expected = [(id, *pair) for id, text in enumerate(texts) for pair in model.tokenize(text).items()]
        assert sorted(stored) == sorted(expected)

    agrees()


@pytest.mark.core
@pytest.mark.parametrize("chosen", [{}, {"event_model": "complement", "weighting": "log"}], ids=str)
def test_sparse_weights_agree_with_the_sql(model, chosen, monkeypatch):
    monkeypatch.setattr(weights, "_DENSE_CELLS", 0)
    monkeypatch.setattr(weights, "_DENSE_CELLS_A_WEIGHT", 0)
    train_on_fragments(model, **chosen)
    scorer, texts = model.scorer(), [" ".join(FRAGMENTS), "w1 t0x1 w1", None]
    assert_as_sql(model, scorer, texts)

    sparse = scorer.predict(texts, top=3)
    monkeypatch.setattr(weights, "_DENSE_CELLS_A_WEIGHT", 1000)
    assert list(scorer.predict(texts, top=3)) == [pytest.approx(row, abs=1e-9) for row in sparse]


def test_a_scorer_is_calibrated_as_its_model_is(model):
    train(model, made_up_documents(90))
    model.calibrate()
    assert model.info().temperature is not None
    assert_as_sql(model, model.scorer(), ["w1 t0x1 w1", "", "t2x2"])


@pytest.mark.parametrize("folding", ["full", "basic"])
def test_every_character_makes_the_terms_that_the_database_makes(model, folding):
    model.train(["aa"], ["x"], folding=folding)
    tokeniser = Tokeniser(model.info())
    unassigned = {point for span in characters.spans("unassigned") for point in span[1:-1]}
    skipped = unassigned.union([0], range(0xD800, 0xE000), range(0xF0001, 0x110000))
    every = [chr(point) for point in range(sys.maxunicode + 1) if point not in skipped]
    sample = every if FULL else [c for n, c in enumerate(every) if n % 16 == 0 or unicodedata.combining(c)]
    text = " ".join(f"a{c}\u0323 {c}" for c in sample)

    expected = model.tokenize(text)
    assert Counter(tokeniser.terms(text)) == expected
    vocabulary = {term: column for column, term in enumerate(expected)}
    assert counts.of_texts(pa.array([text]), tokeniser, vocabulary).toarray().tolist() == [[*expected.values()]]


@pytest.fixture
def trained(model):
    model.train(["aa", "bb"], [1, 2])
    return model


def test_a_scorer_takes_what_a_model_takes(trained):
    scorer = trained.scorer()
    assert scorer.version == trained.info().version
    assert [scorer.classify("bb"), scorer.classify(None), scorer.classify("bb.csv")] == [2, 1, 2]
    assert scorer.classify(iter(["bb", "zz", None]), min_probability=0.6) == [2, None, None]
    assert scorer.predict("bb", top=5, min_probability=0.6).column("label") == [2, None]
    assert scorer.classify([]) == scorer.predict([]) == []
    frame = scorer.predict(pd.DataFrame({"id": [7, 8], "text": ["bb", "aa"]}))
    assert frame[["id", "label"]].values.tolist() == [[7, 2], [8, 1]]
    for option in ({"top": 0}, {"top": "1"}, {"min_probability": math.nan}):
        with pytest.raises(nbsql.SettingError, match=next(iter(option))):
            scorer.predict("aa", **option)
    with pytest.raises(nbsql.SourceError, match="bytes"):
        scorer.classify(b"aa")
    for refresh in (0, -1, math.nan, math.inf, "5", True):
        with pytest.raises(nbsql.SettingError, match="refresh must be"):
            trained.scorer(refresh)


def test_a_scorer_outlives_its_model_and_pickles(trained):
    scorer = trained.scorer()
    with pytest.raises(TypeError, match=r"model\.scorer\(\)"):
        pickle.dumps(trained)
    trained.drop()
    with pytest.raises(nbsql.ModelError, match="no model"):
        trained.scorer()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pickle.loads(pickle.dumps(scorer)).classify, ["aa", "bb"] * 200)) == [1, 2] * 200


@pytest.mark.engines("duckdb")
def test_a_process_pool_scores(trained):
    with ProcessPoolExecutor(1) as pool:
        assert list(pool.map(trained.scorer(refresh=60).classify, ["bb", ["aa", "bb"]])) == [2, [1, 2]]


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_refreshing_scorer_follows_its_model_and_outlasts_a_failure(trained, caplog):
    scorer = trained.scorer(refresh=0.02)
    trained.train("cc", 3)
    eventually(lambda: scorer.classify("cc") == 3)
    assert scorer.version == trained.info().version
    trained.drop()
    eventually(lambda: "could not be refreshed" in caplog.text)
    assert scorer.classify("cc") == 3
    trained.train(["cc", "dd"], [4, 5])
    eventually(lambda: scorer.classify("cc") == 4)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.engines("postgres")
def test_a_forked_process_goes_on_refreshing(trained):
    scorer = trained.scorer(refresh=0.02)
    child = multiprocessing.get_context("fork").Process(target=eventually, args=[lambda: scorer.classify("cc") == 3])
    child.start()
    trained.train("cc", 3)
    child.join()
    assert child.exitcode == 0


def test_refresh_needs_a_connection_of_its_own():
    with duckdb.connect() as connection:
        model = nbsql.connect(connection).model("m")
        model.train(["aa", "bb"], ["x", "y"])
        assert model.scorer().classify("bb") == "y"
        with pytest.raises(nbsql.SettingError, match="cannot share your connection"):
            model.scorer(refresh=1)


def warmed(model):
    """Called often enough that the weights have been loaded."""
    eventually(lambda: model.classify("zz") and model._loaded._seen[model.name].weights is not None)


def test_a_live_model_sees_every_write_though_its_weights_are_loaded(place, trained):
    other = nbsql.connect(place.url)
    for label in (3, 4):
        warmed(trained)
        other.model("m").train(f"new{label}", label)
        assert [trained.classify(f"new{label}"), *trained.classify([f"new{label}"])] == [label, label]
    warmed(trained)
    other.model("m").drop()
    other.close()
    with pytest.raises(nbsql.ModelError, match="no model"):
        trained.classify("aa")


def test_calls_that_each_follow_a_write_load_nothing(trained):
    for number in range(3):
        trained.train(f"new{number}", 3)
        assert trained.classify(f"new{number}") == 3
        assert trained._loaded._seen["m"].weights is None


@pytest.mark.engines("duckdb")
def test_a_few_texts_load_only_their_part_of_a_large_model(model, monkeypatch):
    monkeypatch.setattr(loaded_models, "_TERMS_FOR_STARTING", 10**6)
    train_on_fragments(model, ngrams=2, event_model="complement")
    sources = [["w1 t0x1 Straße", None, " ".join(FRAGMENTS)], [""]]
    found = [model.predict(texts, top=2) for texts in sources]
    assert model._loaded._seen["m"].weights is None
    assert found == [[*map(pytest.approx, model.scorer().predict(texts, top=2))] for texts in sources]


def test_ids_are_all_text_if_a_late_one_is():
    model = nbsql.connect(":memory:").model("m")
    model.train(["aa", "bb"], ["x", "y"])
    types = set()
    model.predict([""] * 140_000, ids=[*range(139_999), "last"], output=lambda table: types.add(table["id"].type))
    assert types == {pa.string()}


def test_a_file_is_opened_only_when_it_has_changed(tmp_path):
    path, other = tmp_path / "live.duckdb", tmp_path / "other.duckdb"
    model = nbsql.connect(path).model("m")
    model.train(["aa", "bb"], ["x", "y"])
    nbsql.connect(other).model("m").train(["aa", "bb"], ["swapped", "y"])

    def settle():
        warmed(model)
        eventually(lambda: model.classify("aa") and model._loaded._seen["m"].stamp)

    settle()
    scorer, stop = model.scorer(refresh=0.02), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(lambda: [scorer.classify("aa") for _ in iter(lambda: stop.wait(0.01), True)])
        command = [sys.executable, "-m", "nbsql", "train", "m", "-", "--db", path]
        subprocess.run(command, input=b"label,text\nz,cc\n", check=True, capture_output=True)
        stop.set()
    assert set(serving.result()) == {"x"}
    assert model.classify("cc") == "z"
    eventually(lambda: scorer.classify("cc") == "z")
    settle()
    other.replace(path)
    assert model.classify("aa") == "swapped"
    scorer = None
    settle()
    with duckdb.connect(path) as connection:
        nbsql.connect(connection).model("m").train("dd", "logged")
        assert model.classify("dd") == "logged"


def test_memory_grows_with_the_weights_and_not_with_labels_times_terms():
    model = nbsql.connect(":memory:").model("m")
    model.train(query="SELECT 'l' || n AS label, 'all w' || n AS text FROM range(20000) AS labels (n), range(3)")
    texts = [f"all w{number}" for number in range(0, 20_000, 100)]
    tracemalloc.start()
    try:
        scorer = model.scorer()
        assert scorer.classify(texts) == [*map(scorer.classify, texts)] == [f"l{text[5:]}" for text in texts]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Labels times terms would take 3,200 MB.
    assert peak < 200e6
    assert len(pickle.dumps(scorer)) < 3e6
