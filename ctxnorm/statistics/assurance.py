"""What held-out answers assure of later ones: an interval of accuracy, and prediction sets.

The rows of one context err together, so the unit of both is the context, or else the group.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ctxnorm.statistics.paired_tests import PairedDesign

# A threshold is kept for each thousandth of coverage, so that no held-out row need be.
_STEPS = 1000
_ROUNDING = 1e-9


class Assurance(NamedTuple):
    """The summary of one validation. `of` makes it."""

    accuracy: float
    #: The 95% interval of the mean accuracy in such contexts. A single one may lie far outside.
    low: float
    high: float
    #: For each step of coverage from 0 to 1: the least probability of a class in the set.
    thresholds: np.ndarray

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        truth: np.ndarray,
        units: np.ndarray | None = None,
        is_whole: np.ndarray | None = None,
    ) -> "Assurance":
        """From the answers for rows that the model was not fitted on.

        Parameters
        ----------
        probabilities : ndarray of shape (n_rows, n_classes)
        truth : ndarray of shape (n_rows,)
            Each row's position among the classes.
        units : ndarray of shape (n_rows,), optional
            A code for each row's context or group. By default each row stands alone.
        is_whole : ndarray of shape (n_rows,), optional
            False for the rows of skewed copies of the contexts. The sets must cover those too, but
            the accuracy is that of the whole contexts.
        """
        rows = np.arange(len(truth))
        units = rows if units is None else units
        is_whole = np.ones(len(rows), dtype=bool) if is_whole is None else is_whole
        hits, given = probabilities.argmax(axis=1) == truth, probabilities[rows, truth]
        # The likeliest class is in the set at any threshold.
        given = np.where(hits, 1.0, given)
        by_kind = [
            _thresholds(given[own], units[own]) for own in (is_whole, ~is_whole) if own.any()
        ]
        low, high = _interval(hits[is_whole], units[is_whole])
        return cls(float(hits[is_whole].mean()), low, high, np.min(by_kind, axis=0))


def prediction_sets(
    probabilities: np.ndarray, coverage: float, assurance: Assurance | None = None
) -> np.ndarray:
    """For each row and class, whether it is in a set that holds the true class that often.

    A set always has the likeliest class. Without an assurance for rows like these, it takes the
    probabilities at their word: it has the fewest classes that add up to the coverage.

    >>> prediction_sets(np.array([[0.95, 0.04, 0.01], [0.3, 0.05, 0.65]]), 0.9).tolist()
    [[True, False, False], [True, False, True]]
    """
    check_coverage(coverage)
    if assurance is None:
        falling = np.sort(probabilities, axis=1)[:, ::-1]
        is_needed = falling.cumsum(axis=1) - falling < coverage - _ROUNDING
        least = np.where(is_needed, falling, np.inf).min(axis=1)
    else:
        least = assurance.thresholds[int(np.ceil(coverage * _STEPS - _ROUNDING))]
    return np.asarray(probabilities >= np.minimum(least, probabilities.max(axis=1))[:, None])


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(
            f"coverage (--coverage) must be a share above 0 and below 1, such as 0.9; got "
            f"{coverage!r}."
        )


def _thresholds(given: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Conformal thresholds, from the probabilities that were `given` to the true classes.

    Each unit weighs the same, and so does one more, which stands for the unit to come. The strict
    rule takes that one to be missed whole, which with eight contexts or fewer puts every class in
    a set for 90%. Here it fares as the worst held-out unit does. Where each row is a unit, the two
    rules are the same.
    """
    order = np.argsort(-given, kind="stable")
    given, units = given[order], np.unique(units, return_inverse=True)[1][order]
    sizes, n_rows = np.bincount(units), len(given)
    # Each entry below is a coverage, once the threshold has come down to that row.
    before = pd.Series(units).groupby(units).cumcount().to_numpy() / sizes[units]
    worst = np.append(np.minimum.accumulate(before[::-1])[::-1][1:], 1.0)
    by_unit = (np.cumsum(1 / sizes[units]) + worst) / (len(sizes) + 1)
    # Large contexts must not be missed for the sake of small ones, nor a few rows be trusted.
    by_row = np.arange(1, n_rows + 1) / (n_rows + 1)
    wanted = np.arange(_STEPS + 1) / _STEPS - _ROUNDING
    return np.append(given, 0.0)[np.searchsorted(np.minimum(by_unit, by_row), wanted)]


def _interval(hits: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """As an ablation with these units for groups gives it."""
    rows = np.arange(len(hits))
    design = PairedDesign(
        rows=rows, splits=0 * rows, classes=0 * rows, groups=units, test_to_train=0.0, seed=0
    )
    return design.score_interval(hits.astype(np.float64))
