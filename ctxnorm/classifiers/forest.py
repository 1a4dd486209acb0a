"""Extremely randomized trees that the order of the columns does not change."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.classifiers.inputs import read_queries, read_training
from ctxnorm.core.marks import content_marks

# The trees work in float32, which holds no larger number.
_LARGEST = float(np.finfo(np.float32).max)


class Forest(ClassifierMixin, BaseEstimator):
    """scikit-learn's extra trees, which draw the columns in the order of their content.

    Parameters
    ----------
    n_estimators, min_samples_leaf, max_leaf_nodes, random_state
        As in `sklearn.ensemble.ExtraTreesClassifier`.
    """

    def __init__(
        self,
        n_estimators: int = 40,
        *,
        min_samples_leaf: int = 2,
        max_leaf_nodes: int | None = 2000,
        random_state: Any = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.max_leaf_nodes = max_leaf_nodes
        self.random_state = random_state

    @whole_or_unfitted
    def fit(self, X: Any, y: Any) -> Self:
        """Grow the trees on rows of numbers without gaps, and their classes."""
        features, self.classes_, codes = read_training(self, X, y)
        self.order_ = np.argsort(content_marks(features)[1], kind="stable")
        self.trees_ = ExtraTreesClassifier(**self.get_params()).fit(self._sorted(features), codes)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the trees' class shares, with columns as `classes_`."""
        features = self._sorted(read_queries(self, X))
        return np.asarray(self.trees_.predict_proba(features))

    def predict(self, X: Any) -> np.ndarray:
        """The class with the largest of `predict_proba`, for each row of X."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def _sorted(self, features: np.ndarray) -> np.ndarray:
        return np.clip(features[:, self.order_], -_LARGEST, _LARGEST)
