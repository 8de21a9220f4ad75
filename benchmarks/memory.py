"""A 1 GB CSV through the command line: the client's peak memory on PostgreSQL, and DuckDB held to 2 GB."""

import csv
import os
import subprocess
import sys
import time
from itertools import cycle

from benchmarks.bulk import start_afresh
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, duration, header, row

_BYTES = 10**9
# A child's peak starts from its parent's size, so a small process stands between this one and the command.
_MEASURED = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(bench: Bench) -> None:
    path = bench.folder / "large.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "label", "text"])
        for id, document in enumerate(cycle(zip(*Corpus("20ng").parts()["train"], strict=True))):
            writer.writerow([id, *document])
            if id % 1000 == 0 and os.path.getsize(path) >= _BYTES:
                break
    start_afresh(bench.postgres)
    header("Engine", "Command", "Time", "Peak resident memory")
    engines = {"duckdb": f"duckdb:///{bench.folder}/large.duckdb?memory_limit=2GB", "postgres": bench.postgres}
    for engine, url in engines.items():
        for verb, *options in (["train"], ["predict", "--output", bench.folder / "scored.csv"]):
            if bench.wants(engine):
                command, start = [sys.executable, "-m", "nbsql", verb, "m", path, "--db", url, *options], time.time()
                kilobytes = int(subprocess.check_output([sys.executable, "-c", _MEASURED, *command]).split()[-1])
                row(engine, verb, duration(time.time() - start), f"{kilobytes / 1000:.0f} MB")
