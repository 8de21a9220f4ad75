"""Eight writers and four readers on one table and its two models. NBSQL_TEST_FULL=1 runs each level for a minute."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.jobs import FULL, assert_as_fresh, connect, many, postgres_only
from support.places import literal

import nbsql

pytestmark = postgres_only

SECONDS = 60 if FULL else 3

# One statement, so one snapshot: the model b is the table, and every part of the model a agrees with the others.
CONSISTENT = """
SELECT
    NOT EXISTS (
        SELECT FROM t FULL JOIN (SELECT * FROM nbsql.documents WHERE model = 'b') AS d ON document_id = id::text
        WHERE (t.label, cardinality(string_to_array(text, ' '))) IS DISTINCT FROM (d.label, d.length)),
    (SELECT sum(documents) FROM nbsql.priors WHERE model = 'a')
        = (SELECT count(*) FROM nbsql.documents WHERE model = 'a'),
    (SELECT sum(occurrences) FROM nbsql.vocabulary WHERE model = 'a')
        = (SELECT sum(count) FROM nbsql.occurrences WHERE model = 'a'),
    (SELECT abs(sum(theta) - count(DISTINCT label)) < 1e-9 FROM nbsql.theta_multinomial WHERE model = 'a'),
    (SELECT abs(sum(probability) - 1) < 1e-9 FROM nbsql.predict('a', 'w1 w2 w3', 9)),
    (SELECT count(*) FROM nbsql.predict_query('b', 'SELECT id, text FROM t')) = (SELECT count(*) FROM t)
"""


def document(chance):
    return f"l{chance.randrange(4)}", " ".join(f"w{chance.randrange(30)}" for _ in range(chance.randint(1, 6)))


def table_write(chance, first):
    """Locks its rows in order of id, so that any deadlock would be nbsql's doing."""
    label, text = map(literal, document(chance))
    id = first + chance.randrange(12)
    rows = f"SELECT id FROM t WHERE id BETWEEN {id} AND {min(id + 4, first + 11)} ORDER BY id FOR UPDATE"
    return chance.choice(
        [
            f"INSERT INTO t VALUES ({id}, {label}, {text}) ON CONFLICT (id) DO UPDATE SET text = excluded.text",
            f"UPDATE t SET label = {label}, text = {text} WHERE id IN ({rows})",
            f"DELETE FROM t WHERE id = {id}",
        ]
    )


def write(url, level, number, deadline):
    """Gives the documents that it left in the model a, and how its transactions ended."""
    chance, trained, ends = random.Random(number), {}, Counter()
    with connect(url) as connection, nbsql.connect(url) as db:
        while time.monotonic() < deadline:
            id, (label, text) = 1000 * (number + 1) + chance.randrange(5), document(chance)
            forgets = chance.random() < 0.4
            if chance.random() < 0.15:
                model = db.model("a")
                model.forget(id) if forgets else model.train([text], [label], ids=[id])
            else:
                steps = [table_write(chance, first) for first in (10, 30) if chance.random() < 0.7]
                training = chance.choice(
                    [
                        f"train_document('a', '{id}', '{label}', '{text}')",
                        f"train('a', $$SELECT {id}, '{label}', '{text}'$$)",
                    ]
                )
                explicit = f"forget('a', '{id}')" if forgets else training
                steps.insert(chance.randint(0, len(steps)), f"SELECT nbsql.{explicit}")
                if chance.random() < 0.3:
                    steps.insert(chance.randint(0, len(steps)), "SET CONSTRAINTS ALL IMMEDIATE")
                end = "ROLLBACK" if chance.random() < 0.1 else "COMMIT"
                try:
                    for step in (f"BEGIN ISOLATION LEVEL {level}", *steps, end):
                        connection.execute(step)
                except psycopg.errors.SerializationFailure:
                    connection.execute("ROLLBACK")
                    end = "CONFLICT"
                if end != "COMMIT":
                    ends[end] += 1
                    continue
            ends["COMMIT"] += 1
            trained[id] = None if forgets else (id, label, text)
    return list(filter(None, trained.values())), ends


def read(url, level, deadline):
    reads = 0
    with connect(url) as connection, nbsql.connect(url) as db:
        connection.execute(f"SET default_transaction_isolation = '{level}'")
        while time.monotonic() < deadline:
            assert connection.execute(CONSISTENT).fetchone() == (True,) * 6
            assert db.model("a").classify("w1 w2").startswith("l")
            reads += 1
    return reads


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_writers_and_readers_side_by_side(place, level):
    place.sql(f"CREATE TABLE t AS {many(1, 45)}; ALTER TABLE t ADD PRIMARY KEY (id)")
    for name in "ab":
        place.db.model(name).follow("t")
    deadline = time.monotonic() + SECONDS
    with ThreadPoolExecutor(12) as pool:
        writers = [pool.submit(write, place.url, level, number, deadline) for number in range(8)]
        readers = [pool.submit(read, place.url, level, deadline) for _ in range(4)]
    trained, counted = zip(*(writer.result() for writer in writers), strict=True)
    ends, reads = sum(counted, Counter()), sum(reader.result() for reader in readers)
    print(f"{level}: {dict(ends)}, {reads} reads")
    assert ends["COMMIT"] > 0
    assert reads > 0
    assert level == "REPEATABLE READ" or not ends["CONFLICT"]
    place.table("explicit", "id integer, label text, text text", [row for rows in trained for row in rows])
    assert_as_fresh(place, "a", "SELECT * FROM t UNION ALL SELECT * FROM explicit")
    assert_as_fresh(place, "b")
