import numpy as np
import pandas as pd
import pytest

from ctxnorm.statistics.splitters import (
    Split,
    check_splits,
    deal,
    group_folds,
    with_fewer_classes,
    with_random_shares,
)


def test_units_are_dealt_in_the_given_order_within_a_stratum():
    # Stratum 0 comes as units 4, 1, 3, and stratum 1 as 2, 0.
    folds = deal(np.array([2, 4, 0, 1, 3]), np.array([1, 0, 1, 0, 0]), 3)
    assert folds.tolist() == [1, 1, 0, 2, 0]


def test_every_fold_tests_whole_groups_of_every_class():
    groups = np.repeat(np.arange(6), 2)
    splits = group_folds(groups, groups % 2, n_folds=3, n_repeats=2, seed=0)
    assert [sorted(groups[test] % 2) for _, test in splits] == [[0, 0, 1, 1]] * 6
    check_splits(splits, np.arange(12), pd.Categorical(groups))


def test_one_group_a_fold_is_not_repeated():
    assert len(group_folds(np.arange(3), np.zeros(3), n_folds=5, n_repeats=4, seed=0)) == 3


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ([], [0], "Split 1 has no training rows"),
        ([0], [], "Split 1 has no test rows"),
        ([0, 2], [2], r"also trains on \(12\)"),
        ([0], [1, 2], "Group 'a' has rows on both sides of split 1"),
    ],
)
def test_a_bad_split_is_named(train, test, message):
    split = Split(np.array(train, dtype=int), np.array(test, dtype=int))
    with pytest.raises(ValueError, match=message):
        check_splits([split], np.array([10, 11, 12]), pd.Categorical(list("aab")))


@pytest.mark.parametrize("make_random", [np.random.default_rng, np.random.RandomState])
def test_a_skewed_context_keeps_a_share_of_its_classes_rounded_up(make_random):
    contexts, y = np.repeat([0, 1, 2], [24, 5, 3]), np.r_[0:12, 0:12, 0:5, 7, 7, 7]
    stays = with_fewer_classes(contexts, y, 0.4, make_random(0))
    assert np.bincount(contexts[stays]).tolist() == [10, 2, 3]
    assert len(set(y[stays][:10])) == 5


def test_random_shares_keep_one_class_whole_and_a_row_of_each():
    contexts, classes = np.repeat(np.arange(200), 40), np.tile([0, 1], 4000)
    kept = with_random_shares(contexts, classes, np.random.default_rng(0))
    counts = np.bincount(2 * contexts[kept] + classes[kept]).reshape(200, 2)
    assert (counts.max(axis=1) == 20).all()
    assert counts.min() == 1
    # Of two classes, the share of one is drawn evenly from 0 to 1.
    assert (counts[:, 0] / counts.sum(axis=1)).std() == pytest.approx(12**-0.5, abs=0.04)
