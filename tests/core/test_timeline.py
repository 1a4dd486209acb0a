import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.model_selection import KFold, TimeSeriesSplit

from ctxnorm import ContextWarning, ablate
from ctxnorm.core.roles import define_problem
from ctxnorm.engine.options import Options
from ctxnorm.engine.splits import make_splits
from ctxnorm.statistics.splitters import forward_splits, time_blocks


def drifting(n_rows=120):
    random, step = np.random.default_rng(0), np.arange(n_rows)
    table = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=n_rows).astype(str)})
    table = table.assign(batch=step // 15 + 3, y=step % 2)
    return table.assign(x=table["y"] + 3 * table["batch"] + random.normal(0, 0.1, n_rows))


def splits_of(table, **given):
    options = Options(**{"target": "y", "context": "batch", "features": "x", "time": "day"} | given)
    return make_splits(define_problem(table, options), options)


def test_distinct_times_in_order_give_scikit_learns_splits():
    for ours, theirs in zip(
        splits_of(drifting()), TimeSeriesSplit().split(drifting()), strict=True
    ):
        assert [side.tolist() for side in ours] == [side.tolist() for side in theirs]


def test_any_ties_stay_together_and_training_is_the_whole_past():
    random = np.random.default_rng(0)
    for _ in range(200):
        times, n_folds = random.geometric(random.uniform(0.05, 0.8), 40), random.integers(2, 9)
        splits = forward_splits(time_blocks(times, n_folds + 1))
        assert len(splits) == min(n_folds, len(set(times)) - 1)
        for train, test in splits:
            assert set(train) == set(np.flatnonzero(times < times[test].min()))
            assert len(train) + len(test) == np.sum(times <= times[test].max())


def test_past_to_next_is_told_and_ignores_the_order_of_rows():
    table = drifting().drop(columns="day")
    given = {"target": "y", "context": "batch", "time": "batch", "folds": 7}
    given |= {"classifier": "nn", "strategy": "normalize"}
    result = ablate(table, **given)
    assert_frame_equal(result.table, ablate(table.sample(frac=1, random_state=0), **given).table)
    predictions = result.predictions
    assert (predictions["fold"] + 3 == table["batch"][predictions["row"]].to_numpy()).all()
    assert result.table.set_index("variant").loc["normalize", "accuracy"] == 1
    assert result.run["design"]["n_test_groups"] == 7
    assert "time='batch'" in result.run["command"]
    assert "7 blocks (the first 4, the last 10)" in result.verdict
    assert "by period" in repr(result)


@pytest.mark.parametrize("target", ["y", "level"])
def test_dates_serve_as_the_time_and_as_a_binned_context(target):
    table = drifting().assign(level=np.random.default_rng(0).normal(size=120))
    given = {"context": "day", "bins": 3, "time": "day", "folds": 2, "features": "x"}
    result = ablate(table, target=target, classifier="nn", strategy="expand", **given)
    assert set(result.predictions["context"]) == {"(2021-02-09, 2021-03-21]", "(2021-03-21, inf]"}
    assert result.predictions["group"].iloc[0] == "2021-02-10 to 2021-02-17"
    assert result.run["design"]["n_test_groups"] == 10


def test_the_time_is_no_feature_and_rows_without_one_are_left_out():
    table = drifting().assign(day=[np.nan, *range(119)])
    with pytest.warns(ContextWarning, match="1 of 120 rows"):
        problem = define_problem(table, Options(target="y", context="batch", time="day"))
    assert problem.roles.features == ["x"]


def test_a_group_is_tested_only_where_it_is_new():
    with pytest.warns(ContextWarning, match="15 of the 80 later rows are not tested"):
        splits = splits_of(drifting(), holdout_contexts=True, folds=2)
    assert [(len(train), test[0], test[-1]) for train, test in splits] == [
        (40, 45, 79),
        (80, 90, 119),
    ]


def test_a_class_that_the_past_lacks_draws_a_warning():
    table = drifting()
    table.loc[[50, 70, 110], "y"] = 2
    given = {"context": "batch", "time": "day", "folds": 2, "classifier": "nn"}
    with pytest.warns(ContextWarning, match="Class 2 is tested before .* on 2 of the test rows"):
        ablate(table, target="y", strategy="expand", **given)


def test_a_split_column_is_kept_if_it_respects_time():
    [split] = splits_of(drifting().assign(part=np.arange(120) >= 100), split="part")
    assert split.test.tolist() == list(range(100, 120))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"split": "odd"}, "start at 2021-01-02 and training ends at 2021-04-29"),
        ({"group": "odd"}, "none is both later and new"),
        ({"cv": KFold()}, "time and cv"),
        ({"repeats": 2}, "repeats cannot go with time"),
        ({"time": "y"}, "both the target and the time"),
        ({"time": "same"}, "no row is later"),
        ({"time": ["day", "batch"]}, "one column"),
        ({"features": ["x", "day"]}, "both a feature and the time"),
    ],
)
def test_what_cannot_respect_time_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        splits_of(drifting().assign(odd=np.arange(120) % 2, same=1), **given)
