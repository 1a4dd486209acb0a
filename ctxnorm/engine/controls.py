"""Variants that use no real context, to show what scaling or chance alone would give."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from ctxnorm.core.hashing import cell_hashes, row_hashes

NONE = "none"
#: The classifier and the variant of the one row beside the grid.
AUTO = "auto"
MAJORITY = "control:majority"
GLOBAL = "control:global"
GLOBAL_WEIGHT = "control:global+weight"
SHUFFLED = "control:shuffled"
CONTEXT_ALONE = "control:context"
#: Begins the name of a variant's twin, which has the same steps with every row in one context.
BLIND = "control:blind"
#: Auto's twin: its best context-blind pipeline.
AUTO_BLIND = "auto:blind"

#: The steps of each control.
CONTROLS: dict[str, tuple[str, ...]] = {
    MAJORITY: (),
    GLOBAL: ("control:scale",),
    GLOBAL_WEIGHT: ("control:scale", "control:weight"),
    SHUFFLED: ("control:shuffle", "control:normalize"),
    CONTEXT_ALONE: (),
}


def is_control(name: str) -> bool:
    return name.startswith("control:")


class ContextShuffler(TransformerMixin, BaseEstimator):
    """Deal the contexts out at random among the rows of each call, whatever their order.

    Only their order could tell equal rows apart. So `fit_transform` sorts them by class, and
    `transform`, which has no classes, gives them all the same context.
    """

    def __init__(self, context: list[str], *, random_state: int = 0) -> None:
        self.context = context
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.n_features_in_ = X.shape[1]
        return self

    def fit_transform(self, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
        classes = np.zeros(len(X)) if y is None else pd.factorize(np.asarray(y), sort=True)[0]
        return self.fit(X)._dealt(X, self._donors(np.lexsort([classes, _contents(X)])))

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        contents = _contents(X)
        _, first, kind = np.unique(contents, return_index=True, return_inverse=True)
        return self._dealt(X, self._donors(np.argsort(contents, kind="stable"))[first[kind]])

    def _donors(self, order: np.ndarray) -> np.ndarray:
        donors = np.empty_like(order)
        donors[order] = np.random.default_rng(self.random_state).permutation(order)
        return donors

    def _dealt(self, X: pd.DataFrame, donors: np.ndarray) -> pd.DataFrame:
        shuffled = X.copy(deep=False)
        for name in self.context:
            shuffled[name] = X[name].array.take(donors)
        return shuffled


class ContextFlattener(TransformerMixin, BaseEstimator):
    """Put every row in one context, for a classifier that reads the context itself."""

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        self.values_ = {name: min(X[name].unique(), key=str) for name in self.columns}
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return X.assign(**self.values_)


def _contents(X: pd.DataFrame) -> np.ndarray:
    cells = cell_hashes(X)
    # Columns go by their content, so that neither their order nor their names change the shuffle.
    keys = list(zip(cells.sum(axis=1).tolist(), X.columns.tolist(), strict=True))
    for part in np.array_split(cells, 16):
        part[:] = pd.util.hash_array(part.ravel()).reshape(part.shape)
    return row_hashes([cells[at] for at in sorted(range(len(keys)), key=keys.__getitem__)])
