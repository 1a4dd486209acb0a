"""The normalizer's "linear" and "nn" as earlier releases pickled them."""

from typing import Any

import numpy as np

from ctxnorm.strategies.normalizing.regression import ContextNeighbors


class LinearRegressor:
    """Least squares on standardized columns."""

    scaler_: Any
    model_: Any

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(self.model_.predict(self.scaler_.transform(X)))


class NeighborRegressor:
    """Becomes today's as it is loaded. It kept each point once, with its rows' number and sum."""

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        counts, points = state["counts_"], state["scaler_"].inverse_transform(state["tree_"].data)
        self.__class__ = ContextNeighbors
        self.__init__()
        self.fit(np.repeat(points, counts, axis=0), np.repeat(state["sums_"] / counts, counts))
