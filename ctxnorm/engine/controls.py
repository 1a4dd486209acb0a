"""The controls, which show what scaling, chance or the context alone would give."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from ctxnorm.core.contexts import ContextEncoder, membership
from ctxnorm.core.roles import Roles
from ctxnorm.core.rows import cell_hashes, content_order, row_hashes
from ctxnorm.core.times import as_days, holds_dates
from ctxnorm.statistics.measures import Answers, Measure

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
# How far a class's share of all rows is divided out: 0 suits accuracy, 1 balanced accuracy.
_TILTS = (0.0, 0.25, 0.5, 0.75, 1.0)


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
        return self.fit(X)._dealt(X, self._donors(content_order(_contents(X), classes)))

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


class ContextMeans(RegressorMixin, BaseEstimator):
    """Each context's mean, as if it had one more row from the trend.

    The trend is a sum of smooth effects of the context and expansion columns, which also serves
    a new context. With a single column of categories it is the mean of all rows.
    """

    def __init__(self, roles: Roles) -> None:
        self.roles = roles

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        y, roles = np.asarray(y, dtype=np.float64), self.roles
        positions = [X.columns.get_loc(name) for name in roles.context]
        self.encoder_ = ContextEncoder(X, positions, roles.bins)
        self.smooth_ = sorted({*roles.continuous, *X.columns[list(self.encoder_.edges)]})
        self.trend_ = DummyRegressor()
        categories = [name for name in roles.contextual if name not in self.smooth_]
        if not categories:
            # Choosing columns by name would take longer than the fit.
            self.trend_ = make_pipeline(SplineTransformer(), Ridge(tol=1e-10))
        elif len(roles.contextual) > 1:
            columns = make_column_transformer(
                (SplineTransformer(), self.smooth_),
                (OneHotEncoder(handle_unknown="ignore"), categories),
            ).set_output(transform="default")
            self.trend_ = make_pipeline(columns, Ridge(tol=1e-10))
        contexts = self._columns(X)
        residuals = y - self.trend_.fit(contexts, y).predict(contexts)
        codes = self.encoder_.learn(X)
        shifts = (membership(codes) @ residuals).T / (np.bincount(codes) + 1)
        self.shifts_ = np.concatenate([shifts.T, np.zeros_like(residuals[:1])])
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        codes = np.minimum(self.encoder_.encode(X).codes, len(self.encoder_))
        return np.asarray(self.trend_.predict(self._columns(X)) + self.shifts_[codes])

    def _columns(self, X: pd.DataFrame) -> Any:
        if isinstance(self.trend_, DummyRegressor):
            return np.empty((len(X), 0))
        if len(self.smooth_) == len(self.roles.contextual):
            columns = (X[name] for name in self.smooth_)
            return np.column_stack(
                [as_days(each) if holds_dates(each) else each.astype(float) for each in columns]
            )
        kinds = {name: float if name in self.smooth_ else str for name in self.roles.contextual}
        days = {name: as_days(X[name]) for name in self.smooth_ if holds_dates(X[name])}
        return X[self.roles.contextual].assign(**days).astype(kinds)


class ContextShares(ClassifierMixin, BaseEstimator):
    """Each context's class shares. It names the class that suits `measure` on the training rows."""

    def __init__(self, roles: Roles, measure: Measure, classes: np.ndarray) -> None:
        self.roles = roles
        self.measure = measure
        self.classes = classes

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        self.classes_, truth = np.unique(y, return_inverse=True)
        self.means_ = ContextMeans(self.roles).fit(X, np.eye(len(self.classes_))[truth])
        self.mix_, self.tilt_ = np.bincount(truth) / len(truth), 0.0
        if self.measure.needs or self.measure.name == "accuracy":
            return self
        # The measure counts the classes of the whole table, which these rows may lack.
        shares, codes = self.predict_proba(X), np.searchsorted(self.classes, self.classes_)

        def score(tilt: float) -> float:
            winners = (shares / self.mix_**tilt).argmax(axis=1)
            return self.measure.score(codes[truth], Answers(codes[winners]))

        self.tilt_ = max(_TILTS, key=score)
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        # A trend can pass below zero, and no class is impossible.
        shares = np.maximum(self.means_.predict(X).reshape(len(X), -1), 1e-3 * self.mix_)
        # Rounding, and with it the order of the rows, must not decide between equal shares.
        return np.asarray(shares / shares.sum(axis=1, keepdims=True)).round(9)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.classes_[(self.predict_proba(X) / self.mix_**self.tilt_).argmax(axis=1)]


def _contents(X: pd.DataFrame) -> np.ndarray:
    cells = cell_hashes(X)
    # Columns go by their content, so that neither their order nor their names change the shuffle.
    keys = list(zip(cells.sum(axis=1).tolist(), X.columns.tolist(), strict=True))
    for part in np.array_split(cells, 16):
        part[:] = pd.util.hash_array(part.ravel()).reshape(part.shape)
    return row_hashes([cells[at] for at in sorted(range(len(keys)), key=keys.__getitem__)])
