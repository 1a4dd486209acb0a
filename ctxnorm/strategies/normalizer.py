"""Strategy 1: contextual normalization."""

from copy import copy
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.core.columns import Columns
from ctxnorm.core.contexts import Bins, ContextEncoder, context_numbers
from ctxnorm.core.messages import check_choice, listed, warn
from ctxnorm.kernels.moments import grouped_moments
from ctxnorm.strategies.base import EstimateList, one_context
from ctxnorm.strategies.evidence import Evidence, KeptRows
from ctxnorm.strategies.normalizing import baseline as baselines
from ctxnorm.strategies.normalizing.forms import Form, Learned, MinMax, Robust, Statistics
from ctxnorm.strategies.normalizing.mixture import Mixture
from ctxnorm.strategies.normalizing.quantiles import Quantile
from ctxnorm.strategies.normalizing.regression import (
    ContextRegression,
    check_regression_settings,
    number_positions,
)
from ctxnorm.strategies.normalizing.regressors import REGRESSORS, choose_regressor
from ctxnorm.strategies.normalizing.scales import Scales
from ctxnorm.strategies.normalizing.shrinkage import check_shrinkage
from ctxnorm.strategies.normalizing.streaming import MOMENT_FORMS, MomentNormalizer
from ctxnorm.strategies.normalizing.support import Support
from ctxnorm.strategies.normalizing.wild_cells import widest_range, without_strays
from ctxnorm.strategies.row_memory import labels_with_gaps

__all__ = ["FORMS", "REGRESSORS", "ContextualNormalizer"]

#: The form behind each value of `method`.
FORMS: dict[str, type[Form]] = {
    **MOMENT_FORMS,
    "minmax": MinMax,
    "robust": Robust,
    "quantile": Quantile,
    "mixture": Mixture,
}


class _Source(NamedTuple):
    """The rows that statistics come from."""

    frame: pd.DataFrame
    features: np.ndarray
    codes: np.ndarray
    y: np.ndarray | None


class ContextualNormalizer(MomentNormalizer):
    """Standardize each feature within its context: ``(x - mean(c)) / sd(c)``, or another form.

    With ``unseen="estimate"``, the output for a row of a new context depends on the other rows
    of that context in the same call. Otherwise rows never affect each other. A missing value
    stays missing, and is left out of the statistics.

    A context with one row gets the centre of all rows and the pooled scale of the others. A
    context with no spread keeps its centre and gets the pooled scale. A constant feature
    gives 0. Without `shrinkage`, contexts with very few rows draw a warning.

    Parameters
    ----------
    context, bins, keep_context, passthrough
        See `ContextualTransformer`.
    unseen : {"error", "estimate", "global"}
        What a context that was not in training gets: an error, the statistics of its own rows
        in this call, or those of all training rows. See also `adapt` and `update`.
    method : {"zscore", "center", "minmax", "robust", "quantile", "mixture"}
        Mean and deviation; the mean alone; minimum and range; median and MAD (times 1.4826);
        or the rank from 0 to 1, which stops at the ends of the values seen. "mixture" is not
        fooled by a context's class mix: it needs y in `fit`, where it tells context offsets from
        class means, and it finds a new context's offset and mix together. It takes the
        logarithm of positive features where that fits better, and divides by the pooled scale.
    shrinkage : float or "auto"
        Pull each context's centre and scale toward the pool, as if it had this many more rows
        from there. "auto" learns the amount for each feature by empirical Bayes.
    regressor : "linear", "nn" or a scikit-learn regressor, optional
        Learn mean(c) and sd(c) as functions of the context: numeric columns as they are, others
        one-hot. Goes with "zscore" and "center", and with neither `bins` nor `shrinkage`. See
        the notes.
    baseline : class label, list of labels, DataFrame or array, optional
        Take the statistics from these rows only: one class of the training rows, or separate
        rows with the features and the context (by name; an array needs all columns of X). A
        context with no baseline row is treated as one with a single row. A feature with no
        spread in the baseline is scaled by its deviation in the training rows.
    ignore_wild_cells : bool
        Leave a cell such as -999 out of a new context's estimate, if it lies further from that
        context's median than any training context is wide.
    clip : float, optional
        Keep the output between ``-clip`` and ``clip``.

    Attributes
    ----------
    contexts_ : pandas.Index of shape (n_contexts_,)
        With a regressor, the categories beside the numeric columns.
    location_, scale_ : ndarray of shape (n_contexts_, n_features)
        What is subtracted, and what divides. Not with a regressor, "quantile" or "mixture".

    See Also
    --------
    ContextualWeighter : Weights the features, usually after this.
    ContextualTransformer : The hooks, which a subclass may override.

    Notes
    -----
    The regressor is fitted to each standardized feature in turn. sd(c) is sqrt(pi / 2) times its
    fit to the absolute out-of-fold residuals, and at least a fifth of their mean. The folds follow
    from the rows' content, not their order.

    A regressor that memorizes, such as a full tree, would give its own training rows 0 and new
    rows a spread. Where its residuals are under 0.8 of those out of fold, a context value that
    under five training rows had gets its out-of-fold mean, in `transform` as in `fit_transform`,
    and "nn" fits the spread.

    References
    ----------
    P. Turney, "Robust Classification with Context-Sensitive Features", IEA/AIE-93, 268-276,
    equation 11.

    Examples
    --------
    >>> train = pd.DataFrame({"site": list("aaabbb"), "x": [1, 2, 3, 10, 20, 30]})
    >>> test = pd.DataFrame({"site": ["a", "b"], "x": [2.5, 40]})
    >>> ContextualNormalizer("site").fit(train).transform(test)["x"].tolist()
    [0.5, 2.0]
    >>> ContextualNormalizer("site", method="minmax").fit(train).transform(test)["x"].tolist()
    [0.75, 1.5]
    >>> ContextualNormalizer("site", baseline=train).fit_transform(test)["x"].tolist()
    [0.5, 2.0]
    """

    name = "normalize"
    after = None
    clip: float | None = None
    _is_built_in = True
    _continuous_remedies = "bins, such as bins=5, or set a regressor, such as 'linear'"
    _regression: ContextRegression | None = None
    # For a feature that has no spread among the baseline rows.
    _spare_scale: np.ndarray | float = 0.0
    _widest: np.ndarray | None = None

    def __init__(
        self,
        context: Columns = None,
        *,
        bins: Bins = None,
        unseen: str = "error",
        keep_context: bool = False,
        passthrough: Columns = None,
        method: str = "zscore",
        shrinkage: float | str = 0.0,
        regressor: Any = None,
        baseline: Any = None,
        ignore_wild_cells: bool = False,
        clip: float | None = None,
    ) -> None:
        self.context = context
        self.bins = bins
        self.unseen = unseen
        self.keep_context = keep_context
        self.passthrough = passthrough
        self.method = method
        self.shrinkage = shrinkage
        self.regressor = regressor
        self.baseline = baseline
        self.ignore_wild_cells = ignore_wild_cells
        self.clip = clip

    @property
    def needs_labels(self) -> bool:
        return FORMS.get(str(self.method), Form).needs_labels or baselines.is_label(self.baseline)

    @property
    def assumes_class_mix(self) -> bool:
        return self.method != "mixture" and self.baseline is None

    @property
    def location_(self) -> np.ndarray:
        return self._table().location

    @property
    def scale_(self) -> np.ndarray:
        return self._table().scale

    def fit_reference(self, X: np.ndarray, context: np.ndarray, y: np.ndarray | None) -> None:
        """Learn the pool, and with it the statistics of the training contexts."""
        if self._regression is not None:
            self._context_estimates = Scales.neutral(self.n_contexts_, X.shape[1])
            self._pooled_estimate = Scales.neutral(1, X.shape[1])
            return
        self._form = FORMS[self.method](self.shrinkage, self._spare_scale)
        self._context_estimates, count = self._form.fit(X, context, self.n_contexts_, y)
        # A copy that is refitted to a new context has no table, and so no names to warn with.
        if hasattr(self, "_encoder"):
            self._warn_of_sizes(count, self._encoder.known)
        self._pooled_estimate = self._form.overall
        self._widest = widest_range(X, context) if self.ignore_wild_cells else None

    def estimate_context(self, X: np.ndarray) -> Statistics:
        """One context's statistics. For most methods, a named tuple of `location` and `scale`."""
        return self._estimate_at_once(X, one_context(X), 1).statistics

    def transform_context(self, X: np.ndarray, estimate: Statistics) -> np.ndarray:
        """Normalize rows with one context's statistics."""
        return estimate.apply(X, one_context(X))

    @whole_or_unfitted
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit`, then `transform`, reading the columns and contexts once where that can be."""
        if not self._uses_moments() or self._overrides("fit", "transform"):
            return self.fit(X, y).transform(X)
        frame = self._learn_columns(X)
        features = self._features_in_place(frame)
        codes = self._fit_features(frame, features)
        return self._output(X, frame, self._clipped(self._table().apply(features, codes)))

    def adapt(self, X: Any) -> Self:
        """As `ContextualTransformer.adapt`. With separate baseline rows, pass new such rows."""
        check_is_fitted(self)
        baselines.refuse_label(self.baseline, "adapt")
        before = copy(self._encoder)
        super().adapt(X)
        if (n_new := len(self._encoder) - len(before)) > 0:
            frame = self._checked(X)
            codes = before.encode(frame).codes - len(before)
            self._add_support(_counts(self._matrix(frame)[codes >= 0], codes[codes >= 0], n_new))
        return self

    def inverse_transform(self, X: Any) -> Any:
        """Restore the original units.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Output that has kept its context columns.

        Returns
        -------
        DataFrame or ndarray of shape (n_rows, n_columns)
        """
        if self._overrides("transform_context", "transform_arrays", "fit_arrays"):
            raise ValueError("inverse_transform cannot undo a hook that a subclass overrides.")
        if len(self.get_feature_names_out()) < self.n_features_in_:
            raise ValueError("inverse_transform needs the context columns: set keep_context=True.")
        frame = self._checked(X)
        codes, new = self._encoder.encode(frame)
        if len(new) and self.unseen == "estimate":
            raise ValueError(
                f"The statistics of the new context {listed(self._encoder.labels(new))} were "
                "not kept: call adapt on its original rows first."
            )
        model, codes = self._pooling(codes, new)
        values = model._statistics().invert(self._matrix(frame), codes)
        if self._regression is not None:
            values = self._regression.scales(frame, codes).invert(values, np.arange(len(frame)))
        return self._output(X, frame, values, inverse=True)

    def _statistics(self) -> Any:
        estimates = self._context_estimates
        if estimates and isinstance(estimates, EstimateList):
            return reduce(lambda first, more: first.extended(more), estimates)
        return estimates

    def _table(self) -> Scales:
        check_is_fitted(self)
        if self._regression is not None or not isinstance(table := self._statistics(), Scales):
            raise AttributeError(
                "There is no location_ or scale_ for each context with a regressor or with "
                "a method that does more than shift and divide."
            )
        return table

    def _check_parameters(self) -> None:
        check_choice("method", self.method, list(FORMS))
        check_shrinkage(self.shrinkage)
        if self.method == "mixture" and self.shrinkage not in (0, "auto"):
            raise ValueError("method='mixture' learns its own shrinkage: leave shrinkage out.")
        if self.clip is not None and not (isinstance(self.clip, Real) and float(self.clip) > 0):
            raise ValueError(f"clip must be a number above 0; got {self.clip!r}.")
        if self.unseen == "estimate":
            baselines.refuse_label(self.baseline, "unseen='estimate'")
        if self.regressor is not None:
            check_regression_settings(self.method, self.bins, self.shrinkage)

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        frame = super()._learn_columns(X)
        self._regression, self._spare_scale, self._widest = None, 0.0, None
        self._numbers: list[int] = []
        if self.regressor is not None:
            context = self._encoder.positions
            if not context:
                raise ValueError("A regressor needs a context to predict from; got none.")
            self._numbers = number_positions(frame, context)
            self._encoder = ContextEncoder(frame, [at for at in context if at not in self._numbers])
        return frame

    def _fit_frame(self, frame: pd.DataFrame, y: np.ndarray | None) -> None:
        if self._uses_moments():
            self._fit_features(frame, self._features_in_place(frame))
            return
        rows, self._n_rows = self._source(frame, y), len(frame)
        self._support = Support.of(_counts(rows.features, rows.codes, self.n_contexts_))
        if self.regressor is not None:
            self._fit_regression(rows)
            if self._overrides():
                rows = rows._replace(features=self._hook_input(rows.frame, rows.codes))
        self._fit_hooks(rows.features, rows.codes, rows.y)

    def _source(self, frame: pd.DataFrame, y: np.ndarray | None) -> _Source:
        features = self._matrix(frame)
        if self.baseline is None:
            return _Source(frame, features, self._learn_contexts(frame), y)
        if y is not None and baselines.is_label(self.baseline):
            codes, chosen = self._learn_contexts(frame), baselines.rows_of_class(y, self.baseline)
            rows = _Source(frame[chosen], features[chosen], codes[chosen], y[chosen])
        else:
            rows = self._separate_source(frame)
        baselines.check_features(rows.features, features, frame.columns[self._features])
        baselines.warn_of_uncovered(self._encoder, rows.codes, regresses=self.regressor is not None)
        self._spare_scale = grouped_moments(features, one_context(features), 1).deviation()
        return rows

    def _separate_source(self, training: pd.DataFrame) -> _Source:
        if FORMS[self.method].needs_labels:
            raise ValueError(
                f"method={self.method!r} needs classes, which separate baseline rows do not have."
            )
        # A few training rows may all differ in context: it is the baseline that must repeat.
        self._encoder.learn(training)
        needed = [*self._features, *self._encoder.positions, *self._numbers]
        frame = baselines.separate_rows(self.baseline, training, needed)
        with baselines.blaming_baseline():
            for position in self._numbers:
                context_numbers(frame, position)
            codes = self._learn_contexts(frame)
            return _Source(frame, self._matrix(frame), codes, None)

    def _fit_regression(self, rows: _Source) -> None:
        self._regression = ContextRegression(
            choose_regressor(self.regressor),
            rows.frame,
            rows.features,
            positions=self._numbers,
            codes=rows.codes,
            categories=self._encoder.known,
            has_categories=bool(self._encoder.names),
            divides=self.method == "zscore",
            spare_scale=self._spare_scale,
        )
        # The form has work left only in new categories, on what the numeric columns leave there.
        self._form = FORMS[self.method]()
        if self._encoder.names:
            pooled = self._regression.pooled_scales(rows.frame)
            rest = pooled.apply(rows.features, np.arange(len(rows.frame)))
            self._form.fit(rest, rows.codes, self.n_contexts_, None)

    def _hook_input(self, frame: pd.DataFrame, codes: np.ndarray) -> np.ndarray:
        features = self._matrix(frame)
        if self._regression is None:
            return features
        return self._regression.scales(frame, codes).apply(features, np.arange(len(frame)))

    def _transform_frame(self, frame: pd.DataFrame) -> np.ndarray:
        codes, new = self._encoder.encode(frame, narrow=True)
        if len(new) and self.unseen == "estimate":
            baselines.refuse_label(self.baseline, "unseen='estimate'")
        is_table = self._regression is None and isinstance(self._context_estimates, Scales)
        if is_table and not self._overrides() and not (len(new) and self.unseen == "estimate"):
            model, pooled = self._pooling(codes, new)
            scores = self._clipped(model._table().apply(self._features_in_place(frame), pooled))
        else:
            scores = self._clipped(self._transform_encoded(frame, codes.astype(np.intp), new))
        self._warn_of_scores(frame, codes, scores)
        return scores

    def _warn_of_scores(self, frame: pd.DataFrame, codes: np.ndarray, scores: np.ndarray) -> None:
        """Thin statistics do harm only to rows that had no part in them, so this waits for some."""
        if self._support is None or not self._encoder.names or self._overrides():
            return
        met = self._encoder, codes, scores, self._rows_name
        self._support.warn_of_lacking(*met, frame.columns[self._features])
        has_own_scale = self.method in ("zscore", "minmax", "robust") and self.regressor is None
        if has_own_scale and not self.shrinkage:
            self._support.warn_of_wild(*met)

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        return values if self.clip is None else values.clip(-self.clip, self.clip, out=values)

    def _reads_new_rows(self) -> bool:
        return not (self._refits() and self.needs_labels)

    def _estimate_new(self, X: np.ndarray, codes: np.ndarray, new: pd.Index) -> Any:
        if self._overrides("estimate_context", "fit_arrays"):
            return super()._estimate_new(X, codes, new)
        is_new = codes >= self.n_contexts_
        learned = self._estimate_at_once(X[is_new], codes[is_new] - self.n_contexts_, len(new))
        self._warn_of_sizes(learned.count, new)
        return learned.statistics

    def _keeps_evidence(self) -> bool:
        return self._reads_new_rows() and self._regression is None

    def _coded(self, y: Any) -> np.ndarray | None:
        mixture = self._own_mixture()
        return None if mixture is None or y is None else mixture.coded(labels_with_gaps(y))

    def _own_mixture(self) -> Mixture | None:
        is_own = not self._overrides("estimate_context", "fit_arrays")
        return self._form if is_own and isinstance(self._form, Mixture) else None

    def _update_source(self, frame: pd.DataFrame, y: Any) -> tuple[pd.DataFrame, np.ndarray | None]:
        if self._regression is not None:
            raise ValueError(
                "update cannot add rows to a regressor: fit again on all rows, or use bins."
            )
        if not baselines.is_label(self.baseline):
            return super()._update_source(frame, y)
        if y is None:
            raise ValueError(f"update needs y to find the rows of baseline={self.baseline!r}.")
        y = labels_with_gaps(y)
        chosen = baselines.later_rows_of_class(y, self.baseline)
        codes, new = self._encoder.encode(frame)
        if len(unmet := new[~np.isin(np.arange(len(new)), codes[chosen] - self.n_contexts_)]):
            warn(
                f"Context {listed(self._encoder.labels(unmet))} has no baseline row yet, "
                "so it stays unknown.",
                topic="no baseline rows",
            )
        return frame[chosen], self._coded(y[chosen])

    def _estimate_again(self, evidence: Evidence, met: np.ndarray) -> Any:
        if (mixture := self._own_mixture()) is None:
            return super()._estimate_again(evidence, met)
        assert isinstance(evidence, KeptRows)
        X, codes, classes = evidence.of_contexts(met, all_labelled=True)
        return mixture.estimate(self._without_wild(X, codes), codes, len(met), classes).statistics

    def _estimate_at_once(self, X: np.ndarray, codes: np.ndarray, n_contexts: int) -> Learned:
        return self._form.estimate(self._without_wild(X, codes), codes, n_contexts)

    def _without_wild(self, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return X if self._widest is None else without_strays(X, codes, self._widest)


def _counts(X: np.ndarray, codes: np.ndarray, n_contexts: int) -> np.ndarray:
    """The values of each (context, feature). A context without rows has a warning of its own."""
    sizes = np.bincount(codes, minlength=n_contexts)
    count = np.repeat(np.where(sizes > 0, sizes, np.inf)[:, None], X.shape[1], axis=1)
    rows, columns = np.nonzero(np.isnan(X))
    np.subtract.at(count, (codes[rows], columns), 1)
    return count
