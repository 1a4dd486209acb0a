"""The steps that all built-in pipelines begin with, which are fitted once and without classes."""

from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.columns import feature_matrix, named_by_text
from ctxnorm.core.contexts import bin_counts
from ctxnorm.core.text_columns import text_columns, usable_features
from ctxnorm.strategies.encoding import FeatureEncoder
from ctxnorm.strategies.imputer import NearestNeighborImputer


class Preparation:
    """Its attributes say where the columns stand after its steps, for an auto that has read X."""

    def __init__(self, auto: Any) -> None:
        self.context, self.bins, self.features = auto.context, auto.bins, auto._features
        self.names, self.positions = auto._encoder.names, auto._encoder.positions
        self.steps: list[tuple[str, Any]] = []

    def fit_transform(self, table: Any, frame: pd.DataFrame) -> Any:
        """`table` is `frame` in the form that the user gave."""
        if text_columns(frame, frame.columns[self.features].tolist()):
            table = self._encoded(table, frame)
        self.steps.append(("impute", imputer := NearestNeighborImputer(self.context)))
        return imputer.fit_transform(table)

    def numbers(self, filled: Any) -> np.ndarray:
        """The features of a table that has passed the steps."""
        return feature_matrix(pd.DataFrame(filled), self.features).astype(np.float64, copy=False)

    def measured(self, table: Any) -> np.ndarray:
        """The features of a table of the user's."""
        for _, step in self.steps:
            table = step.transform(table)
        return self.numbers(table)

    def _encoded(self, table: Any, frame: pd.DataFrame) -> pd.DataFrame:
        counts = bin_counts(frame, self.positions, self.bins)
        names = (frame := named_by_text(frame)).columns
        self.bins = {names[at]: count for at, count in counts.items()} or None
        self.context = self.names = names[self.positions].tolist()
        features = usable_features(frame, names[self.features].tolist())
        self.steps.append(("encode", encoder := FeatureEncoder(features, carried=self.names)))
        table = encoder.fit_transform(table)
        self.features = list(range(table.shape[1] - len(self.names)))
        return table
