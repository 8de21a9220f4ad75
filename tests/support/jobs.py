"""What the tests of jobs share."""

import subprocess
import time
import uuid
from contextlib import contextmanager
from typing import NamedTuple

import psycopg
import pytest
import sqlalchemy as sa

from support.places import literal
from support.postgres import binaries

ODD = "o'x\"; --%s"
TICKETS = [(1, "billing", "card declined"), (2, "bug", "app crashes"), (3, "billing", "refund my card")]

postgres_only = pytest.mark.engines("postgres")


def tickets(place, name="t", key="PRIMARY KEY", rows=TICKETS):
    place.table(name, f"id integer {key}, label text, text text", rows)


def many(first, last):
    """A query of made-up documents."""
    return (
        "SELECT i AS id, 'l' || (i % 3) AS label, 'w' || (i % 17) || ' v' || (i % 5) || ' u' || i AS text "
        f"FROM generate_series({first}, {last}) AS numbers (i)"
    )


def assert_as_fresh(place, model="m", query="SELECT * FROM t", **options):
    fresh = place.db.model("fresh")
    fresh.train(query=query, id="id", **options)
    assert place.state(model) == place.state("fresh")
    assert not any(place.db.model(model).check().column("mismatches"))
    fresh.drop()


def ids(place, model="m"):
    return sorted(id for (id,) in place.sql(f"SELECT document_id FROM nbsql.documents WHERE model = {literal(model)}"))


def connect(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def run_tool(name, *arguments, script=None):
    """One of the programs that come with the server. Gives what it printed."""
    done = subprocess.run([binaries() / name, *arguments], input=script, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def psql(url, script):
    return run_tool("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", url, script=script)


def wait_until_blocked(place, connection):
    deadline = time.monotonic() + 60
    while not place.sql(f"SELECT 1 FROM pg_locks WHERE pid = {connection.info.backend_pid} AND NOT granted"):
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Role(NamedTuple):
    name: str
    url: str


@contextmanager
def roles(place):
    """Gives a function that makes a login role with no grants."""
    if place.sql("SHOW is_superuser") != [("on",)]:
        pytest.skip("making roles needs a superuser")
    made = []

    def make():
        made.append(name := f"nbsql_role_{uuid.uuid4().hex[:12]}")
        place.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
        return Role(name, sa.make_url(place.url).set(username=name, password=name).render_as_string(False))

    try:
        yield make
    finally:
        for name in made:
            place.sql(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")
