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
