import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_regressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.utils.estimator_checks import check_estimator

from ctxnorm.classifiers.linear import LeastSquaresRegressor
from ctxnorm.classifiers.neighbors import NearestNeighborRegressor
from ctxnorm.strategies.selector import RegressionSelector

RANDOM = np.random.default_rng(0)
X, QUERIES, Y = RANDOM.normal(size=(60, 4)), RANDOM.normal(size=(20, 4)), RANDOM.normal(size=60)
REGRESSORS = [NearestNeighborRegressor, LeastSquaresRegressor, RegressionSelector]


@pytest.mark.parametrize("kind", REGRESSORS)
def test_follows_scikit_learn(kind):
    assert is_regressor(kind())
    check_estimator(kind(), on_skip=None)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("y", [["a", "b"], [1, np.nan], np.array([1, np.inf], dtype=object)])
def test_outcomes_must_be_finite_numbers(kind, y):
    with pytest.raises(ValueError, match=r"^y "):
        kind().fit([[0], [1]], y)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_neighbors_agree_with_scikit_learn_without_ties(weights):
    ours = NearestNeighborRegressor(3, weights=weights).fit(X, Y)
    theirs = KNeighborsRegressor(3, weights=weights, p=1).fit(X, Y)
    queries = np.vstack([QUERIES, X[:3]])
    assert_allclose(ours.predict(queries), theirs.predict(queries))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_row_order_changes_no_digit(weights):
    model, tied = NearestNeighborRegressor(5, weights=weights), X.round()
    forward = model.fit(tied, Y).predict(QUERIES.round())
    assert_array_equal(model.fit(tied[::-1], Y[::-1]).predict(QUERIES.round()), forward)


def test_least_squares_agrees_with_scikit_learn():
    ours, theirs = LeastSquaresRegressor().fit(X, Y), LinearRegression().fit(X, Y)
    assert_allclose([*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_])


@pytest.mark.parametrize("n_rows", [3, 60])
def test_units_origin_and_constants_change_nothing(n_rows):
    def moved(rows):
        return np.column_stack([rows * [1e-9, 1, 1e9, 1] + [0, 1e6, 0, 0], np.full(len(rows), 0.1)])

    plain = LeastSquaresRegressor().fit(X[:n_rows], Y[:n_rows]).predict(QUERIES)
    model = LeastSquaresRegressor().fit(moved(X[:n_rows]), Y[:n_rows])
    assert_allclose(model.predict(moved(QUERIES)), plain, atol=1e-7)


def test_collinear_features_share_a_coefficient():
    model = LeastSquaresRegressor().fit([[0, 0], [1, 1], [2, 2]], [1, 3, 5])
    assert_allclose(model.coef_, [1, 1])


def test_selector_serves_sloped_constant_small_and_new_contexts():
    train = pd.DataFrame({"site": list("aaabbbc"), "x": [0, 1, 2, 0, 1, 2, 1]})
    y = [0.5, 1.5, 2.5, 0.1, 0.1, 0.1, 7]
    with pytest.warns(UserWarning, match="too few rows for a regressor"):
        model = RegressionSelector(LinearRegression(), context="site").fit(train, y)
    pooled = np.polyval(np.polyfit(train.x, y, 1), 4)
    queries = pd.DataFrame({"site": list("abcd"), "x": 4})
    assert_allclose(model.predict(queries), [4.5, 0.1, pooled, pooled])
