import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

from ctxnorm.knn import check_distance

ROWS = np.random.default_rng(0).normal(size=(25, 3))
TRIANGLE = "triangle inequality"


def by_dot_products(a, b):
    return np.sqrt(abs(a @ a - 2 * np.sum(a * b) + b @ b))


def angle(a, b):
    return np.arccos(np.clip(a @ b / np.linalg.norm(a) / np.linalg.norm(b), -1, 1))


def in_place(a, b):
    a -= b
    return abs(a).sum()


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_the_verdict_allows_for_rounding_in_any_unit(unit):
    for metric in (distance.cityblock, distance.chebyshev, by_dot_products, angle, in_place):
        assert check_distance(metric, X=ROWS * unit, n_rows=12), metric
    assert not check_distance(distance.sqeuclidean, X=ROWS * unit, n_rows=12)


@pytest.mark.parametrize(
    ("function", "broken"),
    [
        (distance.sqeuclidean, {TRIANGLE}),
        (distance.cosine, {TRIANGLE}),
        (lambda a, b: abs(a - b).sum() + 1, {"zero on itself"}),
        (lambda a, b: np.maximum(a - b, 0).sum(), {"symmetric"}),
        (lambda a, b: (a - b).sum(), {"non-negative", "symmetric"}),
        (lambda a, b: np.nan, {"non-negative", "zero on itself", "symmetric", TRIANGLE}),
        (lambda a, b: 0 if (a[0] > 0) == (b[0] > 0) else np.inf, set()),
        (lambda a, b: 0, set()),
    ],
)
def test_just_the_broken_rules_are_reported(function, broken):
    check = check_distance(function, X=ROWS)
    assert set(check.failures) == broken
    assert check.passed == (not broken)
    assert str(check).count("FAILS") == len(broken)


def test_a_counter_example_names_its_rows():
    X = pd.DataFrame({"x": [3, 0, 1]}, index=["far", "home", "near"])
    assert check_distance(distance.sqeuclidean, X=X).failures[TRIANGLE].text == (
        "d(a, c) = 9 but d(a, b) + d(b, c) = 4 + 1, "
        "where a is row 'far', b is row 'near', c is row 'home'"
    )


@pytest.mark.parametrize("decimals", [0, 6])
def test_midpoints_expose_squared_euclidean_in_many_dimensions(decimals):
    X = np.random.default_rng(1).normal(scale=9, size=(20, 500)).round(decimals)
    d = distance.sqeuclidean
    assert check_distance(d, X=X, midpoints=False)
    assert check_distance(distance.euclidean, X=X)
    example = check_distance(d, X=X).failures[TRIANGLE]
    a, b, c = example.points
    assert d(a, c) > 1.9 * (d(a, b) + d(b, c))
    assert "halfway" in example.text


def test_a_distance_for_yes_no_rows_sees_no_halves():
    def differing(a, b):
        assert {*a, *b} <= {0, 1}
        return (a != b).sum()

    assert check_distance(differing, X=ROWS > 0)


def test_the_sample_is_seeded():
    first, again, other = (
        check_distance(distance.sqeuclidean, X=ROWS, n_rows=5, random_state=seed)
        for seed in (0, 0, 1)
    )
    assert first.n_rows == 5
    assert str(first) == str(again) != str(other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distance": "euclidean"}, "function of two rows"),
        ({"distance": np.subtract}, r"one real number; got shape \(3,\)"),
        ({"distance": lambda a, b: None}, "one real number; got None"),
        ({"X": [1, 2]}, "table of rows"),
        ({"X": [[1]]}, "at least two rows"),
        ({"X": [[1], [np.nan]]}, "nan in row 1, column 0"),
        ({"X": pd.DataFrame({"sex": ["f", "m"]})}, "'f' in row 0, column 'sex'"),
        ({"X": pd.DataFrame({"day": pd.date_range("2020", periods=2)})}, "column 'day'"),
        ({"n_rows": 501}, "at most 500"),
        ({"tolerance": -1}, "tolerance .* got -1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        check_distance(**{"distance": distance.euclidean, "X": ROWS} | options)
