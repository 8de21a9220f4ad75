"""What nbsql.connect takes, and what becomes of a connection between verbs and during one."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import psycopg
import pytest
import sqlalchemy as sa
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import create_async_engine
from support.command_line import run
from support.postgres import free_port
from support.sizes import FULL

import nbsql

postgres_only = pytest.mark.engines("postgres")


@pytest.fixture
def trained(model):
    model.train(["aa", "bb"], ["x", "y"])
    return model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@postgres_only
@pytest.mark.parametrize(
    "form",
    [
        "service=mine",
        " service = mine application_name='a b'",
        "user={user} host={host} port={port} dbname={dbname}",
        "port={closed},{port} host={host},{host} user={user} dbname={dbname}",
        "postgresql://{user}@{host}:{closed},{host}:{port}/{dbname}?target_session_attrs=read-write",
        "postgresql://{user}@%2Fno%2Fsocket:{closed},{host}:{port}/{dbname}",
        "postgresql:///{dbname}?host={host},{host}&port={port}&user={user}",
        "postgresql:///{dbname}?host={host}:{closed}&host={host}:{port}&user={user}",
        "postgres://?service=mine",
    ],
)
def test_each_of_libpqs_forms_reaches_the_server(place, trained, folder, monkeypatch, form):
    parameters = psycopg.conninfo.conninfo_to_dict(place.url)
    (services := folder / "services").write_text("[mine]\n" + "".join(f"{k}={v}\n" for k, v in parameters.items()))
    monkeypatch.setenv("PGSERVICEFILE", str(services))
    monkeypatch.setenv("PGPASSWORD", parameters.get("password", "unused"))
    assert run("models", "--db", form.format(**parameters, closed=free_port())).rows[0]["model"] == "m"


@pytest.mark.parametrize(
    "address",
    [
        "md:analytics",
        "md:analytics?motherduck_token=s3cret",
        "duckdb:///md:analytics",
        "duckdb://models.duckdb",
        "ducklake:lake.duckdb",
        "sqlite:app.db",
        ":memory:named",
        "ada:s3cret@localhost",
        "Host=localhost;Password=s3cret",
        "hots=localhost password=s3cret",
        "postgresql://u:a/s3cret@localhost,localhost/d",
        "",
    ],
)
def test_an_address_that_is_not_understood_makes_no_file(folder, address):
    assert "s3cret" not in run("upgrade", "--db", address).error
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("address", ["./md:analytics", "alpha=0.1.duckdb", "./service=mine"])
def test_a_file_may_have_an_odd_name(folder, address):
    duckdb.connect(folder / address).close()
    assert nbsql.connect(address).name == address
    assert len(nbsql.connect(address).models()) == 0


def native_connection(place, autocommit):
    if place.engine == "postgres":
        return psycopg.connect(place.url, autocommit=autocommit, row_factory=dict_row)
    connection = duckdb.connect(place.url)
    return connection if autocommit else connection.begin()


def test_a_drivers_connection_in_a_transaction_is_never_committed(place, trained):
    with native_connection(place, autocommit=False) as connection:
        connection.execute("CREATE TEMP TABLE mine AS SELECT 1 AS id, 'z' AS label, 'cc' AS text")
        with nbsql.connect(connection) as db:
            db.model("m").train(table="mine", id="id")
            assert db.model("m").predict(table="mine").column("label") == ["z"]
        connection.rollback()
    assert trained.info().documents == 2


def test_a_drivers_connection_outside_a_transaction_has_each_verb_whole(place, trained):
    with native_connection(place, autocommit=True) as connection:
        model = nbsql.connect(connection).model("m")
        with pytest.raises(nbsql.SettingError):
            model.train(["dd"], ["w"], priors={"x": 1.0})
        model.train(["cc"], ["z"])
        assert (model.classify("cc"), model.classify(["aa", "cc"])) == ("z", ["x", "z"])
    assert trained.info().documents == 3


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize(
    "setting", ["default_collation = 'nocase'", "default_order = 'desc'", "integer_division = true"]
)
def test_a_duckdb_setting_that_would_change_the_results_is_refused(place, trained, setting):
    with duckdb.connect(place.url) as connection, pytest.raises(nbsql.DatabaseError, match=setting.split()[0]):
        nbsql.connect(connection.execute(f"SET {setting}")).model("m").classify("aa")


@postgres_only
def test_async_connections_work_side_by_side_through_run_sync(place, trained):
    engine = create_async_engine(place.url.replace("postgresql:", "postgresql+psycopg:"))

    async def learn(word, commit):
        async with engine.connect() as connection:
            model = await connection.run_sync(lambda plain: nbsql.connect(plain).model("m"))
            # The second waits for the first's lock, which only a free event loop can let go of.
            await connection.run_sync(lambda _: model.train([word] * 200, [word] * 200, ids=range(200)))
            labels = await connection.run_sync(lambda _: [model.classify(word), *model.classify([word])])
            await (connection.commit() if commit else connection.rollback())
        return labels

    async def main():
        try:
            with pytest.raises(nbsql.DatabaseError, match="run_sync"):
                nbsql.connect(engine)
            return await asyncio.gather(learn("cc", commit=True), learn("dd", commit=False))
        finally:
            await engine.dispose()

    assert asyncio.run(main()) == [["cc", "cc"], ["dd", "dd"]]
    assert trained.priors().column("label") == ["cc", "x", "y"]


@pytest.mark.skipif(not FULL, reason="installs from an index: set NBSQL_TEST_FULL=1")
@pytest.mark.packaging
def test_duckdb_engine_may_be_installed_too(folder):
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", "other", "duckdb-engine"]
    subprocess.run(install, check=True, capture_output=True)
    script = """
import sqlalchemy as sa, duckdb_sqlalchemy, nbsql
model = nbsql.connect("m.duckdb").model("m")
model.train(["aa", "bb"], ["x", "y"])
for dialect in ("duckdb+duckdb_sqlalchemy", "duckdb"):
    with sa.create_engine(f"{dialect}:///m.duckdb", poolclass=sa.NullPool).connect() as connection:
        print(model.classify("aa"), nbsql.connect(connection).model("m").classify("bb"))
"""
    environment = os.environ | {"PYTHONPATH": "other"}
    ran = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert ran.stdout == "x y\n" * 2, ran.stderr


@postgres_only
@pytest.mark.parametrize("given", ["url", "engine"])
def test_connections_that_the_server_closed_are_replaced(place, trained, given):
    engine = sa.create_engine(place.url.replace("postgresql:", "postgresql+psycopg:"))
    with nbsql.connect(engine if given == "engine" else place.url) as db:
        model = db.model("m")
        for verb in (lambda: model.classify("bb") == "y", lambda: model.train(["cc"], ["z"]).added == 1):
            # This leaves two connections in the pool.
            model.predict(["aa"], output=lambda _: model.info())
            place.sql(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
            assert verb()
    engine.dispose()


def test_a_write_from_an_output_function_works_or_is_refused_at_once(place, trained):
    def learn(table):
        assert trained.classify("bb") == "y"
        trained.train(["cc"], ["z"])

    if place.engine == "duckdb":
        with pytest.raises(nbsql.DatabaseError, match="inside another verb"):
            trained.predict(query="SELECT 'aa' AS text", output=learn)
    trained.predict(["aa"], output=learn)
    assert trained.info().documents == 3


def test_a_write_from_a_source_is_refused_at_once(db, trained):
    def texts():
        yield from ["aa"] * 200_000
        db.model("other").train(["cc"], ["z"])

    with pytest.raises(nbsql.DatabaseError, match="inside another verb"):
        trained.train(texts(), ("x" for _ in range(200_000)))
    assert db.models().column("documents") == [2]


def test_tokenize_needs_no_model_and_creates_nothing(new_place):
    for db in (nbsql.connect(":memory:"), new_place.db):
        assert db.tokenize("X x, Y") == {"x": 2, "y": 1}
    assert not os.path.exists(new_place.url)


def test_the_docs_name_icebergs_retention_properties_for_old_and_new_trino():
    page = (Path(__file__).parents[2] / "docs" / "engines.md").read_text("utf-8")
    for name in ("expire-snapshots", "remove-orphan-files"):
        assert f"`iceberg.{name}.min-retention`" in page
        assert f"`iceberg.{name.replace('-', '_')}.min-retention`" in page
