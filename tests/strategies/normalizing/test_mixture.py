import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from ctxnorm import ContextualNormalizer
from ctxnorm.strategies.normalizing.mixed_model import Effects

MEANS = np.array([[0.0, 0.0], [6.0, 0.0], [0.0, 9.0], [11.0, 8.0]])


def sites(classes_by_site, seed=0, rows=10, first=0):
    """x = class mean + site offset + noise. Returns the table, the classes and the offsets."""
    random = np.random.default_rng(seed)
    site = np.concatenate([[at] * len(held) * rows for at, held in enumerate(classes_by_site)])
    y = np.concatenate([np.repeat(held, rows) for held in classes_by_site])
    offsets = random.normal(0, 4, (len(classes_by_site), 2))[site]
    values = MEANS[y] + offsets + random.normal(0, 0.5, (len(y), 2))
    return pd.DataFrame(values, columns=["a", "b"]).assign(site=site + first), y, offsets


def mixture(**arguments):
    return ContextualNormalizer("site", method="mixture", unseen="estimate", **arguments)


def misses(normalizer, train, y, test, test_y):
    """The share of test rows that lie nearer another class's training mean than their own."""
    centers = normalizer.fit_transform(train, y).groupby(y).mean().to_numpy()
    distances = np.linalg.norm(normalizer.transform(test).to_numpy()[:, None] - centers, axis=2)
    return np.mean(distances.argmin(axis=1) != test_y)


def test_a_new_context_with_half_the_classes_does_not_fool_it():
    train, y, _ = sites([[0, 1, 2, 3]] * 12)
    test, test_y, _ = sites([[0, 1], [1, 3], [2, 3], [0, 2], [0, 3], [1, 2]] * 2, 1, first=100)
    assert misses(mixture(), train, y, test, test_y) == 0
    assert misses(ContextualNormalizer("site", unseen="estimate"), train, y, test, test_y) > 0.2


def test_training_contexts_with_different_classes_get_their_true_offsets():
    train, y, offsets = sites([[0, 1], [1, 2], [2, 3], [3, 0]] * 4)
    output = mixture().fit_transform(train, y)
    for column, name in enumerate("ab"):
        assert np.corrcoef(output[name], train[name] - offsets[:, column])[0, 1] > 0.998


def test_class_means_and_offsets_match_a_mixed_model():
    train, y, _ = sites([[0, 1], [1, 2, 3], [2], [3, 0], [0, 1, 2]] * 8, rows=2)
    peer = smf.mixedlm("a ~ 0 + C(y)", train.assign(y=y), groups="site").fit()
    ours = Effects(train[["a"]].to_numpy(), train["site"].to_numpy(), y)
    assert_allclose((ours.means @ ours.from_axes)[:, 0], peer.fe_params, atol=0.01)
    offsets = [effect.iloc[0] for effect in peer.random_effects.values()]
    assert_allclose(ours.offsets[:, 0], offsets, atol=0.03)


def test_contexts_of_one_class_keep_their_class_apart():
    train, y, _ = sites([[0], [3]] * 10)
    by_class = mixture().fit_transform(train, y).groupby(y).mean()
    assert (by_class.loc[3] - by_class.loc[0] > 10).all()


def test_a_context_that_multiplies_is_removed_through_logarithms():
    train, y, _ = sites([[0, 1, 2, 3]] * 12)
    test, *_ = sites([[0, 1], [1, 3], [2, 3]], 1, first=100)
    grown = [
        frame.assign(a=np.exp(frame["a"] / 4), b=np.exp(frame["b"] / 4)) for frame in (train, test)
    ]
    expected = mixture().fit(train, y).transform(test)
    assert_allclose(mixture().fit(grown[0], y).transform(grown[1]), expected, atol=1e-3)


def test_a_logarithm_takes_values_below_zero_and_inverts():
    train, y, _ = sites([[0, 1, 2, 3]] * 5)
    train["a"] = np.exp(train["a"] / 4)
    normalizer = mixture(keep_context=True).fit(train, y)
    odd = pd.DataFrame({"a": [-5.0, 0.0, 1e-9, 3.0, np.nan], "b": 1.0, "site": 0})
    output = normalizer.transform(odd)
    assert output["a"][:4].is_monotonic_increasing
    assert_allclose(normalizer.inverse_transform(output), odd, atol=1e-12)


def test_units_row_order_and_other_contexts_change_nothing():
    train, y, _ = sites([[0, 1, 2, 3], [0, 1, 2]] * 4)
    test, *_ = sites([[0, 1], [3], [1, 2]], 1, first=100)
    expected = mixture().fit(train, y).transform(test)
    order = np.random.default_rng(0).permutation(len(y))
    rescaled = [frame.assign(a=1e6 * frame["a"]) for frame in (train.iloc[order], test[::-1])]
    normalizer = mixture().fit(rescaled[0], y[order])
    assert_allclose(normalizer.transform(rescaled[1])[::-1], expected, atol=1e-6)
    alone = mixture().fit(train, y).transform(test.query("site == 101"))
    assert_allclose(alone, expected[20:30], atol=1e-9)


def test_adapt_lets_single_rows_follow():
    train, y, _ = sites([[0, 1, 2, 3]] * 6)
    test, *_ = sites([[0, 3]], 1, first=100)
    expected = mixture().fit(train, y).transform(test)
    assert_allclose(mixture().fit(train, y).adapt(test).transform(test[:1]), expected[:1])


@pytest.mark.parametrize("classes_by_site", [[[0]], [[0, 1]], [[0], [1]], [[0, 1], [2]]])
@pytest.mark.parametrize("rows", [1, 4])
def test_tiny_tables_gaps_and_idle_features_give_finite_output(classes_by_site, rows):
    train, y, _ = sites(classes_by_site, rows=rows)
    train = train.assign(flat=7.0, by_site=train["site"] + 1.0, copy=train["a"], empty=np.nan)
    output = mixture().fit(train, y).transform(pd.concat([train, train.assign(site=99)]))
    assert np.isfinite(output.drop(columns="empty")).all(axis=None)
    assert output["empty"].isna().all()
    assert (output["flat"] == 0).all()


def test_it_needs_classes_and_no_shrinkage():
    train, y, _ = sites([[0, 1]] * 3)
    with pytest.raises(ValueError, match="requires y"):
        mixture().fit(train)
    with pytest.raises(ValueError, match="own shrinkage"):
        mixture(shrinkage=5).fit(train, y)
