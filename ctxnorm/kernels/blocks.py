"""Neighbours in blocks of bounded size, gathered from a chain of search methods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ctxnorm.kernels.threads import map_in_threads

#: How near to equal two distances of the metric "gaps" must be to tie. Scaling rounds: 2/3 - 1/3
#: is not 1 - 2/3, though both rows are as near.
TIED = 1e-12


class NeighborBlock(NamedTuple):
    """The neighbours of a run of consecutive queries, laid end to end.

    Those of the block's i-th query are ``indices[offsets[i]:offsets[i + 1]]``, ordered by
    distance and then by training row.
    """

    rows: slice
    offsets: NDArray[np.intp]
    indices: NDArray[np.intp]
    distances: NDArray[np.float64]

    @property
    def n_queries(self) -> int:
        return len(self.offsets) - 1

    def owners(self) -> NDArray[np.intp]:
        """For each neighbour, the position of its query within the block."""
        return np.repeat(np.arange(self.n_queries), np.diff(self.offsets))


class Found(NamedTuple):
    """A method's answers. A count of 0 leaves that query to the next method.

    `counts` ends early, but after at least one query, if the method ran out of room.
    """

    counts: NDArray[np.intp]
    indices: NDArray[np.intp]
    distances: NDArray[np.float64]


class Searcher(Protocol):
    def search(self, queries: np.ndarray, k: int, room: int) -> Found: ...


def search_in_blocks(
    methods: Sequence[Searcher], queries: np.ndarray, k: int, step: int, room: int, n_threads: int
) -> Iterator[NeighborBlock]:
    """Blocks of up to `step` queries, or fewer where ties would overfill `room`.

    The last method must answer every query that it is given.
    """
    size = step

    def tasks() -> Iterator[slice]:
        stop = 0
        while stop < len(queries):
            start, stop = stop, min(stop + size, len(queries))
            yield slice(start, stop)

    def search(rows: slice) -> tuple[NeighborBlock, int]:
        part = np.require(queries[rows], np.float64, ["C", "A"])
        counts, indices, distances = search_chain(methods, part, k, room)
        offsets = np.concatenate([[0], np.cumsum(counts)])
        done = slice(rows.start, rows.start + len(counts))
        return NeighborBlock(done, offsets, indices, distances), rows.stop

    for block, stop in map_in_threads(search, tasks(), n_threads):
        while True:
            size = min(step, max(1, block.n_queries * room * 3 // (4 * len(block.indices))))
            yield block
            if block.rows.stop == stop:
                break
            block, _ = search(slice(block.rows.stop, min(block.rows.stop + size, stop)))


def search_chain(methods: Sequence[Searcher], queries: np.ndarray, k: int, room: int) -> Found:
    """The first method's answers, with those that it leaves taken from the others."""
    first = methods[0].search(queries, k, room)
    left = np.flatnonzero(first.counts == 0)
    if not len(left) or len(methods) == 1:
        return first
    rest = search_chain(methods[1:], queries[left], k, room)
    answered, unreached = np.split(left, [len(rest.counts)])
    counts = first.counts[: unreached[0] if len(unreached) else None].copy()
    own = counts.sum()
    places = np.repeat(np.cumsum(counts)[answered], rest.counts)
    counts[answered] = rest.counts
    return Found(
        counts,
        np.insert(first.indices[:own], places, rest.indices),
        np.insert(first.distances[:own], places, rest.distances),
    )
