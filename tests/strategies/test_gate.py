import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

import ctxnorm as cn
from ctxnorm.strategies.disclosure import USES_NEW_ROWS, WEIGHS_MIX, disclosures

TRAIN, Y = pd.DataFrame({"site": "a", "x": [-1.0, 1, 9, 11] * 100}), [0, 0, 1, 1] * 100


def gate(**settings):
    safe = cn.ContextualAdjuster(cn.Discriminant(), context="site", method="none")
    bold = make_pipeline(cn.ContextualNormalizer("site", unseen="estimate"), cn.Discriminant())
    return cn.ContextualGate(safe, bold, context="site", **settings).fit(TRAIN, Y)


def site(name, values, times=100):
    return pd.DataFrame({"site": name, "x": np.tile(values, times).astype(float)})


def test_the_signs_by_hand():
    always = [DummyClassifier(strategy="constant", constant=each) for each in (0, 1)]
    model = cn.ContextualGate(*always, context="site").fit(TRAIN, Y)
    signs = model.signs(site("b", [19, 21], 200)).loc["b"]
    assert_allclose(signs[["agreement", "safe_gap", "bold_gap", "bold_doubt"]], [0, 0.5, 0.5, 0])
    # Ten deviations beyond the nearer class, less the two standard errors of chance.
    assert signs["distance"] == pytest.approx(np.sqrt(10**2 - 4 * 2 / 400))


def test_a_skewed_mix_is_no_distance_but_an_offset_is():
    model, new = gate(), pd.concat([site("skewed", [9, 11]), site("far", [19, 21, 29, 31])])
    assert model.trust(new).round().to_dict() == {"far": 1, "skewed": 0}
    with disclosures() as heard:
        assert model.predict(new).tolist() == [1] * 200 + Y
    assert heard == {USES_NEW_ROWS, WEIGHS_MIX}


def test_given_weights_make_the_log_odds():
    model, new = gate(weights={"bias": -1, "agreement": 3}), site("b", [9, 11])
    assert model.trust(new)["b"] == pytest.approx(expit(-1 + 3 * 0.5))


def test_adapt_fixes_the_decision_for_single_rows():
    new = site("far", [19, 21, 29, 31])
    assert_array_equal(gate().adapt(new).predict(new[:1]), [0])


@pytest.mark.parametrize("weights", [{"rows": 1}, {"bias": "1"}, [1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights must give numbers for some of 'bias'"):
        gate(weights=weights)


@pytest.mark.parametrize("first", ["update", "adapt"])
def test_rows_in_parts_give_the_answer_of_one_call(first):
    # The first rows alone would pass for a skewed context that has not moved.
    x = np.repeat([10.0, 20], 40) + np.random.default_rng(0).normal(size=80)
    new, others = site("moved", x, 1), pd.concat([site("a", [-1, 9], 5), site("z", [9, 11], 5)])
    rows = pd.concat([others, new])
    expected, trust = gate().predict_proba(rows), gate().trust(rows)
    model = getattr(gate(), first)(new[:40])
    assert model.trust(new[:1])["moved"] < 0.5 < trust["moved"]
    model.update(new[40:41]).update(new[:40:-1])
    assert_allclose(model.predict_proba(rows), expected, atol=1e-9)
    assert_allclose(model.predict_proba(new[:1]), expected[20:21], atol=1e-9)
    assert model.trust(rows).to_dict() == pytest.approx(trust.to_dict())


def test_forgetting_lets_a_training_context_drift():
    drifted = site("a", [19, 21, 29, 31], 25)
    assert gate().update(drifted).predict(drifted[:4]).tolist() == [1, 1, 1, 1]
    assert gate().update(drifted, forget=0.05).predict(drifted[:4]).tolist() == [0, 0, 1, 1]


def test_a_refused_update_changes_nothing():
    model = gate()
    with pytest.raises(ValueError, match="without gaps"):
        model.update(site("b", [1, np.nan]))
    assert model.contexts_.tolist() == ["a"]


def test_a_soft_gate_mixes_the_answers_by_its_trust():
    always = [DummyClassifier(strategy="constant", constant=each) for each in (0, 1)]
    model = cn.ContextualGate(*always, context="site", weights={"bias": 1}, soft=True)
    assert_allclose(model.fit(TRAIN, Y).predict_proba(site("b", [9, 11]))[:, 1], expit(1))
