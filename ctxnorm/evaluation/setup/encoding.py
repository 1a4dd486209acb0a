"""The first and last steps of every variant's pipeline."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from ctxnorm.evaluation.setup.roles import is_text, named_by_text
from ctxnorm.labels import as_text
from ctxnorm.messages import listed

_YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}


class FeatureEncoder(TransformerMixin, BaseEstimator):
    """Pick the named columns of a table, and make its features numeric.

    Yes/no and other two-valued text becomes 0/1, and other text one column for each training
    value. A gap stays a gap. A value that training did not have is equally far from all others.
    `text` names features that are text in the whole table, which some of its rows may not show.
    """

    # What a pickle gets that is older than the argument.
    text: Sequence[str] = ()

    def __init__(
        self, features: list[str], *, carried: list[str], text: Sequence[str] = ()
    ) -> None:
        self.features = features
        self.carried = carried
        self.text = text

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        X = self._chosen(X)
        text = set(self.text)
        self.categories_ = {
            name: sorted(as_text(X[name]).dropna().unique())
            for name in self.features
            if name in text or is_text(X[name])
        }
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        X = self._chosen(X)
        columns: dict[str, np.ndarray] = {}
        for name in self.features:
            if name in self.categories_:
                for encoded, values in _indicators(X[name], self.categories_[name]).items():
                    while encoded != name and (encoded in X.columns or encoded in columns):
                        encoded += "'"
                    columns[encoded] = values
            else:
                columns[name] = X[name].to_numpy(dtype=np.float64, na_value=np.nan)
        table = pd.concat([pd.DataFrame(columns, index=X.index), X[self.carried]], axis=1)
        # Every later step selects columns, which is slow among Arrow-backed names.
        return table.set_axis(table.columns.astype(object), axis=1)

    def _chosen(self, X: pd.DataFrame) -> pd.DataFrame:
        X = named_by_text(X)
        if absent := [name for name in [*self.features, *self.carried] if name not in X.columns]:
            raise ValueError(f"The table lacks the column {listed(absent)}.")
        return X


class ColumnDropper(TransformerMixin, BaseEstimator):
    """Drop the context columns, so that they reach a classifier only through expansion."""

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return X.drop(columns=self.columns)


def _indicators(column: pd.Series, categories: list[str]) -> dict[str, np.ndarray]:
    text = as_text(column, categories)
    if all(value.casefold() in _YES_NO for value in categories):
        answers = text.map(lambda value: _YES_NO.get(value.casefold(), 0.5), na_action="ignore")
        return {column.name: answers.to_numpy(dtype=np.float64, na_value=np.nan)}
    codes = pd.Index(categories).get_indexer(text)
    gaps = np.where(text.isna(), np.nan, 0.0)
    if len(categories) <= 2:
        return {column.name: np.where(codes < 0, 0.5, codes) + gaps}
    return {f"{column.name}={value}": (codes == at) + gaps for at, value in enumerate(categories)}
