"""Cascade-correlation (Fahlman and Lebiere, 1990): a network that grows its own hidden units.

Training amplifies rounding, and processors round sums differently. So nothing is left for them to
round: both factors of every matrix product lie on a grid, which makes its sums exact in any order,
and the sigmoid is made of operations that have one right answer.
"""

from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.classifiers.inputs import read_queries, read_training
from ctxnorm.core.messages import check_count
from ctxnorm.core.rows import content_order
from ctxnorm.core.workers import one_thread

Floats = NDArray[np.float64]

# Outputs and targets run from -0.5 to 0.5; an output this near its target is learned.
_TOLERANCE = 0.4
# Added to the sigmoid's slope, so that an output saturated on the wrong side still learns.
_SLOPE_OFFSET = 0.1
_OUTPUT_RATE = 1.0
_OUTPUT_DECAY = 1e-4
_CANDIDATE_RATE = 100.0
# A phase has stalled once its score stops changing by this share.
_OUTPUT_CHANGE = 0.01
_CANDIDATE_CHANGE = 0.03
# The spread of the two spirals (3.9), the problem that the rates above suit.
_RADIUS = 4.0
# The published limit on how much longer a step of Quickprop may be than the one before.
_MAX_GROWTH = 2.0
_SHRINK = _MAX_GROWTH / (1 + _MAX_GROWTH)
# The product of two multiples of this has 32 bits after the point. That leaves 21 of a float's 53
# before it, so sums up to two million are exact.
_GRID = 2.0**-16
# The sigmoid's table has so many entries for each unit of its argument, and reaches as far as the
# sigmoid is still half a step of the grid from its limit.
_TABLE_DENSITY = 2**10
_TABLE_REACH = 12


class CascadeCorrelationClassifier(ClassifierMixin, BaseEstimator):
    """Cascade-correlation: add frozen hidden units, one by one, until the classes are learned.

    The outputs are trained by Quickprop until they stall. Then a pool of candidates, each fed
    by the inputs and all earlier hidden units, is trained to maximize the summed absolute
    covariance with the outputs' errors. The best is frozen into the network, and so on.

    Features keep their relative scales, so scaling or weighting them beforehand matters. They
    are centred and divided by one number common to all, so that large raw values do not
    saturate the sigmoids. Missing values are an error.

    The same seed gives the same network on any processor, with any number of threads and in any
    order of the rows, up to about a million rows times classes. For that, training reads its inputs
    to a 250,000th of the rows' typical distance from their centre.

    Parameters
    ----------
    max_hidden : int, default=25
        The most hidden units to add. Growth stops sooner once every training row is learned.
    n_candidates : int, default=8
        The size of the candidate pool.
    max_epochs : int, default=100
        The most epochs in one phase of training, of the outputs or of the pool.
    patience : int, default=12
        A phase ends after this many epochs without a real change in its score.
    random_state : int, RandomState or None, default=None
        Seeds the starting weights.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes seen in training, sorted.
    n_hidden_ : int
        The number of hidden units added.
    hidden_weights_ : list of ndarray
        For each hidden unit: its bias, then its weights on the inputs and on the earlier units.
    output_weights_ : ndarray of shape (n_outputs, 1 + n_features_in_ + n_hidden_)
        In the same order. Two classes share one output; otherwise each class has its own.
    offset_ : ndarray of shape (n_features_in_,)
    scale_ : float
        The network's inputs are ``(X - offset_) / scale_``.

    See Also
    --------
    NearestNeighborClassifier : Classifies by a vote of the nearest training rows.
    LinearRegressionClassifier : Classifies by one linear regression for each class.

    References
    ----------
    .. [1] S. E. Fahlman and C. Lebiere (1990). "The cascade-correlation learning architecture".
       Advances in Neural Information Processing Systems 2, 524-532.

    Examples
    --------
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = CascadeCorrelationClassifier(random_state=0).fit(X, [0, 1, 1, 0])
    >>> model.predict(X).tolist()
    [0, 1, 1, 0]
    """

    def __init__(
        self,
        max_hidden: int = 25,
        *,
        n_candidates: int = 8,
        max_epochs: int = 100,
        patience: int = 12,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.max_hidden = max_hidden
        self.n_candidates = n_candidates
        self.max_epochs = max_epochs
        self.patience = patience
        self.random_state = random_state

    @whole_or_unfitted
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Grow the network on the rows of `X` and their classes `y`.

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
        check_count("max_hidden", self.max_hidden, least=0)
        for name in ("n_candidates", "max_epochs", "patience"):
            check_count(name, getattr(self, name), least=1)
        features, self.classes_, codes = read_training(self, X, y)

        # The last bits of the offset and the scale depend on the order of their sums.
        order = content_order(features[:, ::-1], codes)
        features, codes = np.ascontiguousarray(features[order]), codes[order]
        self.offset_, self.scale_ = _offset_and_scale(features)
        targets = (codes == np.arange(len(self.classes_))[:, None]) - 0.5
        if len(self.classes_) == 2:
            targets = targets[1:]
        with one_thread():
            self._grow(_on_grid(self._input_units(features)), targets)
        self.n_hidden_ = len(self.hidden_weights_)
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return each output's log-odds; with two classes, those of the second class alone.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        scores : ndarray of shape (n_queries, n_classes), or (n_queries,) for two classes
            The columns follow ``classes_``. With two classes, a score above 0 favours the second.
        """
        scores = self._class_scores(X)
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the sigmoid outputs, scaled to sum to one. They are not calibrated.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes)
            The columns follow ``classes_``, and each row sums to 1.
        """
        return softmax(log_expit(self._class_scores(X)), axis=1)

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the class with the largest output.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The rows to classify, with the columns of the training rows.

        Returns
        -------
        y : ndarray of shape (n_queries,)
            One of ``classes_`` for each row.
        """
        winners = self._class_scores(X).argmax(axis=1)
        return self.classes_[winners]

    def _input_units(self, features: Floats) -> Floats:
        """Return the bias and the inputs: a row for each unit, a column for each sample."""
        inputs = (features - self.offset_) / self.scale_
        return np.ascontiguousarray(np.vstack([np.ones(len(inputs)), inputs.T]))

    def _grow(self, units: Floats, targets: Floats) -> None:
        random = check_random_state(self.random_state)
        self.hidden_weights_: list[Floats] = []
        weights = np.zeros((len(targets), len(units)))
        while True:
            weights = self._train_outputs(weights, units, targets)
            outputs = _activations(weights, units)
            if _is_learned(outputs - targets) or len(self.hidden_weights_) == self.max_hidden:
                break
            errors = _error_signal(outputs, outputs - targets)
            pool = _on_grid(random.uniform(-1, 1, (self.n_candidates, len(units))))
            winner = self._train_candidates(pool, units, errors)
            self.hidden_weights_.append(winner)
            units = np.vstack([units, _on_grid(_sigmoid(winner @ units))])
            weights = np.column_stack([weights, np.zeros(len(weights))])
        self.output_weights_ = weights

    def _train_outputs(self, weights: Floats, units: Floats, targets: Floats) -> Floats:
        optimizer = Quickprop(weights.shape, rate=_OUTPUT_RATE / units.shape[1])
        stall = _Stall(_OUTPUT_CHANGE, self.patience)
        best, lowest = weights, np.inf
        for _ in range(self.max_epochs):
            misses, gradient = _output_gradient(weights, units, targets)
            if _is_learned(misses):
                return _on_grid(weights)
            error = float(np.vdot(misses, misses))
            # Quickprop can overshoot badly, so the last epoch need not be the best.
            if error < lowest:
                best, lowest = weights, error
            if stall.update(error):
                break
            weights = weights + optimizer.step(gradient)
        return _on_grid(best)

    def _train_candidates(self, pool: Floats, units: Floats, errors: Floats) -> Floats:
        """Train all candidates at once, and return the best weights that any of them reached."""
        residuals = _on_grid(errors - errors.mean(axis=1, keepdims=True))
        # Dividing by the squared error keeps the steps alike as the errors shrink.
        rate = _CANDIDATE_RATE / units.size / float(np.vdot(errors, errors))
        optimizer = Quickprop(pool.shape, rate=rate)
        stall = _Stall(_CANDIDATE_CHANGE, self.patience)
        best, highest = pool[0], -np.inf
        for _ in range(self.max_epochs):
            scores, gradient = _covariance_gradient(pool, units, residuals)
            leader = scores.argmax()
            if scores[leader] > highest:
                best, highest = pool[leader], scores[leader]
            if stall.update(scores[leader]):
                break
            pool = pool + optimizer.step(-gradient)
        return _on_grid(best)

    def _class_scores(self, X: ArrayLike) -> Floats:
        units = self._input_units(read_queries(self, X))
        with one_thread():
            for weights in self.hidden_weights_:
                units = np.vstack([units, expit(weights @ units) - 0.5])
            scores = (self.output_weights_ @ units).T
        return np.hstack([-scores, scores]) if len(self.classes_) == 2 else scores


class _Stall:
    """Tell when a score has gone `patience` epochs without changing by the share `change`."""

    def __init__(self, change: float, patience: int) -> None:
        self._change = change
        self._patience = patience
        self._reference = 0.0
        self._quiet_epochs = 0

    def update(self, score: float) -> bool:
        self._quiet_epochs += 1
        if abs(score - self._reference) > self._change * self._reference:
            self._reference, self._quiet_epochs = score, 0
        return self._quiet_epochs >= self._patience


def _offset_and_scale(features: Floats) -> tuple[Floats, float]:
    """Return the centre, and the divisor that puts rows at a typical distance `_RADIUS` from it."""
    # The mean of a constant column can miss its value by rounding.
    offset = np.clip(features.mean(axis=0), features.min(axis=0), features.max(axis=0))
    # Unlike a sum of squares, hypot neither overflows nor underflows.
    radius = np.hypot.reduce((features - offset).ravel()) / np.sqrt(len(features))
    return offset, float(radius) / _RADIUS or 1.0


def _on_grid(values: Floats) -> Floats:
    """Return the nearest multiples of `_GRID`."""
    # The last bit of a float of this size is worth one step, so adding it rounds.
    shift = 1.5 * 2**52 * _GRID
    rounded = values + shift
    rounded -= shift
    return rounded


def _sigmoid(net: Floats) -> Floats:
    """Return the logistic function less one half. NumPy's differs between processors."""
    small = np.clip(net, -_TABLE_REACH, _TABLE_REACH) / 2**10
    # The series of the exponential, squared ten times.
    power = 1 + small * (1 + small / 2 * (1 + small / 3 * (1 + small / 4)))
    for _ in range(10):
        power *= power
    return power / (1 + power) - 0.5


@cache
def _sigmoid_table() -> Floats:
    last = _TABLE_REACH * _TABLE_DENSITY
    return _on_grid(_sigmoid(np.arange(-last, last + 1) / _TABLE_DENSITY))


def _activations(weights: Floats, units: Floats) -> Floats:
    """Return the sigmoid of each row of weights times the units, from the table's nearest entry."""
    places = (_TABLE_DENSITY * _on_grid(weights)) @ units
    places += _TABLE_REACH * _TABLE_DENSITY + 0.5
    return _sigmoid_table().take(places.astype(np.intp), mode="clip")


def _is_learned(misses: Floats) -> bool:
    return bool(np.abs(misses).max() < _TOLERANCE)


def _error_signal(outputs: Floats, misses: Floats) -> Floats:
    return _on_grid(misses * (0.25 + _SLOPE_OFFSET - outputs * outputs))


def _output_gradient(weights: Floats, units: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the outputs less their targets, and the gradient of the outputs' loss.

    The loss is half the squared error, plus `_SLOPE_OFFSET` times the cross-entropy (which is
    what offsetting the slope amounts to), plus the weight decay.
    """
    outputs = _activations(weights, units)
    misses = outputs - targets
    return misses, _error_signal(outputs, misses) @ units.T + _OUTPUT_DECAY * weights


def _covariance_gradient(pool: Floats, units: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    """Return each candidate's summed absolute covariance with the residuals, and its gradient.

    The residuals are centred, so the candidates' values need not be.
    """
    values = _activations(pool, units)
    covariances = values @ residuals.T
    signal = _on_grid(np.dot(np.sign(covariances), residuals) * (0.25 - values * values))
    return np.abs(covariances).sum(axis=1), signal @ units.T


class Quickprop:
    """Minimize by a parabola through each weight's last two gradients (Fahlman, 1988)."""

    def __init__(self, shape: tuple[int, ...], *, rate: float) -> None:
        self._rate = rate
        self._step: Floats = np.zeros(shape)
        self._gradient: Floats = np.zeros(shape)

    def step(self, gradient: Floats) -> Floats:
        """Return the change to add to the weights, given the gradient at them."""
        direction = np.sign(self._step)
        uphill = gradient * direction
        was_uphill = self._gradient * direction
        # Elsewhere the parabola's minimum is too far ahead, or it has none.
        has_near_minimum = uphill > _SHRINK * was_uphill
        growth = np.full(gradient.shape, _MAX_GROWTH)
        np.divide(uphill, was_uphill - uphill, out=growth, where=has_near_minimum)
        # Plain descent starts a weight moving, and is left out once it has overshot.
        self._step = growth * self._step - self._rate * gradient * (uphill <= 0)
        self._gradient = gradient
        return self._step
