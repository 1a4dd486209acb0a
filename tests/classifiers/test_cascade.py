import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.datasets import load_wine, make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from ctxnorm.classifiers.cascade import (
    CascadeCorrelationClassifier,
    Quickprop,
    _covariance_gradient,
    _output_gradient,
)
from experiments.spirals import two_spirals


def fit(X, y, *, random_state=0, **options):
    return CascadeCorrelationClassifier(random_state=random_state, **options).fit(X, y)


@parametrize_with_checks([CascadeCorrelationClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_spiral_points_worked_by_hand():
    points, classes = two_spirals()
    assert_allclose(points[[0, 8, 96]], [[0, 6.5], [6, 0], [0, 0.5]], atol=1e-12)
    assert_array_equal(points[classes == 0], -points[classes == 1])


def test_learns_two_spirals_with_about_the_published_number_of_units():
    X, y = two_spirals()
    models = [fit(X, y, max_hidden=30, random_state=seed) for seed in range(10)]
    assert sum(model.score(X, y) == 1 for model in models) >= 9
    assert 12 <= np.mean([model.n_hidden_ for model in models]) <= 19


def test_candidate_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    pool, units, errors = (random.normal(size=shape) for shape in [(4, 5), (5, 30), (3, 30)])

    def objective(weights):
        covariances = np.cov(expit(weights @ units), errors, bias=True)[0, 1:]
        return 30 * np.abs(covariances).sum()

    scores, gradient = _covariance_gradient(pool, units, errors - errors.mean(1, keepdims=True))
    # Training takes the sigmoid from a table, which is right to about 1e-4 in each of 30 rows.
    assert_allclose(scores, [objective(weights) for weights in pool], atol=3e-3)
    assert_allclose(gradient, [approx_fprime(weights, objective) for weights in pool], atol=3e-3)


def test_output_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    weights, units = random.normal(size=(3, 5)), random.normal(size=(5, 30))
    wanted = random.integers(2, size=(3, 30))

    def loss(flat):
        outputs = expit(flat.reshape(3, 5) @ units)
        entropy = -np.log(np.where(wanted, outputs, 1 - outputs)).sum()
        return ((outputs - wanted) ** 2).sum() / 2 + 0.1 * entropy + 1e-4 * (flat @ flat) / 2

    _, gradient = _output_gradient(weights, units, wanted - 0.5)
    assert_allclose(gradient.ravel(), approx_fprime(weights.ravel(), loss), atol=3e-3)


@pytest.mark.parametrize(
    ("gradient", "expected"),
    [
        pytest.param(4, -0.2, id="overshot: back to the parabola's minimum"),
        pytest.param(-2, 0.4 + 0.2, id="minimum ahead: jump there, plus descent"),
        pytest.param(-3, 0.8 + 0.3, id="minimum far ahead: growth is limited"),
        pytest.param(-4, 0.8 + 0.4, id="straight line"),
        pytest.param(-5, 0.8 + 0.5, id="steeper than before"),
        pytest.param(0, 0, id="at the minimum"),
    ],
)
def test_quickprop_steps_worked_by_hand(gradient, expected):
    mirror = np.array([1.0, -1.0])
    optimizer = Quickprop((2,), rate=0.1)
    assert_allclose(optimizer.step(-4 * mirror), 0.4 * mirror)
    assert_allclose(optimizer.step(gradient * mirror), expected * mirror)


def test_units_are_cascaded_and_frozen():
    small, large = (fit(*two_spirals(), max_hidden=limit) for limit in (2, 4))
    assert (small.n_hidden_, large.n_hidden_) == (2, 4)
    assert [len(weights) for weights in large.hidden_weights_] == [3, 4, 5, 6]
    assert_array_equal(np.hstack(small.hidden_weights_), np.hstack(large.hidden_weights_[:2]))


def test_separable_classes_need_no_hidden_unit():
    X, y = make_blobs(centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    model = fit(X, y)
    assert (model.n_hidden_, model.score(X, y)) == (0, 1)


def test_the_seed_decides_the_network():
    X, y = two_spirals()
    first, again, other = (
        fit(X, y, max_hidden=3, random_state=seed).decision_function(X) for seed in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_row_order_does_not_matter_even_where_equal_rows_disagree():
    random = np.random.default_rng(0)
    X, y = random.integers(3, size=(90, 3)) / 7, random.integers(3, size=90)
    order = random.permutation(90)
    assert_array_equal(
        fit(X, y, max_hidden=4).decision_function(X),
        fit(X[order], y[order], max_hidden=4).decision_function(X),
    )


def test_thread_count_does_not_matter():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(4000, 60)), random.integers(8, size=4000)
    scores = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            scores.append(fit(X, y, max_hidden=2, max_epochs=15).decision_function(X))
    assert_array_equal(*scores)


def test_the_kernels_of_an_old_processor_give_the_same_network():
    X, y = load_wine(return_X_y=True)
    features = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    old = {"OPENBLAS_CORETYPE": "Prescott", "NPY_DISABLE_CPU_FEATURES": " ".join(features)}
    script = (
        "import pickle, sys; model, X, y = pickle.load(sys.stdin.buffer); "
        "pickle.dump(model.fit(X, y), sys.stdout.buffer)"
    )
    model = CascadeCorrelationClassifier(max_hidden=5, random_state=0)
    # Steps before the classifier may differ in their last bits too.
    task = pickle.dumps((model, np.nextafter(X, np.inf), y))
    done = subprocess.run(
        [sys.executable, "-c", script], input=task, env=os.environ | old, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    there, here = pickle.loads(done.stdout), model.fit(X, y)
    assert here.n_hidden_ > 1
    assert_array_equal(np.hstack(there.hidden_weights_), np.hstack(here.hidden_weights_))
    assert_array_equal(there.output_weights_, here.output_weights_)


def test_a_data_frame_gives_the_same_network_as_an_array():
    X, y = two_spirals()
    frame, names = pd.DataFrame(X, columns=["x", "y"]), pd.Series(y).map({0: "in", 1: "out"})
    model = fit(frame, names, max_hidden=3)
    assert_array_equal(model.predict_proba(frame), fit(X, y, max_hidden=3).predict_proba(X))
    assert set(model.predict(frame)) == {"in", "out"}
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["y", "x"]])


def test_learns_raw_features_in_the_hundreds_beside_a_constant_column():
    X, y = load_wine(return_X_y=True)
    X = np.column_stack([X, np.full(len(X), 1e6 + 0.1)])
    model = fit(X, y)
    assert model.score(X, y) > 0.9
    assert_allclose(model.predict_proba(X * 1e6).sum(axis=1), 1)


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_a_unit_common_to_all_features_changes_nothing(unit):
    X, y = two_spirals()
    assert_allclose(
        fit(X * unit, y, max_hidden=1, max_epochs=10).decision_function(X * unit),
        fit(X, y, max_hidden=1, max_epochs=10).decision_function(X),
        atol=1e-6,
    )


def test_relative_scales_are_kept():
    X, y = two_spirals()
    stretched = X * [1, 64]
    assert not np.allclose(
        fit(stretched, y, max_hidden=1).decision_function(stretched),
        fit(X, y, max_hidden=1).decision_function(X),
        atol=0.01,
    )


def test_constant_features_give_the_majority_class():
    X = np.full((9, 2), 0.1)
    model = fit(X, list("aabbbbbbc"))
    assert model.predict(X[:1]).tolist() == ["b"]
    assert_allclose(model.predict_proba(X[:1]), [[2 / 9, 6 / 9, 1 / 9]], atol=0.05)


@pytest.mark.parametrize("X", [[[300.0]], [[300.0], [500.0], [-2.0]]])
def test_a_single_class_is_always_predicted(X):
    model = fit(X, ["a"] * len(X))
    assert model.n_hidden_ == 0
    assert model.predict([[-1e6]]).tolist() == ["a"]
    assert model.predict_proba([[-1e6]]).tolist() == [[1.0]]


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_hidden", -1), ("max_hidden", 2.5), ("n_candidates", 0), ("patience", None)],
)
def test_a_bad_parameter_is_named_with_its_value(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .* got {value}"):
        fit([[0], [1]], [0, 1], **{name: value})
