"""Reading the rows, the queries and the models that the neighbour tools are given."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.core.columns import holds_times
from ctxnorm.core.containers import familiar
from ctxnorm.core.messages import listed, quoted


def numeric_table(X: Any, *, argument: str = "X") -> pd.DataFrame:
    """X as a table of finite floats, with its row and column names."""
    X = familiar(X)
    if np.ndim(X) != 2 or 0 in np.shape(X):
        raise ValueError(f"{argument} must be a table of rows; got shape {np.shape(X)}.")
    table = pd.DataFrame(X)
    values = np.empty(table.shape)
    for position, (name, cells) in enumerate(table.items()):
        numbers = pd.to_numeric(cells.astype(object), errors="coerce")
        values[:, position] = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
        unusable = ~np.isfinite(values[:, position]) | holds_times(cells)
        if unusable.any():
            row = unusable.argmax()
            raise ValueError(
                f"{argument} must hold finite numbers, but has {quoted(cells.iloc[row])} in row "
                f"{quoted(table.index[row])}, column {quoted(name)}."
            )
    return pd.DataFrame(values, index=table.index, columns=table.columns)


def split_model(model: Any) -> tuple[list[Any], NearestNeighborClassifier]:
    """The transformers of a model, through any nested pipelines, and its classifier."""
    *steps, last = _steps(model) or [model]
    if not isinstance(last, NearestNeighborClassifier):
        raise ValueError(
            "model must be a NearestNeighborClassifier or a pipeline that ends in one; "
            f"got {type(last).__name__}."
        )
    return steps, last


def query_row(query: Any, columns: Any) -> pd.DataFrame | np.ndarray:
    """One query as a one-row table, with the columns named if the training rows' were."""
    query = familiar(query)
    if isinstance(query, dict | pd.Series):
        query = pd.DataFrame([query])
    is_named = isinstance(query, pd.DataFrame)
    # As objects, or NumPy would turn the numbers beside a text context into text.
    row: Any = query if is_named else np.atleast_2d(np.asarray(query, dtype=object))
    if row.ndim != 2 or len(row) != 1:
        raise ValueError(f"query must be one row; got shape {row.shape}.")
    if columns is None:
        return pd.DataFrame(row).infer_objects().to_numpy()
    names = list(columns)
    if is_named and not isinstance(row.columns, pd.RangeIndex):
        if lacking := [name for name in names if name not in row.columns]:
            raise ValueError(f"query has no value for {listed(lacking)}.")
        return row[names]
    if row.shape[1] != len(names):
        raise ValueError(f"query needs a value for each of {listed(names)}; got {row.shape[1]}.")
    return pd.DataFrame(np.asarray(row), columns=names).infer_objects()


def _steps(model: Any) -> list[Any]:
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in _steps(step)]
    return [] if model is None or model == "passthrough" else [model]
