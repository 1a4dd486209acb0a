"""The normalizer's "linear" and "nn" as earlier releases pickled them."""

from typing import Any

import numpy as np

from ctxnorm.strategies.normalizing.regression import ContextNeighbors, StandardizedRegressor


class LinearRegressor:
    """Becomes a `StandardizedRegressor` as it is loaded."""

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        self.__class__ = StandardizedRegressor
        vars(self).update(state, kind="linear")


class NeighborRegressor:
    """Likewise. It kept each distinct point once, with the number and the sum of its values."""

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        counts, model = state["counts_"], ContextNeighbors(state["n_neighbors_"])
        points = np.repeat(state["tree_"].data, counts, axis=0)
        model.fit(points, np.repeat(state["sums_"] / counts, counts))
        self.__class__ = StandardizedRegressor
        vars(self).update(kind="nn", scaler_=state["scaler_"], model_=model)
