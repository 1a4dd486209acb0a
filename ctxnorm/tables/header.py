"""Which row names the columns, and the rows below it as columns."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctxnorm.messages import listed
from ctxnorm.tables.cells import PADDING, looks_numeric
from ctxnorm.tables.formats import check_width
from ctxnorm.tables.non_samples import is_note
from ctxnorm.tables.reading import NamedColumns

#: How far down the header is looked for.
HEAD_ROWS = 200


class FileRow(NamedTuple):
    line: int
    cells: list[str]


class Header(NamedTuple):
    """A name is empty where the file gives none."""

    line: int
    names: list[str]


def head_rows(rows: Iterable[tuple[int, Sequence[str]]]) -> Iterator[FileRow]:
    """The rows that hold something, without padding."""
    for line, cells in rows:
        check_width(len(cells))
        cells = [unicodedata.normalize("NFC", cell.strip(PADDING)) for cell in cells]
        if any(cells):
            yield FileRow(line, cells)


def find_header(head: list[FileRow], named: NamedColumns, *, is_first: bool, unit: str) -> Header:
    """The row with most of the named columns, or else the first as wide as the table."""
    row = head[0] if is_first else _likeliest(head, named, unit)
    check_names(row.cells, f"The header ({unit} {row.line})")
    return Header(row.line, row.cells)


def check_names(names: Sequence[str], subject: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(
            f"{subject} has more than one column named {listed(repeated)}: give each its own "
            "name, or, if the names stand elsewhere, count the rows above them in --skip-rows."
        )


def as_columns(
    block: Iterable[tuple[int, list[str]]], names: Sequence[str], *, unit: str, may_be_short: bool
) -> tuple[np.ndarray, list[pa.Array]]:
    """The rows that hold something as one array for each name, with their lines."""
    # Laid end to end as they come: a list kept for each row would keep the garbage collector busy.
    numbers, sizes, flat = [], [], []
    for line, texts in block:
        numbers.append(line)
        sizes.append(len(texts))
        flat += texts
    lines, lengths = np.array(numbers), np.array(sizes)
    cells = pc.utf8_trim(pa.array(flat, pa.string()), PADDING)
    starts = np.cumsum(lengths) - lengths
    filled_before = np.zeros(len(cells) + 1, dtype=np.int32)
    np.cumsum(pc.binary_length(cells).to_numpy() > 0, out=filled_before[1:])
    n_filled = filled_before[starts + lengths] - filled_before[starts]
    is_long = filled_before[starts + np.minimum(lengths, len(names))] - filled_before[starts]
    is_long = is_long < n_filled
    n_named = max(at for at, name in enumerate(names) if name) + 1
    is_short = (lengths < n_named) & (n_filled > 0) & (not may_be_short)
    for row in np.flatnonzero(is_long | is_short):
        texts = cells[starts[row] : starts[row] + lengths[row]].to_pylist()
        if is_long[row] or not (n_filled[row] == 1 and is_note(texts[0])):
            raise _ragged(f"{unit.capitalize()} {lines[row]}", texts, len(names), unit)
    kept = n_filled > 0
    starts, lengths = starts[kept], lengths[kept]
    return lines[kept], [
        cells.take(pa.array(starts + at, mask=lengths <= at)) for at in range(len(names))
    ]


def _ragged(place: str, cells: list[str], width: int, unit: str) -> ValueError:
    if len(cells) > width:
        problem = f"has {next(filter(None, cells[width:]))[:60]!r} beyond the last"
    else:
        problem = f"ends with {cells[-1][:60]!r} after {len(cells)}"
    flag = "--sep and --skip-rows" if unit == "line" else "--skip-rows"
    return ValueError(
        f"{place} {problem} of the header's {width} columns: mend that {unit}, or check {flag}."
    )


def _likeliest(head: list[FileRow], named: NamedColumns, unit: str) -> FileRow:
    width = median_high(_n_filled(row) for row in head[len(head) // 2 :])

    def is_wide(row: FileRow) -> bool:
        # A column of row numbers has no name.
        return 3 * (_n_filled(row) + (_n_filled(row) > 1 and not row.cells[0])) > 2 * width

    first = next(row for row in head if is_wide(row))
    # Further down, a row with numbers is a sample, even if a cell of it equals a column's name.
    candidates = [
        row
        for row in head
        if row.line <= first.line
        or (row is not head[-1] and not any(map(looks_numeric, row.cells)))
    ]
    candidates = [row for row in candidates if _n_filled(row) > 1] or [first]
    best = max(candidates, key=lambda row: (named.count_in(row.cells), _n_filled(row)))
    if not named.count_in(best.cells):
        best = first
        if 2 * sum(map(looks_numeric, first.cells)) > _n_filled(first):
            raise _no_header(first, unit)
    for row in head:
        is_full = _n_filled(row) >= width
        if row.line < best.line and is_full and width > 2 and any(map(looks_numeric, row.cells)):
            raise ValueError(
                f"{unit.capitalize()} {row.line} ({listed(row.cells, 3)}) looks like data but "
                f"stands above the column names: to leave it out, give --skip-rows {best.line - 1}."
            )
    return best


def _no_header(row: FileRow, unit: str) -> ValueError:
    return ValueError(
        f"{unit.capitalize()} {row.line} ({listed(row.cells, 3)}) looks like data, not column "
        f"names: add a header, or give --skip-rows {row.line - 1} if this is one."
    )


def _n_filled(row: FileRow) -> int:
    return len(row.cells) - row.cells.count("")
