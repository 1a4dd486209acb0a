"""What a column holds: text or measurements; and which text can serve as a feature."""

from collections.abc import Sequence

import pandas as pd
from pandas.api.types import infer_dtype

from ctxnorm.core.columns import unusual_columns
from ctxnorm.core.contexts import has_fractions, is_number_column, nearly_all_distinct
from ctxnorm.core.messages import listed, warn

_NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
_MOST_CATEGORY_NUMBERS = 20


def is_text(column: pd.Series) -> bool:
    """Whether a column holds categories, not numbers."""
    return column.dtype.kind not in "fiub" and infer_dtype(column) not in _NUMERIC_KINDS


def text_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those of the named columns that hold categories, in the order given."""
    unusual = set(unusual_columns(frame))
    return [name for name in filter(unusual.__contains__, names) if is_text(frame[name])]


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column holds real numbers, whatever type stores them."""
    return infer_dtype(column) in ("integer", "floating", "mixed-integer-float", "decimal")


def looks_continuous(column: pd.Series, *, assume: bool = False) -> bool:
    """Whether a column is a measurement rather than a set of category codes."""
    if not is_number_column(column):
        return False
    counts = column.value_counts()
    has_rare_values = len(counts) > _MOST_CATEGORY_NUMBERS and counts.min() == 1
    return len(counts) > 2 and bool(
        assume or has_rare_values or has_fractions(column) or nearly_all_distinct(column)
    )


def too_many_categories(column: pd.Series) -> bool:
    """Whether its values repeat too little to be classes or categories."""
    return bool(column.nunique() > max(20, len(column) / 2))


def usable_features(frame: pd.DataFrame, names: list[str]) -> list[str]:
    """Leave out text that would become one 0/1 column for nearly each row."""
    text = text_columns(frame, names)
    for name in text:
        _refuse_numbers_as_text(frame[name])
    ids = [name for name in text if too_many_categories(frame[name])]
    if len(ids) == len(names):
        raise ValueError(f"No feature is left: {listed(ids)} looks like a row id or a date.")
    if ids:
        warn(
            f"Left out the column {listed(ids)}, which looks like a row id or a date: it is not "
            "numeric, and most of its values differ."
        )
    return [name for name in names if name not in ids]


def _refuse_numbers_as_text(column: pd.Series) -> None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    values = pd.Series(column.dropna().unique()).astype(str)
    words = values[pd.to_numeric(values, errors="coerce").isna()]
    if len(values) > 10 and len(words) < len(values) / 4:
        cause = f"mixed with the text {listed(words)}" if len(words) else "stored as text"
        raise ValueError(
            f"The feature {column.name!r} holds numbers {cause}: make it numeric, with NaN "
            "for a missing value, or make it a category."
        )
