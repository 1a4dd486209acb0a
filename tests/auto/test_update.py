import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ctxnorm import ContextWarning
from tests.auto.test_auto import quick, sites


@pytest.fixture(scope="module")
def fitted():
    return quick("site").fit(*sites(8, shift=5))


@pytest.fixture
def model(fitted):
    return deepcopy(fitted)


def stranger(rows=10, name=100, offset=6.0, seed=1):
    X, y = sites(1, shift=0, seed=seed, first=name, rows=rows)
    return X.assign(a=X["a"] + offset), y


@pytest.mark.parametrize("first", ["update", "adapt"])
def test_rows_in_parts_give_the_answer_of_one_call(model, first):
    X, y = stranger()
    expected = model.predict_proba(X)
    getattr(model, first)(X[:12]).update(X[12:13]).update(X[:12:-1])
    model = pickle.loads(pickle.dumps(model)).set_params(unseen="error")
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert_allclose(model.predict_proba(X[5:6]), expected[5:6], atol=1e-6)
    assert model.score(X, y) > 0.95 > np.mean(model.predict_blind(X) == y)


def test_other_contexts_stay_as_they_are(model):
    others = pd.concat([sites(8, shift=5)[0], stranger(name=201)[0]])
    expected = model.predict_proba(others)
    X, y = stranger()
    found = model.update(X, y).predict_proba(pd.concat([X, others]))
    assert_allclose(found[len(X) :], expected)


def test_memory_does_not_grow_with_the_stream(model):
    sizes = [len(pickle.dumps(model.update(stranger(rows=400, seed=seed)[0]))) for seed in range(4)]
    assert max(sizes) < 1.01 * sizes[0]


@pytest.mark.parametrize("name", [100, 0])
def test_forgetting_follows_a_drift_in_a_new_or_a_training_context(model, name):
    before, (X, y) = stranger(50, name, offset=-6)[0], stranger(25, name, offset=8, seed=2)
    model.update(before, forget=0.05).update(X[:80], forget=0.05)
    assert_array_equal([model.predict(X[at : at + 1])[0] for at in range(80, 88)], y[80:88])
    assert model.decisions(X)["kind"].tolist() == ["new"]


def test_without_forgetting_a_training_context_stays_known(model):
    X = stranger(25, name=0)[0]
    expected = model.predict_proba(X)
    with pytest.warns(ContextWarning, match="Context 0 is known from training"):
        assert_allclose(model.update(X).predict_proba(X), expected)


def test_two_labels_a_class_undo_what_unlabelled_rows_cannot(model):
    X, y = stranger()
    swapped = np.array([1, 0, 2, 3])[y]
    assert model.score(X, swapped) <= 0.5
    model.update(X[:12], [*swapped[:8], None, np.nan, None, None])
    assert model.score(X[12:], swapped[12:]) > 0.95
    assert "labelled rows, 8 in all" in model.decisions(X)["reason"][0]


def test_labels_of_one_class_rule_out_no_other(model):
    X, y = stranger()
    assert model.update(X[y == 0][:3], [0, 0, 0]).score(X, y) > 0.95


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [7] * 40}, "y holds 7, which is no class"),
        ({"y": [0]}, "inconsistent numbers"),
        ({"forget": 1}, "forget must be from 0"),
        ({"X": stranger()[0].assign(a=np.inf)}, "holds an infinity"),
    ],
)
def test_a_refused_call_changes_nothing(model, change, message):
    size = len(pickle.dumps(model))
    with pytest.raises(ValueError, match=message):
        model.update(**{"X": stranger()[0]} | change)
    assert model.contexts_.tolist() == list(range(8))
    assert len(pickle.dumps(model)) == size


@pytest.mark.parametrize("name", [100, 0])
def test_a_context_of_zeros_is_marked_and_gets_the_training_shares(model, name):
    X = pd.concat([stranger(name=name)[0].assign(a=0.0, b=0.0), stranger(name=101)[0]])
    found = model.decisions(X)
    assert found["familiar"].tolist() == found["validated"].tolist() == [False, True]
    assert np.isnan(found["accuracy"][0])
    with pytest.warns(ContextWarning, match=f"Context {name} is unlike those of training"):
        probabilities = model.predict_proba(X)
    assert_allclose(probabilities[:40], 0.25)
    assert_allclose(probabilities[40:], model.predict_proba(X[40:]))


@pytest.mark.filterwarnings("ignore:Context 104 is unlike")
def test_sets_cover_new_contexts_and_hold_every_class_of_an_unfamiliar_one(fitted):
    X, y = sites(20, shift=5, seed=3, first=100)
    assert fitted.predict_set(X)[np.arange(len(y)), y].mean() >= 0.87
    found = fitted.decisions(X[:20]).iloc[0]
    assert found["ci_low"] <= found["accuracy"] <= found["ci_high"]
    with pytest.warns(ContextWarning, match="unlike those of training"):
        assert fitted.predict_set(X[:20].assign(a=0.0, b=0.0)).all()


def test_adapt_on_rows_of_one_class_leaves_the_blind_answer_and_on_all_rows_gains(fitted):
    X, y = stranger(rows=20, offset=1.0)
    narrow = deepcopy(fitted).adapt(X[y == 0])
    assert narrow.contexts_[-1] == 100
    assert_array_equal(narrow.predict(X), fitted.predict_blind(X))
    X, y = stranger(rows=20)
    assert deepcopy(fitted).adapt(X).score(X, y) > 0.95 > np.mean(fitted.predict_blind(X) == y)
