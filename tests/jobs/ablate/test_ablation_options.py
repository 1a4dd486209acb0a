"""Each setting of a strategy or a classifier reaches the table."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from ctxnorm import ContextualNormalizer, NearestNeighborClassifier, ablate, compare, load_result
from ctxnorm.auto.candidates import LEARNERS

pytestmark = pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")


def sites(n=240, seed=0):
    random = np.random.default_rng(seed)
    site, label = random.integers(6, size=n), random.integers(2, size=n)
    values = random.normal(size=(n, 2)) + 2 * label[:, None] + 3 * site[:, None]
    frame = pd.DataFrame(values, columns=["a", "b"])
    return frame.assign(site=site, label=label, part=np.arange(n) % 2)


def weather(n=300, seed=0):
    random = np.random.default_rng(seed)
    heat, label = random.uniform(0, 30, n), random.integers(2, size=n)
    values = random.normal(size=(n, 2)) + 4 * label[:, None] + heat[:, None]
    frame = pd.DataFrame(values, columns=["a", "b"])
    return frame.assign(site=heat, label=label, part=(heat > 15).astype(int))


def run(frame, **options):
    options = {"split": "part", "classifier": "nn"} | options
    return ablate(frame, target="label", context="site", **options)


def row(result, variant):
    return result.table.set_index("variant").loc[variant]


def sides(frame):
    return frame[frame["part"] == 0], frame[frame["part"] == 1]


def test_all_five_strategies_give_rows_that_their_pipelines_repeat():
    frame = sites()
    result = run(frame, strategy=["select", "adjust"], classifier=["nn", "mlr"])
    assert len(result.table) == 2 * (32 + 5 + 3)
    train, test = sides(frame)
    for each in result.table[result.table["variant"].str.contains("select|adjust")][
        ::5
    ].itertuples():
        model = result.pipeline(each.variant, classifier=each.classifier).fit(train, train["label"])
        assert (model.predict(test) == test["label"]).sum() == each.correct
    assert (
        result.verdicts.set_index(["classifier", "variant"]).loc[("mlr", "select"), "verdict"]
        == "helped"
    )


def test_held_out_contexts_idle_selection_and_mark_adjustment():
    options = {"split": None, "ignore": "part", "holdout_contexts": True, "folds": 2}
    result = run(sites(), strategy=["none", "select", "adjust"], **options)
    assert "select cannot act" in row(result, "select")["note"]
    assert row(result, "select")["correct"] == row(result, "none")["correct"]
    assert "unlabelled test rows" in row(result, "adjust")["note"]


def test_known_shares_use_no_test_rows_but_a_matched_mix_does():
    assert row(run(sites(), strategy=["none", "adjust"]), "adjust")["note"] == ""
    matched = run(sites(), strategy=["none", "adjust"], same_class_mix=True)
    assert "every context" in row(matched, "adjust")["note"]
    assert "assume that every context holds the training mix" in matched.verdict


def test_a_built_in_strategy_takes_arguments():
    result = run(sites(), strategy=["weight(by_context=True)", "adjust(method=em)"])
    pipeline = result.pipeline("weight+adjust")
    assert (pipeline["weight"].by_context, pipeline[-1].method) == (True, "em")
    with pytest.raises(ValueError, match="takes no 'metod'; the nearest names are 'method'"):
        run(sites(), strategy="adjust(metod=em)")


def test_k_and_metric_give_scikit_learns_count():
    train, test = sides(sites())
    peer = KNeighborsClassifier(5, metric="chebyshev").fit(train[["a", "b"]], train["label"])
    result = run(sites(), k=5, metric="chebyshev", strategy="weight")
    assert row(result, "none")["accuracy"] == peer.score(test[["a", "b"]], test["label"])
    with pytest.raises(ValueError, match="settings of the classifier 'nn'"):
        run(sites(), k=5, classifier="mlr")


@pytest.mark.parametrize(
    ("frame", "settings"),
    [
        (sites(), {"method": "robust"}),
        (sites(), {"shrinkage": 30}),
        (sites(), {"baseline": 0}),
        (sites(), {"baseline": sites(seed=1).query("label == 0")}),
        (weather(), {"regressor": "linear"}),
        (weather(), {"regressor": "linear", "baseline": weather(seed=1).query("label == 0")}),
    ],
)
def test_the_normalizer_gets_its_settings(frame, settings):
    train, test = (side.drop(columns="part") for side in sides(frame))
    X, queries = train.drop(columns="label"), test.drop(columns="label")
    normalizer = ContextualNormalizer("site", extrapolate=True, **settings).fit(X, train["label"])
    model = NearestNeighborClassifier().fit(
        normalizer.fit_transform(X, train["label"]), train["label"]
    )
    expected = model.score(normalizer.transform(queries), test["label"])
    ours = row(run(frame, strategy="normalize", **settings), "normalize")
    assert (ours["accuracy"], ours["note"]) == (expected, "")


@pytest.mark.usefixtures("without_figures")
def test_the_command_takes_a_regressor_and_a_baseline_file(command):
    weather().to_csv("engines.csv", index=False)
    healthy = weather(seed=1).query("label == 0")[["a", "b", "site"]]
    healthy.rename(columns=str.upper).to_csv("healthy.csv", index=False, sep=";")
    shared = "engines.csv --target label --context site --split part --baseline-file healthy.csv"
    regressor = "--regressor sklearn.linear_model.Ridge(alpha=0.1)"
    line = f"ablate {shared} {regressor} --classifier nn --strategy normalize --out out"
    assert "nn, normalize: Helped" in command(line, "--verbose").out
    assert row(load_result("out"), "normalize")["accuracy"] > 0.9

    assert command(f"normalize {shared} --regressor linear --out normal.csv").code == 0
    means = pd.read_csv("normal.csv").groupby("label")["a"].mean()
    assert means.tolist() == pytest.approx([0, 4], abs=0.8)


def test_a_baseline_label_is_typed_as_text_and_refuses_estimates(command):
    sites().to_csv("sites.csv", index=False)
    line = (
        "normalize sites.csv --target label --context site --ignore part --baseline 0 --out n.csv"
    )
    assert command(line).code == 0
    healthy = pd.read_csv("n.csv").query("label == 0").groupby("site")["a"]
    assert healthy.mean().tolist() == pytest.approx([0] * 6, abs=1e-9)
    with pytest.raises(ValueError, match="estimate"):
        run(sites(), baseline=0, unseen="estimate")
    with pytest.raises(ValueError, match="'ill' is not a class"):
        run(sites(), baseline="ill")


@pytest.mark.parametrize("n_classes", [3, 4])
def test_an_svms_values_for_pairs_of_classes_are_not_taken_for_those_of_classes(n_classes):
    frame = sites(120).assign(label=lambda rows: rows["site"] % n_classes, site=[0, 0, 1, 1] * 30)
    pairwise = SVC(decision_function_shape="ovo")
    models = {"alone": pairwise, "inside": make_pipeline(pairwise)}
    table = run(frame, classifier=models, scoring="roc_auc", strategy="weight").table
    train, test = sides(frame)
    values = SVC().fit(train[["a", "b"]], train["label"]).decision_function(test[["a", "b"]])
    expected = roc_auc_score(np.eye(n_classes)[test["label"]], values)
    assert table.query("variant == 'none'")["roc_auc"].tolist() == pytest.approx([expected] * 2)


@pytest.mark.parametrize("stated", [False, True])
def test_independent_rows_reach_the_folds_inside_a_classifier(stated):
    result = run(sites(60), strategy=["none", "adjust"], scoring="roc_auc", independent_rows=stated)
    adjuster = result.pipeline("adjust")[-1]
    assert (adjuster.independent_rows, adjuster.estimator.independent_rows) == (stated, stated)


def test_copies_count_once_in_a_scores_interval():
    # The classes lie apart, so that all groups agree and Wilson's interval is all that is left.
    frame = sites(40).assign(a=lambda rows: rows["a"] + 1000 * rows["label"]).drop(columns="part")
    twice = row(run(pd.concat([frame, frame]), split=None, folds=2, strategy="weight"), "none")
    assert (twice["correct"], twice["ci_low"]) == (80, pytest.approx(40 / (40 + 1.96**2), abs=1e-4))


def test_a_value_that_is_stated_to_be_real_reaches_the_harmonizer():
    frame = sites(120)
    frame.loc[0, "a"] = -9999
    pipeline = run(frame, strategy=["none", "harmonize"], real=-9999).pipeline("harmonize")
    assert pipeline.fit(frame, frame["label"])["harmonize"].real == -9999


def test_every_classifier_of_auto_can_be_named():
    frame, names = sites(120), [*LEARNERS, "svm+qda", "svm(C=3)"]
    methods = {name: {"classifier": name} for name in names}
    tables = {"t": {"frame": frame, "target": "label", "context": "site", "split": "part"}}
    found = compare(tables, methods).scores.set_index("method")["score"]
    train, test = ((side[["a", "b"]], side["label"]) for side in sides(frame))
    for name, model in (LEARNERS | {"svm(C=3)": SVC(C=3)}).items():
        assert found[name] == clone(model).fit(*train).score(*test), name
    blend = run(frame, classifier="svm+qda", strategy="weight").pipeline("none")[-1]
    shares = [own.fit(*train).predict_proba(test[0]) for _, own in blend.estimators]
    assert found["svm+qda"] == np.mean(sum(shares).argmax(axis=1) == test[1])
