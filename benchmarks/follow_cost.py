"""What `follow` adds to a write: the same statements on a plain table and on a followed one.

    python benchmarks/follow_cost.py postgresql://localhost/scratch

It works in two schemas of its own, which it drops. The documents are seeded: 30 words each from a Zipf distribution.
"""

import argparse
import random
import statistics
import time
import uuid
from itertools import accumulate

import psycopg

import nbsql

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


def median_milliseconds(connection: psycopg.Connection, statements: list[str]) -> float:
    def timed(statement: str) -> float:
        began = time.perf_counter()
        connection.execute(statement)
        return (time.perf_counter() - began) * 1000

    return statistics.median(map(timed, statements))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--documents", type=int, default=10_000, help="the size of the table at the start")
    options = parser.parse_args()
    data, models = (f"follow_cost_{uuid.uuid4().hex[:8]}" for _ in range(2))
    with psycopg.connect(options.url, autocommit=True) as connection, nbsql.connect(options.url, schema=models) as db:
        connection.execute(f"CREATE SCHEMA {data}")
        try:
            tables = f"{data}.plain", f"{data}.followed"
            for table in tables:
                connection.execute(
                    f"CREATE TABLE {table} (id integer PRIMARY KEY, label text, text text, seen boolean)"
                )
                connection.execute(insert(random.Random(0), table, range(options.documents)))
            db.model("m").follow(tables[1])
            plain, followed = (workloads(table, options.documents) for table in tables)
            print("| Write, with its commit | Plain, ms | Followed, ms |\n|---|---|---|")
            for name in plain:
                figures = (median_milliseconds(connection, each[name]) for each in (plain, followed))
                print("| {} | {:.2f} | {:.2f} |".format(name, *figures))
        finally:
            connection.execute(f"DROP SCHEMA IF EXISTS {data}, {models} CASCADE")


if __name__ == "__main__":
    main()
