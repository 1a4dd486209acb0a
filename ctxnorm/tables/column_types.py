"""One type for each column, decided from all of its cells."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctxnorm.messages import warn
from ctxnorm.tables.cells import Cells, Kind, is_number, is_string, matches, tidy
from ctxnorm.tables.reading import Role

_CERTAIN = {".": (Kind.POINT, Kind.GROUPED_POINT), ",": (Kind.COMMA, Kind.GROUPED_COMMA)}
_DOUBTFUL = {".": Kind.POINT_OR_THOUSANDS, ",": Kind.COMMA_OR_THOUSANDS}
_OTHER = {".": ",", ",": "."}
_CODE = r"[+-]?(0\d+|\d{16,})"
_MEASURE = r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%$€£¥°]| [^\d\s]{1,5})"
# More different numbers than this are measurements, whatever words stand among them.
_MOST_LEVELS = 10


class Example(NamedTuple):
    line: int
    text: str


class ColumnType(NamedTuple):
    """`is_exact` says that the numbers, written again, would give the text of the file."""

    dtype: pa.DataType
    decimal: str = "."
    is_exact: bool = False

    def convert(self, cells: Cells) -> pa.Array:
        stored, gaps = cells.stored, cells.kinds == Kind.GAP
        if is_string(self.dtype):
            text = tidy(stored.cast(self.dtype))
            return pc.if_else(gaps, pa.scalar(None, self.dtype), text) if gaps.any() else text
        if not is_number(self.dtype) or (stored.type == self.dtype and not gaps.any()):
            return stored
        values = cells.values
        if (thousands := cells.kinds == _DOUBTFUL[_OTHER[self.decimal]]).any():
            values = np.where(thousands, np.round(values * 1000), values)
        return pa.array(values, from_pandas=True).cast(self.dtype)


_TEXT = ColumnType(pa.large_string())


class Survey:
    """What has been seen in a column so far."""

    def __init__(self, name: str, role: Role, unit: str, *, is_outcome: bool = False) -> None:
        self._is_outcome = is_outcome
        self.name, self.role, self._unit = name, role, unit
        self._counts = np.zeros(len(Kind), dtype=np.int64)
        self._first: dict[int, Example] = {}
        self._stored = pa.string()
        self._largest = 0.0
        self._levels: set[float] = set()
        self._spellings: dict[str, float] = {}
        self._has_codes = False
        self._is_exact = role != "feature"
        self._n_measures = 0

    @property
    def marks(self) -> set[str]:
        """The decimal marks that the column shows beyond doubt."""
        return {mark for mark, kinds in _CERTAIN.items() if self._has(*kinds)}

    @property
    def is_empty(self) -> bool:
        return not self._counts[Kind.NAN :].any()

    @property
    def has_words(self) -> bool:
        return self._has(Kind.WORD)

    def add(self, lines: np.ndarray, cells: Cells) -> None:
        self._stored = cells.stored.type
        counts = np.bincount(cells.kinds, minlength=len(Kind))
        self._counts += counts
        for kind in np.flatnonzero(counts).tolist():
            row = int((cells.kinds == kind).argmax())
            if kind not in self._first or lines[row] < self._first[kind].line:
                self._first[kind] = Example(int(lines[row]), cells.text(row))
        is_numeric = cells.kinds >= Kind.WHOLE
        values = cells.values[is_numeric]
        self._largest = max(self._largest, np.abs(values).max(initial=0))
        if not is_string(self._stored):
            return
        if (self.role == "feature" or self._is_outcome) and len(self._levels) <= _MOST_LEVELS:
            self._levels.update(np.unique(values)[: _MOST_LEVELS + 1].tolist())
        if self.role == "feature":
            if counts[Kind.WORD]:
                self._n_measures += matches(cells.stored, _MEASURE).sum()
        elif not self.has_words and not self._has_codes and len(values):
            self._add_spellings(tidy(cells.stored.filter(is_numeric)), values)

    def decide(self, *, given: str | None, usual: Collection[str]) -> ColumnType:
        """`given` is --decimal, and `usual` the decimal marks that the file makes likely."""
        if not is_string(self._stored):
            return self._stored_type()
        if self.role == "feature" or self._is_measured_outcome():
            return self._feature_type(given, usual)
        n_numbers = self._counts[Kind.WHOLE :].sum()
        if self._has(Kind.WORD, Kind.INFINITE, Kind.NULL) or self._has_codes or not n_numbers:
            return _TEXT
        try:
            decimal = self._decimal(given, usual)
        except ValueError:
            return _TEXT
        return _TEXT if self._has_twins(decimal) else self._numeric(decimal)

    def place(self, *kinds: Kind) -> str:
        """The start of a message about the first cell of these kinds, by default of any."""
        line, text = self._example(*(kinds or list(Kind)[Kind.NAN :]))
        return f"{self._unit.capitalize()} {line} has {text[:60]!r} in column {self.name!r}"

    def _has(self, *kinds: Kind) -> bool:
        return any(kind in self._first for kind in kinds)

    def _is_measured_outcome(self) -> bool:
        """Then 25.5 and 25.50 are one number, and a rare word is a slip and not a class."""
        has_fractions = bool(self.marks) or self._has(*_DOUBTFUL.values())
        is_numeric = 3 * self._counts[Kind.WORD] < self._counts[Kind.WHOLE :].sum()
        is_varied = len(self._levels) > _MOST_LEVELS
        return bool(self._is_outcome and is_varied and has_fractions and is_numeric)

    def _example(self, *kinds: Kind) -> Example:
        return min(self._first[kind] for kind in kinds if kind in self._first)

    def _add_spellings(self, text: pa.Array, values: np.ndarray) -> None:
        encoded = text.dictionary_encode()
        distinct = encoded.dictionary
        numbers = np.empty(len(distinct))
        numbers[encoded.indices.to_numpy()] = values
        self._has_codes = bool(matches(distinct, _CODE).any())
        self._is_exact &= pa.array(numbers).cast(text.type).equals(distinct)
        if self.role == "label":
            self._spellings.update(zip(distinct.to_pylist(), numbers.tolist(), strict=True))

    def _has_twins(self, decimal: str) -> bool:
        """Whether two labels, such as 1.1 and 1.10, are one number. 3 and 3.0 are one label."""
        seen: dict[float, str] = {}
        for text, number in self._spellings.items():
            if re.fullmatch(rf"[+-]?\d+[{_OTHER[decimal]}]\d{{3}}", text):
                number = round(number * 1000)
            twin = seen.setdefault(number, text)
            if twin != text and not (
                number % 1 == 0 and twin.partition(decimal)[0] == text.partition(decimal)[0]
            ):
                warn(
                    f"Column {self.name!r} has both {twin!r} and {text!r}, so it is read as text "
                    "to keep them apart; spell them alike if they are one number."
                )
                return True
        return False

    def _stored_type(self) -> ColumnType:
        stored = self._stored
        if self.role == "feature" and self._has(Kind.INFINITE):
            raise self._stray(Kind.INFINITE)
        if self.role != "unused" and pa.types.is_nested(stored):
            raise ValueError(f"Column {self.name!r} holds lists or records: give it to --ignore.")
        if pa.types.is_integer(stored) and self._has(Kind.GAP):
            is_code = self.role != "feature" and self._largest >= 2**53
            return _TEXT if is_code else ColumnType(pa.float64())
        if pa.types.is_decimal(stored) or pa.types.is_null(stored):
            return ColumnType(pa.float64())
        return ColumnType(stored)

    def _feature_type(self, given: str | None, usual: Collection[str]) -> ColumnType:
        n_words, n_numbers = self._counts[Kind.WORD], self._counts[Kind.WHOLE :].sum()
        if not n_words:
            if self._has(Kind.INFINITE):
                raise self._stray(Kind.INFINITE)
            return self._numeric(self._decimal(given, usual))
        if n_numbers:
            is_rare = n_words == 1 or 3 * n_words < n_numbers
            is_measured = len(self._levels) > _MOST_LEVELS or (self.marks and n_words <= n_numbers)
            if is_rare or is_measured:
                raise self._stray(Kind.WORD)
            warn(
                f"{self.place(Kind.WORD)}, which mixes words and numbers and is read as "
                "categories; if a word marks a missing value, give it to --na."
            )
        elif 2 * self._n_measures > n_words:
            warn(
                f"{self.place(Kind.WORD)}, which is read as categories; remove the unit from its "
                "cells to have it read as numbers."
            )
        return _TEXT

    def _stray(self, kind: Kind) -> ValueError:
        start = f"{self.place(kind)}, which otherwise holds numbers: correct it,"
        as_gap = "give it to --na if it marks a missing value"
        if self._is_outcome:
            return ValueError(f"{start} or {as_gap}.")
        return ValueError(f"{start} {as_gap}, or give the column to --ignore.")

    def _numeric(self, decimal: str) -> ColumnType:
        others = set(self._first) - {Kind.WHOLE, _DOUBTFUL[_OTHER[decimal]]}
        is_whole = not others and self._largest < 2**53
        return ColumnType(pa.int64() if is_whole else pa.float64(), decimal, self._is_exact)

    def _decimal(self, given: str | None, usual: Collection[str]) -> str:
        marks = sorted(self.marks, key=lambda mark: -self._counts[list(_CERTAIN[mark])].sum())
        doubtful = [mark for mark, kind in _DOUBTFUL.items() if self._has(kind)]
        mark = given or next(iter(marks or doubtful), ".")
        other = _OTHER[mark]
        if other in marks:
            cause = "--decimal gives" if given else "other cells have"
            raise ValueError(
                f"{self.place(*_CERTAIN[other])}, but {cause} the decimal mark {mark!r}: write "
                "all its numbers with one mark, the one in --decimal."
            )
        if given:
            return mark
        # A lone 1,779 among 1.365 and 0.418 is more likely a slip than a thousand.
        if other in doubtful and not self._has(_CERTAIN[mark][1]):
            raise self._ambiguous(other)
        if doubtful and not marks and set(usual) != {mark}:
            raise self._ambiguous(mark)
        return mark

    def _ambiguous(self, mark: str) -> ValueError:
        return ValueError(
            f"{self.place(_DOUBTFUL[mark])}, where {mark!r} could mark decimals or thousands: "
            f"give --decimal '{mark}' for decimals or --decimal '{_OTHER[mark]}' for thousands."
        )
