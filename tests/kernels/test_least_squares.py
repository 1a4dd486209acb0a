"""Tables large enough for cross-products, against the pseudo-inverse by an SVD."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ctxnorm.classifiers.linear import LeastSquaresRegressor
from ctxnorm.kernels.coded_rows import CodedRows

TALL, WIDE = (3000, 12), (40, 900)


def by_svd(X, y, queries):
    mean, deviation = X.mean(axis=0), X.std(axis=0)
    slopes = np.linalg.pinv((X - mean) / deviation, rcond=1e-11) @ (y - y.mean())
    return (queries - mean) / deviation @ slopes + y.mean()


def with_dependence(shape, gap):
    """The last column, or if wide the last row, is the sum of two others but for `gap`."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    short = X.T if shape == TALL else X
    short[-1] = (short[0] + short[1]) / 2 + gap * rng.normal(size=max(shape))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=len(X)), rng.normal(size=(20, shape[1]))


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize(
    ("gap", "is_clear"), [(1, True), (1e-3, True), (1e-5, False), (1e-8, False), (0, True)]
)
def test_collinear_features_in_wild_units(shape, gap, is_clear):
    X, y, queries = with_dependence(shape, gap)
    units = 10.0 ** np.random.default_rng(1).integers(-150, 150, shape[1])
    model, expected = LeastSquaresRegressor().fit(X * units, y), by_svd(X, y, queries)
    error = 1e-13 / (gap or 1) * abs(expected).max()
    assert_allclose(model.predict(queries * units), expected, rtol=0, atol=error)
    assert model.rank_ == min(shape[0] - 1, shape[1]) - (gap == 0)
    assert model._is_clear == is_clear


def test_rounding_by_an_offset_is_no_feature():
    X, y, queries = with_dependence(TALL, 1)
    wider, more = (np.column_stack([each, each[:, 0] + 1e13]) for each in (X, queries))
    model = LeastSquaresRegressor().fit(wider, y)
    assert model.rank_ == 12
    assert_allclose(model.predict(more), by_svd(X, y, queries), atol=2e-3)


@pytest.mark.parametrize("shape", [TALL, WIDE, (20, 30)])
@pytest.mark.parametrize("has_level", [False, True])
def test_codes_stand_for_their_one_hot_columns(shape, has_level):
    X, y, queries = with_dependence(shape, 1)
    codes = np.arange(len(X)) ** 2 % 7 // 2
    if has_level:
        X[:, 1] = codes == 1
    train, asked = CodedRows(X, codes, 3), CodedRows(queries, np.arange(20) % 5, 3)
    predicted = LeastSquaresRegressor().fit(train, y + codes).predict(asked)
    assert_allclose(predicted, by_svd(train.dense(), y + codes, asked.dense()), atol=1e-11)
