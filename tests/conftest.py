"""A test that takes `place`, `db`, `model` or `new_place` runs once on each engine.

Trino takes seconds for what the others do in milliseconds, so it runs only the tests that are marked `core`.
"""

import os
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest
from hypothesis import HealthCheck, settings
from support.places import Place, TrinoPlace, postgres_database
from support.postgres import PostgresServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_NO_CLUSTER = "needs a Trino cluster: run scripts/trino-cluster pytest -m trino"
TRINO = pytest.param(
    "trino", marks=[pytest.mark.trino, pytest.mark.skipif("NBSQL_TEST_TRINO" not in os.environ, reason=_NO_CLUSTER)]
)


def pytest_configure(config):
    # Many tests need no more than a document or two. Those of these notes ask for them with pytest.warns.
    for note in ("The model has", "The source has no labelled", "The model lacks these"):
        config.addinivalue_line("filterwarnings", f"ignore:{note}:nbsql.errors.NbsqlWarning")


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("engines")
        is_core = metafunc.definition.get_closest_marker("core")
        engines = only.args if only else ["duckdb", "postgres", *(["trino"] if is_core else [])]
        metafunc.parametrize("engine", [TRINO if engine == "trino" else engine for engine in engines])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a missing corpus, browser, server or tool must not pass unnoticed."""
    report = yield
    if report.skipped and os.environ.get("NBSQL_TEST_NO_SKIPS") == "1":
        report.outcome, report.longrepr = "failed", f"NBSQL_TEST_NO_SKIPS forbids this: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _no_settings_from_the_environment(monkeypatch):
    for name in ("NBSQL_DB", "NBSQL_SCHEMA"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def find_postgres():
    """Starts the server only when a test first needs it."""
    with ExitStack() as stack:
        yield cache(lambda: os.environ.get("NBSQL_TEST_DB") or stack.enter_context(PostgresServer(fsync="off")).url)


@pytest.fixture(scope="session")
def open_place(find_postgres, tmp_path_factory):
    @contextmanager
    def open_place(engine):
        with ExitStack() as stack:
            if engine == "duckdb":
                url = str(tmp_path_factory.mktemp("duckdb") / "models.duckdb")
            elif engine == "trino":
                url = os.environ["NBSQL_TEST_TRINO"]
            else:
                url = stack.enter_context(postgres_database(find_postgres()))
            place = (TrinoPlace if engine == "trino" else Place)(engine, url)
            stack.callback(place.db.close)
            stack.callback(place.release)
            yield place

    return open_place


@pytest.fixture(scope="session")
def installed_places(open_place):
    """Installing takes longer than most tests, so they share one database for each engine."""
    places = {}

    def installed(engine):
        if engine not in places:
            places[engine] = stack.enter_context(open_place(engine))
            places[engine].db.upgrade()
            if hasattr(os, "fork"):
                # A child cannot use a DuckDB file that was open when it was forked.
                os.register_at_fork(before=places[engine].release)
        return places[engine]

    with ExitStack() as stack:
        yield installed


@pytest.fixture
def place(engine, installed_places):
    """A database with nbsql installed, and no model or table."""
    shared = installed_places(engine)
    shared.hold()
    yield shared
    shared.clear()


@pytest.fixture
def new_place(engine, open_place):
    """A database of the test's own, with nothing installed. On DuckDB, the file does not exist yet."""
    with open_place(engine) as fresh:
        yield fresh
        if engine == "trino":
            # There is one catalog, which the other tests expect to find installed.
            fresh.empty()
            fresh.db.upgrade()


@pytest.fixture
def db(place):
    return place.db


@pytest.fixture
def model(db):
    return db.model("m")
