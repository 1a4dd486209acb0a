"""Strategy 5: contextual weighting."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.classifiers.inputs import read_outcomes
from ctxnorm.core.columns import Columns
from ctxnorm.core.contexts import Bins, equal_count_edges, factorize
from ctxnorm.core.messages import check_count, listed, warn
from ctxnorm.kernels.features import Features, LooseColumns
from ctxnorm.kernels.moments import Moments, grouped_moments
from ctxnorm.kernels.rescaling import rescaled
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.hooks import AllContexts, EstimateList
from ctxnorm.strategies.normalizing.scales import Summary
from ctxnorm.strategies.routing import takes_context

# How many times the largest other weight a perfect separator gets, in place of infinity.
_SEPARATOR_LEAD = 10.0
# How many rows the fixed weights count for beside a context's own.
_FIXED_WEIGHT_ROWS = 10.0


class _WeightAll(AllContexts):
    """Weights all contexts at once, and reads a large table where it lies."""

    strategy: "ContextualWeighter"

    def fit(self, frame: pd.DataFrame, y: np.ndarray | None) -> None:
        model = self.strategy
        features = model._features_in_place(frame)
        model._learn_weights(features, model._learn_contexts(frame, narrow=True), y)

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        model = self.strategy
        features, codes = model._features_in_place(frame), None
        if model.context_weights_ is not None:
            codes = np.minimum(model._encoder.encode(frame, narrow=True).codes, model.n_contexts_)
        return model._weighted(features, codes)


class ContextualWeighter(ContextualTransformer):
    """Multiply each feature by its inter-class deviation over its intra-class deviation.

    The weights are fixed in training, so new contexts need nothing and rows never affect each
    other. A missing value stays missing.

    The inter-class deviation is the mean, over contexts, of the deviation within a context; the
    intra-class deviation is the mean over (context, class) cells. Cells under two rows are left
    out. Where most are, or the context is continuous, class cells are pooled over contexts, with
    a warning. A constant feature gets 0, and one with no spread inside any class gets ten times
    the largest other weight.

    Parameters
    ----------
    context, bins, keep_context, passthrough
        See `ContextualTransformer`.
    by_context : bool
        Give each training context weights of its own, pulled toward the fixed ones as if those
        came from ten more rows of it. A context that is new, continuous or of one class gets the
        fixed weights. Normalize first: unequal weights move uncentred contexts apart.
    relative : bool
        Divide the weights by the largest, so that normalized features stay beside 0/1 columns.
    outcome_bins : int, optional
        Take `y` as a measurement. Its classes are this many intervals of about equal count,
        learned from the training rows.

    Attributes
    ----------
    weights_ : ndarray of shape (n_features,)
        The fixed weights: one for each column that is neither context nor passthrough.
    context_weights_ : ndarray of shape (n_contexts_, n_features)
        With `by_context`, the weights of each of `contexts_`. Otherwise None.

    See Also
    --------
    ContextualNormalizer : Usually comes first.

    References
    ----------
    P. Turney, "Robust Classification with Context-Sensitive Features", IEA/AIE-93, 268-276,
    equation 12.

    Examples
    --------
    >>> frame = pd.DataFrame({"site": list("aaaa"), "x": [0, 2, 10, 12], "flat": 7})
    >>> ContextualWeighter("site").fit(frame, [0, 0, 1, 1]).weights_.round(3)
    array([4.163, 0.   ])
    """

    name = "weight"
    needs_labels = True
    assumes_class_mix = False
    unseen = "estimate"
    _all_contexts = _WeightAll

    def __init__(
        self,
        context: Columns = None,
        *,
        bins: Bins = None,
        keep_context: bool = False,
        passthrough: Columns = None,
        by_context: bool = False,
        relative: bool = False,
        outcome_bins: int | None = None,
    ) -> None:
        self.context = context
        self.bins = bins
        self.keep_context = keep_context
        self.passthrough = passthrough
        self.by_context = by_context
        self.relative = relative
        self.outcome_bins = outcome_bins

    def fit_reference(self, X: np.ndarray, context: np.ndarray, y: np.ndarray | None) -> None:
        """Learn the weights, and with `by_context` those of each training context."""
        self._learn_weights(X, context, y)
        if self.context_weights_ is not None:
            self._context_estimates = EstimateList(self.context_weights_)

    def estimate_context(self, X: np.ndarray) -> np.ndarray:
        """The fixed weights, since rows without classes tell nothing of better ones."""
        return self.weights_

    def transform_context(self, X: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """Multiply rows by one context's weights."""
        return X * estimate

    @takes_context
    @whole_or_unfitted
    def fit_transform(
        self, X: Any, y: Any = None, *, context: Any = None, **fit_params: Any
    ) -> Any:
        """`fit`, then `transform`, reading the columns and contexts once."""
        # A subclass may have hooks, a `fit` or a `transform` of its own.
        if fit_params or type(self) is not ContextualWeighter:
            return self.fit(X, y, **fit_params).transform(X)
        frame = self._learn_columns(X)
        labels, features = self._labels(y, frame), self._features_in_place(frame)
        codes = self._learn_contexts(frame, narrow=True)
        self._learn_weights(features, codes, labels)
        return self._output(X, frame, self._weighted(features, codes if self.by_context else None))

    def _classes(self, y: Any, frame: pd.DataFrame) -> np.ndarray:
        if self.outcome_bins is None:
            return super()._classes(y, frame)
        check_count("outcome_bins", self.outcome_bins, least=2)
        outcomes = read_outcomes(self, y, len(frame))
        return np.searchsorted(equal_count_edges(outcomes, self.outcome_bins), outcomes)

    def _learn_contexts(self, frame: pd.DataFrame, *, narrow: bool = False) -> np.ndarray:
        codes = self._encoder.learn(frame, narrow=narrow)
        self.n_contexts_ = len(self._encoder)
        self._is_continuous = bool(self._encoder.continuous_columns(frame))
        return codes

    def _learn_weights(self, X: Features, context: np.ndarray, y: np.ndarray | None) -> None:
        classes, names = factorize(y, X.shape)
        cells, cell_keys = factorize(context.astype(np.intp) * len(names) + classes, X.shape)
        by_context = cache(lambda: grouped_moments(X, context, self.n_contexts_))
        by_cell = cache(lambda: grouped_moments(X, cells, len(cell_keys)))
        by_class = grouped_moments(X, classes, len(names))
        summary = Summary.of(by_class)
        overall = summary.overall.scale[0]
        pooled_intra = _mean_deviation(by_class, fallback=overall)

        is_continuous = self._is_continuous
        inter = overall if is_continuous else _mean_deviation(by_context(), overall)
        if is_continuous or np.mean(np.bincount(cells) < 2) > 0.5:
            self._warn_of_pooling(is_continuous)
            intra = pooled_intra
        else:
            intra = _mean_deviation(by_cell(), pooled_intra)

        inter, intra, pooled_intra = (
            np.where(spread > summary.floor, spread, 0) for spread in (inter, intra, pooled_intra)
        )
        separates = (intra == 0) & ((inter > 0) | ((pooled_intra == 0) & (overall > 0)))
        weights = np.divide(inter, intra, out=np.zeros_like(inter), where=intra > 0)
        self.weights_ = np.where(separates, _SEPARATOR_LEAD * max(weights.max(), 1), weights)

        self.context_weights_: np.ndarray | None = None
        if self.by_context and is_continuous:
            self.context_weights_ = np.tile(self.weights_, (self.n_contexts_, 1))
        elif self.by_context:
            self.context_weights_ = _context_weights(
                self.weights_, by_context(), by_cell(), cell_context=cell_keys // len(names)
            )
        if self.relative and (largest := self.weights_.max()):
            self.weights_ /= largest
            if self.context_weights_ is not None:
                self.context_weights_ /= largest

    def _weighted(self, features: Features, codes: np.ndarray | None) -> np.ndarray:
        """Without `codes`, by the fixed weights."""
        weights = self.weights_
        if codes is not None and self.context_weights_ is not None:
            weights = np.vstack([self.context_weights_, weights])
        weights = weights.astype(features.dtype)
        if not isinstance(features, LooseColumns):
            return features * (weights if codes is None else weights[codes])
        if codes is None:
            weights, codes = weights[None], np.zeros(features.shape[0], np.int32)
        return rescaled(features, codes, np.zeros_like(weights), weights, divides=False)

    def _warn_of_pooling(self, is_continuous: bool) -> None:
        if self._encoder.names:
            cause = (
                "is continuous (bins would cut it into intervals)"
                if is_continuous
                else "mostly has one row of a class"
            )
            warn(
                f"Context {listed(self._encoder.names)} {cause}, so the weights come from "
                "class cells pooled over contexts.",
                topic="pooled weights",
            )


def _mean_deviation(moments: Moments, fallback: np.ndarray) -> np.ndarray:
    """Each feature's mean deviation over the groups that have two values of it."""
    usable = (moments.count >= 2).sum(axis=0)
    return np.divide(moments.deviation().sum(axis=0), usable, out=fallback.copy(), where=usable > 0)


def _context_weights(
    fixed: np.ndarray, contexts: Moments, cells: Moments, cell_context: np.ndarray
) -> np.ndarray:
    """A harmonic mean of own and fixed weights, which a cell without spread leaves finite."""

    def context_sums(terms: np.ndarray) -> np.ndarray:
        sums = np.zeros(contexts.count.shape)
        np.add.at(sums, cell_context, terms)
        return sums

    inter = contexts.deviation()
    intra = context_sums(cells.deviation()) / np.maximum(context_sums(cells.count >= 2), 1)
    can_tell = (inter > 0) & (context_sums(cells.count >= 1) >= 2)
    freedom = can_tell * context_sums(np.maximum(cells.count - 1, 0))
    share = freedom / (freedom + _FIXED_WEIGHT_ROWS)
    return fixed / (1 - share + share * fixed * (intra / np.where(can_tell, inter, np.inf)))
