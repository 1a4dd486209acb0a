import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge

from ctxnorm import (
    ContextualAdjuster,
    ContextualSelector,
    ContextWarning,
    Discriminant,
    LinearRegressionClassifier,
    NearestNeighborClassifier,
)
from ctxnorm.strategies.selector import RegressionSelector


def sample(n=120, seed=0):
    """The class rises with x in the north, and falls with it in the south."""
    random = np.random.default_rng(seed)
    site, y = np.resize(["north", "south"], n), random.integers(2, size=n)
    x = np.where(site == "north", y, 1 - y) + random.normal(0, 0.2, n)
    return pd.DataFrame({"site": site, "x": x, "noise": random.normal(size=n)}), y


def test_each_context_gets_the_classifier_of_its_own_rows():
    (X, y), (queries, truth) = sample(), sample(seed=1)
    model = ContextualSelector(LogisticRegression(), context="site").fit(X, y)
    for site in ("north", "south"):
        own, asked = X["site"] == site, queries[queries["site"] == site]
        alone = LogisticRegression().fit(X[own].drop(columns="site"), y[own])
        np.testing.assert_allclose(
            model.predict_proba(queries)[asked.index], alone.predict_proba(asked[["x", "noise"]])
        )
    assert model.score(queries, truth) > 0.95
    assert model.pooled_.score(queries[["x", "noise"]], truth) < 0.7


@pytest.mark.parametrize("wrapper", [ContextualSelector, ContextualAdjuster])
@pytest.mark.parametrize("inner", [NearestNeighborClassifier(), LogisticRegression()])
def test_classes_differ_by_context(wrapper, inner):
    X = pd.DataFrame({"site": list("aaaabbbbccc"), "x": [0, 1, 8, 9, 0, 1, 18, 19, 0, 1, 2]})
    model = wrapper(inner, context="site").fit(X, [0, 0, 1, 1, 0, 0, 2, 2, 0, 0, 0])
    queries = pd.DataFrame({"site": list("abc"), "x": [9, 19, 19]})
    assert model.predict(queries).tolist() == [1, 2, 0]
    probabilities = model.predict_proba(queries)
    assert (probabilities[0, 2], probabilities[1, 1]) == (0, 0)
    assert probabilities[2].tolist() == [1, 0, 0]


def test_a_new_context_gets_the_pooled_classifier_or_an_error():
    X, y = sample()
    model = ContextualSelector(context="site").fit(X, y)
    queries = sample(seed=1)[0].assign(site="east")
    pooled = NearestNeighborClassifier().fit(X[["x", "noise"]], y)
    assert (model.predict(queries) == pooled.predict(queries[["x", "noise"]])).all()
    with pytest.raises(ValueError, match=r"'site' holds 'east'.*unseen="):
        model.set_params(unseen="error").predict(queries)


@pytest.mark.parametrize(
    ("inner", "min_rows"), [(LinearDiscriminantAnalysis(), 5), (NearestNeighborClassifier(5), 1)]
)
def test_a_small_context_gets_the_pooled_classifier(inner, min_rows):
    X, y = sample()
    X.loc[:3, "site"], y[:2] = "east", [0, 1]
    with pytest.warns(ContextWarning, match="too few rows .* 'east'"):
        model = ContextualSelector(inner, context="site", min_rows=min_rows).fit(X, y)
    assert [each is model.pooled_ for each in model.estimators_] == [True, False, False]


def test_it_offers_probabilities_only_if_its_classifier_does():
    assert not hasattr(ContextualSelector(LinearRegressionClassifier()), "predict_proba")


def test_a_continuous_context_needs_bins():
    X, y = sample()
    with pytest.raises(ValueError, match="bins"):
        ContextualSelector(context="noise").fit(X[["x", "noise"]], y)
    model = ContextualSelector(context="noise", bins=3).fit(X[["x", "noise"]], y)
    assert len(model.estimators_) == 3


@pytest.mark.parametrize("form", [pd.DataFrame.copy, np.array])
@pytest.mark.parametrize(
    ("kind", "inner"), [(ContextualSelector, Discriminant()), (RegressionSelector, Ridge())]
)
def test_labelled_rows_in_parts_give_a_new_context_the_model_of_a_fit(kind, inner, form):
    (X, y), (east, labels) = sample(), sample(40, seed=1)
    east = east.assign(site="east")
    whole = kind(inner, context=0).fit(form(pd.concat([X, east])), np.append(y, labels))
    model, east = kind(inner, context=0).fit(form(X), y), form(east)
    model.update(east[:2], labels[:2])
    assert model.estimators_[2] is model.pooled_
    model.update(east[:25], [None, np.nan, *labels[2:25]]).update(east[:24:-1], labels[:24:-1])
    for rows in (east, form(X)):
        found, expected = (
            getattr(each, "predict_proba", each.predict)(rows) for each in (model, whole)
        )
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_adapt_takes_up_a_new_context_with_the_pooled_classifier():
    X, y = sample()
    model, east = ContextualSelector(context="site").fit(X, y), X.assign(site="east", x=-X["x"])
    expected = model.predict(east)
    model.set_params(unseen="error").adapt(east)
    assert model.contexts_.tolist() == ["north", "south", "east"]
    assert (model.predict(east) == expected).all()


def test_a_training_context_keeps_its_classifier_until_it_is_outweighed():
    X, y = sample()
    model, north = ContextualSelector(Discriminant(), context="site").fit(X, y), X[::2]
    with pytest.raises(
        ValueError, match=r"'north' has its classifier from training .* pass forget"
    ):
        model.update(north, y[::2])
    assert model.update(north[:5], 1 - y[:10:2], forget=0.05).score(X, y) > 0.95
    model.update(north, 1 - y[::2], forget=0.05)
    assert model.score(north, 1 - y[::2]) > 0.95
    assert model.score(X[1::2], y[1::2]) > 0.95


@pytest.mark.parametrize(("x", "label", "message"), [(0, 7, "y holds 7"), (np.nan, 1, "NaN")])
def test_a_refused_update_changes_nothing(x, label, message):
    model = ContextualSelector(context="site").fit(*sample())
    with pytest.raises(ValueError, match=message):
        model.update(pd.DataFrame({"site": ["east"], "x": x, "noise": 0}), [label])
    assert len(model.contexts_) == len(model.estimators_) == 2
