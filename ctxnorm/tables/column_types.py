"""One type for each column, decided from all of its cells."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctxnorm.core.messages import listed, warn
from ctxnorm.tables.cells import CODE, TEXT, Block, Kind, is_string, matches, tidy
from ctxnorm.tables.reading import Role

# More different numbers than this are measurements, whatever words stand among them.
_MOST_LEVELS = 10
_CERTAIN = {".": (Kind.POINT, Kind.GROUPED_POINT), ",": (Kind.COMMA, Kind.GROUPED_COMMA)}
_DOUBTFUL = {".": Kind.POINT_OR_THOUSANDS, ",": Kind.COMMA_OR_THOUSANDS}
_OTHER = {".": ",", ",": "."}
_MEASURE = re.compile(r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+( ?[%$€£¥°]| [^\d\s]{1,5})")
_REGIONS = {"EU", "EUR", "EMEA", "APAC", "LATAM", "ASIA", "OC", "ZA"}


class ColumnType(NamedTuple):
    dtype: pa.DataType
    decimal: str = "."


_TEXT = ColumnType(TEXT)


class Survey:
    """What the cells of every column have shown so far.

    Arrays have an entry for each column. Only columns that are no features are read singly.
    """

    def __init__(self, roles: Sequence[Role]) -> None:
        self.roles, width = roles, len(roles)
        self.counts = np.zeros((width, len(Kind)), dtype=np.int64)
        #: The line and the text of the first cell of each kind.
        self.first_lines = np.full(self.counts.shape, np.iinfo(np.int64).max)
        self.first_texts = np.empty(self.counts.shape, dtype=object)
        self.largest = np.zeros(width)
        self._levels = np.full((_MOST_LEVELS + 1, width), np.nan)
        self.has_codes = np.zeros(width, dtype=bool)
        self._others = np.flatnonzero(np.array(roles) != "feature").tolist()
        self.spellings: dict[int, dict[str, float]] = {at: {} for at in self._others}
        self.stored: list[pa.DataType] = []

    @property
    def is_varied(self) -> np.ndarray:
        return ~np.isnan(self._levels[-1])

    def add(self, block: Block) -> None:
        grid, kinds, values = block
        self.stored = self.stored or [
            kind
            for part, width in zip(grid.parts, grid.widths, strict=True)
            for kind in [part.type] * width
        ]
        for kind in range(kinds.min(), kinds.max() + 1):
            if (is_kind := kinds == kind).any():
                self._add_kind(block, kind, is_kind)
        if (are_whole := self.counts[:, Kind.POINT] == 0).any():
            sizes = np.abs(values[:, are_whole])
            sizes[np.isinf(sizes)] = 0
            self.largest[are_whole] = np.fmax(self.largest[are_whole], np.fmax.reduce(sizes))
        # The first rows nearly always settle it.
        for rows in (slice(4 * _MOST_LEVELS), slice(4 * _MOST_LEVELS, None)):
            self._add_levels(values[rows])
        for at in self._others:
            if is_string(self.stored[at]) and not (
                self.counts[at, Kind.WORD] or self.has_codes[at]
            ):
                self._add_spellings(block, at)

    def _add_kind(self, block: Block, kind: int, is_kind: np.ndarray) -> None:
        counts, lines = np.count_nonzero(is_kind, axis=0), block.grid.lines
        self.counts[:, kind] += counts
        columns = np.flatnonzero((counts > 0) & (self.first_lines[:, kind] > lines[0]))
        rows = is_kind[:, columns].argmax(axis=0)
        is_earlier = lines[rows] < self.first_lines[columns, kind]
        rows, columns = rows[is_earlier], columns[is_earlier]
        self.first_lines[columns, kind] = lines[rows]
        self.first_texts[columns, kind] = block.grid.texts(rows, columns)

    def _add_levels(self, values: np.ndarray) -> None:
        is_open = ~self.is_varied & self.counts[:, Kind.WHOLE :].any(axis=1)
        ordered = np.sort(np.vstack([self._levels[:, is_open], values[:, is_open]]), axis=0)
        ordered[1:][ordered[1:] == ordered[:-1]] = np.nan
        self._levels[:, is_open] = np.sort(ordered, axis=0)[: _MOST_LEVELS + 1]

    def _add_spellings(self, block: Block, at: int) -> None:
        is_numeric = block.kinds[:, at] >= Kind.WHOLE
        encoded = block.grid.column(at).filter(is_numeric).dictionary_encode()
        distinct, numbers = tidy(encoded.dictionary), np.empty(len(encoded.dictionary))
        numbers[encoded.indices.to_numpy()] = block.values[is_numeric, at]
        self.has_codes[at] = matches(distinct, CODE).any()
        if self.roles[at] == "label":
            self.spellings[at].update(zip(distinct.to_pylist(), numbers.tolist(), strict=True))


def shown_marks(survey: Survey) -> set[str]:
    """The decimal marks that columns of numeric features show beyond doubt."""
    counts = survey.counts[
        (np.array(survey.roles) == "feature") & (survey.counts[:, Kind.WORD] == 0)
    ]
    return {mark for mark, kinds in _CERTAIN.items() if counts[:, kinds].any()}


def has_unit(text: str) -> bool:
    return bool(_MEASURE.fullmatch(text))


def check_units_in_cells(name: str, words: Collection[str]) -> None:
    """A few doses can be categories. Measurements cannot, whatever their units."""
    measures = sorted(filter(has_unit, words))
    if len(measures) > max(_MOST_LEVELS, len(words) / 2):
        by_unit = {re.sub(r"[-\d., ]", "", text): text for text in measures}
        if len(by_unit) > 1:
            raise ValueError(
                f"Column {name!r} has numbers with different units, such as "
                f"{listed(by_unit.values(), 3)}: convert them to one, or give it to --ignore."
            )
    if 2 * len(measures) >= len(words) > 0:
        warn(
            f"Column {name!r} has {measures[0]!r}, and is read as categories; remove the unit from "
            "its cells, or give them all the same one, to have it read as numbers."
        )


def refuse_lost_region(name: str, words: set[str]) -> None:
    """Beside EU, NA is more likely North America than a missing value."""
    if "NA" in words and (regions := sorted(words & _REGIONS)):
        raise ValueError(
            f"Column {name!r} has 'NA' beside {listed(regions)}: give --not-na NA if it is a "
            "label, or --na NA if it marks a missing value."
        )


def trailing_zeros(spellings: Mapping[str, float], decimal: str) -> dict[str, str]:
    """The fractions that are written with a needless zero, by their shortest spelling.

    >>> trailing_zeros({"1,10": 1.1, "1,2": 1.2, "3,0": 3.0}, ",")
    {'1.1': '1.10'}
    """
    return {
        repr(number): text.replace(decimal, ".")
        for text, number in spellings.items()
        if number % 1 and re.fullmatch(rf"[+-]?\d*[{decimal}]\d*0", text)
    }


class Spelling:
    """Whether a column's text would lose anything if it were written as numbers."""

    def __init__(self, role: Role) -> None:
        self._role, self._is_code, self._ends_in_zero = role, False, False
        self._n_decimals: set[int] = set()

    def add(self, text: pa.Array, numbers: pa.Array) -> None:
        """Some more cells, and what they were read as."""
        text, numbers = tidy(text.filter(numbers.is_valid())), numbers.drop_null()
        self._is_code |= bool(matches(text, CODE).any())
        if self._role == "label":
            self._is_code |= not numbers.cast(text.type).equals(text)
        if self._role != "unused":
            return
        fractions = text.filter(matches(text, r"\d+\.\d+"))
        self._ends_in_zero |= bool(matches(fractions, r".*\.\d*[1-9]0+").any())
        lengths = pc.binary_length(pc.replace_substring_regex(fractions, r".*\.", ""))
        self._n_decimals |= set(pc.unique(lengths).to_pylist())

    @property
    def matters(self) -> bool:
        """It does for 007, for a label 20.0, and in an unused column for 1.10 beside 1.2."""
        return self._is_code or (self._ends_in_zero and len(self._n_decimals) > 1)


def with_thousands(kinds: np.ndarray, values: np.ndarray, has_comma: np.ndarray) -> np.ndarray:
    """The values, with 1.234 or 1,234 as a thousand where the column has the other decimal mark."""
    is_thousand = kinds == np.where(has_comma, _DOUBTFUL["."], _DOUBTFUL[","]).astype(np.int8)
    return np.where(is_thousand, np.round(values * 1000), values) if is_thousand.any() else values


class Column:
    """What the survey found in one column."""

    def __init__(self, survey: Survey, at: int, name: str, unit: str, *, is_outcome: bool) -> None:
        self._survey, self._at, self._unit, self._is_outcome = survey, at, unit, is_outcome
        self.name, self.role, self._stored = name, survey.roles[at], survey.stored[at]
        self._counts = survey.counts[at]

    @property
    def marks(self) -> set[str]:
        """The decimal marks that the column shows beyond doubt."""
        return {mark for mark, kinds in _CERTAIN.items() if self._has(*kinds)}

    @property
    def _is_varied(self) -> bool:
        return bool(self._survey.is_varied[self._at])

    def decide(self, *, given: str | None, usual: Collection[str]) -> ColumnType:
        """`given` is --decimal, and `usual` the decimal marks that the file makes likely."""
        if not is_string(self._stored):
            return self._stored_type()
        if self.role == "feature" or self._is_measured_outcome():
            return self._feature_type(given, usual)
        n_numbers = self._counts[Kind.WHOLE :].sum()
        if (
            self._has(Kind.WORD, Kind.INFINITE, Kind.NULL)
            or self._survey.has_codes[self._at]
            or not n_numbers
        ):
            return _TEXT
        try:
            decimal = self._decimal(given, usual)
        except ValueError:
            return _TEXT
        return _TEXT if self._has_twins(decimal) else self._numeric(decimal)

    def place(self, *kinds: Kind) -> str:
        """The start of a message about the first cell of these kinds, by default of any."""
        line, text = self._example(*kinds or list(Kind)[Kind.NAN :])
        across = "row" if self._unit == "column" else "column"
        return f"{self._unit.capitalize()} {line} has {text[:60]!r} in {across} {self.name!r}"

    def _has(self, *kinds: Kind) -> bool:
        return any(self._counts[kind] for kind in kinds)

    def _is_measured_outcome(self) -> bool:
        """Then 25.5 and 25.50 are one number, and a rare word is a slip and not a class."""
        has_fractions = bool(self.marks) or self._has(Kind.UNMARKED, *_DOUBTFUL.values())
        is_numeric = 3 * self._counts[Kind.WORD] < self._counts[Kind.WHOLE :].sum()
        return bool(self._is_outcome and self._is_varied and has_fractions and is_numeric)

    def _example(self, *kinds: Kind) -> tuple[int, str]:
        kind = min(kinds, key=self._survey.first_lines[self._at].__getitem__)
        return self._survey.first_lines[self._at, kind], self._survey.first_texts[self._at, kind]

    def _has_twins(self, decimal: str) -> bool:
        """Whether two labels, such as 1.1 and 1.10, are one number. 3 and 3.0 are one label."""
        seen: dict[float, str] = {}
        for text, number in self._survey.spellings[self._at].items():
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
            is_code = self.role != "feature" and self._survey.largest[self._at] >= 2**53
            return _TEXT if is_code else ColumnType(pa.float64())
        if pa.types.is_decimal(stored) and self.role != "feature" and stored.precision > 15:
            # A float would merge labels such as 10**17 and 10**17 + 1.
            return (
                _TEXT
                if self._survey.largest[self._at] >= 1e15 or stored.scale > 9
                else ColumnType(pa.float64())
            )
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
            has_fractions = self.marks or self._has(Kind.UNMARKED)
            is_measured = self._is_varied or (has_fractions and n_words <= n_numbers)
            if is_rare or is_measured:
                raise self._stray(Kind.WORD)
            warn(
                f"{self.place(Kind.WORD)}, which mixes words and numbers and is read as "
                "categories; if a word marks a missing value, give it to --na."
            )
        return _TEXT

    def _stray(self, kind: Kind) -> ValueError:
        start = f"{self.place(kind)}, which otherwise holds numbers: correct it,"
        as_gap = "give it to --na if it marks a missing value"
        if self._is_outcome:
            return ValueError(f"{start} or {as_gap}.")
        return ValueError(f"{start} {as_gap}, or give the column to --ignore.")

    def _numeric(self, decimal: str) -> ColumnType:
        n_whole = self._counts[Kind.WHOLE] + self._counts[_DOUBTFUL[_OTHER[decimal]]]
        is_whole = n_whole == self._counts.sum() and self._survey.largest[self._at] < 2**53
        return ColumnType(pa.int64() if is_whole else pa.float64(), decimal)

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
