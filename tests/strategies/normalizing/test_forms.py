"""Every value of `method`, against peers and on the inputs that break grouped scalers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.preprocessing import MinMaxScaler

from ctxnorm import ContextualNormalizer, ContextWarning

MAD = stats.norm.ppf(0.75)
PEERS = {
    "zscore": lambda x: stats.zscore(x, ddof=1),
    "center": lambda x: x - x.mean(),
    "minmax": lambda x: MinMaxScaler().fit_transform(x[:, None])[:, 0],
    "robust": lambda x: (x - np.median(x)) / stats.median_abs_deviation(x, scale="normal"),
    "quantile": lambda x: (stats.rankdata(x) - 1) / (len(x) - 1),
}
ONE_TWO_THREE = {
    "zscore": [-1, 0, 1],
    "center": [-1, 0, 1],
    "minmax": [0, 0.5, 1],
    "robust": [-MAD, 0, MAD],
    "quantile": [0, 0.5, 1],
}
every_method = pytest.mark.parametrize("method", PEERS)


def table(sites, values):
    return pd.DataFrame({"site": list(sites), "x": values})


TRAIN = table("aaabbb", [1.0, 2, 3, 10, 20, 30])


def fitted(method, train=TRAIN, **options):
    return ContextualNormalizer("site", method=method, **options).fit(train)


def normalized(method, X, **options):
    return fitted(method, X, **options).transform(X)["x"]


def uneven_sites(seed):
    """Skewed values with ties and gaps, in interleaved contexts."""
    random = np.random.default_rng(seed)
    site = random.choice(4, 160, p=[0.1, 0.2, 0.3, 0.4])
    values = (random.lognormal(size=160) * (1 + site) + 5 * site).round(1)
    return table(site, np.where(random.random(160) < 0.1, np.nan, values))


def by_peer(method, X):
    groups = X.dropna().groupby("site")["x"]
    return groups.transform(lambda x: PEERS[method](x.to_numpy())).reindex(X.index)


@every_method
@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_a_peer_and_inverts(method, seed):
    X = uneven_sites(seed)
    model = fitted(method, X, keep_context=True)
    assert_allclose(model.transform(X)["x"], by_peer(method, X), atol=1e-12)
    assert_frame_equal(model.inverse_transform(model.transform(X)), X)


@every_method
def test_new_contexts_get_their_own_statistics_or_those_of_all_rows(method):
    X, new = uneven_sites(0), uneven_sites(1).eval("site = site + 10")
    own = by_peer(method, new)
    assert_allclose(fitted(method, X, unseen="estimate").transform(new)["x"], own, atol=1e-12)
    assert_allclose(fitted(method, X).adapt(new).transform(new[:1])["x"], own[:1], atol=1e-12)
    as_one = X.assign(site=10)
    found = fitted(method, X, unseen="global").transform(as_one)["x"]
    assert_allclose(found, by_peer(method, as_one), atol=1e-12)
    with pytest.raises(ValueError, match=r"'site' holds 10.*'estimate'.*'global'"):
        fitted(method, X).transform(new)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("center", [0.5, 20]),
        ("minmax", [0.75, 1.5]),
        ("robust", [0.5 * MAD, 2 * MAD]),
        ("quantile", [0.75, 1]),
    ],
)
def test_test_rows_do_not_leak(method, expected):
    assert_allclose(fitted(method).transform(table("ab", [2.5, 40]))["x"], expected)
    assert_allclose(fitted(method).transform(table("ab", [2.5, 1e6]))["x"][0], expected[0])


@pytest.mark.parametrize(
    ("method", "expected"),
    # The mean of all rows is 2750 and their median 2500; a's deviation and MAD are 1000.
    [("center", 2250), ("minmax", 0.5 + 2250 / 2000), ("robust", 2.5 * MAD), ("quantile", 1)],
)
def test_a_context_of_one_row(method, expected):
    with pytest.warns(ContextWarning, match="in 'b'") as caught:
        found = normalized(method, table("aaab", [1000, 2000, 3000, 5000]))
    assert len(caught) == 1
    unit = 1000 if method == "center" else 1
    assert_allclose(found, [*np.multiply(ONE_TWO_THREE[method], unit), expected])


@pytest.mark.parametrize("unit", [1, 1e-15, 1e-200, 1e200])
@pytest.mark.parametrize(
    ("method", "expected"),
    [("center", 1), ("minmax", 0.75), ("robust", MAD / 2), ("quantile", 0.75)],
)
def test_a_context_without_spread_borrows_the_scale_in_any_unit(method, expected, unit):
    model = fitted(method, table("aaabbb", unit * np.array([1, 1, 1, 2, 4, 6])))
    found = model.transform(table("a", [2 * unit]))["x"]
    assert_allclose(found, expected * (unit if method == "center" else 1))


@every_method
@pytest.mark.parametrize("shrinkage", [0, 3, "auto"])
@pytest.mark.parametrize("values", [[0.1] * 6, [0.3, 0.1 + 0.2, 0.3] * 2])
def test_constant_up_to_rounding(method, shrinkage, values):
    assert normalized(method, table("aaabbb", values), shrinkage=shrinkage).tolist() == [0] * 6


@every_method
@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-15), (1e9, 1)])
def test_tiny_or_offset_values(method, offset, unit):
    found = normalized(method, table("aaa", offset + unit * np.arange(1, 4)))
    assert_allclose(found / (unit if method == "center" else 1), ONE_TWO_THREE[method], atol=1e-12)


@every_method
def test_a_gap_stays_alone_and_an_infinity_is_named(method):
    assert_allclose(
        normalized(method, table("aaaa", [1, 2, 3, None])), [*ONE_TWO_THREE[method], np.nan]
    )
    with pytest.raises(ValueError, match=r"'x' holds an infinity.*row 1"):
        fitted(method, table("aaa", [1, np.inf, 3]))


@every_method
def test_the_type_of_the_context_does_not_matter_but_must_not_change(method):
    X = table([0, 0, 0, 1, 1, 1], [1, 2, 3, 11, 12, 13])
    for dtype in (int, str, "category", bool):
        assert_allclose(normalized(method, X.astype({"site": dtype})), ONE_TWO_THREE[method] * 2)
    with pytest.raises(ValueError, match="changed its type"):
        fitted(method, X, unseen="global").transform(X.astype({"site": str}))


@every_method
def test_a_continuous_context_suggests_bins(method):
    with pytest.raises(ValueError, match=r"looks continuous.*bins"):
        fitted(method, table(np.arange(9) / 7, range(9)))


@every_method
@pytest.mark.parametrize("shrinkage", [0, 3, "auto"])
def test_row_order_never_matters(method, shrinkage):
    X = uneven_sites(0)
    shuffled = X.sample(frac=1, random_state=0)
    found = normalized(method, shuffled, shrinkage=shrinkage)
    assert found.index.equals(shuffled.index)
    assert_allclose(found.sort_index(), normalized(method, X, shrinkage=shrinkage), atol=1e-9)


def test_robust_ignores_an_outlier_and_takes_the_deviation_where_the_mad_is_zero():
    assert_allclose(normalized("robust", table("aaaaa", [1, 2, 3, 4, 1e9]))[:2], [-2 * MAD, -MAD])
    assert_allclose(normalized("robust", table("aaaa", [0, 0, 0, 1])), [0, 0, 0, 2])


def test_an_unknown_method_lists_the_known():
    with pytest.raises(ValueError, match=r"'zscore'.*'quantile'.*got 'rank'"):
        fitted("rank")
