"""Exact nearest-neighbour search that keeps ties."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from ctxnorm.kernels.blocks import NeighborBlock, Searcher, search_in_blocks
from ctxnorm.kernels.fallback import compiled_or_plain
from ctxnorm.kernels.threads import count_threads, map_in_threads

METRICS = ("manhattan", "euclidean", "chebyshev", "minkowski")
Metric = str | Callable[[NDArray[np.float64], NDArray[np.float64]], float]

BLOCK_SIZE = 2**19
# Work is counted in coordinate differences, of which the plain search does about 1e9 in a second.
# Below this, starting threads or preparing a compiled search costs more than it saves.
_SMALL_WORK = 20_000_000
# What a process does plainly, in jobs that are not small, before it loads the compiler.
_WORK_BEFORE_COMPILING = 1_000_000_000
# Among few rows, the compiled search gains less, and so takes longer to repay its loading.
_FEW_ROWS, _LESSER_GAIN = 256, 8
# With less than this for each neighbour wanted, a screen has too little to rule out.
_ROWS_A_NEIGHBOR = 64
_WORK_A_NEIGHBOR = 4000

_work_so_far = 0


class _Plan(NamedTuple):
    metric: str
    n_queries: int
    methods: list[Searcher]


class NeighborIndex:
    """Training rows, with whatever earlier searches have prepared from them.

    The rows are not copied and must not change. A pickle holds them alone. The small job of an
    index that `is_one_of_many` is compiled too, once the compiler is loaded, but not planned.
    """

    def __init__(self, train: NDArray[np.float64], *, is_one_of_many: bool = False) -> None:
        self._is_one_of_many = is_one_of_many
        self.train = np.require(train, np.float64, ["C", "A"])
        self._n_queries = 0
        self._plan: _Plan | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.train,)

    def search(
        self,
        queries: NDArray[np.float64],
        k: int,
        metric: Metric = "manhattan",
        p: float = 2,
        n_jobs: int | None = 1,
        block_size: int = BLOCK_SIZE,
    ) -> Iterator[NeighborBlock]:
        """As `search_neighbors`."""

        def plain(start: int) -> Iterator[NeighborBlock]:
            return _search_plainly(self.train, queries, k, metric, p, n_jobs, block_size, start)

        if metric == "minkowski" or callable(metric) or not self.repays_compiling(len(queries), k):
            return plain(0)

        def compiled() -> Iterator[NeighborBlock]:
            yield from self.search_compiled(queries, k, metric, n_jobs, block_size)

        return _resumed(compiled(), plain)

    def repays_compiling(self, n_queries: int, k: int, slowness: int = 1) -> bool:
        """Count a job, whose plain form is `slowness` times slower than `cdist`, and judge it."""
        global _work_so_far
        self._n_queries += n_queries
        n_rows, n_features = self.train.shape
        work_a_query = n_rows * (n_features + 4) * slowness
        least_work = _SMALL_WORK // 100 if self._is_one_of_many else _SMALL_WORK
        is_small = work_a_query * self._n_queries < least_work
        largest_k = min(n_rows // _ROWS_A_NEIGHBOR, work_a_query // _WORK_A_NEIGHBOR)
        if is_small or not n_queries or k > largest_k:
            return False
        _work_so_far += work_a_query * n_queries // (_LESSER_GAIN if n_rows < _FEW_ROWS else 1)
        return _work_so_far >= _WORK_BEFORE_COMPILING

    def search_compiled(
        self,
        queries: NDArray[np.float64],
        k: int,
        metric: str,
        n_jobs: int | None = 1,
        block_size: int = BLOCK_SIZE,
    ) -> Iterator[NeighborBlock]:
        """Also takes the metric "gaps": Manhattan, with a difference of 1 for a NaN."""
        from ctxnorm.kernels.search.loops import TILE
        from ctxnorm.kernels.search.planning import block_length, plan

        n_tiles = -(-len(queries) // TILE)
        is_small = self.train.size * len(queries) < 5 * _SMALL_WORK
        n_threads = 1 if is_small else min(count_threads(n_jobs), n_tiles)
        # Threads that race here each make a valid plan. A lock would not survive a fork.
        current, n_queries = self._plan, max(self._n_queries, len(queries))
        if current is None or current.metric != metric or n_queries > 8 * current.n_queries:
            self._plan = current = None
            expected = 0 if is_small and self._is_one_of_many else n_queries
            methods = plan(self.train, queries, k, metric, expected, n_threads)
            self._plan = current = _Plan(metric, n_queries, methods)
        room = max(1, block_size // n_threads)
        step = block_length(current.methods[0], self.train, len(queries), n_threads)
        step = min(step, max(1, room // (k + 1)))
        return search_in_blocks(current.methods, queries, k, step, room, n_threads)


def search_neighbors(
    train: NDArray[np.float64],
    *,
    queries: NDArray[np.float64],
    k: int,
    metric: Metric = "manhattan",
    p: float = 2,
    n_jobs: int | None = 1,
    block_size: int = BLOCK_SIZE,
) -> Iterator[NeighborBlock]:
    """Yield, in query order, every training row as near to each query as its k-th nearest.

    Distances are those of SciPy's `cdist` to the last bit, and ties are exact equalities. A block
    holds about ``block_size`` neighbours at most (but at least one query's) and each thread works
    one block ahead, so memory stays bounded even when all rows tie. Neither ``block_size`` nor
    ``n_jobs`` changes any query's neighbours.

    The caller supplies finite float64 matrices of equal width and ``1 <= k <= len(train)``.
    """
    return NeighborIndex(train).search(queries, k, metric, p, n_jobs, block_size)


def _resumed(
    compiled: Iterator[NeighborBlock], plain: Callable[[int], Iterator[NeighborBlock]]
) -> Iterator[NeighborBlock]:
    """A kernel is compiled when a block first needs it, so the plain search may take over late."""
    done = 0
    while block := compiled_or_plain(lambda: next(compiled, None), lambda: None):
        done = block.rows.stop
        yield block
    yield from plain(done)


def _search_plainly(
    train: NDArray[np.float64],
    queries: NDArray[np.float64],
    k: int,
    metric: Metric,
    p: float,
    n_jobs: int | None,
    block_size: int,
    start: int,
) -> Iterator[NeighborBlock]:
    options = _cdist_options(metric, p)
    # A Python callable holds the interpreter lock, so threads would not help it.
    serial = callable(metric) or train.size * len(queries) < _SMALL_WORK
    n_threads = 1 if serial else count_threads(n_jobs)
    step = max(1, min(block_size // len(train), -(-len(queries) // n_threads)))
    blocks = [slice(i, min(i + step, len(queries))) for i in range(start, len(queries), step)]

    def search(rows: slice) -> NeighborBlock:
        return _keep_nearest(cdist(np.ascontiguousarray(queries[rows]), train, **options), k, rows)

    return map_in_threads(search, blocks, min(n_threads, len(blocks)))


def _cdist_options(metric: Metric, p: float) -> dict[str, Any]:
    if metric == "minkowski":
        return {"metric": metric, "p": p}
    return {"metric": "cityblock" if metric == "manhattan" else metric}


def _keep_nearest(matrix: NDArray[np.float64], k: int, rows: slice) -> NeighborBlock:
    nearest = matrix.min(axis=1)
    valid = nearest >= 0
    if not valid.all():
        raise ValueError(f"metric must return distances of 0 or more, got {nearest[~valid][0]}.")
    radius = nearest if k == 1 else np.partition(matrix, k - 1, axis=1)[:, k - 1]
    cells = np.flatnonzero(matrix <= radius[:, None])
    owners, indices = np.divmod(cells, matrix.shape[1])
    distances = matrix.ravel()[cells]
    if (radius > nearest).any():
        order = np.lexsort((distances, owners))
        indices, distances = indices[order], distances[order]
    offsets = np.searchsorted(owners, np.arange(len(matrix) + 1))
    return NeighborBlock(rows, offsets, indices, distances)
