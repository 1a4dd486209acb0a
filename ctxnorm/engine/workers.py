"""Running tasks in worker processes."""

import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from joblib.externals.loky.process_executor import TerminatedWorkerError


class WorkerTraceback(Exception):
    """Where an error arose in another process, which pickling the error leaves out."""


class _Failure(NamedTuple):
    error: Exception
    trace: str


def run_in_workers(
    jobs: int, function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    """Yield ``function(*task)`` in the tasks' order, or raise what a single job would raise.

    Once a failure is known no more tasks are drawn; those already drawn run to their end.
    """
    # joblib must never see an error. It would raise whichever came soonest, and kill its workers,
    # which can crash its manager thread with a KeyError if tasks are still queued.
    failures: list[_Failure] = []
    drawing_errors: list[Exception] = []

    def calls() -> Iterator[Any]:
        try:
            for task in tasks:
                yield delayed(_attempt)(function, *task)
                if failures:
                    return
        except Exception as error:
            drawing_errors.append(error)

    try:
        for result in Parallel(jobs, return_as="generator")(calls()):
            if isinstance(result, _Failure):
                failures.append(result)
            elif not failures:
                yield result
    except TerminatedWorkerError as loss:
        raise ChildProcessError(
            "A worker process ended before its work was done, perhaps for lack of memory: try "
            "fewer jobs (--jobs)."
        ) from loss
    if failures:
        error, trace = failures[0]
        if error.__traceback__ is None:
            raise error from WorkerTraceback(trace)
        raise error
    if drawing_errors:
        raise drawing_errors[0]


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return _Failure(error, traceback.format_exc())
