import subprocess
import sys
from contextlib import contextmanager

import duckdb
import pytest

import nbsql
from nbsql.engines.duckdb import files
from nbsql.engines.duckdb.files import SharedFile


def trained(path):
    with nbsql.connect(path) as db:
        db.model("m").train(["aa", "bb"], ["x", "y"])
    return path


@contextmanager
def held_by_another_process(path, read_only):
    script = f"import sys, duckdb; held = duckdb.connect(sys.argv[1], {read_only}); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline()
        yield


def test_one_writer_or_many_readers(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 0.1)
    path = trained(tmp_path / "models.duckdb")
    with nbsql.connect(path) as db:
        model = db.model("m")
        with held_by_another_process(path, False), pytest.raises(nbsql.DatabaseError, match="locked by another"):
            model.classify("aa")
        with held_by_another_process(path, True), held_by_another_process(path, True):
            assert model.classify(["aa", "bb"]) == ["x", "y"]
            with pytest.raises(nbsql.DatabaseError, match="locked by another"):
                model.train(["cc"], ["z"])
        assert model.train(["cc"], ["z"]).documents == 3


def test_an_idle_process_lets_go_of_the_file(tmp_path):
    with nbsql.connect(tmp_path / "models.duckdb") as db:
        db.model("m").train(["aa"], ["x"])
        script = "import sys, nbsql; nbsql.connect(sys.argv[1]).model('m').train(['bb'], ['y'])"
        subprocess.run([sys.executable, "-c", script, db.name], check=True)
        assert db.model("m").classify("bb") == "y"


@pytest.mark.parametrize(
    ("name", "renamed", "schema"),
    [("nbsql", "nbsql", "nbsql.nbsql"), ("NBSQL", "NBSQL", "nbsql.nbsql"), ("models", "o'x y", "nbsql")],
)
def test_any_client_can_score_whatever_the_file_is_called(tmp_path, name, renamed, schema):
    path = trained(tmp_path / f"{name}.duckdb").rename(tmp_path / f"{renamed}.duckdb")
    with nbsql.connect(path) as db:
        assert db.model("m").predict(["bb"], into="scored").scored == 1
    with duckdb.connect(path, read_only=True) as client:
        assert client.sql(f"SELECT {schema}.classify('m', t) FROM (VALUES ('bb')) AS v (t)").fetchall() == [("y",)]
        assert client.sql(f"SELECT label FROM {schema}.predict('m', 'bb', top := 2)").fetchall() == [("y",), ("x",)]
        assert client.sql(f"FROM {schema}.tokenize('A a')").fetchall() == [("a", 2)]
        assert "bb" in [row[0] for row in client.sql(f"FROM {schema}.explain('m', 'bb')").fetchall()]
        assert client.sql(f"SELECT count(*) FROM {schema}.theta_multinomial").fetchall() == [(4,)]


@pytest.mark.parametrize(("name", "renamed"), [("nbsql", "backup"), ("models", "nbsql")])
def test_upgrade_mends_a_file_renamed_to_or_from_the_schemas_name(tmp_path, name, renamed):
    path = trained(tmp_path / f"{name}.duckdb").rename(tmp_path / f"{renamed}.duckdb")
    with nbsql.connect(path) as db:
        db.upgrade()
        assert db.models().column("documents") == [2]


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    for name in ("notes.txt", "notes.csv"):
        (path := tmp_path / name).write_text("label,text\nx,precious\n")
        with nbsql.connect(path) as db, pytest.raises(nbsql.DatabaseError, match=name):
            db.model("m").train(["aa"], ["x"])
        assert path.read_text() == "label,text\nx,precious\n"


def test_closing_frees_the_handle_in_the_closing_thread(tmp_path):
    file = SharedFile(str(tmp_path / "m.duckdb"), {})
    with file.connection(write=True):
        handle = file._handle
    file.release()
    # This name, and the argument.
    assert sys.getrefcount(handle) == 2
