"""Prediction sets and the interval of accuracy, by hand and on simulated contexts."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from ctxnorm.statistics.assurance import Assurance, prediction_sets


def contexts(random, count, size=40):
    """Overconfident answers, in contexts that differ much in how hard they are."""
    units, truth = np.repeat(np.arange(count), size), random.integers(5, size=count * size)
    signal = random.uniform(0.5, 4, count)[units, None] * np.eye(5)[truth]
    return softmax(3 * (signal + random.normal(size=signal.shape)), axis=1), truth, units


def missed(given):
    """Wrong answers that gave the true class 0 these probabilities."""
    return np.column_stack([given, 1 - np.array(given)]), np.zeros(len(given), dtype=int)


def covered(sets, truth):
    return sets[np.arange(len(truth)), truth].mean()


@pytest.mark.parametrize(("coverage", "rank"), [(0.5, 10), (0.9, 2), (0.93, 1), (0.96, 0)])
def test_with_rows_as_units_it_is_split_conformal_prediction(coverage, rank):
    # Of 19 rows, the floor of 20 (1 - coverage) is the rank of the threshold.
    assurance = Assurance.of(*missed(np.arange(1, 20) / 100))
    queries = missed(np.arange(0, 20) / 100)[0]
    assert prediction_sets(queries, coverage, assurance)[:, 0].argmax() == rank


def test_the_context_to_come_counts_as_the_worst_of_those_held_out():
    given, units = np.repeat([0.4, 0.4, 0.2, 0.1], 50), np.repeat([0, 1, 2, 2], 50)
    thresholds = Assurance.of(*missed(given), units).thresholds
    # Down to 0.4, two of four contexts are covered; down to 0.2, also half of the other two.
    assert thresholds[[490, 510, 740, 760]].tolist() == [0.4, 0.2, 0.2, 0.1]


@pytest.mark.parametrize("count", [3, 6, 20])
def test_sets_cover_a_new_context_and_the_interval_holds_the_accuracy(count):
    random = np.random.default_rng(count)
    later, truth, _ = contexts(random, 2000, size=2)
    found = [Assurance.of(*contexts(random, count)) for _ in range(100)]
    sets = [prediction_sets(later, 0.9, each) for each in found]
    assert 0.87 <= np.mean([covered(each, truth) for each in sets]) <= 0.94
    assert np.mean([each.sum(axis=1) for each in sets]) < 2.5
    accuracy = np.mean(later.argmax(axis=1) == truth)
    assert np.mean([each.low <= accuracy <= each.high for each in found]) >= 0.88
    assert covered(prediction_sets(later, 0.9), truth) < 0.9


def test_the_interval_is_that_of_the_contexts_accuracies():
    probabilities, truth, units = contexts(np.random.default_rng(0), 12)
    accuracies = (probabilities.argmax(axis=1) == truth).reshape(12, -1).mean(axis=1)
    expected = stats.ttest_1samp(accuracies, 0).confidence_interval()
    assert Assurance.of(probabilities, truth, units)[:3] == pytest.approx(
        (accuracies.mean(), *expected)
    )


def test_skewed_copies_widen_the_sets_and_leave_the_accuracy():
    probabilities, truth = missed([0.9] * 50 + [0.2] * 50)
    both = Assurance.of(probabilities, truth, is_whole=np.arange(100) < 50)
    assert both.accuracy == 1
    assert prediction_sets(np.array([[0.2, 0.8], [0.1, 0.9]]), 0.9, both).tolist() == [
        [True, True],
        [False, True],
    ]


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9", np.nan])
def test_a_coverage_is_a_share(coverage):
    with pytest.raises(ValueError, match="above 0 and below 1"):
        prediction_sets(np.eye(2), coverage)
