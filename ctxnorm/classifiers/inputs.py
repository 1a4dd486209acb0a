"""Checking and reading the rows, and the classes or outcomes, that a model is given."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from ctxnorm.core.column_kinds import holds_numbers
from ctxnorm.core.columns import check_columns, holds_times
from ctxnorm.core.containers import familiar
from ctxnorm.core.labels import one_spelling
from ctxnorm.kernels.coded_rows import CodedRows


def read_training(
    model: BaseEstimator, X: Any, y: Any
) -> tuple[NDArray[np.float64], NDArray[Any], NDArray[np.intp]]:
    """Check a training set; return its features, its classes and each row's class number."""
    features = _read_features(model, X, reset=True, y=y)
    return features, *read_classes(model, y, len(features))


def read_regression(
    model: BaseEstimator, X: Any, y: Any
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Check a training set; return its features and its outcomes."""
    features = _read_features(model, X, reset=True, y=y)
    return features, read_outcomes(model, y, len(features))


def read_classes(
    model: BaseEstimator, y: Any, n_rows: int
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, and each row's class number."""
    labels = one_spelling(_one_per_row(model, y, n_rows, "a class"))
    if labels.dtype.kind not in "biuU":
        check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


def read_outcomes(model: BaseEstimator, y: Any, n_rows: int) -> NDArray[np.float64]:
    """Each row's outcome, as a finite number."""
    values = _one_per_row(model, y, n_rows, "an outcome")
    if values.dtype.kind not in "biuf" and not holds_numbers(pd.Series(values)):
        raise ValueError(f"y must hold numbers for {type(model).__name__}; got {values[0]!r}.")
    # Among objects, infinity shows only after the conversion.
    return _one_per_row(model, values.astype(np.float64), n_rows, "an outcome")


def read_queries(model: BaseEstimator, X: Any) -> NDArray[np.float64]:
    """Check rows to classify against what the model was fitted on."""
    check_is_fitted(model)
    return _read_features(model, X, reset=False)


def _read_features(model: BaseEstimator, X: Any, **checking: Any) -> Any:
    if isinstance(X, CodedRows):
        # An ablation has checked them, and gives them only to the models that take them.
        model.n_features_in_ = X.shape[1]
        return X
    X = familiar(X)
    features = _as_floats(X)
    check_columns(model, X, **checking)
    _check_finite(features, X)
    return features


def _one_per_row(model: BaseEstimator, y: Any, n_rows: int, what: str) -> NDArray[Any]:
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    labels = np.asarray(familiar(y))
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)}.")
    unusable = ~np.isfinite(labels) if labels.dtype.kind == "f" else pd.isna(labels)
    if unusable.any():
        row = unusable.argmax()
        raise ValueError(f"y holds {labels[row]} in row {row}; every training row needs {what}.")
    return labels


def _as_floats(X: Any) -> NDArray[np.float64]:
    # On a small table of plain numbers, check_array takes longer than the classification.
    if isinstance(X, pd.DataFrame) and X.size and all(t.kind in "biuf" for t in set(X.dtypes)):
        return np.ascontiguousarray(X.to_numpy(dtype=np.float64, na_value=np.nan))
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return np.ascontiguousarray(X, np.float64)
    values = np.asarray(X)
    if values.ndim == 2 and values.dtype.kind in "OSUmM":
        _check_no_times(X if isinstance(X, pd.DataFrame) else pd.DataFrame(values), X)
        values = np.asarray(X, dtype=object)
        _check_no_text(values, X)
        X = np.where(pd.isna(values), np.nan, values)
    return check_array(X, dtype=np.float64, order="C", ensure_all_finite=False, input_name="X")


def _check_no_times(table: pd.DataFrame, X: Any) -> None:
    for column, (_, cells) in enumerate(table.items()):
        if holds_times(cells):
            raise ValueError(
                f"Column {_column_name(X, column)} holds dates or times: "
                "drop it, or turn it into numbers, such as days since a start."
            )


def _check_no_text(values: NDArray[Any], X: Any) -> None:
    for column, cells in enumerate(values.T):
        text = next((cell for cell in cells if isinstance(cell, str | bytes)), None)
        if text is not None:
            raise ValueError(
                f"Column {_column_name(X, column)} holds text, such as {text!r}: "
                "drop it, or expand it with ContextualExpander."
            )


def _check_finite(features: NDArray[np.float64], X: Any) -> None:
    finite = np.isfinite(features)
    if finite.all():
        return
    row, column = divmod(int(finite.argmin()), features.shape[1])
    label = X.index[row] if isinstance(X, pd.DataFrame) else row
    place = f"row {label}, column {_column_name(X, column)}"
    if np.isnan(features[row, column]):
        raise ValueError(f"X holds NaN in {place}: fill the gaps with NearestNeighborImputer.")
    raise ValueError(f"X holds {features[row, column]} in {place}; features must be finite.")


def _column_name(X: Any, position: int) -> str:
    return repr(list(X.columns)[position] if hasattr(X, "columns") else position)
