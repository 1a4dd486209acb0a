import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from ctxnorm import ContextualTransformer


class Center(ContextualTransformer):
    def estimate_context(self, X):
        return pd.DataFrame(X).mean().to_numpy()

    def transform_context(self, X, estimate):
        return X - estimate


class CenterOnClassZero(ContextualTransformer):
    needs_labels = True

    def fit_reference(self, X, context, y):
        self.center_ = X[y == 0].mean(axis=0)

    def transform_context(self, X, estimate):
        return X - self.center_


TRAIN = pd.DataFrame({"site": list("aabb"), "x": [1, 3, 10, 30]})
LATER = pd.DataFrame({"site": list("cac"), "x": [100, 5, 200]})


def test_two_hooks_make_a_scikit_learn_estimator():
    results = check_estimator(Center(), on_skip=None)
    assert {row["status"] for row in results} - {"skipped"} == {"passed"}


@pytest.mark.parametrize(
    ("kind", "unseen", "expected"),
    [
        (Center, "estimate", [-50, 3, 50]),
        (Center, "global", [89, 3, 189]),
        (CenterOnClassZero, "estimate", [94.5, -0.5, 194.5]),
    ],
)
def test_new_contexts_are_handled_for_the_hooks(kind, unseen, expected):
    model = kind("site", unseen=unseen).fit(TRAIN, [0, 1, 0, 1])
    assert model.transform(LATER)["x"].tolist() == expected


def test_a_new_context_is_refused_by_default():
    with pytest.raises(ValueError, match="'site' holds 'c'"):
        Center("site").fit(TRAIN).transform(LATER)


def test_unseen_set_after_fitting_is_obeyed_or_refused():
    model = Center("site", unseen="global").fit(TRAIN).set_params(unseen="estimate")
    assert model.transform(LATER)["x"].tolist() == [-50, 3, 50]
    with pytest.raises(ValueError, match="call fit again"):
        model.fit(TRAIN).set_params(unseen="global").transform(LATER)
    with pytest.raises(ValueError, match="got 'globl'"):
        model.set_params(unseen="globl").transform(LATER)


def test_other_columns_keep_their_place_and_type():
    X = TRAIN.assign(note=pd.Categorical(list("wxyz")), z=[0, 2, 0, 4]).set_axis([5, 5, 1, 1])
    expected = X.assign(x=[-1.0, 1, -10, 10], z=[-1.0, 1, -2, 2])
    model = Center("site", passthrough="note")
    assert_frame_equal(model.fit_transform(X), expected.drop(columns="site"))
    assert_frame_equal(model.set_params(keep_context=True).fit_transform(X), expected)


@pytest.mark.parametrize("context", [0, -2, [0], np.array([0])])
def test_a_list_may_mix_text_and_numbers(context):
    found = Center(context, keep_context=True).fit_transform(TRAIN.to_numpy().tolist())
    assert found.tolist() == [["a", -1], ["a", 1], ["b", -10], ["b", 10]]


@pytest.mark.parametrize("context", [0, 10])
def test_a_number_is_a_position_or_an_integer_name(context):
    found = Center(context).fit_transform(TRAIN.set_axis([10, 20], axis=1))
    assert found.to_dict("list") == {20: [-1, 1, -10, 10]}


def test_a_number_that_could_mean_two_columns_is_refused():
    with pytest.raises(ValueError, match="position or the name of another column"):
        Center(1).fit(TRAIN.set_axis([1, 2], axis=1))


def test_a_dropped_context_names_the_argument_to_set():
    with pytest.raises(ValueError, match="keep_context=True"):
        make_pipeline(Center("site"), Center("site")).fit(TRAIN)


@pytest.mark.parametrize(
    ("context", "X", "message"),
    [
        ("Site", TRAIN, "nearest names are 'site'"),
        (2, TRAIN, "position 2, but X has 2 columns"),
        (1.5, TRAIN, "got 1.5"),
        ("site", TRAIN.to_numpy(), "no column names"),
        ("site", TRAIN[:0], "at least one row"),
        ("site", TRAIN[["site"]], "no feature"),
        ("site", TRAIN[["site", "x", "x"]], "more than one column named 'x'"),
        ("site", TRAIN.assign(note="text"), "'note' is not numeric.*passthrough"),
    ],
)
def test_bad_input_is_explained(context, X, message):
    with pytest.raises(ValueError, match=message):
        Center(context).fit(X)


@pytest.mark.parametrize(
    ("hook", "message"),
    [(lambda X: X[:, 0], r"shape \(4, 1\)"), (lambda X: np.negative(X, out=X), "read-only")],
)
def test_a_faulty_hook_is_stopped_before_it_harms_the_input(hook, message):
    class Faulty(Center):
        def transform_context(self, X, estimate):
            return hook(X)

    X = np.ones((4, 1))
    with pytest.raises(ValueError, match=message):
        Faulty().fit_transform(X)
    assert_array_equal(X, np.ones((4, 1)))
