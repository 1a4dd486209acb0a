"""The training rows that decide one query."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.core.containers import familiar
from ctxnorm.core.messages import listed


def find_voters(model: Any, *, query: Any) -> pd.Series:
    """The distances of all training rows that vote on a query, nearest first.

    There are more than k where rows tie with the k-th. With ``weights="distance"``, rows at
    distance 0 vote alone.

    Parameters
    ----------
    model : fitted NearestNeighborClassifier, or a fitted pipeline that ends in one
        Distances are those that the classifier sees, after the pipeline's other steps.
    query : array-like of shape (n_features,), dict, Series or one-row DataFrame
        One row, with its values in the order of the columns or by name.

    Returns
    -------
    distances : Series of shape (n_voters,)
        Indexed by position among the training rows.

    See Also
    --------
    ctxnorm.knn.plot_regions : Draws a query and its voters.

    Examples
    --------
    >>> model = NearestNeighborClassifier().fit([[0], [5], [2]], ["a", "b", "b"])
    >>> find_voters(model, query=[1]).to_dict()
    {0: 1.0, 2: 1.0}
    """
    steps, classifier = split_model(model)
    check_is_fitted(classifier)
    first = steps[0] if steps else classifier
    row = query_row(query, getattr(first, "feature_names_in_", None))
    for step in steps:
        row = step.transform(row)
    found = classifier.kneighbors(row, classifier.n_samples_fit_)
    distances = pd.Series(found[0][0], index=pd.Index(found[1][0], name="row"), name="distance")
    radius = classifier.kneighbors(row)[0].max()
    if classifier.weights == "distance" and distances.iloc[0] == 0:
        radius = 0
    return distances[distances <= radius]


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
