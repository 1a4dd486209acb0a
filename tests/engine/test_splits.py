import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, ShuffleSplit

from ctxnorm.core.messages import ContextWarning
from ctxnorm.core.roles import define_problem
from ctxnorm.engine.options import Options
from ctxnorm.engine.splits import make_splits

ROWS = np.arange(60)
TABLE = pd.DataFrame({"x": ROWS / 7, "site": ROWS % 2, "person": ROWS // 5, "y": ROWS % 3 == 0})


def splits(frame=TABLE, **settings):
    """The training and test rows of each split, as positions in the frame."""
    options = Options(target="y", context="site", features="x", **settings)
    problem = define_problem(frame, options)
    rows = problem.frame.index
    return [(rows[a].tolist(), rows[b].tolist()) for a, b in make_splits(problem, options)]


@pytest.mark.parametrize("group", [None, "person"])
def test_each_repeat_tests_each_row_once(group):
    found = splits(folds=4, repeats=2, group=group)
    assert len(found) == 8
    for repeat in (found[:4], found[4:]):
        assert sorted(row for _, test in repeat for row in test) == ROWS.tolist()
    assert all(sorted(train + test) == ROWS.tolist() for train, test in found)
    assert sorted(found[:4]) != sorted(found[4:])


@pytest.mark.parametrize("settings", [{}, {"group": "person"}, {"cv": ShuffleSplit(3)}])
def test_the_seed_decides_the_splits(settings):
    assert splits(seed=1, **settings) == splits(seed=1, **settings) != splits(seed=2, **settings)


def test_a_splitter_is_left_as_it_was_and_keeps_its_own_seed():
    unseeded, seeded = ShuffleSplit(3), ShuffleSplit(3, random_state=7)
    splits(cv=unseeded)
    assert unseeded.random_state is None
    assert splits(cv=seeded) == [(a.tolist(), b.tolist()) for a, b in seeded.split(TABLE)]


def test_row_folds_are_stratified():
    assert [TABLE["y"][test].sum() for _, test in splits()] == [4] * 5


@pytest.mark.parametrize("settings", [{}, {"cv": GroupKFold(3)}, {"cv": KFold(4)}])
def test_a_group_stays_on_one_side(settings):
    for train, test in splits(group="person", **settings):
        assert not set(TABLE["person"][train]) & set(TABLE["person"][test])


def test_groups_of_one_class_are_spread_over_the_folds():
    frame = TABLE.assign(y=TABLE["person"] < 4)
    assert [frame["y"][test].sum() for _, test in splits(frame, group="person", folds=4)] == [5] * 4


def test_fewer_groups_than_folds_are_each_held_out_once():
    tested = sorted(test for _, test in splits(holdout_contexts=True, repeats=3))
    assert tested == [ROWS[::2].tolist(), ROWS[1::2].tolist()]


@pytest.mark.parametrize(
    "marks", [("train", "test"), (0, 1), (0.0, 1.0), (False, True), (" Train", "TEST ")]
)
def test_a_split_column(marks):
    frame = TABLE.assign(part=np.repeat(marks, [40, 20]))
    assert splits(frame, split="part") == [(ROWS[:40].tolist(), ROWS[40:].tolist())]


@pytest.mark.parametrize(
    "make",
    [
        lambda: [(ROWS[:40], ROWS[40:])],
        lambda: [(range(40), list(range(40, 60)))],
        lambda: [(ROWS < 40, ROWS >= 40)],
        lambda: iter([(ROWS[:40], ROWS[40:])]),
        lambda: PredefinedSplit(np.repeat([-1, 0], [40, 20])),
    ],
)
def test_listed_rows_count_the_rows_that_were_left_out(make):
    frame = TABLE.assign(site=TABLE["site"].mask(np.isin(ROWS, [3, 45]))).set_axis(ROWS[::-1])
    with pytest.warns(ContextWarning, match="Left out 2 of 60 rows"):
        found = splits(frame, cv=make())
    assert found == [([r for r in range(40) if r != 3], [r for r in range(40, 60) if r != 45])]


def test_a_rare_class_is_named():
    with pytest.warns(ContextWarning, match="Class 'rare' has fewer rows"):
        splits(TABLE.assign(y=np.where(ROWS < 2, "rare", "common")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "person"}, "must hold 'train' or 0, and 'test' or 1; got 2"),
        ({"split": "same"}, "Split 1 has no test rows"),
        ({"split": "site", "group": "person"}, "Group '0'.* has rows on both sides"),
        ({"cv": KFold(5), "group": "person"}, "Group '2' has rows on both sides"),
        ({"cv": GroupKFold(3)}, "GroupKFold needs groups"),
        ({"cv": 5}, "number of folds goes in folds"),
        ({"cv": "loo"}, "cv takes a scikit-learn splitter"),
        ({"cv": KFold}, "cv takes a scikit-learn splitter"),
        ({"cv": []}, "cv gave no splits"),
        ({"cv": [([0, 1], [1, 2])]}, "tests rows that it also trains on"),
        ({"cv": [([], [1, 2])]}, "has no training rows"),
        ({"cv": [([0, 1], [60])]}, "row positions from 0 to 59"),
        ({"cv": ([0, 1], [2, 3])}, r"must be a pair \(train, test\)"),
        ({"cv": PredefinedSplit([0, 1])}, "folds for 2 rows; the table has 60"),
        ({"cv": KFold(3), "split": "site"}, "give one of them"),
        ({"cv": KFold(3), "repeats": 2}, "cannot go with split or cv"),
        ({"split": "site", "folds": 3}, "cannot go with split or cv"),
        ({"folds": 1}, "folds must be a whole number of at least 2"),
        ({"folds": 41}, "the largest has 40"),
        ({"group": "same"}, "at least two"),
        ({"group": "person", "holdout_contexts": True}, "drop the group"),
    ],
)
def test_bad_splits_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        splits(TABLE.assign(same=0), **settings)
