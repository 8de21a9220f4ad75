"""What `follow` adds to a write: the same statements on a plain table and on a followed one.

The documents are seeded: 30 words each from a Zipf distribution.
"""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, count, cycle, product
from statistics import median
from typing import Any

import psycopg

import nbsql
from benchmarks.bulk import start_afresh
from benchmarks.harness import Bench, duration, header, median_seconds, row

_DOCUMENTS = 10_000
_WRITERS, _SECONDS = (1, 4), 2
_WAYS: dict[str, tuple[str, dict[str, Any] | None]] = {
    "plain": ("No `follow`", None),
    "followed": ("`follow`", {}),
    "bernoulli": ("`follow`, Bernoulli", {"event_model": "bernoulli"}),
    "recorded": ("`follow`, `wait => 0`", {"wait": 0}),
}
"""Each has a table of its own, so that they can take turns."""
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


def _commits_a_second(url: str, table: str, writers: int, ids: Iterator[int]) -> float:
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
        return sum(pool.map(write, range(writers))) / _SECONDS


def _calls_in_one_transaction(connection: psycopg.Connection[Any], ids: Iterator[int]) -> None:
    chance = random.Random(3)

    def call(_: int) -> None:
        label = f"l{chance.randrange(LABELS)}"
        connection.execute("SELECT nbsql.train_document('m', %s, %s, %s)", (next(ids), label, text(chance)))

    header("`train_document` in one transaction", *(f"Calls {n + 1:,} to {n + 1000:,}" for n in range(0, 4000, 1000)))
    with connection.transaction():
        row("Each", *(duration(median_seconds(call, 1000)) for _ in range(4)))


def run(bench: Bench) -> None:
    start_afresh(bench.postgres)
    with psycopg.connect(bench.postgres, autocommit=True) as connection, nbsql.connect(bench.postgres) as db:

        def timed(statements: list[str]) -> str:
            return duration(median_seconds(lambda run: connection.execute(statements[run]), len(statements)))

        for table, (_, options) in _WAYS.items():
            connection.execute(f"CREATE TABLE {table} (id integer PRIMARY KEY, label text, text text, seen boolean)")
            connection.execute(insert(random.Random(0), table, range(_DOCUMENTS)))
            if options is not None:
                db.model(table).follow(table, **options)
        ids, rates = count(10 * _DOCUMENTS), defaultdict(list)
        for _, writers, table in product(range(bench.repeats), _WRITERS, _WAYS):
            rates[table, writers].append(_commits_a_second(bench.postgres, table, writers, ids))
        header("One-row inserts, synchronous commit off", *(f"Commits a second, {n} writing" for n in _WRITERS))
        for table, (name, _) in _WAYS.items():
            row(name, *(f"{median(rates[table, writers]):,.0f}" for writers in _WRITERS))
        plain, followed = (workloads(table, _DOCUMENTS) for table in ("plain", "followed"))
        header("Write, with its commit", "Plain", "Followed")
        for name in plain:
            row(name, timed(plain[name]), timed(followed[name]))
        db.model("m").train(query=f"SELECT id, label, text FROM plain WHERE id < {_DOCUMENTS}", id="id")
        _calls_in_one_transaction(connection, ids)
        connection.execute(f"DROP TABLE {', '.join(_WAYS)}")
