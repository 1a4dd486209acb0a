"""P-values that hold for a whole family of tests."""

import numpy as np

# Draws that tie differ by the rounding of float32 sums.
_TIE = 1e-3


def step_down(strengths: np.ndarray) -> np.ndarray:
    """Westfall and Young's max-statistic p-values for (tests, draws); draw 0 is the data.

    Each test meets the maximum over itself and all weaker tests, so the smallest p-value is
    1 / draws however many tests there are.

    >>> step_down(np.array([[9, 1, 0, 2], [1, 0, 3, 0]]))
    array([0.25, 0.5 ])
    """
    weakest_first = np.argsort(strengths[:, 0], kind="stable")
    ordered = strengths[weakest_first]
    shares = (np.maximum.accumulate(ordered) >= ordered[:, :1] - _TIE).mean(axis=1)
    p_values = np.empty(len(shares))
    p_values[weakest_first] = np.maximum.accumulate(shares[::-1])[::-1]
    return p_values
