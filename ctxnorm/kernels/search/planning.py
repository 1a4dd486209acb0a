"""Choosing the methods of a search from a probe of a few queries. No choice changes an answer."""

from collections.abc import Sequence
from functools import cached_property
from math import log2
from time import perf_counter

import numpy as np

from ctxnorm.kernels.blocks import Searcher, search_chain
from ctxnorm.kernels.search import codes, machine
from ctxnorm.kernels.search.loops import TILE
from ctxnorm.kernels.search.screens import Screen
from ctxnorm.kernels.search.tree import NARROW, POWERS, Tree, build_tree

#: Fewer queries do not repay coding the training rows.
FEW_QUERIES = 3 * TILE
_SAMPLED_ROWS = 1024
_SAMPLED_CELLS = 2**20
_ROOM = 2**16
_SPARE_FOR_TIES = 24
# Screening this many queries takes about as long as building a tree.
_QUERIES_A_BUILD = 2000
# The seconds that a coordinate difference takes a thread, about the least seen with AVX-512.
_QUICKEST_SCREEN = {"manhattan": 7e-12, "euclidean": 12e-12, "chebyshev": 14e-12}


def plan(
    train: np.ndarray, queries: np.ndarray, k: int, metric: str, n_expected: int, n_threads: int
) -> list[Searcher]:
    """The chain of methods for `n_expected` queries like these."""
    exact = Screen(train, metric)
    if n_expected < FEW_QUERIES:
        return [exact]
    probe = _sample(queries, TILE)
    # Training rows make up the number.
    probe = np.vstack([probe, _sample(train, TILE - len(probe))])
    if metric not in POWERS:
        return _screens(train, exact, probe, k, n_threads)
    # More queries, so that a call's fixed costs do not blur the timing.
    timed = np.vstack([probe, _sample(queries, TILE * min(3, n_expected // 2048) + 1)[1:]])
    trial = _TreeTrial(train, timed, k, metric, n_expected / n_threads)
    # Trying the screens would add much to the time of a tree that they cannot beat.
    is_ahead = trial.is_narrow() or trial.beats(train.size * _QUICKEST_SCREEN[metric], [exact])
    if is_ahead and search_chain(trial.trees, probe, k, _ROOM).counts.all():
        return [*trial.trees, exact]
    screens = _screens(train, exact, probe, k, n_threads)
    if trial.is_affordable and trial.beats(_seconds_a_query(screens, timed, k), screens):
        return [*trial.trees, *screens]
    return screens


def _screens(
    train: np.ndarray, exact: Screen, probe: np.ndarray, k: int, n_threads: int
) -> list[Searcher]:
    # One more, since a training row finds itself.
    found = exact.search(probe, min(k + 1, len(train)), _ROOM)
    probe, radii = probe[: len(found.counts)], found.distances[np.cumsum(found.counts) - 1]
    return [*_integer_screens(train, probe, radii, k, exact.metric, n_threads), exact]


def block_length(first: Searcher, train: np.ndarray, n_queries: int, n_threads: int) -> int:
    """How many queries a thread takes at once."""
    if isinstance(first, Tree):
        # Long blocks hold more queries that are near each other.
        return max(1, min(-(-n_queries // n_threads), 2**14, 2**21 // n_threads // train.shape[1]))
    # Enough blocks to keep the threads even, each small and short enough to let Ctrl-C through.
    even = -(-n_queries // TILE) // (4 * n_threads - 3)
    return TILE * max(1, min(even, 32, 2**29 // train.size, 2**12 // train.shape[1]))


def _integer_screens(
    train: np.ndarray, probe: np.ndarray, radii: np.ndarray, k: int, metric: str, n_threads: int
) -> list[Searcher]:
    """Those that answer enough of the probe to repay their pass."""
    n_features = train.shape[1]
    rows = _sample(train, max(TILE, min(_SAMPLED_ROWS, _SAMPLED_CELLS // n_features)))
    # A value that occurs, so that the commonest value of a 0/1 column is coded exactly.
    centre = np.sort(rows[::4], axis=0)[len(rows) // 8]
    options = []
    if machine.processor().is_x86 and metric == "gaps":
        options.append(("uint8", codes.GAP_SCALE))
    if metric in POWERS and 1e-90 < (radius := _typical_radius(rows, probe, radii, metric)) < 1e90:
        if machine.processor().is_x86 and metric == "manhattan":
            scales = [
                _power_of_two(units * n_features / radius) for units in 2.0 ** np.arange(1, 7)
            ]
            survivors = [
                Screen(rows, metric, "uint8", centre, scale).count_survivors(probe, radii)
                for scale in scales
            ]
            # A few hopeless queries must not decide. Of equally good scales, take the middle one.
            costs = np.log1p(survivors).sum(axis=1)
            best = np.flatnonzero(costs <= costs.min() + 1)
            options.append(("uint8", scales[best[len(best) // 2]]))
        # Finer codes lose less to rounding, which grows with the features, but wrap sooner.
        units = min(48 * n_features, 8192 if metric == "manhattan" else 1024)
        options.append(("uint16", _power_of_two(units / radius)))
    screens: list[Searcher] = []
    for dtype, scale in options:
        screen = Screen(train, metric, dtype, centre, scale, n_threads)
        counts = screen.search(probe, k, _ROOM).counts
        if np.mean(counts > 0) >= 0.5:
            screens.append(screen)
            probe = probe[: len(counts)][counts == 0]
        if len(probe) <= 1:
            break
    return screens


def _typical_radius(rows: np.ndarray, probe: np.ndarray, radii: np.ndarray, metric: str) -> float:
    if radii.any():
        return float(np.quantile(radii[radii > 0], 0.5, method="lower"))
    # Every probe has duplicates, so the codes need only tell these from the next row.
    with np.errstate(over="ignore"):
        distances = np.linalg.norm(rows - probe[0], POWERS[metric], axis=1)
    return float(distances.min(where=distances > 0, initial=np.inf))


class _TreeTrial:
    """Times a k-d tree, first on a sample of the rows, and builds the whole only if it promises."""

    def __init__(
        self, train: np.ndarray, probe: np.ndarray, k: int, metric: str, queries_a_thread: float
    ) -> None:
        self.train, self.probe, self.k, self.metric = train, probe, k, metric
        self.queries_a_thread = queries_a_thread
        self.is_affordable = queries_a_thread > _QUERIES_A_BUILD / 10

    def is_narrow(self) -> bool:
        """Whether only ties can defeat the tree."""
        return self.train.shape[1] <= NARROW and self.queries_a_thread > _QUERIES_A_BUILD

    def beats(self, seconds: float, fallback: Sequence[Searcher]) -> bool:
        """Whether it answers a query in less than that, with `fallback` for what it leaves."""
        if not self.is_affordable or self._promised_seconds > seconds:
            return False
        if not search_chain(self.trees, self.probe[:TILE], self.k, _ROOM).counts.any():
            return False
        return _seconds_a_query([*self.trees, *fallback], self.probe, self.k) < seconds

    @cached_property
    def trees(self) -> list[Searcher]:
        tree = build_tree(self.train)
        return [Tree(tree, self.metric), Tree(tree, self.metric, _SPARE_FOR_TIES)]

    @cached_property
    def _promised_seconds(self) -> float:
        sample = _sample(self.train, max(_SAMPLED_ROWS, len(self.train) // 32))
        start = perf_counter()
        tree = build_tree(sample)
        growth = 1.25 * len(self.train) / len(sample)
        building = (perf_counter() - start) * growth / self.queries_a_thread
        # The whole tree is deeper, and does not fit the processor's caches.
        return building + 1.5 * _seconds_a_query([Tree(tree, self.metric)], self.probe, self.k)


def _seconds_a_query(methods: Sequence[Searcher], probe: np.ndarray, k: int) -> float:
    """The quicker of two runs, either of which another process may interrupt."""
    seconds = []
    for queries in (probe[:TILE], probe):
        start = perf_counter()
        found = search_chain(methods, queries, k, _ROOM)
        seconds.append((perf_counter() - start) / len(found.counts))
    return min(seconds)


def _sample(rows: np.ndarray, size: int) -> np.ndarray:
    picks = np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)
    return np.ascontiguousarray(rows[picks], dtype=np.float64)


def _power_of_two(value: float) -> float:
    """The nearest: whole numbers, halves and so on are then coded exactly."""
    return 2.0 ** round(log2(value))
