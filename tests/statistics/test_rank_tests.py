"""The tests across tables, against counting every way in which the signs or ranks could fall."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from ctxnorm.statistics.rank_tests import friedman, wilcoxon


@pytest.mark.parametrize("n_ties", [0, 8, 9, 100])
def test_five_wins_are_five_tosses_of_a_coin_whatever_the_ties(n_ties):
    gains = np.array([0.01, 0.02, 0.02, 0.03, 0.05] + [0] * n_ties)
    assert wilcoxon(gains) == (0, 0.0625)
    assert friedman(np.column_stack([gains, 0 * gains])) == (5, 0.0625)


@pytest.mark.parametrize("seed", range(8))
def test_wilcoxon_counts_every_choice_of_signs(seed):
    steps = np.random.default_rng(seed).integers(-2, 4, size=15)
    kept = steps[steps != 0]
    ranks = stats.rankdata(np.abs(kept))
    sums = np.array(list(product([-1, 1], repeat=len(kept)))) @ ranks
    # Differences of scores that are equal, but for their rounding.
    bases = np.linspace(0.1, 0.9, 15)
    statistic, p_value = wilcoxon((bases + steps / 100) - bases)
    assert p_value == pytest.approx(np.mean(np.abs(sums) >= abs(np.sign(kept) @ ranks)))
    assert statistic == stats.wilcoxon(kept, method="asymptotic").statistic


def test_wilcoxon_stays_exact_for_many_tables_and_for_none():
    gains = np.random.default_rng(0).normal(0.3, size=60)
    assert wilcoxon(gains) == pytest.approx(tuple(stats.wilcoxon(gains, method="exact")))
    assert wilcoxon(np.zeros(3)) == (0, 1)


def test_friedman_is_not_fooled_by_ties():
    # One of three methods leads on three tables, as chance would have it 3 times in 27.
    scores = np.array([[1, 0, 0]] * 3 + [[0, 0, 0]] * 9)
    assert stats.friedmanchisquare(*scores.T).pvalue < 0.05
    assert friedman(scores)[1] == pytest.approx(1 / 9, abs=0.01)
