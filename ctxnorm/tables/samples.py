"""Tables with their samples in columns, and sample sheets that are joined to a table by name."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ctxnorm.core.messages import listed, nearest_names, warn
from ctxnorm.core.names import folded, matching_names
from ctxnorm.tables.cells import (
    TEXT,
    CellGrid,
    Kind,
    are_among,
    as_names,
    as_text,
    classify,
    matches,
    trimmed,
    turned,
)
from ctxnorm.tables.delimited import DelimitedFile
from ctxnorm.tables.formats import block_rows
from ctxnorm.tables.header import HEAD_ROWS, repeated_in
from ctxnorm.tables.non_samples import variables_among
from ctxnorm.tables.reading import NamedColumns, Reading

SPARE_SAMPLES = "samples that only the sheet has"
# What R, pandas and people call a column of row numbers.
_ROW_NUMBERS = re.compile(r"(?i)|unnamed: \d+|x|v1|\.\.\.1|index|row|no\.?|#")
_SAMPLE_NAMES = re.compile(r"(?i)(sample|file|run)?[\W_]*(id|name)?s?")
_NUMBER_LIST = r"[\d.]+(;[\d.]+)+"


class Source(Protocol):
    """A file's table. `unit` is what its rows are numbered by; `row_names` are no features."""

    names: list[str]
    unit: str
    sep: str | None
    row_names: Sequence[int]

    def grids(self) -> Iterator[CellGrid]: ...


class Annotation(NamedTuple):
    """A column of a transposed file that describes its variables, and is no sample."""

    #: Its number in the file, from 1.
    line: int
    #: Its heading, and then a cell for each variable.
    cells: pa.Array

    @property
    def name(self) -> str:
        return as_names(self.cells[:1])[0] or f"column {self.line}"


class SampleSheet:
    """A table with a row for each sample. `column` is the one that names them, if that is given."""

    def __init__(self, source: Source, file_name: str, column: str | None) -> None:
        self.file, self.names, self.grid = repr(file_name), source.names, _whole(source)
        self._shown = [name or f"column {at + 1}" for at, name in enumerate(self.names)]
        self._values = [as_names(self.grid.column(at)) for at in range(len(self.names))]
        self._candidates = [
            at for at, values in enumerate(self._values) if not at or not repeated_in(values)
        ]
        if column is not None:
            if not (found := matching_names(column, self._shown)):
                raise ValueError(
                    f"--sample-column {column!r} is not in {self.file}; "
                    f"{nearest_names(column, self._shown)}."
                )
            self._candidates = [self._shown.index(found[0])]

    def possible_names(self) -> list[str]:
        """All that may be the name of a sample."""
        return [name for at in self._candidates for name in self._values[at] if name]

    def key(self, samples: Collection[str], heading: str) -> int:
        """The column that holds these names, which the table has under that heading."""
        first, wanted = self._candidates[0], set(samples) - {""}
        n_shared = {at: len(wanted.intersection(self._values[at])) for at in self._candidates}
        likely = [at for at, count in n_shared.items() if 2 * count > max(n_shared.values())]
        # Row numbers match samples that are named 1, 2, 3 by mere chance.
        is_numbered = _ROW_NUMBERS.fullmatch(self.names[first])
        if first in likely and not is_numbered:
            return first
        named = [at for at in self._candidates if _names_samples(self.names[at], heading)]
        if not likely:
            return named[0] if is_numbered and named else first
        likely = [at for at in likely if at in named] or likely
        if any(self._values[at] != self._values[likely[0]] for at in likely):
            raise ValueError(
                f"In {self.file}, {listed([self._shown[at] for at in likely])} could each hold the "
                "names of the samples: choose one with --sample-column."
            )
        return likely[0]

    def rows(self, key: int) -> dict[str, int]:
        """Each sample's row, by its name in that column."""
        if repeated := repeated_in(self._values[key]):
            raise ValueError(
                f"{self.file} has more than one row for the sample {listed(repeated)}."
            )
        return {name: at for at, name in enumerate(self._values[key]) if name}


class Transposed:
    """The file's header names the samples, and its first column the variables.

    Attributes
    ----------
    annotations : list of Annotation
        The other columns that are no samples: those that are ignored, and those of text that
        neither the sample sheet nor a row of labels makes a sample.
    key : int or None
        The sample sheet's column of names.
    """

    unit = "column"

    def __init__(
        self, source: Source, named: NamedColumns, reading: Reading, sheet: SampleSheet | None
    ) -> None:
        self.sep, headings, na = source.sep, source.names, reading.na
        if not len((rows := _whole(source)).lines):
            raise ValueError("The table has the names of samples, but no rows of data.")
        n_columns, n_rows = source.n_described if isinstance(source, DelimitedFile) else (0, 0)
        about_samples = rows.lines[:n_rows]
        rows = variables_among(rows, headings, source.unit, na)
        self.names = [headings[0], *as_names(rows.column(0))]
        if repeated := repeated_in(self.names):
            raise ValueError(
                f"More than one row is named {listed(repeated)}: give each its own name."
            )
        self.key = None if sheet is None else sheet.key(headings[1:], headings[0])
        known = set(named.samples if sheet is None or self.key is None else sheet.rows(self.key))
        if sheet is not None and headings[0] in known:
            raise ValueError(
                f"The first column is the sample {headings[0]!r} of {sheet.file}: put a column "
                "with the names of the variables before it."
            )
        are_labels = np.array(named.roles(self.names[1:]), dtype=object) == "label"
        is_about_samples = np.isin(rows.lines, about_samples)
        self.row_names: Sequence[int] = (0, *(np.flatnonzero(is_about_samples) + 1).tolist())
        shown = [name or f"column {at + 1}" for at, name in enumerate(headings)]
        ignored = named.ignored(shown[1:], but_for=self.names[1:])
        if reading.listed_only:
            if not known:
                raise ValueError("--listed-only needs the list of samples: give --samples too.")
            ignored = set(shown[1:])
        # A sample's name may fit a pattern that is meant for variables or annotations.
        ignored -= known
        aside = {at for at, name in enumerate(shown) if at and name in ignored}
        aside |= {at for at in range(1, len(headings))[:n_columns] if headings[at] not in known}
        unknown = [at for at, name in enumerate(headings) if at and name not in known]
        text = _text_columns(rows, unknown, are_labels, na, has_sheet=sheet is not None)

        width = len(headings)
        cells = turned(pa.concat_arrays([pa.array(headings, TEXT), rows.parts[0]]), width)
        were_numbers = np.vstack([np.zeros(width, bool), rows.stored_numbers()]).T
        self._columns = CellGrid(np.arange(width) + 1, [cells], [len(self.names)], were_numbers)
        self.annotations = [
            Annotation(at + 1, self._columns.take(np.array([at])).parts[0])
            for at in sorted(aside | text)
        ]
        if unasked := [shown[at] for at in sorted(text - aside) if headings[at]]:
            warn(
                f"Column {listed(unasked)} holds no numbers, so it is an annotation, not a sample."
            )
        is_empty = are_among(cells, [None, ""]).reshape(width, -1).all(axis=1)
        self._samples = np.setdiff1d(np.flatnonzero(~is_empty), [0, *aside, *text])

    def grids(self) -> Iterator[CellGrid]:
        n_rows = block_rows(len(self.names))
        for start in range(0, len(self._samples), n_rows):
            yield self._columns.take(self._samples[start : start + n_rows])


class WithSampleSheet:
    """A table with a sample sheet's columns after its own, joined by the names of the samples."""

    def __init__(self, table: Source, sheet: SampleSheet) -> None:
        self._table, self._sheet = table, sheet
        self.unit, self.sep = table.unit, table.sep
        if isinstance(table, Transposed) and table.key is not None:
            self._own_key, key = 0, table.key
        else:
            self._own_key, key = _keys(table, sheet)
        self._rows = sheet.rows(key)
        self._joined = [
            at
            for at, name in enumerate(sheet.names)
            if at != key and (at or not _ROW_NUMBERS.fullmatch(name))
        ]
        self.row_names: Sequence[int] = (0, self._own_key, *table.row_names)
        self.names = [*table.names, *(sheet.names[at] for at in self._joined)]
        if shared := repeated_in(self.names):
            raise ValueError(
                f"Both the table and {sheet.file} have a column named {listed(shared)}."
            )

    def grids(self) -> Iterator[CellGrid]:
        seen: list[str] = []
        for grid in self._table.grids():
            seen += (names := as_names(grid.column(self._own_key)))
            if absent := [name for name in names if name not in self._rows]:
                raise self._lacking(absent, self._rows.keys() - seen)
            sheet = self._sheet.grid.take(np.array([self._rows[name] for name in names], dtype=int))
            more = [sheet.column(at) for at in self._joined]
            yield CellGrid(
                grid.lines,
                [*grid.parts, *more],
                [*grid.widths, *[1] * len(more)],
                np.hstack([grid.stored_numbers(), sheet.stored_numbers()[:, self._joined]]),
            )
        if repeated := repeated_in(seen):
            raise ValueError(f"The table has the sample {listed(repeated)} more than once.")
        if unused := sorted(self._rows.keys() - seen):
            lacks = f"The table lacks the sample {listed(unused)} of {self._sheet.file}."
            warn(lacks, topic=SPARE_SAMPLES)

    def _lacking(self, absent: list[str], spare: Collection[str]) -> ValueError:
        start = f"{self._sheet.file} lacks the sample {listed(absent, limit=10)}"
        if sum(name in self._rows for name in self._table.names) > 1:
            is_turned = isinstance(self._table, Transposed)
            return ValueError(f"{start}: {'leave out' if is_turned else 'give'} --transpose.")
        for name in absent[:HEAD_ROWS]:
            if near := _near_match(name, sorted(spare)):
                return ValueError(
                    f"{start}, but has {near!r}, which may be {name!r}: spell them alike."
                )
        if isinstance(self._table, Transposed):
            return ValueError(
                f"{start}: add a row for it, or give an annotation to --ignore; "
                "--listed-only takes all that the sheet lacks for annotations."
            )
        return ValueError(f"{start}: add a row for it.")


def _names_samples(name: str, heading: str) -> bool:
    """Whether a column's name says that it holds samples' names, which stand under `heading`."""
    is_alike = folded(name) == folded(heading) and not _ROW_NUMBERS.fullmatch(name)
    return is_alike or bool(name and _SAMPLE_NAMES.fullmatch(name))


def _keys(table: Source, sheet: SampleSheet) -> tuple[int, int]:
    """The columns of names in a table with its samples in rows, and in the sheet."""
    own = 0
    if _ROW_NUMBERS.fullmatch(table.names[0]):
        shared = set(map(folded, sheet.names)) - {""}
        later = (at for at, name in enumerate(table.names) if at and folded(name) in shared)
        own = next(later, 0)
    first = next((grid for grid in table.grids() if len(grid.lines)), None)
    names = [] if first is None else as_names(first.column(own))
    if own and first is not None and repeated_in(names):
        own, names = 0, as_names(first.column(0))
    return own, sheet.key(names, table.names[own])


def _near_match(name: str, others: Sequence[str]) -> str | None:
    """One that differs only as R or an instrument would change it, or else by a slip.

    >>> _near_match("X1.a", ["1-b", "1-a"]), _near_match("bam/S2.sorted.bam", ["S22", "S2"])
    ('1-a', 'S2')
    """

    def words(text: str) -> str:
        bare = re.sub(r"^x(?=\d)|(?<!\d)0+(?=\d)", "", folded(text))
        return " ".join(["", *re.findall(r"[^\W\d_]+|\d+", bare), ""])

    own, known = words(name), {words(other): other for other in others}
    within = [each for each in known if each.strip() and (each in own or own in each)]
    # s4 is not a slip for s5.
    numbers = re.findall(r"\d+", own)
    alike = [each for each in known if re.findall(r"\d+", each) == numbers]
    found = sorted(within, key=lambda each: abs(len(each) - len(own)))
    found = found or difflib.get_close_matches(own, alike, n=1, cutoff=0.85)
    return known[found[0]] if found and own.strip() else None


def _text_columns(
    rows: CellGrid,
    candidates: list[int],
    are_labels: np.ndarray,
    na: Sequence[str],
    *,
    has_sheet: bool,
) -> set[int]:
    """Those columns of a transposed file that have words or nothing where others have numbers."""
    if not candidates or not len(rows.lines):
        return set()
    head = classify(rows.take(np.arange(min(HEAD_ROWS, len(rows.lines)))), na, {}, {})
    are_numbers = head.kinds[~are_labels[:HEAD_ROWS], 1:] >= Kind.WHOLE
    are_numbers = are_numbers[are_numbers.any(axis=1)]
    if not has_sheet:
        # Every column is a candidate, and the first rows clear nearly all of them.
        candidates = [
            at for at in candidates if 2 * are_numbers[:, at - 1].sum() <= len(are_numbers)
        ]
    if not candidates:
        return set()
    kinds = classify(rows, na, {}, {}).kinds
    are_measured = ~are_labels & (kinds[:, 1:] >= Kind.WHOLE).any(axis=1)
    labels = [as_names(rows.take(np.array([row])).parts[0]) for row in np.flatnonzero(are_labels)]
    found = set()
    for at in candidates if are_measured.any() else ():
        own = kinds[are_measured, at]
        n_words, n_numbers = (own == Kind.WORD).sum(), (own >= Kind.WHOLE).sum()
        has_lists = n_words and matches(rows.column(at), _NUMBER_LIST).any()
        is_empty = has_sheet and not n_numbers
        # A sample whose measurements all failed still has the label of others.
        is_labelled = not has_sheet and any(
            kind > Kind.NULL and cells.count(cells[at]) > 1
            for kind, cells in zip(kinds[are_labels, at], labels, strict=True)
        )
        if (n_words > n_numbers or has_lists or is_empty) and not is_labelled:
            found.add(at)
    return found


def _whole(source: Source) -> CellGrid:
    """All rows in one part, as text."""
    grids, width = [grid for grid in source.grids() if len(grid.lines)], len(source.names)
    return CellGrid(
        np.concatenate([np.empty(0, int), *(grid.lines for grid in grids)]),
        [trimmed(pa.concat_arrays([pa.array([], TEXT), *map(_flat, grids)]))],
        [width],
        np.vstack([np.empty((0, width), bool), *(grid.stored_numbers() for grid in grids)]),
    )


def _flat(grid: CellGrid) -> pa.Array:
    if len(grid.parts) == 1:
        return as_text(grid.parts[0])
    return turned(pa.concat_arrays(list(map(as_text, grid.parts))), len(grid.lines))
