import subprocess
import sys

import pytest
import sqlalchemy as sa

import nbsql

on_trino = pytest.mark.engines("trino")

INBOX = [(1, "aa aa bb", "one"), (2, "bb", None), (3, None, "three"), (4, "zz", "four")]


@pytest.fixture
def trained(place, model):
    model.train(["aa", "bb", "bb cc"], [1, 2, 2])
    place.table("inbox", "id INTEGER, text TEXT, note TEXT", INBOX)
    return model


@on_trino
def test_a_read_only_user_scores_reads_every_view_and_is_refused_a_write(place, trained, tmp_path):
    reader = nbsql.connect(sa.make_url(place.url).set(username="reader")).model("m")

    scored = reader.predict(table="inbox", keep="note")
    assert [(row.id, row.label, row.known_terms, row.note) for row in scored] == [
        (1, 1, 2, "one"),
        (2, 2, 1, None),
        (3, 2, 0, "three"),
        (4, 2, 0, "four"),
    ]
    assert reader.predict([row[1] for row in INBOX]).column("probability") == pytest.approx(
        scored.column("probability")
    )
    assert reader.predict(INBOX[0][1]).probability == pytest.approx(scored[0].probability)
    evaluation = reader.evaluate(query="SELECT 1 AS label, text FROM inbox")
    assert (evaluation.trained, evaluation.accuracy) == (1, pytest.approx(1 / 3))
    assert reader.export(tmp_path / "m.parquet") == 3
    views = [name for (name,) in place.sql("SHOW TABLES FROM nbsql") if not name.startswith("_")]
    assert len(views) == 11
    assert all(place.sql(f"SELECT * FROM nbsql.{view}", user="reader") for view in views)
    with pytest.raises(nbsql.DatabaseError, match="Access Denied"):
        reader.train(["dd"], [1])

    shuffled = "SELECT id, IF(id % 2 = 0, 'aa', 'bb') AS text FROM (SELECT random(999999) AS id FROM inbox, inbox)"
    assert [row.label == 1 + row.id % 2 for row in reader.predict(query=shuffled)] == [True] * 16


@on_trino
def test_the_printed_query_can_be_a_view_that_follows_the_model(place, trained):
    place.sql(f"CREATE VIEW scored AS {trained.sql(table='inbox')}")
    trained.train(["zz zz"], [3])

    expected = [(row.id, str(row.label), pytest.approx(row.probability)) for row in trained.predict(table="inbox")]
    assert sorted(place.sql("SELECT id, label, probability FROM scored", user="reader")) == expected


@on_trino
def test_predictions_into_a_table(place, trained):
    def stored():
        return sorted(place.sql("SELECT id, label FROM scored WHERE rank = 1")), len(place.sql("TABLE scored"))

    assert trained.predict(table="inbox", into="scored", top=5).scored == 4
    assert stored() == ([(1, 1), (2, 2), (3, 2), (4, 2)], 8)

    place.sql("UPDATE inbox SET text = 'aa aa' WHERE id = 2")
    report = trained.predict(table="inbox", into="scored", top=5, incremental=True)
    assert (report.scored, report.unchanged) == (1, 3)
    assert stored() == ([(1, 1), (2, 1), (3, 2), (4, 2)], 8)

    with pytest.raises(nbsql.DatabaseError, match="Division by zero"):
        trained.predict(query="SELECT 1 / (id - 3) AS id, text FROM inbox", into="scored", replace=True)
    assert stored()[1] == 8
    with pytest.raises(nbsql.OutputError, match="is the source"):
        trained.predict(query="SELECT id, text FROM inbox", into="inbox", replace=True)

    trained.predict([{"text": "aa aa", "size": 1.5}], keep="size", into="scored", replace=True)
    assert place.sql("SELECT id, label, size FROM scored") == [(1, 1, 1.5)]


@on_trino
def test_a_read_creates_nothing_and_other_verbs_name_their_engine(place):
    absent = nbsql.connect(place.url, schema="absent")
    with pytest.raises(nbsql.ModelError, match="train one first"):
        absent.model("m").predict("aa")
    assert ("absent",) not in place.sql("SHOW SCHEMAS")

    model = nbsql.connect(place.sqlalchemy_engine()).model("m")
    for verb in (model.tune, model.audit, model.calibrate, model.held_out, model.unfollow):
        with pytest.raises(nbsql.SettingError, match="needs PostgreSQL"):
            verb()


@on_trino
def test_no_message_has_the_password(place):
    url = sa.make_url(place.url).set(password="hunter2").render_as_string(hide_password=False)
    with pytest.raises(nbsql.DatabaseError, match="cannot reach trino://nbsql@") as raised:
        nbsql.connect(url).models()
    assert "hunter2" not in str(raised.value)


def test_without_the_extra_the_error_names_it():
    program = "import sys; sys.modules['trino'] = None; import nbsql; nbsql.connect('trino://me@127.0.0.1/iceberg')"
    assert (
        "install nbsql with its extra [trino]"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
