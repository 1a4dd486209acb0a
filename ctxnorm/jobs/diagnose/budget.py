"""How many rows, draws and partners a search can afford."""

from collections.abc import Sequence
from typing import NamedTuple

from ctxnorm.jobs.diagnose.sample import Sample
from ctxnorm.jobs.diagnose.variables import Variable

DRAWS, FEWER_DRAWS = 1000, 200
# In multiplications, for each search: some seconds of one core.
_WORK = 6e10
# What it costs to rearrange one row, and to score one column in one draw, in the same unit.
_ROW_COST, _COLUMN_COST = 350, 1000
_MOST_ROWS, _FEWEST_ROWS = 100_000, 2000
_FEWEST_PARTNERS = 10
# Rows times scores, which bounds the memory.
_MOST_CELLS = 30_000_000
# Up to this many columns are scored at once, and more in batches of a quarter of it.
_MOST_AT_ONCE = 1000


class Budget(NamedTuple):
    rows: int
    draws: int
    partners: int


def batches(n_columns: int) -> list[slice]:
    step = _MOST_AT_ONCE if n_columns <= _MOST_AT_ONCE else _MOST_AT_ONCE // 4
    return [slice(start, start + step) for start in range(0, n_columns, step)]


def afford(
    sample: Sample, columns: Sequence[Variable], *, partners: int, labels: int, degree: int
) -> Budget:
    """Give up rows down to 10,000, then draws, then rows down to 2,000, and last partners."""
    width = sum(degree + column.n_categories for column in columns)
    row_cost = _ROW_COST + (width + 30) * (1 if labels == 2 else labels)

    def rows_within(draws: int) -> int:
        return int((_WORK / (draws * partners) - _COLUMN_COST * width) / row_cost)

    rows = min(len(sample), _MOST_ROWS, max(_MOST_CELLS // width, _FEWEST_ROWS))
    if rows_within(DRAWS) >= min(rows, 5 * _FEWEST_ROWS):
        return Budget(min(rows, rows_within(DRAWS)), DRAWS, partners)
    rows = min(rows, max(rows_within(FEWER_DRAWS), _FEWEST_ROWS))
    # Leaving out a partner can hide a context altogether, which is worth a longer wait.
    most = 8 * _WORK / (FEWER_DRAWS * (rows * row_cost + _COLUMN_COST * width))
    return Budget(rows, FEWER_DRAWS, min(partners, max(int(most), _FEWEST_PARTNERS)))
