"""What the strategies that wrap a classifier share."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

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
    fresh = clone(model).fit(train[columns], train["y"])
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
