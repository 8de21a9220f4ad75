"""Sixteen writers of a followed table, beside readers, tune, configure and kills. NBSQL_TEST_FULL=1 runs a minute."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
from support.jobs import assert_as_fresh, connect, many, postgres_only
from support.sizes import FULL

pytestmark = postgres_only

SECONDS = 60 if FULL else 4
WAIT = 0.5
LEVELS = ("READ COMMITTED", "REPEATABLE READ", "READ COMMITTED", "SERIALIZABLE")
# What tune may choose without the texts. Its choice depends on which rows had been committed by then.
TUNED = ("event_model", "alpha", "smoothing", "weighting", "priors")

# One statement, so one snapshot, in which every part of a model agrees with the others.
CONSISTENT = """
SELECT
    (SELECT sum(documents) FROM nbsql.priors WHERE model = 'b')
        = (SELECT count(*) FROM nbsql.documents WHERE model = 'b'),
    (SELECT sum(occurrences) FROM nbsql.vocabulary WHERE model = 'b')
        = (SELECT sum(count) FROM nbsql.occurrences WHERE model = 'b'),
    (SELECT abs(sum(probability) - 1) < 1e-9 FROM nbsql.predict('a', 'w1 w2 w3', 9)),
    (SELECT sum(mismatches) = 0 FROM nbsql._verify('b'))
"""


def victim(url):
    return psycopg.conninfo.make_conninfo(url, application_name="victim")


def table_write(chance, level, number):
    """Of a kind that cannot conflict with another writer's, so that any failure is nbsql's doing."""
    label, text = f"l{chance.randrange(4)}", " ".join(f"w{chance.randrange(30)}" for _ in range(chance.randint(1, 6)))
    if level == "SERIALIZABLE":
        return f"INSERT INTO t VALUES ({chance.randrange(10**6, 10**18)}, '{label}', '{text}')"
    id = 100 + chance.randrange(12) + (0 if level == "READ COMMITTED" else 100 * number)
    upsert = f"INSERT INTO t VALUES ({id}, '{label}', '{text}') ON CONFLICT (id) DO UPDATE SET text = excluded.text"
    return chance.choice([upsert, f"UPDATE t SET label = '{label}' WHERE id = {id}", f"DELETE FROM t WHERE id = {id}"])


def write(url, number, deadline):
    """Gives the seconds that each commit took."""
    chance, level, commits = random.Random(number), LEVELS[number % 4], []
    while time.monotonic() < deadline:
        with connect(victim(url)) as connection:
            try:
                while time.monotonic() < deadline:
                    immediate = "; SET CONSTRAINTS ALL IMMEDIATE" * (chance.random() < 0.2)
                    connection.execute(
                        f"BEGIN ISOLATION LEVEL {level}; {table_write(chance, level, number)}{immediate}"
                    )
                    start = time.monotonic()
                    connection.execute("ROLLBACK" if chance.random() < 0.1 else "COMMIT")
                    commits.append(time.monotonic() - start)
                    time.sleep(0.05)
            except psycopg.OperationalError:
                if not connection.broken:
                    raise
    return commits


def repeat(url, statements, deadline):
    """Gives how often each result came."""
    results = Counter()
    while time.monotonic() < deadline:
        with connect(url) as connection:
            try:
                for statement in statements:
                    results[connection.execute(statement).fetchone()] += 1
                    time.sleep(0.2)
            except psycopg.OperationalError:
                if not connection.broken:
                    raise
    return results


def test_no_commit_fails_and_the_models_end_equal_to_the_table(place):
    place.sql(f"CREATE TABLE t AS {many(1, 45)}; ALTER TABLE t ALTER id TYPE bigint, ADD PRIMARY KEY (id)")
    for name, event_model in (("a", "multinomial"), ("b", "bernoulli")):
        place.db.model(name).follow("t", wait=WAIT, event_model=event_model)
    managing = ["SELECT nbsql.configure('a', alpha => 2)", "SELECT count(*) FROM nbsql.tune('a')"]
    kill = """
        SELECT pg_terminate_backend(pid) FROM (
            SELECT pid FROM pg_stat_activity
            WHERE application_name = 'victim' AND datname = current_database() AND state = 'active' AND query <> ''
            ORDER BY random() LIMIT 1) AS chosen"""
    deadline = time.monotonic() + SECONDS
    with ThreadPoolExecutor(19) as pool:
        writers = [pool.submit(write, place.url, number, deadline) for number in range(16)]
        manager = pool.submit(repeat, victim(place.url), managing, deadline)
        reader, killer = (pool.submit(repeat, place.url, [statement], deadline) for statement in (CONSISTENT, kill))
    commits = [seconds for writer in writers for seconds in writer.result()]
    print(f"{len(commits)} commits, the slowest in {max(commits):.2f} s; {killer.result()[True,]} kills")
    manager.result()
    # The margin is for the commit's own work, on a machine that twenty sessions share.
    assert not FULL or max(commits) < WAIT + 2
    assert set(reader.result()) == {(True,) * 4}
    for name in "ab":
        place.db.model(name).catch_up()
        info = place.db.model(name).info()
        assert_as_fresh(place, name, **{setting: info[setting] for setting in TUNED})
    assert place.sql("TABLE nbsql._queued_changes") == []
