"""The standard error of a mean whose rows are independent only between groups."""

import numpy as np


def error_by_group(shares: np.ndarray, groups: np.ndarray, *, jackknife: bool = False) -> float:
    """The cluster-robust standard error of a weighted mean; infinite with a single group.

    Parameters
    ----------
    shares : ndarray of shape (n_rows,)
        Each row's share of the error: ``weights * (values - mean)``, with weights that sum to 1.
    groups : ndarray of shape (n_rows,)
        Codes from 0, without gaps.
    jackknife : bool
        Leave out one group at a time, which allows for a large group's pull on the mean. Exact
        for equal weights, and the same as the plain error where groups are of one size.
    """
    totals = np.bincount(groups, shares)
    count = len(totals)
    if count < 2:
        return np.inf
    if jackknife:
        shifts = totals / (1 - np.bincount(groups) / len(groups))
        return float(np.sqrt((count - 1) * shifts.var()))
    return float(np.sqrt(totals @ totals * count / (count - 1)))
