"""kill -9 in the middle of a write: ten times for each verb with NBSQL_TEST_FULL=1, and otherwise once."""

import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.jobs import connect, many
from support.places import Place
from support.postgres import PostgresServer
from support.sizes import FULL

import nbsql

POINTS = 10 if FULL else 1
BEFORE, AFTER = many(1, 1500), many(500, 2500)

# No other process can see into a DuckDB transaction, so the client says when one has made its first change.
CLIENT = """
import sys, nbsql
from nbsql.engines.duckdb.runner import DuckRunner

def execute(runner, sql, plain=DuckRunner.execute):
    rows = plain(runner, sql)
    if getattr(runner, "has_written", False):
        DuckRunner.execute = plain
        print("writing", flush=True)
    return rows

DuckRunner.execute = execute
url, verb, query = sys.argv[1:]
db = nbsql.connect(url)
db.upgrade() if verb == "upgrade" else getattr(db.model("m"), verb)(query=query, id="id")
db.close()
print("done", flush=True)
"""

# A lock that a transaction takes as it changes the documents, or as it creates the tables.
WRITING = """
SELECT 1 FROM pg_locks JOIN pg_database ON pg_database.oid = database AND datname = current_database()
WHERE granted AND CASE WHEN to_regclass('nbsql._documents') IS NULL THEN mode = 'AccessExclusiveLock'
    ELSE relation = to_regclass('nbsql._documents') AND mode = 'RowExclusiveLock' END
"""

# One statement, since the commit of a killed client may still land.
MODEL = """
SELECT (SELECT md5(string_agg(document_id || label || term || count, ' ' ORDER BY document_id, term))
        FROM nbsql.occurrences),
    (SELECT md5(string_agg(term || occurrences, ' ' ORDER BY term)) FROM nbsql.vocabulary),
    (SELECT documents FROM nbsql.models)
"""
INSTALL = {
    "duckdb": "SELECT (SELECT count(*) FROM duckdb_columns() WHERE schema_name = 'nbsql'), "
    "(SELECT count(*) FROM duckdb_functions() WHERE schema_name = 'nbsql')",
    "postgres": "SELECT (SELECT count(*) FROM information_schema.columns WHERE table_schema = 'nbsql'), "
    "(SELECT count(*) FROM information_schema.routines WHERE routine_schema = 'nbsql')",
}


def start(place, verb):
    place.db.close()
    command = [sys.executable, "-c", CLIENT, place.url, verb, AFTER]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def is_seen_writing(place, client):
    """Waits until it is, or has ended."""
    if place.engine == "duckdb":
        return client.stdout.readline() == "writing\n"
    with connect(place.url) as watcher:
        while client.poll() is None:
            if watcher.execute(WRITING).fetchall():
                return True
            time.sleep(0.002)
    return False


def reset(place, verb):
    if verb != "upgrade":
        place.db.model("m").sync(query=BEFORE, id="id", allow_shrink=True)
    elif place.engine == "postgres":
        place.sql("DROP SCHEMA IF EXISTS nbsql CASCADE")
    else:
        place.db.close()
        Path(place.url).unlink(missing_ok=True)


def kill_at_random(place, verb, kill):
    def state():
        return place.sql(INSTALL[place.engine] if verb == "upgrade" else MODEL)

    reset(place, verb)
    before = state()
    with start(place, verb) as client:
        is_seen_writing(place, client)
        began = time.monotonic()
        assert client.stdout.readline() == "done\n"
        duration = time.monotonic() - began
    after, chance, landed, late = state(), random.Random(verb), 0, 0
    assert before != after
    while landed < POINTS:
        assert late < 10, "the kills keep missing the write"
        reset(place, verb)
        with start(place, verb) as client:
            had_begun = is_seen_writing(place, client)
            time.sleep(duration * (landed + chance.random()) / POINTS / 2**late)
            kill(client)
        found = state()
        assert found in (before, after)
        if had_begun and found == before:
            assert client.returncode != 0
            landed, late = landed + 1, 0
        else:
            late += 1
        if verb == "upgrade":
            place.db.upgrade()
        else:
            assert not any(place.db.model("m").check().column("mismatches"))
            getattr(place.db.model("m"), verb)(query=AFTER, id="id")
        assert state() == after


@pytest.mark.parametrize("verb", ["train", "sync", "upgrade"])
def test_a_killed_client(new_place, verb):
    kill_at_random(new_place, verb, subprocess.Popen.kill)


@pytest.fixture(scope="module")
def server():
    # The operating system lives on, and keeps what was written without a flush.
    with PostgresServer(fsync="off") as server:
        yield server


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("verb", ["train", "sync", "upgrade"])
def test_a_killed_server(server, verb):
    place = Place("postgres", server.url)

    def kill(client):
        # Finding the backends takes time, in which the client would commit.
        client.send_signal(signal.SIGSTOP)
        server.kill()
        client.send_signal(signal.SIGCONT)
        client.wait()
        server.start()

    with place.db:
        kill_at_random(place, verb, kill)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_first_call_after_the_server_restarts_works(server):
    with nbsql.connect(server.url) as db:
        before = db.models()
        server.kill()
        server.start()
        assert db.models() == before
