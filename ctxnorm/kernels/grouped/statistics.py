"""Moments by group in one pass over a large table.

Each group's values are summed as differences from the first of them, so an offset costs no
digits and equal values give exactly 0. The tasks follow from the table's shape alone, so the
result does not depend on the number of threads.
"""

import threading
from itertools import product
from typing import NamedTuple

import numpy as np

from ctxnorm.kernels.compiling import read_only
from ctxnorm.kernels.features import LooseColumns
from ctxnorm.kernels.grouped import loops
from ctxnorm.kernels.grouped.unchecked_access import (
    CACHE_BYTES,
    Addresses,
    batches,
    checked_codes,
    even_slices,
    run,
)

# A slab of rows has tables of its own, so it must be long beside them.
_LEAST_SLAB_ROWS = 2**15
_SLAB_ROWS_A_GROUP = 256
_MOST_SLABS = 32
# A first value far from the mean costs this factor in precision; past it the mean is the shift.
_MOST_CANCELLED = 2.0**8
# Outside these magnitudes, a column is divided by a power of two before it is squared.
_SMALLEST, _LARGEST = 1e-30, 1e30


class _Slab(NamedTuple):
    rows: slice
    codes: np.ndarray
    sizes: np.ndarray
    first: np.ndarray


def compiled_moments(
    features: LooseColumns, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The count, mean, squares and unit of `Moments`."""
    n_rows, n_features = features.shape
    codes = checked_codes(groups, n_rows, n_groups)
    n_slabs = n_rows // max(_LEAST_SLAB_ROWS, _SLAB_ROWS_A_GROUP * n_groups)
    n_slabs = min(2 ** max(n_slabs.bit_length() - 1, 0), _MOST_SLABS)

    def take_census(rows: slice) -> _Slab:
        sizes, first = np.zeros(n_groups, np.int64), np.empty(n_groups + 1, np.int64)
        n_found = loops.census(codes[rows], sizes, first)
        return _Slab(rows, codes[rows], sizes, first[:n_found])

    slabs = run(take_census, even_slices(n_rows, n_slabs))
    count, pairs, largest = _sums(features, slabs)
    unit = np.ones(n_features)
    for at in np.flatnonzero(~((largest > _SMALLEST) & (largest < _LARGEST))).tolist():
        column = features.columns[at].astype(np.float64)
        if np.isinf(magnitude := np.fmax.reduce(np.abs(column), initial=0)):
            features.refuse_infinity()
        unit[at] = np.ldexp(0.5, np.frexp(magnitude)[1])
        pairs[at] = _sums(LooseColumns([column / unit[at]], column.dtype), slabs)[1][0]
        pairs[at, :, 0] *= unit[at]
    return count.T, pairs[..., 0].T, pairs[..., 1].T, unit


def _sums(features: LooseColumns, slabs: list[_Slab]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each feature: the groups' counts, their (mean, squares), and about its largest value."""
    n_features, n_groups = features.shape[1], len(slabs[0].sizes)
    # A mean lies beside its squares, as the transform wants a location beside its scale.
    pairs = [np.empty((n_features, n_groups, 2)) for _ in slabs]
    looks_ahead = 4 * 24 * n_groups > CACHE_BYTES
    lanes = 2 if looks_ahead else 4
    width = lanes * min(max(CACHE_BYTES // (24 * lanes * n_groups), 1), -(-n_features // lanes))
    largest, scratch = np.zeros((len(slabs), n_features)), threading.local()

    def work(task: tuple[int, range]) -> np.ndarray | None:
        at, columns = task
        slab = slabs[at]
        padded = [*columns, *[columns[-1]] * (-len(columns) % lanes)]
        places = Addresses(features, padded, slab.rows)
        # One table a thread: fresh memory would cost its page faults in every task.
        if hasattr(scratch, "table"):
            scratch.table.fill(0)
        else:
            scratch.table = _aligned_zeros((width // lanes, n_groups, 3, lanes))
        table = scratch.table[: len(padded) // lanes]
        sums = [table[own // lanes, :, :, own % lanes] for own in range(len(columns))]
        for own, (start, stride) in zip(sums, places.array.T, strict=False):
            loops.seed(start, stride, places.zero, slab.codes, slab.first, own[:, 0])
        for is_last in (False, True):
            missing = np.zeros((len(padded), n_groups), np.int64)
            has_gaps = loops.accumulate(
                places.array, places.zero, (0,) * lanes, slab.codes, table, missing, looks_ahead
            )
            cancelled = 0.0
            for own, gaps, column in zip(sums, missing, columns, strict=False):
                count = slab.sizes - gaps if has_gaps else slab.sizes
                largest[at, column], factor = loops.finish(own, count, pairs[at][column])
                cancelled = max(cancelled, factor)
            if is_last or cancelled <= _MOST_CANCELLED:
                break
            table[:] = 0
            for own, column in zip(sums, columns, strict=True):
                own[:, 0] = pairs[at][column, :, 0]
        return missing[: len(columns)] if has_gaps else None

    tasks = list(product(range(len(slabs)), batches(n_features, width)))
    sizes = np.array([slab.sizes for slab in slabs], dtype=np.float64)
    # Without gaps, one column of counts serves all features.
    count = np.broadcast_to(sizes[:, None], (len(slabs), n_features, n_groups))
    for (at, columns), missing in zip(tasks, run(work, tasks), strict=True):
        if missing is not None:
            count = count if count.flags.writeable else count.copy()
            count[at, columns.start : columns.stop] -= missing
    total = count[0]
    for more, more_pairs in zip(count[1:], pairs[1:], strict=True):
        loops.merge(
            read_only(total.ravel()),
            pairs[0].reshape(-1, 2),
            read_only(more.ravel()),
            more_pairs.reshape(-1, 2),
        )
        total = total + more
    return total, pairs[0], largest.max(axis=0)


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    room = np.zeros(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size].reshape(shape)


def squares_to_deviations(
    count: np.ndarray, mean: np.ndarray, squares: np.ndarray, unit: np.ndarray, rounding: float
) -> tuple[np.ndarray, np.ndarray]:
    """`loops.to_deviations` in place for every feature: its five sums, and the thin groups."""
    is_thin = np.zeros(len(count), dtype=bool)

    def work(at: int) -> tuple[float, ...]:
        own = read_only(count[:, at])
        return loops.to_deviations(own, mean[:, at], squares[:, at], unit[at], rounding, is_thin)

    return np.array(run(work, range(len(unit)))).T, np.flatnonzero(is_thin)
