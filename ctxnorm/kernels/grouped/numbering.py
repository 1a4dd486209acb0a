"""Numbering the distinct values of a long column."""

from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.kernels.compiling import read_only
from ctxnorm.kernels.grouped import loops
from ctxnorm.kernels.grouped.unchecked_access import even_slices, run
from ctxnorm.kernels.threads import count_threads

_TASK_ROWS = 2**19


def sorted_codes(values: np.ndarray | pd.Series) -> tuple[np.ndarray, Any]:
    """What ``pd.factorize(values, sort=True)`` gives, though the codes may be int32."""
    kind = values.dtype
    if isinstance(kind, np.dtype) and kind.kind in "iu":
        if found := _dense_codes(np.asarray(values)):
            return found
    elif isinstance(kind, pd.CategoricalDtype):
        found = _dense_codes(pd.Categorical(values).codes)
        if found and found[1][0] >= 0:
            return found[0], kind.categories[found[1]]
    elif isinstance(kind, pd.StringDtype) and kind.storage == "pyarrow":
        text = pd.Series(values).array
        if not text.isna().any():
            return _text_codes(text)
    return pd.factorize(values, sort=True)


def _text_codes(text: Any) -> tuple[np.ndarray, Any]:
    """Arrow hashes without the interpreter lock, so each thread numbers a part of the rows."""
    parts = even_slices(len(text), min(count_threads(), len(text) // _TASK_ROWS + 1))
    found = run(lambda rows: text[rows].factorize(), parts)
    stacked = pd.concat([pd.Series(own) for _, own in found])
    places, distinct = pd.factorize(stacked, sort=True)
    tables = np.split(places.astype(np.int32), np.cumsum([len(own) for _, own in found]))
    codes = np.empty(len(text), np.int32)
    for rows, (own, _), table in zip(parts, found, tables, strict=False):
        loops.look_up(read_only(own), 0, table, codes[rows])
    return codes, distinct


def _dense_codes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Integers index a table, which needs no hashing. None if they lie too far apart."""
    values, parts = read_only(values), even_slices(len(values), len(values) // _TASK_ROWS + 1)
    ends = np.array(run(lambda rows: (values[rows].min(), values[rows].max()), parts))
    low, high = int(ends.min()), int(ends.max())
    if high - low >= min(4 * len(values), 2**31) or high >= 2**53 or not values.dtype.isnative:
        return None
    is_present = np.zeros(high - low + 1, dtype=bool)
    loops.mark(values, low, is_present)
    distinct = np.flatnonzero(is_present)
    table, codes = np.empty(len(is_present), np.int32), np.empty(len(values), np.int32)
    table[distinct] = np.arange(len(distinct))
    run(lambda rows: loops.look_up(values[rows], low, table, codes[rows]), parts)
    return codes, (distinct + low).astype(values.dtype)
