"""The compiled statistics and transform, against the NumPy path and exact arithmetic."""

import math
import pickle
import subprocess
import sys
import tracemalloc
import warnings
from contextlib import contextmanager
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from ctxnorm import ContextualNormalizer, ContextualWeighter, ContextWarning
from ctxnorm.core.contexts import ContextEncoder
from ctxnorm.kernels import features
from ctxnorm.kernels.grouped import numbering, statistics, transform, unchecked_access
from ctxnorm.kernels.moments import grouped_moments
from ctxnorm.strategies.normalizing.scales import Scales

SEEDED = settings(deadline=None, derandomize=True, max_examples=60)


@contextmanager
def compiled(*, cache_bytes=2**20):
    """Every table counts as large, and is cut into many tasks."""
    with (
        patch.multiple(features, LEAST_CELLS=1, LEAST_ROWS=1),
        patch.multiple(
            statistics, _LEAST_SLAB_ROWS=16, _SLAB_ROWS_A_GROUP=4, CACHE_BYTES=cache_bytes
        ),
        patch.multiple(transform, _TASK_CELLS=64, CACHE_BYTES=cache_bytes),
        patch.object(numbering, "_TASK_ROWS", 50),
    ):
        yield


@st.composite
def tables(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, n_groups = draw(st.integers(1, 150)), draw(st.integers(1, 12))
    codes, columns = random.integers(n_groups, size=n_rows), []
    for _ in range(draw(st.integers(1, 6))):
        noise = random.normal(size=n_rows)
        kinds = [noise, 1e9 * codes + noise, 0.1 + 0 * noise, 0 * noise, noise > 1, noise**9]
        column = kinds[draw(st.integers(0, 5))] * draw(st.sampled_from([1, 1e-15, 1e-200, 1e200]))
        is_gap = random.random(n_rows) < draw(st.sampled_from([0, 0, 0.3, 1]))
        columns.append(np.where(is_gap, np.nan, column))
    return np.array(np.column_stack(columns), order=draw(st.sampled_from("CF"))), codes, n_groups


def exact(values):
    """Count, mean and sample deviation, in fractions."""
    values = [Fraction(value) for value in values[~np.isnan(values)].tolist()]
    unit = max(map(abs, values), default=0) or 1
    mean = sum(values) / max(len(values), 1)
    variance = sum((value - mean) ** 2 for value in values) / max(len(values) - 1, 1)
    return len(values), float(mean), float(unit) * math.sqrt(variance / unit**2)


@SEEDED
@given(tables(), st.sampled_from([1, 2**20]))
def test_moments_agree_with_exact_arithmetic(table, cache_bytes):
    X, codes, n_groups = table
    with compiled(cache_bytes=cache_bytes):
        found = grouped_moments(X, codes, n_groups)
    for (group, at), deviation in np.ndenumerate(found.deviation()):
        count, mean, expected = exact(X[codes == group, at])
        assert found.count[group, at] == count
        assert abs(found.mean[group, at] - mean) <= 4e-16 * abs(mean) + 1e-14 * expected
        assert abs(deviation - expected) <= 1e-15 * abs(mean) + 1e-13 * expected
        assert (deviation == 0) == (expected == 0)


@SEEDED
@given(tables(), st.sampled_from([1, 2**20]), st.sampled_from(["f4", "f8"]))
def test_a_row_gets_the_same_bits_as_from_numpy(table, cache_bytes, dtype):
    X, codes, n_groups = table
    X = X.clip(-1e20, 1e20).astype(dtype)
    moments = grouped_moments(X, codes, n_groups)
    scales = Scales(moments.mean, moments.deviation())
    with compiled(cache_bytes=cache_bytes):
        found = scales.apply(features.LooseColumns.of(X), codes)
    assert_array_equal(found, scales.apply(X, codes), strict=True)


def outcome(model, frame, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ContextWarning)
        output = model.fit_transform(frame, y)
    assert_frame_equal(model.transform(frame), output, check_exact=True)
    return output, [str(warning.message) for warning in caught]


MODELS = [
    *(ContextualNormalizer("c", method=method) for method in ("zscore", "center", "minmax")),
    *(ContextualNormalizer("c", shrinkage=amount) for amount in (3, "auto")),
    *(ContextualWeighter("c", by_context=choice) for choice in (False, True)),
]


@SEEDED
@given(tables(), st.sampled_from(MODELS))
def test_estimators_agree_with_the_numpy_path(table, model):
    X, codes, _ = table
    frame = pd.DataFrame(X).add_prefix("x").assign(c=codes.astype(str))
    y = np.arange(len(X)) % 2
    expected, said = outcome(model, frame, y)
    with compiled():
        found, also_said = outcome(model, frame, y)
    assert also_said == said
    for name, column in expected.items():
        is_in_own_unit = getattr(model, "method", "center") == "center"
        size = np.nan_to_num(frame[name].abs().max()) if is_in_own_unit else 1
        assert_allclose(found[name], column, rtol=1e-5, atol=1e-5 * size)


def test_a_far_first_value_costs_no_digits():
    X = np.random.default_rng(0).normal(size=(2**14, 1))
    X[0] = 1e9 + 0.1
    with patch.multiple(features, LEAST_CELLS=1):
        found = grouped_moments(X, np.zeros(len(X), int), 1)
    assert found.deviation()[0, 0] == pytest.approx(exact(X[:, 0])[2], rel=1e-12)


HALF = 0.5**0.5
CASES = {
    "one-row context": ("aaab", [1000, 2000, 3000, 5000], [-1, 0, 1, 2.25]),
    "no spread": ("aaabbb", [1, 1, 1, 2, 4, 6], [0, 0, 0, -1, 0, 1]),
    "constant up to rounding": ("aaa", [0.1, 0.1, 0.3 - 0.2], [0, 0, 0]),
    "tiny": ("aaa", [1e-15, 2e-15, 3e-15], [-1, 0, 1]),
    "offset": ("aaa", [1e9 + 1, 1e9 + 2, 1e9 + 3], [-1, 0, 1]),
    "missing": ("aaaa", [np.nan, 1, 2, 3], [np.nan, -1, 0, 1]),
    "interleaved": ("baba", [10, 1, 30, 3], [-HALF, -HALF, HALF, HALF]),
}


@pytest.mark.filterwarnings("ignore:.*only one value of a feature in 'b'")
@pytest.mark.parametrize("case", CASES)
def test_hand_worked_cases(case):
    contexts, values, expected = CASES[case]
    frame = pd.DataFrame({"c": list(contexts), "x": values}, index=range(len(values), 0, -1))
    with compiled():
        found = ContextualNormalizer("c").fit_transform(frame)
    assert_frame_equal(found, pd.DataFrame({"x": expected}, index=frame.index, dtype=float))


def test_new_rows_and_new_contexts():
    train = pd.DataFrame({"c": list("aaabbb"), "x": [1, 1, 1, 2, 4, 6]})
    test = pd.DataFrame({"c": list("abzz"), "x": [3, 1e6, 0, 5]})
    with compiled():
        model = ContextualNormalizer("c").fit(train)
        with pytest.raises(ValueError, match="'z', which training did not have"):
            model.transform(test)
        estimated = model.set_params(unseen="estimate").transform(test)
        pooled = model.set_params(unseen="global").transform(test)
    assert_allclose(estimated["x"], [1, 499998, -HALF, HALF])
    assert_allclose(pooled["x"][2:], np.array([-2.5, 2.5]) / train["x"].std())


def sample(n_rows=203, n_contexts=5):
    random = np.random.default_rng(0)
    return random.normal(size=(n_rows, 7)), random.integers(n_contexts, size=n_rows)


LAYOUTS = {
    "C": lambda X: pd.DataFrame(X, copy=False),
    "F": lambda X: pd.DataFrame(np.asfortranarray(X), copy=False),
    "apart": lambda X: pd.DataFrame(dict(enumerate(map(np.array, X.T))), copy=False),
    "backward": lambda X: pd.DataFrame(X[::-1].copy()[::-1], copy=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("place", "kind"), [(0, int), (3, str), (7, "category")])
def test_a_large_table_is_not_copied(layout, place, kind):
    X, codes = sample(n_rows=160_000)
    frame = LAYOUTS[layout](X).add_prefix("x")
    frame.insert(place, "c", pd.Series(codes).astype(kind))
    model = ContextualNormalizer("c", keep_context=True)
    model.fit_transform(frame)
    tracemalloc.start()
    found = model.fit_transform(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * X.nbytes
    assert not np.shares_memory(found["x0"], frame["x0"])
    groups = pd.DataFrame(X).groupby(codes)
    expected = (X - groups.transform("mean")) / groups.transform("std")
    assert np.abs(found.drop(columns="c").to_numpy() - expected.to_numpy()).max() < 1e-12


@pytest.mark.parametrize("dtypes", [["f4"], ["f4", "f8", "i2", "bool", "Int64", ">f8"]])
def test_types_of_features(dtypes):
    X, codes = sample()
    columns = {kind: pd.Series((9 * X[:, 0]).round()).astype(kind) for kind in dtypes}
    frame = pd.DataFrame(columns | {"c": codes})
    with compiled():
        found = ContextualNormalizer("c").fit_transform(frame)
    assert set(found.dtypes) == {np.dtype("f4" if dtypes == ["f4"] else "f8")}
    assert_allclose(found, ContextualNormalizer("c").fit_transform(frame.astype(float)), atol=1e-6)


@pytest.mark.parametrize("row", [0, 100, 202])
@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("kind", [ContextualNormalizer, ContextualWeighter])
def test_an_infinity_is_named(kind, value, row):
    X, codes = sample()
    frame, y = pd.DataFrame(X).add_prefix("x").assign(c=codes), np.arange(len(X)) % 2
    bad = frame.copy()
    bad.loc[row, "x5"] = value
    with compiled():
        for action in (
            lambda: kind("c").fit(bad, y),
            lambda: kind("c").fit(frame, y).transform(bad),
        ):
            with pytest.raises(ValueError, match=f"'x5' holds an infinity .* row {row};"):
                action()


CONTEXTS = {
    "negative": lambda c: (60 * c - 120).astype("i1"),
    "far apart": lambda c: c * 2**60,
    "unsigned": lambda c: c.astype("u8") + np.uint64(2**63),
    "small unsigned": lambda c: c.astype("u8") + np.uint64(7),
    "text": lambda c: np.array(list("ezab "))[c],
    "category": lambda c: pd.Categorical.from_codes(c + 1, list("uezabcw")),
    "bool": lambda c: c > 1,
}


@pytest.mark.parametrize("kind", CONTEXTS)
@pytest.mark.parametrize("positions", [[0], [1, 0]])
def test_contexts_get_the_same_codes(kind, positions):
    codes = sample()[1]
    frame = pd.DataFrame({"c": CONTEXTS[kind](codes), "d": codes[::-1]})
    plain, fast = ContextEncoder(frame, positions), ContextEncoder(frame, positions)
    with compiled():
        found = fast.learn(frame)
    assert_array_equal(found, plain.learn(frame), strict=True)
    pd.testing.assert_index_equal(fast.known, plain.known)


@pytest.mark.parametrize("kind", ["str", "category"])
def test_a_missing_context_is_named(kind):
    frame = pd.DataFrame({"c": pd.Series(["a", "a", None], dtype="string").astype(kind), "x": 1})
    with compiled(), pytest.raises(ValueError, match=r"missing \(NaN\) in row 2"):
        ContextualNormalizer("c").fit(frame)


@pytest.mark.parametrize("code", [-1, 5, 2**32])
def test_a_code_outside_the_table_is_refused(code):
    X, codes = sample()
    codes[9] = code
    with compiled(), pytest.raises(IndexError):
        grouped_moments(X, codes, 5)
    with compiled(), pytest.raises(IndexError):
        Scales.neutral(5, 7).apply(X, codes)


def test_neither_threads_nor_layout_nor_pickling_change_a_bit():
    X, codes = sample()
    outputs = set()
    for n_threads, layout in enumerate(LAYOUTS.values(), start=1):
        frame = layout(X).add_prefix("x").assign(c=codes)
        with compiled(), patch.object(unchecked_access, "count_threads", return_value=n_threads):
            model = pickle.loads(pickle.dumps(ContextualNormalizer("c").fit(frame)))
            outputs.add(model.transform(frame).to_numpy().tobytes())
    assert len(outputs) == 1


@pytest.mark.filterwarnings("ignore:.*only one value")
def test_scales_written_over_the_moments_can_still_take_more_rows():
    X, codes = sample(n_contexts=60)
    X[::4, 1], X[:, 2] = np.nan, X[:, 2] > 0
    frame = pd.DataFrame(X).add_prefix("x").assign(c=codes)
    with compiled():
        model = ContextualNormalizer("c").fit(frame[:120]).partial_fit(frame[120:160])
        model.partial_fit(frame[160:])
    whole = ContextualNormalizer("c").fit(frame)
    assert_allclose(model.location_, whole.location_, atol=1e-14)
    assert_allclose(model.scale_, whole.scale_)


def test_a_small_job_does_not_load_the_compiler():
    program = """
import sys, ctxnorm, ctxnorm.datasets
vowel = ctxnorm.datasets.load_vowel()
X = vowel.drop(columns=["split", "vowel", "sex"])
for kind in ctxnorm.ContextualNormalizer, ctxnorm.ContextualWeighter:
    kind("speaker").fit_transform(X, vowel["vowel"])
sys.exit("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
