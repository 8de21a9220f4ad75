"""What `follow` adds to a write: the same statements on a plain table and on a followed one.

The documents are seeded: 30 words each from a Zipf distribution.
"""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, count, cycle
from typing import Any

import psycopg

import nbsql
from benchmarks.bulk import start_afresh
from benchmarks.harness import Bench, duration, header, median_seconds, row

_DOCUMENTS = 10_000
_WRITERS, _SECONDS = (1, 4), 4
_WAYS: dict[str, dict[str, Any]] = {
    "`follow`": {},
    "`follow`, Bernoulli": {"event_model": "bernoulli"},
    "`follow`, `wait => 0`": {"wait": 0},
}
LABELS, WORDS, VOCABULARY = 20, 30, 50_000
_CUMULATIVE = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))


def insert(chance: random.Random, table: str, ids: range) -> str:
    rows = (f"({id}, 'l{chance.randrange(LABELS)}', '{text(chance)}')" for id in ids)
    return f"INSERT INTO {table} VALUES {', '.join(rows)}"


def text(chance: random.Random) -> str:
    return " ".join(f"w{word}" for word in chance.choices(range(VOCABULARY), cum_weights=_CUMULATIVE, k=WORDS))


def workloads(table: str, size: int) -> dict[str, list[str]]:
    chance, ids = random.Random(1), range(size, size + 100)
    return {
        "insert one row": [insert(chance, table, range(id, id + 1)) for id in ids],
        "update one text": [f"UPDATE {table} SET text = '{text(chance)}' WHERE id = {id}" for id in ids],
        "update another column": [f"UPDATE {table} SET seen = true WHERE id = {id}" for id in ids],
        "delete one row": [f"DELETE FROM {table} WHERE id = {id}" for id in ids],
        "insert 1,000 rows": [insert(chance, table, range(n, n + 1000)) for n in range(size, size + 5000, 1000)],
    }


def _commits_a_second(url: str, table: str, writers: int, ids: Iterator[int]) -> str:
    chance = random.Random(2)
    documents = cycle([(f"l{chance.randrange(LABELS)}", text(chance)) for _ in range(5000)])
    deadline = time.monotonic() + _SECONDS

    def write(_: int) -> int:
        commits = 0
        with psycopg.connect(url, autocommit=True, options="-c synchronous_commit=off") as connection:
            while time.monotonic() < deadline:
                connection.execute(f"INSERT INTO {table} VALUES (%s, %s, %s)", (next(ids), *next(documents)))
                commits += 1
        return commits

    with ThreadPoolExecutor(writers) as pool:
        return f"{sum(pool.map(write, range(writers))) / _SECONDS:,.0f}"


def run(bench: Bench) -> None:
    start_afresh(bench.postgres)
    with psycopg.connect(bench.postgres, autocommit=True) as connection, nbsql.connect(bench.postgres) as db:

        def timed(statements: list[str]) -> str:
            return duration(median_seconds(lambda run: connection.execute(statements[run]), len(statements)))

        for table in ("plain", "followed"):
            connection.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, label text, text text, seen boolean)")
            connection.execute(insert(random.Random(0), table, range(_DOCUMENTS)))
        db.model("m").follow("followed")
        plain, followed = (workloads(table, _DOCUMENTS) for table in ("plain", "followed"))
        header("Write, with its commit", "Plain", "Followed")
        for name in plain:
            row(name, timed(plain[name]), timed(followed[name]))
        header("One-row inserts, synchronous commit off", *(f"Commits a second, {n} writing" for n in _WRITERS))
        ids = count(10 * _DOCUMENTS)
        row("No `follow`", *(_commits_a_second(bench.postgres, "plain", n, ids) for n in _WRITERS))
        for name, options in _WAYS.items():
            db.model("m").follow("followed", **options)
            row(name, *(_commits_a_second(bench.postgres, "followed", n, ids) for n in _WRITERS))
        connection.execute("DROP TABLE plain, followed")
