"""After forget and purge, a word that only the forgotten document had is in none of the database's files."""

from pathlib import Path

import duckdb
import psycopg
import pytest
from support.command_line import run
from support.jobs import postgres_only, roles, tickets

import nbsql
from nbsql.engines.postgres import purge

SECRET = "zqxjsecretword"


def files_with_the_secret(place):
    if place.engine == "duckdb":
        return [file for file in Path(place.url).parent.iterdir() if SECRET.encode() in file.read_bytes()]
    place.sql("CHECKPOINT")
    return place.sql(
        "SELECT file FROM pg_database, format('base/%s/', oid) AS folder, pg_ls_dir(folder) AS file "
        f"WHERE datname = current_database() AND position('{SECRET}' IN pg_read_binary_file(folder || file)) > 0"
    )


def train(place, others):
    model = place.db.model("m")
    model.train([f"{SECRET} aa", *others], [SECRET, *others], ids=[SECRET, *others])
    if place.engine == "postgres":
        place.sql("ANALYZE")
    return model


@pytest.mark.parametrize("others", [["aa", "bb"], []], ids=["some stay", "none stays"])
def test_nothing_of_a_forgotten_document_is_left(place, others):
    model = train(place, others)
    tickets(place)
    assert files_with_the_secret(place)
    model.forget(SECRET)
    before = place.state("m")
    assert run("purge", "--db", place.url).status == 0
    assert files_with_the_secret(place) == []
    assert place.state("m") == before
    model.train(table="t", id="id")
    assert place.sql("SELECT nbsql.classify('m', 'card declined')") == [("billing",)]


@pytest.mark.engines("duckdb")
def test_the_new_file_has_the_users_tables_and_the_old_ones_permissions(new_place):
    train(new_place, ["aa"])
    new_place.sql(
        "CREATE TABLE z (id integer PRIMARY KEY); CREATE TABLE a (id integer REFERENCES z); INSERT INTO z VALUES (1);"
        "INSERT INTO a VALUES (1); CREATE VIEW v AS SELECT id, nbsql.classify('m', 'aa') FROM a"
    )
    (path := Path(new_place.url)).chmod(0o600)
    with duckdb.connect(path), pytest.raises(nbsql.DatabaseError, match="close that connection"):
        new_place.db.purge()
    new_place.db.purge()
    assert new_place.sql("FROM v") == [(1, "aa")]
    assert new_place.sql("SELECT tags.storage_version FROM duckdb_databases() WHERE path > ''") == [("v1.0.0+",)]
    assert (path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (0o600, [path])


@postgres_only
def test_purge_says_so_when_it_cannot_erase(place, monkeypatch):
    monkeypatch.setattr(purge, "_PATIENCE_SECONDS", 0)
    model = train(place, ["aa"])
    with psycopg.connect(place.url) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        model.forget(SECRET)
        with pytest.raises(nbsql.DatabaseError, match="an open transaction"):
            place.db.purge()
    monkeypatch.undo()
    with roles(place) as make:
        place.sql(f"SELECT nbsql.grant_training('{(trainer := make()).name}')")
        with nbsql.connect(trainer.url) as db, pytest.raises(nbsql.DatabaseError, match="owner"):
            db.purge()
