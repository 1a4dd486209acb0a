"""Keeping a wild cell, such as -999 for a missing value, from moving its whole context."""

import numpy as np
import pandas as pd

# A context that is wider than those of training keeps its tails.
_QUARTILE_RANGES = 3.0


def widest_range(X: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """The largest range of each feature within a context."""
    groups = pd.DataFrame(X).groupby(contexts)
    return (groups.max() - groups.min()).max().to_numpy()


def without_strays(X: np.ndarray, contexts: np.ndarray, widest: np.ndarray) -> np.ndarray:
    """With NaN for the cells that lie further from their context's median than training allows.

    The context codes must leave no gaps.
    """
    groups = pd.DataFrame(X).groupby(contexts)
    # Values that occur, so that among few rows the stray does not move them.
    low, middle, high = (
        groups.quantile(share, interpolation=way).to_numpy()
        for share, way in ((0.25, "higher"), (0.5, "midpoint"), (0.75, "lower"))
    )
    reach = np.fmax(widest, _QUARTILE_RANGES * (high - low))
    return np.where(np.abs(X - middle[contexts]) > reach[contexts], np.nan, X)
