"""The quantile form: a value becomes its rank within its context, from 0 to 1."""

from typing import NamedTuple

import numpy as np

from ctxnorm.strategies.normalizing.forms import Form, Learned, ZScore
from ctxnorm.strategies.normalizing.scales import Scales, Summary

# Under shrinkage="auto", how many rows the shape that all contexts share counts for.
_AUTO_SHAPE_ROWS = 10.0
# Z-scores from different contexts that agree this far are tied, whatever the unit's rounding.
_SCORE_DECIMALS = 10
_BISECTIONS = 56


class Curves(NamedTuple):
    """One feature's rising line of (value, rank) knots in each context, laid end to end."""

    values: np.ndarray
    ranks: np.ndarray
    sizes: np.ndarray  # knots in each context: at least one

    @classmethod
    def through(cls, values: np.ndarray, codes: np.ndarray, n_contexts: int) -> "Curves":
        """Equal values share their mean rank. A context without values gets a stand-in knot."""
        present = ~np.isnan(values)
        empty = np.flatnonzero(np.bincount(codes[present], minlength=n_contexts) == 0)
        keys = np.concatenate([_keys(codes[present], values[present]), empty])
        knots, ties = np.unique(keys, return_counts=True)
        context = knots.real.astype(np.intp)
        rows = np.bincount(context, ties)
        position = ties.cumsum() - (ties + 1) / 2 - (rows.cumsum() - rows)[context]
        ranks = np.where(rows[context] > 1, position / np.maximum(rows - 1, 1)[context], 0.5)
        return cls(knots.imag.copy(), ranks, np.bincount(context))

    def rank(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        low, high = self.ends(codes)
        inside = self._interpolate(values, codes, self.values, self.ranks)
        return np.select([values < low, values > high], [0, 1], inside)

    def value(self, ranks: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self._interpolate(ranks, codes, self.ranks, self.values)

    def ends(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, last = self._span(codes)
        return self.values[first], self.values[last]

    def of_contexts(self, codes: np.ndarray) -> "Curves":
        sizes = self.sizes[codes]
        knots = np.arange(sizes.sum()) + np.repeat(
            self.sizes.cumsum()[codes] - sizes.cumsum(), sizes
        )
        return Curves(self.values[knots], self.ranks[knots], sizes)

    def extended(self, more: "Curves") -> "Curves":
        return Curves(*map(np.concatenate, zip(self, more, strict=True)))

    def _span(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stop = self.sizes.cumsum()[codes]
        return stop - self.sizes[codes], stop - 1

    def _interpolate(
        self, at: np.ndarray, codes: np.ndarray, x: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        keys = _keys(np.repeat(np.arange(len(self.sizes)), self.sizes), x)
        after = np.searchsorted(keys, _keys(codes, at), side="right")
        left, right = np.clip([after - 1, after], *self._span(codes))
        share = (at - x[left]) / np.where(right > left, x[right] - x[left], np.inf)
        return y[left] + share * (y[right] - y[left])


class Ranks(NamedTuple):
    """A context's own ranks, mixed with the ranks of its z-scores among those of all contexts."""

    own: list[Curves]  # for each feature
    trust: np.ndarray  # (contexts, features): the share of the own ranks in the mix
    scales: Scales
    shape: list[Curves]  # for each feature, with one context

    def apply(self, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        columns = [self._rank(at, x, codes) for at, x in enumerate(X.T.astype(np.float64))]
        return np.column_stack(columns).astype(X.dtype, copy=False)

    def invert(self, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        columns = [self._value(at, x, codes) for at, x in enumerate(X.T.astype(np.float64))]
        return np.column_stack(columns).astype(X.dtype, copy=False)

    def of_contexts(self, codes: np.ndarray) -> "Ranks":
        own = [curves.of_contexts(codes) for curves in self.own]
        return Ranks(own, self.trust[codes], self.scales.of_contexts(codes), self.shape)

    def of_cells(self, codes: np.ndarray) -> "Ranks":
        own = [curves.of_contexts(each) for curves, each in zip(self.own, codes.T, strict=True)]
        trust = np.take_along_axis(self.trust, codes, axis=0)
        return Ranks(own, trust, self.scales.of_cells(codes), self.shape)

    def extended(self, more: "Ranks") -> "Ranks":
        own = [ours.extended(theirs) for ours, theirs in zip(self.own, more.own, strict=True)]
        trust = np.vstack([self.trust, more.trust])
        return Ranks(own, trust, self.scales.extended(more.scales), self.shape)

    def _rank(self, feature: int, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        trust, scales = self.trust[codes, feature], self._scales_of(feature)
        ranks = self.own[feature].rank(values, codes)
        if (trust < 1).any():
            shared = self.shape[feature].rank(_scores(scales, values, codes), np.zeros_like(codes))
            ranks = trust * ranks + (1 - trust) * shared
        return ranks * (scales.scale[codes] > 0)

    def _value(self, feature: int, ranks: np.ndarray, codes: np.ndarray) -> np.ndarray:
        values = self.own[feature].value(ranks, codes)
        mixed = (self.trust[codes, feature] < 1) & ~np.isnan(ranks)
        if mixed.any():
            values[mixed] = self._bisect(feature, ranks[mixed], codes[mixed], values[mixed])
        return values

    def _bisect(
        self, feature: int, ranks: np.ndarray, codes: np.ndarray, own: np.ndarray
    ) -> np.ndarray:
        """A mix of two curves reaches a rank between the values at which each of them does."""
        scores = self.shape[feature].value(ranks, np.zeros_like(codes))
        shared = self._scales_of(feature).invert(scores, codes)
        own = np.where(self.trust[codes, feature] > 0, own, shared)
        low, high = np.minimum(own, shared), np.maximum(own, shared)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_below = self._rank(feature, middle, codes) < ranks
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return high

    def _scales_of(self, feature: int) -> Scales:
        return Scales(self.scales.location[:, feature], self.scales.scale[:, feature])


class Quantile(Form):
    """``(rank - 1) / (n - 1)``, linear between the values seen, and 0 or 1 beyond them."""

    def fit(
        self, X: np.ndarray, codes: np.ndarray, n_contexts: int, y: np.ndarray | None
    ) -> Learned:
        self.zscore = ZScore(self.shrinkage, self.spare_scale)
        own = self.zscore.summarize(X, codes, n_contexts)
        scales = self.zscore.fit_summary(own)
        has_shape = (own.spread > 0) | ~(own.spread > 0).any(axis=0)
        scores = np.where(has_shape[codes], _scores(scales, X.astype(np.float64), codes), np.nan)
        everyone = np.zeros_like(codes)
        self.shape = _curves(scores, everyone, 1)
        whole = self.zscore.overall
        self.overall = Ranks(_curves(X, everyone, 1), np.sign(whole.scale), whole, self.shape)
        return self._estimate(X, codes, own, scales)

    def estimate(self, X: np.ndarray, codes: np.ndarray, n_contexts: int) -> Learned:
        own = self.zscore.summarize(X, codes, n_contexts)
        return self._estimate(X, codes, own, self.zscore.scales(own))

    def _estimate(self, X: np.ndarray, codes: np.ndarray, own: Summary, scales: Scales) -> Learned:
        rows = _AUTO_SHAPE_ROWS if self.shrinkage == "auto" else float(self.shrinkage)
        trust = np.where(own.spread > 0, own.count / np.maximum(own.count + rows, 1), 0)
        return Learned(Ranks(_curves(X, codes, len(trust)), trust, scales, self.shape), own.count)


def _curves(X: np.ndarray, codes: np.ndarray, n_contexts: int) -> list[Curves]:
    return [Curves.through(values, codes, n_contexts) for values in X.T]


def _scores(scales: Scales, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return scales.apply(values, codes).round(_SCORE_DECIMALS)


def _keys(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """NumPy orders complex numbers by real part first, so one search serves all contexts."""
    keys = codes.astype(np.complex128)
    keys.imag = values
    return keys
