"""Pulling the statistics of small contexts toward the pool."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtri, digamma, ndtri, polygamma

from ctxnorm.strategies.normalizing.scales import Pool, Summary

# Contexts that look alike would otherwise make the pool outweigh any number of rows.
_MOST_PSEUDO_ROWS = 50.0
# "auto" keeps an estimate inside its own 99% interval, which protects an exceptional context.
_TAIL = 0.005
_LEAST_TABLED = 256
_STEADY_ROWS = 10


class Efficiency(NamedTuple):
    """What a row is worth to a centre and a spread, beside its worth to the mean and deviation."""

    center: float = 1.0
    spread: float = 1.0


class Shrunk(NamedTuple):
    """Arrays of shape (contexts, features)."""

    pull: np.ndarray  # how far the centre moves toward the pool's, from 0 to 1
    scale: np.ndarray


def check_shrinkage(shrinkage: Any) -> None:
    is_number = isinstance(shrinkage, Real) and not isinstance(shrinkage, bool)
    if not (0 <= shrinkage < np.inf if is_number else str(shrinkage) == "auto"):
        raise ValueError(f"shrinkage must be 'auto' or a number of at least 0; got {shrinkage!r}.")


class FixedPrior:
    """Every context gains the same number of rows that look like the pool."""

    def __init__(self, pool: Pool, rows: float) -> None:
        self.pool, self.rows = pool, rows

    def shrink(self, own: Summary) -> Shrunk:
        scale = _blend(own.spread, np.maximum(own.count - 1, 0), self.pool.scale, self.rows)
        pull = self.rows / (own.count + self.rows)
        return Shrunk(pull, np.where(own.spread > 0, scale, self.pool.scale))


class EmpiricalPrior:
    """The less the training contexts differ beyond chance, the more each is pulled to the rest.

    Centres are taken to be normal and variances scaled inverse chi-square across contexts, and
    both priors are fitted to each feature by the method of moments.
    """

    def __init__(self, pool: Pool, own: Summary, efficiency: Efficiency) -> None:
        self.pool, self.efficiency = pool, efficiency
        self.unit = np.where(pool.scale > 0, pool.scale, 1)
        self._learn_centers(own)
        self._learn_spreads(own)

    def shrink(self, own: Summary) -> Shrunk:
        freedom = self._freedom(own)
        scale = np.clip(
            _blend(own.spread, freedom, self.typical_spread, self.spread_rows),
            own.spread * np.sqrt(freedom / _tabled(lambda at: chdtri(at, _TAIL), freedom)),
            own.spread * np.sqrt(freedom / _tabled(lambda at: chdtri(at, 1 - _TAIL), freedom)),
        )
        scale = np.where(own.spread > 0, scale, self.pool.scale)

        count = np.maximum(own.count, 1)
        error = (scale / self.unit) ** 2 / (self.efficiency.center * count)
        gap = np.abs(own.center - self.pool.overall.location) / self.unit
        pull = _ratio(error, error + self.center_variance)
        pull = np.minimum(pull, _MOST_PSEUDO_ROWS / (count + _MOST_PSEUDO_ROWS))
        pull = np.minimum(pull, _ratio(-ndtri(_TAIL) * np.sqrt(error), gap))
        return Shrunk(pull, scale)

    def _freedom(self, own: Summary) -> np.ndarray:
        return self.efficiency.spread * np.maximum(own.count - 1, 1)

    def _learn_centers(self, own: Summary) -> None:
        """The variance of the true centres, as in a one-way analysis of variance."""
        rows, contexts = own.count.sum(axis=0), (own.count > 0).sum(axis=0)
        gaps = np.where(own.count > 0, own.center - self.pool.overall.location, 0) / self.unit
        excess = (own.count * gaps**2).sum(axis=0) - (contexts - 1) / self.efficiency.center
        variance = _ratio(np.maximum(excess, 0), rows - _ratio((own.count**2).sum(axis=0), rows))
        self.center_variance = np.where(contexts >= 2, variance, np.inf)

    def _learn_spreads(self, own: Summary) -> None:
        """On a log scale, so that one wide context does not set the target for all."""
        usable, half = own.spread > 0, self._freedom(own) / 2
        contexts = usable.sum(axis=0)
        logs = 2 * np.log(np.where(usable, own.spread / self.unit, 1))
        logs += _tabled(lambda at: np.log(at) - digamma(at), half)
        mean = _ratio((usable * logs).sum(axis=0), contexts)
        observed = _ratio((usable * (logs - mean) ** 2).sum(axis=0), contexts - 1)
        chance = _ratio((usable * _tabled(lambda at: polygamma(1, at), half)).sum(axis=0), contexts)
        excess = np.maximum(observed - chance, 1e-6)
        # Solves trigamma(rows / 2) = excess, by the first two terms of its series.
        rows = np.minimum((1 + np.sqrt(1 + 2 * excess)) / excess, _MOST_PSEUDO_ROWS)
        self.typical_spread = self.unit * np.exp((mean + digamma(rows / 2) - np.log(rows / 2)) / 2)
        self.spread_rows = np.where(contexts >= 2, rows, 0)


def steadied(scale: np.ndarray, count: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """Scales of `count` values each, made up to ten values with those of the `pooled` scale."""
    borrowed = np.maximum(_STEADY_ROWS - count, 0)
    blended = _blend(scale, np.maximum(count - 1, 0), pooled, borrowed)
    return np.where((borrowed > 0) & (pooled > 0), blended, scale)


def _blend(own: np.ndarray, own_rows: Any, other: np.ndarray, other_rows: Any) -> np.ndarray:
    """The root of the weighted mean of two variances, without squaring a huge or tiny value."""
    share = other_rows / (own_rows + other_rows)
    return np.hypot(np.sqrt(1 - share) * own, np.sqrt(share) * other)


def _tabled(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """A slow function of the contexts' sizes, worked out once for each size."""
    if values.size < _LEAST_TABLED:
        return function(values)
    order: Any = "F" if values.flags.f_contiguous else "C"
    codes, distinct = pd.factorize(values.ravel(order))
    return function(distinct)[codes].reshape(values.shape, order=order)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """0 where the divisor is not positive."""
    return top / np.where(bottom > 0, bottom, np.inf)
