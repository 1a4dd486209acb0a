"""Reading rows that are drawn or measured as they stand."""

from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.columns import holds_times
from ctxnorm.core.containers import familiar
from ctxnorm.core.messages import quoted


def numeric_table(X: Any, *, argument: str = "X") -> pd.DataFrame:
    """X as a table of finite floats, with its row and column names."""
    X = familiar(X)
    if np.ndim(X) != 2 or 0 in np.shape(X):
        raise ValueError(f"{argument} must be a table of rows; got shape {np.shape(X)}.")
    table = pd.DataFrame(X)
    values = np.empty(table.shape)
    for position, (name, cells) in enumerate(table.items()):
        numbers = pd.to_numeric(cells.astype(object), errors="coerce")
        values[:, position] = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
        unusable = ~np.isfinite(values[:, position]) | holds_times(cells)
        if unusable.any():
            row = unusable.argmax()
            raise ValueError(
                f"{argument} must hold finite numbers, but has {quoted(cells.iloc[row])} in row "
                f"{quoted(table.index[row])}, column {quoted(name)}."
            )
    return pd.DataFrame(values, index=table.index, columns=table.columns)
