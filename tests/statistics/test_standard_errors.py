import numpy as np
import pytest
from statsmodels.regression.linear_model import WLS

from ctxnorm.statistics.standard_errors import error_by_group

GROUPS = np.repeat(np.arange(5), [1, 2, 3, 5, 9])
VALUES = np.random.default_rng(0).normal(size=20) + GROUPS


def test_the_plain_error_is_that_of_statsmodels():
    weights = np.arange(1, 21) / 210
    fit = WLS(VALUES, np.ones(20), weights).fit(cov_type="cluster", cov_kwds={"groups": GROUPS})
    shares = weights * (VALUES - weights @ VALUES)
    assert error_by_group(shares, GROUPS) == pytest.approx(fit.bse[0])


def test_the_jackknife_leaves_out_each_group():
    means = [VALUES[np.not_equal(GROUPS, group)].mean() for group in range(5)]
    shares = (VALUES - VALUES.mean()) / 20
    assert error_by_group(shares, GROUPS, jackknife=True) == pytest.approx(2 * np.std(means))


@pytest.mark.parametrize("jackknife", [False, True])
def test_one_group_says_nothing(jackknife):
    assert error_by_group(np.array([-1.0, 1.0]), np.array([0, 0]), jackknife=jackknife) == np.inf
