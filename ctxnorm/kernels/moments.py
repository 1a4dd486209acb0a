"""Counts, means and deviations of every feature in every group of rows, skipping NaN."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ctxnorm.kernels.fallback import compiled_or_plain
from ctxnorm.kernels.features import Features, LooseColumns, is_large

# A deviation this small beside the mean is rounding, not spread. Float32 has few digits to spare.
_ROUNDING_64 = 4 * float(np.finfo(np.float64).eps)
_ROUNDING_32 = float(np.finfo(np.float32).eps)
_CELLS_AT_ONCE, _FEWEST_COLUMNS = 2**16, 64


class Moments(NamedTuple):
    """Count, mean and squares have the shape (groups, features). An empty cell holds zeros."""

    count: np.ndarray  # type: ignore[assignment]
    mean: np.ndarray
    squares: np.ndarray  # summed squared differences from the mean, measured in `unit`
    unit: np.ndarray  # a power of two for each feature, so that squares stay in range
    rounding: float

    def deviation(self) -> np.ndarray:
        """The sample deviation: 0 for under two values, and for values equal up to rounding."""
        deviation = self.unit * np.sqrt(self.squares / np.maximum(self.count - 1, 1))
        deviation[deviation <= self.rounding * np.abs(self.mean)] = 0
        return deviation

    def total(self) -> "Moments":
        """The moments of all rows as one group."""
        count = self.count.sum(axis=0, keepdims=True)
        share = self.count / np.maximum(count, 1)
        mean = (share * self.mean).sum(axis=0, keepdims=True)
        mean += (share * (self.mean - mean)).sum(axis=0)
        squares = self.squares + self.count * ((self.mean - mean) / self.unit) ** 2
        return self._replace(count=count, mean=mean, squares=squares.sum(axis=0, keepdims=True))

    def placed(self, positions: np.ndarray, n_groups: int) -> "Moments":
        """These groups at the given positions among `n_groups`, of which the others are empty."""
        count, mean, squares = np.zeros((3, n_groups, len(self.unit)))
        count[positions], mean[positions], squares[positions] = self[:3]
        return self._replace(count=count, mean=mean, squares=squares)

    def merged(self, other: "Moments") -> "Moments":
        """The moments of the rows of both, which have the same groups."""
        # A feature that is all zeros or gaps has an arbitrary unit, which must not win.
        units = [part.unit * (part.mean.any(0) | part.squares.any(0)) for part in (self, other)]
        unit = np.where(np.maximum(*units) > 0, np.maximum(*units), self.unit)
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        gap = other.mean / unit - self.mean / unit
        squares = self.squares * (units[0] / unit) ** 2 + other.squares * (units[1] / unit) ** 2
        squares += self.count * share * gap**2
        # From the side with more rows, whose mean moves least.
        mean = np.where(share > 0.5, other.mean, self.mean)
        mean += (share - (share > 0.5)) * gap * unit
        return Moments(count, mean, squares, unit, max(self.rounding, other.rounding))


def grouped_moments(values: Features, groups: np.ndarray, n_groups: int) -> Moments:
    """The moments of `values` (rows, features) in the groups 0 to `n_groups` - 1."""
    rounding = _ROUNDING_32 if values.dtype == np.float32 else _ROUNDING_64
    if not isinstance(values, LooseColumns) and not is_large(values.shape):
        return _plain_moments(values, groups, n_groups, rounding)
    loose = LooseColumns.of(values)

    def compiled() -> Moments:
        from ctxnorm.kernels.grouped.statistics import compiled_moments

        return Moments(*compiled_moments(loose, groups, n_groups), rounding)

    return compiled_or_plain(
        compiled, lambda: _plain_moments(loose.stacked(), groups, n_groups, rounding)
    )


def _plain_moments(
    values: np.ndarray, groups: np.ndarray, n_groups: int, rounding: float
) -> Moments:
    # Each sum runs over its rows in their order.
    members = csc_array(
        (np.ones(len(groups)), groups, np.arange(len(groups) + 1)), (n_groups, len(groups))
    )
    # A strip of columns stays in the processor's cache through all the passes.
    step = max(_CELLS_AT_ONCE // max(len(groups), 1), _FEWEST_COLUMNS)
    strips = [values[:, start : start + step] for start in range(0, values.shape[1] or 1, step)]
    parts = [_strip_moments(strip, groups, members) for strip in strips]
    count, mean, squares, unit = (np.concatenate(each, -1) for each in zip(*parts, strict=True))
    return Moments(count, mean, squares, unit, rounding)


def _strip_moments(
    values: np.ndarray, groups: np.ndarray, members: csc_array
) -> tuple[np.ndarray, ...]:
    absent = np.isnan(values)
    largest = np.fmax(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
    unit = np.ldexp(0.5, np.frexp(largest.astype(np.float64))[1])
    scaled = np.divide(values, unit, order="C")
    has_gaps = absent.any()

    def sums(terms: np.ndarray) -> np.ndarray:
        return np.asarray(members @ (np.where(absent, 0.0, terms) if has_gaps else terms))

    count = sums(np.ones_like(scaled) if has_gaps else np.ones((len(groups), 1))) + 0 * unit
    mean = sums(scaled) / np.maximum(count, 1)
    # A second look removes the first sum's rounding, so that equal values give exactly 0.
    mean += sums(_less(scaled, mean, groups)) / np.maximum(count, 1)
    gaps = _less(scaled, mean, groups)
    return count, mean * unit, sums(np.square(gaps, out=gaps)), unit


def _less(values: np.ndarray, means: np.ndarray, groups: np.ndarray) -> np.ndarray:
    spread = means.take(groups, axis=0)
    return np.asarray(np.subtract(values, spread, out=spread))
