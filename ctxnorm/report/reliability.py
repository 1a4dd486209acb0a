"""Whether probabilities are true: how often a model is right at each level of its confidence."""

import numpy as np
import pandas as pd

from ctxnorm.report.outline import Picture
from ctxnorm.statistics.measures import confidence_ranges

#: Its place on a page. `ctxnorm.report.style.reliability_figure` draws it.
RELIABILITY = Picture(
    "reliability",
    "The share of right answers against the confidence with which they were given",
    "Confidence is the probability of the likeliest class. The test rows are sorted into ten "
    "equal ranges of it, and a larger dot holds more of them. True probabilities lie on the "
    "diagonal; below it, a model is surer than it should be.",
)


def reliability_table(probabilities: np.ndarray, truth: np.ndarray) -> pd.DataFrame:
    """For each range of confidence that has rows: their mean confidence, accuracy and number.

    `truth` holds each row's position among the columns of the `probabilities`.

    >>> sure, unsure = [0.0, 1.0], [0.65, 0.35]
    >>> reliability_table(np.array([sure, sure, unsure]), np.array([1, 0, 0]))
       confidence  accuracy  rows
    0        0.65       1.0     1
    1        1.00       0.5     2
    """
    confidence = probabilities.max(axis=1)
    rows = pd.DataFrame({"confidence": confidence, "hit": probabilities.argmax(axis=1) == truth})
    by_range = rows.groupby(confidence_ranges(probabilities))
    table = by_range.agg(
        confidence=("confidence", "mean"), accuracy=("hit", "mean"), rows=("hit", "size")
    )
    return table.reset_index(drop=True)
