"""The training and test rows of one split after some steps, and what variants can share of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ctxnorm.classifiers.linear import LeastSquaresRegressor, LinearRegressionClassifier
from ctxnorm.classifiers.neighbors import NearestNeighborClassifier, NearestNeighborRegressor
from ctxnorm.core.columns import columns_at, unusual_columns
from ctxnorm.engine.plan import Path
from ctxnorm.kernels.coded_rows import CodedRows
from ctxnorm.kernels.coded_search import SharedSearch
from ctxnorm.kernels.least_squares import LEAST_CELLS
from ctxnorm.strategies.disclosure import disclosures
from ctxnorm.strategies.expander import ContextualExpander
from ctxnorm.strategies.imputer import NearestNeighborImputer
from ctxnorm.strategies.normalizer import ContextualNormalizer
from ctxnorm.strategies.weighter import ContextualWeighter

LINEAR_MODELS = (LinearRegressionClassifier, LeastSquaresRegressor)
#: The models that take `CodedRows`.
CODED_MODELS = (*LINEAR_MODELS, NearestNeighborClassifier, NearestNeighborRegressor)


@dataclass(frozen=True, eq=False)
class Sides:
    train: pd.DataFrame
    #: Sets of test rows that never meet in one call.
    tests: list[pd.DataFrame]
    #: The columns that are no features.
    carried: list[str]
    statements: frozenset[str] = frozenset()
    path: Path = ()
    #: The path less the steps that only changed units, which a linear model does not notice.
    basis: Path = ()
    #: Whether another variant is these rows expanded.
    gets_expanded: bool = False

    def after(self, name: str, step: BaseEstimator, y: np.ndarray, **changes: Any) -> "Sides":
        """Fit the step, and transform all sides with it."""
        path = (*self.path, name)
        if type(step) is NearestNeighborImputer and _are_finite(self._features()):
            return replace(self, path=path, basis=path, **changes)
        train = step.fit_transform(self.train, y)
        with disclosures() as said:
            tests = list(map(step.transform, self.tests))
        basis = (*self.basis, name) if type(step) is ContextualExpander else path
        if self._is_rescaled_by(step):
            basis = self.basis
        return Sides(train, tests, self.carried, self.statements | said, path, basis, **changes)

    def expanded_as_codes(self, name: str, step: BaseEstimator) -> "Sides | None":
        """For `CODED_MODELS` alone. None unless the step adds just one set of one-hot columns."""
        if type(step) is not ContextualExpander or self._is_small or self.rows is None:
            return None
        step.fit(self.train)
        # Distances round alike only if the new columns come last.
        is_last = self.train.columns[-len(self.carried) :].isin(self.carried).all()
        if not is_last or not (n_categories := step._n_one_hot()):
            return None
        codes = [step._one_hot_codes(side) for side in (self.train, *self.tests)]
        own = vars(replace(self, path=(*self.path, name), basis=(*self.basis, name)))
        return _CodedSides(**own, plain=self, codes=codes, n_categories=n_categories)

    def without(self, dropped: list[str]) -> list[pd.DataFrame]:
        """The training side, then the test sides."""
        seen = np.flatnonzero(~self.train.columns.isin(dropped)).tolist()
        return [columns_at(side, seen) for side in (self.train, *self.tests)]

    @cached_property
    def rows(self) -> list[CodedRows] | None:
        """The features of each side, unless a model must refuse them."""
        features = self._features()
        if not _are_finite(features):
            return None
        train, *tests = (np.ascontiguousarray(side, np.float64) for side in features or [])
        search = SharedSearch(train) if self.gets_expanded and not self._is_small else None
        return [CodedRows.of(train, search), *map(CodedRows.of, tests)]

    @property
    def _is_small(self) -> bool:
        return bool(self.train.size < LEAST_CELLS)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def _features(self) -> list[np.ndarray] | None:
        sides = self.without(self.carried)
        if not sides[0].shape[1] or any(map(unusual_columns, sides)):
            return None
        return [side.to_numpy() for side in sides]

    def _is_rescaled_by(self, step: BaseEstimator) -> bool:
        """Whether the fitted step gives each feature another unit and origin, and loses none."""
        if type(step) is ContextualWeighter and not step.by_context:
            factors = step.weights_
        elif type(step) is ContextualNormalizer and _is_one_z_score(step):
            factors = step.scale_[0]
        else:
            return False
        lost = columns_at(self.train, np.compress(factors == 0, step._features).tolist()).to_numpy()
        return bool((lost == lost[0]).all())


@dataclass(frozen=True, eq=False, kw_only=True)
class _CodedSides(Sides):
    """The tables are still those of `plain`: the expansion shows in `rows` alone."""

    plain: Sides
    codes: list[np.ndarray]
    n_categories: int

    @cached_property
    def rows(self) -> list[CodedRows]:
        return [
            replace(rows, codes=codes, n_categories=self.n_categories)
            for rows, codes in zip(self.plain.rows or [], self.codes, strict=True)
        ]


def _are_finite(sides: list[np.ndarray] | None) -> bool:
    return sides is not None and all(np.isfinite(side).all() for side in sides)


def _is_one_z_score(step: ContextualNormalizer) -> bool:
    extras = step.context, step.regressor, step.baseline, step.clip
    return step.method == "zscore" and all(each is None for each in extras)
