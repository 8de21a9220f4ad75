"""The same jobs under this code and under the last release, each in its own process and database, taking turns."""

import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import PIPE, Popen

from support.places import postgres_database

from benchmarks.corpora import Corpus
from benchmarks.harness import RELEASED, Bench, duration, header, row

_JOBS = Path(__file__).with_name("release_jobs.py")


def _compared(bench: Bench, engine: str, corpus: Corpus) -> dict[str, str]:
    seconds: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    with ExitStack() as stack:
        workers = []
        for number, program in enumerate((sys.executable, RELEASED)):
            file = str(bench.folder / f"release{number}.duckdb")
            url = file if engine == "DuckDB" else stack.enter_context(postgres_database(bench.postgres))
            corpus.load(bench.folder, url)
            worker = Popen([program, "-P", _JOBS, url], stdin=PIPE, stdout=PIPE, encoding="utf-8", cwd=bench.folder)
            workers.append(stack.enter_context(worker))
            jobs = worker.stdout.readline().rstrip("\n").split("\t")
        for job in jobs * bench.repeats:
            for worker, times in zip(workers, seconds[job], strict=True):
                print(job, file=worker.stdin, flush=True)
                times.append(float(worker.stdout.readline()))
    return {job: f"{duration(median(now))} ({median(now) / median(then):.2f}×)" for job, (now, then) in seconds.items()}


def run(bench: Bench) -> None:
    if RELEASED is None:
        print("Set NBSQL_TEST_RELEASED_PYTHON to a Python that has the last release.")
        return
    columns = {
        name: _compared(bench, engine, Corpus(corpus))
        for engine in ("DuckDB", "PostgreSQL")
        for corpus in ("20ng", "banking77")
        if bench.wants(name := f"{engine}, {corpus}")
    }
    header("Job", *columns)
    for job in next(iter(columns.values()), ()):
        row(job, *(column[job] for column in columns.values()))
