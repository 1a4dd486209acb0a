import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from ctxnorm import (
    ContextualAdjuster,
    ContextualSelector,
    ContextWarning,
    LinearRegressionClassifier,
    NearestNeighborClassifier,
)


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
