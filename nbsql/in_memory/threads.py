"""Working on batches of documents on every core. Arrow and NumPy let go of Python's lock while they work."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, pairwise

import pyarrow as pa

_PIECE_BYTES = 2**22
"""How much a thread works on at a time, which bounds the memory."""
_FEW_BYTES = 2**18
"""Less than this is not worth a thread."""


def in_pieces[Result](
    job: Callable[[pa.RecordBatch], Result], batches: Iterable[pa.RecordBatch], most_rows: float = 2**16
) -> Iterator[Result]:
    """The job's result for each piece of the batches, in order."""
    threads = os.process_cpu_count() or 1

    def pieces() -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            wanted = max(batch.nbytes / _PIECE_BYTES, len(batch) / most_rows)
            count = min(len(batch), max(int(wanted) + 1, min(threads, batch.nbytes // _FEW_BYTES)))
            yield from (batch[a:b] for a, b in pairwise(len(batch) * n // count for n in range(count + 1)))

    remaining = pieces()
    if len(first := list(islice(remaining, 2))) < 2:
        yield from map(job, first)
        return
    # A pool for each call, since a forked process would lack the threads of one that was kept.
    with ThreadPoolExecutor(workers := min(threads, 8)) as pool:
        yield from pool.map(job, chain(first, remaining), buffersize=4 * workers)
