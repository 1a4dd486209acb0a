"""Tests across tables (Demšar, 2006). Rows are tables, columns are methods, and more is better."""

import numpy as np
from scipy import stats

from ctxnorm.statistics.paired_tests import ALPHA

# Two scores that are equal may have been summed in another order.
_DECIMALS = 12
_SHUFFLES = 20_000


def mean_ranks(scores: np.ndarray) -> np.ndarray:
    """1 for the best; equal scores share their ranks.

    >>> mean_ranks(np.array([[0.9, 0.8, 0.8], [0.5, 0.7, 0.6]])).tolist()
    [2.0, 1.75, 2.25]
    """
    return np.asarray(stats.rankdata(-scores.round(_DECIMALS), axis=1).mean(axis=0))


def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(first.round(_DECIMALS) == second.round(_DECIMALS), 0.0, first - second)


def friedman(scores: np.ndarray) -> tuple[float, float]:
    """The statistic and the p-value for the claim that all methods rank alike.

    The usual chi-square limit is far too small where most scores tie. So with ties, the p-value is
    never below the share of shuffles within the tables that part the ranks as far.
    """
    scores = scores.round(_DECIMALS)
    if not np.ptp(scores, axis=1).any():
        return 0.0, 1.0
    if scores.shape[1] == 2:
        # SciPy wants three methods. For two, Friedman's test is that of wins against losses.
        wins, losses = (int(np.sum(scores[:, at] > scores[:, 1 - at])) for at in (0, 1))
        return (wins - losses) ** 2 / (wins + losses), stats.binomtest(wins, wins + losses).pvalue
    test, ranks = stats.friedmanchisquare(*scores.T), stats.rankdata(scores, axis=1)
    if np.diff(np.sort(scores)).all():
        return float(test.statistic), float(test.pvalue)
    random, sums = np.random.default_rng(0), np.zeros((_SHUFFLES, ranks.shape[1]))
    # In an order of their own, so that neither that of the tables nor of the methods matters.
    for own in sorted(np.sort(ranks).tolist()):
        sums += random.permuted(np.tile(own, (_SHUFFLES, 1)), axis=1)
    share = np.mean((sums**2).sum(axis=1) >= (ranks.sum(axis=0) ** 2).sum())
    return float(test.statistic), float(max(test.pvalue, share))


def wilcoxon(gains: np.ndarray) -> tuple[float, float]:
    """The smaller sum of signed ranks, and its exact p-value. Gains of zero are left out.

    SciPy's turns to a normal limit where there are zeros or ties among more than 13 gains.

    >>> wilcoxon(np.array([1.0, 1, 2, 3, 4] + [0] * 9))
    (0.0, 0.0625)
    """
    gains = gains[gains != 0]
    # Doubled, shared ranks are whole numbers too.
    ranks = (2 * stats.rankdata(np.abs(gains).round(_DECIMALS))).astype(int)
    smaller = min(ranks[gains > 0].sum(), ranks[gains < 0].sum())
    # The chance of each sum up to that one, as the ranks get their random signs one by one.
    chances = np.eye(1, smaller + 1)[0]
    for rank in ranks:
        chances[rank:] = chances[rank:] + chances[:-rank]
        chances /= 2
    return float(smaller / 2), min(float(2 * chances.sum()), 1.0)


def fewest_tables(n_methods: int) -> int:
    """With fewer, not even a method that wins on every table passes Wilcoxon's test with Holm.

    >>> fewest_tables(2), fewest_tables(5)
    (6, 9)
    """
    n_pairs = max(n_methods * (n_methods - 1) / 2, 1)
    return int(np.floor(np.log2(2 * n_pairs / ALPHA))) + 1
