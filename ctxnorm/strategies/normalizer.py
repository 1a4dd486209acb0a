"""Strategy 1: contextual normalization."""

from collections.abc import Iterable
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ctxnorm.columns import Columns, as_frame
from ctxnorm.context import Bins, ContextEncoder, context_numbers
from ctxnorm.kernels.features import Features
from ctxnorm.kernels.moments import Moments, grouped_moments
from ctxnorm.messages import check_choice, listed, quoted, warn
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.normalizing.baseline import (
    blaming_baseline,
    is_label,
    rows_of_class,
    separate_rows,
)
from ctxnorm.strategies.normalizing.forms import Center, Form, MinMax, Robust, Statistics, ZScore
from ctxnorm.strategies.normalizing.mixture import Mixture
from ctxnorm.strategies.normalizing.quantiles import Quantile
from ctxnorm.strategies.normalizing.regression import ContextRegression, number_positions
from ctxnorm.strategies.normalizing.regressors import REGRESSORS, choose_regressor
from ctxnorm.strategies.normalizing.scales import Scales, Summary
from ctxnorm.strategies.normalizing.shrinkage import check_shrinkage

__all__ = ["FORMS", "REGRESSORS", "ContextualNormalizer"]

#: The form behind each value of `method`.
FORMS: dict[str, type[Form]] = {
    "zscore": ZScore,
    "center": Center,
    "minmax": MinMax,
    "robust": Robust,
    "quantile": Quantile,
    "mixture": Mixture,
}
_REGRESSOR_METHODS = ("zscore", "center")
# The forms that need nothing but counts, means and squares.
_MOMENT_FORMS: dict[str, type[ZScore]] = {"zscore": ZScore, "center": Center}


class _Rows(NamedTuple):
    """The rows that statistics come from."""

    frame: pd.DataFrame
    features: np.ndarray
    codes: np.ndarray
    y: np.ndarray | None


def _merges(model: "ContextualNormalizer") -> bool:
    if model.bins is not None or not model._uses_moments():
        raise AttributeError(
            f"Only the methods {listed(_MOMENT_FORMS)} can learn chunk by chunk, and only "
            "without bins, a regressor or a baseline. Call fit on all rows."
        )
    return True


class ContextualNormalizer(ContextualTransformer):
    """Standardize each feature within its context: ``(x - mean(c)) / sd(c)``, or another form.

    With ``unseen="estimate"``, the output for a row of a new context depends on the other rows
    of that context in the same call. Otherwise rows never affect each other. A missing value
    stays missing, and is left out of the statistics.

    A context with one row gets the centre of all rows and the pooled scale of the others. A
    context with no spread keeps its centre and gets the pooled scale. A constant feature
    gives 0.

    Parameters
    ----------
    context, bins, keep_context, passthrough
        See `ContextualTransformer`.
    unseen : {"error", "estimate", "global"}
        What a context that was not in training gets: an error, the statistics of its own rows
        in this call, or those of all training rows. See also `adapt`.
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
    baseline : class label, DataFrame or array, optional
        Take the statistics from these rows only: one class of the training rows, or separate
        rows with the features and the context (by name; an array needs all columns of X). A
        context with no baseline row is treated as one with a single row. A feature with no
        spread in the baseline is scaled by its deviation in the training rows.

    Attributes
    ----------
    contexts_ : pandas.Index of shape (n_contexts_,)
        With a regressor, the categories beside the numeric columns.
    location_, scale_ : ndarray of shape (n_contexts_, n_features)
        What is subtracted, and what divides. Not with a regressor, "quantile" or "mixture".

    Notes
    -----
    The regressor is fitted to each standardized feature in turn. sd(c) is sqrt(pi / 2) times its
    fit to the absolute out-of-fold residuals, and at least a fifth of their mean. The folds follow
    from the rows' content, not their order.

    A regressor that memorizes, such as a full tree, would give its own training rows 0 and new
    rows a spread. Where its residuals are under 0.8 of those out of fold, a context value that
    under five training rows had gets its out-of-fold mean, in `transform` as in `fit_transform`,
    and "nn" fits the spread.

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
    _continuous_remedies = "bins, such as bins=5, or set a regressor, such as 'linear'"
    _statistics: Statistics
    # What `partial_fit` leaves to be looked at: the counts, and the columns' types.
    _unchecked: tuple[np.ndarray, pd.Series] | None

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

    @property
    def location_(self) -> np.ndarray:
        return self._table().location

    @property
    def scale_(self) -> np.ndarray:
        return self._table().scale

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit`, then `transform`, reading the columns and contexts once."""
        frame = self._learn_columns(X)
        if not self._uses_moments():
            codes = self._fit_rows(frame, self._labels(y, frame))
            values = self._statistics.apply(self._detrended(frame, codes), codes)
        else:
            features = self._features_in_place(frame)
            codes = self._fit_features(frame, features)
            values = self._table().apply(features, codes)
        return self._output(X, frame, values)

    @available_if(_merges)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows to those of earlier calls and of `fit`, as if `fit` had seen them all.

        Only for "zscore" and "center" without `bins`, `regressor` or `baseline`. Contexts from
        `adapt` are forgotten. Since later rows may fill a context, the warning of one-row
        contexts and the error for a continuous one wait until the normalizer is next used.
        """
        self._check_arguments()
        earlier = self._moment_form().moments() if getattr(self, "_n_rows", 0) else None
        frame = self._learn_columns(X) if earlier is None else as_frame(self, X, reset=False)
        # A copy, so that a bad chunk changes nothing.
        encoder, n_earlier = copy(self._encoder), 0 if earlier is None else len(earlier.count)
        if len(encoder) > n_earlier:
            encoder.known = encoder.known[:n_earlier]
        codes = encoder.learn(frame, narrow=True)
        moments = grouped_moments(self._features_in_place(frame), codes, len(encoder))
        if earlier is not None:
            if len(encoder) > n_earlier:
                places = encoder.sort()
                earlier = earlier.placed(places[:n_earlier], len(encoder))
                moments = moments.placed(places, len(encoder))
            moments = earlier.merged(moments)
        self._encoder, self.n_contexts_ = encoder, len(encoder)
        self._fit_moments(moments, self._n_rows + len(frame))
        self._unchecked = moments.count, frame.dtypes
        return self

    def adapt(self, X: Any) -> Self:
        """Learn the new contexts of unlabelled rows, so that single rows of them can follow.

        Contexts that are already known, from training or an earlier call, stay as they are.
        After a fit with separate baseline rows, pass the new contexts' baseline rows.
        """
        frame = self._checked(X)
        self._refuse_label("adapt")
        codes, new = self._encoder.encode(frame)
        if len(new):
            self._statistics = self._with_estimates(self._detrended(frame, codes), codes, new)
            self._encoder.add(new)
            self.n_contexts_ = len(self._encoder)
        return self

    @available_if(_merges)
    def adapt_in_chunks(self, chunks: Iterable[Any]) -> Self:
        """`adapt` to the rows of all chunks together, holding one chunk at a time."""
        check_is_fitted(self)
        form, encoder = self._moment_form(), copy(self._encoder)
        n_known, moments = len(encoder), None
        for X in chunks:
            frame = self._checked(X)
            codes = encoder.learn(frame) - n_known
            if (is_new := codes >= 0).any():
                n_new = len(encoder) - n_known
                more = grouped_moments(self._matrix(frame)[is_new], codes[is_new], n_new)
                if moments is not None:
                    more = moments.placed(np.arange(len(moments.count)), n_new).merged(more)
                moments = more
        if moments is not None:
            self._statistics = self._statistics.extended(form.scales(Summary.of(moments)))
            self._encoder, self.n_contexts_ = encoder, len(encoder)
            self._warn_of_single_rows(moments.count, encoder.known[n_known:])
        return self

    def inverse_transform(self, X: Any) -> Any:
        """Restore the original units. The output must have kept its context columns."""
        if len(self.get_feature_names_out()) < self.n_features_in_:
            raise ValueError("inverse_transform needs the context columns: set keep_context=True.")
        frame = self._checked(X)
        codes, new = self._encoder.encode(frame)
        if len(new) and self.unseen == "estimate":
            raise ValueError(
                f"The statistics of the new context {listed(self._encoder.labels(new))} were "
                "not kept: call adapt on its original rows first."
            )
        statistics, codes = self._with_overall(codes, new)
        values = statistics.invert(self._matrix(frame), codes)
        if self._regression is not None:
            values = self._regression.scales(frame, codes).invert(values, np.arange(len(frame)))
        return self._output(X, frame, values)

    def _table(self) -> Scales:
        check_is_fitted(self)
        if self._regression is not None or not isinstance(self._statistics, Scales):
            raise AttributeError(
                "There is no location_ or scale_ for each context with a regressor or with "
                "a method that does more than shift and divide."
            )
        return self._statistics

    def _uses_moments(self) -> bool:
        is_plain = self.regressor is None and self.baseline is None
        return is_plain and str(self.method) in _MOMENT_FORMS

    def _moment_form(self) -> ZScore:
        if not self._has_moments:
            raise ValueError("The settings have changed since the last fit: call fit again.")
        assert isinstance(self._form, ZScore)
        return self._form

    def _checked(self, X: Any) -> pd.DataFrame:
        frame = super()._checked(X)
        if (unchecked := self._unchecked) is not None:
            count, dtypes = unchecked
            continuous = self._encoder.continuous_among(self._n_rows, dtypes)
            self._refuse_continuous(continuous, self._n_rows)
            self._unchecked = None
            self._warn_of_single_rows(count, self._encoder.known[: len(count)])
        return frame

    def _wants_labels(self) -> bool:
        form = FORMS.get(str(self.method), Form)
        return form.needs_labels or is_label(self.baseline)

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        self._check_arguments()
        frame = super()._learn_columns(X)
        self._n_rows, self._has_moments = 0, False
        self._unchecked = None
        self._regression: ContextRegression | None = None
        self._numbers: list[int] = []
        if self.regressor is not None:
            context = self._encoder.positions
            if not context:
                raise ValueError("A regressor needs a context to predict from; got none.")
            self._numbers = number_positions(frame, context)
            self._encoder = ContextEncoder(frame, [at for at in context if at not in self._numbers])
        return frame

    def _check_arguments(self) -> None:
        check_choice("method", self.method, list(FORMS))
        check_shrinkage(self.shrinkage)
        if self.method == "mixture" and self.shrinkage not in (0, "auto"):
            raise ValueError("method='mixture' learns its own shrinkage: leave shrinkage out.")
        if self.unseen == "estimate":
            self._refuse_label("unseen='estimate'")
        if self.regressor is None:
            return
        if self.bins is not None:
            raise ValueError("bins and regressor both handle a continuous context: choose one.")
        if self.method not in _REGRESSOR_METHODS:
            raise ValueError(
                f"A regressor predicts means, so it goes with the methods "
                f"{listed(_REGRESSOR_METHODS)}; for {self.method!r}, use bins instead."
            )
        if self.shrinkage:
            raise ValueError(
                "shrinkage acts on categories and bins, not on a regressor: choose a regressor "
                "that shrinks, such as Ridge()."
            )

    def _refuse_label(self, action: str) -> None:
        if is_label(self.baseline):
            raise ValueError(
                f"{action} cannot find the rows of baseline={quoted(self.baseline)} in a new "
                "context, whose rows have no class: give separate baseline rows, or use "
                "unseen='global'."
            )

    def _fit_frame(self, frame: pd.DataFrame, y: np.ndarray | None) -> None:
        if self._uses_moments():
            self._fit_features(frame, self._features_in_place(frame))
        else:
            self._fit_rows(frame, y)

    def _fit_features(self, frame: pd.DataFrame, features: Features) -> np.ndarray:
        """Fit a form that needs only moments. Returns each row's context."""
        codes = self._learn_contexts(frame, narrow=True)
        moments = grouped_moments(features, codes, self.n_contexts_)
        self._fit_moments(moments, len(frame))
        self._has_moments = self.bins is None
        self._warn_of_single_rows(moments.count, self._encoder.known)
        return codes

    def _fit_moments(self, moments: Moments, n_rows: int) -> None:
        form = _MOMENT_FORMS[self.method](self.shrinkage)
        self._statistics = form.fit_moments(moments)
        self._form: Form = form
        self._overall: Statistics = form.overall
        self._n_rows, self._has_moments = n_rows, True

    def _fit_rows(self, frame: pd.DataFrame, y: np.ndarray | None) -> np.ndarray:
        """Fit with any settings. Returns each row's context."""
        features, codes = self._matrix(frame), self._learn_training_contexts(frame)
        rows = _Rows(frame, features, codes, y)
        self._n_rows = len(frame)
        spare_scale: np.ndarray | float = 0.0
        if self.baseline is not None:
            spare_scale = grouped_moments(features, np.zeros_like(rows.codes), 1).deviation()
            rows = self._baseline_rows(rows)
            self._check_baseline(rows, features)
        if self.regressor is not None:
            self._fit_regression(rows, spare_scale)
            return codes
        self._form = FORMS[self.method](self.shrinkage, spare_scale)
        self._statistics, count = self._form.fit(
            rows.features, rows.codes, self.n_contexts_, rows.y
        )
        self._overall = self._form.overall
        self._warn_of_single_rows(count, self._encoder.known)
        return codes

    def _learn_training_contexts(self, frame: pd.DataFrame) -> np.ndarray:
        if self.baseline is None or is_label(self.baseline):
            return self._learn_contexts(frame)
        # A few training rows may all differ in context: it is the baseline that must repeat.
        return self._encoder.learn(frame)

    def _baseline_rows(self, training: _Rows) -> _Rows:
        if is_label(self.baseline):
            assert training.y is not None
            chosen = rows_of_class(training.y, self.baseline)
            return _Rows(*(part[chosen] for part in training))  # type: ignore[index]
        if self._wants_labels():
            raise ValueError(
                f"method={self.method!r} needs classes, which separate baseline rows do not have."
            )
        needed = [*self._features, *self._encoder.positions, *self._numbers]
        frame = separate_rows(self.baseline, training.frame, needed)
        with blaming_baseline():
            for position in self._numbers:
                context_numbers(frame, position)
            codes = self._learn_contexts(frame)
            return _Rows(frame, self._matrix(frame), codes, None)

    def _check_baseline(self, rows: _Rows, training_features: np.ndarray) -> None:
        is_empty = np.isnan(rows.features).all(axis=0) & ~np.isnan(training_features).all(axis=0)
        if is_empty.any():
            names = rows.frame.columns[self._features][is_empty]
            raise ValueError(f"The baseline has no value of the feature {listed(names)}.")
        uncovered = self._encoder.known[np.bincount(rows.codes, minlength=self.n_contexts_) == 0]
        if len(uncovered):
            fallback = "the centre of all baseline rows and the pooled scale"
            if self.regressor is not None:
                fallback = "a fit to all baseline rows that ignores the category"
            warn(
                f"Context {listed(self._encoder.names)} has no baseline row in "
                f"{listed(self._encoder.labels(uncovered))}, which gets {fallback}.",
                topic="no baseline rows",
            )

    def _fit_regression(self, rows: _Rows, spare_scale: np.ndarray | float) -> None:
        self._regression = ContextRegression(
            choose_regressor(self.regressor),
            rows.frame,
            rows.features,
            positions=self._numbers,
            codes=rows.codes,
            categories=self._encoder.known,
            has_categories=bool(self._encoder.names),
            divides=self.method == "zscore",
            spare_scale=spare_scale,
        )
        # The form has work left only in new categories, on what the numeric columns leave there.
        self._form = FORMS[self.method]()
        if self._encoder.names:
            pooled = self._regression.pooled_scales(rows.frame)
            rest = pooled.apply(rows.features, np.arange(len(rows.frame)))
            self._form.fit(rest, rows.codes, self.n_contexts_, None)
        self._statistics = Scales.neutral(self.n_contexts_, len(self._features))
        self._overall = Scales.neutral(1, len(self._features))

    def _transform_frame(self, frame: pd.DataFrame) -> np.ndarray:
        is_table = self._regression is None and isinstance(self._statistics, Scales)
        codes, new = self._encoder.encode(frame, narrow=is_table)
        if len(new) and self.unseen == "estimate":
            self._refuse_label("unseen='estimate'")
            features, codes = self._detrended(frame, codes), codes.astype(np.intp, copy=False)
            return self._with_estimates(features, codes, new).apply(features, codes)
        statistics, known = self._with_overall(codes, new)
        if is_table and isinstance(statistics, Scales):
            return statistics.apply(self._features_in_place(frame), known)
        return statistics.apply(self._detrended(frame, codes), known)

    def _detrended(self, frame: pd.DataFrame, codes: np.ndarray) -> np.ndarray:
        features = self._matrix(frame)
        if self._regression is None:
            return features
        return self._regression.scales(frame, codes).apply(features, np.arange(len(frame)))

    def _with_estimates(self, features: np.ndarray, codes: np.ndarray, new: pd.Index) -> Statistics:
        is_new = codes >= self.n_contexts_
        more, count = self._form.estimate(
            features[is_new], codes[is_new] - self.n_contexts_, len(new)
        )
        self._warn_of_single_rows(count, new)
        return self._statistics.extended(more)

    def _with_overall(self, codes: np.ndarray, new: pd.Index) -> tuple[Statistics, np.ndarray]:
        if not len(new):
            return self._statistics, codes
        if self.unseen == "error":
            raise self._encoder.unseen_error(new)
        return self._statistics.extended(self._overall), np.minimum(codes, self.n_contexts_)

    def _warn_of_single_rows(self, count: np.ndarray, keys: pd.Index) -> None:
        # Without gaps, the features share one column of counts.
        single = ((count if count.strides[1] else count[:, :1]) == 1).any(axis=1)
        if single.any() and self._encoder.names:
            center = "mean" if self.method in ("zscore", "center") else "centre"
            source = "training" if self.baseline is None else "baseline"
            warn(
                f"Context {listed(self._encoder.names)} has only one value of a feature in "
                f"{listed(self._encoder.labels(keys[single]))}, which gets the {center} of all "
                f"{source} rows and the pooled scale.",
                topic="single rows",
            )
