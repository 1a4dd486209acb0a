import numpy as np
import pandas as pd
import pytest

from ctxnorm import ContextualNormalizer, ContextualTransformer, ContextualWeighter
from ctxnorm.testing import check_strategy


class Sound(ContextualTransformer):
    def fit_arrays(self, X, context, y):
        self.means_ = pd.DataFrame(X).groupby(context).mean().to_numpy()

    def transform_arrays(self, X, context):
        return X - self.means_[context]


class UsesTestRows(Sound):
    def transform_arrays(self, X, context):
        return X - pd.DataFrame(X).groupby(context).transform("mean").to_numpy()


class Remembers(Sound):
    def transform_arrays(self, X, context):
        output = X - self.means_[context]
        self.means_ = (self.means_ + X.mean(axis=0)) / 2
        return output


class AddsItsClass(Sound):
    def fit_transform(self, X, y):
        return self.fit(X, y).transform(X) + y[:, None]


class TakesFirstRow(Sound):
    def fit_arrays(self, X, context, y):
        self.means_ = X[np.unique(context, return_index=True)[1]]


class CountsRows(Sound):
    def transform_arrays(self, X, context):
        return X + np.arange(len(X))[:, None]


class WritesFeatures(Sound):
    def transform_arrays(self, X, context):
        X -= self.means_[context]
        return X


class SortsClasses(Sound):
    def fit_arrays(self, X, context, y):
        super().fit_arrays(X, context, y)
        y.sort()


class WritesTable(Sound):
    def transform(self, X):
        output = super().transform(X)
        X["x1"] = 0.0
        return output


class DividesByNoSpread(Sound):
    def fit_arrays(self, X, context, y):
        self.spread_ = pd.DataFrame(X).groupby(context).std().to_numpy()

    def transform_arrays(self, X, context):
        return X / self.spread_[context]


class TakesLogarithms(Sound):
    def transform_arrays(self, X, context):
        return np.log(X)


class Unseeded(Sound):
    def fit_arrays(self, X, context, y):
        self.means_ = np.random.default_rng().normal(size=(self.n_contexts_, X.shape[1]))


class DropsFeature(Sound):
    def transform_arrays(self, X, context):
        return X[:, 1:]


@pytest.mark.parametrize("strategy", [Sound, Sound(), ContextualNormalizer, ContextualWeighter])
def test_a_sound_strategy_passes(strategy):
    assert check_strategy(strategy) is None


@pytest.mark.parametrize(
    ("strategy", "fault"),
    [
        (UsesTestRows, "leak: a row's output changes with the other rows"),
        (Remembers, "leak: it keeps learning"),
        (AddsItsClass, "leak: fit_transform differs"),
        (TakesFirstRow, "row order: .* training rows"),
        (CountsRows, "row order: .* transformed rows"),
        (WritesFeatures, "changed input"),
        (SortsClasses, "changed input"),
        (WritesTable, "changed input"),
        (DividesByNoSpread, "NaN output: a constant feature"),
        (TakesLogarithms, "NaN output: zero and negative"),
        (Unseeded, "chance"),
        (DropsFeature, "error: .* shape"),
    ],
)
def test_a_broken_strategy_is_told_its_one_fault(strategy, fault):
    with pytest.raises(AssertionError, match=f"{strategy.__name__} has 1 fault:\n- {fault}"):
        check_strategy(strategy)
