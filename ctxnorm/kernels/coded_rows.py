"""Rows whose last columns are one-hot, kept as one code a row."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class CodedRows:
    """Finite float64 `numbers`, then a 0/1 column for each of `n_categories`, if there are any.

    A code of `n_categories` or more sets no column. Training rows hold every category.
    """

    numbers: np.ndarray
    codes: np.ndarray
    n_categories: int
    #: The `SharedSearch` of these numbers, where other training rows have the same.
    search: Any = None

    @classmethod
    def of(cls, numbers: "np.ndarray | CodedRows", search: Any = None) -> "CodedRows":
        if isinstance(numbers, CodedRows):
            return numbers
        return cls(numbers, np.zeros(len(numbers), np.intp), 0, search)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.numbers.shape[1] + self.n_categories

    def dense(self, rows: Any = slice(None)) -> np.ndarray:
        if not self.n_categories:
            return self.numbers[rows]
        one_hot = self.codes[rows, None] == np.arange(self.n_categories)
        return np.hstack([self.numbers[rows], one_hot])
