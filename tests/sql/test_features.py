"""Further columns as evidence: the same terms from every source, in every scorer."""

import csv
import json
import random

import numpy as np
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.naive_bayes import MultinomialNB
from support.command_line import run
from support.corpora import corpus_file
from support.places import literal

import nbsql

COLUMNS = "id integer, label text, text text, title text, tier text, amount double precision"
NAMES = [column.split()[0] for column in COLUMNS.split(", ")]
FEATURES = ["tier", "amount", "title"]
STORED = "amount:number,text:text,tier:category,title:text"
BINS = {0: "0", 3: "3 to 4", 3.5: "3 to 4", 40: "40 to 50", 1300: "1250 to 1500", -0.2: "-0.25 to -0.2", None: None}


def rows(seed, size):
    chance = random.Random(seed)

    def words(label, count):
        return " ".join(f"é{label + chance.randrange(7)}" for _ in range(count))

    def row(id, label):
        tier = chance.choice(["Gold", 'a "b": c', "", None, f"tier{label}"])
        return id, "abc"[label], words(label, 4) + "\n", words(label, 3), tier, chance.choice([*BINS][label:])

    return [row(id, id % 3) for id in range(size)]


def mappings(given):
    return [dict(zip(NAMES, row, strict=True)) for row in given]


def terms(row):
    _, _, text, title, tier, amount = row
    found = [*text.split(), *(f"title: {word}" for word in title.split())]
    found += [f"{name} = {value}" for name, value in (("tier", tier), ("amount", BINS[amount])) if value]
    return {term: found.count(term) for term in found}


def reference(trained, new):
    vectorizer = DictVectorizer()
    fitted = MultinomialNB().fit(vectorizer.fit_transform(map(terms, trained)), [row[1] for row in trained])
    return pytest.approx(fitted.predict_proba(vectorizer.transform(map(terms, new))).max(1), abs=1e-9)


TRAINED, NEW = rows(1, 30), rows(2, 9)


@pytest.mark.core
def test_tables_and_rows_score_as_scikit_learn_does(place, model):
    place.table("t", COLUMNS, TRAINED)
    place.table("inbox", COLUMNS, NEW)
    model.train(table="t", features=FEATURES)
    expected = reference(TRAINED, NEW)

    assert model.info().features == STORED
    assert model.predict(table="inbox").column("probability") == expected
    assert model.predict(mappings(NEW)).column("probability") == expected
    assert [row[2] for row in sorted(place.sql(model.sql(table="inbox")))] == expected
    assert model.tokenize(mappings(NEW)[0]) == terms(NEW[0])
    assert "tier = Gold" in model.explain(mappings(NEW)[0] | {"tier": "Gold"}).column("term")
    with pytest.raises(nbsql.NbsqlError, match="a key for each of " + STORED):
        model.tokenize("a plain text")


def test_every_scorer_takes_one_row(place, model):
    model.train(mappings(TRAINED), features=FEATURES)
    place.table("inbox", COLUMNS, NEW)
    expected, scorer = reference(TRAINED, NEW), model.scorer()

    for each in (model, scorer):
        assert [each.predict(row).probability for row in mappings(NEW)] == expected
        assert [each.predict(json.dumps(row)).probability for row in mappings(NEW)] == expected
        assert [each.classify(row) for row in mappings(NEW)] == each.classify(mappings(NEW))
    for source in (
        "inbox, nbsql.predict('m', CAST(to_json(inbox) AS text))",
        "nbsql.predict_query('m', 'SELECT * FROM inbox')",
    ):
        assert [p for (p,) in place.sql(f"SELECT probability FROM {source} ORDER BY id")] == expected
    row = mappings(NEW)[0] | {"tier": "Gold"}
    shares = {each.term: each.contribution for each in model.explain(row)}
    in_sql = place.sql(f"SELECT term, contribution FROM nbsql.explain('m', {literal(json.dumps(row))})")
    assert "tier = Gold" in shares
    assert dict(in_sql) == pytest.approx(shares)


def test_a_file_and_a_table_are_the_same_documents(db, place, model, tmp_path):
    columns, given = COLUMNS.replace("double precision", "integer"), [(*row[:5], 7 * row[0] or None) for row in TRAINED]
    place.table("t", columns, given)
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([NAMES, *given])
    model.train(tmp_path / "t.csv", features=FEATURES)

    assert model.sync(table="t").unchanged == model.evaluate(table="t").trained == 30
    place.sql("UPDATE t SET tier = 'new' WHERE id = 4")
    assert model.sync(table="t", features=FEATURES[::-1]).replaced == 1
    model.export(tmp_path / "m.parquet")
    db.model("imported").import_(tmp_path / "m.parquet")
    assert db.model("imported").sync(table="t").unchanged == 30
    assert STORED in model.report(tmp_path / "report.html").read_text("utf-8")


def test_forgetting_is_exact_and_features_change_by_sync(model):
    model.train(mappings(TRAINED))
    with pytest.raises(nbsql.SettingError, match="give the setting to sync"):
        model.configure(features=FEATURES)
    model.sync(mappings(TRAINED), features=FEATURES)
    model.forget(range(10))
    assert model.predict(mappings(NEW)).column("probability") == reference(TRAINED[10:], NEW)
    model.sync(mappings(TRAINED), features=[], allow_shrink=True)
    assert model.tokenize("plain") == {"plain": 1}


def test_sql_and_python_make_the_same_terms(model):
    values = [
        "1e-9",
        "0.001",
        "99.99",
        "100",
        "-0",
        "7e30",
        " 12 ",
        "n/a",
        "3.0",
        "x" * 3000,
        "日本語 テスト",
        "a\\\x1f'b",
    ]
    given = [{"label": "a", "n": value, "c": value, "t": f"the {value} b"} for value in values]
    settings = {"ngrams": 2, "char_ngrams": 3, "stop_words": "the"}
    model.train(given, features={"n": "number", "c": "category", "t": "text"}, **settings)
    found = [model.tokenize(row) for row in given]

    assert model.info().features == "c:category,n:number,t:text"
    assert [next(term[4:] for term in each if term.startswith("n = ")) for each in found[:8]] == [
        *("0 to 0.001", "0.001 to 0.00125", "80 to 100", "100 to 125", "0", "800000000 to Infinity"),
        *("10 to 12.5", "n/a"),
    ]
    assert found[8].keys() >= {"c = 3", "t: 3 0", "t: #_b_"}
    scorer = model.scorer()
    assert [scorer.predict(row).known_terms for row in given] == [*map(len, found)]
    assert scorer.predict(given).column("known_terms") == [*map(len, found)]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["12.5", "n/a", "n/a", "n/a", "1200", "3", "#DIV/0!"], "number"),
        (["1", "S", "M"], "category"),
        (["10115", "01067", "80331"], "category"),
        (["1,200", "so very soft", "too small", "runs large"], "text"),
    ],
)
def test_a_few_odd_cells_do_not_change_a_columns_kind(model, values, kind):
    model.train([{"label": "a", "x": value} for value in values], features=["x"])
    assert model.info().features == f"x:{kind}"


@pytest.mark.parametrize("value", ["12,5", "1,200", "1.200,50", "1\N{NO-BREAK SPACE}200"])
def test_a_number_that_countries_read_differently_is_refused(model, value):
    given = [{"label": "a", "x": each} for each in ("3", value)]
    for feature in ("x", "x:number"):
        with pytest.raises(nbsql.SettingError, match=f"x has the value {value}"):
            model.train(given, features=[feature])
    assert model.train(given, features=["x:category"]).added == 2


def test_what_is_missing_or_wrong_is_named(db, place, model):
    place.table("t", COLUMNS, TRAINED)
    for features, words in (
        (["teir"], "no column 'teir'"),
        (["tier:colour"], "The kinds are category, number, text"),
        (["label"], "both a feature and the label"),
        (["tier:text", "tier:number"], "tier is given two kinds"),
    ):
        with pytest.raises(nbsql.NbsqlError, match=words):
            model.train(table="t", features=features)
    with pytest.raises(nbsql.SettingError, match="tier has no values"):
        model.train(query="SELECT * FROM t WHERE tier IS NULL", features=["tier"])
    assert not db.models()

    model.train(table="t", features=["tier"])
    for score in (
        lambda: model.predict(query="SELECT id, text FROM t"),
        lambda: model.evaluate([{"text": "x", "label": "a"}]),
        lambda: model.classify({"text": "x"}),
        lambda: model.scorer().classify("x"),
        lambda: model.train(["x"], ["a"]),
    ):
        with pytest.raises(nbsql.NbsqlError, match="tier"):
            score()
    for sql in ("SELECT nbsql.classify('m', 'x')", "SELECT * FROM nbsql.predict_query('m', 'SELECT id, text FROM t')"):
        with pytest.raises(Exception, match="tier"):
            place.sql(sql)
    with pytest.raises(nbsql.SourceError, match="no column 'text'"):
        model.predict(query="SELECT id, tier FROM t")


@pytest.mark.engines("postgres")
def test_training_from_sql(place, model):
    place.table("t", COLUMNS, TRAINED)
    place.sql("SELECT nbsql.train('m', 'SELECT * FROM t WHERE id < 20', features => 'title,tier,amount')")
    assert place.sql("SELECT added, unchanged FROM nbsql.sync('m', 'SELECT * FROM t')") == [(10, 20)]
    assert place.sql("SELECT trained FROM nbsql.evaluate('m', 'SELECT * FROM t')") == [(30,)]
    assert model.predict(mappings(NEW)).column("probability") == reference(TRAINED, NEW)
    assert model.sync(table="t").unchanged == 30


@pytest.mark.engines("postgres")
@pytest.mark.parametrize("text", ["body", None])
def test_following(db, place, model, text):
    place.table("t", COLUMNS.replace("text text", "body text"), TRAINED)
    model.follow("t", text=text, features=FEATURES)
    place.sql("UPDATE t SET tier = 'new' WHERE id < 5")
    place.sql("INSERT INTO t VALUES (99, 'a', NULL, NULL, NULL, 5)")
    fresh = db.model("fresh")
    fresh.train(table="t", text=text, features=FEATURES)

    probabilities = [each.predict(table="t", text=text).column("probability") for each in (model, fresh)]
    assert probabilities[0] == pytest.approx(probabilities[1])
    assert not any(model.check().column("mismatches"))
    with pytest.raises(nbsql.SettingError, match="unfollow it first"):
        model.sync(table="t", text=text, features=["tier"])
    place.sql("ALTER TABLE t DISABLE TRIGGER USER; UPDATE t SET tier = 'unseen'; ALTER TABLE t ENABLE TRIGGER USER")
    assert any(model.check(repair=True).column("mismatches"))
    assert not any(model.check().column("mismatches"))


def test_the_blend_weighs_each_column_on_its_own(model):
    chance = random.Random(3)

    def row(label):
        noise = {f"noise{n}": chance.randrange(60) for n in range(3)}
        return {"label": label, "text": chance.choice("xyz"), "sign": label if chance.random() < 0.9 else -1, **noise}

    trained, new = ([row(n % 4) for n in range(size)] for size in (400, 200))
    model.train(trained, features=[f"{name}:category" for name in ("noise0", "noise1", "noise2", "sign")])
    model.configure(event_model="blend")
    before = model.evaluate(new).log_loss
    model.sync(trained)
    board = model.tune("log_loss")
    shares = [abs(each.contribution) for each in model.explain(new[0] | {"sign": 0})]

    assert board[0].event_model == "blend"
    assert board[0].accuracy == pytest.approx(model.evaluate().accuracy, abs=0.01)
    assert model.evaluate(new).log_loss < min(before, 0.25)
    assert shares[0] > 5 * sum(shares[1:])
    in_sql = model.predict(json.dumps(new[0]), top=4).column("log_score")
    assert np.allclose(in_sql, model.scorer().predict(new[0], top=4).column("log_score"))


@pytest.mark.engines("duckdb")
def test_clothing_reviews_from_the_command_line(place):
    train, test = (str(corpus_file("clothing_reviews", part)) for part in ("train", "test"))
    features = [part for name in ("title", "division", "department", "age") for part in ("--feature", name)]
    run("train", "m", train, *features, "--tune", "--db", place.url)
    assert float(run("evaluate", "m", test, "--db", place.url).rows[0]["accuracy"]) >= 0.7
    row = json.dumps({"text": "", "title": None, "division": None, "department": "Dresses", "age": 34})
    assert "department = Dresses" in run("explain", "m", row, "--db", place.url).out
