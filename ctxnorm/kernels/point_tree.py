"""A neighbour search for very few columns whose rows often repeat, such as a context's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.preprocessing import StandardScaler

from ctxnorm.kernels.blocks import NeighborBlock

_BLOCK_ROWS = 4096
# Distances this close are tied: scaling the columns must not decide between equals.
_TIE = 1 + 1e-9


class PointTree:
    """Searches as `NeighborIndex` does, by L1 distance on standardized columns.

    Each distinct row is in the tree once. It needs no compiler, and takes distances that differ
    only by rounding as tied.
    """

    def __init__(self, train: np.ndarray) -> None:
        self._unit = StandardScaler().fit(train).scale_
        self._center = train.mean(axis=0)
        by_point = np.lexsort(train.T)
        ordered = (train[by_point] - self._center) / self._unit
        is_first = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
        self._tree, self._rows = KDTree(ordered[is_first]), by_point
        self._starts = np.flatnonzero(is_first)
        self._counts = np.diff(self._starts, append=len(train))

    def search(self, queries: np.ndarray, k: int, *settings: Any) -> Iterator[NeighborBlock]:
        """Yield, in query order, every training row as near to each query as its k-th nearest."""
        queries = (queries - self._center) / self._unit
        for start in range(0, len(queries), _BLOCK_ROWS):
            rows = slice(start, min(start + _BLOCK_ROWS, len(queries)))
            distances, points, is_near = self._nearest_points(queries[rows], k)
            counts, starts = self._counts[points] * is_near, self._starts[points]
            offsets = np.append(0, counts.sum(axis=1).cumsum())
            counts, starts = counts[is_near], starts[is_near]
            places = np.arange(offsets[-1]) + np.repeat(starts + counts - counts.cumsum(), counts)
            distances = np.repeat(distances[is_near], counts)
            yield NeighborBlock(rows, offsets, self._rows[places], distances)

    def _nearest_points(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
        """Distances and points of shape (queries, enough), and which of them hold the k rows."""
        n_points = k * self._tree.n // len(self._rows) + 2
        while True:
            n_points = min(n_points, self._tree.n)
            distances, points = self._tree.query(queries, k=range(1, n_points + 1), p=1)
            is_enough = self._counts[points].cumsum(axis=1) >= k
            last = np.take_along_axis(distances, is_enough.argmax(axis=1)[:, None], axis=1)
            is_near = distances <= _TIE * last
            if n_points == self._tree.n or (is_enough[:, -1] & ~is_near[:, -1]).all():
                return distances, points, is_near
            n_points *= 2
