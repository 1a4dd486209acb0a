"""Rows that are copies of each other, and so count as one piece of evidence."""

import numpy as np
import pandas as pd

# Equal rows are taken for copies where chance would give under this share of them.
_CHANCE_SHARE = 0.1


def copy_codes(frame: pd.DataFrame) -> np.ndarray | None:
    """One code for all copies of a row; None if there are none.

    Rows of a few discrete columns are often equal by chance, and are independent all the same.
    """
    codes = np.zeros(len(frame), dtype=np.int64)
    chance = len(frame) * (len(frame) - 1) / 2
    for _, column in frame.items():
        own, values = pd.factorize(column, use_na_sentinel=False)
        codes, distinct = pd.factorize(codes * len(values) + own)
        if len(distinct) == len(frame):
            return None
        chance *= ((np.bincount(own) / len(frame)) ** 2).sum()
    sizes = np.bincount(codes)
    return codes if chance < _CHANCE_SHARE * (sizes * (sizes - 1) / 2).sum() else None
