"""What the strategies that wrap a classifier share."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ctxnorm as cn
from tests.released import cases


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    ("release", "name"),
    [
        *(("fe3fcc5", name) for name in ("selector", "adjuster")),
        *(("915eae1", name) for name in ("selector", "adjuster-shifts", "gate")),
    ],
)
def test_a_released_pickle_updates_new_contexts_and_refuses_those_that_it_kept_nothing_of(
    release, name
):
    path = Path(cases.__file__).with_name(release) / "estimators.pickle.gz"
    content, columns, _ = pickle.loads(gzip.decompress(path.read_bytes()))[name]
    model, train = pickle.loads(content), cases.training()
    as_released = {"calibrate": False} if name.startswith("adjuster") else {}
    fresh = clone(model).set_params(**as_released).fit(train[columns], train["y"])
    rows, y = train[columns][:30].assign(site="later"), train["y"][:30]
    expected = fresh.update(rows, y).predict_proba(rows)
    assert_allclose(model.update(rows, y).predict_proba(rows), expected, atol=1e-4)
    with pytest.raises(ValueError, match="fit it again to update that context"):
        model.update(train[columns], train["y"])


def shifted_sites(names, seed):
    random, y = np.random.default_rng(seed), np.arange(40 * len(names)) % 2
    offsets = np.repeat(random.normal(0, 20, len(names)), 40)
    x = 5 * y + offsets + random.normal(0, 0.5, len(y))
    return pd.DataFrame({"site": np.repeat(list(names), 40), "x": x}), y


def normalizing(unseen):
    return make_pipeline(cn.ContextualNormalizer("site", unseen=unseen), cn.Discriminant())


@pytest.mark.parametrize("first", ["adapt", "update"])
@pytest.mark.parametrize("unseen", ["estimate", "global"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: cn.ContextualAdjuster(inner, context="site", keep_context=True),
        lambda inner: cn.ContextualSelector(inner, context="site", keep_context=True),
        lambda inner: cn.ContextualGate(inner, inner, context="site"),
    ],
    ids=["adjuster", "selector", "gate"],
)
def test_later_rows_reach_the_wrapped_steps(wrap, unseen, first):
    model = wrap(normalizing(unseen)).fit(*shifted_sites("abc", 0))
    X, y = shifted_sites("de", 1)
    getattr(model, first)(X[2:]).update(X[:2])
    assert [model.predict(X[at : at + 1])[0] for at in (0, 1, 78, 79)] == [0, 1, 0, 1]
    assert model.score(X, y) == 1


def test_an_updated_context_is_known_to_steps_that_refuse_new_ones():
    inner, (X, y) = normalizing("error"), shifted_sites("d", 1)
    gate = cn.ContextualGate(inner, inner, context="site").fit(*shifted_sites("abc", 0))
    assert gate.update(X).score(X[:2], y[:2]) == 1


WRAPPERS = pytest.mark.parametrize("wrapper", [cn.ContextualSelector, cn.ContextualAdjuster])
ROWS, Y = pd.DataFrame({"site": list("aaaabbbb"), "x": 0.0}), np.array([0, 1] * 4)
# With them, each site and all rows together hold the second class three times in four.
WEIGHTS = 1 + 2 * Y


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def counting(request):
    return DummyClassifier().set_fit_request(sample_weight=request)


@WRAPPERS
@pytest.mark.parametrize(("asked", "name"), [(True, "sample_weight"), ("cost", "cost")])
def test_weights_are_routed_to_a_classifier_that_requests_them(routing, wrapper, asked, name):
    model = wrapper(counting(asked), context="site")
    folds = [(np.arange(8), np.arange(8))]
    validated = cross_validate(
        model,
        ROWS,
        Y,
        cv=folds,
        params={name: WEIGHTS},
        scoring=lambda *_: 0,
        return_estimator=True,
    )
    piped = make_pipeline(clone(model)).fit(ROWS, Y, **{name: WEIGHTS})
    for each in (model.fit(ROWS, Y, **{name: WEIGHTS}), piped, *validated["estimator"]):
        assert_allclose(each.predict_proba(ROWS)[:, 1], 0.75)


@WRAPPERS
def test_a_refusal_or_no_request_keeps_the_weights_from_the_classifier(routing, wrapper):
    scaler = StandardScaler().set_fit_request(sample_weight=True)
    piped = make_pipeline(scaler, wrapper(counting(False)))
    assert_allclose(
        piped.fit(ROWS[["x"]], Y, sample_weight=WEIGHTS).predict_proba(ROWS[["x"]]), 0.5
    )
    for refusing in (counting(False), cn.Discriminant()):
        with pytest.raises(TypeError, match="not routed to any object"):
            wrapper(refusing, context="site").fit(ROWS, Y, sample_weight=WEIGHTS)
    with pytest.raises(UnsetMetadataPassedError, match="DummyClassifier"):
        wrapper(DummyClassifier(), context="site").fit(ROWS, Y, sample_weight=WEIGHTS)


@pytest.mark.parametrize(("own", "inner"), [(True, False), (False, True)])
def test_the_adjusters_own_request_decides_on_its_shares(routing, own, inner):
    model = cn.ContextualAdjuster(counting(inner), context="site")
    make_pipeline(model.set_fit_request(sample_weight=own)).fit(ROWS, Y, sample_weight=WEIGHTS)
    assert model.mix_[1] == (0.75 if own else 0.5)
    assert model.estimator_.class_prior_[1] == (0.75 if inner else 0.5)


@WRAPPERS
def test_under_routing_bagging_draws_rows_for_a_classifier_that_takes_no_weights(routing, wrapper):
    X, y = shifted_sites("a", 0)
    bag = BaggingClassifier(wrapper(), n_estimators=1, max_samples=10, random_state=0)
    (model,) = bag.fit(X[["x"]], y).estimators_
    assert getattr(model, "pooled_", getattr(model, "estimator_", None)).n_samples_fit_ == 10
