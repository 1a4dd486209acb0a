from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.tree import DecisionTreeClassifier

from ctxnorm import AutoContextClassifier, ContextWarning, Discriminant
from ctxnorm.auto import folds
from ctxnorm.auto.constants import BUDGETS
from ctxnorm.datasets import load_penguins, load_vowel

MEANS = np.array([[0.0, 0.0], [5.0, 0.0], [0.0, 8.0], [9.0, 7.0]])
#: For tests that are not about which classifier auto finds.
quick = partial(AutoContextClassifier, budget="quick")


def sites(n_sites, *, shift, seed=0, first=0, rows=5, noise=0.7):
    random = np.random.default_rng(seed)
    site, y = np.repeat(np.arange(n_sites), 4 * rows), np.tile(np.arange(4), n_sites * rows)
    values = MEANS[y] + random.normal(0, shift, (n_sites, 2))[site]
    values += random.normal(0, noise, values.shape)
    return pd.DataFrame(values, columns=["a", "b"]).assign(site=site + first), y


@pytest.fixture(scope="module")
def shifted():
    return quick("site").fit(*sites(12, shift=5))


@pytest.fixture(scope="module")
def new_sites():
    return sites(20, shift=5, seed=1, first=100)


def test_it_gains_in_new_contexts_whole_or_skewed(shifted, new_sites):
    X, y = new_sites
    assert shifted.score(X, y) > 0.97
    assert np.mean(shifted.predict_blind(X) == y) < 0.7
    is_kept = (y + X["site"]) % 4 < 2
    assert shifted.score(X[is_kept], y[is_kept]) > 0.9


def test_the_leaderboard_shows_the_choice_and_what_skew_does(shifted):
    board = shifted.leaderboard_.set_index(["contexts", "pipeline"])
    chosen = dict(board.query("chosen").index)
    assert chosen == {kind: shifted.choice_[kind] for kind in ("new", "known")}
    weights = board.loc["new", "weight"].dropna()
    assert weights.sum() == pytest.approx(1)
    assert "mixture" in weights.idxmax()
    plain = board.loc["new", "normalize+weight > lda"]
    assert plain["accuracy"] > 0.95 > 0.85 > plain["skewed"]
    assert not weights.index.str.endswith("match").any()


def test_a_context_that_tells_nothing_is_left_out():
    model = AutoContextClassifier("site").fit(*sites(12, shift=0, noise=3))
    assert set(model.choice_.values()) == {"blind blend"}


def test_it_does_not_normalize_the_classes_away():
    penguins = load_penguins().drop(columns=["sex", "year"]).sample(frac=1, random_state=0)
    X, y = penguins.drop(columns="species"), penguins["species"]
    assert quick("island").fit(X[:240], y[:240]).score(X[240:], y[240:]) > 0.96


def test_known_contexts_may_reverse_what_a_feature_means():
    random = np.random.default_rng(0)
    site, y = random.integers(2, size=(2, 300))
    X = pd.DataFrame({"site": site, "x": (site ^ y) + random.normal(0, 0.2, 300)})
    model = quick("site").fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.95
    assert_allclose(model.predict_proba(X[200:201]), model.predict_proba(X[200:])[:1])


def test_a_quick_search_validates_only_linear_classifiers(shifted):
    names = shifted.leaderboard_["pipeline"].str.extractall(r" > (\w+)")[0]
    assert {"lda", "logistic", "em", "shifts"} <= set(names)
    assert set(names).isdisjoint(["nn", "qda", "svm", "svm10", "forest", "boosting"])
    with pytest.raises(ValueError, match="budget must be one of 'full'"):
        AutoContextClassifier("site", budget=3).fit(*sites(2, shift=0))


def test_too_few_rows_get_the_blind_answer(shifted, new_sites):
    X = new_sites[0].groupby("site").head(2)
    with pytest.warns(ContextWarning, match="20 of the contexts have too few rows"):
        assert_array_equal(shifted.predict(X), shifted.predict_blind(X))


def test_unseen_and_adapt(new_sites):
    X, y = new_sites
    model = quick("site", unseen="global").fit(*sites(6, shift=5))
    assert_array_equal(model.predict(X), model.predict_blind(X))
    with pytest.raises(ValueError, match="training did not have"):
        model.set_params(unseen="error").predict(X)
    with pytest.warns(ContextWarning, match="earlier call of adapt"):
        model.adapt(X[:200]).adapt(X)
    assert model.score(X, y) > 0.95
    assert_allclose(model.predict_proba(X[-1:]), model.predict_proba(X)[-1:])


def test_the_order_of_rows_and_other_contexts_change_nothing(shifted, new_sites):
    X, y = sites(12, shift=5)
    order = np.random.default_rng(0).permutation(len(y))
    again = quick("site").fit(X.iloc[order], y[order])
    assert_frame_equal(again.leaderboard_, shifted.leaderboard_)
    test = new_sites[0]
    expected = shifted.predict_proba(test)
    assert_allclose(again.predict_proba(test[::-1])[::-1], expected, atol=1e-6)
    assert_allclose(shifted.predict_proba(test[:20]), expected[:20], atol=1e-5)


def test_groups_keep_repeats_from_flattering_the_leaderboard():
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(40), 4)
    X = pd.DataFrame(random.normal(size=(40, 3))[person]).rename(columns=str)
    X, y = X.assign(sex=person % 2), random.integers(2, size=40)[person]

    def known(**groups):
        board = AutoContextClassifier("sex", independent_rows=True).fit(X, y, **groups).leaderboard_
        return board.set_index(["contexts", "pipeline"])["accuracy"]["known", "scale > nn"]

    assert known() > 0.9 > 0.7 > known(groups=person)


@pytest.mark.parametrize(
    ("site", "y"), [("a", [0]), ("ab", [0, 1]), ("aabb", [0, 0, 1, 1]), ("abcde", [0, 1, 2, 0, 1])]
)
@pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")
def test_tiny_tables_still_give_probabilities(site, y):
    X = pd.DataFrame({"site": list(site), "x": np.multiply(y, 2.0), "flat": 1, "empty": np.nan})
    model = AutoContextClassifier("site", same_class_mix=True).fit(X, y)
    probabilities = model.predict_proba(pd.concat([X, *[X.assign(site="new")] * 6]))
    assert_allclose(probabilities.sum(axis=1), 1)


def test_vowel_with_the_same_class_mix_passes_ninety_percent():
    vowel = load_vowel().drop(columns="sex").sample(frac=1, random_state=0).set_index("split")
    X, y = vowel.drop(columns="vowel"), vowel["vowel"]
    model = AutoContextClassifier("speaker", same_class_mix=True)
    # With the speakers as groups, no search is made for known ones.
    model.fit(X.loc["train"], y["train"], groups=X.loc["train", "speaker"])
    assert model.score(X.loc["test"], y["test"]) >= 0.9


def test_skewed_copies_keep_a_share_of_each_contexts_classes():
    contexts, classes = np.repeat(np.arange(3), 20), np.tile(np.arange(10), 6)
    rows = folds.LabelledRows(np.zeros((60, 1)), contexts, classes, *[np.arange(60)] * 2)
    made = folds.folds_of_new_contexts(rows, BUDGETS["full"], np.random.RandomState(0), skew=True)
    assert len(made) == 3
    for fold in made:
        assert not set(fold.train.groups) & set(fold.test.groups)
        kept = pd.Series(fold.test.classes).groupby(fold.test.contexts).agg(["nunique", "size"])
        whole, thinned, _, *skewed = kept.to_numpy().tolist()
        assert [whole, thinned, *skewed] == [[10, 20], [10, 10], [2, 4], [4, 8], [7, 14]]


def test_validation_samples_whole_contexts_from_a_large_table():
    contexts = np.repeat(np.arange(500), 20)
    rows = folds.LabelledRows(
        np.zeros((10_000, 1)), contexts, contexts % 2, *[np.arange(10_000)] * 2
    )
    sample = folds.validation_sample(rows, np.random.RandomState(0))
    assert 2900 < len(sample.X) <= 3000
    assert set(np.bincount(sample.contexts)) == {20}


def test_discriminants_agree_with_peers():
    random = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [3000, 2000, 1000])
    X = random.normal(size=(6000, 2)) * (1 + y[:, None]) @ [[1, 0.5], [0, 1]] + y[:, None]
    linear = softmax(Discriminant().fit(X, y).class_scores(X[::99]), axis=1)
    assert_allclose(
        linear, LinearDiscriminantAnalysis().fit(X, y).predict_proba(X[::99]), atol=0.005
    )
    logs = [
        multivariate_normal(own.mean(axis=0), np.cov(own.T, ddof=0)).logpdf(X[::99])
        + np.log(len(own))
        for own in (X[y == code] for code in range(3))
    ]
    quadratic = Discriminant(own_share=1).fit(X, y).class_scores(X[::99])
    assert_allclose(softmax(quadratic, axis=1), softmax(np.transpose(logs), axis=1), atol=1e-9)


@pytest.mark.parametrize("same_class_mix", [False, True])
def test_a_wild_cell_spoils_only_its_own_row(same_class_mix, new_sites):
    model = quick("site", same_class_mix=same_class_mix).fit(*sites(6, shift=5))
    X, y = new_sites
    is_wild = ~X["site"].duplicated()
    answers = model.predict(X.assign(a=X["a"].mask(is_wild, -999)))
    assert np.mean((answers == y)[~is_wild]) > 0.95


@pytest.mark.parametrize("unit", [1e-3, 1e160])
def test_a_features_unit_changes_nothing(shifted, new_sites, unit):
    X, y = sites(12, shift=5)
    model = quick("site").fit(X.assign(a=unit * X["a"]), y)
    assert model.choice_ == shifted.choice_
    test = new_sites[0]
    assert_array_equal(model.predict(test.assign(a=unit * test["a"])), shifted.predict(test))


def test_known_contexts_still_gain_where_they_are_the_groups():
    X, y = sites(8, shift=5)
    assert quick("site").fit(X, y, groups=X["site"]).score(X, y) > 0.97


def test_an_empty_feature_is_named():
    X, y = sites(2, shift=0)
    with pytest.warns(ContextWarning, match="a value of 'note'"):
        quick("site").fit(X.assign(note=np.nan), y)


def test_small_skewed_copies_do_not_excuse_a_plain_z_score():
    # Twelve classes said once each: every skewed copy has too few rows for a z-score.
    random = np.random.default_rng(0)
    site, y = np.repeat(np.arange(20), 12), np.tile(np.arange(12), 20)
    values = random.normal(0, 3, (12, 3))[y] + random.normal(0, 0.1, (20, 3))[site]
    X = pd.DataFrame(values + random.normal(0, 0.3, (240, 3)), columns=list("abc"))
    board = quick("site").fit(X.assign(site=site), y).leaderboard_
    skewed = board.query("contexts == 'new'").set_index("pipeline")["skewed"]
    assert skewed["normalize+weight > lda"] < skewed["scale > lda"]


def test_a_class_of_one_group_makes_it_no_less_sure_of_the_others():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(9), [60, *[15] * 8])
    y = np.array([0, 1, 1, 1, 1, 2, 2, 2, 2])[groups]
    X = np.column_stack([np.arange(180) % 2, 8 * np.eye(3)[y] + random.normal(size=(180, 3))])
    model = AutoContextClassifier(0, budget="quick").fit(X, y, groups=groups)
    assert model.predict_proba(X)[np.arange(180), y].mean() > 0.9


def test_the_accuracy_claimed_for_noise_is_that_of_chance():
    claims = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        X = np.column_stack([np.arange(60) % 2, random.normal(size=(60, 4))])
        model = AutoContextClassifier(0, budget="quick").fit(X, random.permutation(60) % 2)
        claims.append(model.decisions(X)["accuracy"].iloc[0])
    assert np.mean(claims) == pytest.approx(0.5, abs=0.05)


def test_a_candidate_with_few_distinct_answers_is_credited_with_its_own_accuracy():
    values = np.random.default_rng(0).normal(size=(200, 2))
    X, y = np.column_stack([np.arange(200) % 2, values]), abs(values[:, 0]) > 0.7
    mine = {"tree": DecisionTreeClassifier(max_depth=2)}
    model = AutoContextClassifier(0, budget="quick", candidates=mine).fit(X, y)
    assert model.choice_["known"] == "tree"
    assert model.decisions(X)["accuracy"].min() > 0.95
