"""The three hooks, for plug-ins and for subclasses of the built-in strategies."""

import pickle
import runpy
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import ctxnorm as cn
from ctxnorm.testing import check_strategy
from tests.released.cases import later, training

CORAL = Path(__file__).parents[2] / "experiments" / "coral.py"
TRAIN = pd.DataFrame({"site": list("aabb"), "x": [0, 2, 10, 12]})
NEW = pd.DataFrame({"site": list("cdcda"), "x": [100, 200, 102, 202, 1]})
COLUMNS = ["u", "site", "v"]


class Recenter(cn.ContextualTransformer):
    def fit_reference(self, X, context, y):
        self.center_ = X.mean(axis=0)

    def estimate_context(self, X):
        return X.mean(axis=0)

    def transform_context(self, X, estimate):
        return X - estimate + self.center_


class RecenterOnClassOne(Recenter):
    needs_labels = True

    def fit_reference(self, X, context, y):
        self.center_ = X[y == 1].mean(axis=0)


class KnowsTrainingContexts(Recenter):
    def fit_reference(self, X, context, y):
        super().fit_reference(X, context, y)
        self.n_left_ = self.n_contexts_

    def estimate_context(self, X):
        self.n_left_ -= 1
        return X.mean(axis=0) if self.n_left_ >= 0 else self.center_


class WithMean(Recenter):
    def transform_context(self, X, estimate):
        return np.hstack([X, X * 0 + estimate])


def ablate(frame=None, **options):
    options = {"target": "y", "context": "site", "ignore": "age", "classifier": "nn"} | options
    return cn.ablate(training() if frame is None else frame, **options)


@pytest.mark.parametrize("kind", [Recenter, WithMean])
def test_three_hooks_make_a_scikit_learn_estimator(kind):
    assert {row["status"] for row in check_estimator(kind(), on_skip=None)} <= {"passed", "skipped"}
    check_strategy(kind)


@pytest.mark.parametrize(
    ("kind", "unseen", "expected"),
    [
        (Recenter, "estimate", [5, 5, 7, 7, 6]),
        (Recenter, "global", [100, 200, 102, 202, 6]),
        (RecenterOnClassOne, "estimate", [6, 6, 8, 8, 7]),
    ],
)
def test_a_new_context_does_not_depend_on_the_others(kind, unseen, expected):
    model = kind("site", unseen=unseen).fit(TRAIN, [0, 1, 0, 1])
    assert model.transform(NEW)["x"].tolist() == expected
    assert model.transform(NEW.iloc[[0, 2]])["x"].tolist() == expected[0:3:2]
    assert model.contexts_.tolist() == ["a", "b"]


def test_adapt_lets_single_rows_follow_and_warns_of_a_second_call():
    model = Recenter("site").fit(TRAIN).adapt(NEW.iloc[[0, 2, 4]])
    with pytest.warns(cn.ContextWarning, match="'c' was learned by an earlier call"):
        model.adapt(NEW[1:4].assign(x=[200, -1, 202]))
    model = pickle.loads(pickle.dumps(model))
    assert [model.transform(NEW[at : at + 1])["x"].item() for at in (0, 1)] == [5, 5]
    assert model.fit(TRAIN).contexts_.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "model",
    [
        cn.ContextualHarmonizer("site"),
        *(cn.ContextualNormalizer("site", method=name) for name in ("zscore", "quantile")),
    ],
    ids=repr,
)
def test_a_feature_that_a_known_context_lacked_is_learned_as_for_a_new_one(model):
    whole = training()[COLUMNS]
    model = clone(model).fit(whole.assign(u=whole["u"].mask(whole["site"] == "c")))
    rows = whole.query("site == 'c'").assign(u=lambda rows: rows["u"] + 100)[:12]
    expected = model.transform(rows.assign(u=np.nan))
    with pytest.raises(ValueError, match=r"'c' had no value of 'u'.*unseen='estimate'"):
        model.transform(rows)
    adapted = [deepcopy(model).adapt(rows)]
    if hasattr(model, "adapt_in_chunks"):
        adapted.append(deepcopy(model).adapt_in_chunks([whole[:3], rows[:5], rows[5:]]))
    expected["u"] = model.set_params(unseen="estimate").transform(rows.assign(site="z"))["u"]
    assert_allclose(model.transform(rows), expected)
    for each in adapted:
        assert_allclose(each.transform(rows[:1]), expected[:1])


def test_the_weighter_adapts_to_no_effect():
    model = cn.ContextualWeighter("site", by_context=True).fit(training()[COLUMNS], training()["y"])
    before = model.transform(later()[COLUMNS])
    assert before.equals(model.adapt(later()[COLUMNS]).transform(later()[COLUMNS]))


def test_the_output_may_have_any_width():
    model = WithMean("site", keep_context=True).fit(TRAIN)
    assert model.get_feature_names_out().tolist() == ["site", "withmean0", "withmean1"]
    found = model.transform(TRAIN[1:3])
    assert found.to_dict("list") == {"site": ["a", "b"], "withmean0": [2, 10], "withmean1": [1, 11]}
    assert found.index.tolist() == [1, 2]
    weights = ablate(strategy=["weight", WithMean]).weights
    assert weights.query("variant == 'with_mean+weight'")["feature"].size == 4


@pytest.mark.parametrize(
    "wrong", [lambda X: X[:, 0], lambda X: X[:1], lambda X: X[:, : len(X) % 2]]
)
def test_output_of_the_wrong_shape_is_refused(wrong):
    class Faulty(cn.ContextualTransformer):
        def transform_context(self, X, estimate):
            return wrong(X)

    with pytest.raises(ValueError, match="transform_context must return an array of shape"):
        Faulty("site").fit_transform(NEW)


BUILT_IN = [
    *(
        cn.ContextualNormalizer("site", unseen="estimate", method=method, shrinkage="auto")
        for method in ("zscore", "center", "minmax", "robust", "quantile", "mixture")
    ),
    cn.ContextualNormalizer("site", unseen="global", baseline=0),
    cn.ContextualNormalizer(["site", "u"], unseen="estimate", regressor="linear"),
    cn.ContextualWeighter("site"),
    cn.ContextualWeighter("site", by_context=True),
    cn.NearestNeighborImputer("site"),
]


def output(model):
    model = clone(model)
    model.fit_transform(training()[COLUMNS], training()["y"])
    return model.transform(later()[COLUMNS]).select_dtypes("number")


def subclass(model, **hooks):
    return type("Sub", (type(model),), hooks)(**model.get_params(deep=False))


@pytest.mark.parametrize("model", BUILT_IN, ids=repr)
def test_an_overridden_transform_takes_effect(model):
    def doubled(self, X, estimate):
        return 2 * type(model).transform_context(self, X, estimate)

    assert_allclose(
        output(subclass(model, transform_context=doubled)), 2 * output(model), atol=1e-9
    )


@pytest.mark.parametrize("unseen", ["estimate", "global"])
def test_an_overridden_estimate_takes_effect(unseen):
    class FromLowest(cn.ContextualNormalizer):
        def estimate_context(self, X):
            return super().estimate_context(X)._replace(location=X.min(axis=0, keepdims=True))

    model = FromLowest("site", method="center", unseen=unseen)
    assert model.fit_transform(TRAIN)["x"].tolist() == [0, 2, 0, 2]
    assert model.location_.tolist() == [[0], [10]]
    expected = [0, 0, 2, 2, 1] if unseen == "estimate" else NEW["x"].tolist()
    assert model.transform(NEW)["x"].tolist() == expected
    assert not hasattr(model, "partial_fit")


@pytest.mark.parametrize("kind", [cn.ContextualNormalizer, cn.ContextualWeighter])
def test_an_overridden_fit_takes_effect(kind):
    def on_squares(self, X, context, y):
        kind.fit_reference(self, X**2, context, y)

    X, y = training()[COLUMNS], training()["y"]
    expected = kind("site").fit(X.assign(u=X["u"] ** 2, v=X["v"] ** 2), y).transform(X)
    assert_allclose(subclass(kind("site"), fit_reference=on_squares).fit_transform(X, y), expected)


@pytest.mark.parametrize("hook", ["fit_arrays", "transform_arrays"])
@pytest.mark.parametrize("kind", [Recenter, cn.ContextualNormalizer, cn.ContextualExpander])
def test_hooks_over_all_contexts_are_refused_with_the_three_that_replace_them(kind, hook):
    model = subclass(kind("site"), **{hook: print})
    message = rf"Sub defines {hook}.*fit_reference\(X, .*estimate_context\(X\).*transform_context\("
    for use in (model.fit, model.fit_transform, lambda _: ablate(strategy=model)):
        with pytest.raises(ValueError, match=message):
            use(TRAIN)


def test_the_expander_says_that_it_has_no_hooks():
    with pytest.raises(TypeError, match="subclass ContextualTransformer"):
        subclass(cn.ContextualExpander("site"), transform_context=print).fit(TRAIN)


def test_ablate_warns_of_a_strategy_that_new_contexts_undo():
    with pytest.raises(AssertionError, match="1 fault:\n- new contexts"):
        check_strategy(KnowsTrainingContexts)
    with pytest.warns(cn.ContextWarning, match="fault in 'knows_training_contexts': new contexts"):
        result = ablate(strategy=["none", KnowsTrainingContexts])
    assert "check_strategy" in result.run["warnings"][0]


def test_coral_equals_the_formula_in_new_contexts():
    train, new = training()[COLUMNS], later()[COLUMNS].query("site > 'w'")
    coral = runpy.run_path(str(CORAL))["Coral"]
    check_strategy(coral)
    found = coral("site", unseen="estimate").fit(train).transform(new)
    reference = train[["u", "v"]]
    for _, rows in new.groupby("site")[["u", "v"]]:
        whitening = fractional_matrix_power(rows.cov() + np.eye(2), -0.5)
        colouring = fractional_matrix_power(reference.cov() + np.eye(2), 0.5)
        expected = (rows - rows.mean()) @ whitening @ colouring + reference.mean().to_numpy()
        assert_allclose(found.loc[rows.index], expected)
    source = CORAL.read_text(encoding="utf-8")
    assert len(source.splitlines()) <= 20
    assert (
        source.partition("\n\n")[2] in (CORAL.parents[1] / "docs/adding-a-strategy.md").read_text()
    )


def notes(result):
    return result.table.set_index("variant")["note"]


def test_notes_follow_what_a_strategy_does_and_declares():
    class Centered(cn.ContextualTransformer):
        uses_test_rows = True

        def transform_context(self, X, estimate):
            return X - X.mean(axis=0)

    class Absolute(cn.ContextualTransformer):
        def transform_context(self, X, estimate):
            return abs(X)

    class OnlyKnown(Absolute):
        needs_known_contexts = True

    strategies = ["none", RecenterOnClassOne, Centered, Absolute, OnlyKnown]
    found = notes(ablate(strategy=strategies, holdout_contexts=True))
    assert found["recenter_on_class_one"] == "uses the unlabelled test rows of new contexts"
    assert found["centered"] == "uses the unlabelled test rows of every context"
    assert found["absolute"] == ""
    assert "cannot act" in found["only_known"]


def test_a_regressor_in_new_sites_is_noted():
    options = {"ignore": None, "group": "site", "regressor": "linear", "strategy": "normalize"}
    assert "unlabelled" in notes(ablate(context=["site", "age"], **options))["normalize"]
    assert notes(ablate(context="age", **options))["normalize"] == ""


@pytest.mark.parametrize(
    "classifier",
    [
        cn.ContextualAdjuster(method="em"),
        cn.ContextualAdjuster(context="site", method="em"),
        make_pipeline(Recenter("site", unseen="estimate"), cn.NearestNeighborClassifier()),
    ],
)
@pytest.mark.filterwarnings("ignore:.*stay uncorrected")
def test_ablate_takes_a_classifier_that_reads_the_context(classifier):
    frame = training().assign(part=lambda rows: rows["site"] > "d")
    result = ablate(frame, split="part", classifier=classifier, strategy=["weight", "select"])
    model = clone(classifier)
    if isinstance(model, cn.ContextualAdjuster):
        model.set_params(context="site")
    train, test = (rows for _, rows in frame.groupby("part"))
    expected = model.fit(train[["u", "v", "site"]], train["y"]).predict(test[["u", "v", "site"]])
    assert result.predictions.query("variant == 'none'")["predicted"].tolist() == expected.tolist()
    assert (
        result.pipeline("none").fit(train, train["y"]).predict(test).tolist() == expected.tolist()
    )
    assert "unlabelled test rows" in notes(result)["none"]
