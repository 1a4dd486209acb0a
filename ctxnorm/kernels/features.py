"""The features of a large table, left where they lie, and which tables count as large."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

# Below these, NumPy is done before Numba has loaded.
LEAST_CELLS = 2**20
LEAST_ROWS = 2**10


def is_large(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape goes to the compiled kernels."""
    return len(shape) == 2 and shape[0] >= LEAST_ROWS and shape[0] * shape[1] >= LEAST_CELLS


@dataclass(frozen=True)
class LooseColumns:
    """Numeric columns of any type and stride, to be read as `dtype`.

    Nobody has looked through them: a kernel that meets an infinity calls `refuse_infinity`.
    """

    columns: Sequence[np.ndarray]
    dtype: np.dtype
    refuse_infinity: Callable[[], object] = lambda: None

    @classmethod
    def of(cls, values: "Features") -> "LooseColumns":
        if isinstance(values, LooseColumns):
            return values
        return cls(list(values.T), np.dtype("f4" if values.dtype == np.float32 else "f8"))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)

    def stacked(self) -> np.ndarray:
        """A new matrix, looked through for infinities."""
        matrix = np.array(self.columns, self.dtype).T
        if np.isinf(matrix).any():
            self.refuse_infinity()
        return matrix


Features = np.ndarray | LooseColumns
