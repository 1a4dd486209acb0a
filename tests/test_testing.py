import numpy as np
import pytest

from ctxnorm import ContextualNormalizer, ContextualTransformer, ContextualWeighter
from ctxnorm.testing import check_strategy


class Sound(ContextualTransformer):
    def estimate_context(self, X):
        return X.mean(axis=0)

    def transform_context(self, X, estimate):
        return X - estimate


class UsesTestRows(Sound):
    def transform_context(self, X, estimate):
        return X - X.mean(axis=0)


class Remembers(Sound):
    level_ = 0.0

    def transform(self, X):
        output = super().transform(X) - self.level_
        self.level_ = X["x1"].mean()
        return output


class AddsItsClass(Sound):
    def fit_transform(self, X, y):
        return self.fit(X, y).transform(X) + y[:, None]


class TakesFirstRow(Sound):
    def estimate_context(self, X):
        return X[0]


class CountsRows(Sound):
    def transform_context(self, X, estimate):
        return X + np.arange(len(X))[:, None]


class WritesFeatures(Sound):
    def transform_context(self, X, estimate):
        X -= estimate
        return X


class SortsClasses(Sound):
    def fit_reference(self, X, context, y):
        y.sort()


class WritesTable(Sound):
    def transform(self, X):
        output = super().transform(X)
        X["x1"] = 0.0
        return output


class DividesByNoSpread(Sound):
    def estimate_context(self, X):
        return X.std(axis=0)

    def transform_context(self, X, estimate):
        return X / estimate


class TakesLogarithms(Sound):
    def transform_context(self, X, estimate):
        return np.log(X)


class Unseeded(Sound):
    def estimate_context(self, X):
        return np.random.default_rng().normal(size=X.shape[1])


class DropsRow(Sound):
    def transform_context(self, X, estimate):
        return X[1:]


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
        (DropsRow, "error: .* shape"),
    ],
)
def test_a_broken_strategy_is_told_its_one_fault(strategy, fault):
    with pytest.raises(AssertionError, match=f"{strategy.__name__} has 1 fault:\n- {fault}"):
        check_strategy(strategy)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("estimate_contexts", "estimate_context"),
        ("estimateContext", "estimate_context"),
        ("estimate", "estimate_context"),
        ("_estimate_context", "estimate_context"),
        ("fit_refrence", "fit_reference"),
        ("transfrom_context", "transform_context"),
        ("needs_label", "needs_labels"),
    ],
)
@pytest.mark.parametrize("base", [ContextualTransformer, ContextualNormalizer])
def test_a_misspelt_hook_is_named(base, name, meant):
    kind = type("Mine", (base,), {name: True if "needs" in name else lambda self, X: X})
    with pytest.raises(
        AssertionError, match=f"1 fault:\n- misspelt.* {name}. Rename it to {meant}"
    ):
        check_strategy(kind)


def test_a_helper_is_no_misspelt_hook():
    class Helped(ContextualTransformer):
        def estimate_center(self, X):
            return X.mean(axis=0)

        def describe_context(self, X):
            return len(X)

        def fit_reference(self, X, context, y):
            self.centers_ = [self.estimate_center(part) for part in (X, -X)]

        def transform_context(self, X, estimate):
            return X - self.centers_[0]

    assert check_strategy(Helped) is None
