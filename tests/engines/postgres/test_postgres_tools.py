"""nbsql beside PgBouncer, pg_dump and dbt."""

import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from support.jobs import assert_as_fresh, many, postgres_only, psql, run_tool, tickets
from support.postgres import UNPRIVILEGED, free_port

import nbsql

pytestmark = postgres_only


@pytest.fixture
def pooled_url(place):
    program = shutil.which("pgbouncer", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if program is None:
        pytest.skip("pgbouncer is not installed")
    server, port = sa.make_url(place.url), free_port()
    password = f"password={server.password}" if server.password else ""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={server.host} port={server.port or 5432} user={server.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        url = server.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
        with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, **UNPRIVILEGED) as pooler:
            try:
                while pooler.poll() is None:
                    try:
                        psycopg.connect(url).close()
                        break
                    except psycopg.OperationalError:
                        time.sleep(0.05)
                yield url
            finally:
                pooler.kill()


def test_through_pgbouncer_in_transaction_mode(place, pooled_url):
    tickets(place)

    def job(name):
        with nbsql.connect(pooled_url) as db:
            model = db.model(name)
            model.train(query=many(1, 200))
            model.sync(table="t", allow_shrink=True)
            for _ in range(8):
                assert model.classify("app crashes") == "bug"
                assert model.classify(["card", "app"]) == ["billing", "bug"]
                assert model.predict(table="t", into=name, replace=True).scored == 3

    with ThreadPoolExecutor() as pool:
        list(pool.map(job, "abcd"))
    assert psql(pooled_url, "SELECT nbsql.classify('a', 'app')") == "bug\n"


def test_dump_and_restore_keep_models_and_followed_tables(place, model, open_place, tmp_path):
    tickets(place)
    model.follow("t")
    scored = "SELECT label FROM nbsql.predict_query('m', 'SELECT id, text FROM public.t')"
    place.sql(f"CREATE MATERIALIZED VIEW verdicts AS {scored}")
    run_tool("pg_dump", "-Fc", "-f", tmp_path / "dump", "-d", place.url)
    place.sql("DROP MATERIALIZED VIEW verdicts")
    with open_place("postgres") as restored:
        run_tool("pg_restore", "--exit-on-error", "-d", restored.url, tmp_path / "dump")
        assert restored.sql("TABLE verdicts") == place.sql(scored)
        assert restored.state("m") == place.state("m")
        assert restored.db.model("m").predict("card") == model.predict("card")
        restored.sql("INSERT INTO t VALUES (4, 'new', 'word'); DELETE FROM t WHERE id = 1")
        assert_as_fresh(restored)


def test_the_dbt_example_promotes_scores_new_rows_and_fails_on_drift(new_place, tmp_path):
    dbt = os.environ.get("NBSQL_TEST_DBT") or shutil.which("dbt")
    if dbt is None:
        pytest.skip("dbt is not installed: put it on PATH, or name it in NBSQL_TEST_DBT")
    project = shutil.copytree(Path(__file__).parents[3] / "examples" / "dbt", tmp_path / "dbt")
    url = sa.make_url(new_place.url)
    server = {
        "HOST": url.host,
        "PORT": url.port,
        "USER": url.username,
        "PASSWORD": url.password,
        "DATABASE": url.database,
    }
    environment = os.environ | {f"PG{name}": str(value) for name, value in server.items() if value}

    def build(status=0):
        done = subprocess.run([dbt, "build"], cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return new_place.sql("SELECT team FROM support.routed_inbox ORDER BY id")

    new_place.db.upgrade()
    assert build() == [("billing",), ("bug",), ("account",), (None,)]
    new_place.sql("UPDATE support.routed_inbox SET scored_at = '2020-01-01'")
    with open(project / "seeds" / "tickets.csv", "a") as seed:
        seed.writelines(f"{id},sales,a quote for {id} seats\n" for id in range(20, 60))
    with open(project / "seeds" / "inbox.csv", "a") as seed:
        seed.write("5,a quote for forty seats\n")
        seed.writelines(f"{id},wo ist paket {id}\n" for id in range(100, 160))
    assert build(status=1)[3:5] == [(None,), ("sales",)]
    assert new_place.sql("SELECT promoted, kept_as FROM support.promotion") == [(True, "tickets_previous")]
    assert new_place.sql("SELECT drifted, documents FROM support.inbox_drift") == [(True, 61)]
    assert new_place.sql("SELECT added, unchanged FROM support.candidate") == [(40, 12)]
