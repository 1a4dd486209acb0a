"""Tests and intervals for a score, or for a difference between scores on the same predictions."""

import gc
from typing import NamedTuple

import numpy as np
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from ctxnorm.statistics.standard_errors import error_by_group

ALPHA = 0.05
MCNEMAR = "mcnemar"
BY_GROUP = "permutation-by-group"
BY_ROW = "permutation-by-row"
CORRECTED_T = "corrected-t"
PAIRED_T = "paired-t"

# Thirteen units have fewer sign patterns than this, so their test is exact.
_RESAMPLES = 9999
_UNITS_FOR_NORMAL_LIMIT = 2000


class Estimate(NamedTuple):
    """A score or a difference, with its 95% interval and its p-value against zero."""

    value: float
    ci_low: float
    ci_high: float
    p_value: float


class Design:
    """How the test predictions came about, which decides how they may be tested.

    Every array has one entry for each test prediction, over all splits. The `values` that the
    methods take are the same: 1 where a variant was right, or a difference of such values.
    """

    def __init__(
        self,
        *,
        rows: np.ndarray,
        splits: np.ndarray,
        classes: np.ndarray,
        groups: np.ndarray | None,
        test_to_train: float,
        balanced: bool,
        seed: int,
    ) -> None:
        self.rows = _renumbered(rows)
        self.splits = splits
        self.groups = None if groups is None else _renumbered(groups)
        self.test_to_train = test_to_train
        self.seed = seed
        # Balanced accuracy is the mean over classes; plain accuracy has a single stratum.
        self.strata = _renumbered(classes) if balanced else np.zeros_like(classes)
        sizes = np.bincount(self.strata)
        self.weights = (len(rows) / len(sizes) / sizes)[self.strata]
        by_row = BY_ROW if balanced else MCNEMAR
        #: The deciding test, then the one that is shown beside it.
        self.tests: tuple[str, ...]
        if self.groups is not None:
            self.tests = (BY_GROUP, by_row)
        else:
            self.tests = (CORRECTED_T, PAIRED_T) if splits.max() > 0 else (by_row,)

    @property
    def n_groups(self) -> int | None:
        return None if self.groups is None else int(self.groups.max()) + 1

    def score(self, values: np.ndarray) -> float:
        return float(np.mean(self.weights * values))

    def score_interval(self, correct: np.ndarray) -> tuple[float, float]:
        """The deciding test's interval, widened to Wilson's for independent rows if narrower."""
        score = min(self.score(correct), 1.0)
        row_weights = np.bincount(self.rows, self.weights)
        n_effective = row_weights.sum() ** 2 / (row_weights**2).sum()
        low, high = proportion_confint(score * n_effective, n_effective, ALPHA, method="wilson")
        if self.tests[0] in (BY_GROUP, CORRECTED_T):
            margin = _margin(*self._error(correct, self.tests[0]))
            low, high = min(low, score - margin), max(high, score + margin)
        return max(min(float(low), score), 0.0), min(max(float(high), score), 1.0)

    def compare(self, difference: np.ndarray, test: str) -> Estimate:
        if not difference.any():
            return Estimate(0.0, 0.0, 0.0, 1.0)
        value = self.score(difference)
        error, freedom = self._error(difference, test)
        if test in (CORRECTED_T, PAIRED_T):
            p_value = _t_test(float(self._split_scores(difference).mean()), error, freedom)
        elif test == MCNEMAR:
            p_value = _mcnemar(np.bincount(self.rows, difference))
        else:
            p_value = self._sign_flip(np.bincount(self._units(test), self.weights * difference))
        margin = _margin(error, freedom)
        # Synergy sums several differences, so it can pass 1.
        bound = max(1.0, float(np.abs(difference).max()))
        return Estimate(value, max(value - margin, -bound), min(value + margin, bound), p_value)

    def compare_seeds(self, differences: np.ndarray, test: str) -> Estimate:
        """With a row for each seed. A difference must also stand out from the seeds' scatter."""
        estimate = self.compare(differences.mean(axis=0), test)
        if len(differences) == 1:
            return estimate
        error = float(stats.sem([self.score(difference) for difference in differences]))
        margin = _margin(error, len(differences) - 1)
        return Estimate(
            estimate.value,
            min(estimate.ci_low, estimate.value - margin),
            max(estimate.ci_high, estimate.value + margin),
            max(estimate.p_value, _t_test(estimate.value, error, len(differences) - 1)),
        )

    def can_reach_alpha(self, family_size: int) -> bool:
        """Whether the deciding test could pass Holm's correction on any data at all."""
        return self.n_groups is None or family_size * 2.0 ** (1 - self.n_groups) <= ALPHA

    def _units(self, test: str) -> np.ndarray:
        return self.groups if test == BY_GROUP and self.groups is not None else self.rows

    def _error(self, values: np.ndarray, test: str) -> tuple[float, int]:
        """The standard error of the score, and its degrees of freedom."""
        if test not in (CORRECTED_T, PAIRED_T):
            units, shares = self._units(test), self._residuals(values) / len(values)
            # For balanced accuracy, the jackknife holds to first order.
            return error_by_group(shares, units, jackknife=True), max(int(units.max()), 1)
        scores = self._split_scores(values)
        variance = scores.var(ddof=1)
        if np.ptp(scores) < 1e-12:
            # Folds that agree exactly do so by chance: their rows still vary.
            variance = self._residuals(values).var() * len(scores) / len(values)
        # Nadeau and Bengio's term for the training rows that splits share.
        overlap = self.test_to_train if test == CORRECTED_T else 0.0
        return float(np.sqrt(variance * (1 / len(scores) + overlap))), len(scores) - 1

    def _residuals(self, values: np.ndarray) -> np.ndarray:
        means = np.bincount(self.strata, values) / np.bincount(self.strata)
        return self.weights * (values - means[self.strata])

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
        totals = np.sort(totals[np.abs(totals) > 1e-9])
        if len(totals) < 2 or abs(totals.sum()) < 1e-9:
            return 1.0
        if len(totals) > _UNITS_FOR_NORMAL_LIMIT:
            return float(2 * stats.norm.sf(abs(totals.sum()) / np.linalg.norm(totals)))

        def distance(signed: np.ndarray, axis: int) -> np.ndarray:
            return np.abs(signed.sum(axis=axis)).round(8)

        shared = {"vectorized": True, "n_resamples": _RESAMPLES, "alternative": "greater"}
        if 2 ** len(totals) <= _RESAMPLES:
            result = stats.permutation_test(
                (totals,), distance, permutation_type="samples", **shared
            )
        else:
            # The same test as above, without permutation_test's Python loop over resamples.
            random = np.random.default_rng(self.seed)
            result = stats.monte_carlo_test(
                totals,
                lambda size: totals * random.choice([-1, 1], size),
                distance,
                batch=1000,
                **shared,
            )
        return float(result.pvalue)


def holm(p_values: np.ndarray) -> np.ndarray:
    # multipletests runs a full garbage collection, which takes longer than a small ablation.
    gc.freeze()
    try:
        return np.asarray(multipletests(p_values, method="holm")[1])
    finally:
        gc.unfreeze()


def _mcnemar(row_totals: np.ndarray) -> float:
    """Exact. A row predicted several times counts once, for the variant more often right on it."""
    table = [[0, np.sum(row_totals > 1e-9)], [np.sum(row_totals < -1e-9), 0]]
    return float(mcnemar(table, exact=True).pvalue)


def _t_test(mean: float, error: float, freedom: int) -> float:
    if abs(mean) < 1e-12:
        return 1.0
    return float(2 * stats.t.sf(abs(mean) / error, freedom)) if error > 0 else 0.0


def _margin(error: float, freedom: int) -> float:
    return float(stats.t.ppf(1 - ALPHA / 2, freedom) * error)


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique(codes, return_inverse=True)[1]
