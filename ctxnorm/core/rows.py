"""The rows of a table: their hashes, their order by content, and their place in time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array, hash_pandas_object

from ctxnorm.core.columns import columns_at
from ctxnorm.core.messages import warn
from ctxnorm.core.times import ordinal_times
from ctxnorm.statistics.splitters import Split, forward_splits, marked_split, time_blocks

_CELLS_AT_ONCE = 2**17
# Rows that are close in time err together, so the paired tests count periods and not rows.
# Few long periods are more nearly independent than many short ones.
_TEST_PERIODS = 10


def content_order(*parts: np.ndarray | pd.DataFrame | None) -> np.ndarray:
    """The positions of the rows in an order that does not depend on the one they came in.

    Each part is a vector or a matrix of numbers, or a DataFrame of any types, and None is skipped.
    The first column of the first part decides, and each later column only breaks ties. A gap
    comes last in an array, and first in a DataFrame.

    >>> content_order(pd.DataFrame({"site": ["b", "a", "a"]}), np.array([0, 2, 1])).tolist()
    [2, 1, 0]
    """
    keys: list[np.ndarray] = []
    for part in parts:
        if isinstance(part, pd.DataFrame):
            keys += [pd.factorize(column, sort=True)[0] for _, column in part.items()]
        elif part is not None:
            keys.extend(np.atleast_2d(part.T))
    return np.lexsort(keys[::-1])


def cell_hashes(frame: pd.DataFrame) -> np.ndarray:
    """Shape (columns, rows): the hashes of pandas, without its Python for each column."""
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


class Timeline(NamedTuple):
    """The rows in time: the blocks that are tested in turn, and the periods of the tests."""

    blocks: np.ndarray  # each row's block, from 0 in the order of time
    is_tested: np.ndarray  # false in the first block, and for a group that an earlier block had
    periods: pd.Categorical  # each row's part of a block; a group lies in that of its first row
    spans: list[str]  # each block's first and last time
    times: np.ndarray  # each row's place among the distinct times

    def splits(self) -> list[Split]:
        return forward_splits(self.blocks, self.is_tested)


def make_timeline(
    time: pd.Series, n_folds: int, marks: pd.Series | None, groups: pd.Categorical | None
) -> Timeline:
    """With the `marks` of a split column, its two sides are the blocks."""
    times, names = ordinal_times(time)
    if len(names) < 2:
        raise ValueError(
            f"The time column {time.name!r} holds the one value {names[0]}, so no row is later "
            "than another."
        )
    blocks = time_blocks(times, n_folds + 1) if marks is None else _sides(marks, times, names)
    periods = _periods(times, blocks)
    first = np.arange(len(times))
    if groups is not None:
        first = pd.Series(times).groupby(groups.codes).transform("idxmin").to_numpy()
    is_tested = (blocks > 0) & (blocks == blocks[first])
    if not is_tested.any():
        raise ValueError(
            f"Every group has rows in the earliest block of {time.name!r}, so none is both later "
            "and new: to test on the later rows of known groups, name no group and hold no "
            "contexts out."
        )
    if n_untested := np.sum((blocks > 0) & ~is_tested):
        warn(
            f"{n_untested} of the {np.sum(blocks > 0)} later rows are not tested, since their "
            "group has earlier rows that train."
        )
    labelled = pd.Categorical.from_codes(periods[first], _spans(periods, times, names))
    return Timeline(
        blocks, is_tested, labelled.remove_unused_categories(), _spans(blocks, times, names), times
    )


def _sides(marks: pd.Series, times: np.ndarray, names: Sequence[str]) -> np.ndarray:
    train, test = marked_split(marks)
    if not (len(train) and len(test)):
        side = "test" if len(train) else "training"
        raise ValueError(f"The split column {marks.name!r} marks no {side} row.")
    if (last := times[train].max()) >= (first := times[test].min()):
        raise ValueError(
            f"With a time column, the test rows of {marks.name!r} must be later than all its "
            f"training rows, but they start at {names[first]} and training ends at {names[last]}."
        )
    return (times > last).astype(np.intp)


def _periods(times: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    n_parts = -(-_TEST_PERIODS // int(blocks.max()))
    periods = blocks * n_parts
    for block in range(blocks.max() + 1):
        periods[blocks == block] += time_blocks(times[blocks == block], n_parts)
    return np.unique(periods, return_inverse=True)[1]


def _spans(parts: np.ndarray, times: np.ndarray, names: Sequence[str]) -> list[str]:
    ends = pd.Series(times).groupby(parts).agg(["min", "max"]).to_numpy()
    return [names[low] if low == high else f"{names[low]} to {names[high]}" for low, high in ends]
