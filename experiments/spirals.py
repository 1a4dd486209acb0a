"""Check cascade-correlation on two spirals, and write results/spirals.csv."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctxnorm import CascadeCorrelationClassifier

OUT = Path(__file__).resolve().parents[1] / "results" / "spirals.csv"
# Fahlman and Lebiere (1990): the mean of 100 runs, which all learned every point.
PUBLISHED_HIDDEN_UNITS = 15.2


def two_spirals() -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return 194 points in the plane and their classes: a spiral (1) and its negation (0).

    >>> points, classes = two_spirals()
    >>> points.shape, points[0].tolist(), int(classes.sum())
    ((194, 2), [0.0, 6.5], 97)
    """
    position = np.arange(97)
    angle = position * np.pi / 16
    radius = 6.5 * (104 - position) / 104
    spiral = np.column_stack([radius * np.sin(angle), radius * np.cos(angle)])
    return np.vstack([spiral, -spiral]), np.repeat([1, 0], len(spiral))


def main() -> None:
    points, classes = two_spirals()
    rows = []
    for seed in range(10):
        model = CascadeCorrelationClassifier(max_hidden=30, random_state=seed).fit(points, classes)
        correct = (model.predict(points) == classes).sum()
        rows.append((seed, model.n_hidden_, correct, len(classes)))
    table = pd.DataFrame(rows, columns=["seed", "hidden_units", "correct", "total"])
    OUT.parent.mkdir(exist_ok=True)
    table.to_csv(OUT, index=False)

    solved = (table["correct"] == table["total"]).sum()
    print(table.to_string(index=False))
    print(f"\nAll {len(classes)} points learned with {solved} of {len(table)} seeds.")
    print(
        f"Mean hidden units: {table['hidden_units'].mean():.1f} "
        f"(published: {PUBLISHED_HIDDEN_UNITS}, Fahlman and Lebiere 1990)"
    )


if __name__ == "__main__":
    main()
