"""A location and a scale for every context and feature, with fallbacks where rows are too few."""

from typing import NamedTuple

import numpy as np

from ctxnorm.kernels.features import Features, LooseColumns, is_large
from ctxnorm.kernels.moments import Moments
from ctxnorm.kernels.rescaling import rescaled

# What a few sums and differences leave of numbers that cancel, as a share of their size.
_RESIDUE = 1e-13
# So that the looked-up statistics never take the memory of a whole table.
_CELLS_AT_ONCE = 2**15


class Scales(NamedTuple):
    """Arrays of shape (contexts, features). A scale of 0 marks a constant feature."""

    location: np.ndarray
    scale: np.ndarray

    @classmethod
    def neutral(cls, n_contexts: int, n_features: int) -> "Scales":
        return cls(np.zeros((n_contexts, n_features)), np.ones((n_contexts, n_features)))

    def apply(self, X: Features, codes: np.ndarray) -> np.ndarray:
        # With a context for each row, as from a regressor, there is nothing to look up.
        if isinstance(X, LooseColumns) or (is_large(X.shape) and len(self.scale) < len(X)):
            return rescaled(LooseColumns.of(X), codes, self.location, self.scale, divides=True)
        output, step = np.empty(X.shape, X.dtype), max(1, _CELLS_AT_ONCE * len(X) // max(X.size, 1))
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            scale = self.scale[codes[rows]]
            divisor = np.where(scale > 0, scale, np.inf)
            output[rows] = (X[rows] - self.location[codes[rows]]) / divisor
        return output

    def invert(self, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return (X * self.scale[codes] + self.location[codes]).astype(X.dtype, copy=False)

    def of_contexts(self, codes: np.ndarray) -> "Scales":
        return Scales(self.location[codes], self.scale[codes])

    def of_cells(self, codes: np.ndarray) -> "Scales":
        return Scales(*(np.take_along_axis(table, codes, axis=0) for table in self))

    def extended(self, more: "Scales") -> "Scales":
        return Scales(*map(np.vstack, zip(self, more, strict=True)))


class Summary(NamedTuple):
    """What each context's own rows say. The first three have the shape (contexts, features)."""

    count: np.ndarray  # type: ignore[assignment]
    center: np.ndarray
    spread: np.ndarray  # 0 where there is none
    overall: Scales  # of all rows as one context
    unit: np.ndarray  # see Moments
    floor: np.ndarray | float = 0.0  # see rounding_floor

    @classmethod
    def of(
        cls, moments: Moments, *, spare_scale: np.ndarray | float = 0.0, pool: "Pool | None" = None
    ) -> "Summary":
        """Means and sample deviations. For new contexts, the `pool` tells what is rounding."""
        total = moments.total()
        overall = Scales(total.mean, total.deviation())
        floor = rounding_floor(pool.overall if pool else overall, moments.rounding, spare_scale)
        overall, spread = _above(overall, floor), moments.deviation()
        spread[spread <= floor] = 0
        return cls(moments.count, moments.mean, spread, overall, moments.unit, floor)


def rounding_floor(
    overall: Scales, rounding: float, spare_scale: np.ndarray | float = 0.0
) -> np.ndarray:
    """For each feature, the largest spread that is rounding beside its values in all contexts.

    A context's own mean cannot tell, if its values are what is left of a subtraction.
    """
    size = np.maximum(np.abs(overall.location), np.maximum(overall.scale, spare_scale))[0]
    # The cap keeps one huge cell, such as a fill value of 1e36, from flattening all contexts.
    return np.minimum(max(rounding, _RESIDUE) * size, np.sqrt(rounding))


def _above(overall: Scales, floor: np.ndarray) -> Scales:
    return Scales(overall.location, np.where(overall.scale > floor, overall.scale, 0))


class Pool:
    """What the training contexts together say: the fallback of a context that says too little.

    `spare_scale` serves a feature that has no spread at all.
    """

    def __init__(self, own: Summary | Moments, spare_scale: np.ndarray | float = 0.0) -> None:
        own = Summary.of(own) if isinstance(own, Moments) else own
        location, scale = own.overall
        self.overall = Scales(location, np.where(scale > 0, scale, spare_scale))
        freedom = np.where(own.spread > 0, own.count - 1, 0)
        squares = freedom * (own.spread / own.unit) ** 2
        variance = squares.sum(axis=0) / np.maximum(freedom.sum(axis=0), 1)
        self.scale = np.where(variance > 0, own.unit * np.sqrt(variance), self.overall.scale)

    def scales(self, own: Summary) -> Scales:
        """The contexts' own statistics where they have them, and the pool's where not."""
        return Scales(
            np.where(own.count >= 2, own.center, self.overall.location),
            np.where(own.spread > 0, own.spread, self.scale),
        )


class ScalesInPlace:
    """What `Pool` and its `scales` make of very many contexts, written over their moments.

    A second pair of such tables would cost as much time and memory as the rows do. Only the
    thin contexts, which take something from the pool, keep their moments apart.
    """

    def __init__(self, moments: Moments, spare_scale: np.ndarray | float) -> None:
        from ctxnorm.kernels.grouped.statistics import squares_to_deviations

        sums, thin_contexts = squares_to_deviations(*moments)
        self._count, self._unit, self._rounding = moments.count, moments.unit, moments.rounding
        self.scales = Scales(moments.mean, moments.squares)

        count, mean, squares, freedom, pooled = sums[:, None]
        overall = Scales(mean, Moments(count, mean, squares, *moments[3:]).deviation())
        floor = rounding_floor(overall, moments.rounding, spare_scale)
        overall = _above(overall, floor)
        self._thin = np.union1d(thin_contexts, np.flatnonzero((self.scales.scale <= floor).any(1)))
        self._thin_scales = Scales(*(table[self._thin] for table in self.scales))
        thin = self._moments(self._count[self._thin], self._thin_scales)
        deviation = thin.deviation()
        is_rounding = (deviation > 0) & (deviation <= floor)
        freedom = freedom - ((thin.count - 1) * is_rounding).sum(axis=0)
        pooled = pooled * (freedom > 0)
        spread = moments.unit * np.sqrt(pooled / np.maximum(freedom, 1))
        self.pool = Pool(Summary(freedom + 1, mean, spread, overall, moments.unit), spare_scale)
        own = Summary(thin.count, thin.mean, deviation * ~is_rounding, overall, thin.unit)
        self.scales.location[self._thin], self.scales.scale[self._thin] = self.pool.scales(own)

    def moments(self) -> Moments:
        own = Scales(*(table.copy() for table in self.scales))
        own.location[self._thin], own.scale[self._thin] = self._thin_scales
        return self._moments(self._count, own)

    def _moments(self, count: np.ndarray, own: Scales) -> Moments:
        squares = (own.scale / self._unit) ** 2 * np.maximum(count - 1, 1)
        return Moments(count, own.location, squares, self._unit, self._rounding)
