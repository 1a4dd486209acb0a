"""What a strategy does with a table: find its columns, read them, and put the output together."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from ctxnorm.core.columns import (
    Columns,
    as_frame,
    feature_matrix,
    features_in_place,
    input_names,
    locate,
    replace_features,
)
from ctxnorm.core.containers import as_array, asks_for_table, familiar
from ctxnorm.core.contexts import UNSEEN, Bins, ContextEncoder
from ctxnorm.core.labels import one_spelling
from ctxnorm.core.messages import check_choice, listed
from ctxnorm.core.ranges import Ranges
from ctxnorm.kernels.features import LEAST_ROWS, Features
from ctxnorm.strategies.routing import Request, TakesContext


class TableTransformer(TakesContext, TransformerMixin, BaseEstimator):
    """The half of `ContextualTransformer` that knows of columns, names and containers."""

    __metadata_request__transform: ClassVar[Request] = {"context": True}

    needs_labels: Any = False
    _continuous_remedies: ClassVar[str] = "bins, such as bins=5"

    # What a subclass gets for the arguments that its constructor leaves out.
    context: Columns = None
    bins: Bins = None
    unseen: str = "error"
    keep_context: bool = False
    passthrough: Columns = None
    extrapolate = False
    # Of the columns that a correction depends on as numbers, if it has any.
    _ranges: Ranges | None = None

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input columns. By default those seen in `fit`.

        Returns
        -------
        ndarray of str
            Features keep their names. If the strategy changes their number, the new ones come
            last, as the class name in lower case and a number: ``mypca0``, ``mypca1``.
        """
        check_is_fitted(self)
        names = self._input_names(input_features)
        if self._new_width is None:
            return names[self._kept]
        return np.array([*names[self._untouched()], *self._new_names()], dtype=object)

    @property
    def contexts_(self) -> pd.Index:
        check_is_fitted(self)
        return self._encoder.labels()

    @property
    def unchanged_(self) -> pd.Index:
        check_is_fitted(self)
        return self._feature_names()[self._unchanged]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self.needs_labels
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        check_choice("unseen", self.unseen, UNSEEN)
        frame = as_frame(self, X, reset=True)
        context = locate(frame, self._context_columns(), argument="context")
        passthrough = locate(frame, self.passthrough, argument="passthrough")
        dropped = set() if self.keep_context else set(context) - set(passthrough)
        everything = np.arange(frame.shape[1])
        self._kept: list[int] = np.delete(everything, list(dropped)).tolist()
        self._features: list[int] = np.delete(everything, context + passthrough).tolist()
        self._encoder = ContextEncoder(frame, context, self.bins)
        # Places among the features, of those that the strategy cannot correct.
        self._unchanged: list[int] = []
        # How many columns replace the features, if not one for each.
        self._new_width: int | None = None
        return frame

    def _checked(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        check_choice("unseen", self.unseen, UNSEEN)
        frame = as_frame(self, X, reset=False)
        if self._ranges is not None and not self.extrapolate:
            self._ranges.refuse_far(frame)
        return frame

    def _labels(self, y: Any, frame: pd.DataFrame) -> np.ndarray | None:
        if y is None and not self.needs_labels:
            return None
        # A read-only view, since an ablation's variants share the classes.
        labels = (self._classes(y, frame) if self.needs_labels else np.asarray(y)).view()
        labels.flags.writeable = False
        return labels

    def _classes(self, y: Any, frame: pd.DataFrame) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = one_spelling(column_or_1d(familiar(y), warn=True))
        check_consistent_length(frame, y)
        if pd.isna(y).any():
            raise ValueError(f"y is missing (NaN) in row {listed(frame.index[pd.isna(y)])}.")
        # The check sorts its labels. Each class twice gets the same answer, unless most are alone.
        distinct = pd.unique(y) if len(y) >= LEAST_ROWS else y
        check_classification_targets(distinct.repeat(2) if 2 * len(distinct) < len(y) else y)
        return y

    def _matrix(self, frame: pd.DataFrame) -> np.ndarray:
        self._check_has_features(frame)
        return feature_matrix(frame, self._features)

    def _features_in_place(self, frame: pd.DataFrame) -> Features:
        """For `grouped_moments` and `Scales.apply`, which need no copy of a large table."""
        self._check_has_features(frame)
        return features_in_place(frame, self._features)

    def _check_has_features(self, frame: pd.DataFrame) -> None:
        if not self._features:
            raise ValueError(
                f"X has no feature to transform: with n_features = {frame.shape[1]}, "
                "every column is context or passthrough."
            )

    def _learn_contexts(self, frame: pd.DataFrame, *, narrow: bool = False) -> np.ndarray:
        codes = self._encoder.learn(frame, narrow=narrow)
        self.n_contexts_ = len(self._encoder)
        self._refuse_continuous(self._encoder.continuous_columns(frame), len(frame))
        return codes

    def _refuse_continuous(self, names: list[Any], n_rows: int) -> None:
        if names:
            raise self._encoder.continuous_error(names, n_rows, self._continuous_remedies)

    def _input_names(self, given: Any) -> np.ndarray:
        """An earlier step of a pipeline gives the names of X, without a context beside it."""
        if given is not None and len(given) == self.n_features_in_ - len(self._beside):
            given = [*given, *input_names(self, None)[len(given) :]]
        return input_names(self, given)

    def _as_given(self, X: Any, result: Any) -> Any:
        if isinstance(result, pd.DataFrame) and not isinstance(X, pd.DataFrame):
            return self._like(X, result)
        return result

    def _feature_names(self) -> pd.Index:
        """The features' names, or their positions if the table had none."""
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return pd.Index(names)[self._features]

    def _with_unchanged(self, frame: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """The values, over which the features that stay as they are have been written."""
        if self._unchanged and self._new_width is None:
            positions = [self._features[at] for at in self._unchanged]
            values[:, self._unchanged] = feature_matrix(frame, positions)
        return values

    def _untouched(self) -> list[int]:
        return sorted(set(self._kept) - set(self._features))

    def _new_names(self) -> list[str]:
        return [f"{type(self).__name__.lower()}{at}" for at in range(self._new_width or 0)]

    def _output(self, X: Any, frame: pd.DataFrame, values: np.ndarray) -> Any:
        if self._kept == self._features and not isinstance(X, pd.DataFrame):
            return values
        if self._new_width is None:
            table = replace_features(frame, self._kept, self._features, values)
        else:
            new = pd.DataFrame(values, index=frame.index, columns=self._new_names(), copy=False)
            table = pd.concat([frame.iloc[:, self._untouched()].rename(columns=str), new], axis=1)
        return self._like(X, table)

    def _like(self, X: Any, table: pd.DataFrame, *, inverse: bool = False) -> Any:
        if isinstance(X, pd.DataFrame):
            # As in scikit-learn, names that `fit` did not see are not handed on.
            is_named = isinstance(X.columns[0], str)
            if is_named and not (hasattr(self, "feature_names_in_") or self._other_names):
                names = self._input_names(None) if inverse else self.get_feature_names_out()
                return table.set_axis(names, axis=1)
            return table
        # scikit-learn would give all columns of an array one type. It leaves an inverse alone.
        return table.copy() if asks_for_table(self) and not inverse else as_array(table)
