from itertools import product
from math import comb, sqrt

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import ShuffleSplit
from statsmodels.regression.linear_model import WLS
from statsmodels.stats.proportion import proportion_confint

from ctxnorm.engine.scoring import Scoreboard
from ctxnorm.jobs.ablate.summary import compare_variants, strategy_effects
from ctxnorm.statistics.measures import MEASURES, Answers
from ctxnorm.statistics.paired_tests import (
    BY_GROUP,
    BY_ROW,
    CORRECTED_T,
    MCNEMAR,
    PAIRED_T,
    T_BY_GROUP,
    T_BY_ROW,
    PairedDesign,
    error_by_group,
    holm,
    wilson_interval,
)


def design(n, *, splits=None, groups=None, classes=None, rows=None, ratio=0.5, seed=0):
    return PairedDesign(
        rows=np.arange(n) if rows is None else rows,
        splits=np.zeros(n, dtype=int) if splits is None else splits,
        classes=np.zeros(n, dtype=int) if classes is None else classes,
        groups=groups,
        test_to_train=ratio,
        measure=MEASURES["accuracy" if classes is None else "balanced_accuracy"],
        seed=seed,
    )


def differences(better, worse, n):
    return np.repeat([1.0, -1.0, 0.0], [better, worse, n - better - worse])


def blocks(totals, size):
    """Differences that sum to each total in a block of rows, and each row's block."""
    values = [differences(max(total, 0), max(-total, 0), size) for total in totals]
    return np.concatenate(values), np.repeat(np.arange(len(totals)), size)


def all_sign_flips(totals):
    sums = np.array(list(product([-1, 1], repeat=len(totals)))) @ totals
    return np.mean(np.abs(sums) >= abs(sum(totals)) - 1e-9)


def test_the_design_picks_the_test():
    halves = np.repeat([0, 1], 5)
    assert design(10).tests == (MCNEMAR,)
    assert design(10, classes=halves).tests == (BY_ROW,)
    assert design(10, splits=halves).tests == (CORRECTED_T, PAIRED_T)
    assert design(10, groups=halves).tests == (BY_GROUP, MCNEMAR)
    assert design(10, groups=halves, splits=halves).tests == (BY_GROUP, MCNEMAR)


@pytest.mark.parametrize(("better", "worse"), [(9, 1), (1, 9), (5, 0), (20, 35), (4, 4), (1, 0)])
def test_mcnemar_is_the_binomial_tail(better, worse):
    n = better + worse
    tail = sum(comb(n, k) for k in range(min(better, worse) + 1)) / 2**n
    estimate = design(100).compare(differences(better, worse, 100), MCNEMAR)
    assert estimate.value == pytest.approx((better - worse) / 100)
    assert estimate.p_value == pytest.approx(min(1, 2 * tail))


def test_repeating_a_row_adds_no_evidence():
    once = differences(9, 1, 40)
    thrice = design(120, rows=np.tile(np.arange(40), 3))
    assert thrice.compare(np.tile(once, 3), MCNEMAR) == pytest.approx(
        design(40).compare(once, MCNEMAR)
    )


def test_nadeau_bengio_by_hand():
    # Differences 0.1, 0.2, 0.3, 0.2: mean 0.2, variance 0.02 / 3.
    # Error: sqrt(0.02 / 3 * (1/4 + 1/2)) = 0.070711, so t = 2.8284 on 3 degrees of freedom.
    values, splits = blocks([1, 2, 3, 2], 10)
    estimate = design(40, splits=splits, ratio=0.5).compare(values, CORRECTED_T)
    margin = 3.182446 * 0.070711
    assert estimate == pytest.approx((0.2, 0.2 - margin, 0.2 + margin, 0.066276), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_plain_t_test_is_scipys(seed):
    first, second = np.random.default_rng(seed).random((2, 8, 30)) < 0.7
    expected = stats.ttest_rel(first.mean(1), second.mean(1))
    folds = design(240, splits=np.repeat(np.arange(8), 30))
    estimate = folds.compare((1.0 * first - second).ravel(), PAIRED_T)
    assert estimate[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_folds_that_agree_exactly_are_not_certainty():
    values, splits = blocks([1] * 5, 20)
    assert design(100, splits=splits, ratio=0.25).compare(values, CORRECTED_T).p_value > 0.05


@pytest.mark.parametrize("n_groups", [2, 3, 7, 10, 13])
def test_the_group_test_counts_every_sign_flip(n_groups):
    totals = np.random.default_rng(n_groups).integers(-3, 7, n_groups)
    values, groups = blocks(totals, 8)
    p_value = design(len(values), groups=groups).compare(values, BY_GROUP).p_value
    assert p_value == pytest.approx(all_sign_flips(totals))


def test_many_groups_get_a_seeded_sample_of_sign_flips():
    totals = np.array([3, -2, 4, 1, -1, 2, 5, -3, 1, 2, -4, 3, 1, 2, -1, 2])
    values, groups = blocks(totals, 8)
    first, again, other = (
        design(len(values), groups=groups, seed=seed).compare(values, BY_GROUP).p_value
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert first == pytest.approx(all_sign_flips(totals), abs=0.015)


def test_thousands_of_one_row_groups_agree_with_the_binomial():
    estimate = design(6000, groups=np.arange(6000)).compare(differences(2570, 2430, 6000), BY_GROUP)
    assert estimate.p_value == pytest.approx(stats.binomtest(2570, 5000).pvalue, abs=0.003)


def test_the_interval_of_equal_groups_is_the_t_interval_of_their_means():
    totals = np.array([3, -1, 4, 0, 2])
    values, groups = blocks(totals, 10)
    expected = stats.ttest_1samp(totals / 10, 0).confidence_interval()
    assert design(50, groups=groups).compare(values, BY_GROUP)[1:3] == pytest.approx(expected)


def test_one_test_group_says_nothing():
    one = design(10, groups=np.zeros(10, dtype=int))
    assert one.compare(differences(6, 0, 10), BY_GROUP) == (0.6, -1, 1, 1)
    assert one.score_interval(differences(6, 0, 10)) == (0, 1)


def test_balanced_accuracy_weights_each_class_alike():
    classes = np.repeat([0, 1], [8, 2])
    values = np.array([1.0, 1, -1, 0, 0, 0, 0, 1, 1, 1])
    estimate = design(10, classes=classes).compare(values, BY_ROW)
    assert estimate.value == pytest.approx((2 / 8 + 2 / 2) / 2)
    assert estimate.p_value == pytest.approx(all_sign_flips(values / np.where(classes, 2, 8)))


@pytest.mark.parametrize(
    ("correct", "n", "expected"),
    [(8, 10, (0.4902, 0.9433)), (0, 10, (0, 0.2775)), (50, 100, (0.4038, 0.5962))],
)
def test_wilson_by_hand(correct, n, expected):
    assert design(n).score_interval(differences(correct, 0, n)) == pytest.approx(expected, abs=1e-4)


def test_holm_by_hand():
    # Sorted: 0.005 * 4, 0.01 * 3, 0.03 * 2, and 0.04 * 1 raised to the one before.
    assert holm(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm(np.array([0.6, 0.7])).tolist() == [1, 1]


def hits(n, **correct):
    """Each variant is right on its first so many rows."""
    answers = {("nn", name): [Answers(np.arange(n) >= count)] for name, count in correct.items()}
    return Scoreboard(answers, np.zeros(n), design(n))


def test_holms_family_leaves_out_controls_and_variants_that_cannot_act():
    found = hits(40, none=10, a=18, b=16, idle=30, **{"control:global": 17})
    tests = compare_variants(found, {"idle"})
    p_holm = tests[tests["against"] == "none"].set_index("variant")["p_holm"].to_dict()
    # k rows gained and none lost give p = 2 / 2**k.
    expected = {"a": 2 * 2 / 2**8, "b": 2 / 2**6, "idle": np.nan, "control:global": 2 / 2**7}
    assert p_holm == pytest.approx(expected, nan_ok=True)


def test_synergy_by_hand():
    found = hits(10, none=2, a=3, b=4, **{"a+b": 9})
    effects = strategy_effects(found, ["a", "b"]).set_index("effect")
    assert effects["difference"].to_dict() == pytest.approx(
        {"a": 0.1, "b": 0.2, "a+b": 0.7, "synergy": 0.4}
    )
    # By row: one -1, five 1s and four 0s, so the squared deviations sum to 6 - 1.6.
    margin = 2.262157 * sqrt(4.4 / 9 / 10)
    interval = effects.loc["synergy", ["ci_low", "ci_high"]].tolist()
    assert interval == pytest.approx([0.4 - margin, 0.4 + margin], abs=1e-5)


@pytest.mark.parametrize("test", [MCNEMAR, BY_GROUP, BY_ROW, CORRECTED_T, PAIRED_T])
def test_no_disagreement_gives_p_of_one(test):
    fifths = np.repeat(np.arange(5), 4)
    assert design(20, splits=fifths, groups=fifths).compare(np.zeros(20), test) == (0, 0, 0, 1)


def test_the_deciding_test_by_hand():
    # Of 100 rows 15 gain and 5 lose: the squared deviations sum to 19, and two more are imagined.
    error = sqrt(19 * 100 / 99 + 2) / 100
    estimate = design(100).compare(differences(15, 5, 100), T_BY_ROW)
    margin = stats.t.ppf(0.975, 99) * error
    p_value = 2 * stats.t.sf(0.1 / error, 99)
    assert estimate == pytest.approx((0.1, 0.1 - margin, 0.1 + margin, p_value))


def test_repeats_add_nothing_to_the_deciding_test():
    once, same = differences(15, 5, 100), np.tile(np.arange(100), 3)
    expected = design(100).compare(once, T_BY_ROW)
    assert design(300, rows=same).compare(np.tile(once, 3), T_BY_ROW) == pytest.approx(expected)


def test_copies_in_one_group_add_little_to_the_deciding_test():
    once, same = differences(15, 5, 100), np.tile(np.arange(100), 3)
    expected = design(100).compare(once, T_BY_ROW)
    found = design(300, groups=same).compare(np.tile(once, 3), T_BY_GROUP)
    assert found[:3] == pytest.approx(expected[:3], abs=0.005)


def test_the_deciding_test_by_group_is_a_t_test_of_the_groups_means():
    totals = [40, 5, 22, -9, 31]
    values, groups = blocks(totals, 50)
    found = design(250, groups=groups).compare(values, T_BY_GROUP)
    assert found.p_value == pytest.approx(stats.ttest_1samp(totals, 0).pvalue)
    # Two groups that agree exactly are no proof.
    values, groups = blocks([3, 3], 50)
    assert design(100, groups=groups).compare(values, T_BY_GROUP).p_value > 0.2


def test_a_slight_gain_on_every_row_is_no_evidence():
    truth = np.random.default_rng(0).normal(size=500)
    answers = {("mlr", name): [Answers(truth * share)] for name, share in (("a", 1e-4), ("b", 0))}
    rows = np.arange(500)
    shared = {"splits": 0 * rows, "classes": 0 * rows, "test_to_train": 1, "seed": 0}
    scores = Scoreboard(
        answers, truth, PairedDesign(rows=rows, groups=None, measure=MEASURES["mae"], **shared)
    )
    assert scores.compare(("mlr", "a"), ("mlr", "b"), BY_ROW).p_value < 0.001
    assert scores.compare(("mlr", "a"), ("mlr", "b")).p_value > 0.5


# In the simulations below nothing differs, so every rejection is an error.


def holds_its_level(p_values):
    errors = int(np.sum(np.array(p_values) <= 0.05))
    return stats.binomtest(errors, len(p_values), 0.05, alternative="greater").pvalue > 0.01


@pytest.mark.parametrize("balanced", [False, True])
def test_a_fixed_split_holds_its_error_rate(balanced):
    random = np.random.default_rng(0)
    classes = np.repeat([0, 1], [30, 10])
    fixed = design(40, classes=classes if balanced else None)
    p_values = []
    for _ in range(100 if balanced else 600):
        first, second = random.random((2, 40)) < random.uniform(0.3, 1, 40)
        p_values.append(fixed.compare(1.0 * first - second, fixed.tests[0]).p_value)
    assert holds_its_level(p_values)
    assert min(p_values) < 0.05


@pytest.mark.parametrize("balanced", [False, True])
def test_correlated_rows_fool_the_row_test_but_not_the_group_test(balanced):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(8), [20, 30, 40, 50] * 2)
    n = len(groups)
    grouped = design(n, groups=groups, classes=1 * (random.random(n) < 0.3) if balanced else None)
    by_group, by_row = [], []
    for _ in range(200):
        # Each variant suits some groups better than others.
        first, second = random.random((2, n)) < random.uniform(0.3, 0.9, (2, 8))[:, groups]
        by_group.append(grouped.compare(1.0 * first - second, BY_GROUP).p_value)
        by_row.append(grouped.compare(1.0 * first - second, MCNEMAR).p_value)
    assert holds_its_level(by_group)
    assert min(by_group) < 0.05
    assert np.mean(np.array(by_row) <= 0.05) > 0.2


@pytest.mark.parametrize("balanced", [False, True])
def test_overlapping_splits_fool_the_plain_t_test_but_not_the_corrected_one(balanced):
    random = np.random.default_rng(0)
    splitter = ShuffleSplit(20, train_size=60, test_size=30, random_state=0)
    train, test = map(np.array, zip(*splitter.split(np.zeros(90)), strict=True))
    corrected, plain = [], []
    for _ in range(250):
        y = random.permutation(np.repeat([0, 1], [63, 27]))
        correct = []
        for X in random.normal(size=(2, 90, 3)):
            distances = np.abs(X[:, None] - X).sum(axis=2)
            nearest = distances[test[:, :, None], train[:, None, :]].argmin(axis=2)
            correct.append((y[np.take_along_axis(train, nearest, axis=1)] == y[test]).ravel())
        repeated = design(
            test.size,
            rows=test.ravel(),
            splits=np.repeat(np.arange(20), 30),
            classes=y[test].ravel() if balanced else None,
            ratio=30 / 60,
        )
        corrected.append(repeated.compare(1.0 * correct[0] - correct[1], CORRECTED_T).p_value)
        plain.append(repeated.compare(1.0 * correct[0] - correct[1], PAIRED_T).p_value)
    assert holds_its_level(corrected)
    assert np.mean(np.array(plain) <= 0.05) > 0.2


def test_a_gain_from_one_lucky_seed_is_not_significant():
    rows = np.arange(100)
    gains = np.array([rows < 30, rows < 1, rows < 2], dtype=float)
    assert design(100).compare(gains.mean(axis=0), MCNEMAR).p_value < 1e-8
    estimate = design(100).compare_seeds(gains, MCNEMAR)
    assert estimate.p_value == pytest.approx(stats.ttest_1samp([0.3, 0.01, 0.02], 0).pvalue)
    assert estimate.ci_low < 0


def test_wilsons_interval_is_that_of_statsmodels():
    shares, counts = np.array([0, 0.3, 0.5, 1]), np.array([1, 7.5, 200, 12])
    expected = proportion_confint(shares * counts, counts, method="wilson")
    np.testing.assert_allclose(wilson_interval(shares, counts), expected, atol=1e-14)


GROUPS = np.repeat(np.arange(5), [1, 2, 3, 5, 9])
VALUES = np.random.default_rng(0).normal(size=20) + GROUPS


def test_the_plain_error_is_that_of_statsmodels():
    weights = np.arange(1, 21) / 210
    fit = WLS(VALUES, np.ones(20), weights).fit(cov_type="cluster", cov_kwds={"groups": GROUPS})
    shares = weights * (VALUES - weights @ VALUES)
    assert error_by_group(shares, GROUPS) == pytest.approx(fit.bse[0])


def test_the_jackknife_leaves_out_each_group():
    means = [VALUES[np.not_equal(GROUPS, group)].mean() for group in range(5)]
    shares = (VALUES - VALUES.mean()) / 20
    assert error_by_group(shares, GROUPS, jackknife=True) == pytest.approx(2 * np.std(means))


@pytest.mark.parametrize("jackknife", [False, True])
def test_one_group_says_nothing(jackknife):
    assert error_by_group(np.array([-1.0, 1.0]), np.array([0, 0]), jackknife=jackknife) == np.inf
