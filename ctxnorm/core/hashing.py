"""Hashes of a table's cells and rows: those of pandas, without its Python for each column."""

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object

from ctxnorm.core.columns import columns_at

_CELLS_AT_ONCE = 2**17


def cell_hashes(frame: pd.DataFrame) -> np.ndarray:
    """Shape (columns, rows)."""
    hashes = np.empty(frame.shape[::-1], np.uint64)
    dtypes, step = frame.dtypes.to_numpy(), max(1, _CELLS_AT_ONCE // max(len(frame), 1))
    kinds, distinct = pd.factorize(dtypes)
    for kind, dtype in enumerate(distinct):
        positions = np.flatnonzero(kinds == kind)
        if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
            values = columns_at(frame, positions.tolist()).to_numpy().T
            for start in range(0, len(values), step):
                part = values[start : start + step]
                hashed = hash_array(part.ravel()).reshape(part.shape)
                hashes[positions[start : start + step]] = hashed
        else:
            for at in positions:
                hashes[at] = hash_pandas_object(frame.iloc[:, at], index=False)
    return hashes


def row_hashes(cells: list[np.ndarray] | np.ndarray) -> np.ndarray:
    """One hash for each row from those of its cells, as CPython once hashed a tuple."""
    hashes = np.full(len(cells[0]), 0x345678, np.uint64)
    steps = 82520 + 2 * np.arange(len(cells), 1, -1)
    factors = np.cumsum(np.append(1000003, steps)).astype(np.uint64)
    for column, factor in zip(cells, factors, strict=True):
        hashes ^= column
        hashes *= factor
    return hashes + np.uint64(97531)
