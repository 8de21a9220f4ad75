import csv
import gzip
import io
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory
from support.corpora import sampled_file
from support.jobs import many, postgres_only, psql, roles, tickets
from support.places import postgres_database
from support.postgres import free_port

import nbsql
from nbsql.engines import revisions
from nbsql.engines.duckdb.dialect import DIALECT as DUCKDB
from nbsql.engines.postgres.dialect import DIALECT
from nbsql.sql.model import tables


def test_head_is_alembics_head():
    assert ScriptDirectory(str(files("nbsql.migrations"))).get_heads() == [revisions.HEAD]


def test_the_tables_that_queries_see_are_the_migrated_ones(place):
    dialect = DUCKDB if place.engine == "duckdb" else DIALECT
    for table in (tables.MODELS, tables.HISTORY, *dialect.contents):
        types = ", ".join(f'"{name}" {dialect.type_name(kind)}' for name, kind in table.columns.items())
        place.sql(f"CREATE TABLE {table.name} ({types})")
        columns = (
            "SELECT column_name, data_type, udt_name, numeric_precision, numeric_scale FROM information_schema.columns "
            f"WHERE table_name = '{table.name}' AND table_schema = {{}} ORDER BY 1"
        )
        assert place.sql(columns.format("'nbsql'")) == place.sql(columns.format("current_schema()")) != []


def test_every_public_object_has_a_comment(place):
    listing = {
        "postgres": "SELECT relname, obj_description(oid, 'pg_class') FROM pg_class "
        "WHERE relnamespace = 'nbsql'::regnamespace AND relkind <> 'i' UNION ALL "
        "SELECT proname, obj_description(oid, 'pg_proc') FROM pg_proc WHERE pronamespace = 'nbsql'::regnamespace",
        "duckdb": "SELECT view_name, comment FROM duckdb_views() WHERE schema_name = 'nbsql' UNION ALL "
        "SELECT function_name, comment FROM duckdb_functions() WHERE schema_name = 'nbsql'",
    }
    public = {name: comment for name, comment in place.sql(listing[place.engine]) if not name.startswith("_")}
    assert {"classify", "theta_multinomial"} <= public.keys()
    assert [name for name, comment in public.items() if comment in (None, "", "Internal.")] == []


@postgres_only
def test_no_security_definer_function_is_public(place):
    public = "SELECT has_function_privilege('public', oid, 'EXECUTE') FROM pg_proc WHERE prosecdef"
    assert set(place.sql(public + " AND pronamespace = 'nbsql'::regnamespace")) == {(False,)}


@postgres_only
def test_psql_alone_from_install_to_confusion_matrix(new_place, tmp_path):
    train, test = (sampled_file("banking77", part, tmp_path) for part in ("train", "test"))
    printed = subprocess.run(
        [sys.executable, "-m", "nbsql", "sql", "--dialect", "postgresql"], capture_output=True, check=True, text=True
    )
    with roles(new_place) as make:
        analyst = make()
        new_place.sql(f"GRANT CREATE ON DATABASE {sa.make_url(new_place.url).database} TO {analyst.name}")
        psql(analyst.url, printed.stdout + "CREATE SCHEMA AUTHORIZATION CURRENT_USER")
        for name, path in (("train", train), ("test", test)):
            rows = gzip.decompress(path.read_bytes()).decode().replace("\r\n", "\n")
            load = f"CREATE TABLE {name} (id text, label text, text text); COPY {name} FROM STDIN CSV HEADER;"
            psql(analyst.url, f"{load}\n{rows}\\.\n")
        psql(analyst.url, "SELECT nbsql.train('intents', 'TABLE train')")

        def rows_of(query):
            return list(csv.reader(io.StringIO(psql(analyst.url, f"COPY ({query}) TO STDOUT CSV"))))

        predicted = rows_of("SELECT id, label, probability FROM nbsql.predict_query('intents', 'TABLE test')")
        one_by_one = rows_of("SELECT id, nbsql.classify('intents', text) FROM test")
        confusion = rows_of("SELECT * FROM nbsql.confusion('intents', 'TABLE test')")
        with nbsql.connect(analyst.url) as db, nbsql.connect(":memory:") as memory:
            memory.model("intents").train(train)
            for model in (db.model("intents"), memory.model("intents")):
                expected = {str(row.id): row for row in model.predict(test)}
                assert {id: label for id, label, _ in predicted} == {id: row.label for id, row in expected.items()}
                assert all(float(p) == pytest.approx(expected[id].probability) for id, _, p in predicted)
                cells = {(row.label, row.predicted, str(row.documents)) for row in model.evaluate(test).confusion}
                assert cells == set(map(tuple, confusion))
        assert dict(one_by_one) == {id: label for id, label, _ in predicted}
        print(len(predicted), "predictions,", sum(int(n) for a, b, n in confusion if a == b), "right")


@postgres_only
@pytest.mark.parametrize("level", ["read committed", "repeatable read"])
def test_four_first_trainings_at_once(new_place, level):
    database = sa.make_url(new_place.url).database
    new_place.sql(f"ALTER DATABASE {database} SET default_transaction_isolation = '{level}'")
    script = (
        "import sys, nbsql; nbsql.install_script(); print(flush=True); input();"
        "nbsql.connect(sys.argv[1]).model('m').train(query=sys.argv[2])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    jobs = [
        subprocess.Popen([sys.executable, "-c", script, new_place.url, many(first, first + 149)], **pipes)
        for first in range(0, 600, 150)
    ]
    for job in jobs:
        job.stdout.readline()
    for job in jobs:
        print(file=job.stdin, flush=True)
    for job in jobs:
        job.communicate()
    assert [job.returncode for job in jobs] == [0] * 4
    assert new_place.db.model("m").info().documents == 600


def test_a_newer_database_is_refused_untouched(place, model):
    model.train(["aa"], ["x"])
    state = place.state("m")
    place.sql("UPDATE nbsql._version SET version_num = '9999'")
    try:
        with nbsql.connect(place.url) as db:
            newer = db.model("m")
            for verb in (
                db.upgrade,
                db.models,
                newer.drop,
                lambda: newer.classify("aa"),
                lambda: newer.train(["b"], ["y"]),
            ):
                with pytest.raises(nbsql.DatabaseError, match="newer nbsql"):
                    verb()
        if place.engine == "postgres":
            for start in (None, revisions.HEAD):
                with pytest.raises(psycopg.Error):
                    place.sql(nbsql.install_script(start=start))
        assert place.sql("SELECT * FROM nbsql._version") == [("9999",)]
        assert place.state("m") == state
    finally:
        place.sql(f"UPDATE nbsql._version SET version_num = '{revisions.HEAD}'")


def test_a_users_view_and_alembic_history_survive_upgrade(new_place):
    new_place.table("alembic_version", "version_num text", [("theirs",)])
    tickets(new_place)
    model = new_place.db.model("m")
    model.follow("t") if new_place.engine == "postgres" else model.train(table="t")
    new_place.sql("CREATE VIEW mine AS SELECT * FROM nbsql.theta_multinomial")
    rows = sorted(new_place.sql("SELECT * FROM mine"))
    assert new_place.db.upgrade() == (revisions.HEAD, revisions.HEAD)
    if new_place.engine == "postgres":
        psql(new_place.url, nbsql.install_script(start=revisions.HEAD))
        assert model.info().stale is None
    assert sorted(new_place.sql("SELECT * FROM mine")) == rows != []
    assert new_place.sql("SELECT * FROM alembic_version") == [("theirs",)]


@pytest.mark.parametrize("schema", ["Text-Models 2", "select"])
def test_another_schema(place, schema):
    tickets(place)
    with nbsql.connect(place.url, schema=schema) as db:
        model = db.model("m")
        model.follow("t") if place.engine == "postgres" else model.train(table="t")
        place.sql("INSERT INTO t VALUES (4, 'bug', 'app')")
        db.upgrade()
        assert model.info().documents == (4 if place.engine == "postgres" else 3)
        assert model.train(query=many(10, 200)).added == 191
        assert model.copy("n").predict(table="t", into="scored").scored == 4
    assert place.sql(f"""SELECT "{schema}".classify('m', 'w1 v1 u86')""") == [("l2",)]
    assert list(place.db.models()) == []
    place.sql(f'DROP SCHEMA "{schema}" CASCADE')


def test_a_database_that_is_not_utf8_is_refused(find_postgres):
    latin = postgres_database(find_postgres(), "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with latin as url, nbsql.connect(url) as db, pytest.raises(nbsql.DatabaseError, match="UTF8, not LATIN1"):
        db.model("m").train(["aa"], ["x"])


def test_reads_create_nothing(new_place, tmp_path):
    model = new_place.db.model("m")
    assert list(new_place.db.models()) == []
    verbs = [model.info, model.evaluate, model.check, model.drop, lambda: model.classify("a"), lambda: model.forget(1)]
    for verb in [*verbs, lambda: model.export(tmp_path / "m.parquet"), lambda: model.predict(["a"], into="scored")]:
        with pytest.raises(nbsql.ModelError, match="no models"):
            verb()
    assert new_place.engine == "postgres" or not Path(new_place.url).exists()
    assert new_place.sql("SELECT * FROM information_schema.schemata WHERE schema_name = 'nbsql'") == []


@postgres_only
def test_no_message_has_the_password(place):
    secret = "s3cret-word"
    closed = f"127.0.0.1:{free_port()}"
    absent = sa.make_url(place.url).set(password=secret, database="absent").render_as_string(hide_password=False)
    for url in (
        absent,
        f"postgresql://me:{secret}@{closed}/db",
        f"postgres://me@{closed}/db?password={secret}",
        f"postgresql://me:a@{secret}@{closed}/db",
        f"postgresql://me:{secret}/x@{closed}/db",
        f"host=127.0.0.1 password={secret}",
    ):
        with pytest.raises(nbsql.DatabaseError) as raised:
            nbsql.connect(url).model("m").classify("a")
        assert secret not in str(raised.value)
    assert secret not in repr(nbsql.connect(absent)) + repr(nbsql.connect(absent).model("m"))
