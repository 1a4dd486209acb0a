"""Labels that look alike and mean the same: 1 and 1.0, or é as one character and as two."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype


def composed(label: Any) -> Any:
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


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


def _whole_as_integer(label: Any) -> str:
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if is_whole else label)
