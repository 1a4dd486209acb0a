"""Statistics that rest on no values, on very few, or on rounding alone."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ctxnorm import ContextualNormalizer, ContextualWeighter, ablate
from ctxnorm.strategies.normalizing import forms

METHODS = ["zscore", "center", "minmax", "robust", "quantile"]


def said(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    return [str(each.message) for each in caught]


def batches(n_qc=10):
    """Two batches far apart, each with `n_qc` reference rows and twenty samples."""
    random, size = np.random.default_rng(0), n_qc + 20
    frame = pd.DataFrame(random.normal(size=(2 * size, 2)), columns=["u", "v"])
    frame["u"] += np.repeat([0, 100], size)
    kinds = ["qc"] * n_qc + ["well", "ill"] * 10
    return frame.assign(batch=np.repeat(["p1", "p2"], size)), pd.Series(kinds * 2)


def lacking():
    X, y = batches()
    X.loc[(X["batch"] == "p2") & (y == "qc"), "u"] = np.nan
    return X, y


def normalizer(**options):
    return ContextualNormalizer("batch", **options)


ROUTES = {
    "label": lambda X, y: normalizer(baseline="qc").fit(X, y),
    "rows": lambda X, y: normalizer(baseline=X[y == "qc"]).fit(X),
    "robust": lambda X, y: normalizer(method="robust").fit(X[y == "qc"]),
    "split": lambda X, y: normalizer().fit(X[y == "qc"]),
    "chunks": lambda X, y: normalizer().partial_fit(X[y == "qc"][:3]).partial_fit(X[y == "qc"][3:]),
    "adapt": lambda X, y: normalizer().fit(first(X, y)).adapt(X[y == "qc"]),
    "adapt in chunks": lambda X, y: normalizer().fit(first(X, y)).adapt_in_chunks([X[y == "qc"]]),
}


def first(X, y):
    return X[(y == "qc") & (X["batch"] == "p1")]


@pytest.mark.parametrize("route", ROUTES)
def test_a_feature_that_the_references_lack_is_named_once(route):
    X, y = lacking()
    (message,) = said(lambda: ROUTES[route](X, y).set_params(unseen="global").transform(X))
    assert "value of 'u' in 'p2'" in message
    # A feature that a batch never has stays missing, which needs no word.
    assert not said(lambda: ROUTES[route](X, y).transform(X[y == "qc"]))


@pytest.mark.parametrize("way", ["label", "rows", "split"])
def test_ablate_says_so_though_it_fills_the_gaps(way):
    X, y = lacking()
    keywords = {"baseline": "qc" if way == "label" else X[y == "qc"], "folds": 2}
    frame = X.assign(y=y)
    if way == "split":
        frame = X.assign(y=X.index % 2, part=np.where(y == "qc", "train", "test"))
        keywords = {"split": "part"}
    keywords |= {"strategy": "normalize", "classifier": "nn"}
    messages = said(lambda: ablate(frame, target="y", context="batch", **keywords))
    assert sum("value of 'u' in 'p2'" in message for message in messages) == 1


@pytest.mark.parametrize("route", ROUTES)
def test_wild_scores_from_few_references_are_named_once(route):
    X, y = batches(n_qc=5)
    assert not said(lambda: ROUTES[route](X, y).transform(X[y == "qc"]))
    X.loc[y == "qc", "v"] /= 100
    (message,) = said(lambda: ROUTES[route](X, y).transform(X))
    assert "in 'p1', 'p2' (under 8" in message
    assert "--shrinkage auto" in message


def test_enough_references_or_shrinkage_are_quiet():
    for n_qc, shrinkage in ((8, 0), (5, "auto")):
        X, y = batches(n_qc)
        X.loc[y == "qc", "v"] /= 100
        normalizer(baseline="qc", shrinkage=shrinkage).fit_transform(X, y)


@pytest.mark.parametrize(
    "use",
    [
        lambda model, X, new: model.fit(X).transform(new),
        lambda model, X, new: model.fit(X).adapt(new).transform(new),
        lambda model, X, new: model.fit(X).adapt_in_chunks([new[:1], new[1:]]).transform(new),
        lambda model, X, new: model.fit_transform(pd.concat([X, new])),
        lambda model, X, new: model.partial_fit(new).partial_fit(X).transform(new),
    ],
)
def test_a_site_of_two_rows_is_named_once(use):
    X = batches()[0]
    new = X[:2].assign(batch="p3")
    (message,) = said(lambda: use(normalizer(unseen="estimate"), X, new))
    assert "too few rows for statistics of its own in 'p3'" in message
    use(normalizer(unseen="estimate", shrinkage="auto"), X, new)


@pytest.mark.filterwarnings("ignore:.*too few rows")
@pytest.mark.parametrize("method", ["zscore", "robust", "minmax"])
def test_two_later_rows_that_nearly_agree_give_no_wild_scores(method):
    X = batches()[0]
    model = normalizer(method=method).fit(X).adapt(X[:2].assign(batch="p3", v=[0, 1e-4]))
    assert model.transform(X[:30].assign(batch="p3"))["v"].abs().max() < 4


def plates(residue, other=(1, 2, 3), dtype=float):
    values = np.array([0, residue, -residue, *other], dtype=dtype)
    return pd.DataFrame({"batch": list("aaabbb"), "u": values})


WELLS = pd.DataFrame({"batch": ["a", "b"], "u": [2.0, 2.0]})


@pytest.mark.parametrize("shrinkage", [0, "auto"])
@pytest.mark.parametrize("method", METHODS)
def test_a_spread_of_rounding_is_none(method, shrinkage):
    def scores(residue):
        model = normalizer(method=method, shrinkage=shrinkage)
        X, flat = plates(residue), plates(residue, other=[residue, 0, 0])
        return [
            model.fit(X).transform(WELLS),
            model.fit(X[3:]).adapt(X).transform(WELLS),
            model.set_params(baseline=X).fit_transform(WELLS),
            model.set_params(baseline=flat).fit_transform(WELLS.assign(u=[2.0, 3])),
        ]

    assert_allclose(scores(1e-17), scores(0), atol=1e-12)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("residue", "dtype"), [(1e-17, float), (1e-8, np.float32)])
def test_a_well_beside_flat_controls_gets_the_pooled_scale(residue, dtype, in_place, monkeypatch):
    monkeypatch.setattr(forms, "is_large", lambda shape: in_place)
    X = plates(residue, dtype=dtype)
    assert_allclose(
        normalizer().partial_fit(X[:2]).partial_fit(X[2:]).transform(WELLS)["u"], [2, 0]
    )


@pytest.mark.parametrize("X", [plates(1e-17, [1e-17, 2e-17, 3e-17]), plates(1, [1, 2, 1e36])])
def test_a_tiny_unit_or_a_huge_cell_makes_no_spread_rounding(X):
    assert_allclose(normalizer().fit_transform(X)["u"][:3], [0, 1, -1])


def test_rounding_earns_no_more_weight_than_exact_zeros():
    found, expected = (
        ContextualWeighter().fit(plates(residue, [1, 1, 1])[["u"]], list("aaabbb")).weights_
        for residue in (1e-17, 0)
    )
    assert_allclose(found, expected)
