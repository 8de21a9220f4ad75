"""kill -9 at random moments: twenty for each verb with NBSQL_TEST_FULL=1, and otherwise two."""

import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from job_helpers import FULL, many
from support.places import Place
from support.postgres import PostgresServer

POINTS = 20 if FULL else 2
BEFORE, AFTER = many(1, 1500), many(500, 2500)

# It imports and compiles the install first, so that the kills fall in the verb itself.
CLIENT = """
import sys, nbsql
url, verb, query = sys.argv[1:]
if verb == "upgrade":
    nbsql.install_script() if url.startswith("postgres") else nbsql.connect(":memory:").upgrade()
db = nbsql.connect(url)
db.models()
print("ready", flush=True)
db.upgrade() if verb == "upgrade" else getattr(db.model("m"), verb)(query=query, id="id")
db.close()
print("done", flush=True)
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
    client = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert client.stdout.readline() == "ready\n"
    return client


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
        began = time.monotonic()
        assert client.stdout.readline() == "done\n"
        duration = time.monotonic() - began
    after, chance, outcomes = state(), random.Random(verb), Counter()
    assert before != after
    for point in range(POINTS):
        reset(place, verb)
        with start(place, verb) as client:
            time.sleep(duration * 1.1 * (point + chance.random()) / POINTS)
            kill(client)
        found = state()
        assert found in (before, after)
        outcomes["before" if found == before else "after"] += 1
        if verb == "upgrade":
            place.db.upgrade()
        else:
            assert not any(place.db.model("m").check().column("mismatches"))
            getattr(place.db.model("m"), verb)(query=AFTER, id="id")
        assert state() == after
    print(place.engine, verb, dict(outcomes))


@pytest.mark.parametrize("verb", ["train", "sync", "upgrade"])
def test_a_killed_client(new_place, verb):
    kill_at_random(new_place, verb, subprocess.Popen.kill)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("verb", ["train", "sync", "upgrade"])
def test_a_killed_server(verb):
    # The operating system lives on, and keeps what was written without a flush.
    with PostgresServer(fsync="off") as server:
        place = Place("postgres", server.url)

        def kill(client):
            server.kill()
            client.wait()
            server.start()

        with place.db:
            kill_at_random(place, verb, kill)
