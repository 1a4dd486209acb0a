"""The search for the rows that fill gaps."""

from functools import partial

import numpy as np

from ctxnorm.kernels.blocks import TIED, NeighborBlock
from ctxnorm.kernels.fallback import compiled_or_plain
from ctxnorm.kernels.neighbors import NeighborIndex

_BLOCK_CELLS = 1 << 18
# How many times longer than `cdist` the plain search takes.
_SLOWNESS = 5
# Most gaps of a row find a donor among this many neighbours.
_SHARED_NEIGHBORS = 4


def donor_values(donors: NeighborIndex, queries: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each NaN of `queries`, the lower median of `values` over the nearest donors that have it.

    The distance is L1, with a difference of 1 where either side is NaN. Cells that are no gap,
    or that no donor can fill, are NaN in the result.
    """
    plain = partial(_search_plainly, donors.train, queries, values)
    if not donors.repays_compiling(len(queries), _SHARED_NEIGHBORS, _SLOWNESS):
        return plain()
    return compiled_or_plain(partial(_search_compiled, donors, queries, values), plain)


def _search_compiled(donors: NeighborIndex, queries: np.ndarray, values: np.ndarray) -> np.ndarray:
    found = np.full(queries.shape, np.nan)
    for block in donors.search_compiled(queries, _SHARED_NEIGHBORS, "gaps", n_jobs=-1):
        gaps, owners = np.isnan(queries[block.rows]), block.owners()
        for feature in np.flatnonzero(gaps.any(axis=0)):
            offers = np.where(gaps[owners, feature], values[block.indices, feature], np.nan)
            found[block.rows, feature] = _lower_medians(block, _SHARED_NEIGHBORS, offers)
    unfilled = np.isnan(queries) & np.isnan(found)
    for feature in np.flatnonzero(unfilled.any(axis=0)):
        rows = np.flatnonzero(unfilled[:, feature])
        able = np.flatnonzero(~np.isnan(values[:, feature]))
        if not len(able):
            continue
        index = NeighborIndex(donors.train[able])
        for block in index.search_compiled(queries[rows], 1, "gaps", n_jobs=-1):
            offers = values[able[block.indices], feature]
            found[rows[block.rows], feature] = _lower_medians(block, 1, offers)
    return found


def _lower_medians(block: NeighborBlock, k: int, offers: np.ndarray) -> np.ndarray:
    """Of each query's nearest offers that are not NaN; NaN if these lie beyond its k-th row."""
    starts = block.offsets[:-1]
    distances = np.where(np.isnan(offers), np.nan, block.distances)
    least = np.fmin.reduceat(distances, starts)
    # Further out, the block may lack some of the donors that tie.
    least[least > block.distances[starts + k - 1]] = np.nan
    owners = block.owners()
    tied = distances <= (least + TIED * (1 + least))[owners]
    owners, offers = owners[tied], offers[tied]
    counts = np.bincount(owners, minlength=block.n_queries)
    middles = (np.cumsum(counts) - counts // 2 - 1)[counts > 0]
    medians = np.full(block.n_queries, np.nan)
    medians[counts > 0] = offers[np.lexsort((offers, owners))[middles]]
    return medians


def _search_plainly(donors: np.ndarray, queries: np.ndarray, values: np.ndarray) -> np.ndarray:
    found = np.full(queries.shape, np.nan)
    has_value = ~np.isnan(values)
    step = max(1, _BLOCK_CELLS // len(donors))
    for start in range(0, len(queries), step):
        block = queries[start : start + step]
        distances = np.zeros((len(block), len(donors)))
        for column in range(donors.shape[1]):
            difference = np.abs(block[:, column, None] - donors[:, column])
            distances += np.where(np.isnan(difference), 1.0, difference)
        for feature in np.flatnonzero(np.isnan(block).any(axis=0) & has_value.any(axis=0)):
            rows = np.flatnonzero(np.isnan(block[:, feature]))
            able = np.flatnonzero(has_value[:, feature])
            able = able[np.argsort(values[able, feature])]
            near = distances[np.ix_(rows, able)]
            least = near.min(axis=1, keepdims=True)
            tied_so_far = np.cumsum(near <= least + TIED * (1 + least), axis=1)
            middle = np.argmax(2 * tied_so_far >= tied_so_far[:, -1:], axis=1)
            found[start + rows, feature] = values[able[middle], feature]
    return found
