"""The paper's two ways to learn a statistic as a function of the context, by their short names."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler

from ctxnorm.core.estimator_text import seeded
from ctxnorm.core.messages import listed

_MOST_NEIGHBORS = 50
_BLOCK_ROWS = 4096
# Distances this close are tied: scaling the columns must not decide between equals.
_TIE = 1 + 1e-9


class LinearRegressor(RegressorMixin, BaseEstimator):
    """Least squares on standardized columns, so that none is lost for its small unit."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.scaler_ = StandardScaler().set_output(transform="default").fit(X)
        self.model_ = LinearRegression().fit(self.scaler_.transform(X), y)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model_.predict(self.scaler_.transform(X))


class NeighborRegressor(RegressorMixin, BaseEstimator):
    """The mean of the sqrt(n) nearest rows, 50 at most, by L1 distance on standardized columns.

    All rows as near as the last of these count too, so row order never matters.

    >>> X, y = np.array([[0.0], [1], [2], [3]]), np.array([0.0, 30, 0, 99])
    >>> NeighborRegressor().fit(X, y).predict(np.array([[0.0], [1]]))
    array([15., 10.])
    """

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        self.scaler_ = StandardScaler().set_output(transform="default").fit(X)
        points, point = np.unique(self.scaler_.transform(X), axis=0, return_inverse=True)
        self.tree_ = KDTree(points)
        self.counts_, self.sums_ = np.bincount(point.ravel()), np.bincount(point.ravel(), y)
        self.n_neighbors_ = min(round(len(X) ** 0.5), _MOST_NEIGHBORS)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        blocks = np.split(self.scaler_.transform(X), range(_BLOCK_ROWS, len(X), _BLOCK_ROWS))
        return np.concatenate([self._means(block, self.n_neighbors_ + 1) for block in blocks])

    def _means(self, queries: np.ndarray, n_points: int) -> np.ndarray:
        n_points = min(n_points, self.tree_.n)
        distance, point = self.tree_.query(queries, k=range(1, n_points + 1), p=1)
        last = (self.counts_[point].cumsum(axis=1) >= self.n_neighbors_).argmax(axis=1)
        is_near = distance <= _TIE * np.take_along_axis(distance, last[:, None], axis=1)
        rows = (self.counts_[point] * is_near).sum(axis=1)
        means = (self.sums_[point] * is_near).sum(axis=1) / rows
        may_tie_further = is_near[:, -1]
        if n_points < self.tree_.n and may_tie_further.any():
            means[may_tie_further] = self._means(queries[may_tie_further], 2 * n_points)
        return means


#: What each short name builds.
REGRESSORS: dict[str, Callable[[], BaseEstimator]] = {
    "linear": LinearRegressor,
    "nn": NeighborRegressor,
}


def choose_regressor(regressor: Any) -> BaseEstimator:
    """An unfitted regressor from a short name or an estimator, with its open seeds set to 0."""
    if isinstance(regressor, str) and regressor in REGRESSORS:
        return REGRESSORS[regressor]()
    if (
        not isinstance(regressor, BaseEstimator)
        or regressor.__sklearn_tags__().estimator_type != "regressor"
    ):
        raise ValueError(
            f"regressor must be {listed(REGRESSORS)} or a scikit-learn regressor such as "
            f"Ridge(); got {regressor!r}."
        )
    return seeded(regressor, 0)
