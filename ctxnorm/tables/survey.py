"""What the cells of every column have shown so far."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ctxnorm.tables.cells import CODE, Block, Kind, is_string, matches, tidy
from ctxnorm.tables.reading import Role

#: More different numbers than this are measurements, whatever words stand among them.
MOST_LEVELS = 10


class Survey:
    """Arrays have an entry for each column. Only columns that are no features are read singly."""

    def __init__(self, roles: Sequence[Role]) -> None:
        self.roles, width = roles, len(roles)
        self.counts = np.zeros((width, len(Kind)), dtype=np.int64)
        #: The line and the text of the first cell of each kind.
        self.first_lines = np.full(self.counts.shape, np.iinfo(np.int64).max)
        self.first_texts = np.empty(self.counts.shape, dtype=object)
        self.largest = np.zeros(width)
        self._levels = np.full((MOST_LEVELS + 1, width), np.nan)
        self.has_codes = np.zeros(width, dtype=bool)
        #: Whether the numbers, written again, would give the text of the file.
        self.is_exact = np.array(roles) != "feature"
        self._others = np.flatnonzero(self.is_exact).tolist()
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
        for rows in (slice(4 * MOST_LEVELS), slice(4 * MOST_LEVELS, None)):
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
        self._levels[:, is_open] = np.sort(ordered, axis=0)[: MOST_LEVELS + 1]

    def _add_spellings(self, block: Block, at: int) -> None:
        is_numeric = block.kinds[:, at] >= Kind.WHOLE
        encoded = block.grid.column(at).filter(is_numeric).dictionary_encode()
        distinct, numbers = tidy(encoded.dictionary), np.empty(len(encoded.dictionary))
        numbers[encoded.indices.to_numpy()] = block.values[is_numeric, at]
        self.has_codes[at] = matches(distinct, CODE).any()
        self.is_exact[at] &= pa.array(numbers).cast(distinct.type).equals(distinct)
        if self.roles[at] == "label":
            self.spellings[at].update(zip(distinct.to_pylist(), numbers.tolist(), strict=True))
