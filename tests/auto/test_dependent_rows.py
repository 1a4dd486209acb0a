"""Copies and runs of rows do not flatter auto's validation."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from ctxnorm import ContextualAdjuster, ContextWarning
from tests.auto.test_auto import quick
from tests.dependent_rows import copied, windows


def nearest_row(**settings):
    nearest = ContextualAdjuster(context="site", method="none", unseen="global", sharpness=1)
    return quick("site", candidates={"nearest": nearest}, same_class_mix=True, **settings)


def best(model, kind):
    return model.leaderboard_.query("contexts == @kind")["accuracy"].max()


@pytest.mark.parametrize(("table", "reason"), [(copied, "copies"), (windows, "Consecutive rows")])
def test_random_classes_validate_at_chance(table, reason):
    with pytest.warns(ContextWarning, match=reason):
        assert best(nearest_row().fit(*table()), "known") < 0.67
    assert best(nearest_row(independent_rows=True).fit(*table()), "known") > 0.72


def test_a_copy_in_another_context_gives_no_held_out_row_away():
    X, y = copied()
    X.loc[120:, "site"] = 2
    with pytest.warns(ContextWarning, match="copies"):
        assert best(nearest_row().fit(X, y), "new") < 0.67
    assert best(nearest_row().fit(X, y, groups=X.index % 120), "new") < 0.67


def test_contexts_that_are_all_copies_cannot_validate_new_ones():
    X, y = (each[:60] for each in copied())
    X = pd.concat([X.assign(site=name) for name in "abc"])
    with pytest.warns(ContextWarning, match="copies"):
        model = nearest_row().fit(X, [*y] * 3)
    assert set(model.leaderboard_["contexts"]) == {"known"}


@pytest.mark.filterwarnings("ignore:Some rows are copies")
def test_the_order_of_copied_rows_changes_nothing():
    X, y = copied(40)
    boards = (quick("site").fit(X[::step], y[::step]).leaderboard_ for step in (1, -1))
    assert_frame_equal(*boards)
