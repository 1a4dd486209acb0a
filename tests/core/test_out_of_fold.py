"""The out-of-fold loop, against scikit-learn's own."""

import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from ctxnorm import ContextWarning
from ctxnorm.core.messages import warn
from ctxnorm.core.out_of_fold import FoldError, Recipe, Sides, out_of_fold, rows_of

X = np.random.default_rng(0).normal(size=(30, 3)) * [1, 10, 100]
Y = X @ [1, 0.1, 0.01]
SPLITS = list(KFold(3).split(X))
SCALE, TURN = ("scale", StandardScaler()), ("turn", PCA(2))


class Calling(TransformerMixin, BaseEstimator):
    """Copies its rows, and hands each copy of the training rows to a function."""

    def __init__(self, function):
        self.function = function

    def fit_transform(self, X, y):
        self.function(X := X.copy())
        return X

    def transform(self, X):
        return X


@pytest.mark.parametrize(("jobs", "n_splits"), [(1, 3), (2, 3), (2, 1)])
def test_the_answers_are_those_of_cross_val_predict(jobs, n_splits):
    recipes = [
        Recipe(Ridge(), [SCALE, TURN], goes_last=True),
        Recipe(KNeighborsRegressor(), [SCALE], stays_home=True),
        Recipe(KNeighborsRegressor()),
        Recipe(Ridge(), [TURN]),
    ]
    found = out_of_fold(recipes, SPLITS[:n_splits], rows_of(pd.DataFrame(X), Y), jobs=jobs)
    for recipe, answers in zip(recipes, found, strict=True):
        pipeline = Pipeline([*recipe.steps, ("model", recipe.model)])
        expected = cross_val_predict(pipeline, X, Y, cv=SPLITS)[: 10 * n_splits]
        np.testing.assert_allclose(np.concatenate(answers), expected)
    assert not hasattr(SCALE[1], "mean_")


def test_a_shared_step_is_fitted_once_and_only_its_branch_is_held():
    made, held = {}, []

    def step(name):
        def note(rows):
            held.append((name, [each for each, own in made.items() if own() is not None]))
            made[name] = weakref.ref(rows)

        return name, Calling(note)

    paths = ["ab", "d", "ac", "a", "ab"]
    recipes = [Recipe(DummyRegressor(), list(map(step, path))) for path in paths]
    out_of_fold(recipes, SPLITS[:1], rows_of(X, Y))
    assert held == [("a", []), ("b", ["a"]), ("c", ["a"]), ("d", [])]


def test_sets_of_test_rows_are_asked_apart_and_fit_params_reach_the_model():
    sides = Sides(X[:2], [1.0, 5.0], [X[:1], X[:2]], {"sample_weight": [3, 1]})
    recipe = Recipe(DummyRegressor(), ask=lambda model, rows: model.predict(rows) * len(rows))
    assert out_of_fold([recipe], [sides], lambda own: own)[0][0].tolist() == [2, 4, 4]


def test_a_warning_is_given_once_and_not_for_a_quiet_recipe():
    def recipe(name, **more):
        step = Calling(lambda rows: warn(f"{name} {rows[0, 0]}", topic=name))
        return Recipe(DummyRegressor(), [(name, step)], **more)

    with pytest.warns(ContextWarning) as said:
        out_of_fold([recipe("loud"), recipe("quiet", is_quiet=True)], SPLITS, rows_of(X, Y))
    assert [str(each.message) for each in said] == [f"loud {X[10, 0]}"]


def test_a_failure_names_its_fold_if_the_recipe_has_a_name():
    splits, names = [SPLITS[0], ([0], [1])], {"name": "Mine", "model_name": "its model"}
    with pytest.raises(FoldError, match=r"^Mine failed on fold 2 with its model: Expected n_n"):
        out_of_fold([Recipe(KNeighborsRegressor(), **names)], splits, rows_of(X, Y))
    steps = [("second row", Calling(lambda rows: rows[1]))]
    with pytest.raises(FoldError, match=r"^Mine failed on fold 2: IndexError") as caught:
        out_of_fold([Recipe(Ridge(), steps, **names)], splits, rows_of(X, Y))
    assert caught.value.reason.startswith("IndexError: index 1")
    with pytest.raises(IndexError):
        out_of_fold([Recipe(Ridge(), steps)], splits, rows_of(X, Y))
