"""A write is whole or absent, though Trino has no transaction to make it so."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from trino_helpers import debris, seen, wait_for

import nbsql
lazy from nbsql.engines.trino.commits import commit
lazy from nbsql.engines.trino.storage import Version
lazy from nbsql.io.readers import read_rows

pytestmark = pytest.mark.engines("trino")

MANY = (
    "SELECT 1000 * a + b AS id, 'l' || CAST(b % 3 AS VARCHAR) AS label, "
    "array_join(transform(sequence(1, 50), w -> 'w' || CAST((a + b * w) % 99 AS VARCHAR)), ' ') AS text "
    "FROM UNNEST(sequence(0, 19)) AS x (a), UNNEST(sequence(1, 1000)) AS y (b)"
)


def nodes():
    if "NBSQL_TEST_TRINO_NODES" not in os.environ:
        pytest.skip("needs a cluster that scripts/trino-cluster started")
    return Path(os.environ["NBSQL_TEST_TRINO_NODES"])


def test_of_two_writers_that_saw_one_version_the_second_fails_and_leaves_nothing(place, model):
    for first, second in ((1, 2), (3, 4)):
        # In the first round, both create the model.
        with pytest.raises(nbsql.ConflictError, match="run this again"), model._engine.session("create") as session:  # noqa: PT012
            session.write(read_rows(["bb"], labelled=True, labels=["y"], ids=[second]), None, model="m", verb="train")
            model.train(["aa"], ["x"], ids=[first])
        assert debris(place) == []
    assert seen(place) == [("m", "1", "x", 1), ("m", "3", "x", 1), ("m", "aa", "", 2)]


def test_commits_at_the_same_moment_have_one_winner_for_each_model(place):
    engine = place.db._engine

    def wins(version):
        try:
            commit(engine._client, engine._schema, version)
        except nbsql.ConflictError:
            return 0
        return version.model_id

    for generation in range(3):
        with ThreadPoolExecutor(5) as pool:
            winners = list(pool.map(wins, [Version(model_id, generation) for model_id in (1, 1, 1, 2, 2)]))
        assert sorted(winners) == [0, 0, 0, 1, 2]
    assert sorted(place.sql("SELECT model_id, generation FROM nbsql._models")) == [(1, 3), (2, 3)]


def test_writers_that_run_side_by_side_land_or_fail_clearly(place):
    def lands(name, word):
        try:
            return place.db.model(name).train([word], ["x"], ids=[word]).added == 1
        except nbsql.ConflictError:
            return False

    writes = [("m", "aa"), ("m", "bb"), ("other", "cc")]
    with ThreadPoolExecutor(3) as pool:
        landed = [write for write, won in zip(writes, pool.map(lambda w: lands(*w), writes), strict=True) if won]
    assert {name for name, _ in landed} == {"m", "other"}
    assert seen(place) == sorted((name, word, label, 1) for name, word in landed for label in ("x", ""))
    assert debris(place) == []


def test_a_reader_keeps_its_version_through_a_write_and_its_sweep(place, model):
    model.train(["aa", "bb"], ["x", "y"], ids=[1, 2])
    with model._engine.session("read") as session:
        model.sync(["aa", "cc"], ["z", "y"], ids=[1, 3])
        assert debris(place) == []
        assert [(row["document_id"], row["label"], row["term"]) for row in session.view("occurrences")] == [
            ("1", "x", "aa"),
            ("2", "y", "bb"),
        ]
        assert [row["term"] for row in session.view("vocabulary")] == ["aa", "bb"]
    assert model.classify("aa") == "z"


def test_a_killed_client_and_a_killed_worker_leave_the_model_as_it_was(place, model):
    worker = int((nodes() / "worker-2" / "pid").read_text())
    model.train(["aa", "bb"], ["x", "y"], ids=[1, 2])
    before = seen(place)

    def batches():
        return place.sql('SELECT count(*) FROM nbsql."_occurrences$partitions"')[0][0]

    train = f"import nbsql; nbsql.connect({place.url!r}).model('m').train(query={MANY!r}, id='id')"
    with subprocess.Popen([sys.executable, "-c", train]) as client:
        wait_for(lambda: batches() > 1 or client.poll() is not None)
        client.kill()
    assert client.returncode == -signal.SIGKILL
    assert seen(place) == before
    assert {"_occurrences", "_removed_documents"} < set(debris(place))

    storing = "SELECT 1 FROM system.runtime.queries WHERE state = 'RUNNING' AND query LIKE 'INSERT%._occurrences (%'"
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(model.train, query=MANY, id="id")
        wait_for(lambda: place.sql(storing) or training.done())
        os.kill(worker, signal.SIGKILL)
        assert isinstance(training.exception(), nbsql.DatabaseError)
    wait_for(lambda: (nodes() / "worker-2" / "log").read_text().count("SERVER STARTED") > 1)
    wait_for(lambda: place.sql("SELECT count(*) FROM system.runtime.nodes WHERE state = 'active'") == [(3,)])
    assert seen(place) == before

    report = model.train(query=MANY, id="id")
    assert (report.added, report.replaced, report.documents) == (19_998, 2, 20_000)
    assert place.sql("SELECT sum(occurrences), count(*) FROM nbsql.vocabulary") == [(20_000 * 50, 99)]
    assert debris(place) == []


def test_a_commit_that_was_not_swept_hides_what_it_removed_until_a_rerun_deletes_it(place, model, monkeypatch):
    model.train(["aa", "bb"], ["x", "y"], ids=[1, 2])
    with monkeypatch.context() as patched:
        patched.setattr(model._engine, "_sweep", lambda version: None)
        model.forget(2)
    assert seen(place) == [("m", "1", "x", 1), ("m", "aa", "", 1)]
    assert "_removed_occurrences" in debris(place)

    assert model.forget(2).not_found == 1
    assert debris(place) == []
    assert place.sql("SELECT term FROM nbsql._occurrences") == [("aa",)]


def test_the_documented_purge_takes_a_forgotten_document_out_of_every_file(place, model):
    def files_that_tell():
        files = [file for file in (nodes() / "warehouse" / "nbsql").rglob("*") if file.is_file()]
        data = [file for file in files if file.suffix == ".parquet"]
        return [file for file in data if "secret" in str(pq.ParquetFile(file).read().to_pylist())]

    model.train(["shared", "shared secretword"], ["x", "secretlabel"], ids=["1", "secretid"])
    model.forget("secretid")
    tables = ("_occurrences", "_documents", "_counts", "_labels")
    assert "secret" not in str([place.sql(f"SELECT * FROM nbsql.{table}") for table in tables])
    assert files_that_tell()

    page = (Path(__file__).parents[3] / "docs" / "engines.md").read_text()
    purge = re.findall(r"(?m)^ALTER TABLE nbsql\._occurrences (.*);$", page.replace("'7d'", "'0s'"))
    for table in tables:
        for statement in purge:
            place.sql(f"ALTER TABLE nbsql.{table} {statement}")
    assert files_that_tell() == []
    assert seen(place) == [("m", "1", "x", 1), ("m", "shared", "", 1)]


def test_copy_replace_and_drop(place, model):
    model.train(["aa", "bb"], ["x", "y"], ids=[1, 2])
    live = place.db.model("a live one")
    live.train(["cc"], ["z"])
    model.copy(live.name, replace=True)
    model.drop()

    assert [row[1:] for row in seen(place)] == [("1", "x", 1), ("2", "y", 1), ("aa", "", 1), ("bb", "", 1)]
    assert place.db.models().column("model") == [live.name]
    assert debris(place) == []


def test_a_query_is_run_once_and_a_long_document_arrives_whole(model):
    model.train(query="SELECT CAST(uuid() AS VARCHAR) AS id, 'x' AS label, 'aa' AS text FROM UNNEST(sequence(1, 9))")
    model.train(["it's " * 300_000], ["y"])
    assert (model.info().documents, model.info().occurrences) == (10, 600_009)
