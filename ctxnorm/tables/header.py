"""Which row names the columns, and the rows below it as columns."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ctxnorm.core.messages import listed
from ctxnorm.tables.cells import PADDING, CellGrid, looks_numeric
from ctxnorm.tables.non_samples import is_note
from ctxnorm.tables.reading import NamedColumns

#: How far down the header is looked for.
HEAD_ROWS = 200


class FileRow(NamedTuple):
    line: int
    cells: list[str]


def head_rows(rows: Iterable[tuple[int, Sequence[str]]]) -> Iterator[FileRow]:
    """The rows that hold something, without padding."""
    for line, cells in rows:
        cells = [unicodedata.normalize("NFC", cell.strip(PADDING)) for cell in cells]
        if any(cells):
            yield FileRow(line, cells)


def find_header(head: list[FileRow], named: NamedColumns, *, is_first: bool, unit: str) -> FileRow:
    """The row with most of the named columns, or else the first as wide as the table."""
    row = head[0] if is_first else _likeliest(head, named, unit)
    # A context's own row holds its name, but also each of its values several times.
    is_header = named.count_in(row.cells) and not repeated_in(row.cells)
    for other in head[1:] if not is_header and named.count_in(row.cells[1:]) == 0 else ():
        if named.is_label(other.cells[0]) and all(other.cells[1:3]):
            raise ValueError(
                f"{other.cells[0]!r} heads {unit} {other.line} and no column, so the samples seem "
                "to be in columns: give --transpose."
            )
    check_names(row.cells, f"The header ({unit} {row.line})")
    return row


def repeated_in(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if name and count > 1]


def check_names(names: Sequence[str], subject: str) -> None:
    if repeated := repeated_in(names):
        raise ValueError(
            f"{subject} has more than one column named {listed(repeated)}: give each its own "
            "name, or, if the names stand elsewhere, count the rows above them in --skip-rows."
        )


def as_grid(
    lines: np.ndarray,
    lengths: np.ndarray,
    cells: pa.Array,
    names: Sequence[str],
    *,
    unit: str = "line",
    may_be_short: bool = False,
) -> CellGrid:
    """The rows that hold something, from trimmed cells end to end. Ragged ones are refused."""
    width, starts = len(names), np.cumsum(lengths) - lengths
    bytes_before = np.frombuffer(cells.buffers()[1], np.int64)[cells.offset :]
    kept = bytes_before[starts + lengths] > bytes_before[starts]
    if kept.all() and (lengths == width).all():
        return CellGrid(lines, [cells], [width])
    is_long = bytes_before[starts + lengths] > bytes_before[starts + np.minimum(lengths, width)]
    n_named = max(at for at, name in enumerate(names) if name) + 1
    for row in np.flatnonzero(is_long | ((lengths < n_named) & kept & (not may_be_short))):
        texts = cells[starts[row] : starts[row] + lengths[row]].to_pylist()
        if is_long[row] or any(texts[1:]) or not is_note(texts[0]):
            raise _ragged(f"{unit.capitalize()} {lines[row]}", texts, width, unit)
    places, is_absent = (
        starts[kept, None] + np.arange(width),
        lengths[kept, None] <= np.arange(width),
    )
    return CellGrid(
        lines[kept], [cells.take(pa.array(places.ravel(), mask=is_absent.ravel()))], [width]
    )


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
        # Above row names the header has an empty corner, which a row of data lacks.
        has_corner = not first.cells[0] and all(row.cells[0] for row in head if row is not first)
        if 2 * sum(map(looks_numeric, first.cells)) > _n_filled(first) and not has_corner:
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
