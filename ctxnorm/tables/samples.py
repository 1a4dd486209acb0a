"""Tables with their samples in columns, and sample sheets that are joined to a table by name."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from ctxnorm.core.messages import listed, warn
from ctxnorm.tables.cells import TEXT, CellGrid, as_names, as_text, trimmed, turned
from ctxnorm.tables.formats import block_rows
from ctxnorm.tables.header import as_grid, repeated_in

SPARE_SAMPLES = "samples that only the sheet has"


class Source(Protocol):
    """A file's table. `unit` is what its rows are numbered by; `row_names` are no features."""

    names: list[str]
    unit: str
    sep: str | None
    row_names: Sequence[int]

    def grids(self) -> Iterator[CellGrid]: ...


class Transposed:
    """The file's header names the samples, and its first column the variables."""

    unit = "column"
    row_names: Sequence[int] = (0,)

    def __init__(self, source: Source) -> None:
        self.sep, width = source.sep, len(source.names)
        cells = _all_cells(source, above=source.names)
        self._cells = trimmed(turned(cells, width))
        self.names = as_names(self._cells[: len(cells) // width])
        if repeated := repeated_in(self.names):
            raise ValueError(
                f"More than one row is named {listed(repeated)}: give each its own name."
            )

    def grids(self) -> Iterator[CellGrid]:
        width = len(self.names)
        lines, n_rows = np.arange(len(self._cells) // width) + 1, block_rows(width)
        for start in range(1, len(lines), n_rows):
            cells = self._cells[start * width : (start + n_rows) * width]
            yield as_grid(
                lines[start : start + n_rows],
                np.full(len(cells) // width, width),
                cells,
                self.names,
            )


class WithSampleSheet:
    """A table with a sample sheet's columns after its own. The first columns of both match."""

    def __init__(self, table: Source, sheet: Source, sheet_name: str) -> None:
        self._table, self._sheet_name = table, repr(sheet_name)
        self.unit, self.sep = table.unit, table.sep
        self.row_names: Sequence[int] = (0, *table.row_names)
        self.names = [*table.names, *sheet.names[1:]]
        if shared := repeated_in(self.names):
            raise ValueError(
                f"Both the table and {sheet_name!r} have a column named {listed(shared)}."
            )
        cells, width = _all_cells(sheet), len(sheet.names)
        self._sheet = CellGrid(np.arange(len(cells) // width), [cells], [width])
        samples = as_names(self._sheet.column(0))
        if repeated := repeated_in(samples):
            raise ValueError(
                f"{sheet_name!r} has more than one row for the sample {listed(repeated)}."
            )
        self._rows = {name: at for at, name in enumerate(samples) if name}

    def grids(self) -> Iterator[CellGrid]:
        seen: list[str] = []
        for grid in self._table.grids():
            seen += (names := as_names(grid.column(0)))
            if absent := [name for name in names if name not in self._rows]:
                is_turned = sum(name in self._rows for name in self._table.names) > 1
                mend = "give --transpose" if is_turned else "add a row for it"
                raise ValueError(f"{self._sheet_name} lacks the sample {listed(absent)}: {mend}.")
            sheet = self._sheet.take(np.array([self._rows[name] for name in names], dtype=int))
            more = [sheet.column(at) for at in range(1, sheet.widths[0])]
            yield CellGrid(grid.lines, [*grid.parts, *more], [*grid.widths, *[1] * len(more)])
        if repeated := repeated_in(seen):
            raise ValueError(f"The table has the sample {listed(repeated)} more than once.")
        if unused := sorted(self._rows.keys() - seen):
            lacks = f"The table lacks the sample {listed(unused)} of {self._sheet_name}."
            warn(lacks, topic=SPARE_SAMPLES)


def _all_cells(source: Source, above: Sequence[str] = ()) -> pa.Array:
    """As text, row after row, following the cells `above`."""
    return pa.concat_arrays([pa.array(above, TEXT), *map(_flat, source.grids())])


def _flat(grid: CellGrid) -> pa.Array:
    if len(grid.parts) == 1 or not len(grid.lines):
        return as_text(grid.parts[0])
    return turned(pa.concat_arrays(list(map(as_text, grid.parts))), len(grid.lines))
