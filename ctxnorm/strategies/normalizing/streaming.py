"""Learning a z-score from moments alone: in one pass over a table, or chunk by chunk."""

from collections.abc import Iterable
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ctxnorm.classifiers.fitting import whole_or_unfitted
from ctxnorm.core.columns import as_frame
from ctxnorm.core.messages import listed, warn
from ctxnorm.kernels.features import Features
from ctxnorm.kernels.moments import Moments, grouped_moments
from ctxnorm.strategies.base import ContextualTransformer, warn_of_second_adapt
from ctxnorm.strategies.evidence import Evidence, KeptMoments
from ctxnorm.strategies.normalizing.forms import Center, Form, ZScore
from ctxnorm.strategies.normalizing.support import Support

#: The forms that need nothing but counts, means and squares.
MOMENT_FORMS: dict[str, type[ZScore]] = {"zscore": ZScore, "center": Center}


def _merges(model: "MomentNormalizer") -> bool:
    if model.bins is not None or not model._uses_moments():
        raise AttributeError(
            f"Only the methods {listed(MOMENT_FORMS)} can learn chunk by chunk, and only without "
            "bins, a regressor, a baseline, ignore_wild_cells or overridden hooks. Call fit on "
            "all rows."
        )
    return True


class MomentNormalizer(ContextualTransformer):
    """The part of `ContextualNormalizer` that never holds a copy of the rows."""

    method: str
    shrinkage: float | str
    regressor: Any
    baseline: Any
    ignore_wild_cells = False
    # What `partial_fit` leaves to be looked at: the counts, and the columns' types.
    _unchecked: tuple[np.ndarray, pd.Series] | None
    # None where nothing is known of it, as in a pickle of an earlier release.
    _support: Support | None = None

    @available_if(_merges)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows to those of earlier calls and of `fit`, as if `fit` had seen them all.

        Only for "zscore" and "center" without `bins`, `regressor` or `baseline`. What `adapt`
        and `update` added is forgotten. Since later rows may fill a context, the warning of one-row
        contexts and the error for a continuous one wait until the normalizer is next used.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        self
        """
        self._check_parameters()
        if not hasattr(self, "n_contexts_"):
            return self._start_with(X)
        return self._add_rows(X, self._moment_form().moments())

    @whole_or_unfitted
    def _start_with(self, X: Any) -> Self:
        return self._add_rows(X, None)

    def _add_rows(self, X: Any, earlier: Moments | None) -> Self:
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
        self._encoder, self.n_contexts_, self._n_adapted = encoder, len(encoder), 0
        self._fit_moments(moments, self._n_rows + len(frame))
        self._unchecked = moments.count, frame.dtypes
        return self

    @available_if(_merges)
    def adapt_in_chunks(self, chunks: Iterable[Any]) -> Self:
        """`adapt` to the rows of all chunks together, holding one chunk at a time.

        Parameters
        ----------
        chunks : iterable of DataFrame or array-like
            Each with the columns of `fit`.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        form, encoder = self._moment_form(), copy(self._encoder)
        n_known, moments = len(encoder), None
        for X in chunks:
            frame = self._checked(X)
            codes = encoder.learn(frame) - n_known
            warn_of_second_adapt(self._encoder, codes + n_known, n_known - self._n_adapted)
            if (is_new := codes >= 0).any():
                n_new = len(encoder) - n_known
                more = grouped_moments(self._matrix(frame)[is_new], codes[is_new], n_new)
                if moments is not None:
                    more = moments.placed(np.arange(len(moments.count)), n_new).merged(more)
                moments = more
        if moments is not None:
            evidence = self._kept_evidence()
            self._evidence = (
                evidence.extended(moments) if isinstance(evidence, KeptMoments) else None
            )
            self._add_estimates(form.scales(form.summary_of(moments)))
            self._add_adapted(encoder.known[n_known:])
            self._add_support(moments.count)
            self._warn_of_sizes(moments.count, encoder.known[n_known:])
        return self

    def _check_parameters(self) -> None:
        raise NotImplementedError

    def _uses_moments(self) -> bool:
        is_plain = self.regressor is None and self.baseline is None and not self.ignore_wild_cells
        return is_plain and str(self.method) in MOMENT_FORMS and not self._overrides()

    def _moment_form(self) -> ZScore:
        if not self._has_moments:
            raise ValueError("The settings have changed since the last fit: call fit again.")
        assert isinstance(self._form, ZScore)
        return self._form

    def _checked(self, X: Any) -> pd.DataFrame:
        frame = super()._checked(X)
        self._check_chunks()
        return frame

    def _check_chunks(self) -> None:
        if (unchecked := self._unchecked) is not None:
            count, dtypes = unchecked
            continuous = self._encoder.continuous_among(self._n_rows, dtypes)
            self._refuse_continuous(continuous, self._n_rows)
            self._unchecked = None
            self._warn_of_sizes(count, self._encoder.known[: len(count)])

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        self._check_parameters()
        self._n_rows, self._has_moments, self._unchecked, self._support = 0, False, None, None
        return super()._learn_columns(X)

    def _fit_features(self, frame: pd.DataFrame, features: Features) -> np.ndarray:
        """Fit a form that needs only moments. Returns each row's context."""
        codes = self._learn_contexts(frame, narrow=True)
        moments = grouped_moments(features, codes, self.n_contexts_)
        self._fit_moments(moments, len(frame))
        self._has_moments = self.bins is None
        self._warn_of_sizes(moments.count, self._encoder.known)
        return codes

    def _fit_moments(self, moments: Moments, n_rows: int) -> None:
        form = MOMENT_FORMS[self.method](self.shrinkage)
        self._context_estimates = form.fit_moments(moments)
        self._form: Form = form
        self._pooled_estimate = form.overall
        self._n_rows, self._has_moments, self._evidence = n_rows, True, None
        self._support = Support.of(moments.count)

    def _kept_evidence(self) -> Evidence:
        if self._evidence is None and isinstance(self._form, ZScore) and self._form.has_moments:
            return KeptMoments(self._form.moments()).padded(self.n_contexts_)
        return super()._kept_evidence()

    def _renew(self, evidence: Evidence, met: np.ndarray, places: np.ndarray) -> None:
        super()._renew(evidence, met, places)
        self._add_support(evidence.counts(met))
        self._support = self._support and self._support.of_contexts(places)

    def _estimate_again(self, evidence: Evidence, met: np.ndarray) -> Any:
        if not isinstance(evidence, KeptMoments):
            return super()._estimate_again(evidence, met)
        assert isinstance(self._form, ZScore)
        moments = evidence.of_contexts(met)
        self._warn_of_sizes(moments.count, self._encoder.known[met])
        return self._form.scales(self._form.summary_of(moments))

    def _add_support(self, count: np.ndarray) -> None:
        self._support = self._support and self._support.extended(count)

    @property
    def _rows_name(self) -> str:
        return "training" if self.baseline is None else "baseline"

    def _warn_of_sizes(self, count: np.ndarray, keys: pd.Index) -> None:
        """Of contexts that were just learned, with `count` values of each feature."""
        if self._support and not self.shrinkage and self.regressor is None:
            self._support.warn_of_tiny(self._encoder, keys, count)
        # Without gaps, the features share one column of counts.
        single = ((count if count.strides[1] else count[:, :1]) == 1).any(axis=1)
        if single.any() and self._encoder.names:
            center = "mean" if self.method in ("zscore", "center") else "centre"
            warn(
                f"Context {listed(self._encoder.names)} has only one value of a feature in "
                f"{listed(self._encoder.labels(keys[single]))}, which gets the {center} of all "
                f"{self._rows_name} rows and the pooled scale.",
                topic="single rows",
            )
