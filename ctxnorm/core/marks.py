"""Numbers that stand for the rows, columns and categories of a table by their content alone.

Random draws that follow them depend on no name, no unit, and no order of rows or columns.
"""

import numpy as np
from pandas.util import hash_array
from scipy.stats import rankdata


def content_marks(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mark for each row, and one for each column, from the ranks of the cells in their columns.

    >>> X = np.array([[1.0, 5.0], [2.0, 5.0], [3.0, 4.0]])
    >>> rows, columns = content_marks(X)
    >>> again = content_marks(1000 * X[::-1, ::-1])
    >>> bool((rows == again[0][::-1]).all() and (columns == again[1][::-1]).all())
    True
    """
    cells = _mixed(rankdata(X, method="min", axis=0).astype(np.uint64))
    columns = _mixed(cells + cells.sum(axis=1, keepdims=True)).sum(axis=0)
    return _mixed(cells + columns).sum(axis=1), columns


def by_content(codes: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Codes without gaps for the same categories, numbered by the marks of their rows."""
    totals = np.zeros(codes.max() + 1, np.uint64)
    np.add.at(totals, codes, _mixed(marks))
    return np.argsort(np.argsort(totals, kind="stable"))[codes]


def _mixed(values: np.ndarray) -> np.ndarray:
    return hash_array(values.ravel()).reshape(values.shape)
