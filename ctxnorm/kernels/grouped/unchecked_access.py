"""What makes the unchecked loops safe, and how their work is cut into tasks."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from ctxnorm.kernels.compiling import read_only
from ctxnorm.kernels.fallback import BadCodes
from ctxnorm.kernels.features import LooseColumns
from ctxnorm.kernels.threads import count_threads, map_in_threads

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

#: About what a core's own cache holds. Entries of a larger table are fetched ahead.
CACHE_BYTES = 2**20


class Addresses:
    """The addresses and strides of some rows of some columns, valid while this object lives."""

    def __init__(self, features: LooseColumns, columns: Sequence[int], rows: slice) -> None:
        self._alive = [
            features.columns[at][rows].astype(features.dtype, copy=False) for at in columns
        ]
        self.array = np.array(
            [[part.ctypes.data for part in self._alive], [part.strides[0] for part in self._alive]],
            dtype=np.int64,
        )
        self.zero = features.dtype.type(0)


def checked_codes(codes: np.ndarray, n_rows: int, n_groups: int) -> np.ndarray:
    """The codes as the loops take them."""
    # Read without its sign, a negative code is too large.
    unsigned = codes.view(f"u{codes.itemsize}")
    if codes.shape != (n_rows,) or unsigned.max() >= n_groups:
        raise BadCodes(f"Expected {n_rows} codes from 0 to {n_groups - 1}.")
    return read_only(np.ascontiguousarray(unsigned, dtype=np.uint32))


def even_slices(length: int, count: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(length * at // count for at in range(count + 1))]


def batches(length: int, size: int) -> list[range]:
    return [range(start, min(start + size, length)) for start in range(0, length, size)]


def run(function: Callable[[_Task], _Result], tasks: Iterable[_Task]) -> list[_Result]:
    tasks = list(tasks)
    return list(map_in_threads(function, tasks, min(count_threads(), len(tasks))))
