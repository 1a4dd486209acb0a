"""Nearest-neighbour prediction in which the order of the training rows never matters."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.classifiers.inputs import read_queries, read_regression, read_training
from ctxnorm.kernels.coded_search import index_of
from ctxnorm.kernels.neighbors import METRICS, Metric, NeighborBlock, NeighborIndex

__all__ = ["NearestNeighborClassifier", "NearestNeighborRegressor"]


class _NeighborModel(BaseEstimator):
    """The arguments of a search, and how much each neighbour counts."""

    n_samples_fit_: int

    def __init__(
        self,
        n_neighbors: int = 1,
        *,
        metric: Metric = "manhattan",
        p: float = 2,
        weights: str = "uniform",
        n_jobs: int | None = -1,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.p = p
        self.weights = weights
        self.n_jobs = n_jobs

    def _weights(self, block: NeighborBlock) -> NDArray[np.float64] | None:
        """None if all neighbours count alike."""
        if self.weights != "distance":
            return None
        # Relative to the nearest row, weights cannot overflow and exact matches take all.
        distances = block.distances
        nearest = distances[block.offsets[:-1]][block.owners()]
        return np.divide(nearest, distances, out=np.ones_like(distances), where=distances > nearest)

    def _checked_k(self, k: int, skip_self: bool = False) -> int:
        _check_n_neighbors(k)
        available = self.n_samples_fit_ - skip_self
        if k > available:
            raise ValueError(
                f"n_neighbors={k} is more than the {available} training rows to choose from."
            )
        return int(k)

    def _check_parameters(self) -> None:
        _check_n_neighbors(self.n_neighbors)
        if not callable(self.metric) and self.metric not in METRICS:
            raise ValueError(f"metric must be one of {METRICS} or a callable, got {self.metric!r}.")
        if self.metric == "minkowski" and not (isinstance(self.p, Real) and self.p > 0):
            raise ValueError(f"p must be a number above 0, got {self.p!r}.")
        if self.weights not in ("uniform", "distance"):
            raise ValueError(f"weights must be 'uniform' or 'distance', got {self.weights!r}.")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be a non-zero integer or None, got {self.n_jobs!r}.")


class NearestNeighborClassifier(ClassifierMixin, _NeighborModel):
    """Classify by a vote of the nearest training rows; by default the paper's IBL.

    Missing values, text and dates are errors. All rows as near as the k-th one vote. A tied vote
    goes to the class whose voters have the smaller summed distance, then to the class more
    frequent in training, then to the first in ``classes_``.

    Parameters
    ----------
    n_neighbors : int, default=1
        How many of the nearest rows vote: the k of k-NN.
    metric : {"manhattan", "euclidean", "chebyshev", "minkowski"} or callable, default="manhattan"
        A callable takes a query row and a training row and returns their distance.
    p : float, default=2
        The power of the Minkowski metric.
    weights : {"uniform", "distance"}, default="uniform"
        With "distance" a vote counts 1 / distance; if some rows are at distance 0, they alone vote.
    n_jobs : int or None, default=-1
        Threads for large searches, as joblib counts them: -1 is all cores, but a single thread
        inside a joblib worker.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes seen in training, sorted.
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if the columns of `X` are named by strings.

    See Also
    --------
    ctxnorm.knn.choose_neighbors : Chooses k and the metric by cross-validation.
    ctxnorm.knn.find_voters : Lists the training rows that decide one query.
    ContextualWeighter : Scales features so that the useful ones dominate the distance.

    References
    ----------
    .. [1] D. W. Aha, D. Kibler and M. K. Albert (1991). "Instance-based learning algorithms".
       Machine Learning 6, 37-66.
    .. [2] P. Turney (1993). "Robust classification with context-sensitive features".
       Proceedings of IEA/AIE-93, 268-276.

    Examples
    --------
    >>> model = NearestNeighborClassifier().fit([[0], [2], [2]], ["a", "b", "b"])
    >>> model.predict([[0.9], [1.0]]).tolist()
    ['a', 'b']
    """

    @whole_or_unfitted
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the training rows. A float64 array is not copied: fit again if it changes.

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
        self._check_parameters()
        train, self.classes_, self._codes = read_training(self, X, y)
        self._index = index_of(train)
        self._class_indexes = _ClassIndexes()
        self._class_counts = np.bincount(self._codes)
        self.n_samples_fit_ = len(self._train)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class that wins each row's vote.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        y : ndarray of shape (n_queries,)
            One of ``classes_`` for each row.
        """
        queries = read_queries(self, X)
        winners = np.empty(len(queries), dtype=np.intp)
        for block in self._search(self._train, queries, self._checked_k(self.n_neighbors)):
            _, winners[block.rows] = self._vote(block)
        return self.classes_[winners]

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Each class's share of the vote, with columns as ``classes_``.

        Where the tie rule picks a later column, that share is raised by one unit in the last
        place, so that ``argmax`` always agrees with ``predict``.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        queries = read_queries(self, X)
        probabilities = np.empty((len(queries), len(self.classes_)))
        for block in self._search(self._train, queries, self._checked_k(self.n_neighbors)):
            votes, winners = self._vote(block)
            shares = votes / votes.sum(axis=1, keepdims=True)
            tied = np.flatnonzero(shares.argmax(axis=1) != winners)
            shares[tied, winners[tied]] = np.nextafter(shares[tied, winners[tied]], 1)
            probabilities[block.rows] = shares
        return probabilities

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[NDArray[np.float64], NDArray[np.intp]] | NDArray[np.intp]:
        """Distances to, and positions of, exactly ``n_neighbors`` training rows, nearest first.

        Of equally near rows the earlier ones are listed, though all of them vote in ``predict``.
        Without ``X``, the queries are the training rows and none is its own neighbour.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            The rows whose neighbours are wanted.
        n_neighbors : int, optional
            By default the classifier's own.
        return_distance : bool, default=True
            If False, only the positions are returned.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Left out if `return_distance` is False.
        indices : ndarray of shape (n_queries, n_neighbors)
            Positions among the training rows, from 0.
        """
        check_is_fitted(self)
        skip_self = X is None
        queries = self._train if X is None else read_queries(self, X)
        k = self._checked_k(self.n_neighbors if n_neighbors is None else n_neighbors, skip_self)
        distances = np.empty((len(queries), k))
        indices = np.empty((len(queries), k), dtype=np.intp)
        for block in self._search(self._train, queries, k + skip_self):
            picks = block.offsets[:-1, None] + np.arange(k)
            if skip_self:
                own = np.arange(block.rows.start, block.rows.stop)[:, None]
                picks += np.cumsum(block.indices[picks] == own, axis=1)
            distances[block.rows] = block.distances[picks]
            indices[block.rows] = block.indices[picks]
        return (distances, indices) if return_distance else indices

    def class_distances(self, X: ArrayLike) -> NDArray[np.float64]:
        """The distance to each class's nearest training row, with columns as ``classes_``.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_classes)
            In the classifier's metric.
        """
        queries = read_queries(self, X)
        distances = np.empty((len(queries), len(self.classes_)))
        for code in range(len(self.classes_)):
            if code not in self._class_indexes:
                self._class_indexes[code] = NeighborIndex(self._train[self._codes == code])
            index = self._class_indexes[code]
            for block in index.search(queries, 1, self.metric, self.p, self.n_jobs):
                distances[block.rows, code] = block.distances[block.offsets[:-1]]
        return distances

    @property
    def _train(self) -> NDArray[np.float64]:
        return self._index.train

    def _search(
        self, train: NDArray[np.float64], queries: NDArray[np.float64], k: int
    ) -> Iterator[NeighborBlock]:
        index = self._index if train is self._train else NeighborIndex(train)
        return index.search(queries, k, self.metric, self.p, self.n_jobs)

    def _vote(self, block: NeighborBlock) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """Each query's votes by class, and the winning class."""
        owners, distances = block.owners(), block.distances
        shape = (block.n_queries, len(self.classes_))
        cells = owners * shape[1] + self._codes[block.indices]

        def total(values: NDArray[np.float64] | None) -> NDArray[Any]:
            # Neighbours come sorted by distance, so sums round alike in any training order.
            return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)

        weights = self._weights(block)
        if weights is not None:
            distances = np.where(weights > 0, distances, 0)
        votes = total(weights)
        leading = votes == votes.max(axis=1, keepdims=True)
        summed = np.where(leading, total(distances), np.inf)
        leading &= summed == summed.min(axis=1, keepdims=True)
        return votes, (leading * self._class_counts).argmax(axis=1)


class NearestNeighborRegressor(RegressorMixin, _NeighborModel):
    """Predict the mean outcome of the nearest training rows.

    Missing values, text and dates are errors. All rows as near as the k-th one count.

    Parameters
    ----------
    n_neighbors, metric, p, weights, n_jobs
        See `NearestNeighborClassifier`.

    Attributes
    ----------
    n_samples_fit_, n_features_in_ : int
        The numbers of training rows and of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined only if the columns of `X` are named by strings.

    See Also
    --------
    NearestNeighborClassifier : Lets the same rows vote on a class.

    Examples
    --------
    >>> NearestNeighborRegressor().fit([[0], [2]], [10, 20]).predict([[0.9], [1.0]]).tolist()
    [10.0, 15.0]
    """

    @whole_or_unfitted
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the training rows. A float64 array is not copied: fit again if it changes.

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
        self._check_parameters()
        train, self._outcomes = read_regression(self, X, y)
        self._index = self._index_of(train)
        self.n_samples_fit_ = len(train)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """The mean outcome of each row's neighbours.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to predict, with the columns of the training rows.

        Returns
        -------
        y : ndarray of shape (n_queries,)
        """
        queries = read_queries(self, X)
        k = self._checked_k(self.n_neighbors)
        means = np.empty(len(queries))
        for block in self._index.search(queries, k, self.metric, self.p, self.n_jobs):
            owners, outcomes = block.owners(), self._outcomes[block.indices]
            # With equally near rows sorted by outcome, sums round alike in any training order.
            if (block.distances[1:] == block.distances[:-1]).any():
                outcomes = outcomes[np.lexsort((outcomes, block.distances, owners))]
            weights = self._weights(block)
            terms = outcomes if weights is None else outcomes * weights
            means[block.rows] = np.bincount(owners, terms) / np.bincount(owners, weights)
        return means

    def _index_of(self, train: NDArray[np.float64]) -> Any:
        return index_of(train)


class _ClassIndexes(dict[int, NeighborIndex]):
    """Made when first needed, and left out of a pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def _check_n_neighbors(k: Any) -> None:
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"n_neighbors must be an integer of 1 or more, got {k!r}.")
