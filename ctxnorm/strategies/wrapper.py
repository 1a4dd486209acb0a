"""The base class of the strategies that wrap a classifier."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from ctxnorm.classifiers.inputs import read_classes
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.core.columns import Columns, as_frame, locate
from ctxnorm.core.containers import as_array
from ctxnorm.core.contexts import Bins, ContextEncoder
from ctxnorm.core.messages import listed


class ContextualWrapper(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Reads the context, and hands the other columns to the wrapped classifier."""

    # As in `ContextualTransformer`.
    assumes_class_mix: Any = False
    needs_known_contexts: Any = False

    estimator: Any = None
    context: Columns
    bins: Bins
    keep_context: bool

    @property
    def contexts_(self) -> pd.Index:
        check_is_fitted(self)
        return self._encoder.labels()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self._wrapped()).input_tags.allow_nan
        return tags

    def _wrapped(self) -> Any:
        return NearestNeighborClassifier() if self.estimator is None else self.estimator

    def _read_training(self, X: Any, y: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The table, and each row's context as a code and its target."""
        frame = as_frame(self, X, reset=True)
        targets = self._read_targets(y, len(frame))
        positions = locate(frame, self.context, argument="context")
        self._features = [at for at in range(frame.shape[1]) if at not in positions]
        if not self._features:
            raise ValueError(f"X is all context, with n_features = {frame.shape[1]}.")
        self._encoder = ContextEncoder(frame, positions, self.bins)
        contexts = self._encoder.learn(frame)
        if continuous := self._encoder.continuous_columns(frame):
            raise ValueError(
                f"Context {listed(continuous)} looks continuous: {len(frame)} rows make "
                f"{len(self._encoder)} contexts. Cut it into intervals with bins, such as bins=5."
            )
        return frame, contexts, targets

    def _read_targets(self, y: Any, n_rows: int) -> np.ndarray:
        """Each row's class, as a code."""
        self.classes_, classes = read_classes(self, y, n_rows)
        return classes

    def _read_queries(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return as_frame(self, X, reset=False)

    def _as_fitted(self, frame: pd.DataFrame) -> Any:
        """The table in the form that `fit` was given: a DataFrame, or an array."""
        has_names = hasattr(self, "feature_names_in_") or self._other_names
        return frame if has_names else as_array(frame)

    def _names(self, codes: np.ndarray, new: pd.Index) -> pd.Index:
        """The contexts as a user knows them, from what the encoder gave."""
        known = self._encoder.known
        return self._encoder.labels((known.append(new) if len(new) else known)[codes])

    def _handed_on(self, frame: pd.DataFrame) -> Any:
        """What the wrapped classifier sees: an array, unless the columns have names."""
        columns = frame if self.keep_context else frame.iloc[:, self._features]
        return columns if hasattr(self, "feature_names_in_") else as_array(columns)


class FitArguments:
    """The keywords of a wrapper's `fit`, for the rows that each inner fit gets.

    `fit` does not name `sample_weight`: bagging would take that for a promise, and hand weights
    to a wrapped classifier that takes none.
    """

    def __init__(self, given: Mapping[str, Any], n_rows: int) -> None:
        self.given = {name: value for name, value in given.items() if value is not None}
        self.by_row = {
            name: np.asarray(value)
            for name, value in self.given.items()
            if np.shape(value)[:1] == (n_rows,)
        }
        self.weights = np.ones(n_rows)
        if "sample_weight" in self.given:
            self.weights = weights = np.asarray(self.given["sample_weight"], dtype=np.float64)
            is_usable = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
            if weights.shape != (n_rows,) or not is_usable:
                raise ValueError(
                    f"sample_weight needs a number of at least 0 for each of the {n_rows} rows, "
                    "and one above 0."
                )

    def of(self, rows: Any) -> dict[str, Any]:
        return self.given | {name: values[rows] for name, values in self.by_row.items()}


def adapt_steps(model: Any, X: Any) -> None:
    """Adapt every step that can, to the rows as they reach it."""
    if hasattr(model, "adapt"):
        model.adapt(X)
    elif isinstance(model, Pipeline):
        *transformers, last = (step for _, step in model.steps if step not in (None, "passthrough"))
        for step in transformers:
            adapt_steps(step, X)
            X = step.transform(X)
        adapt_steps(last, X)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
