"""The splits on which every candidate is scored."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedKFold, check_cv

from ctxnorm.core.messages import check_count
from ctxnorm.statistics.splitters import Split, check_splits


def make_folds(
    X: Any, y: np.ndarray, cv: Any, groups: Any, random_state: int | None
) -> list[Split]:
    """Training and test positions, drawn once, since a splitter may shuffle anew on each call."""
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != y.shape:
            raise ValueError(
                f"groups needs one value for each of the {len(y)} rows; got shape {groups.shape}."
            )
        if pd.isna(groups).any():
            raise ValueError(f"groups has no value in row {pd.isna(groups).argmax()}.")
    if cv is None or isinstance(cv, Integral):
        check_count("cv", cv, least=2)
        kind = StratifiedKFold if groups is None else GroupKFold
        cv = kind(cv, shuffle=True, random_state=random_state)
    rows = np.arange(len(y))
    folds = [Split(rows[train], rows[test]) for train, test in check_cv(cv).split(X, y, groups)]
    check_splits(folds, rows, None if groups is None else pd.Categorical(groups))
    return folds
