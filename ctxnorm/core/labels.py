"""Labels that look alike and mean the same: 1 and 1.0, or é as one character and as two."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ctxnorm.core.messages import listed, warn
from ctxnorm.core.times import as_days, holds_dates

_FRACTION = re.compile(r"(-?\d+)[.,](\d+)")
_TRUTHS = {"true": "1", "false": "0"}
# Looking for dates takes longer than a small fit, and most labels are plainly none.
_MAY_BE_DATE = re.compile(r"\d+\D+\d\d")


def composed(label: Any) -> Any:
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def label_kind(labels: pd.Series | pd.Index) -> str:
    """What pandas infers that the labels are, with one kind for "number" and one for "mixed"."""
    is_coded = isinstance(labels.dtype, pd.CategoricalDtype)
    kind: str = infer_dtype(labels.dtype.categories if is_coded else labels)
    if kind in ("integer", "floating", "mixed-integer-float"):
        return "number"
    return "mixed" if kind.startswith("mixed") else kind


def respellings(distinct: Any, known: Iterable[Any] = ()) -> dict[str, str]:
    r"""The labels that give way to a look-alike, and to which: a known one, else the shortest.

    A label without a look-alike keeps its spelling, so that it still equals the user's own.

    >>> respellings(np.array(["e\u0301", "\xe9", "a\u0301"])) == {"e\u0301": "\xe9"}
    True
    """
    if distinct.dtype.kind not in "OU":
        return {}
    text = [label for label in distinct.tolist() if isinstance(label, str)]
    if all(map(str.isascii, text)):
        return {}
    settled = dict.fromkeys(known)
    longest_first = sorted(text, key=lambda label: (len(label), label), reverse=True)
    chosen = {composed(label): label for label in [*longest_first, *settled]}
    return {
        label: chosen[composed(label)]
        for label in text
        if label not in settled and label != chosen[composed(label)]
    }


def one_spelling(labels: np.ndarray, known: Iterable[Any] = ()) -> np.ndarray:
    """The labels, with each set of look-alikes as one of them."""
    if labels.dtype.kind not in "OU":
        return labels
    if labels.dtype.kind == "O" and infer_dtype(labels) in ("integer", "mixed-integer-float"):
        return np.asarray(pd.to_numeric(labels))
    if not (changes := respellings(pd.unique(labels), known)):
        return labels
    return np.array([changes.get(label, label) for label in labels], dtype=object)


def as_text(column: pd.Series, known: Iterable[str] = ()) -> pd.Series:
    """A column of categories as text in one spelling. Gaps stay gaps."""
    spell = _whole_as_integer if column.dtype == object else str
    text = column.astype(object).map(spell, na_action="ignore").to_numpy(dtype=object)
    return pd.Series(one_spelling(text, known), column.index, dtype=object, name=column.name)


def spellings_of(table: Any) -> Mapping[str, Mapping[str, str]]:
    """For each column of labels that a text file gave as fractions, those with trailing zeros.

    The site 1.10 is not the site 1.1, so ``{"site": {"1.1": "1.10"}}`` keeps what a float loses.
    """
    spellings: Mapping[str, Mapping[str, str]] = getattr(table, "attrs", {}).get("spellings", {})
    return spellings


def plain_text(column: pd.Series, spellings: Mapping[str, str] | None = None) -> pd.Series:
    """As `as_text`, for comparing with another table: whatever its type, the number 3 is '3'."""
    if column.dtype == np.float32:
        # Its 0.1 would become 0.10000000149.
        column = column.astype(str).astype(np.float64)
    text = as_text(column.astype(object))
    return text.replace(dict(spellings)).astype(object) if spellings else text


def spelled_as(
    labels: pd.Series, known: pd.Series, spellings: Mapping[str, str] | None = None
) -> pd.Series:
    """Labels as text, spelled as those `known` that mean the same. Gaps stay gaps.

    >>> spelled_as(pd.Series(["3.0", "03", "4"]), pd.Series(["3", "4.0"])).tolist()
    ['3', '03', '4.0']
    """
    exact = set(plain_text(known).dropna())
    by_meaning = {_meaning(label): label for label in sorted(exact)}
    codes, distinct = pd.factorize(labels)
    own = plain_text(pd.Series(distinct, name=labels.name), spellings)
    dates = {} if exact.issuperset(own) else same_dates(own, pd.Series(sorted(exact)))
    spelled = [
        label if label in exact else dates.get(label, by_meaning.get(_meaning(label), label))
        for label in own
    ]
    cells = np.array([*spelled, np.nan], dtype=object)[codes]
    return pd.Series(cells, labels.index, dtype=object, name=labels.name)


def same_dates(distinct: pd.Series, known: pd.Series) -> dict[Any, Any]:
    """Of distinct labels that are dates, the known label of each that is the same moment.

    >>> same_dates(pd.Series(["2021/4/30", "2021/5/1"]), pd.Series(["2021-04-30 00:00:00"]))
    {'2021/4/30': '2021-04-30 00:00:00'}
    """
    if not (are_dates(distinct) and are_dates(known)):
        return {}
    try:
        days, known_days = as_days(distinct), as_days(known.rename(distinct.name))
    except ValueError:
        # Dates that cannot be read, but are written in one style, can still be compared as text.
        if _is_year_first(distinct) != _is_year_first(known):
            raise
        return {}
    by_day, exact = dict(zip(known_days, known, strict=True)), set(known)
    return {
        label: label if isinstance(label, str) and label in exact else by_day[day]
        for label, day in zip(distinct, days, strict=True)
        if day in by_day
    }


def are_dates(labels: pd.Series | pd.Index) -> bool:
    """As `holds_dates`, for labels without gaps, and quick where they are none."""
    if not len(labels) or not _MAY_BE_DATE.search(str(labels.array[0])):
        return False
    return labels.dtype.kind == "M" or holds_dates(pd.Series(labels))


def warn_of_letter_case(column: pd.Series) -> None:
    """Labels such as Oslo and oslo may be a slip, but they are never merged."""
    if column.dtype.kind in "fiub":
        return
    labels = pd.Series(column.dropna().unique()).astype(str).sort_values()
    twins = labels[labels.str.casefold().duplicated(keep=False)]
    if len(twins):
        twins = twins.sort_values(key=lambda text: text.str.casefold(), kind="stable")
        warn(
            f"Column {column.name!r} has labels that differ only in letter case "
            f"({listed(twins, limit=6)}); they are kept apart."
        )


def _meaning(label: str) -> str:
    """One text for all the spellings of a label."""
    if number := _FRACTION.fullmatch(label):
        return f"{number[1]}.{number[2]}" if number[2].strip("0") else number[1]
    return _TRUTHS.get(label.casefold(), composed(label))


def _is_year_first(dates: pd.Series) -> bool:
    return str(dates.iloc[0]).strip()[:4].isdecimal()


def _whole_as_integer(label: Any) -> str:
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if is_whole else label)
