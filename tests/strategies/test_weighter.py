import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ctxnorm import ContextualWeighter, ContextWarning
from ctxnorm.datasets import load_vowel

TRAIN = pd.DataFrame({"site": list("aaaabbbb"), "x": [0, 2, 10, 12, 0, 4, 20, 24]})
CLASSES = [0, 0, 1, 1, 0, 0, 1, 1]
# Contexts deviate by sqrt(104/3) and twice that; their cells by sqrt(2) and twice that.
WEIGHT = np.sqrt(52 / 3)


def weights(X, y=CLASSES, **options):
    return ContextualWeighter("site", **options).fit(X, y).weights_


def test_vowel_reference_weights():
    train = load_vowel().query("split == 'train'")
    model = ContextualWeighter("speaker").fit(train.filter(regex=r"speaker|f\d"), train["vowel"])
    expected = [5.9147, 5.9490, 3.7046, 3.9022, 4.2913, 3.6512, 3.0485, 3.2997, 3.4964, 3.3044]
    assert_allclose(model.weights_, expected, atol=5e-5)


@pytest.mark.parametrize("unit", [1, -7, 1e-200, 1e200])
def test_a_weight_worked_by_hand_in_any_unit(unit):
    assert_allclose(weights(TRAIN.assign(x=TRAIN["x"] * unit)), [WEIGHT])


def test_new_contexts_and_gaps_need_nothing():
    model = ContextualWeighter("site").fit(TRAIN, CLASSES)
    found = model.transform(pd.DataFrame({"site": ["c", "a"], "x": [2, None]}))
    assert_allclose(found, [[2 * WEIGHT], [np.nan]])


def test_intervals_act_as_contexts():
    assert_allclose(weights(TRAIN.assign(site=np.arange(8) / 3), bins=2), [WEIGHT])


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.integers(0, 10_000), st.integers(2, 4))
def test_agrees_with_pandas_on_uneven_cells_with_gaps(seed, n_classes):
    random = np.random.default_rng(seed)
    site, sex, y = random.integers([3, 2, n_classes], size=(90, 3)).T
    features = pd.DataFrame(random.normal(size=(90, 2)) + y[:, None], columns=["p", "q"])
    features = features.mask(random.random((90, 2)) < 0.1)
    inter = features.groupby([site, sex]).std().mean()
    intra = features.groupby([site, sex, y]).std().mean()
    model = ContextualWeighter(["site", "sex"]).fit(features.assign(site=site, sex=sex), y)
    assert_allclose(model.weights_, inter / intra)


def test_a_perfect_separator_leads_and_a_constant_gets_nothing():
    X = TRAIN.assign(separator=np.add(CLASSES, 0.1), flat=0.1, by_site=[1] * 4 + [2] * 4)
    assert_allclose(weights(X), [WEIGHT, 10 * WEIGHT, 0, 0])


def test_one_row_a_cell_pools_the_classes_over_contexts():
    X = pd.DataFrame({"site": list("aabbcc"), "x": [0, 10, 1, 11, 2, 12]})
    with pytest.warns(ContextWarning, match="one row of a class"):
        assert_allclose(weights(X, [0, 1] * 3), [np.sqrt(50)])


def test_a_continuous_context_pools_the_classes():
    with pytest.warns(ContextWarning, match="is continuous"):
        found = weights(TRAIN.assign(site=np.arange(8) / 3))
    assert_allclose(found, [TRAIN["x"].std() / TRAIN["x"].groupby(CLASSES).std().mean()])


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "string", "category", "float64"])
def test_the_type_of_the_classes_does_not_matter(dtype):
    assert_allclose(weights(TRAIN, pd.Series(CLASSES).astype(dtype)), [WEIGHT])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y"),
        ([0, None, *CLASSES[2:]], r"missing \(NaN\) in row 1"),
        (CLASSES[1:], "inconsistent numbers"),
        (np.arange(8) / 3, "continuous"),
    ],
)
def test_bad_classes_are_explained(y, message):
    with pytest.raises(ValueError, match=message):
        weights(TRAIN, y)


def test_weights_by_context_worked_by_hand():
    X = TRAIN.assign(x=[0, 2, 10, 12, 0, 10, 2, 12])
    # Both sites deviate by sqrt(104/3); the cells of a by sqrt(2), those of b by sqrt(50).
    own = np.sqrt(104 / 3) / np.sqrt([2, 50])
    fixed = np.sqrt(104 / 3) / np.sqrt([2, 50]).mean()
    # A harmonic mean, of two degrees of freedom against ten rows.
    expected = 12 / (2 / own + 10 / fixed)
    model = ContextualWeighter("site", by_context=True).fit(X, CLASSES)
    assert_allclose(model.context_weights_[:, 0], expected)
    found = model.transform(pd.DataFrame({"site": list("bca"), "x": 1}))["x"]
    assert_allclose(found, [expected[1], fixed, expected[0]])


def test_large_contexts_get_their_own_weights():
    random = np.random.default_rng(0)
    site, y = random.integers(2, size=(2, 8000))
    # Each feature tells the class at one site only.
    values = random.normal(size=(8000, 2)) + 4 * y[:, None] * np.eye(2)[site]
    features = pd.DataFrame(values, columns=["p", "q"])
    own = features.groupby(site).std() / features.groupby([site, y]).std().groupby(level=0).mean()
    model = ContextualWeighter("site", by_context=True).fit(features.assign(site=site), y)
    assert_allclose(model.context_weights_, own, rtol=0.005)
    assert_allclose(model.context_weights_, [[5**0.5, 1], [1, 5**0.5]], rtol=0.05)


def test_weights_by_context_on_a_separator_a_constant_and_a_context_of_one_class():
    X = pd.concat([TRAIN, pd.DataFrame({"site": "c", "x": [1, 5]})])
    y = [*CLASSES, 0, 0]
    model = ContextualWeighter("site", by_context=True).fit(X.assign(separator=y, flat=0.1), y)
    x, separator, flat = model.context_weights_.T
    assert np.isfinite(separator).all()
    assert (separator > x).all()
    assert not flat.any()
    assert_allclose(model.context_weights_[2], model.weights_)


def test_a_continuous_context_gets_the_fixed_weights():
    X = TRAIN.assign(site=np.arange(8) / 3)
    with pytest.warns(ContextWarning, match="is continuous"):
        model = ContextualWeighter("site", by_context=True).fit(X, CLASSES)
    assert_allclose(model.transform(X)["x"], X["x"] * model.weights_[0])


def test_a_measurement_is_weighted_by_its_intervals():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"site": list("ab") * 50, "x": random.normal(size=100)})
    y = np.exp(frame.x + random.normal(size=100))
    expected = ContextualWeighter("site").fit_transform(frame, pd.qcut(y, 4, labels=False))
    binned = ContextualWeighter("site", outcome_bins=4)
    np.testing.assert_allclose(binned.fit_transform(frame, y), expected)
    np.testing.assert_allclose(binned.fit(frame, y).transform(frame), expected)
    with pytest.raises(ValueError, match="outcome_bins must be"):
        binned.set_params(outcome_bins=1).fit(frame, y)
