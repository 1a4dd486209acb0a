"""Threads for work that releases the interpreter lock. Nothing here imports Numba."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


def count_threads(n_jobs: int | None = -1) -> int:
    """`n_jobs` as joblib counts it, but one thread in a worker unless a number is asked for."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    # joblib counts every core even inside its own workers, which already share them.
    backend, _ = get_active_backend()
    if backend.nesting_level or multiprocessing.current_process().daemon:
        return 1
    return effective_n_jobs(n_jobs)


def map_in_threads(
    function: Callable[[_Task], _Result], tasks: Iterable[_Task], n_threads: int
) -> Iterator[_Result]:
    """Yield the results in order, each thread at most one task ahead of the reader.

    The threads end with the call, so a later fork inherits no pool.
    """
    if n_threads <= 1:
        yield from map(function, tasks)
        return
    # joblib's generators run ahead of their reader without limit, which would pile up results.
    with ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
