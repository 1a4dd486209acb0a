"""Running tasks on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from joblib import parallel_config

import ctxnorm

_SECONDS_TO_CONNECT = 10


def run_on_cluster(
    address: str, function: Callable[..., Any], shared: Any, tasks: Sequence[tuple[Any, ...]]
) -> Iterator[Any]:
    """Yield ``function(shared, *task)`` in the tasks' order. `shared` is sent once a worker."""
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError:
        raise ValueError(
            "A scheduler needs Dask: install ctxnorm with its extra, as in pip install '.[dask]'."
        ) from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address!r}: {error}.") from None
    with client:
        _check_workers(client, address)
        try:
            # Dask repeats a lost worker's tasks, but only while another worker has their data.
            [sent] = client.scatter([shared], hash=False, broadcast=True)
            futures = [
                client.submit(_on_one_core, function, sent, *task, pure=False) for task in tasks
            ]
            for future in futures:
                yield future.result()
        except (CancelledError, KilledWorker, CommClosedError) as error:
            raise ConnectionError(
                f"The Dask cluster at {address!r} lost its workers or its scheduler before the "
                "work was done: see its logs, and check that a worker has memory enough."
            ) from error


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=3 * _SECONDS_TO_CONNECT)
    except TimeoutError:
        raise ValueError(f"The Dask scheduler at {address!r} has no workers.") from None
    # A lambda travels whole, so a worker that lacks ctxnorm can still answer.
    versions = client.run(lambda: __import__("ctxnorm").__version__, on_error="return")
    for worker, version in versions.items():
        if version != ctxnorm.__version__:
            raise ValueError(
                f"The Dask worker {worker} needs ctxnorm {ctxnorm.__version__}; it answered "
                f"{version!r}."
            )


def _on_one_core(function: Callable[..., Any], *arguments: Any) -> Any:
    # The cluster already gives each core a task.
    with parallel_config(backend="sequential"):
        return function(*arguments)
