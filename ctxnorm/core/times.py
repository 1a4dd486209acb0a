"""Dates and times as numbers that keep their order. Nothing is guessed about their spelling."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ctxnorm.core.messages import quoted

_CLOCK = r"\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)?"
_ZONE = r" ?(?:Z|[+-]\d{2}(?::?\d{2})?)"
_ISO = rf"\d{{4}}(?:-\d{{2}}|[-/.]\d{{1,2}}[-/.]\d{{1,2}}(?:[T ]{_CLOCK}(?:{_ZONE})?)?)"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTH_NUMBERS = {"sept": 9} | {
    name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, None)
}
_PART = rf"\d{{1,2}}|(?i:{'|'.join(_MONTH_NUMBERS)})"
_YEAR_LAST = (
    rf"(?P<first>{_PART})(?:\. |[-/. ])(?P<second>{_PART})(?:[.,] |[-/. ])(?P<year>\d{{4}}|\d\d)"
    r"(?:(?:T|,? )(?P<clock>.+))?"
)
_TWELVE_HOURS = r"^(\d{1,2})(:[\d:.]+)\s?([AaPp])[Mm]$"
#: Whether the day or the month comes first, in a date that ends with its year.
DATE_ORDERS = ("dmy", "mdy")
# Years of two digits up to the first are of this century, and from the second of the last.
_LATEST_SHORT_YEAR, _EARLIEST_SHORT_YEAR = 39, 69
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


def iso_dates(column: pd.Series, order: str | None = None) -> pd.Series:
    """Dates that end with their year, written year first. Any other column stays as it is.

    Without an `order` from `DATE_ORDERS`, the whole column must allow only one.

    >>> iso_dates(pd.Series(["03/04/2021", "13/04/2021 2:05 PM", "1 May 2021"])).tolist()
    ['2021-04-03', '2021-04-13 14:05', '2021-05-01']
    """
    if not holds_dates(column):
        return column
    codes, values = _distinct(column)
    if infer_dtype(values) != "string":
        return column
    text = _year_first(values.str.strip(), order)
    return pd.Series(text.array.take(codes, allow_fill=True), column.index, name=column.name)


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
    written, start = values.astype(str).str.strip(), f"Column {quoted(values.name)} holds"
    text = _year_first(written, None)
    dates = pd.to_datetime(
        text.where(text.str.fullmatch(_ISO)), format="ISO8601", utc=True, errors="coerce"
    )
    if dates.hasnans:
        raise ValueError(
            f"{start} {min(written[dates.isna()])!r} among its dates, which is not a date such as "
            "2021-04-30 or 2021-04-30 14:05: correct it."
        )
    if (has_zone := text.str.contains(f"{_CLOCK}{_ZONE}$")).nunique() > 1:
        raise ValueError(
            f"{start} dates with a time zone, such as {min(text[has_zone])!r}, and without, such "
            f"as {min(text[~has_zone])!r}: give all of them one, or none."
        )
    return dates.dt.tz_localize(None)


def _year_first(text: pd.Series, order: str | None) -> pd.Series:
    """Distinct texts, with the dates that end with their year turned round."""
    parts = text.str.extract(f"^{_YEAR_LAST}$").dropna(subset="year")
    if parts.empty:
        return text
    start, written = f"Column {quoted(text.name)} holds", text[parts.index]
    first, second = (
        parts[name].map(lambda part: _MONTH_NUMBERS.get(part.lower()) or int(part))
        for name in ("first", "second")
    )
    # A month that is a word settles its own date, and says nothing of the others.
    has_word = parts["first"].str.isalpha() | parts["second"].str.isalpha()
    numeric = (each[~has_word] for each in (written, first, second))
    order = order or _only_order(start, *numeric)
    is_day_first = parts["second"].str.isalpha() | (~has_word & (order == "dmy"))
    day, month = first.where(is_day_first, second), second.where(is_day_first, first)
    dates = _full_years(start, written, parts["year"]) + month.map("-{:02d}".format)
    dates += day.map("-{:02d}".format)
    if (is_wrong := pd.to_datetime(dates, format="%Y-%m-%d", errors="coerce").isna()).any():
        raise ValueError(
            f"{start} {min(written[is_wrong])!r}, which is no date in the order {order}: correct "
            "it, or check --date-order."
        )
    clock = parts["clock"].astype(object).fillna("").map(_of_24_hours)
    return text.mask(text.index.isin(parts.index), (dates + " " + clock).str.strip())


def _only_order(start: str, written: pd.Series, first: pd.Series, second: pd.Series) -> str:
    """The one order that all these dates allow, given their first two numbers."""
    needs_dmy, needs_mdy = written[first > 12], written[second > 12]
    if len(needs_dmy) and len(needs_mdy):
        raise ValueError(
            f"{start} both {min(needs_dmy)!r} and {min(needs_mdy)!r}, so neither the day nor the "
            "month comes first in all its dates: write them alike, as in 2021-04-30."
        )
    if not len(needs_dmy) + len(needs_mdy) and (first != second).any():
        raise ValueError(
            f"{start} dates such as {min(written[first != second])!r}, a form in which either the "
            "day or the month may come first: give --date-order dmy or --date-order mdy, or write "
            "them year first, as in 2021-04-30."
        )
    # 21-04-30 could also be the 30th of April 2021.
    short = written.str.extract(r"^\d\d[-/.]\d+[-/.](\d\d)(?!\d)")[0].astype(float)
    if len(needs_dmy) and short.between(1, 31).all():
        raise ValueError(
            f"{start} dates such as {min(needs_dmy)!r}, in which either the day or the year may "
            "come first: give --date-order dmy, or write the years in full."
        )
    return "mdy" if len(needs_mdy) else "dmy"


def _full_years(start: str, written: pd.Series, years: pd.Series) -> pd.Series:
    numbers, is_short = years.astype(int), years.str.len() == 2
    is_open = is_short & (numbers > _LATEST_SHORT_YEAR) & (numbers < _EARLIEST_SHORT_YEAR)
    if is_open.any():
        raise ValueError(
            f"{start} {min(written[is_open])!r}, whose century is unknown: write the years in full."
        )
    return (numbers + is_short * np.where(numbers > _LATEST_SHORT_YEAR, 1900, 2000)).astype(str)


def _of_24_hours(clock: str) -> str:
    if found := re.match(_TWELVE_HOURS, clock):
        return f"{int(found[1]) % 12 + 12 * (found[3] in 'Pp'):02d}{found[2]}"
    return clock
