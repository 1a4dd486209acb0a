"""Tests and intervals for a score, or for a difference between scores on the same predictions."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ctxnorm.statistics.measures import MEASURES, Measure, balanced

ALPHA = 0.05
MCNEMAR = "mcnemar"
BY_GROUP = "permutation-by-group"
BY_ROW = "permutation-by-row"
CORRECTED_T = "corrected-t"
PAIRED_T = "paired-t"
T_BY_ROW = "t-by-row"
T_BY_GROUP = "t-by-group"

# Thirteen units have fewer sign patterns than this, so their test is exact.
_RESAMPLES = 9999
_UNITS_FOR_NORMAL_LIMIT = 2000
# A few differences can agree by luck, so the deciding test imagines one more each way. With these
# it needs six rows that all favour one side, as McNemar's exact test does.
_IMAGINED_UNITS = 2
# A graded measure registers the slightest change of a model on every row alike. Such a gain is
# real but worthless, so its error is at least this share of the error of the score itself.
_LEAST_ERROR_SHARE = 0.05
# An opaque measure is computed again without each of at most this many blocks of units.
_MOST_BLOCKS = 40


class Estimate(NamedTuple):
    """A score or a difference, with its 95% interval and its p-value against zero."""

    value: float
    ci_low: float
    ci_high: float
    p_value: float


class PairedDesign:
    """How the test predictions came about, which decides how they may be tested.

    Every array has one entry for each test prediction, over all splits. The `values` that the
    methods take are the same: a measure's terms, or differences between them.
    """

    def __init__(
        self,
        *,
        rows: np.ndarray,
        splits: np.ndarray,
        classes: np.ndarray,
        groups: np.ndarray | None,
        test_to_train: float,
        seed: int,
        measure: Measure = MEASURES["accuracy"],
    ) -> None:
        self.rows = _renumbered(rows)
        self.splits = splits
        self.groups = None if groups is None else _renumbered(groups)
        self.test_to_train = test_to_train
        self.seed, self.measure = seed, measure
        # Balanced accuracy is the mean over classes; plain accuracy has a single stratum.
        self.strata = _renumbered(classes) if measure.is_balanced else np.zeros_like(rows)
        self.weights = balanced(np.zeros(len(rows)), self.strata).weights
        by_row = MCNEMAR if measure.name == "accuracy" else BY_ROW
        #: The test that the verdict rests on, and each prediction's unit of independence in it.
        self.deciding = T_BY_ROW if groups is None else T_BY_GROUP
        self.units = self.rows if self.groups is None else self.groups
        #: The tests that the table shows.
        self.tests: tuple[str, ...]
        if measure.is_opaque:
            blocks = np.random.default_rng(seed).permutation(self.units.max() + 1) % _MOST_BLOCKS
            self.units, self.tests = blocks[self.units], (self.deciding,)
        elif self.groups is not None:
            self.tests = (BY_GROUP, by_row)
        else:
            self.tests = (CORRECTED_T, PAIRED_T) if splits.max() > 0 else (by_row,)

    @property
    def n_groups(self) -> int | None:
        return None if self.groups is None else int(self.groups.max()) + 1

    def score(self, values: np.ndarray) -> float:
        return float(np.mean(self.weights * values))

    def score_interval(self, terms: np.ndarray) -> tuple[float, float]:
        """The first test's interval, widened to that for independent rows if narrower."""
        lowest, highest = self.measure.bounds
        low = high = score = min(max(self.score(terms), lowest), highest)
        tests = [self.tests[0], BY_ROW]
        if self.measure.bounds == (0, 1):
            row_weights = np.bincount(self.rows, self.weights)
            n_effective = row_weights.sum() ** 2 / (row_weights**2).sum()
            low, high = wilson_interval(score, n_effective)
        if self.measure.is_accuracy:
            # Wilson's interval is the one for independent rows.
            tests = [test for test in tests if test in (BY_GROUP, CORRECTED_T)]
        margin = max((_margin(*self._error(terms, test)) for test in tests), default=0)
        low, high = min(float(low), score - margin), max(float(high), score + margin)
        return max(low, lowest), min(high, highest)

    def least_error(self, terms: np.ndarray) -> float:
        """The floor under the deciding test's error, for a gain on a score with these terms."""
        if self.measure.is_accuracy:
            return 0.0
        return _LEAST_ERROR_SHARE * error_by_group(self._residuals(terms) / len(terms), self.units)

    def compare(
        self, difference: np.ndarray, test: str, alpha: float = ALPHA, least_error: float = 0.0
    ) -> Estimate:
        if not difference.any():
            return Estimate(0.0, 0.0, 0.0, 1.0)
        value = self.score(difference)
        error, freedom = self._error(difference, test)
        if test == self.deciding:
            error = max(error, least_error)
            p_value = _t_test(value, error, freedom)
        elif test in (CORRECTED_T, PAIRED_T):
            p_value = _t_test(float(self._split_scores(difference).mean()), error, freedom)
        elif test == MCNEMAR:
            p_value = _mcnemar(np.bincount(self.rows, difference))
        else:
            p_value = self._sign_flip(np.bincount(self._units(test), self.weights * difference))
        margin, (lowest, highest) = _margin(error, freedom, alpha), self.measure.bounds
        # Synergy sums several differences, so it can pass the measure's range.
        bound = max(highest - lowest, float(np.abs(difference).max()))
        return Estimate(value, max(value - margin, -bound), min(value + margin, bound), p_value)

    def compare_seeds(
        self, differences: np.ndarray, test: str, alpha: float = ALPHA, least_error: float = 0.0
    ) -> Estimate:
        """With a row for each seed. A difference must also stand out from the seeds' scatter."""
        estimate = self.compare(differences.mean(axis=0), test, alpha, least_error)
        if len(differences) == 1:
            return estimate
        error = float(stats.sem([self.score(difference) for difference in differences]))
        margin = _margin(error, len(differences) - 1, alpha)
        return Estimate(
            estimate.value,
            min(estimate.ci_low, estimate.value - margin),
            max(estimate.ci_high, estimate.value + margin),
            max(estimate.p_value, _t_test(estimate.value, error, len(differences) - 1)),
        )

    def _units(self, test: str) -> np.ndarray:
        return self.groups if test == BY_GROUP and self.groups is not None else self.rows

    def _error(self, values: np.ndarray, test: str) -> tuple[float, int]:
        """The standard error of the score, and its degrees of freedom."""
        if test == self.deciding:
            return self._deciding_error(values), max(int(self.units.max()), 1)
        if test not in (CORRECTED_T, PAIRED_T):
            units, shares = self._units(test), self._residuals(values) / len(values)
            # For balanced accuracy, the jackknife holds to first order.
            return error_by_group(shares, units, jackknife=True), max(int(units.max()), 1)
        scores = self._split_scores(values)
        variance = scores.var(ddof=1)
        if np.ptp(scores) < 1e-12 * np.abs(values).max():
            # Folds that agree exactly do so by chance: their rows still vary.
            variance = self._residuals(values).var() * len(scores) / len(values)
        # Nadeau and Bengio's term for the training rows that splits share.
        overlap = self.test_to_train if test == CORRECTED_T else 0.0
        return float(np.sqrt(variance * (1 / len(scores) + overlap))), len(scores) - 1

    def _deciding_error(self, values: np.ndarray) -> float:
        """By unit, and never below the error by row, since a few groups can agree by luck."""
        shares = self._residuals(values) / len(values)
        by_unit = error_by_group(shares, self.units, jackknife=True)
        if self.measure.is_opaque:
            return by_unit
        totals = np.abs(np.bincount(self.rows, self.weights * values)) / len(values)
        # The size of those differences that make up the scatter: one row, for accuracy.
        typical = (
            np.sqrt(np.average(totals**2, weights=(totals / totals.max()) ** 2))
            if totals.any()
            else 0
        )
        by_row = np.hypot(error_by_group(shares, self.rows), np.sqrt(_IMAGINED_UNITS) * typical)
        return max(by_unit, float(by_row))

    def _residuals(self, values: np.ndarray) -> np.ndarray:
        return balanced(values, self.strata).residuals

    def _split_scores(self, values: np.ndarray) -> np.ndarray:
        shape = (self.splits.max() + 1, self.strata.max() + 1)
        cells = self.splits * shape[1] + self.strata
        sizes = np.bincount(cells, minlength=shape[0] * shape[1])
        if sizes.all():
            return (np.bincount(cells, values) / sizes).reshape(shape).mean(axis=1)
        # Some split lacks a class, so classes are weighted by their sizes over all splits.
        return np.bincount(self.splits, self.weights * values) / np.bincount(self.splits)

    def _sign_flip(self, totals: np.ndarray) -> float:
        """How often random signs on the units' totals give a sum as far from zero."""
        if not self.measure.is_accuracy:
            # What counts as rounding must not depend on the outcome's unit.
            totals = totals / (np.abs(totals).max() or 1)
        totals = np.sort(totals[np.abs(totals) > 1e-9])
        if len(totals) < 2 or abs(totals.sum()) < 1e-9:
            return 1.0
        if len(totals) > _UNITS_FOR_NORMAL_LIMIT:
            return float(2 * stats.norm.sf(abs(totals.sum()) / np.sqrt(np.sum(totals**2))))
        if 2 ** len(totals) <= _RESAMPLES:
            # All patterns of signs. SciPy's permutation_test goes through them in Python.
            sums = np.zeros(1)
            for total in totals:
                sums = np.append(sums + total, sums - total)
            return float(np.mean(np.abs(sums) >= abs(totals.sum()) - 1e-8))
        random = np.random.default_rng(self.seed)
        result = stats.monte_carlo_test(
            totals,
            lambda size: totals * random.choice([-1, 1], size),
            lambda signed, axis: np.abs(signed.sum(axis=axis)).round(8),
            vectorized=True,
            n_resamples=_RESAMPLES,
            batch=1000,
            alternative="greater",
        )
        return float(result.pvalue)


def error_by_group(shares: np.ndarray, groups: np.ndarray, *, jackknife: bool = False) -> float:
    """The cluster-robust standard error of a weighted mean; infinite with a single group.

    Parameters
    ----------
    shares : ndarray of shape (n_rows,)
        Each row's share of the error: ``weights * (values - mean)``, with weights that sum to 1.
    groups : ndarray of shape (n_rows,)
        Codes from 0, without gaps.
    jackknife : bool
        Leave out one group at a time, which allows for a large group's pull on the mean. Exact
        for equal weights, and the same as the plain error where groups are of one size.
    """
    totals = np.bincount(groups, shares)
    count = len(totals)
    if count < 2:
        return np.inf
    if jackknife:
        shifts = totals / (1 - np.bincount(groups) / len(groups))
        return float(np.sqrt((count - 1) * shifts.var()))
    # No dot product: BLAS rounds differently on each processor.
    return float(np.sqrt(np.sum(totals**2) * count / (count - 1)))


def wilson_interval(share: Any, count: Any) -> tuple[Any, Any]:
    """The 95% interval of a share of `count` independent rows, which need not be a whole number."""
    # Importing statsmodels' own takes a tenth of a small ablation, and SciPy's needs whole counts.
    z = -special.ndtri(ALPHA / 2)
    divisor = 1 + z**2 / count
    centre = (share + z**2 / (2 * count)) / divisor
    margin = z * np.sqrt(share * (1.0 - share) / count + z**2 / (4.0 * count**2)) / divisor
    return np.clip(centre - margin, 0, 1), np.clip(centre + margin, 0, 1)


def holm(p_values: np.ndarray) -> np.ndarray:
    # statsmodels' own runs a full garbage collection, which takes longer than a small ablation.
    values = np.asarray(p_values, dtype=np.float64)
    order, adjusted = np.argsort(values), np.empty(len(values))
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1)


def _mcnemar(row_totals: np.ndarray) -> float:
    """Exact. A row predicted several times counts once, for the variant more often right on it."""
    from statsmodels.stats.contingency_tables import mcnemar

    table = [[0, np.sum(row_totals > 1e-9)], [np.sum(row_totals < -1e-9), 0]]
    return float(mcnemar(table, exact=True).pvalue)


def _t_test(mean: float, error: float, freedom: int) -> float:
    if abs(mean) <= 1e-9 * error:
        return 1.0
    return float(2 * special.stdtr(freedom, -abs(mean) / error)) if error > 0 else 0.0


def _margin(error: float, freedom: int, alpha: float = ALPHA) -> float:
    return float(special.stdtrit(freedom, 1 - alpha / 2) * error)


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]
