"""Looking for rows on which a distance breaks the rules of a metric."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np

from ctxnorm.core.messages import check_count, quoted
from ctxnorm.knn.inputs import numeric_table

_RULES = ("non-negative", "zero on itself", "symmetric", "triangle inequality")
_MAX_ROWS = 500

_Distance = Callable[[np.ndarray, np.ndarray], float]


@dataclass(frozen=True, eq=False, kw_only=True)
class CounterExample:
    """Points on which a rule fails.

    Attributes
    ----------
    points : ndarray of shape (1 to 3, n_features)
        The a, b and c of the text.
    text : str
        The distances, and the rows of X that the points are.

    See Also
    --------
    ctxnorm.knn.DistanceCheck : Holds one for each broken rule.
    """

    points: np.ndarray
    text: str


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DistanceCheck:
    """What `check_distance` found; true if it passed.

    Attributes
    ----------
    failures : dict of CounterExample
        By rule: "non-negative", "zero on itself", "symmetric" or "triangle inequality".
    n_rows : int
        The number of rows tried.

    See Also
    --------
    ctxnorm.knn.check_distance : Returns this result.
    """

    failures: dict[str, CounterExample]
    n_rows: int

    @property
    def passed(self) -> bool:
        """Whether no counter-example was found, which is evidence and not proof."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(
            f"{rule}: FAILS, {self.failures[rule].text}"
            if rule in self.failures
            else f"{rule}: no counter-example in {self.n_rows} rows"
            for rule in _RULES
        )


def check_distance(
    distance: _Distance,
    *,
    X: Any,
    n_rows: int = 50,
    midpoints: bool = True,
    tolerance: float = 1e-6,
    random_state: int | None = 0,
) -> DistanceCheck:
    """Try the four rules of a metric on every pair and triple of some rows.

    A distance of NaN breaks each rule that it takes part in. Different rows may be at distance 0.

    Parameters
    ----------
    distance : callable
        Takes two rows, as arrays of floats, and returns a number.
    X : array-like of shape (n_samples, n_features)
        At least two rows of numbers, with no gaps.
    n_rows : int, default=50
        How many rows to sample, at most 500.
    midpoints : bool, default=True
        Also try the detour through the point halfway between two rows, rounded in columns of whole
        numbers. With many features all rows are about equally far apart, so that no three of them
        break the triangle inequality. Turn it off if the distance is not defined at such points.
    tolerance : float, default=1e-6
        The rounding allowed, as a share of the median distance or, if that is more, of the
        distance compared with.
    random_state : int or None, default=0
        Seeds the sample of rows.

    Returns
    -------
    check : DistanceCheck
        True if no rule was broken. Printing it gives a line for each rule.

    See Also
    --------
    NearestNeighborClassifier : Takes such a function as its `metric`.

    Examples
    --------
    >>> check = check_distance(lambda a, b: ((a - b) ** 2).sum(), X=[[0], [1], [2]])
    >>> print(check.failures["triangle inequality"].text)
    d(a, c) = 4 but d(a, b) + d(b, c) = 1 + 1, where a is row 0, b is row 1, c is row 2
    """
    if not callable(distance):
        raise ValueError(f"distance must be a function of two rows; got {distance!r}.")
    check_count("n_rows", n_rows, least=2)
    if n_rows > _MAX_ROWS:
        raise ValueError(f"n_rows must be at most {_MAX_ROWS}; got {n_rows}.")
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and below 1; got {tolerance!r}.")
    table = numeric_table(X)
    if len(table) < 2:
        raise ValueError("X needs at least two rows to check a distance on.")
    picked = np.random.default_rng(random_state).permutation(len(table))[:n_rows]
    sample = table.iloc[np.sort(picked)]
    sampled = _Sampled(
        distance, sample.to_numpy(), [f"row {quoted(name)}" for name in sample.index], tolerance
    )
    triangle = sampled.shorter_detour()
    if triangle is None and midpoints:
        triangle = sampled.shorter_by_midpoint(whole=(table % 1 == 0).all().to_numpy())
    found = (sampled.negative(), sampled.away_from_itself(), sampled.asymmetric(), triangle)
    failures = {rule: example for rule, example in zip(_RULES, found, strict=True) if example}
    return DistanceCheck(failures=failures, n_rows=len(sample))


class _Sampled:
    """The distances among sampled rows. Each public method searches them for one kind of fault."""

    def __init__(
        self, distance: _Distance, rows: np.ndarray, names: list[str], tolerance: float
    ) -> None:
        self.distance, self.rows, self.names, self.tolerance = distance, rows, names, tolerance
        self.matrix = np.array([[self._measure(a, b) for b in rows] for a in rows])
        sizes = np.abs(self.matrix[~np.eye(len(rows), dtype=bool)])
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        self.typical = np.median(sizes) if len(sizes) else 0.0

    def negative(self) -> CounterExample | None:
        if place := self._worst(-self.matrix, 0):
            a, b = place
            return self._example(f"d(a, b) = {self.matrix[a, b]:.9g}", a, b)
        return None

    def away_from_itself(self) -> CounterExample | None:
        if place := self._worst(np.abs(self.matrix.diagonal()), 0):
            (a,) = place
            return self._example(f"d(a, a) = {self.matrix[a, a]:.9g}", a)
        return None

    def asymmetric(self) -> CounterExample | None:
        if place := self._worst(self.matrix, self.matrix.T):
            a, b = place
            there, back = self.matrix[a, b], self.matrix[b, a]
            return self._example(f"d(a, b) = {there:.9g} but d(b, a) = {back:.9g}", a, b)
        return None

    def shorter_detour(self) -> CounterExample | None:
        matrix = self.matrix
        with np.errstate(invalid="ignore", over="ignore"):
            shortest = np.array([(row[:, None] + matrix).min(axis=0) for row in matrix])
            if place := self._worst(matrix, shortest):
                a, c = place
                b = int((matrix[a] + matrix[:, c]).argmin())
                return self._example(_detour(matrix[a, c], matrix[a, b], matrix[b, c]), a, b, c)
        return None

    def shorter_by_midpoint(self, whole: np.ndarray) -> CounterExample | None:
        for a, c in combinations(range(len(self.rows)), 2):
            start, end = self.rows[a], self.rows[c]
            middle = start / 2 + end / 2
            # Rounding towards a row keeps yes/no and one-hot columns as that row has them.
            middle[whole] = (start + np.trunc(middle - start))[whole]
            legs = self._measure(start, middle), self._measure(middle, end)
            if self._exceeds(self.matrix[a, c], sum(legs)):
                return CounterExample(
                    points=np.array([start, middle, end]),
                    text=f"{_detour(self.matrix[a, c], *legs)}, where a is {self.names[a]}, "
                    f"c is {self.names[c]}, b is halfway between them",
                )
        return None

    def _measure(self, a: np.ndarray, b: np.ndarray) -> float:
        # Copies, in case the function works in place.
        value = np.asarray(self.distance(a.copy(), b.copy()))
        if value.size != 1 or value.dtype.kind not in "biuf":
            got = quoted(value) if value.size == 1 else f"shape {value.shape}"
            raise ValueError(f"distance must return one real number; got {got}.")
        return float(value.item())

    def _exceeds(self, value: Any, bound: Any) -> Any:
        size = np.abs(np.where(np.isfinite(bound), bound, 0))
        # Negated, so that NaN exceeds every bound.
        return ~(value <= bound + self.tolerance * np.maximum(self.typical, size))

    def _worst(self, values: np.ndarray, bounds: Any) -> tuple[int, ...]:
        """The place where a value most exceeds its bound, or () if none does."""
        broken = self._exceeds(values, bounds)
        if not broken.any():
            return ()
        with np.errstate(invalid="ignore"):
            excess = np.where(broken, values - bounds, -np.inf)
        return tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))

    def _example(self, finding: str, *rows: int) -> CounterExample:
        where = ", ".join(f"{'abc'[at]} is {self.names[row]}" for at, row in enumerate(rows))
        return CounterExample(points=self.rows[list(rows)], text=f"{finding}, where {where}")


def _detour(direct: float, first: float, second: float) -> str:
    return f"d(a, c) = {direct:.9g} but d(a, b) + d(b, c) = {first:.9g} + {second:.9g}"
