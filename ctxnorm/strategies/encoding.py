"""The steps that make a table's features numeric, and that drop its context."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from ctxnorm.core.column_kinds import text_columns
from ctxnorm.core.columns import columns_at, named_by_text, unusual_columns
from ctxnorm.core.labels import as_text
from ctxnorm.core.messages import listed
from ctxnorm.migrations.strategies import upgrade_strategy

_YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}


class FeatureEncoder(TransformerMixin, BaseEstimator):
    """Pick the named columns of a table, and make its features numeric.

    Yes/no and other two-valued text becomes 0/1, and other text one column for each training
    value. A gap stays a gap. A value that training did not have is equally far from all others.
    `text` names features that are text in the whole table, which some of its rows may not show.
    """

    def __init__(
        self, features: list[str], *, carried: list[str], text: Sequence[str] = ()
    ) -> None:
        self.features = features
        self.carried = carried
        self.text = text

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        X = self._chosen(X)
        text = {*self.text, *text_columns(X, self.features)}
        self.categories_ = {
            name: sorted(as_text(X[name]).dropna().unique())
            for name in filter(text.__contains__, self.features)
        }
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        X = self._chosen(X)
        blocks, names, made = [], [], set()
        for is_text, run in groupby(self.features, key=self.categories_.__contains__):
            if not is_text:
                own = list(run)
                names += own
                blocks.append(_numbers(X, own))
                continue
            for name in run:
                for encoded, values in _indicators(X[name], self.categories_[name]).items():
                    while encoded != name and (encoded in X.columns or encoded in made):
                        encoded += "'"
                    made.add(encoded)
                    names.append(encoded)
                    blocks.append(values[:, None])
        features = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        table = pd.concat([pd.DataFrame(features, X.index, copy=False), X[self.carried]], axis=1)
        # Every later step selects columns, which is slow among Arrow-backed names.
        return table.set_axis(pd.Index([*names, *self.carried], dtype=object), axis=1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade_strategy(self)

    def _chosen(self, X: pd.DataFrame) -> pd.DataFrame:
        X = named_by_text(pd.DataFrame(X).infer_objects() if isinstance(X, np.ndarray) else X)
        needed = [*self.features, *self.carried]
        if X.columns.tolist() != needed and (absent := [n for n in needed if n not in X.columns]):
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


def _numbers(X: pd.DataFrame, names: list[str]) -> np.ndarray:
    """A view of the table, where that can be."""
    part = columns_at(X, X.columns.get_indexer(pd.Index(names, dtype=object)).tolist())
    if unusual_columns(part):
        columns = (column.to_numpy(np.float64, na_value=np.nan) for _, column in part.items())
        return np.column_stack(list(columns))
    return part.to_numpy(dtype=np.float64)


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
