"""Tests across tables (Demšar, 2006). Rows are tables, columns are methods, and more is better."""

import numpy as np
from scipy import stats

from ctxnorm.statistics.paired_tests import ALPHA

# Two scores that are equal may have been summed in another order.
_DECIMALS = 12


def mean_ranks(scores: np.ndarray) -> np.ndarray:
    """1 for the best; equal scores share their ranks.

    >>> mean_ranks(np.array([[0.9, 0.8, 0.8], [0.5, 0.7, 0.6]])).tolist()
    [2.0, 1.75, 2.25]
    """
    return np.asarray(stats.rankdata(-scores.round(_DECIMALS), axis=1).mean(axis=0))


def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(first.round(_DECIMALS) == second.round(_DECIMALS), 0.0, first - second)


def friedman(scores: np.ndarray) -> tuple[float, float]:
    """The statistic and the p-value for the claim that all methods rank alike."""
    scores = scores.round(_DECIMALS)
    if not np.ptp(scores, axis=1).any():
        return 0.0, 1.0
    if scores.shape[1] > 2:
        test = stats.friedmanchisquare(*scores.T)
    else:
        # SciPy wants three methods. For two, Friedman's statistic is that of wins against losses.
        test = stats.chisquare([np.sum(scores[:, at] > scores[:, 1 - at]) for at in (0, 1)])
    return float(test.statistic), float(test.pvalue)


def wilcoxon(gains: np.ndarray) -> tuple[float, float]:
    if not gains.any():
        return 0.0, 1.0
    test = stats.wilcoxon(gains)
    return float(test.statistic), float(test.pvalue)


def fewest_tables(n_methods: int) -> int:
    """With fewer, not even a method that wins on every table passes Wilcoxon's test with Holm.

    >>> fewest_tables(2), fewest_tables(5)
    (6, 9)
    """
    n_pairs = max(n_methods * (n_methods - 1) / 2, 1)
    return int(np.floor(np.log2(2 * n_pairs / ALPHA))) + 1
