"""Least squares: on an outcome, or on class indicators to classify."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import qr_multiply
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.classifiers.inputs import read_queries, read_regression, read_training

__all__ = ["LeastSquaresRegressor", "LinearRegressionClassifier"]

_EPSILON = np.finfo(np.float64).eps
# Scores are on the scale of the 0/1 indicators, whatever the units of the features.
_TIED_SCORES = 1e-10


class _LinearModel(BaseEstimator):
    """One regression with an intercept for each column of targets."""

    def _solve(self, features: NDArray[np.float64], targets: NDArray[Any]) -> None:
        centre = targets.mean(axis=0)
        # Measuring from a point inside the data keeps the digits that a large offset would take.
        self._origin = features.min(axis=0)
        shifted = np.subtract(features, self._origin, order="F")
        mean = shifted.mean(axis=0)
        span = shifted.max(axis=0)
        rounding = _EPSILON * np.maximum(abs(self._origin), abs(self._origin + span))
        varies = span > 8 * rounding

        self._slopes = np.zeros((features.shape[1], targets.shape[1]))
        self.rank_ = 0
        if varies.any():
            design = shifted if varies.all() else shifted[:, varies]
            design -= mean[varies]
            design /= span[varies]  # first, so that squares neither overflow nor vanish
            length = np.sqrt(np.einsum("ij,ij->j", design, design))
            design /= length
            scale = span[varies] * length
            noise = np.sqrt(len(design)) * rounding[varies] / scale
            slopes, self.rank_ = _least_squares(design, targets - centre, noise)
            self._slopes[varies] = slopes / scale[:, None]
        self._scores_at_origin = centre - mean @ self._slopes

    def _outputs(self, X: ArrayLike) -> NDArray[np.float64]:
        return (read_queries(self, X) - self._origin) @ self._slopes + self._scores_at_origin


class LinearRegressionClassifier(ClassifierMixin, _LinearModel):
    """Regress each class's 0/1 indicator on the features; the largest output wins (MLR).

    Missing values, text and dates are errors. A feature that is constant up to float64 rounding
    gets the coefficient 0, and collinear features share theirs (the least-norm solution in
    standard units), so a change of units or origin does not change the predictions. Outputs
    within 1e-10 of the largest count as tied, and the first in ``classes_`` wins.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes seen in training, sorted.
    coef_ : ndarray of shape (n_classes, n_features_in_)
        For two classes, one row: the second class's coefficients minus the first's.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The constant terms that go with ``coef_``.
    rank_ : int
        The number of independent directions among the centred features.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if the columns of `X` are named by strings.

    See Also
    --------
    NearestNeighborClassifier : Classifies by a vote of the nearest training rows.
    CascadeCorrelationClassifier : A neural network that grows its own hidden units.

    References
    ----------
    .. [1] P. Turney (1993). "Robust classification with context-sensitive features".
       Proceedings of IEA/AIE-93, 268-276.

    Examples
    --------
    >>> model = LinearRegressionClassifier().fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    >>> model.class_scores([[2]]).round(2).tolist()
    [[0.3, 0.7]]
    """

    @whole_or_unfitted
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit one regression with an intercept for each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows: numbers, with no gaps.
        y : array-like of shape (n_samples,)
            Each row's class.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        features, self.classes_, codes = read_training(self, X, y)
        indicators = codes[:, None] == np.arange(len(self.classes_))
        self._solve(features, indicators)
        coef, intercept = self._slopes.T, self._scores_at_origin - self._origin @ self._slopes
        if len(self.classes_) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        self.coef_, self.intercept_ = coef, intercept
        return self

    def class_scores(self, X: ArrayLike) -> NDArray[np.float64]:
        """Each class's regression output, with columns as ``classes_``; a row sums to 1.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        scores : ndarray of shape (n_queries, n_classes)
            They are not probabilities: a score can lie below 0 or above 1.
        """
        scores = self._outputs(X)
        # Otherwise rounding, and with it row order and units, would decide true ties.
        best = scores.max(axis=1, keepdims=True)
        return np.where(scores >= best - _TIED_SCORES, best, scores)

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """The class scores; for two classes, the second one's minus the first one's.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        scores : ndarray of shape (n_queries, n_classes), or (n_queries,) for two classes
            The columns follow ``classes_``. With two classes, a score above 0 favours the second.
        """
        scores = self.class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class with the largest score.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        y : ndarray of shape (n_queries,)
            One of ``classes_`` for each row.
        """
        winners = self.class_scores(X).argmax(axis=1)
        return self.classes_[winners]


class LeastSquaresRegressor(RegressorMixin, _LinearModel):
    """Linear regression whose predictions do not depend on the features' units or origin.

    Missing values, text and dates are errors. A feature that is constant up to float64 rounding
    gets the coefficient 0. Where features are collinear or outnumber the rows, the solution is
    that of least norm in standard units.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features_in_,)
    intercept_ : float
    rank_ : int
        The number of independent directions among the centred features.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if the columns of `X` are named by strings.

    See Also
    --------
    LinearRegressionClassifier : The same regression, on class indicators.

    Examples
    --------
    >>> LeastSquaresRegressor().fit([[0], [1], [2]], [1, 3, 5]).predict([[4]]).round(2).tolist()
    [9.0]
    """

    @whole_or_unfitted
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the regression, with an intercept.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows: numbers, with no gaps.
        y : array-like of shape (n_samples,)
            Each row's outcome.

        Returns
        -------
        self : object
            The fitted regressor.
        """
        features, outcomes = read_regression(self, X, y)
        self._solve(features, outcomes[:, None])
        self.coef_ = self._slopes[:, 0]
        self.intercept_ = float(self._scores_at_origin[0] - self._origin @ self.coef_)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """The regression's output for each row.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to predict, with the columns of the training rows.

        Returns
        -------
        y : ndarray of shape (n_queries,)
        """
        return self._outputs(X)[:, 0]


def _least_squares(
    design: NDArray[np.float64], targets: NDArray[np.float64], noise: NDArray[np.float64]
) -> tuple[NDArray[np.float64], int]:
    """The least-norm solution and the rank. Overwrites ``design``.

    ``noise`` bounds the length of each column's rounding error. One cut-off for all directions,
    as in ``lstsq``, would take the rounding in a column such as ``x + 1e9`` for a new feature.
    """
    projected, triangle = qr_multiply(design, targets.T, mode="right", overwrite_a=True)
    left, singular, right = np.linalg.svd(triangle, full_matrices=False)
    floor = _EPSILON * max(design.shape) * singular[0] + np.linalg.norm(right * noise, axis=1)
    kept = singular > floor
    solution = (right[kept].T / singular[kept]) @ (projected @ left[:, kept]).T
    return solution, int(kept.sum())
