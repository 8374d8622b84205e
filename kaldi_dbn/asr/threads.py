"""Spreads array work over the cores. NumPy releases the interpreter lock, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

# The Python between the array operations runs one thread at a time, which limits what more could gain.
MAX_THREADS = 8


def map_in_threads[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield results in order. Unlike `Executor.map`, take only a few jobs ahead, so that input streams."""
    threads = min(len(os.sched_getaffinity(0)), MAX_THREADS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
