"""Each verb, as a user runs it, on each engine."""

import math
from collections import Counter
from pathlib import Path

import pytest
from support.command_line import run
from support.corpora import FOLDER

import nbsql

BOOK = """id,label,text
1,yes,Chinese Beijing Chinese
2,yes,Chinese Chinese Shanghai
3,yes,Chinese Macao
4,no,Tokyo Japan Chinese
"""
QUESTION = "Chinese Chinese Chinese Tokyo Japan"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def there(place, monkeypatch):
    monkeypatch.setenv("NBSQL_DB", place.url)
    place.hold()
    return place


@pytest.fixture
def book(there):
    Path("book.csv").write_text(BOOK)
    assert run("train", "m", "book.csv").status == 0
    return there


def test_a_write_reports_on_stderr_and_as_json_on_request(book):
    again = run("train", "m", "-", "--id", "id", stdin=BOOK.replace("3,yes", "3,no") + "5,,unlabelled\n6,no,Kyoto\n")
    assert again.out == ""
    assert f"{book.db.name}: 1 added, 1 replaced, 3 unchanged, 0 removed, 1 skipped" in again.err
    forgotten = run("forget", "m", 1, 99, "--format", "json")
    assert "1 id not found" in forgotten.err
    assert [forgotten.json[name] for name in ("removed", "not_found", "documents")] == [1, 1, 4]
    assert "1 removed" in run("forget", "m", "--query", "SELECT 2").err


def test_sync_shrinks_only_when_allowed(book):
    Path("one.csv").write_text("id,label,text\n4,no,Tokyo Japan Chinese\n")
    assert "--allow-shrink" in run("sync", "m", "one.csv").error
    assert "1 unchanged, 3 removed" in run("sync", "m", "one.csv", "--allow-shrink").err


def test_a_text_column_with_no_values_is_pointed_out(book):
    assert "Every text is empty" in run("evaluate", "m", "-", stdin="label,text\nyes,\nno,\n").err
    assert run("evaluate", "m", "-", stdin="label,text\nyes,Macao\nno,\n").err == ""


def test_classify(book):
    assert run("classify", "m", QUESTION).out == "yes\n"
    assert run("classify", "m", "Tokyo", "Macao", "--format", "json").json == [{"label": "no"}, {"label": "yes"}]
    assert run("classify", "m", stdin='text\nTokyo, "Japan\n\nMacao').out == "yes\nno\nyes\nyes\n"
    assert run("classify", "m", "-", "--format", "csv", stdin="Tokyo\n").out == "label\nno\n"
    assert run("classify", "m", QUESTION, "--min-probability", 0.9).out == "\n"
    assert run("classify", "m", stdin="") == (0, "", "")


def test_predict_to_a_pipe_and_a_file(book):
    Path("in.csv").write_text(f"ref,body,note\n007,{QUESTION},=1+1\n")
    arguments = ["predict", "m", "in.csv", "--id", "ref", "--text", "2", "--keep", "note"]
    first, second = run(*arguments, "--top", 2).rows
    assert (first["id"], first["label"], first["note"], second["label"]) == ("007", "yes", "=1+1", "no")
    assert float(first["probability"]) == pytest.approx(0.689759, abs=1e-6)
    assert run(*arguments, "--min-probability", 0.7, "--format", "json").json[0]["label"] is None
    assert "0.6898" in run(*arguments, "--format", "table").out
    assert "1 document scored into out.csv" in run(*arguments, "--output", "out.csv").err
    assert "'=1+1" in Path("out.csv").read_text()
    assert "would overwrite" in run(*arguments, "--output", "in.csv").error
    assert run("predict", "m", "-", "--format", "json", stdin="id,text\n").json == []


def test_a_long_table_says_what_it_leaves_out(book):
    shown = run("predict", "m", "-", "--format", "table", stdin="Tokyo\n" * 1001)
    assert len(shown.out.splitlines()) == 1 + 1000
    assert "first 1,000 of 1,001 rows" in shown.err


def test_predict_into_a_table_and_by_plain_sql(book):
    book.table("inbox", "id integer PRIMARY KEY, body text", [(1, "Tokyo"), (2, "Macao")])
    source = ["m", "--table", "inbox", "--text", "body"]
    assert "2 documents scored" in run("predict", *source, "--into", "teams").err
    assert "teams" in run("predict", *source, "--into", "teams").error
    assert "0 documents scored" in run("predict", *source, "--into", "teams", "--incremental", "--rescore").err
    assert run("predict", *source, "--into", "teams", "--replace", "--format", "json").json["scored"] == 2
    assert sorted(book.sql("SELECT id, label FROM teams")) == [(1, "no"), (2, "yes")]
    assert sorted(row[:2] for row in book.sql(run("sql", *source).out)) == [(1, "no"), (2, "yes")]


def test_own_terms_and_weights(there):
    rows = "SELECT 1 AS id, 'x' AS label, 'A-1' AS piece, 3 AS n"
    assert run("train", "m", "--query", rows, "--term", "piece", "--count", "n").status == 0
    line = '{"id": 1, "label": "y", "pieces": ["B 2"], "w": 2}'
    assert run("train", "m", "-", "--terms", "pieces", "--weight", "w", "--no-ids", stdin=line).status == 0
    assert sorted(there.sql("SELECT term, count FROM nbsql.occurrences")) == [("A-1", 3), ("B 2", 1)]
    assert sorted(there.sql("SELECT label, weight FROM nbsql.documents")) == [("x", 1), ("y", 2)]


def test_explain_tokenize_terms_and_audit(book):
    rows = run("explain", "m", QUESTION).rows
    assert sum(float(row["contribution"]) for row in rows) == pytest.approx(math.log(0.689759 / 0.310241), abs=1e-5)
    assert {(row["label"], row["runner_up"]) for row in rows} == {("yes", "no")}
    assert run("tokenize", "m", "b A a").out == run("tokenize", "b A a").out == "term,count\na,2\nb,1\n"
    assert [row["label"] for row in run("terms", "m", "--top", 1).rows] == ["no", "yes"]
    assert [row["id"] for row in run("audit", "m", "--top", 1).rows] == ["4"]


def test_evaluate(book):
    assert run("evaluate", "m", "--format", "json").json["method"] == "leave-one-out"
    whole = run("evaluate", "m", "book.csv", "--format", "json").json
    expected = book.db.model("m").evaluate(Path("book.csv")).to_dict()
    assert whole.keys() == expected.keys()
    assert (whole["labels"], whole["log_loss"]) == (expected["labels"], pytest.approx(expected["log_loss"]))
    [headline] = run("evaluate", "m", "book.csv").rows
    assert (headline["documents"], headline["trained"]) == ("4", "4")
    assert "no,yes,1\n" in run("evaluate", "m", "--part", "confusion").out
    _, shown, advice = run("evaluate", "m", "--format", "table")
    assert "train --tune" in advice
    assert all(part in shown for part in ("macro_f1", "leave-one-out", "recall", "Largest confusions", "coverage"))
    assert "Wrote page.html" in run("report", "m", "book.csv", "--output", "page.html").err
    assert "<html" in Path("page.html").read_text()


def test_configure_tune_and_calibrate(there):
    run("demo", "--db", there.url)
    assert run("configure", "demo", "--event-model", "bernoulli", "--format", "json").json["event_model"] == "bernoulli"
    assert "alpha" in run("configure", "demo", "--alpha", 0).error
    assert float(run("calibrate", "demo").rows[0]["temperature"]) > 0
    best = run("tune", "demo", "--metric", "macro_f1").rows[0]
    assert run("configure", "demo").rows[0]["alpha"] == best["alpha"]


@pytest.mark.engines("duckdb")
def test_train_with_tuning_keeps_given_settings(there):
    report = run("train", "m", "-", "--tune", "--ngrams", 1, "--alpha", 2, "--format", "json", stdin=BOOK).json
    assert {row["alpha"] for row in report["leaderboard"]} == {2}


def test_copy_export_import_and_drop(book):
    assert run("copy", "m", "c").status == 0
    assert "exists" in run("copy", "m", "c").error
    assert run("copy", "m", "c", "--replace").status == 0
    assert run("export", "c", "c.parquet", "--format", "json").json["documents"] == 4
    assert "exists" in run("import", "m", "c.parquet").error
    assert "4 added" in run("import", "m", "c.parquet", "--replace").err
    assert book.state("m") == book.state("c")
    assert run("drop", "c").status == 0
    assert [row["model"] for row in run("models").rows] == ["m"]


def test_check_fails_until_repaired(book):
    assert run("check", "m").status == 0
    book.sql("UPDATE nbsql._counts SET documents = documents + 1")
    damaged = run("check", "m")
    assert damaged.status == 1
    assert "--repair" in damaged.err
    assert "was repaired" in run("check", "m", "--repair").err
    assert "is sound" in run("check", "m").err


@pytest.mark.engines("postgres")
def test_models_shows_a_stale_followed_model(there):
    there.table("t", "id integer PRIMARY KEY, label text, text text", [(1, "x", "aa")])
    assert "1 added" in run("follow", "m", "--table", "t").err
    there.sql("INSERT INTO t VALUES (2, 'y', 'bb')")
    assert run("classify", "m", "bb").out == "y\n"
    assert "STALE" not in run("models", "--format", "table").out
    there.sql("DROP TABLE t")
    listed = run("models", "--format", "table")
    assert "STALE" in listed.out
    assert '"m" is stale' in listed.err
    assert run("unfollow", "m").status == 0
    assert run("models").err == ""


def test_upgrade_in_a_schema_of_the_environment(new_place, monkeypatch):
    monkeypatch.setenv("NBSQL_SCHEMA", "other")
    first, second = (run("upgrade", "--db", new_place.url, "--format", "json").json for _ in range(2))
    assert (first["schema"], first["before"], second["before"]) == ("other", None, first["after"])
    assert new_place.sql("SELECT count(*) FROM other.models") == [(0,)]


def test_reads_create_no_file():
    assert (
        run("sql", "--dialect", "postgresql", "--schema", "x").out.strip() == nbsql.install_script(schema="x").strip()
    )
    assert run("models", "--format", "json").json == []
    assert run("tokenize", "Aa").out == "term,count\naa,1\n"
    assert "models.duckdb" in run("classify", "m", "aa").error
    assert list(Path().iterdir()) == []


def test_the_demo_labels_new_texts_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("NBSQL_DB", "unused.duckdb")
    assert [row["label"] for row in run("demo", "--format", "csv").rows] == ["billing", "bug", "login", "shipping"]
    shown = run("demo").out
    assert "█" in shown
    assert "nbsql train" in shown
    assert list(Path().iterdir()) == []


def test_the_demo_can_be_rerun_and_spares_a_users_model(there):
    assert "128 added" in run("demo", "--db", there.url).err
    assert "0 added, 0 replaced, 128 unchanged" in run("demo", "--db", there.url).err
    for ids in (["demo-1"], ["mine"]):
        there.db.model("demo").train(["my own"], ["own"], ids=ids)
        before = there.state("demo")
        assert "of your own" in run("demo", "--db", there.url).error
        assert there.state("demo") == before


@pytest.mark.parametrize(
    ("name", "text", "label", "counts", "note"),
    [
        ("SMSSpamCollection", 2, 1, {"ham": 4827, "spam": 747}, "Line 1 looks like a document"),
        ("spam.csv", "v2", "v1", {"ham": 4825, "spam": 747}, "50 rows"),
        ("e-ticaret_urun_yorumlari.csv", "Metin", "Durum", {"0": 6978, "1": 6799, "2": 1393}, ""),
        ("AJGT.xlsx", "Feed", "Sentiment", {"Positive": 900, "Negative": 900}, ""),
    ],
)
def test_files_as_their_publishers_saved_them(there, name, text, label, counts, note):
    path = FOLDER / "as-saved" / name
    if not path.exists():
        pytest.skip(f"{name} is not here: set NBSQL_CORPORA")
    trained = run("train", "m", path, "--text", text, "--label", label)
    assert trained.status == 0, trained.err
    assert note in trained.err
    assert Counter(found for (found,) in there.sql("SELECT label FROM nbsql.documents")) == counts
