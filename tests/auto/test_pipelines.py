"""The built-in candidates are ordinary pipelines, and the user's own compete with them."""

import gzip
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import ctxnorm as cn
from ctxnorm.auto import training
from ctxnorm.auto.candidates import Candidate
from ctxnorm.auto.search import Search
from ctxnorm.auto.training import Training
from tests.auto.test_auto import quick, sites
from tests.released import cases


class Recenter(cn.ContextualTransformer):
    def estimate_context(self, X):
        return X.mean(axis=0)

    def transform_context(self, X, estimate):
        return X - estimate


class Broken(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        raise KeyError("lost")


def boards(model):
    return model.leaderboard_.set_index(["contexts", "pipeline"]).sort_index()


FORMS = {
    "frame": (lambda X: X, {"context": "site"}),
    "array": (lambda X: X.to_numpy(), {"context": -1}),
    "integer names": (lambda X: X.set_axis([1, 2, 3], axis=1), {"context": 3}),
    "intervals": (
        lambda X: X.assign(age=X.index % 7),
        {"context": ["site", "age"], "bins": {"age": 2}},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_pipelines_take_the_users_table_and_answer_as_auto_does(form):
    shape, roles = FORMS[form]
    (X, y), new = sites(3, shift=3, rows=8), sites(2, shift=3, seed=1, first=50, rows=8)[0]
    X.loc[::9, "a"] = np.nan
    X, new, y = shape(X), shape(new), np.array(list("pqrs"))[y]
    model = quick(**roles, same_class_mix=True).fit(X, y)
    # Whichever were chosen, every kind of step must take this form of table.
    rows, table = Training(model, X, y, None, None).rows, model._preparation
    filled = model.pipelines_["known"][:-1].transform(X)
    for steps in ("mixture+weight > nn > shares", "scale+expand > qda > ", "scale+select > lda > "):
        before, learner, after = (
            tuple(filter(None, part.split("+"))) for part in steps.split(" > ")
        )
        member = Candidate(before, learner[0], after).pipeline(table, rows, 1.0)
        assert member.fit(filled, y).score(filled, y) > 0.9
    for kind, rows, ask in [
        ("new", new, model.predict),
        ("known", X, model.predict),
        ("fallback", new, model.predict_blind),
    ]:
        pipeline = model.pipelines_[kind]
        assert type(pipeline) is Pipeline
        assert all(type(step).__name__ in cn.__all__ for _, step in pipeline.steps)
        for each in (pipeline, pickle.loads(pickle.dumps(pipeline)), clone(pipeline).fit(X, y)):
            assert_array_equal(each.predict(rows), ask(rows))
    model.adapt(new)
    assert_allclose(model.pipelines_["new"].predict_proba(new[:1]), model.predict_proba(new)[:1])


@pytest.mark.parametrize(("same_class_mix", "budget"), [(False, "full"), (True, "quick")])
def test_a_leaderboard_holds_what_the_plain_pipelines_give(monkeypatch, same_class_mix, budget):
    runs = []

    def search(*arguments, **keywords):
        runs.append(Search(*arguments, **keywords))
        return runs[-1]

    monkeypatch.setattr(training, "Search", search)
    X, y = sites(3, shift=2, noise=2.5, rows=8)
    model = cn.AutoContextClassifier("site", same_class_mix=same_class_mix, budget=budget)
    model.fit(X, y)
    for kind, run in zip(("new", "known"), runs, strict=True):
        # One of each sort. A blend's own figure is that of weights which did not see the context.
        for candidate in {each.after: each for each in run.members}.values():
            is_right, sharpness = [], run.members[candidate].sharpness
            for train, test, copies, _ in run.judge.folds:
                pipeline = candidate.pipeline(model._preparation, train, sharpness)
                pipeline.fit(X.iloc[train.origins], y[train.origins])
                whole = test.origins[copies == 0]
                is_right += list(pipeline.predict(X.iloc[whole]) == y[whole])
            assert boards(model)["accuracy"][kind, str(candidate)] == np.mean(is_right)


def test_shared_steps_are_fitted_once_a_fold(monkeypatch):
    fits, plain = Counter(), cn.ContextualNormalizer.fit_transform

    def counting(self, *arguments):
        fits[self.method] += 1
        return plain(self, *arguments)

    monkeypatch.setattr(cn.ContextualNormalizer, "fit_transform", counting)
    model = quick("site").fit(*sites(3, shift=0, noise=3))
    assert model.leaderboard_["pipeline"].str.startswith("mixture").sum() >= 5
    # 3 folds of new contexts and 2 of known ones, and once for the labels that `update` may bring.
    assert fits["mixture"] == 3 + 2 + 1


def rings(seed, first=0):
    """The class is the sign of a product, in many features: beyond the built-in classifiers."""
    random = np.random.default_rng(seed)
    site, values = np.repeat(np.arange(5), 60), random.choice([-1.0, 1.0], size=(300, 9))
    y = np.where(values[:, :3].prod(axis=1) > 0, "even", "odd")
    X = pd.DataFrame(values + random.normal(0, 5, (5, 9))[site]).add_prefix("x")
    return X.assign(site=[f"s{each + first}" for each in site]), y


def cubic(first):
    return make_pipeline(first, PolynomialFeatures(3, interaction_only=True), RidgeClassifier())


def test_a_candidate_without_probabilities_can_win_and_adapt():
    given = cubic(Recenter("site", unseen="estimate"))
    model = quick("site", same_class_mix=True, candidates={"mine": given})
    model.fit(*rings(0))
    assert model.choice_["new"] == model.choice_["known"] == "mine" != model.choice_["fallback"]
    assert not hasattr(given[-1], "coef_")
    X, y = rings(1, first=10)
    assert model.score(X, y) > 0.9
    assert_array_equal(model.pipelines_["new"].predict(X), answers := model.predict(X))
    assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], answers)
    assert_array_equal(model.adapt(X).predict(X[::60]), answers[::60])
    with pytest.warns(cn.ContextWarning, match="adapt"):
        model.adapt(X)


def test_a_blind_candidate_is_not_taken_for_a_gain_from_the_context():
    X, y = rings(0)
    X = X.assign(**X.groupby("site").transform(lambda column: np.sign(column - column.mean())))
    blind = cubic(make_column_transformer(("drop", ["site"]), remainder="passthrough"))
    model = quick("site", candidates={"blind": blind}).fit(X, y)
    assert set(model.choice_.values()) == {"blind"}


def test_candidates_are_held_to_the_same_rules_in_any_order_of_rows():
    candidates = {
        "recenter": make_pipeline(Recenter("site", unseen="estimate"), LogisticRegression()),
        "trees": ExtraTreesClassifier(3, bootstrap=True),
    }
    X, y = sites(5, shift=1)
    model = quick("site", candidates=candidates).fit(X, y)
    own = boards(model).loc["new", "recenter"]
    assert own["accuracy"] > 0.95 > 0.8 > own["skewed"]
    assert not own["chosen"]
    assert boards(model)["context_steps"]["known", "trees"] == 1
    assert_frame_equal(clone(model).fit(X[::-1], y[::-1]).leaderboard_, model.leaderboard_)


def test_a_candidate_is_left_off_where_it_cannot_serve():
    candidates = {
        "strict": make_pipeline(Recenter("site"), LogisticRegression()),
        "match": cn.ContextualAdjuster(cn.Discriminant(), context="site", method="match"),
        "broken": Broken(),
    }
    with pytest.warns(cn.ContextWarning) as caught:
        model = quick("site", candidates=candidates).fit(*sites(3, shift=1))
    broken, strict, match = (str(each.message) for each in caught)
    assert "'broken' is left off the leaderboards: KeyError: 'lost'" in broken
    assert "'strict' is left off the leaderboard of new contexts: Context 'site' holds" in strict
    assert "'match' is left off the leaderboard of known contexts: rows of a known" in match
    listed = [each for each in boards(model).index if each[1] in candidates]
    assert listed == [("known", "strict"), ("new", "match")]


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ([LogisticRegression()], "must be a dict"),
        ({"mine": Recenter("site")}, "'mine' must be a scikit-learn classifier"),
        ({"mine": LogisticRegression}, "'mine' must be a scikit-learn classifier"),
        ({"scale > lda": LogisticRegression()}, "unlike a built-in"),
        ({1: LogisticRegression()}, "must be text"),
    ],
)
def test_bad_candidates_are_refused(candidates, message):
    with pytest.raises(ValueError, match=message):
        cn.AutoContextClassifier("site", candidates=candidates).fit(*sites(2, shift=0))


def test_a_candidate_runs_in_an_ablation(tmp_path, without_figures):
    (X, y), candidates = rings(0), {"mine": cubic(Recenter("site", unseen="estimate"))}
    table = X.assign(y=y, part=np.where(X["site"] < "s4", "train", "test"))
    auto = quick(candidates=candidates, same_class_mix=True)
    result = cn.ablate(
        table, target="y", context="site", split="part", strategy="normalize", classifier=auto
    )
    assert "auto chose 'mine'" in result.verdict
    assert "unlabelled test rows" in result.table.iloc[-1]["note"]
    assert repr(cn.load_result(result.save(tmp_path / "out"))) == repr(result)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_released_pickles_have_working_pipelines():
    path = Path(cases.__file__).with_name("fe3fcc5") / "estimators.pickle.gz"
    for name, (content, columns, _) in pickle.loads(gzip.decompress(path.read_bytes())).items():
        if name.startswith("auto"):
            model, rows, train = pickle.loads(content), cases.later()[columns], cases.training()
            for kind, part in [("known", rows[:24]), ("new", rows[24:])]:
                pipeline = model.pipelines_[kind if "site" in columns else "known"]
                assert_allclose(pipeline.predict_proba(part), model.predict_proba(part))
                clone(pipeline).fit(train[columns], train["y"]).predict(part)
            with pytest.raises(ValueError, match="fit it again"):
                model.update(rows)
