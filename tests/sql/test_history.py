"""history, updated_at and scored_at."""

from datetime import UTC, datetime

import pytest
from support.command_line import run
from support.jobs import TICKETS, connect, postgres_only, roles, tickets
from support.topics import topics

import nbsql


def entries(model):
    return [(row.verb, row.writes, row.added, row.replaced, row.removed, row.documents) for row in model.history()]


@pytest.mark.core
def test_the_history_stays_with_the_name_until_it_is_dropped(place, db, model):
    model.train(TICKETS)
    live = model.copy("live")
    model.copy("live", replace=True)
    assert entries(live) == [("copy", 1, 0, 0, 0, 3)] * 2
    [row], info = model.history(), model.info()
    assert (row.verb, row.added, row.version, row.changed_at) == ("train", 3, info.version, info.updated_at)
    assert info.updated_at == datetime.fromtimestamp(info.version / 1000, UTC)
    assert (row.role is None) == (place.engine == "duckdb")
    live.drop()
    assert place.sql("SELECT model, verb FROM nbsql.history") == [("m", "train")]


def test_each_verb_that_changes_a_model_leaves_one_row(place, db, model, tmp_path):
    rows = topics(30, seed=1)
    model.train(rows[:20])
    model.sync([(rows[2][0], "a", "edited"), *rows[3:]])
    for _ in ("a change", "none"):
        model.configure(alpha=0.5)
        model.forget(rows[3][0], rows[4][0])
    model.sync(rows, dry_run=True)
    with pytest.raises(nbsql.SourceError):
        model.sync(rows[:2])
    model.calibrate()
    model.tune()
    model.check(repair=True)
    model.export(tmp_path / "m.parquet")
    model.import_(tmp_path / "m.parquet", replace=True)
    assert entries(model) == [
        ("train", 1, 20, 0, 0, 20),
        ("sync", 1, 10, 1, 2, 28),
        ("configure", 1, 0, 0, 0, 28),
        ("forget", 1, 0, 0, 2, 26),
        *((verb, 1, 0, 0, 0, 26) for verb in ("calibrate", "tune", "repair")),
        ("import", 1, 26, 0, 0, 26),
    ]
    model.promote("live")
    model.train(rows[:2])
    model.promote("live", tolerance=1)
    assert [row["verb"] for row in run("history", "live", "--db", place.url, "--format", "json").json] == [
        "promote"
    ] * 2
    assert datetime.fromisoformat(run("history", "live_previous", "--db", place.url).rows[0]["changed_at"]).tzinfo
    assert 'no model "absent"' in run("history", "absent", "--db", place.url).error


def test_small_writes_are_summed_and_the_table_is_folded(place, model):
    model.train(TICKETS)
    model.train([(4, "bug", "one")])
    # The hundredth entry folds those before it.
    place.sql("UPDATE nbsql._history SET entry = entry + 96")
    for id in (5, 6):
        model.train([(id, "bug", "another")])
    small = entries(model)[1:]
    assert (sum(row[1] for row in small), sum(row[2] for row in small), small[-1][-1]) == (3, 3, 6)
    days = len({row.changed_at.astimezone(UTC).date() for row in model.history()[1:]})
    assert place.sql("SELECT count(*) FROM nbsql._history") == [(1 + days,)]


@postgres_only
def test_it_stays_small_under_follow_and_names_the_writer(place, model):
    tickets(place)
    model.follow("t")
    with roles(place) as make:
        writer = make()
        place.sql(f"GRANT ALL ON t TO {writer.name}")
        with connect(writer.url) as connection:
            for id in range(10, 220):
                connection.execute(f"INSERT INTO t VALUES ({id}, 'bug', 'text {id}')")
            connection.execute("TRUNCATE t")
    first, *others = model.history()
    assert (first.verb, {(row.verb, row.role) for row in others}) == ("sync", {("follow", writer.name)})
    assert [sum(row[name] for row in others) for name in ("writes", "added", "removed")] == [211, 210, 213]
    # Midnight may fall between the commits.
    assert len(others) <= 2
    assert place.sql("SELECT count(*) FROM nbsql._history")[0][0] <= 15


def test_scored_at_changes_only_with_a_rows_prediction(place, model):
    model.train(TICKETS)
    tickets(place)
    job = {"table": "t", "into": "scored", "incremental": True}
    model.predict(**job)
    place.sql("UPDATE scored SET scored_at = '2020-01-01 00:00+00'; UPDATE t SET text = 'edited' WHERE id = 2")
    model.predict(**job)
    assert place.sql("SELECT id FROM scored WHERE scored_at > '2021-01-01'") == [(2,)]

    place.sql("ALTER TABLE scored DROP COLUMN scored_at; UPDATE t SET text = 'as 0.1.0 made it'")
    assert model.predict(**job).scored == 3
    place.sql("ALTER TABLE scored ADD COLUMN scored_at text; UPDATE scored SET scored_at = 'mine'")
    model.predict(table="t", into="scored", replace=True)
    assert place.sql("SELECT DISTINCT scored_at FROM scored") == [("mine",)]
    model.predict(query="SELECT *, 'kept' AS scored_at FROM t", into="other", keep="scored_at")
    assert place.sql("SELECT DISTINCT scored_at FROM other") == [("kept",)]
