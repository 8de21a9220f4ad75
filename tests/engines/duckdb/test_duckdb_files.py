import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import duckdb
import pytest

import nbsql
from nbsql.engines.duckdb import files


def trained(path):
    with nbsql.connect(path) as db:
        db.model("m").train(["aa", "bb"], ["x", "y"])
    return path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("original") / "models.duckdb")


@pytest.fixture
def path(original, tmp_path):
    return original.copy_into(tmp_path)


@contextmanager
def held_by_another_process(path, read_only):
    script = f"import sys, duckdb; held = duckdb.connect(sys.argv[1], {read_only}); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline()
        yield


def test_one_writer_or_many_readers(path, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 0.1)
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
    [("nbsql", "nbsql", "nbsql.nbsql"), ("NBSQL", "NBSQL", "nbsql.nbsql"), ("memory", "o'x y", "nbsql")],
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


def test_a_sqlite_file_is_refused_with_no_extension_looked_for(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "app.db")) as other:
        other.execute("CREATE TABLE t (a)")
    before = path.read_bytes()
    # A download would be from this folder, so none leaves the machine.
    url = f"duckdb:///{path}?autoinstall_extension_repository={tmp_path}&custom_extension_repository={tmp_path}"
    for verb in (nbsql.Database.models, nbsql.Database.upgrade):
        with pytest.raises(nbsql.DatabaseError, match="not a valid DuckDB database"):
            verb(nbsql.connect(url))
    assert path.read_bytes() == before


@pytest.mark.parametrize("read_only", [True, False])
def test_the_file_is_free_as_soon_as_a_verb_returns(path, read_only):
    model = nbsql.connect(path).model("m")
    for verb in (lambda: model.classify("aa"), lambda: model.train(["cc"], ["z"])):
        verb()
        with duckdb.connect(path, read_only=read_only) as client:
            assert client.execute("SELECT count(*) FROM nbsql.models").fetchall() == [(1,)]


@pytest.mark.parametrize("read_only", [True, False])
def test_a_connection_to_the_same_file_keeps_its_settings_and_its_lock(path, read_only):
    with duckdb.connect(path, read_only=read_only) as mine, nbsql.connect(path) as db:
        settings = mine.execute("FROM duckdb_settings()").fetchall()
        assert db.model("m").classify("bb") == "y"
        if read_only:
            with pytest.raises(nbsql.DatabaseError, match="close that connection"):
                db.model("m").train(["cc"], ["z"])
        else:
            db.model("m").train(["cc"], ["z"])
            assert mine.execute("SELECT documents FROM nbsql.models").fetchall() == [(3,)]
        assert mine.execute("FROM duckdb_settings()").fetchall() == settings
        writer = [sys.executable, "-c", "import sys, duckdb; duckdb.connect(sys.argv[1])", path]
        assert "lock" in subprocess.run(writer, capture_output=True, text=True).stderr


@pytest.mark.parametrize("link", [False, True])
def test_a_file_that_is_swapped_under_a_busy_reader_is_read_at_once(path, tmp_path, link):
    with nbsql.connect(new := shutil.copy(path, tmp_path / "new.duckdb")) as db:
        db.model("m").train(["aa aa aa"], ["new"])
    if link:
        path.symlink_to(path.rename(tmp_path / "old.duckdb"))
        (tmp_path / "link").symlink_to(new)
    model, labels = nbsql.connect(path).model("m"), []

    def swap(table):
        (tmp_path / ("link" if link else "new.duckdb")).replace(path)
        labels.extend([*table["label"].to_pylist(), pool.submit(model.classify, "aa").result(60)])

    with ThreadPoolExecutor(1) as pool:
        model.predict(["aa"], output=swap)
    assert [*labels, model.classify("aa")] == ["x", "new", "new"]


def test_a_writer_gets_its_turn_among_busy_readers(path):
    model = nbsql.connect(path).model("m")

    def read():
        while not (writes and all(write.done() for write in writes)):
            assert model.classify("bb") == "y"

    writes = []
    with ThreadPoolExecutor(5) as pool:
        reads = [pool.submit(read) for _ in range(3)]
        writes += [pool.submit(model.train, ["cc"], ["z"], ids=[id]) for id in "ab"]
    assert [job.exception() for job in reads + writes] == [None] * 5
    assert model.info().documents == 4
