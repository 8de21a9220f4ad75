"""A model that was used before a fork. Each case runs in a process of its own, which is killed if it hangs."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from support.sizes import FULL

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

WORDS = ["aa", "bb", "cc", "dd"]

PRELUDE = """
import os, sys, duckdb, psycopg, sqlalchemy as sa, nbsql
url = sys.argv[1]

def in_children(work, words=("aa", "bb", "cc")):
    '''The children end as programs do, and so free all that they inherited.'''
    children = []
    for word in words:
        if not (child := os.fork()):
            try:
                outcome = work(word)
            except nbsql.DatabaseError as error:
                outcome = "refused" if "fork" in str(error) else "locked" if "locked" in str(error) else error
            os.write(1, f"{outcome}\\n".encode())
            sys.exit()
        children.append(child)
    assert not any(os.waitpid(child, 0)[1] for child in children)
"""


@pytest.fixture
def trained(model):
    model.train(WORDS, WORDS)
    return model


@contextmanager
def with_its_children(*arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def outcomes(place, script):
    with with_its_children("-c", PRELUDE + script, place.url, stdout=subprocess.PIPE) as process:
        printed, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return sorted(printed.splitlines())


@pytest.mark.core
@pytest.mark.parametrize("given", ["url", "engine"])
def test_each_child_gets_its_own_answers(place, trained, given):
    engine = {
        "duckdb": "sa.create_engine(f'duckdb:///{url}', poolclass=sa.NullPool)",
        "postgres": "sa.create_engine(url.replace('postgresql:', 'postgresql+psycopg:'))",
        "trino": "sa.create_engine(url)",
    }[place.engine]
    # An Engine opens a DuckDB file for writing, so only one process at a time can use it.
    words = WORDS[:1] if (place.engine, given) == ("duckdb", "engine") else WORDS[:3]
    script = f"""
db = nbsql.connect({engine if given == "engine" else "url"})
model = db.model("m")
model.classify("dd")

def work(word):
    with db:
        return " ".join({{model.classify(word) for _ in range({100 if place.engine == "postgres" else 3})}})

in_children(work, {words})
print(model.classify("dd"))
"""
    assert outcomes(place, script) == [*words, "dd"]


def test_every_write_that_a_child_reports_lands(place, trained):
    script = """
model = nbsql.connect(url).model("m")
model.train(["ee"], ["ee"])
in_children(lambda word: model.train([word], ["new"], ids=[word]).added)
model.train(["ff"], ["ff"])
"""
    found = outcomes(place, script)
    assert set(found) - {"locked"} == {"1"}
    assert trained.info().documents == len(WORDS) + 2 + found.count("1")


def test_a_connection_of_the_parents_is_refused(place, trained):
    script = f"""
connection = {"duckdb" if place.engine == "duckdb" else "psycopg"}.connect(url)
model = nbsql.connect(connection).model("m")

def work(word):
    try:
        model.train([word], ["new"])
    except nbsql.DatabaseError as error:
        os.write(1, b"refused\\n" if "forked" in str(error) else b"failed\\n")
    # Closing the connection is not for nbsql to do, nor for this process.
    os._exit(0)

in_children(work, ["aa"])
{'model = nbsql.connect(url).model("m")' if place.engine == "duckdb" else ""}
in_children(work, ["bb"])
print(model.info().documents)
"""
    assert outcomes(place, script) == ["4", "refused", "refused"]


@pytest.mark.engines("duckdb")
def test_a_child_reads_a_database_in_memory_but_may_not_write(place):
    script = """
model = nbsql.connect(":memory:").model("m")
model.train(["aa", "bb"], ["aa", "bb"])
in_children(model.classify, ["aa", "bb"])
in_children(lambda word: model.train([word], [word]), ["cc"])
"""
    assert outcomes(place, script) == ["aa", "bb", "refused"]


SERVICE = """
import os, nbsql

model = nbsql.connect().model("m")
model.classify("aa")

def application(request, respond):
    answer = f"{model.classify(request['PATH_INFO'])} {os.getpid()}".encode()
    respond("200 OK", [("Content-Length", str(len(answer)))])
    return [answer]
"""


def test_a_preloaded_web_service_gives_each_request_its_own_label(place, trained, tmp_path):
    """For a minute with NBSQL_TEST_FULL=1."""
    (tmp_path / "service.py").write_text(SERVICE)

    def ask(word):
        client = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        client.request("GET", f"/{word}")
        label, worker = client.getresponse().read().decode().rsplit(maxsplit=1)
        client.close()
        assert label == word
        workers.add(worker)

    def keep_asking(word):
        ask(word)
        deadline = time.monotonic() + (60 if FULL else 1)
        while time.monotonic() < deadline or (len(workers) < 3 and time.monotonic() < deadline + 60):
            ask(word)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        workers, number = set(), listener.fileno()
        command = f"-m gunicorn --preload -w 3 --no-control-socket -b fd://{number} service:application".split()
        options = {"cwd": tmp_path, "env": os.environ | {"NBSQL_DB": place.url}, "pass_fds": [number]}
        with with_its_children(*command, **options) as server, ThreadPoolExecutor(8) as pool:
            list(pool.map(keep_asking, WORDS * 2))
            server.terminate()
            assert server.wait(60) == 0
    assert len(workers) == 3
