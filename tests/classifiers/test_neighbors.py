import tracemalloc
from itertools import permutations

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from ctxnorm.classifiers.neighbors import NearestNeighborClassifier
from ctxnorm.datasets import load_vowel
from ctxnorm.kernels import neighbors as kernel
from ctxnorm.kernels.threads import count_threads


def manhattan(a, b):
    return sum(abs(u - v) for u, v in zip(a, b, strict=True))


def column(*values):
    return np.array(values, dtype=float)[:, None]


@pytest.mark.parametrize("options", [{}, {"n_neighbors": 4, "weights": "distance"}])
def test_scikit_learn_checks(options):
    check_estimator(NearestNeighborClassifier(**options), on_skip=None)


@pytest.mark.parametrize(("metric", "correct"), [("manhattan", 258), ("euclidean", 260)])
def test_vowel_reference(metric, correct):
    vowel = load_vowel()
    X, y = vowel.loc[:, "f1":"f10"], vowel["vowel"]
    model = NearestNeighborClassifier(metric=metric).fit(X[:528], y[:528])
    assert (model.predict(X[528:]) == y[528:]).sum() == correct


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("k", [1, 2, 5, 29])
@pytest.mark.parametrize("metric", [*kernel.METRICS, manhattan])
def test_agrees_with_scikit_learn_without_ties(metric, k, weights):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 4)), rng.integers(3, size=30)
    queries = rng.normal(size=(15, 4))
    options = {"metric": metric, "weights": weights, "p": 3 if metric == "minkowski" else 2}
    ours = NearestNeighborClassifier(k, **options).fit(X, y)
    peer = KNeighborsClassifier(k, algorithm="ball_tree", **options).fit(X, y)
    assert_allclose(ours.predict_proba(queries), peer.predict_proba(queries))
    for rows in (queries, None):
        assert_allclose(ours.kneighbors(rows)[0], peer.kneighbors(rows)[0])
        assert_array_equal(ours.kneighbors(rows, 3, False), peer.kneighbors(rows, 3, False))


def slow_vote(X, y, query, k, weights):
    distances = [manhattan(row, query) for row in X]
    radius = sorted(distances)[k - 1]
    if weights == "distance" and min(distances) == 0:
        radius, weights = 0, "uniform"
    voters = sorted(pair for pair in zip(distances, y, strict=True) if pair[0] <= radius)
    classes = sorted(set(y))
    votes, summed = dict.fromkeys(classes, 0), dict.fromkeys(classes, 0)
    for distance, label in voters:
        votes[label] += 1 if weights == "uniform" else min(distances) / distance
        summed[label] += distance
    winner = min(classes, key=lambda c: (-votes[c], summed[c], -y.count(c)))
    return winner, [votes[c] / sum(votes.values()) for c in classes]


points = st.tuples(*[st.sampled_from([0.0, 0.1, 0.3, 1.0, 2.0])] * 2)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    rows=st.lists(st.tuples(points, st.sampled_from("abc")), min_size=1, max_size=15),
    queries=st.lists(points, min_size=1, max_size=4),
    weights=st.sampled_from(["uniform", "distance"]),
    data=st.data(),
)
def test_agrees_with_a_slow_vote_in_any_row_order(rows, queries, weights, data):
    k = data.draw(st.integers(1, len(rows)))
    X, y = zip(*rows, strict=True)
    winners, shares = zip(*(slow_vote(X, y, query, k, weights) for query in queries), strict=True)
    model = NearestNeighborClassifier(k, weights=weights).fit(X, y)
    probabilities = model.predict_proba(queries)
    assert_array_equal(model.predict(queries), winners)
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], winners)
    assert_allclose(probabilities, shares)
    model.fit(*zip(*data.draw(st.permutations(rows)), strict=True))
    assert_array_equal(model.predict_proba(queries), probabilities)


@pytest.mark.parametrize(
    ("places", "labels", "k", "winner"),
    [
        pytest.param([0, 2, 2], "abb", 1, "b", id="all tied rows vote"),
        pytest.param([3, 0, 9], "aba", 2, "b", id="smaller summed distance"),
        pytest.param([0, 2, 9], "abb", 1, "b", id="more frequent class"),
        pytest.param([0, 2], "ba", 1, "a", id="first class"),
        pytest.param([0, 2 + 1e-15, 9], "baa", 1, "b", id="nearly tied is not tied"),
    ],
)
def test_tie_rule_in_every_row_order(places, labels, k, winner):
    for rows in permutations(zip(column(*places), labels, strict=True)):
        model = NearestNeighborClassifier(k).fit(*zip(*rows, strict=True))
        assert model.predict([[1]]).tolist() == [winner]


def test_exact_matches_take_the_whole_weighted_vote():
    X, y = column(0, 0, 0, 1e-9), list("abbc")
    model = NearestNeighborClassifier(4, weights="distance").fit(X, y)
    assert_allclose(model.predict_proba([[0]]), [[1 / 3, 2 / 3, 0]])


def test_a_duplicated_row_is_not_its_own_neighbour():
    model = NearestNeighborClassifier(2).fit(column(0, 0, 0, 0, 5), list("aabba"))
    distances, indices = model.kneighbors()
    assert indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert distances.tolist() == [[0, 0]] * 4 + [[5, 5]]
    with pytest.raises(ValueError, match="n_neighbors=5 is more than the 4 training rows"):
        model.kneighbors(n_neighbors=5)


def test_class_distances():
    model = NearestNeighborClassifier(3).fit(column(0, 4, 10, 7), list("cbba"))
    assert model.class_distances(column(1, 9)).tolist() == [[6, 3, 1], [2, 1, 9]]


@pytest.mark.parametrize("metric", kernel.METRICS)
def test_search_ignores_block_size_and_threads(metric, monkeypatch):
    monkeypatch.setattr(kernel, "_SMALL_WORK", 0)
    train, queries = np.split(np.random.default_rng(1).integers(3, size=(150, 5)) / 10, [101])

    def search(**options):
        blocks = kernel.search_neighbors(train, queries=queries, k=3, metric=metric, p=3, **options)
        return [
            found
            for block in blocks
            for found in zip(
                block.rows.start + block.owners(), block.distances, block.indices, strict=True
            )
        ]

    whole = search()
    assert whole == sorted(whole)
    assert len(whole) > 3 * len(queries)
    for block_size, n_jobs in [(1, 1), (1, 3), (700, 1), (700, 2), (4000, -1)]:
        assert search(block_size=block_size, n_jobs=n_jobs) == whole


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_joblib_workers_start_no_threads_unless_asked(backend):
    jobs = [joblib.delayed(count_threads)(n_jobs) for n_jobs in (-1, None, 3)]
    assert joblib.Parallel(2, backend=backend)(jobs) == [1, 1, 3]
    assert joblib.Parallel(1, backend=backend)(jobs) == [joblib.cpu_count(), 1, 3]


@pytest.mark.parametrize("levels", [1, 2, 10**6], ids=["identical", "boolean", "distinct"])
def test_memory_stays_far_below_the_distance_matrix(levels):
    X = np.random.default_rng(2).integers(levels, size=(7000, 2))
    y = X[:, 0] % 2
    model = NearestNeighborClassifier(n_jobs=2).fit(X, y)
    tracemalloc.start()
    try:
        predicted = model.predict(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_array_equal(predicted, y)
    assert peak < 8 * len(X) ** 2 / 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, np.nan], "NaN in row 8, column 'odd'.*NearestNeighborImputer"),
        (pd.array([1, None], dtype="Int64"), "NaN in row 8, column 'odd'"),
        (np.array([1, pd.NA], dtype=object), "NaN in row 8, column 'odd'"),
        ([-np.inf, 1], "-inf in row 7, column 'odd'"),
        (["m", "f"], "'odd' holds text, such as 'm': drop it.*ContextualExpander"),
        (["1", "2"], "'odd' holds text"),
        (pd.Categorical(["m", "f"]), "'odd' holds text"),
    ],
)
def test_bad_columns_are_named(values, message):
    good = pd.DataFrame({"x": [0.0, 1.0], "odd": [True, False]}, index=[7, 8])
    model = NearestNeighborClassifier().fit(good, [0, 1])
    with pytest.raises(ValueError, match=message):
        model.predict(good.assign(odd=values))
    with pytest.raises(ValueError, match=message):
        model.fit(good.assign(odd=values), [0, 1])


def test_reordered_columns_are_refused():
    frame = pd.DataFrame({"a": [0, 1], "b": [5, 3]})
    with pytest.raises(ValueError, match="same order"):
        NearestNeighborClassifier().fit(frame, [0, 1]).predict(frame[["b", "a"]])


def test_a_missing_label_is_refused():
    with pytest.raises(ValueError, match="y holds None in row 1"):
        NearestNeighborClassifier().fit(column(0, 1), ["a", None])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors .* got 0"),
        ({"n_neighbors": 1.5}, "n_neighbors .* got 1.5"),
        ({"n_neighbors": 3}, "n_neighbors=3 is more than the 2"),
        ({"metric": "cosine"}, "metric .* got 'cosine'"),
        ({"metric": lambda a, b: np.nan}, "metric .* got nan"),
        ({"metric": "minkowski", "p": 0}, "p .* got 0"),
        ({"weights": "rank"}, "weights .* got 'rank'"),
        ({"n_jobs": 0}, "n_jobs .* got 0"),
    ],
)
def test_bad_arguments_are_shown(options, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighborClassifier(**options).fit(column(0, 1), [0, 1]).predict([[0]])
