import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

from ctxnorm.classifiers.linear import LinearRegressionClassifier
from ctxnorm.datasets import load_vowel


def sample(n_classes=3):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=120)
    return rng.normal(size=(120, 4)) + np.eye(4)[y], y


def scores(X, y):
    """Fit on the first 80 rows and score the rest."""
    return LinearRegressionClassifier().fit(X[:80], y[:80]).class_scores(X[80:])


def test_scikit_learn_checks():
    check_estimator(LinearRegressionClassifier(), on_skip=None)


def test_vowel_reference():
    vowel = load_vowel()
    X, y = vowel.loc[:, "f1":"f10"], vowel["vowel"]
    model = LinearRegressionClassifier().fit(X[:528], y[:528])
    assert (model.predict(X[528:]) == y[528:]).sum() == 154


@pytest.mark.parametrize("n_classes", [2, 3])
def test_agrees_with_scikit_learn(n_classes):
    X, y = sample(n_classes)
    ours = LinearRegressionClassifier().fit(X, y)
    assert_allclose(ours.class_scores(X), LinearRegression().fit(X, pd.get_dummies(y)).predict(X))
    peer = LinearRegression().fit(X, 2 * y[:, None] - 1 if n_classes == 2 else np.eye(3)[y])
    assert_allclose(ours.coef_, peer.coef_, strict=True)
    assert_allclose(ours.intercept_, peer.intercept_, strict=True)
    assert_allclose(ours.decision_function(X), peer.predict(X).squeeze(), strict=True)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(n_rows=st.integers(1, 10), n_features=st.integers(1, 6), data=st.data())
def test_agrees_with_the_pseudo_inverse_in_any_units_and_row_order(n_rows, n_features, data):
    X = data.draw(arrays(float, (n_rows, n_features), elements=st.integers(-2, 2)))
    y = data.draw(arrays(int, n_rows, elements=st.integers(0, 2)))
    queries = np.vstack([X, data.draw(arrays(float, (3, n_features), elements=st.integers(-2, 2)))])
    indicators = (y[:, None] == np.unique(y)).astype(float)
    deviation = np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf)
    standard = (queries - X.mean(axis=0)) / deviation
    slopes = np.linalg.pinv(standard[:n_rows], rcond=1e-10) @ indicators
    model = LinearRegressionClassifier().fit(X, y)
    assert_allclose(model.class_scores(queries), standard @ slopes + indicators.mean(0), atol=1e-8)

    predicted = model.predict(queries)
    units = data.draw(arrays(float, n_features, elements=st.sampled_from([1e-9, -0.3, 7, 1e12])))
    order = data.draw(st.permutations(range(n_rows)))
    assert_array_equal(model.fit(X[order] * units, y[order]).predict(queries * units), predicted)


@pytest.mark.parametrize(
    "extra",
    [
        pytest.param(lambda X: X[:, 0], id="copy"),
        pytest.param(lambda X: X @ [0.1, 3, -7, 0], id="combination"),
        pytest.param(lambda X: X[:, 0] + 1e9, id="copy rounded by an offset"),
        pytest.param(lambda X: 0 * X[:, 0], id="zero"),
        pytest.param(lambda X: 0 * X[:, 0] + 0.1, id="constant"),
        pytest.param(lambda X: np.where(X[:, 0] > 0, 0.3, 0.1 + 0.2), id="constant but rounded"),
    ],
)
def test_a_redundant_column_changes_nothing(extra):
    X, y = sample()
    wider = np.column_stack([X, extra(X)])
    assert_allclose(scores(wider, y), scores(X, y), atol=1e-6)
    assert LinearRegressionClassifier().fit(wider, y).rank_ == 4


def test_extreme_scales_change_nothing():
    X, y = sample()
    assert_allclose(scores(X * [1e-200, 1e-15, -1, 1e200], y), scores(X, y), atol=1e-12)


def test_huge_offsets_change_nothing():
    X, y = sample()
    X = np.round(X * 10)  # whole numbers survive the offsets exactly
    offsets = np.array([1e9, -1e12, 1e15, 0])
    assert_allclose(scores(X + offsets, y), scores(X, y), atol=1e-12)


def test_constant_features_give_the_majority_class():
    model = LinearRegressionClassifier().fit([[0.1]] * 3, ["a", "b", "b"])
    assert_allclose(model.class_scores([[50]]), [[1 / 3, 2 / 3]])
    assert model.coef_.tolist() == [[0]]


def test_a_tie_goes_to_the_first_class():
    model = LinearRegressionClassifier().fit([[0.1], [0.7]], ["b", "a"])
    assert model.predict([[0.4]]).tolist() == ["a"]
    assert model.decision_function([[0.4]]).tolist() == [0]


@pytest.mark.parametrize(
    ("values", "advice"),
    [([1, None], "NearestNeighborImputer"), (["m", "f"], "ContextualExpander")],
)
def test_bad_columns_are_named(values, advice):
    with pytest.raises(ValueError, match=f"'odd'.*{advice}"):
        LinearRegressionClassifier().fit(pd.DataFrame({"x": [0, 1], "odd": values}), [0, 1])
