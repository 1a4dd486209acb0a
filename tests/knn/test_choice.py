import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ctxnorm as cn
from ctxnorm.knn import choose_neighbors
from tests.dependent_rows import copied, windows

APART = np.r_[0:10, 100:110][:, None]
SIDES = np.repeat(["a", "b"], 10)


def test_scores_equal_a_scikit_learn_grid_search_with_scaling_inside_the_folds():
    rng = np.random.default_rng(0)
    # Heavy tails, so that a scaler which had seen the test rows would score differently.
    X = rng.standard_cauchy(size=(60, 3))
    y, cv = X[:, 0] + X[:, 1] > 0, KFold(3)
    grid = {"metric": ["euclidean", "manhattan"], "n_neighbors": [1, 3, 9]}
    peer = GridSearchCV(
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        {f"kneighborsclassifier__{name}": values for name, values in grid.items()},
        cv=cv,
    ).fit(X, y)
    options = {"y": y, "k": [9, 1, 3], "metric": grid["metric"], "cv": cv}
    scaler = StandardScaler()
    choice = choose_neighbors(X, preprocessing=scaler, **options)
    assert_allclose(choice.table["accuracy"], peer.cv_results_["mean_test_score"])
    assert_allclose(choice.table["fold_sd"], peer.cv_results_["std_test_score"] * 1.5**0.5)
    assert choice.best_accuracy == pytest.approx(peer.best_score_)
    assert_allclose(choice.best_estimator[0].mean_, X.mean(axis=0))
    assert choice.best_estimator[-1].n_neighbors == choice.best_k
    assert choice.best_estimator[-1].metric == choice.best_metric
    assert not hasattr(scaler, "mean_")
    leaked = choose_neighbors(scaler.fit_transform(X), **options)
    assert not leaked.table["correct"].equals(choice.table["correct"])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_one_search_counts_as_a_fit_for_each_k_does_where_rows_tie(weights):
    rng = np.random.default_rng(1)
    X, y = rng.integers(5, size=(50, 2)).tolist(), rng.integers(3, size=50)
    table = choose_neighbors(X, y=y, k=range(1, 9), weights=weights, cv=KFold(3)).table
    for row in table.itertuples():
        model = cn.NearestNeighborClassifier(row.k, metric=row.metric, weights=weights)
        assert row.correct == (cross_val_predict(model, X, y, cv=KFold(3)) == y).sum()


def test_a_contextual_pipeline_scores_its_reference_on_the_vowel_split():
    vowel = cn.datasets.load_vowel()
    choice = choose_neighbors(
        vowel.drop(columns=["split", "sex", "vowel"]),
        y=vowel["vowel"],
        k=1,
        metric="manhattan",
        preprocessing=cn.ContextualNormalizer("speaker", unseen="estimate"),
        cv=PredefinedSplit(np.where(vowel["split"] == "test", 0, -1)),
    )
    assert choice.table[["correct", "total"]].to_numpy().tolist() == [[268, 462]]


def test_a_tie_goes_to_the_larger_k_then_to_the_first_metric():
    for metrics in (["chebyshev", "euclidean"], ["euclidean", "chebyshev"]):
        choice = choose_neighbors(APART, y=SIDES, k=[5, 1, 3], metric=metrics)
        assert (choice.best_k, choice.best_metric, choice.best_accuracy) == (5, metrics[0], 1)
    assert "optimistic" in str(choice)


def test_groups_stay_whole():
    groups = np.repeat(np.arange(10), 4)
    options = {"X": groups[:, None], "y": groups, "k": 1, "cv": 2}
    assert choose_neighbors(**options).best_accuracy == 1
    assert choose_neighbors(**options, groups=groups).best_accuracy == 0


def test_every_metric_meets_the_same_splits_and_default_k_fits_them():
    y = np.random.default_rng(2).integers(2, size=20)
    metrics = {"built in": "manhattan", "own": lambda a, b: abs(a - b).sum()}
    table = choose_neighbors(APART, y=y, metric=metrics, cv=KFold(4, shuffle=True)).table
    correct = table.pivot(index="k", columns="metric", values="correct")
    assert correct.index.tolist() == list(range(1, 16))
    assert correct["own"].tolist() == correct["built in"].tolist()


def test_the_plot_shows_the_table_and_rings_the_choice():
    choice = choose_neighbors(APART, y=SIDES, k=[1, 3, 16])
    (ax,) = choice.plot().axes
    drawn = np.vstack([line.get_xydata() for line in ax.lines])
    assert_allclose(drawn, choice.table[["k", "accuracy"]])
    assert len({line.get_marker() for line in ax.lines}) == 2
    assert ax.collections[0].get_offsets().tolist() == [[choice.best_k, choice.best_accuracy]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": []}, "at least one number"),
        ({"k": [1, 2.5]}, "k must be a whole number .* got 2.5"),
        ({"k": range(1, 10**12)}, "k=17 is more than the 16 rows"),
        ({"metric": []}, "at least one metric"),
        ({"metric": "cosine"}, "got 'cosine'"),
        ({"metric": [lambda a, b: 0, lambda a, b: 1]}, "label them in a dict"),
        ({"preprocessing": "zscore"}, "must be a transformer"),
        ({"y": SIDES[1:]}, "20 rows, but y has 19"),
        ({"cv": 1}, "cv must be .* at least 2"),
        ({"cv": []}, "at least one split"),
        ({"cv": [([0, 1, 19], [1, 2])]}, r"rows that it also trains on \(1\)"),
        ({"groups": [1, 2]}, "each of the 20 rows"),
        ({"groups": [1] * 19 + [None]}, "no value in row 19"),
        ({"groups": SIDES, "cv": [([0, 19], [1])]}, "'a' has rows on both sides .*GroupKFold"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        choose_neighbors(APART, **{"y": SIDES} | options)


@pytest.mark.parametrize("table", [copied, windows])
def test_copies_and_runs_of_rows_stay_in_one_fold(table):
    X, y = table()
    choice = choose_neighbors(X.drop(columns="site"), y=y, k=1)
    assert choice.best_accuracy < 0.67
    assert "kept together" in repr(choice)
    leaky = choose_neighbors(X.drop(columns="site"), y=y, k=1, independent_rows=True)
    assert (leaky.best_accuracy > 0.85, leaky.note) == (True, "")
