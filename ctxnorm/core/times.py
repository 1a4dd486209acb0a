"""Dates and times as numbers that keep their order. Nothing is guessed about their spelling."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ctxnorm.core.messages import quoted

_CLOCK = r"\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?"
_ZONE = r" ?(?:Z|[+-]\d{2}(?::?\d{2})?)"
_ISO = rf"\d{{4}}(?:-\d{{2}}|[-/]\d{{1,2}}[-/]\d{{1,2}}(?:[T ]{_CLOCK}(?:{_ZONE})?)?)"
_YEAR_LAST = r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}(?:[T ,].*)?"
_DATE_KINDS = ("date", "datetime", "datetime64", "period")
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_ORDERED_KINDS = (*_NUMBER_KINDS, "time", "timedelta", "timedelta64")
_MICROSECONDS_A_DAY = 86_400e6


def holds_dates(column: pd.Series) -> bool:
    """Whether it holds dates, or text that is meant as dates, readable or not."""
    if column.dtype.kind in "fiub":
        return False
    try:
        values = _distinct(column)[1]
    except TypeError:  # A list or a dict in a cell.
        return False
    if infer_dtype(values) == "string":
        return bool(values.str.strip().str.fullmatch(f"(?:{_ISO}|{_YEAR_LAST})").mean() >= 0.5)
    return infer_dtype(values) in _DATE_KINDS


def as_days(column: pd.Series) -> np.ndarray:
    """Dates as days since 1970, with NaN for a gap. Dates with a time zone count in UTC.

    >>> as_days(pd.Series(["1970-01-03", "1970-01-01 12:00", None])).tolist()
    [2.0, 0.5, nan]
    """
    codes, values = _distinct(column)
    microseconds = _dates(values).to_numpy("datetime64[us]").astype(np.int64)
    return np.append(microseconds / _MICROSECONDS_A_DAY, np.nan)[codes]


def date_texts(days: np.ndarray) -> list[str]:
    """ISO text, with as much of the time of day as any of the dates needs."""
    dates = pd.to_datetime(np.round(days * 86_400e3).astype(np.int64).astype("datetime64[ms]"))
    return list(dates.astype(str))


def ordinal_times(column: pd.Series) -> tuple[np.ndarray, Sequence[str]]:
    """Each row's place among the distinct times, from 0, and those times as text. No gaps.

    >>> ordinal_times(pd.Series(["10", "2", "02"]))
    (array([1, 0, 0]), ['2', '10'])
    """
    codes, values = _distinct(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        places, times = pd.factorize(values.astype(column.dtype), sort=True)
    else:
        places, times = pd.factorize(_sortable(values), sort=True)
    return places[codes], list(times.astype(str))


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    codes, values = pd.factorize(column)
    return codes, pd.Series(np.asarray(values), name=column.name)


def _sortable(values: pd.Series) -> pd.Series:
    if infer_dtype(values) in _ORDERED_KINDS:
        return values
    if holds_dates(values):
        return _dates(values)
    text = values.astype(str).str.strip()
    if (is_whole := text.str.fullmatch(r"[+-]?\d+")).all():
        return text.map(int)
    if text.str.fullmatch(_CLOCK).all():
        return pd.to_timedelta(text.where(text.str.count(":") == 2, text + ":00"))
    raise ValueError(
        f"The time column {quoted(values.name)} holds text such as {min(text[~is_whole])!r}, "
        "whose order in time is unknown: give numbers, dates written as 2021-04-30, or an ordered "
        "pandas category."
    )


def _dates(values: pd.Series) -> pd.Series:
    """Distinct values without gaps, as dates without a time zone."""
    if infer_dtype(values) == "period":
        return pd.Series(pd.PeriodIndex(values).to_timestamp())
    if values.dtype.kind == "M":
        return pd.to_datetime(values, utc=True).dt.tz_localize(None)
    text, start = values.astype(str).str.strip(), f"Column {quoted(values.name)} holds"
    if (year_last := text.str.fullmatch(_YEAR_LAST)).any():
        raise ValueError(
            f"{start} dates such as {min(text[year_last])!r}, a form in which either the day or "
            "the month may come first: write them year first, as in 2021-04-30."
        )
    dates = pd.to_datetime(
        text.where(text.str.fullmatch(_ISO)), format="ISO8601", utc=True, errors="coerce"
    )
    if dates.hasnans:
        raise ValueError(
            f"{start} {min(text[dates.isna()])!r} among its dates, which is not a date such as "
            "2021-04-30 or 2021-04-30 14:05: correct it."
        )
    if (has_zone := text.str.contains(f"{_CLOCK}{_ZONE}$")).nunique() > 1:
        raise ValueError(
            f"{start} dates with a time zone, such as {min(text[has_zone])!r}, and without, such "
            f"as {min(text[~has_zone])!r}: give all of them one, or none."
        )
    return dates.dt.tz_localize(None)
