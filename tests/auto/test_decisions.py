"""What auto does in a new context without being told the class mix, and what it says of that."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score

from ctxnorm import AutoContextClassifier, ContextWarning
from ctxnorm.auto import folds
from ctxnorm.auto.blending import Blender, Member
from ctxnorm.auto.constants import BUDGETS
from ctxnorm.auto.leaderboard import Judge
from ctxnorm.datasets import load_vowel
from ctxnorm.statistics.measures import MEASURES
from ctxnorm.statistics.splitters import with_fewer_classes
from tests.auto.test_auto import quick, sites


def test_the_gate_tells_whole_speakers_from_skewed_ones_of_the_same_size():
    vowel = load_vowel().drop(columns="sex").sample(frac=1, random_state=0).set_index("split")
    X, y = vowel.drop(columns="vowel"), vowel["vowel"]
    model = AutoContextClassifier("speaker").fit(X.loc["train"], y["train"])
    X, y = X.loc["test"], y["test"].to_numpy()
    assert model.score(X, y) > 0.88
    thinned = (X.groupby(["speaker", y]).cumcount() < 2).to_numpy()
    skewed = (pd.factorize(y, sort=True)[0] + pd.factorize(X["speaker"], sort=True)[0]) % 11 < 4
    thin, skew = (model.decisions(X[rows]) for rows in (thinned, skewed))
    assert set(thin["rows"]) == {22}
    assert set(skew["rows"]) == {24}
    assert thin["trust"].mean() > 0.5 > skew["trust"].max()
    assert skew["validated"].all()
    codes = (pd.factorize(each, sort=True)[0] for each in (X["speaker"], y))
    for rows in (np.arange(len(X)), with_fewer_classes(*codes, 0.5, np.random.default_rng(0))):
        probabilities = model.predict_proba(X.iloc[rows])
        is_right = model.classes_[probabilities.argmax(axis=1)] == y[rows]
        confidence = probabilities.max(axis=1)
        assert confidence.mean() == pytest.approx(is_right.mean(), abs=0.1)
        assert np.mean((confidence > 0.99) & ~is_right) <= 0.005


def test_one_training_context_adapts_by_distance_and_says_so():
    train = sites(1, shift=0, rows=25)
    model = quick("site").fit(*train)
    X, y = sites(2, shift=0, seed=1, first=1, rows=25)
    X.loc[X["site"] == 1, ["a", "b"]] += 20
    kept = (X["site"] == 1) | (y < 2)
    with pytest.warns(ContextWarning, match="not validated"):
        assert model.score(X[kept], y[kept]) > 0.98
    found = model.decisions(pd.concat([train[0], X[kept]]))
    assert found["validated"].tolist() == [True, False, False]
    assert found["accuracy"].isna().tolist() == [False, True, True]
    assert found["trust"].round().tolist()[1:] == [1, 0]


@pytest.mark.parametrize("units", [["groups"], ["times"], ["groups", "times"]])
@pytest.mark.parametrize("n_sites", [1, 2])
def test_few_contexts_adapt_also_where_they_are_the_groups_or_times(n_sites, units):
    train, labels = sites(n_sites, shift=0, rows=25)
    model = quick("site").fit(train, labels, **dict.fromkeys(units, train["site"]))
    X, y = sites(1, shift=0, seed=1, first=2, rows=25)
    X[["a", "b"]] += 20
    with pytest.warns(ContextWarning, match="not validated"):
        assert model.score(X, y) > 0.98


@pytest.mark.parametrize("form", [pd.DataFrame.copy, np.array])
def test_text_features_are_encoded(form):
    random = np.random.default_rng(0)
    y = random.integers(3, size=90)
    X = pd.DataFrame({"site": np.arange(90) % 2, "noise": random.normal(size=90)})
    X = form(X.assign(colour=np.array(["red", "green", "blue"])[y]))
    model = quick(0).fit(X[:60], y[:60])
    assert_array_equal(model.predict(X[60:]), y[60:])
    assert_array_equal(model.pipelines_["known"].predict(X[60:]), y[60:])


def test_ids_are_left_out_and_numbers_as_text_refused():
    X, y = sites(2, shift=0)
    with pytest.warns(ContextWarning, match="Left out the column 'id'"):
        quick("site").fit(X.assign(id=[f"r{at}" for at in X.index]), y)
    with pytest.raises(ValueError, match="'a' holds numbers stored as text"):
        quick("site").fit(X.astype({"a": str}), y)


@pytest.mark.parametrize("side_by_side", [False, True])
def test_with_times_no_fold_trains_on_the_future(side_by_side):
    numbers = np.arange(120)
    contexts = numbers % 6 if side_by_side else numbers // 20
    rows = folds.LabelledRows(np.zeros((120, 1)), contexts, numbers % 2, numbers, numbers, numbers)
    random = np.random.RandomState(0)
    new = folds.folds_of_new_contexts(rows, BUDGETS["full"], random, skew=False)
    known = folds.folds_of_known_contexts(
        rows._replace(contexts=numbers % 6), BUDGETS["full"], random
    )
    assert min(len(new), len(known)) >= 3
    assert all(fold.train.times.max() < fold.test.times.min() for fold in new + known)
    assert not any(set(fold.train.groups) & set(fold.test.groups) for fold in new)


def test_a_blend_weighs_what_tells_and_is_as_sure_as_it_is_right():
    # Two members see independent halves of the evidence, so Bayes' rule multiplies them.
    random, numbers = np.random.default_rng(0), np.arange(6000)
    rows = folds.LabelledRows(np.zeros((6000, 1)), 0 * numbers, numbers % 2, numbers, numbers)
    parts = folds.folds_of_known_contexts(rows, BUDGETS["quick"], random)
    judge = Judge(parts, MEASURES["accuracy"], 2)
    first, second = random.normal(judge.truth - 0.5, size=(2, 6000))
    odds = {"first": first, "twice too sure": 2 * second, "noise": random.normal(size=6000)}
    members = [Member(name, 1.0, expit(np.column_stack([-own, own]))) for name, own in odds.items()]
    blend, answers = Blender(judge, np.array([0.5, 0.5])).blend("blend", members)
    weights = dict(zip((each.entrant for each in blend.members), blend.weights, strict=True))
    assert [weights["first"], weights["twice too sure"]] == pytest.approx([1, 0.5], abs=0.12)
    assert weights.get("noise", 0) < 0.1
    assert_allclose(answers[:, 1], expit(first + second), atol=0.08)


def test_the_terms_of_a_balanced_measure_average_to_it():
    random, numbers = np.random.default_rng(0), np.arange(100)
    rows = folds.LabelledRows(np.zeros((100, 1)), 0 * numbers, 1 * (numbers < 15), numbers, numbers)
    judge = Judge(
        folds.folds_of_known_contexts(rows, BUDGETS["full"], random),
        MEASURES["balanced_accuracy"],
        2,
    )
    answers = random.dirichlet([1, 1], size=100)
    expected = balanced_accuracy_score(judge.truth, answers.argmax(axis=1))
    assert judge.performance(answers).merits.mean() == pytest.approx(expected)


def test_it_ranks_by_the_measure_asked_for():
    X, y = sites(2, shift=1, noise=3, rows=15)
    board = quick("site", scoring="log_loss").fit(X, y).leaderboard_
    assert board["score"].is_monotonic_increasing
    assert not board["accuracy"].is_monotonic_decreasing
    with pytest.raises(ValueError, match="judges numbers"):
        quick("site", scoring="r2").fit(X, y)


def test_a_wide_table_needs_no_matrix_of_features_by_features():
    random, width = np.random.default_rng(0), 3000
    site, y = np.arange(36) % 3, np.arange(36) % 2
    X = np.column_stack([site, random.normal(size=(36, width)) + y[:, None]])
    tracemalloc.start()
    probabilities = quick(0).fit(X, y).predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * width**2 / 2
    assert_allclose(probabilities[:, 1], y, atol=0.4)
