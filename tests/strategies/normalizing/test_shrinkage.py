import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from ctxnorm import ContextualNormalizer

every_method = pytest.mark.parametrize(
    "method", ["zscore", "center", "minmax", "robust", "quantile"]
)


class Sites:
    """Normal values whose true mean and deviation differ by site."""

    def __init__(self, n_sites, seed=0, apart=1.0):
        self.random = np.random.default_rng(seed)
        self.mean = apart * self.random.normal(size=n_sites)
        self.deviation = self.random.lognormal(0, 0.3, n_sites)

    def draw(self, rows):
        site = np.repeat(np.arange(len(self.mean)), rows)
        values = self.random.normal(self.mean[site], self.deviation[site])
        return pd.DataFrame({"site": site, "x": values})

    def ideal(self, X, method, rows):
        """The output with the true statistics."""
        centred = X["x"] - self.mean[X["site"]]
        score = centred / self.deviation[X["site"]]
        mean_range = np.ptp(self.random.normal(size=(5000, rows)), axis=1).mean()
        others = {
            "center": centred,
            "minmax": 0.5 + score / mean_range,
            "quantile": stats.norm.cdf(score),
        }
        return others.get(method, score)


def fitted(X, shrinkage, **options):
    return ContextualNormalizer("site", shrinkage=shrinkage, **options).fit(X)


def test_a_number_counts_as_rows_from_the_pool():
    X = pd.DataFrame({"site": list("aaabbb"), "x": [1, 2, 3, 10, 20, 30]})
    model = fitted(X, 2)
    # The pool has mean 11 and variance 50.5; each site has 3 rows, so 2 degrees of freedom.
    assert_allclose(model.location_[:, 0], [(3 * 2 + 2 * 11) / 5, (3 * 20 + 2 * 11) / 5])
    assert_allclose(model.scale_[:, 0] ** 2, [(1 + 50.5) / 2, (100 + 50.5) / 2])


@every_method
@pytest.mark.parametrize("seed", range(3))
def test_five_rows_a_context_are_better_shrunk(method, seed):
    sites = Sites(300, seed)
    train, test = sites.draw(5), sites.draw(20)
    ideal = sites.ideal(test, method, rows=5)
    none, fixed, auto = (
        np.mean((fitted(train, shrinkage, method=method).transform(test)["x"] - ideal) ** 2)
        for shrinkage in (0, 1, "auto")
    )
    assert max(fixed, auto) < none


@every_method
@pytest.mark.parametrize("shrinkage", [3, "auto"])
def test_it_vanishes_with_many_rows(method, shrinkage):
    def change(rows):
        X = Sites(6).draw(rows)
        plain, shrunk = (fitted(X, each, method=method).transform(X) for each in (0, shrinkage))
        return (shrunk - plain)["x"].abs().mean()

    assert change(5000) < min(0.003, change(5) / 30)


@pytest.mark.parametrize("apart", [0.3, 1, 10])
def test_auto_finds_the_pull_that_bayes_would_with_the_true_prior(apart):
    sites = Sites(3000, apart=apart)
    sites.deviation[:] = 1
    X = sites.draw(5)
    own = X.groupby("site")["x"].mean()
    slope = np.polyfit(own, fitted(X, "auto").location_[:, 0], 1)[0]
    assert slope == pytest.approx(apart**2 / (apart**2 + 1 / 5), abs=0.04)


def test_auto_spares_an_exceptional_context():
    sites = Sites(200, apart=0)
    sites.mean[0] = 8
    assert fitted(sites.draw(5), "auto").location_[0, 0] == pytest.approx(8, abs=2)


@every_method
@pytest.mark.parametrize("shrinkage", [3, "auto"])
def test_a_new_context_is_shrunk_as_its_twin_in_training(method, shrinkage):
    X = Sites(20).draw(5)
    model = fitted(X, shrinkage, method=method, unseen="estimate")
    assert_allclose(model.transform(X[:5].assign(site=99)), model.transform(X[:5]), atol=1e-9)


@pytest.mark.parametrize("method", ["zscore", "minmax", "robust", "quantile"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_does_not_matter(method, unit):
    X = Sites(20).draw(5)
    scaled = X.assign(x=X["x"] * unit)
    expected = fitted(X, "auto", method=method).transform(X)
    assert_allclose(fitted(scaled, "auto", method=method).transform(scaled), expected, atol=1e-8)


@every_method
def test_a_shrunk_output_inverts(method):
    X = Sites(20).draw(5)
    model = fitted(X, "auto", method=method, keep_context=True)
    assert_frame_equal(model.inverse_transform(model.transform(X)), X, atol=1e-6)


@pytest.mark.parametrize("shrinkage", [-1, np.nan, np.inf, True, None, "much"])
def test_a_bad_amount_is_refused(shrinkage):
    with pytest.raises(ValueError, match="shrinkage must be 'auto' or a number"):
        fitted(Sites(2).draw(3), shrinkage)
