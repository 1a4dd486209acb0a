"""The neighbours of coded rows, from a search of their numbers alone.

In the Manhattan distance, another category adds 1 twice, and an unknown one adds it once. So a
neighbour is either among the nearest of the query's own category, or among the nearest by the
numbers alone, and that search also serves the same rows without their categories.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctxnorm.kernels.blocks import NeighborBlock
from ctxnorm.kernels.coded_rows import CodedRows
from ctxnorm.kernels.neighbors import BLOCK_SIZE, Metric, NeighborIndex

# With more neighbours than this for each one wanted, ties are too many to hold at once.
_MOST_TIES = 16


class _Pairs(NamedTuple):
    """Queries with some of the training rows, by query, then distance, then row."""

    queries: np.ndarray
    rows: np.ndarray
    distances: np.ndarray

    def take(self, which: np.ndarray) -> "_Pairs":
        return _Pairs(*(each[which] for each in self))

    def offsets(self, n_queries: int) -> np.ndarray:
        return np.searchsorted(self.queries, np.arange(n_queries + 1))

    def radii(self, n_queries: int, k: int) -> np.ndarray:
        return np.asarray(self.distances[self.offsets(n_queries)[:-1] + k - 1])


class _TooManyTies(Exception):
    pass


class SharedSearch:
    """Remembers the nearest rows by the numbers alone, with one more than is wanted."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._index = NeighborIndex(numbers)
        self._found: dict[tuple[int, int], tuple[np.ndarray, _Pairs]] = {}

    def nearest(self, queries: np.ndarray, k: int, n_jobs: int | None) -> _Pairs:
        key = id(queries), k
        if key not in self._found:
            blocks = self._index.search(queries, k + 1, n_jobs=n_jobs)
            # The queries are kept, so that no others get their id.
            self._found[key] = queries, _gathered(blocks, k + 1)
        return self._found[key][1]


class CodedIndex:
    """Answers exactly as a `NeighborIndex` of the dense rows does."""

    def __init__(self, train: CodedRows) -> None:
        self.train = train

    def search(
        self, queries: CodedRows, k: int, metric: Metric, p: float, n_jobs: int | None
    ) -> Iterator[NeighborBlock]:
        if self.train.search is not None and metric == "manhattan" and k < len(self.train):
            try:
                pairs = self._candidates(queries, k, n_jobs)
            except _TooManyTies:
                pass
            else:
                count = len(queries)
                pairs = pairs.take(pairs.distances <= pairs.radii(count, k)[pairs.queries])
                return iter([NeighborBlock(slice(0, count), pairs.offsets(count), *pairs[1:])])
        return self._dense.search(queries.dense(), k, metric, p, n_jobs)

    @cached_property
    def _dense(self) -> NeighborIndex:
        return NeighborIndex(self.train.dense())

    def _candidates(self, queries: CodedRows, k: int, n_jobs: int | None) -> _Pairs:
        train, count = self.train, len(queries)
        near: _Pairs = train.search.nearest(queries.numbers, k, n_jobs)
        if not train.n_categories:
            return near
        is_known = queries.codes < train.n_categories
        is_own = train.codes[near.rows] == queries.codes[near.queries]
        # Added one at a time, as a sum over the dense columns would.
        apart = near.distances + 1 + is_known[near.queries]
        is_open = is_known & (np.bincount(near.queries[is_own], minlength=count) < k)
        found = near._replace(distances=np.where(is_own, near.distances, apart))
        pairs = _merged(
            found.take(~(is_own & is_open[near.queries])),
            *self._in_own_category(queries, np.flatnonzero(is_open), k, n_jobs),
        )
        # Adding rounds, so a row that was a little too far by its numbers could now tie.
        doubtful = apart[near.offsets(count)[1:] - 1] <= pairs.radii(count, k)
        if not len(again := np.flatnonzero(doubtful)):
            return pairs
        exact = _gathered(self._dense.search(queries.dense(again), k, n_jobs=n_jobs), k)
        return _merged(
            pairs.take(~doubtful[pairs.queries]), exact._replace(queries=again[exact.queries])
        )

    def _in_own_category(
        self, queries: CodedRows, chosen: np.ndarray, k: int, n_jobs: int | None
    ) -> Iterator[_Pairs]:
        members = _by_category(self.train.codes, self.train.n_categories)
        asking = _by_category(queries.codes[chosen], self.train.n_categories)
        used = 0
        for rows, own in zip(members, asking, strict=True):
            if len(own):
                index = NeighborIndex(self.train.numbers[rows], is_one_of_many=True)
                blocks = index.search(
                    queries.numbers[chosen[own]], min(k, len(rows)), n_jobs=n_jobs
                )
                found = _gathered(blocks, k, used)
                used += len(found.rows) - _MOST_TIES * k * len(own)
                yield _Pairs(chosen[own][found.queries], rows[found.rows], found.distances)


def index_of(train: np.ndarray | CodedRows) -> Any:
    return CodedIndex(train) if isinstance(train, CodedRows) else NeighborIndex(train)


def _by_category(codes: np.ndarray, n_categories: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(codes, minlength=n_categories))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


def _gathered(blocks: Iterable[NeighborBlock], k: int, used: int = 0) -> _Pairs:
    parts, room = [], BLOCK_SIZE - used
    for block in blocks:
        room += _MOST_TIES * k * block.n_queries - len(block.indices)
        if room < 0:
            raise _TooManyTies
        parts.append((block.owners() + block.rows.start, block.indices, block.distances))
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _merged(*parts: _Pairs) -> _Pairs:
    pairs = _Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    return pairs.take(np.lexsort(pairs[1:] + pairs[:1]))
