"""The arithmetic behind docs/accuracy.md."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import ttest_1samp
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from experiments import accuracy


def test_the_measures_of_three_rows():
    probabilities = np.array([[0.995, 0.005], [0.25, 0.75], [0.6, 0.4]])
    sets = np.array([[1, 0], [1, 1], [1, 1]])
    found = accuracy.terms(accuracy.Answers(np.array([0, 1, 0]), probabilities, sets), [1, 1, 0])
    log_loss = -np.log(0.005 * 0.75 * 0.6)
    assert found.sum().tolist() == pytest.approx([2, 2.345, 1, log_loss, 2, 5])


def test_units_of_equal_size_give_the_interval_of_their_means():
    differences, units = pd.Series(np.random.default_rng(0).normal(size=60)), np.arange(60) % 6
    low, high = ttest_1samp(differences.groupby(units).mean(), 0).confidence_interval()
    assert accuracy.half_width(differences, units) == pytest.approx((high - low) / 2)


def test_calibration_mends_a_peer_that_is_too_unsure():
    draw, classes = np.random.default_rng(0), np.arange(2)
    y = draw.integers(2, size=4000)
    X = pd.DataFrame({"x": draw.normal(2 * y - 1.0)})
    model = LogisticRegression(C=1e-3).fit(X, y)
    scale, shifts = accuracy.calibration(model, X, y, list(KFold(10).split(X)), classes)
    scores = np.log(model.predict_proba(pd.DataFrame({"x": [1.0]})))
    # The true log-odds are 2 x.
    assert softmax(scale * scores[0] + shifts)[1] == pytest.approx(1 / (1 + np.exp(-2)), abs=0.03)
