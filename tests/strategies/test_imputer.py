from fractions import Fraction
from itertools import permutations
from statistics import median_low

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from ctxnorm import ContextWarning, NearestNeighborImputer
from ctxnorm.datasets import load_hepatitis
from ctxnorm.kernels import donors
from ctxnorm.kernels.neighbors import NeighborIndex


def filled(train, queries):
    return NearestNeighborImputer().fit(train).transform(queries).tolist()


def slow_fill(train, query):
    """The rule as a loop, in exact arithmetic."""
    columns = [[cell for cell in cells if cell is not None] for cells in zip(*train, strict=True)]

    def difference(a, b, column):
        if a is None or b is None:
            return 1
        span = max(column) - min(column)
        return Fraction(abs(a - b), span) if span else 0

    def donated(at):
        offers = [
            (sum(map(difference, row, query, columns)), row[at])
            for row in train
            if row[at] is not None
        ]
        return median_low(value for distance, value in offers if distance == min(offers)[0])

    return [donated(at) if cell is None else cell for at, cell in enumerate(query)]


ROWS = st.lists(st.tuples(*[st.none() | st.integers(0, 7)] * 3), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None, database=None)
@given(ROWS, ROWS)
def test_agrees_with_a_slow_loop(train, queries):
    train = [*train, (0, 3, 7)]
    assert filled(train, queries) == [slow_fill(train, query) for query in queries]


def test_features_count_by_their_range():
    assert filled([[0, 0, 5], [1000, 1, 6]], [[400, 1, None]]) == [[400, 1, 6]]


def test_a_gap_counts_as_the_whole_range():
    assert filled([[None, 5], [0, 6], [10, None]], [[9, None]]) == [[9, 6]]


def test_tied_donors_give_their_lower_median_in_every_order():
    for values in permutations([1, 2, 8, 9]):
        assert filled([[0, value] for value in values], [[0, None]]) == [[0, 2]]


@pytest.mark.parametrize("unit", [1, 0.1, 7e9])
@pytest.mark.parametrize("values", [(5, 6), (6, 5)])
def test_rounding_does_not_break_a_tie(values, unit):
    train = [[0, 9], [unit, values[0]], [3 * unit, values[1]]]
    assert filled(train, [[2 * unit, None]])[0][1] == 5


def test_a_feature_that_training_lacks_gets_zero():
    with pytest.warns(ContextWarning, match="value of 1"):
        assert filled([[1, None], [2, None]], [[1, None], [2, 4]]) == [[1, 0], [2, 4]]


def test_passthrough_is_neither_filled_nor_measured():
    train = pd.DataFrame({"age": [20, 80], "x": [0, 10], "y": [5, 6]})
    queries = pd.DataFrame({"age": [80, None], "x": [4.0, 6], "y": np.nan})
    found = NearestNeighborImputer("age").fit(train).transform(queries)
    assert_frame_equal(found, queries.assign(y=[5.0, 6]))


def test_hepatitis_gets_observed_values_whatever_the_block_size(monkeypatch):
    X = load_hepatitis().drop(columns=["age", "sex", "class"])
    found = NearestNeighborImputer().fit_transform(X)
    assert all(found[name].isin(X[name].dropna()).all() for name in X)
    assert_array_equal(found.where(X.notna()), X)
    monkeypatch.setattr(donors, "_BLOCK_CELLS", 1)
    assert_frame_equal(NearestNeighborImputer().fit_transform(X), found)


@pytest.mark.filterwarnings("ignore:No training row")
@pytest.mark.parametrize("missing", [0.02, 0.3, 0.9])
@pytest.mark.parametrize("kind", ["normal", "thirds", "heavy tails"])
def test_the_compiled_search_fills_as_the_plain_one(kind, missing, monkeypatch):
    rng = np.random.default_rng(0)
    X = {
        "normal": rng.normal(size=(900, 7)),
        "thirds": rng.integers(4, size=(900, 7)) / 3,
        "heavy tails": rng.standard_cauchy((900, 7)),
    }[kind]
    X[rng.random(X.shape) < missing] = np.nan
    train, queries = X[:701], X[701:]
    queries[:20] *= 5
    train[:, 0], train[2:, 1] = np.nan, np.nan
    monkeypatch.setattr(NeighborIndex, "repays_compiling", lambda *job: False)
    plain = filled(train, queries)
    monkeypatch.setattr(NeighborIndex, "repays_compiling", lambda *job: True)
    monkeypatch.setattr(donors, "_search_plainly", lambda *job: pytest.fail("not compiled"))
    assert filled(train, queries) == plain
