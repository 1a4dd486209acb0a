"""Shifting and scaling a large table by group, straight into the output."""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import as_strided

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

_TASK_CELLS = 2**20


def rescaled(
    features: LooseColumns,
    groups: np.ndarray,
    location: np.ndarray,
    scale: np.ndarray,
    *,
    divides: bool,
) -> np.ndarray:
    """``x - location``, times the scale or divided by it. To divide by 0 gives 0."""
    n_rows, n_features = features.shape
    if not location.shape == scale.shape == (len(location), n_features):
        raise ValueError(f"Expected tables of {n_features} features; got {location.shape}.")
    codes = checked_codes(groups, n_rows, len(location))
    pairs = _paired(location, scale)
    output = np.empty((n_features, n_rows), features.dtype)
    looks_ahead = pairs[0].nbytes > CACHE_BYTES // 2
    # Only columns that share cache lines, as in a C-ordered block, gain by going together.
    is_dense = all(column.flags.contiguous for column in features.columns)
    width = 1 if is_dense else min(max(8 * CACHE_BYTES // pairs[0].nbytes, 1), n_features)
    width = max(width, min(_TASK_CELLS // n_rows, CACHE_BYTES // pairs[0].nbytes))
    slabs = even_slices(n_rows, min(max(n_rows * width // (2 * _TASK_CELLS), 1), n_rows))

    def work(task: tuple[range, slice]) -> bool:
        columns, rows = task
        places = Addresses(features, columns, rows)
        targets = np.array([output[at, rows].ctypes.data for at in columns], dtype=np.int64)
        own = pairs[columns.start : columns.stop]
        return loops.rescale(
            places.array, places.zero, codes[rows], own, targets, divides, looks_ahead
        )

    if any(run(work, product(batches(n_features, width), slabs))):
        features.refuse_infinity()
    return output.T


def _paired(location: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """(features, groups, 2), so that one cache line has both. A view if they already lie so."""
    n_groups, n_features = location.shape
    is_paired = (
        location.dtype == scale.dtype == np.float64
        and location.strides == scale.strides == (16, 16 * n_groups)
        and scale.ctypes.data == location.ctypes.data + 8
    )
    if is_paired:
        return as_strided(location, (n_features, n_groups, 2), (16 * n_groups, 16, 8))
    pairs = np.empty((n_features, n_groups, 2))
    pairs[..., 0], pairs[..., 1] = location.T, scale.T
    return pairs
