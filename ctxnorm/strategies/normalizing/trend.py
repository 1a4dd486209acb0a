"""Each feature's mean and deviation as functions of the context, learned by a regressor."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyRegressor
from sklearn.utils import get_tags

from ctxnorm.kernels.moments import grouped_moments
from ctxnorm.strategies.normalizing.regressors import NeighborRegressor
from ctxnorm.strategies.normalizing.scales import Pool, Scales

_FOLDS = 5
# A context with fewer rows is held out whole: a regressor could recall them from each other.
_FEW_ROWS = 5
# A regressor has memorized when its residuals are under this share of those out of fold.
_MEMORIZED = 0.8
# The least deviation, as a share of the mean deviation over all rows.
_FLOOR = 0.2
# Residuals under this share of a feature's deviation are a solver's rounding.
_EXACT_FIT = 1e-9
_DEVIATION_PER_MEAN_ERROR = float(np.sqrt(np.pi / 2))


class Trend:
    """Fitted on `points`, the context as numbers (rows, columns), and features X with gaps.

    The regressor sees one standardized feature at a time, so the features' units do not matter.
    """

    def __init__(
        self,
        regressor: BaseEstimator,
        points: np.ndarray,
        X: np.ndarray,
        *,
        divides: bool,
        spare_scale: np.ndarray | float,
    ) -> None:
        if not points.shape[1]:
            regressor = DummyRegressor()
        order = _order_by_content(points, X)
        points, X, everyone = points[order], X[order], np.zeros_like(order)
        moments = grouped_moments(X, everyone, 1)
        self.divides = divides
        self.whole = Pool(moments, spare_scale).overall
        scores = self.whole.apply(X.astype(np.float64), everyone)
        size = self.whole.apply(np.zeros((1, X.shape[1])), everyone[:1])[0]
        rounding = np.maximum(moments.rounding * np.abs(size), _EXACT_FIT)

        context, contexts = _rows_as_index(points).factorize()
        is_rare = _rare_contexts(context, len(contexts), X)
        folds = _folds(context, is_rare)
        self.rare = contexts[is_rare]
        rare_rows = np.unique(context, return_index=True)[1][is_rare]
        self.features = [
            _FeatureTrend(regressor, points, values, folds, rare_rows, noise, divides)
            for values, noise in zip(scores.T, rounding, strict=True)
        ]

    def scales(self, points: np.ndarray) -> Scales:
        """A location and a scale for every point and feature."""
        context, contexts = _rows_as_index(points).factorize()
        points = points[np.unique(context, return_index=True)[1]]
        rare = self.rare.get_indexer(contexts)
        mean = np.column_stack([feature.mean(points, rare) for feature in self.features])
        deviation = np.column_stack([feature.deviation(points) for feature in self.features])
        center, unit = self.whole
        scale = deviation * (unit if self.divides else np.sign(unit))
        return Scales((center + unit * mean)[context], scale[context])


class _FeatureTrend:
    def __init__(
        self,
        regressor: BaseEstimator,
        points: np.ndarray,
        values: np.ndarray,
        folds: np.ndarray,
        rare_rows: np.ndarray,
        rounding: float,
        divides: bool,
    ) -> None:
        self.center: _Fit | None = None
        self.spread: _Fit | None = None
        self.held_out: np.ndarray | None = None
        present = ~np.isnan(values)
        if len(np.unique(folds[present])) < 2 or np.ptp(values[present]) == 0:
            return
        self.center = _Fit(regressor, points[present], values[present])
        held_out = np.empty_like(values)
        for fold in np.unique(folds):
            rest = present & (folds != fold)
            model = _Fit(regressor, points[rest], values[rest])
            held_out[folds == fold] = model.predict(points[folds == fold])

        points, errors = points[present], np.abs(values - held_out)[present]
        if errors.mean() <= rounding:
            return
        if (
            np.abs(values[present] - self.center.predict(points)).mean()
            < _MEMORIZED * errors.mean()
        ):
            self.held_out = held_out[rare_rows]
            # It would recall single errors too, and one error says little of a deviation.
            regressor = NeighborRegressor() if points.shape[1] else regressor
        if divides:
            self.spread = _Fit(regressor, points, errors)
            self.floor = _FLOOR * errors.mean()

    def mean(self, points: np.ndarray, rare: np.ndarray) -> np.ndarray:
        """`rare` is each point's place among the rare training contexts, or -1."""
        if self.center is None:
            return np.zeros(len(points))
        mean = self.center.predict(points)
        if self.held_out is not None:
            mean[rare >= 0] = self.held_out[rare[rare >= 0]]
        return mean

    def deviation(self, points: np.ndarray) -> np.ndarray:
        """Where the context leaves no spread, that of all rows."""
        if self.spread is None:
            return np.ones(len(points))
        return _DEVIATION_PER_MEAN_ERROR * np.maximum(self.spread.predict(points), self.floor)


class _Fit:
    """A fitted copy of the regressor. One that needs positive targets gets them shifted."""

    def __init__(self, regressor: BaseEstimator, points: np.ndarray, values: np.ndarray) -> None:
        self.shift = 1 - values.min() if get_tags(regressor).target_tags.positive_only else 0.0
        self.model = clone(regressor).fit(points, values + self.shift)

    def predict(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.predict(points), dtype=np.float64).ravel() - self.shift


def _order_by_content(points: np.ndarray, X: np.ndarray) -> np.ndarray:
    """A shuffle that depends on neither the rows' order nor their units, as a hash would."""
    ordered = np.lexsort([*X.T[::-1], *points.T[::-1]])
    return np.random.default_rng(0).permutation(ordered)


def _rows_as_index(points: np.ndarray) -> pd.Index:
    # Adding zero turns -0.0 into 0.0, and the extra column serves points that have none.
    padded = np.ascontiguousarray(np.column_stack([points + 0.0, np.zeros(len(points))]))
    return pd.Index(padded.view(f"V{padded[0].nbytes}").ravel().tolist(), dtype=object)


def _rare_contexts(context: np.ndarray, n_contexts: int, X: np.ndarray) -> np.ndarray:
    """Contexts of few rows, or of copies of one row. The only context cannot be held out."""
    has_spread = grouped_moments(X, context, n_contexts).deviation().any(axis=1)
    return ((np.bincount(context) < _FEW_ROWS) | ~has_spread) & (n_contexts > 1)


def _folds(context: np.ndarray, is_rare: np.ndarray) -> np.ndarray:
    """Rare contexts are dealt out whole; the others row by row, so that each is in all folds."""
    turn = pd.Series(context).groupby(context).cumcount().to_numpy()
    return (context + np.where(is_rare[context], 0, turn)) % _FOLDS
