"""Rows of cells as a file stores them, in a form whose cost does not grow with their width."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

TEXT = pa.large_string()


class Grid:
    """Some rows, with the line on which each starts.

    Each part holds neighbouring columns, row after row. A text file has one part, and a file of
    typed columns has one for each.
    """

    def __init__(self, lines: np.ndarray, parts: Sequence[pa.Array], widths: Sequence[int]) -> None:
        self.lines, self.parts, self.widths = lines, parts, widths
        self.starts = [0, *accumulate(widths)]

    def column(self, at: int) -> pa.Array:
        which = bisect_right(self.starts, at) - 1
        part, width = self.parts[which], self.widths[which]
        return (
            part if width == 1 else part.take(np.arange(at - self.starts[which], len(part), width))
        )

    def texts(self, rows: np.ndarray, columns: np.ndarray) -> list[str]:
        """The cells at these pairs of positions. The columns must be in order."""
        which, found = np.searchsorted(self.starts, columns, side="right") - 1, []
        for at, pairs in zip(*_runs(which), strict=True):
            cells = rows[pairs] * self.widths[at] + columns[pairs] - self.starts[at]
            found += self.parts[at].take(cells).to_pylist()
        return ["" if cell is None else str(cell) for cell in found]

    def take(self, rows: np.ndarray) -> "Grid":
        parts = [
            part.take((rows[:, None] * width + np.arange(width)).ravel())
            for part, width in zip(self.parts, self.widths, strict=True)
        ]
        return Grid(self.lines[rows], parts, self.widths)


def turned(cells: pa.Array, width: int) -> pa.Array:
    """Cells that were laid out row after row, column after column."""
    return cells.take(np.arange(len(cells)).reshape(-1, width).T.ravel())


def _runs(codes: np.ndarray) -> tuple[list[int], list[np.ndarray]]:
    distinct, firsts = np.unique(codes, return_index=True)
    return distinct.tolist(), np.split(np.arange(len(codes)), firsts)[1:]
