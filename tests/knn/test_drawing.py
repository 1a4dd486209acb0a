import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from ctxnorm import ContextualNormalizer, NearestNeighborClassifier
from ctxnorm.knn import find_voters, plot_regions
from ctxnorm.report.style import PALETTE, new_figure

ROOT = Path(__file__).parents[2]
PEOPLE = pd.DataFrame({"age": [20, 60, 40], "salary": [1000, 1500, 9000]}, index=[7, 8, 9])
CLASSES = pd.Series(["young", "old", "middle"], index=PEOPLE.index, dtype="category")


def drawn(model, X=PEOPLE, y=CLASSES, **options):
    return plot_regions(model, X=X, y=y, **{"resolution": 20} | options).axes[0]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ringed(ax):
    return ax.collections[-2].get_offsets().tolist()


def test_regions_take_their_class_colour_on_the_right_side_of_the_bisector():
    ax = drawn(NearestNeighborClassifier(metric="euclidean"), [[0, 0], [2, 1]], ["b", "a"])
    left, right, bottom, top = ax.images[0].get_extent()
    centres = (np.arange(20) + 0.5) / 20
    x, y = np.meshgrid(left + (right - left) * centres, bottom + (top - bottom) * centres)
    colours = np.where((2 * x + y > 2.5)[..., None], to_rgb(PALETTE[0]), to_rgb(PALETTE[1]))
    assert ax.images[0].origin == "lower"
    assert_allclose(ax.images[0].get_array(), 0.8 + 0.2 * colours)
    a, b = ax.collections[-2:]
    assert (a.get_offsets().tolist(), b.get_offsets().tolist()) == ([[2, 1]], [[0, 0]])
    assert len(a.get_paths()[0]) != len(b.get_paths()[0])


def test_every_tied_row_is_ringed_and_copies_are_counted():
    X = [[1, 0], [0, 1], [0, 1], [3, 3]]
    ax = drawn(NearestNeighborClassifier(), X, list("abba"), query=[0, 0])
    assert ringed(ax) == X[:3]
    assert legend(ax) == ["a", "b", "query: b", "3 rows vote"]
    assert [text.get_text() for text in ax.texts] == ["2 rows"]


@pytest.mark.parametrize(
    "query",
    [
        [21, 1400],
        [[21, 1400]],
        {"salary": 1400, "age": 21},
        pd.Series({"salary": 1400, "age": 21, "name": "x"}),
        pd.DataFrame({"salary": [1400], "age": [21]}),
    ],
)
def test_a_pipeline_rings_its_own_neighbours_in_the_units_of_x(query):
    plain = NearestNeighborClassifier()
    scaled = make_pipeline("passthrough", make_pipeline(MinMaxScaler(), plain))
    assert ringed(drawn(plain, query=query)) == [[60, 1500]]
    assert ringed(drawn(scaled, query=query)) == [[20, 1000]]
    assert not hasattr(plain, "classes_")
    voters = find_voters(scaled.fit(PEOPLE, CLASSES), query=query)
    assert voters.to_dict() == {0: pytest.approx(1 / 40 + 400 / 8000)}


def test_an_exact_match_votes_alone_under_distance_weights():
    model = NearestNeighborClassifier(3, weights="distance").fit(PEOPLE, CLASSES)
    assert find_voters(model, query=[60, 1500]).to_dict() == {1: 0}
    assert find_voters(model, query=[61, 1500]).index.tolist() == [1, 0, 2]


def test_voters_are_found_through_a_text_context():
    X = pd.DataFrame({"site": list("aaabbb"), "x": [1, 2, 3, 10, 20, 30]})
    model = make_pipeline(ContextualNormalizer("site"), NearestNeighborClassifier(2))
    voters = find_voters(model.fit(X, [0, 0, 1] * 2), query=["b", 29])
    assert voters.to_dict() == pytest.approx({2: 0.1, 5: 0.1})


def test_given_axes_a_constant_column_a_far_query_and_odd_names():
    figure = new_figure(4, 3)
    ax = figure.subfigures(1, 2)[0].subplots()
    X = pd.DataFrame({"$a^$": [0, 1], "b": [5, 5]})
    options = {"X": X, "y": ["_x", "_x"], "query": [9, 5], "resolution": 5, "ax": ax}
    assert plot_regions(NearestNeighborClassifier(), **options) is figure
    assert (ax.get_xlabel(), legend(ax)[0]) == (r"\$a^\$", "_x")
    assert ax.get_xlim()[1] > 9
    assert ax.get_ylim()[0] < 5 < ax.get_ylim()[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": make_pipeline(MinMaxScaler())}, "ends in one; got MinMaxScaler"),
        ({"X": PEOPLE.assign(z=0)}, "exactly two columns"),
        ({"X": PEOPLE.assign(age=[1, None, 2])}, "row 8, column 'age'"),
        ({"X": np.zeros((13, 2)), "y": range(13)}, "At most 12 classes"),
        ({"query": [1, 2, 3]}, "each of 'age', 'salary'; got 3"),
        ({"query": {"age": 1}}, "no value for 'salary'"),
        ({"query": PEOPLE}, "one row"),
        ({"query": [1, np.inf]}, "query must hold finite numbers"),
        ({"resolution": 10**6}, "at most 2000"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        drawn(**{"model": NearestNeighborClassifier()} | options)


def test_the_iris_experiment_writes_the_committed_tables(tmp_path, monkeypatch):
    main = runpy.run_path(str(ROOT / "experiments" / "iris.py"))["main"]
    # Rendering takes most of the time, and has tests of its own.
    monkeypatch.setitem(main.__globals__, "figure_files", lambda name, figure: {})
    monkeypatch.setattr("ctxnorm.knn.plot_regions", partial(plot_regions, resolution=10))
    main(tmp_path)
    for name in ("choice.csv", "synthetic_scaling.csv"):
        fresh, committed = (
            pd.read_csv(top / "iris" / name) for top in (tmp_path, ROOT / "results")
        )
        # Which of iris's decimal distances tie as floats can depend on the processor.
        assert_allclose(fresh["correct"], committed["correct"], atol=2)
    assert (tmp_path / "iris/distances.txt").read_text().count("FAILS") == 1
    accuracy = pd.read_csv(tmp_path / "iris/synthetic_scaling.csv", index_col=0)["accuracy"]
    assert accuracy["no scaling"] < 0.6
    assert accuracy[["min-max", "z-score"]].min() > 0.85
