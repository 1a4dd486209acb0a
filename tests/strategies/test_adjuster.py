import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from ctxnorm import (
    ContextualAdjuster,
    ContextualNormalizer,
    ContextualSelector,
    ContextWarning,
    Discriminant,
    LinearRegressionClassifier,
    NearestNeighborClassifier,
)
from ctxnorm.classifiers.scores import fit_sharpness
from ctxnorm.datasets import load_vowel
from ctxnorm.strategies.adjusting.class_shares import (
    corrected,
    fitted_pseudo_rows,
    matching_factors,
)
from ctxnorm.strategies.adjusting.confidence import Adjusted, Confidence
from ctxnorm.strategies.adjusting.smoothing import mutual_neighbors, neighbors_by_mix
from ctxnorm.strategies.disclosure import ASSUMES_MIX, USES_ALL_ROWS, USES_NEW_ROWS, disclosures
from tests.dependent_rows import copied, windows

GRADED = [
    NearestNeighborClassifier(),
    NearestNeighborClassifier(5),
    LinearRegressionClassifier(),
    make_pipeline(StandardScaler(), SVC()),
    LinearDiscriminantAnalysis(),
]


class Told(ClassifierMixin, BaseEstimator):
    """Its feature is the probability of the second class."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X["p"], X["p"]])


def told(**settings):
    """Site a holds 3 of class 0 and 1 of class 1, site b the reverse."""
    X = pd.DataFrame({"site": list("aaaabbbb"), "p": 0.5})
    return ContextualAdjuster(Told(), context="site", **settings).fit(X, [0, 0, 0, 1, 0, 1, 1, 1])


def second(model, site, p):
    return model.predict_proba(pd.DataFrame({"site": site, "p": p}))[:, 1]


def sample(shares, n, seed):
    random = np.random.default_rng(seed)
    site = np.resize(list(shares), n)
    y = (random.random(n) < pd.Series(site).map(shares)).astype(int).to_numpy()
    return pd.DataFrame({"site": site, "x": random.normal(1.5 * y)}), y


def test_known_shares_by_hand():
    # Odds of 3 to 2 times a's 1 to 3 are 1 to 2; times b's 3 to 1 they are 9 to 2.
    assert second(told(), list("abc"), 0.6) == pytest.approx([1 / 3, 9 / 11, 0.6])
    # Four more rows at even shares make a's odds 3 to 5.
    assert second(told(shrinkage=4), ["a"], 0.5) == pytest.approx([3 / 8])


def test_given_shares_replace_counted_ones_and_may_name_new_contexts():
    model = told(shares={"a": {0: 0.2, 1: 0.8}, "c": {0: 1}}, unseen="error")
    assert second(model, list("abc"), 0.5) == pytest.approx([0.8, 0.75, 0])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shares": {"a": {0: 0.2, 7: 0.8}}}, "class 7"),
        ({"shares": {"a": {0: 20, 1: 80}}}, "'a' must be at least 0 and sum to 1"),
        ({"method": "guess"}, "'known', 'em', 'match'"),
        ({"shrinkage": -1}, "shrinkage"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        told(**settings)


def test_em_finds_the_most_likely_shares():
    p = np.random.default_rng(0).beta(1.2, 0.8, 200)
    share = minimize_scalar(lambda q: -np.log(q * p + (1 - q) * (1 - p)).sum(), bounds=(0, 1)).x
    expected = share * p / (share * p + (1 - share) * (1 - p))
    assert second(told(method="em"), "new", p) == pytest.approx(expected, abs=1e-4)
    assert second(told(unseen="estimate"), "new", p) == pytest.approx(expected, abs=1e-4)
    assert second(told(method="em", unseen="global"), "new", p) == pytest.approx(p)


def test_matching_by_hand():
    # Odds of 9 and 1, each divided by 3, average to one half; so do 1/4 and 4 as they stand.
    matched = second(told(method="match"), list("ccdd"), [0.9, 0.5, 0.2, 0.8])
    assert matched == pytest.approx([0.75, 0.25, 0.2, 0.8], abs=1e-6)


def test_a_single_row_is_corrected_only_after_adapt():
    model = told(method="match")
    with pytest.warns(ContextWarning, match="stay uncorrected"):
        assert second(model, ["c"], 0.9) == pytest.approx([0.9])
    model.adapt(pd.DataFrame({"site": "c", "p": [0.9, 0.5]}))
    assert second(model, ["c"], 0.9) == pytest.approx([0.75], abs=1e-6)


@pytest.mark.parametrize("inner", GRADED, ids=repr)
@pytest.mark.parametrize("method", ["known", "em"])
def test_every_kind_of_classifier_gains_where_shares_differ(inner, method):
    shares = {"a": 0.1, "b": 0.9}
    (X, y), (queries, truth) = sample(shares, 600, seed=0), sample(shares, 1000, seed=1)
    model = ContextualAdjuster(inner, context="site", method=method).fit(X, y)
    plain = model.estimator_.predict(queries[["x"]])
    assert model.score(queries, truth) > (plain == truth).mean() + 0.05
    uncorrected = model.set_params(unseen="global").predict(queries.assign(site="c"))
    assert (uncorrected == plain).all()


def test_ties_are_left_to_the_classifier():
    X = pd.DataFrame({"site": "s", "x": [0, 2, 2]})
    model = ContextualAdjuster(context="site").fit(X, list("abb"))
    assert model.predict(X.assign(x=1)).tolist() == list("bbb")


def test_it_wraps_a_selector():
    X, y = sample({"a": 0, "b": 0.5}, 200, seed=0)
    selector = ContextualSelector(LinearRegressionClassifier(), context="site")
    model = ContextualAdjuster(selector, context="site", method="match", keep_context=True)
    shares = pd.Series(model.fit(X, y).predict_proba(X)[:, 1]).groupby(X["site"]).mean()
    assert shares.tolist() == pytest.approx([0, y.mean()], abs=1e-6)


def test_hard_probabilities_draw_a_warning():
    X, y = sample({"a": 0.2, "b": 0.8}, 100, seed=0)
    with pytest.warns(ContextWarning, match="only probabilities of 0 and 1"):
        ContextualAdjuster(DecisionTreeClassifier(), context="site").fit(X, y).predict(X)


def test_sharpness_recovers_the_true_slope():
    random = np.random.default_rng(0)
    margin = random.normal(size=20_000)
    truth = (random.random(20_000) < expit(2.5 * margin)).astype(int)
    scores = np.column_stack([0 * margin, margin])
    assert fit_sharpness(scores, truth) == pytest.approx(2.5, rel=0.05)
    assert fit_sharpness(1000 * scores, truth) == pytest.approx(0.0025, rel=0.05)


def test_the_fitted_prior_recovers_a_dirichlet_strength():
    random = np.random.default_rng(0)
    counts = random.multinomial(30, random.dirichlet([2, 2, 2], 2000))
    assert fitted_pseudo_rows(counts) == pytest.approx(6, rel=0.1)
    assert fitted_pseudo_rows(np.full((5, 3), 4)) == np.inf


def test_only_mutual_neighbours_of_one_context_are_linked():
    graph = mutual_neighbors(np.array([[0], [1], [3], [0.1]]), np.array([0, 0, 0, 1]), k=1)
    assert graph.toarray().tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_automatic_smoothing_links_the_further_rows_of_a_class():
    codes = np.repeat([0, 1, 2, 3], [2, 8, 24, 400])
    assert neighbors_by_mix(codes, np.full(4, 0.25)).tolist() == [0, 1, 5, 10]


def test_smoothing_by_hand():
    # The pair's log-odds move 99% of the way to their mean. The third row is alone.
    logits = np.array([0.5, -0.25, 6])
    smooth = second(told(method="none", smoothing=1), "a", expit(logits))
    assert smooth == pytest.approx(expit([0.12875, 0.12125, 6]))


def two_sites(*names):
    random = np.random.default_rng(0)
    y = np.tile([0, 1], 20)
    return pd.DataFrame({"site": np.repeat(names, 20), "x": y + random.normal(0, 0.6, 40)}), y


@pytest.mark.parametrize(
    ("settings", "in_known", "in_new"),
    [
        ({}, set(), set()),
        ({"unseen": "estimate"}, set(), {USES_NEW_ROWS}),
        ({"method": "em"}, {USES_ALL_ROWS}, {USES_NEW_ROWS}),
        ({"method": "match"}, {USES_ALL_ROWS, ASSUMES_MIX}, {USES_NEW_ROWS, ASSUMES_MIX}),
        ({"smoothing": 2}, {USES_ALL_ROWS}, {USES_ALL_ROWS}),
        ({"smoothing": 2, "smooth_known": False}, set(), {USES_NEW_ROWS}),
    ],
)
def test_it_discloses_the_rows_that_it_uses(settings, in_known, in_new):
    model = ContextualAdjuster(context="site", **settings).fit(*two_sites("a", "b"))
    assert model.needs_known_contexts == (not in_new)
    for names, expected in (("ab", in_known), ("cd", in_new)):
        with disclosures() as heard:
            model.predict(two_sites(*names)[0])
        assert heard == expected


def test_a_given_sharpness_and_a_limit_on_rows_reach_the_classifier():
    X, y = two_sites("a", "b")
    model = ContextualAdjuster(SVC(), context="site", sharpness=2, max_training_rows=10).fit(X, y)
    assert model.estimator_.shape_fit_ == (11, 1)
    odds = np.exp(2 * model.estimator_.decision_function(X[["x"]]))
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], odds / (1 + odds))


def test_min_rows_decides_which_contexts_are_estimated():
    model = ContextualAdjuster(context="site", method="em", min_rows=21).fit(*two_sites("a", "b"))
    with pytest.warns(ContextWarning, match="fewer rows in this call than 21"):
        model.predict(two_sites("c", "d")[0])


@pytest.mark.parametrize("argument", ["sharpness", "min_rows", "max_training_rows"])
def test_zero_is_refused(argument):
    with pytest.raises(ValueError, match=f"{argument} must be"):
        ContextualAdjuster(context="site", **{argument: 0}).fit(*two_sites("a", "b"))


@pytest.mark.parametrize("names", ["ab", "cd"])
def test_an_ignored_second_adapt_warns(names):
    model = ContextualAdjuster(context="site", method="em").fit(*two_sites("a", "b"))
    model.adapt(rows := two_sites(*names)[0])
    with pytest.warns(ContextWarning, match="earlier call of adapt"):
        model.adapt(rows)


def later(site, p):
    return pd.DataFrame({"site": site, "p": p})


def test_update_adds_labelled_rows_to_the_known_shares():
    # Site a has 3 and 1. With 0 and 4 more it has 3 and 5; halved four times first, 3/16 and 65/16.
    rows, y = later("a", [0.5] * 4), [1] * 4
    assert second(told().update(rows, y), ["a", "b"], 0.5) == pytest.approx([5 / 8, 3 / 4])
    assert second(told().update(rows, y, forget=0.5), ["a"], 0.5) == pytest.approx([65 / 68])
    shrunk = told(shrinkage=2).update(rows[:1], [1]).update(rows, [1, None, 1, 1])
    assert second(shrunk, ["a"], 0.5) == pytest.approx([6 / 10])
    with pytest.warns(ContextWarning, match="'a' has its class shares from training"):
        assert second(told().update(rows), ["a"], 0.5) == pytest.approx([1 / 4])


@pytest.mark.parametrize("first", ["update", "adapt"])
@pytest.mark.parametrize(
    "settings",
    [
        {"method": "known"},
        {"method": "match"},
        {"method": "em", "smoothing": 3, "smooth_known": False},
        {"method": "em", "shifts": True},
    ],
    ids=str,
)
def test_rows_in_parts_correct_as_one_adapt_does(settings, first):
    model = ContextualAdjuster(Discriminant(), context="site", **settings)
    model.fit(*sample({"a": 0.4, "b": 0.6}, 100, seed=0))
    rows = sample({"c": 0.2, "d": 0.7}, 80, seed=1)[0]
    expected = deepcopy(model).adapt(rows).predict_proba(rows)
    getattr(model, first)(rows[:30]).update(rows[30:31]).update(rows[:30:-1])
    model = pickle.loads(pickle.dumps(model)).set_params(unseen="error")
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(rows[:1]), expected[:1], atol=1e-6)


def test_update_holds_labelled_rows_to_their_class():
    # Rows at even odds say nothing, so the likeliest shares are those of the labelled rows.
    model = told(method="em").update(later("c", [0.5] * 8), [1, 1, 1, 0, *[None] * 4])
    assert second(model, ["c"], 0.5) == pytest.approx([0.75], abs=1e-6)


def test_update_waits_for_enough_rows_and_can_forget():
    model = told(method="match").update(later("c", [0.9]))
    assert second(model.update(later("c", [0.5])), ["c"], 0.9) == pytest.approx([0.75], abs=1e-6)
    model.update(later("c", [0.2] * 40), forget=0.5)
    assert second(model, ["c"], 0.2) == pytest.approx([0.5], abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": later(["b", "c"], 0.5)}, "shares of 'b' are given"),
        ({"y": [0, 7]}, "y holds 7"),
        ({"forget": 1}, "forget must be"),
    ],
)
def test_a_refused_update_changes_nothing(change, message):
    model = told(shares={"b": {0: 0.5, 1: 0.5}})
    with pytest.raises(ValueError, match=message):
        model.update(**{"X": later(["a", "c"], 0.5), "y": [1, 1]} | change)
    assert model.contexts_.tolist() == ["a", "b"]
    assert second(model, ["a"], 0.5) == pytest.approx([0.25])


@pytest.mark.parametrize("faint", [0.0, 5e-324, 1e-310, 1e-300, 1e-100])
def test_matching_where_probabilities_underflow(faint):
    # In the first context the third class is ruled out, or all but; the second is ordinary.
    first = [[0.9, 0.1, faint], [0.5, 0.5, faint]]
    probabilities = np.array([*first, [0.9, 0.05, 0.05], [0.2, 0.4, 0.4]])
    codes, mix = np.array([0, 0, 1, 1]), np.full(3, 1 / 3)
    answers = corrected(probabilities, matching_factors(probabilities, codes, mix)[codes])
    np.testing.assert_allclose(answers[2:].mean(axis=0), mix, atol=1e-6)
    np.testing.assert_allclose(answers.sum(axis=1), 1)
    # The two other classes are matched to each other in any case, and the first row keeps nine
    # times the odds of the second. The faint class gets its share unless it has underflowed.
    odds = answers[:2, 0] / answers[:2, 1]
    assert odds[0] / odds[1] == pytest.approx(9)
    assert answers[:2, 0].sum() == pytest.approx(answers[:2, 1].sum(), abs=1e-6)
    assert answers[:2, 2].mean() == pytest.approx(1 / 3 if faint >= 1e-300 else 0, abs=1e-6)


# Seven sites are held out whole, and a row and its copy then lie in different ones.
@pytest.mark.parametrize(("table", "n_sites"), [(copied, 2), (windows, 2), (copied, 7)])
def test_copies_and_runs_do_not_make_random_classes_look_certain(table, n_sites):
    X, y = table()
    X["site"] = X["site"] if n_sites == 2 else X.index * n_sites // len(X)
    fresh = X + np.random.default_rng(1).normal(size=X.shape) * (X.columns != "site")
    model = ContextualAdjuster(context="site", method="none").fit(X, y)
    assert model.predict_proba(fresh).max(axis=1).mean() < 0.6
    model.set_params(independent_rows=True).fit(X, y)
    assert model.predict_proba(fresh).max(axis=1).mean() > 0.65


def test_calibration_takes_any_columns_that_the_classifier_does():
    X, y = copied(20)
    X = X.assign(day=pd.date_range("2020-01-01", periods=40), note=["a", None] * 20)
    inner = make_pipeline(make_column_transformer(("passthrough", ["x0"])), SVC())
    assert ContextualAdjuster(inner, context="site").fit(X, y).predict_proba(X).shape == (40, 2)


def test_an_svm_inside_a_search_is_scored_by_class_whatever_its_shape():
    y = np.arange(60) % 3
    X = pd.DataFrame({"site": "a", "x": 4 * y + np.random.default_rng(0).normal(size=60)})
    pairwise, usual = (
        ContextualAdjuster(
            GridSearchCV(SVC(decision_function_shape=shape), {}, cv=2), context="site"
        )
        .fit(X, y)
        .predict_proba(X)
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_allclose(pairwise, usual)
    assert np.mean(pairwise.argmax(axis=1) == y) > 0.9


@pytest.mark.parametrize("settings", [{"method": "em"}, {"method": "em", "shifts": True}], ids=str)
def test_new_speakers_get_true_probabilities_and_the_same_answers(settings):
    vowel = load_vowel()
    X, y = vowel.drop(columns=["sex", "split", "vowel"]), vowel["vowel"]
    is_new = pd.factorize(X["speaker"])[0] % 3 == 0
    model = ContextualAdjuster(SVC(), context="speaker", **settings).fit(X[~is_new], y[~is_new])
    # With the same sharpness, which calibrate=False would fit on other folds.
    raw = deepcopy(model)
    raw._confidence = None
    for rows in (is_new, is_new & y.isin(model.classes_[::2])):
        is_right = model.predict(X[rows]) == y[rows]
        sure, too_sure = (each.predict_proba(X[rows]).max(axis=1) for each in (model, raw))
        assert (model.predict(X[rows]) == raw.predict(X[rows])).all()
        assert abs(sure.mean() - is_right.mean()) < abs(too_sure.mean() - is_right.mean())
        assert np.mean((sure > 0.99) & ~is_right) < 0.005 < np.mean((too_sure > 0.99) & ~is_right)


def test_confidence_undoes_a_known_exaggeration():
    random = np.random.default_rng(0)
    margin = random.normal(size=5000)
    truth = (random.random(5000) < expit(margin)).astype(int)
    told = np.column_stack([expit(-8 * margin), expit(8 * margin)])
    answers = Adjusted(told, told, np.zeros((5000, 3)))
    found = Confidence(answers, truth, np.ones(5000)).probabilities(answers)
    np.testing.assert_allclose(found[:, 1], expit(margin), atol=0.04)


def test_calibration_leaves_known_shares_alone_and_survives_a_step_that_refuses_new_contexts():
    X, y = sample({"a": 0.2, "b": 0.5, "c": 0.8}, 150, seed=0)
    settings = {"context": "site", "shares": {"d": {0: 0.1, 1: 0.9}}}
    model, raw = (
        ContextualAdjuster(Discriminant(), calibrate=calibrate, **settings).fit(X, y)
        for calibrate in (True, False)
    )
    rows = pd.concat([X, X.assign(site="d")])
    np.testing.assert_array_equal(model.predict_proba(rows), raw.predict_proba(rows))
    inner = make_pipeline(ContextualNormalizer("site"), Discriminant())
    assert ContextualAdjuster(inner, context="site", keep_context=True).fit(X, y).score(X, y) > 0.7


def test_the_sharpness_and_the_confidence_share_their_fits(monkeypatch):
    sizes, fit = [], SVC.fit
    monkeypatch.setattr(SVC, "fit", lambda self, X, y: sizes.append(len(X)) or fit(self, X, y))
    ContextualAdjuster(SVC(), context="site").fit(*sample(dict.fromkeys("abcdef", 0.5), 90, seed=0))
    assert sizes == [90, 60, 60, 60]


@pytest.mark.parametrize("sites", ["ab", "abcdefg"])
def test_names_and_the_order_of_columns_change_no_probability(sites):
    X, y = sample(dict.fromkeys(sites, 0.4), 140, seed=0)
    X["z"] = np.random.default_rng(1).normal(y)
    other = X.assign(site=X["site"].map(dict(zip(sites, "qzamkbx", strict=False))))
    other = other[["z", "site", "x"]]
    model = ContextualAdjuster(context="site", method="em")
    expected = model.fit(X, y).predict_proba(X.assign(site="new"))
    found = model.fit(other, 1 - y).predict_proba(other.assign(site="new"))
    np.testing.assert_allclose(found[:, ::-1], expected, atol=1e-5)
