"""The units that a file gave its numbers, and the refusal of a second table in other ones.

A table that was read from a file has them in ``frame.attrs["units"]``, by column.
"""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from ctxnorm.core.messages import quoted

#: Ends every refusal of a second table's numbers.
AS_THEY_ARE = "extrapolate=True (--extrapolate) takes the numbers as they are"

_SYNONYMS = {
    "y": ("a", "yr", "year"),
    "mo": ("month",),
    "d": ("day",),
    "h": ("hr", "hour"),
    "min": ("minute",),
    "s": ("sec", "second"),
    "m": ("meter", "metre"),
    "g": ("gram",),
    "lb": ("pound",),
    "in": ("inch", "inches"),
    "%": ("percent", "pct"),
    "c": ("°c", "degc"),
    "f": ("°f", "degf"),
    "$": ("usd",),
    "€": ("eur",),
}
_SHORT = {
    spelled: short
    for short, words in _SYNONYMS.items()
    for word in words
    for spelled in (word, f"{word}s")
} | {"lbs": "lb"}


def units_of(table: Any) -> Mapping[str, str]:
    """The unit of each column that has one. Only a DataFrame can have any."""
    units = getattr(table, "attrs", {}).get("units")
    # Other libraries use the same key in their own ways.
    return units if isinstance(units, dict) else {}


def refuse_other_units(known: Mapping[str, str], given: Mapping[str, str], source: str) -> None:
    """`source` names the first table. A column without a unit may be in any."""
    for name, unit in given.items():
        if name in known and _meaning(known[name]) != _meaning(unit):
            raise ValueError(
                f"Column {quoted(name)} is in {unit!r}, where {source} has {known[name]!r}: "
                f"convert it to {known[name]!r}. If the two are one unit, {AS_THEY_ARE}."
            )


def check_units(estimator: Any, X: Any, *, reset: bool) -> None:
    """Remember the units of X, or check them against those remembered."""
    if not reset:
        if not getattr(estimator, "extrapolate", False):
            refuse_other_units(getattr(estimator, "_units", {}), units_of(X), "training")
    elif units := units_of(X):
        estimator._units = dict(units)
    else:
        vars(estimator).pop("_units", None)


def _meaning(unit: Any) -> str:
    """One text for the spellings of a unit.

    >>> _meaning("[µg / mL]") == _meaning("ug/ml"), _meaning("Years") == _meaning("yr")
    (True, True)
    """
    text = unicodedata.normalize("NFKC", str(unit)).casefold().replace("\u03bc", "u")
    parts = re.sub(r"[\s()\[\].^]", "", text).split("/")
    return "/".join(_SHORT.get(part, part) for part in parts)
