"""Filling gaps from the nearest training row."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from ctxnorm.core.columns import Columns
from ctxnorm.core.messages import listed, warn
from ctxnorm.kernels.donors import donor_values
from ctxnorm.kernels.neighbors import NeighborIndex
from ctxnorm.strategies.base import ContextualTransformer
from ctxnorm.strategies.hooks import AllContexts
from ctxnorm.strategies.routing import Request


class NearestNeighborImputer(ContextualTransformer):
    """Fill each gap from the nearest training row that has the value.

    Only training rows give values, so rows never affect each other, and the class takes no part.
    A feature that no training row has is filled with 0, with a warning.

    The distance is L1 over features scaled to [0, 1] by their training range; a value missing on
    either side counts as a difference of 1. Tied donors give their lower median.

    Parameters
    ----------
    passthrough : str, int or list of these, optional
        Columns that are neither filled nor used in the distance, such as the context.

    References
    ----------
    P. Turney, "Cost-Sensitive Classification: Empirical Evaluation of a Hybrid Genetic Decision
    Tree Induction Algorithm", Journal of Artificial Intelligence Research 2 (1995), 369-409.

    Examples
    --------
    >>> train = pd.DataFrame({"x": [0, 1, 10], "y": [5, 6, 7]})
    >>> test = pd.DataFrame({"x": [9], "y": [np.nan]})
    >>> NearestNeighborImputer().fit(train).transform(test)["y"].tolist()
    [7.0]
    """

    # It has no use for a context.
    __metadata_request__fit: ClassVar[Request] = {"context": False}
    __metadata_request__transform: ClassVar[Request] = {"context": False}

    assumes_class_mix = False
    _all_contexts = AllContexts

    def __init__(self, passthrough: Columns = None) -> None:
        self.passthrough = passthrough

    def fit_reference(self, X: np.ndarray, context: np.ndarray, y: np.ndarray | None) -> None:
        """Keep the training rows as donors."""
        self._donors = X.astype(np.float64)
        self._low = np.fmin.reduce(self._donors, axis=0)
        span = np.fmax.reduce(self._donors, axis=0) - self._low
        self._span = np.where(span > 0, span, np.inf)
        self.__dict__.pop("_index", None)

    def transform_context(self, X: np.ndarray, estimate: None) -> np.ndarray:
        """Fill the gaps of these rows."""
        filled = X.copy(order="K")
        gappy = np.flatnonzero(np.isnan(filled).any(axis=1))
        if len(gappy):
            rows = filled[gappy]
            values = donor_values(self._index, self._scaled(rows), self._donors)
            filled[gappy] = np.where(np.isnan(rows), np.nan_to_num(values), rows)
        return filled

    def _reference_input(
        self, frame: pd.DataFrame, y: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        X, codes, y = super()._reference_input(frame, y)
        empty = frame.columns[self._features][np.isnan(X).all(axis=0)]
        if len(empty):
            warn(f"No training row has a value of {listed(empty)}; its gaps are filled with 0.")
        return X, codes, y

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self._scaled(self._donors))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        scaled = np.subtract(values, self._low, order="C")
        scaled /= self._span
        return scaled
