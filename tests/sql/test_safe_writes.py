"""Ordinary slips in training and syncing: each is refused, or mended, or pointed out."""

import io
import random

import psycopg
import pytest
from support.command_line import run

import nbsql
from nbsql import NbsqlWarning

TEXTS, LABELS = [f"w{n} v{n}" for n in range(12)], ["x", "y", "z"] * 4
IDS = range(12)


def csv(*rows):
    return io.BytesIO("\n".join(["label,text", *rows]).encode())


@pytest.mark.core
def test_an_edited_source_with_no_ids_is_refused_until_told_what_to_do(place, model):
    model.train(["aa", "bb", "cc"], list("xyy"), alpha=0.5)
    edited = ["aa", "bb", "dd"], list("xyy")
    with pytest.raises(nbsql.SourceError, match=r"2 of the 3 rows.*sync.*--replace.*--allow-repeats"):
        model.train(*edited)
    assert model.train(*edited, allow_repeats=True).documents == 6
    report = model.train(*edited, replace=True)
    assert (report.unchanged, report.removed, report.documents) == (3, 3, 3)
    assert (model.info().alpha, model.predict("cc").known_terms) == (0.5, 0)


def test_a_second_sample_of_one_source_is_refused(model):
    rows = [(f"w{n}", "xy"[n % 2]) for n in range(300)]
    model.train(random.Random(1).sample(rows, 240))
    with pytest.raises(nbsql.SourceError, match="in the model already"):
        model.train(random.Random(2).sample(rows, 240))
    assert model.info().documents == 240


def test_corrections_and_small_batches_of_common_texts_go_in(model):
    model.train(["thanks"] * 5 + ["aa", "bb"], list("xxxxxyy"))
    assert [model.train("aa", "x").added for _ in range(2)] == [1, 1]
    assert model.classify("aa") == "x"
    assert model.train(["thanks", "thanks", "cc"], list("xxy")).added == 3
    assert model.train(["bb", "dd"], list("yy")).added == 2
    assert [model.train(["bb", "dd"], list("yy"), allow_repeats=True).added for _ in range(2)] == [2, 2]


def test_replace_needs_no_leave_to_shrink_but_never_empties_a_model(place, model):
    model.train(TEXTS, LABELS, ids=IDS)
    with pytest.raises(nbsql.SourceError, match="no labelled rows"):
        model.train([], [], replace=True)
    rows = [{"id": 1, "label": "p", "text": "aa"}, {"id": 2, "label": "q", "text": "bb"}]
    model.train(rows, replace=True)
    place.db.model("fresh").train(rows)
    assert place.state("m") == place.state("fresh")


def test_one_text_with_its_label_is_one_document(model, tmp_path):
    model.train("card declined", 1)
    model.train("app crashes", 0, ids=["a"])
    assert model.classify(["card", "app"]) == [1, 0]
    (file := tmp_path / "tickets.csv").write_text("team,text\nx,aa\n")
    with pytest.raises(nbsql.SettingError, match="label='team'"):
        model.train(str(file), "team")


def test_configuring_the_present_values_changes_nothing(model):
    model.train(TEXTS, LABELS, alpha=0.5, priors={"x": 0.5, "y": 0.3, "z": 0.2}, stop_words=["the", "a"])
    model.calibrate()
    before = model.info()
    assert before.temperature is not None
    assert model.configure(alpha=0.5, priors={"z": 0.2, "y": 0.3, "x": 0.5}, stop_words="A,the") == before
    assert model.configure(priors={"x": 0.3, "y": 0.5, "z": 0.2}).temperature is None


@pytest.mark.core
def test_types_come_back_once_the_value_that_did_not_fit_is_gone(model):
    large = 1234567890123456789
    model.train(["aa", "bb"], [1, 0], ids=[1, large])
    model.train(["cc"], ["unsure"], ids=["odd"])
    assert (model.classify("aa"), model.info().id_type) == ("1", "text")
    model.forget("odd")
    assert (model.classify("aa"), model.info().id_type) == (1, "bigint")


def test_each_type_comes_back_by_itself_and_text_stays_text(db, model):
    model.train(["aa", "bb", "cc"], [True, False, True], ids=[1, 2, 3])
    model.train(["dd", "ee"], ["unsure", "true"], ids=["4", "odd"])
    model.train(["dd"], [False], ids=[4])
    assert (model.classify("aa"), model.info().id_type) == (True, "text")
    model.forget("odd", "3")
    assert sorted(model.held_out().column("id")) == [1, 2, 4]
    texts = db.model("texts")
    texts.train(["aa", "bb", "cc"], ["1", "0", "unsure"], ids=[1, 2, 3])
    texts.forget(3)
    assert texts.classify("aa") == "1"


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([1, 0], ["1.0", "0.00"]),
        (["1.0", "0.0"], ["1", "0"]),
        ([True, False], ["True", "FALSE"]),
        (["True", "False"], ["true", "false"]),
    ],
)
def test_another_spelling_of_a_number_or_a_boolean_is_the_same_label(model, first, later):
    model.train(["aa", "bb"], first)
    model.train(csv(f"{later[0]},cc", f"{later[1]},dd"))
    assert model.info().labels == 2
    assert model.classify(["cc", "dd"]) == first


def test_spellings_meet_within_a_source_and_codes_stay_apart(model):
    source = ("1,aa", "1.0,bb", "01,cc", "1.1,dd", "1.10,ee")
    model.train(csv(*source))
    assert model.priors().column("label") == ["01", "1", "1.1", "1.10"]
    assert model.sync(csv(*source)).unchanged == 5


@pytest.mark.core
def test_a_label_that_looks_like_an_earlier_one_is_pointed_out_once(model):
    model.train(["aa", "bb"], ["billing", "bug"])
    with pytest.warns(NbsqlWarning, match="'Billing' and 'billing' look alike"):
        assert len(model.train(["cc"], ["Billing"]).notes) == 1
    assert model.train(["dd"], ["bug"]).notes == []


def test_labels_that_look_alike_in_one_source_get_one_note_and_a_renamed_label_none(model):
    with pytest.warns(NbsqlWarning, match="look alike") as caught:
        model.train(["aa", "bb", "cc"], ["bug", "Bug", "other"])
    assert [warning.filename for warning in caught] == [__file__]
    assert model.sync(["aa", "bb", "cc"], ["BUG", "Other", "other2"], allow_shrink=True).notes == []


@pytest.mark.parametrize(
    ("texts", "labels", "loss"),
    [
        ([None] * 12, LABELS, "vocabulary from 24 terms to 0"),
        (["n/a"] * 12, LABELS, "vocabulary from 24 terms to 2"),
        (TEXTS, ["x"] * 12, "2 of the model's 3 labels: y, z"),
        ([text + "s" for text in TEXTS], ["p", "q", "x"] * 4, "2 of the model's 3 labels"),
    ],
)
def test_sync_refuses_to_lose_most_labels_or_terms(model, texts, labels, loss):
    model.train(TEXTS, LABELS, ids=IDS, max_terms=5)
    before = model.info()
    with pytest.raises(nbsql.SourceError, match=f"{loss}.*--allow-shrink"):
        model.sync(texts, labels, ids=IDS)
    with pytest.warns(NbsqlWarning, match=f"will be refused.*{loss}"):
        planned = model.sync(texts, labels, ids=IDS, dry_run=True)
    assert model.info() == before
    assert model.sync(texts, labels, ids=IDS, allow_shrink=True).replaced == planned.replaced > 0


@pytest.mark.core
def test_sync_compares_labels_by_what_they_mean(model):
    model.train(["aa bb", "cc dd"], [1, 0])
    with pytest.raises(nbsql.SourceError, match="1 of the model's 2 labels: 0"):
        model.sync(["aa bb", "cc dd"], ["1.0", "1.0"])
    with pytest.raises(nbsql.SourceError, match="vocabulary from 4 terms to 1"):
        model.sync(["aa", None], ["1.0", "0.0"])
    assert model.sync(["aa bb", "cc ee"], ["1.0", "0.0"]).unchanged == 1


def test_sync_keeps_two_labels_but_allows_new_texts_and_fewer_ngrams(model):
    labels = ["x", "y"] * 6
    model.train(TEXTS, labels, char_ngrams="2-4")
    with pytest.raises(nbsql.SourceError, match="1 of the model's 2 labels"):
        model.sync(TEXTS, ["x"] * 12)
    with pytest.raises(nbsql.SourceError, match="terms to 0"):
        model.sync([""] * 12, labels, char_ngrams=0)
    assert model.sync(TEXTS, labels, char_ngrams=0).replaced == 12
    assert model.sync([f"p{n} q{n}" for n in IDS], labels).added == 12


def test_training_on_an_emptied_label_column_does_not_wipe_a_model(model):
    model.train(TEXTS, LABELS, ids=IDS)
    with pytest.raises(nbsql.SourceError, match="12 rows have no label"):
        model.train(TEXTS, [None] * 12, ids=IDS)
    assert model.forget(IDS).removed == 12


@pytest.mark.core
def test_a_dry_run_creates_no_model_and_applies_no_setting(db, model):
    assert model.sync(TEXTS, LABELS, alpha=0.5, dry_run=True).added == 12
    assert not db.models()
    model.sync(TEXTS, LABELS)
    before = model.info()
    assert model.sync(TEXTS, LABELS, ngrams=2, weighting="log", dry_run=True).replaced == 12
    assert model.info() == before


def test_a_dry_run_leaves_the_callers_transaction_usable(place, model):
    model.train(TEXTS, LABELS)
    with place.sqlalchemy_engine().begin() as connection:
        connection.exec_driver_sql("CREATE TABLE mine AS SELECT 1 AS n")
        assert nbsql.connect(connection).model("m").sync(TEXTS[1:], LABELS[1:], dry_run=True).removed == 1
    assert (place.sql("SELECT n FROM mine"), model.info().documents) == ([(1,)], 12)


def test_a_model_that_cannot_tell_texts_apart_is_told_so(db, model):
    with pytest.warns(NbsqlWarning, match="only one label, 'x'"):
        model.train(["aa", "bb"], ["x", "x"])
    assert model.train(["cc"], ["y"], ids=[1]).notes == []
    with pytest.warns(NbsqlWarning, match="only one label"):
        model.forget(1)
    with pytest.warns(NbsqlWarning, match="no labelled rows"):
        model.train(query="SELECT 'x' AS label, 'aa' AS text WHERE false")
    with pytest.warns(NbsqlWarning, match="no terms"):
        db.model("blank").train([None, ""], ["x", "y"])


@pytest.mark.parametrize("content", ["", "label,text\n"])
def test_an_empty_file_makes_no_model(db, model, tmp_path, content):
    (file := tmp_path / "empty.csv").write_text(content)
    for verb in (model.train, model.sync):
        with pytest.raises(nbsql.SourceError, match="empty"):
            verb(file)
    assert not db.models()


def test_the_command_line_has_the_same_guards_and_prints_each_note_once(place, tmp_path):
    def write(*arguments, rows):
        (file := tmp_path / "t.csv").write_bytes(csv(*rows).getvalue())
        return run(arguments[0], "m", file, "--db", place.url, *arguments[1:])

    assert write("train", rows=["x,aa", "x,bb"]).err.count("only one label") == 1
    edited = ["x,aa", "x,bb", "y,cc"]
    assert "--allow-repeats" in write("train", rows=edited).error
    assert (
        "1 added, 0 replaced, 2 unchanged, 0 removed, 0 skipped. This was a dry"
        in write("sync", "--dry-run", rows=edited).err
    )
    assert write("train", "--allow-repeats", "--format", "json", rows=edited).json["documents"] == 5
    assert write("train", "--replace", "--format", "json", rows=edited).json["documents"] == 3


@pytest.mark.engines("postgres")
def test_sql_alone_has_the_same_guards_and_notes(place):
    def write(verb, rows, options=""):
        notes.clear()
        query = f"SELECT * FROM (VALUES {rows}) AS v WHERE column1 <> ''"
        call = f"SELECT documents FROM nbsql.{verb}('m', $${query}$$ {options})"
        return connection.execute(call).fetchone()[0], " ".join(notes)

    notes, edited = [], "('x', 'aa'), ('x', 'bb'), ('y', 'cc')"
    with psycopg.connect(place.url, autocommit=True) as connection:
        connection.add_notice_handler(lambda notice: notes.append(f"{notice.severity}: {notice.message_primary}"))
        assert write("train", "('', '')") == (0, "WARNING: The source has no labelled rows, so nothing was trained.")
        assert "WARNING: The model has only one label" in write("train", "('x', 'aa'), ('x', 'bb')")[1]
        with pytest.raises(psycopg.Error, match="allow_repeats"):
            write("train", edited)
        assert write("sync", edited, ", dry_run => true") == (3, "")
        assert write("train", edited, ", allow_repeats => true") == (5, "")
        assert write("train", edited, ", replace => true, tune => true") == (3, "")
        assert "look alike" in write("train", "('X', 'dd')")[1]
        with pytest.raises(psycopg.Error, match="2 of the model's 3 labels"):
            write("sync", "('x', 'aa'), ('x', 'bb'), ('x', 'cc')")
