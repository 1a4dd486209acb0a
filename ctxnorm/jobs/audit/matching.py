"""The corrected tables of an audit, by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ctxnorm.core.matching import corrected_features as matched
from ctxnorm.core.matching import finite_numbers as numbers
from ctxnorm.core.text_columns import is_text

__all__ = ["BEFORE", "matched", "named_tables", "numbers", "text_columns"]

BEFORE = "before"


def named_tables(after: Any) -> dict[str, Any]:
    if isinstance(after, Mapping):
        tables = {str(name): table for name, table in after.items()}
    elif isinstance(after, list | tuple) and all(len(np.shape(each)) == 2 for each in after):
        tables = {f"after {at}": table for at, table in enumerate(after, start=1)}
    else:
        tables = {"after": after}
    if not tables:
        raise ValueError("Give at least one corrected table.")
    if BEFORE in tables:
        raise ValueError(f"The name {BEFORE!r} is that of the original table: choose another.")
    return tables


def text_columns(frame: pd.DataFrame) -> list[str]:
    # The types are looked at first, since taking 20,000 columns one by one is slow.
    return [
        name
        for name, dtype in frame.dtypes.items()
        if dtype.kind not in "fiub" and is_text(frame[name])
    ]
