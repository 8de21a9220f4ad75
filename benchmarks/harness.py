"""Running contenders in turn, each in a new process, and printing what they took."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import psutil

RELEASED = os.environ.get("NBSQL_TEST_RELEASED_PYTHON")
"""A Python that has the last release installed."""


class Clock:
    """A contender prepares, then does each of its jobs in ``with clock("job"):``."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, job: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[job] = time.perf_counter() - start


class Result(NamedTuple):
    seconds: dict[str, float]
    megabytes: float
    answer: Any


type Contender = Callable[[Clock], Any]


def _timed(contender: Contender) -> tuple[dict[str, float], Any]:
    clock = Clock()
    answer = contender(clock)
    return clock.seconds, answer


@dataclass
class Bench:
    folder: Path
    postgres: str
    server_process: int
    repeats: int
    only: str
    images: Path | None
    ratios: dict[str, float] = field(default_factory=dict)

    def wants(self, corpus: object) -> bool:
        return re.search(self.only, str(corpus)) is not None

    def race(self, contenders: Mapping[str, Contender]) -> dict[str, Result]:
        """The contenders alternate. Gives the median seconds of each job, and the peak memory."""
        runs: dict[str, list[Result]] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                runs[name].append(self._run(contender))
        return {
            name: Result(
                {job: statistics.median(run.seconds[job] for run in each) for job in each[0].seconds},
                max(run.megabytes for run in each),
                each[-1].answer,
            )
            for name, each in runs.items()
        }

    def _run(self, contender: Contender) -> Result:
        """Memory is the most that the client's and the server's processes held privately at one time."""
        peak = 0
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
            future = pool.submit(_timed, contender)
            while not wait([future], timeout=0.2).done:
                peak = max(peak, sum(map(_private_bytes, psutil.Process().children(recursive=True))))
        seconds, answer = future.result()
        return Result(seconds, peak / 1e6, answer)


def _private_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        memory = process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def python(*arguments: object, program: str = sys.executable, cwd: Path | None = None) -> str:
    return subprocess.run([program, *map(str, arguments)], check=True, capture_output=True, text=True, cwd=cwd).stdout


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|" + "---|" * len(names))


def median_seconds(job: Callable[[int], object], runs: int) -> float:
    clock = Clock()
    for run in range(runs):
        with clock(str(run)):
            job(run)
    return statistics.median(clock.seconds.values())
