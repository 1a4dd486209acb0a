import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.exceptions import NotFittedError

from ctxnorm import ContextualNormalizer, ContextWarning
from ctxnorm.datasets import load_hepatitis


def table(sites, values):
    return pd.DataFrame({"site": list(sites), "x": values})


TRAIN = table("aaabbb", [1.0, 2, 3, 10, 20, 30])


def fitted(train=TRAIN, **options):
    return ContextualNormalizer("site", **options).fit(train)


def normalized(X):
    return fitted(X).transform(X)["x"]


def z_scores(features, by):
    groups = features.groupby(by, observed=True)
    return (features - groups.transform("mean")) / groups.transform("std")


def test_learned_statistics():
    model = fitted()
    assert model.contexts_.tolist() == ["a", "b"]
    assert model.location_.tolist() == [[2], [20]]
    assert model.scale_.tolist() == [[1], [10]]


@pytest.mark.parametrize("name", ["contexts_", "location_", "scale_"])
def test_statistics_need_a_fit(name):
    with pytest.raises(NotFittedError):
        getattr(ContextualNormalizer(), name)


@pytest.mark.parametrize("unseen", ["error", "estimate", "global"])
def test_test_rows_do_not_leak(unseen):
    model = fitted(unseen=unseen)
    assert model.transform(table("ab", [2.5, 40]))["x"].tolist() == [0.5, 2]
    assert model.transform(table("ab", [2.5, 1e6]))["x"][0] == 0.5


def test_a_new_context_is_an_error_that_gives_the_choices():
    with pytest.raises(ValueError, match=r"'site' holds 'c'.*'estimate'.*'global'.*'error'"):
        fitted().transform(table("c", [1]))


def test_new_contexts_are_estimated_from_their_own_rows_and_then_forgotten():
    model = fitted(unseen="estimate")
    X = table("cdacdcd", [5, 300, 4, 6, 200, 7, 100])
    assert_allclose(model.transform(X)["x"], [-1, 1, 2, 0, 0, 1, -1])
    assert_allclose(model.transform(table("ccc", [0, 10, 20]))["x"], [-1, 0, 1])


def test_a_new_context_can_get_the_statistics_of_all_training_rows():
    found = fitted(unseen="global").transform(table("cad", [11, 3, 20]))["x"]
    assert_allclose(found, [0, 1, 9 / np.sqrt(688 / 5)], atol=1e-12)


def test_adapt_lets_single_rows_follow_and_keeps_known_contexts():
    model = fitted().adapt(table("AAAaa", [100, 200, 300, -50, 50]))
    with pytest.warns(ContextWarning, match="'A' was learned by an earlier call of adapt"):
        model.adapt(table("AA", [0, 1]))
    assert model.contexts_.tolist() == ["a", "b", "A"]
    assert model.transform(table("Aa", [400, 3]))["x"].tolist() == [2, 1]


def test_a_context_of_one_row():
    with pytest.warns(ContextWarning, match="in 'b'") as caught:
        found = normalized(table("aaab", [1000, 2000, 3000, 5000]))
    assert len(caught) == 1
    assert_allclose(found, [-1, 0, 1, 2.25])


def test_a_new_context_of_one_row_falls_back_on_training():
    with pytest.warns(ContextWarning, match="in 'c'"):
        found = fitted(unseen="estimate").transform(table("c", [12]))["x"]
    assert_allclose(found, [1 / np.sqrt(101 / 2)])


@pytest.mark.parametrize("unit", [1, 1000, 1e-15, 1e-200, 1e200])
def test_a_context_without_spread_gets_the_pooled_scale_in_any_unit(unit):
    model = fitted(table("aaabbb", unit * np.array([1, 1, 1, 2, 4, 6])))
    assert_allclose(model.transform(table("ab", [3 * unit, 8 * unit]))["x"], [1, 2])


@pytest.mark.parametrize(
    "values",
    [
        [0.1, 0.1, 0.1],
        [0.3, 0.1 + 0.2, 0.3],
        np.array([0.1, 0.1, np.nextafter(np.float32(0.1), np.float32(1))], dtype=np.float32),
    ],
)
def test_constant_up_to_rounding(values):
    assert normalized(table("aaa", values)).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "values",
    [[1e-15, 2e-15, 3e-15], 1e9 + np.arange(1, 4), np.arange(1, 4, dtype=np.float32) + 1e6],
)
def test_tiny_or_offset_values(values):
    assert_allclose(normalized(table("aaa", values)), [-1, 0, 1], atol=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "Float64", "Int64", "object", "category"])
def test_a_missing_cell_stays_alone(dtype):
    X = table("aaaa", pd.Series([1, None, 2, 3], dtype=dtype)).assign(z=[0, 0, 0, 4])
    assert_allclose(fitted(X).transform(X).T, [[-1, np.nan, 0, 1], [-0.5, -0.5, -0.5, 1.5]])


def test_an_infinity_names_row_and_column():
    X = table("aaa", [1, -np.inf, 3]).set_axis(list("pqr"))
    with pytest.raises(ValueError, match=r"'x' holds an infinity.*row 'q'"):
        fitted(X)
    with pytest.raises(ValueError, match=r"'x' holds an infinity.*row 'q'"):
        fitted().transform(X)


def test_interleaved_rows_keep_their_order_and_index():
    found = normalized(table("baba", [10, 1, 30, 3]).set_axis([9, 2, 2, 0]))
    assert found.index.tolist() == [9, 2, 2, 0]
    assert_allclose(found, np.array([-1, -1, 1, 1]) / np.sqrt(2))


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.lists(st.integers(-99, 99), min_size=2, unique=True), min_size=1), st.data())
def test_agrees_with_pandas_and_inverts(groups, data):
    rows = [(at // 2, "fm"[at % 2], x) for at, values in enumerate(groups) for x in values]
    X = pd.DataFrame(data.draw(st.permutations(rows)), columns=["site", "sex", "x"])
    model = ContextualNormalizer(["site", "sex"], keep_context=True)
    found = model.fit_transform(X)
    assert_allclose(found["x"], z_scores(X["x"], [X["site"], X["sex"]]), atol=1e-12)
    assert_frame_equal(model.inverse_transform(found), X.astype({"x": float}), atol=1e-10)


def test_age_intervals_agree_with_pandas_on_data_with_gaps():
    X = load_hepatitis()[["age", "bilirubin", "sgot", "protime"]]
    expected = z_scores(X.drop(columns="age"), pd.qcut(X["age"], 5))
    assert_frame_equal(ContextualNormalizer("age", bins=5).fit_transform(X), expected)


def test_inverting_needs_the_context():
    with pytest.raises(ValueError, match="keep_context=True"):
        fitted().inverse_transform(fitted().transform(TRAIN))


def test_inverting_a_new_context():
    X = table("ccc", [5.0, 6, 7])
    model = fitted(unseen="global", keep_context=True)
    assert_frame_equal(model.inverse_transform(model.transform(X)), X)
    model = fitted(unseen="estimate", keep_context=True)
    scores = model.transform(X)
    with pytest.raises(ValueError, match="call adapt"):
        model.inverse_transform(scores)
    assert_frame_equal(model.adapt(X).inverse_transform(scores), X)
