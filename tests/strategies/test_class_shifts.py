import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ctxnorm as cn


def sites(count, seed, first=0):
    """Each class moves by itself in each site, and its rows stay close together."""
    random = np.random.default_rng(seed)
    site, y = np.repeat(np.arange(count), 60), np.tile(np.arange(3), 20 * count)
    moves = random.normal(0, 1.0, (count, 3, 3))
    values = 2.5 * np.eye(3)[y] + moves[site, y] + random.normal(0, 0.5, (len(y), 3))
    return pd.DataFrame(values).add_prefix("x").assign(site=site + first), y


def adjuster(**settings):
    return cn.ContextualAdjuster(cn.Discriminant(), context="site", **settings).fit(*sites(20, 0))


@pytest.mark.parametrize("method", ["em", "match"])
def test_shifts_gain_where_classes_move_apart(method):
    new = sites(30, 1, first=100)
    plain, shifted = (adjuster(method=method, shifts=each).score(*new) for each in (False, True))
    assert 1 - shifted < 0.7 * (1 - plain)


def test_a_context_is_placed_alone_and_adapt_keeps_its_place():
    model, (X, _) = adjuster(method="em", shifts=True), sites(3, 1, first=100)
    expected = model.predict_proba(X)
    assert_allclose(model.predict_proba(X[:60][::-1])[::-1], expected[:60], atol=1e-9)
    assert_allclose(model.adapt(X).predict_proba(X[70:71]), expected[70:71], atol=1e-9)


def test_shifts_need_a_method_that_estimates():
    with pytest.raises(ValueError, match="shifts needs method='em' or 'match'"):
        adjuster(shifts=True)
