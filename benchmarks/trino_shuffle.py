"""What Trino moves between its nodes to train and to score, table to table, by its own statistics.

    scripts/trino-cluster python benchmarks/trino_shuffle.py FOLDER [--copies 1 10]

FOLDER holds train.csv.gz and test.csv.gz, with the columns id, label and text. It works in two schemas of its own,
which it drops.
"""

import argparse
import os
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from string import ascii_letters
from typing import Any

import requests
import sqlalchemy as sa

import nbsql
from nbsql.engines.trino import sources
from nbsql.engines.trino.client import Client
from nbsql.io.readers import read_rows

_UNITS: dict[str, float] = {"B": 1, "kB": 2**10, "MB": 2**20, "GB": 2**30, "TB": 2**40}
_UNITS |= {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


def load(client: Client, path: Path, table: str) -> None:
    client.fetch(f"CREATE TABLE {table} (id VARCHAR, label VARCHAR, text VARCHAR)")
    for batch in read_rows(path, labelled=True).batches:
        for chunk in sources.chunks(batch):
            rows = sources.unpacked(sources.one_chunk(chunk))
            client.fetch(f"INSERT INTO {table} SELECT id, label, text FROM ({rows})")


def amount(spelled: str) -> float:
    number = spelled.rstrip(ascii_letters)
    return float(number) * _UNITS[spelled.removeprefix(number)]


def stages(stage: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield stage
    for inner in stage["subStages"]:
        yield from stages(inner)


def measure(url: sa.URL, client: Client, title: str, documents: int, work: Callable[[], object]) -> None:
    listing = f"SELECT query_id FROM system.runtime.queries WHERE source = '{url.query['source']}'"
    before, start = {row["query_id"] for row in client.fetch(listing)}, time.monotonic()
    work()
    seconds = time.monotonic() - start
    queries = {row["query_id"] for row in client.fetch(listing)} - before
    received: Counter[str] = Counter()
    cpu: defaultdict[str, float] = defaultdict(float)
    shuffled, worst = 0.0, 0.0
    for query in queries:
        address = f"http://{url.host}:{url.port}/v1/query/{query}"
        info = requests.get(address, headers={"X-Trino-User": str(url.username)}, timeout=60).json()
        for stage in stages(info["outputStage"]) if info.get("outputStage") else ():
            rows: Counter[str] = Counter()
            for task in stage["tasks"]:
                rows[task["taskStatus"]["nodeId"]] += task["stats"]["internalNetworkInputPositions"]
                cpu[task["taskStatus"]["nodeId"]] += amount(task["stats"]["totalCpuTime"])
                shuffled += amount(task["stats"]["internalNetworkInputDataSize"])
            received += rows
            # Scans and writers spread by the number and size of files. Any other stage spreads by its keys.
            by_keys = stage["plan"]["partitioning"]["connectorHandle"].get("partitioning") in ("FIXED", "SINGLE")
            if by_keys and rows.total() >= 10 * documents:
                worst = max(worst, max(rows.values()) / rows.total())
    shares = ", ".join(
        f"{node} {rows / received.total():.1%} ({cpu[node]:.0f} s of CPU)" for node, rows in sorted(received.items())
    )
    print(
        f"{title}: {documents:,} documents, {len(queries)} statements, {seconds:.0f} s; "
        f"shuffled {received.total():,} rows and {shuffled:,.0f} bytes, which is {received.total() / documents:,.0f} "
        f"and {shuffled / documents:,.0f} a document; received by {shares}; "
        f"one node's largest share of a large stage {worst:.1%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    name = f"shuffle_{uuid.uuid4().hex[:8]}"
    client = Client(plain := sa.make_url(os.environ["NBSQL_TEST_TRINO"]))
    url = plain.update_query_dict({"source": name})
    client.fetch(f"CREATE SCHEMA {name}")
    try:
        for part in ("train", "test"):
            load(client, options.folder / f"{part}.csv.gz", f"{name}.{part}")
        db = nbsql.connect(url, schema=f"{name}_models")
        db.upgrade()
        for copies in options.copies:
            documents = {}
            for part in ("train", "test"):
                documents[part] = client.fetch(
                    f"CREATE TABLE {name}.{part}_{copies} AS SELECT id || '-' || CAST(copy AS VARCHAR) AS id, label, "
                    f"text FROM {name}.{part} CROSS JOIN UNNEST(sequence(1, {copies})) AS copies (copy)"
                )[0]["rows"]
            model, scored = db.model(f"x{copies}"), f"{name}.scored_{copies}"
            train = partial(model.train, table=f"{name}.train_{copies}")
            predict = partial(model.predict, table=f"{name}.test_{copies}", into=scored)
            measure(url, client, f"train x {copies}", documents["train"], train)
            measure(url, client, f"score x {copies}", documents["test"], predict)
            right = "count(*) AS scored, avg(IF(s.label = t.label, 1e0, 0)) AS accuracy"
            print(*client.fetch(f"SELECT {right} FROM {scored} s JOIN {name}.test_{copies} t USING (id)"), flush=True)
    finally:
        for schema in (name, f"{name}_models"):
            client.fetch(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


if __name__ == "__main__":
    main()
