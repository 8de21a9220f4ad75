"""Run by `last_release`, under either release: does each job that is named on stdin, and prints its seconds."""

import sys
import time
from collections.abc import Callable
from itertools import count

import duckdb
import psycopg

import nbsql

_SHORT_TEXTS, _LONG_TEXTS = "SELECT left(text, 100) AS text FROM test LIMIT 1000", "SELECT text FROM test LIMIT 300"


def jobs(url: str) -> dict[str, Callable[[], object]]:
    db, ids = nbsql.connect(url), count(10**7)
    model = db.model("m")

    def sql(statement: str) -> list[tuple[str, ...]]:
        if "://" not in url:
            db.close()
        with psycopg.connect(url) if "://" in url else duckdb.connect(url) as connection:
            return connection.execute(statement).fetchall()

    def train() -> None:
        model.train(table="train", id="id")
        db.close()

    def add_and_score() -> None:
        for text in texts[:10]:
            model.train([text], [label], ids=[next(ids)])
            model.classify(text)

    texts = [text for (text,) in sql("SELECT text FROM test")]
    [(label,)] = sql("SELECT min(label) FROM train")
    return {
        "Train": train,
        "Sync, nothing changed": lambda: model.sync(table="train", id="id"),
        "Score the test table": lambda: model.predict(table="test"),
        "Score a list": lambda: model.predict(texts),
        "Score 200 texts, one by one": lambda: [model.classify(text[:300]) for text in texts[:200]],
        "Explain 10 texts": lambda: [model.explain(text[:300]) for text in texts[:10]],
        "Evaluate the test table": lambda: model.evaluate(table="test"),
        "Leave-one-out": model.evaluate,
        "`terms`": model.terms,
        "`check`": model.check,
        "SQL: `predict_query`": lambda: sql(
            "SELECT count(*) FROM nbsql.predict_query('m', 'SELECT id, text FROM test')"
        ),
        "SQL: `classify`, 1,000 × 100 characters": lambda: sql(
            f"SELECT nbsql.classify('m', text) FROM ({_SHORT_TEXTS}) t"
        ),
        "SQL: `classify`, 300 whole texts": lambda: sql(f"SELECT nbsql.classify('m', text) FROM ({_LONG_TEXTS}) t"),
        "Learn and score 10 texts, one by one": add_and_score,
        "Drop": model.drop,
    }


if __name__ == "__main__":
    with nbsql.connect(sys.argv[1]) as warm:
        warm.model("warm").train(["aa", "bb"], ["x", "y"])
        warm.model("warm").predict(["aa"])
        warm.drop("warm")
    named = jobs(sys.argv[1])
    print(*named, sep="\t", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        named[line.rstrip("\n")]()
        print(time.perf_counter() - start, flush=True)
