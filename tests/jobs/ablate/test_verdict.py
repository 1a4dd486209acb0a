import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from ctxnorm import ContextualAdjuster, ContextualNormalizer, ContextWarning, ablate
from ctxnorm.datasets import load_penguins, load_vowel
from ctxnorm.engine.scoring import Scoreboard
from ctxnorm.jobs.ablate.needs import FewerClasses
from ctxnorm.jobs.ablate.verdict import make_case, verdict_of
from ctxnorm.statistics.measures import MEASURES, Answers
from ctxnorm.statistics.paired_tests import PairedDesign

CALIBRATION = runpy.run_path(str(Path(__file__).parents[3] / "experiments" / "calibration.py"))
SCENARIOS = {scenario.title: scenario for scenario in CALIBRATION["SCENARIOS"]}
ROWS = ["weight", "twin", "none", "control:global", "control:majority", "control:context"]


# Each row is right on its first so many of 100 rows. Six more is the least that counts as a gain.
@pytest.mark.parametrize(
    ("correct", "expected"),
    [
        ((76, 70, 70, 70, 50, 50), "helped"),
        ((76, 70, 71, 71, 50, 50), "helped"),
        ((75, 70, 60, 60, 50, 50), "scaling helped"),
        ((90, 90, 60, 60, 50, 50), "scaling helped"),
        ((75, 70, 70, 70, 50, 50), "no evidence"),
        ((80, 70, 70, 90, 50, 50), "no evidence"),
        ((80, 70, 80, 70, 50, 50), "no evidence"),
        ((60, 50, 50, 50, 60, 60), "no evidence"),
        ((70, 70, 70, 90, 50, 50), "no evidence"),
        ((70, 50, 50, 50, 50, 68), "context alone"),
        ((60, 50, 50, 50, 60, 75), "context alone"),
        ((80, 50, 50, 50, 50, 68), "helped"),
        ((64, 70, 50, 50, 50, 50), "hurt"),
    ],
)
def test_the_rule(correct, expected):
    rows, zeros = np.arange(100), np.zeros(100, dtype=int)
    design = PairedDesign(
        rows=rows, splits=zeros, classes=zeros, groups=None, test_to_train=1, seed=0
    )
    answers = {("nn", name): [Answers(rows >= n)] for name, n in zip(ROWS, correct, strict=True)}
    scores = Scoreboard(answers, zeros, design)
    verdict, reason = verdict_of(make_case(scores, ("nn", "weight"), "twin"), scores)
    assert verdict == expected
    assert f"{correct[0]}.0%" in reason


def sites(n_sites, rows, *, shift, noise=1.0):
    """One telling feature that each site shifts, and one of noise."""
    random = np.random.default_rng(0)
    site = np.repeat(np.arange(n_sites), rows)
    label = np.arange(len(site)) % 2
    return pd.DataFrame(
        {
            "site": site,
            "label": label,
            "signal": 6 * label + shift * site + random.normal(size=len(site)),
            "noise": noise * random.normal(size=len(site)),
        }
    )


def run(frame, **options):
    usual = {"target": "label", "context": "site", "classifier": "nn"}
    result = ablate(frame, **usual | ({} if "split" in options else {"folds": 2}) | options)
    return result, result.verdicts.set_index("variant")["verdict"].to_dict()


def test_undoing_a_shift_helps_and_new_contexts_cannot_be_expanded():
    result, found = run(sites(12, 20, shift=50), holdout_contexts=True, folds=3)
    assert found == {
        "normalize": "helped",
        "weight": "no evidence",
        "expand": "cannot act",
        "normalize+weight": "helped",
    }
    assert result.verdict.startswith("Using site helps in new contexts: it gives +")
    assert "Use nn with normalize" in result.answer
    assert "rests on the paired t-test by group" in result.verdict
    idle = result.table[result.table["variant"].str.contains("expand")]
    assert idle["note"].str.contains("expand cannot act").tolist() == [True] * 4
    assert idle["p_holm"].isna().all()


def test_advice_for_new_contexts_says_what_one_class_a_call_would_cost():
    frame = sites(6, 20, shift=50).assign(part=lambda frame: frame["site"] >= 2)
    result, _ = run(frame, split="part", group="site", strategy="normalize")
    train, test = (frame[frame["part"] == side] for side in (False, True))
    model = result.pipeline("normalize").fit(train, train["label"])
    right = [model.predict(rows) == label for label, rows in test.groupby("label")]
    one, blind = np.concatenate(right).mean(), result.table.set_index("variant")["accuracy"]
    assert result.run["answer"]["fewer_classes"] == {
        "one": pytest.approx(one),
        "half": None,
        "blind": pytest.approx(blind["control:global"]),
    }
    assert one < 0.7
    assert f"{one:.1%}" in result.answer.split("That needs each context's rows together")[1]


@pytest.mark.parametrize(
    ("measure", "scores", "end"),
    [
        ("accuracy", (0.13, 0.5, 0.6), "13.0% (50.0% with half of them), worse than 60.0% without"),
        ("accuracy", (0.7, 0.8, 0.6), "70.0% (80.0% with half of them), against 60.0% without"),
        ("log_loss", (0.9, None, 0.6), "it has 0.900, worse than 0.600 without"),
        ("accuracy", (None, None, 0.6), "with one class in each it fails."),
    ],
)
def test_falling_below_the_blind_twin_is_said(measure, scores, end):
    assert end in FewerClasses(*scores).sentence(MEASURES[measure], is_numeric=False)


def test_known_contexts_are_named_and_need_no_other_rows():
    result, _ = run(sites(4, 60, shift=6), strategy="normalize")
    assert result.answer.startswith("Using site helps in contexts seen in training")
    assert "fewer_classes" not in result.run["answer"]


def test_a_planned_variant_is_judged_by_its_own_test():
    setup = {"context": "speaker", "expand": "sex", "split": "split", "group": "speaker"}
    planned = ("nn", "normalize+weight+expand")
    result = ablate(load_vowel(), target="vowel", **setup, planned=planned)
    own = result.verdicts.set_index(["classifier", "variant"]).loc[planned]
    assert own["p_overall"] > 0.05 > own["p_value"]
    assert result.run["answer"]["verdict"] == "helped"
    assert f"{100 * own['ci_low']:+.1f} to {100 * own['ci_high']:+.1f}" in result.answer
    assert "named in advance" in " ".join(result.summary.split())
    with pytest.raises(ValueError, match=r"planned must be .* got 'align'"):
        run(sites(2, 10, shift=0), planned="align")


def test_a_gain_from_units_alone_is_put_down_to_scaling():
    result, found = run(sites(2, 100, shift=0, noise=1e4), strategy="normalize")
    assert found == {"normalize": "scaling helped"}
    assert result.run["answer"]["variant"].startswith("control:global")


def test_normalizing_hurts_where_a_context_holds_one_class():
    frame = sites(2, 100, shift=0).assign(site=lambda frame: frame["label"])
    with pytest.warns(ContextWarning, match="holds one class|class mix differs"):
        result, found = run(frame, strategy="normalize")
    assert (found, result.run["answer"]["verdict"]) == ({"normalize": "hurt"}, "hurt")


@pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")
def test_normalizing_penguins_by_island_hurts_both_classifiers():
    verdicts = ablate(
        load_penguins(), target="species", context="island", strategy="normalize", folds=2
    ).verdicts
    assert verdicts.query("variant == 'normalize'")["verdict"].tolist() == ["hurt", "hurt"]


def test_few_groups_are_still_the_unit():
    result, found = run(sites(4, 40, shift=50), holdout_contexts=True, strategy="normalize")
    assert found == {"normalize": "helped"}
    assert "With 4 test groups" in result.verdict
    frame = sites(4, 40, shift=50).assign(part=lambda frame: frame["site"] == 3)
    result, found = run(frame, split="part", group="site", strategy="normalize")
    assert found == {"normalize": "no evidence"}
    assert "a single test group" in result.verdict


def test_a_run_in_which_nothing_can_act():
    _, found = run(sites(4, 10, shift=1), holdout_contexts=True, strategy="expand", folds=2)
    assert found == {"expand": "cannot act"}
    result, found = run(sites(1, 40, shift=0))
    assert set(found.values()) == {"cannot act"}
    assert "all rows share one context" in result.answer


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "minmax", "strategy": "select"},
        {"baseline": 0},
        {"regressor": "linear"},
        {"strategy": ["none", "adjust(method=match)"]},
        {"classifier": ContextualAdjuster(method="em"), "strategy": "normalize"},
    ],
    ids=str,
)
def test_a_twin_answers_as_its_variant_does_with_one_context(options):
    frame = sites(3, 30, shift=2, noise=9)
    result, _ = run(frame, **options)
    blind, _ = run(frame.assign(site=0), **options | {"regressor": None})
    for variant, twin in result.verdicts[["variant", "twin"]].to_numpy():
        ours, expected = (
            each.predictions.loc[each.predictions["variant"] == name, "predicted"].tolist()
            for each, name in ((result, twin), (blind, variant))
        )
        assert ours == expected


def test_a_twin_that_is_already_a_row_is_not_run_again():
    result, _ = run(sites(3, 30, shift=2))
    twins = ["control:global", "control:blind+weight", "none", "control:global+weight"]
    assert result.verdicts["twin"].tolist() == twins
    assert result.table["variant"].tolist()[12:] == ["control:context", "control:blind+weight"]


def test_a_subclass_of_the_normalizer_has_a_twin_of_its_own():
    class Squashed(ContextualNormalizer):
        def transform_context(self, X, estimate):
            return np.tanh(super().transform_context(X, estimate))

    result, _ = run(sites(3, 30, shift=2), strategy=["none", Squashed])
    assert result.verdicts["twin"].tolist() == ["control:blind+squashed"]


@pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")
def test_the_context_alone_names_each_contexts_most_frequent_class():
    train = pd.DataFrame({"site": list("aaabbbbb"), "label": [1, 1, 0, 0, 0, 0, 0, 1], "part": 0})
    test = pd.DataFrame({"site": list("abc"), "label": [1, 0, 1], "part": 1})
    result, _ = run(pd.concat([train, test]).assign(x=0.0), split="part")
    alone = result.predictions.query("variant == 'control:context'")
    assert alone["predicted"].tolist() == [1, 0, 0]
    expected = [(2 + 3 / 8) / 4, (1 + 3 / 8) / 6, 3 / 8]
    assert alone["score:1"].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")
def test_a_continuous_context_alone_is_not_held_to_its_intervals():
    random = np.random.default_rng(0)
    age = random.uniform(0, 1, 1000)
    frame = pd.DataFrame({"site": age, "label": age > 0.3, "x": random.normal(size=1000)})
    _, found = run(frame, bins=2, strategy="expand", classifier="mlr")
    assert found == {"expand": "context alone"}


@pytest.mark.parametrize(("scoring", "peer"), [("roc_auc", roc_auc_score), ("log_loss", log_loss)])
def test_a_measure_of_scores_is_taken_from_the_stored_ones(scoring, peer):
    frame = sites(3, 60, shift=6).assign(part=lambda frame: frame.index % 3 == 0)
    result, _ = run(frame, split="part", scoring=scoring, classifier=["nn", "mlr", "logistic"])
    table = result.table.set_index(["classifier", "variant"])[scoring]
    for key, rows in result.predictions.groupby(["classifier", "variant"]):
        assert table[key] == pytest.approx(peer(rows["true"], rows["score:1"]))
    assert result.predictions.query("classifier == 'nn'")["score:1"].nunique() > 50
    train, test = (rows[["signal", "noise", "label"]] for _, rows in frame.groupby("part"))
    model = LogisticRegression().fit(train.iloc[:, :2], train["label"])
    expected = peer(test["label"], model.predict_proba(test.iloc[:, :2])[:, 1])
    assert table["logistic", "none"] == pytest.approx(expected, abs=1e-3)
    assert result.verdicts.query("variant == 'normalize'")["gain"].min() > 0


def calibrated(name, n_runs, folds=2):
    """The rates of a scenario of the calibration study."""
    scenario = SCENARIOS[name]
    scenario = scenario._replace(options={**(scenario.options or {}), "folds": folds})
    return CALIBRATION["rates"](scenario, range(n_runs))


def test_a_meaningless_context_is_rarely_credited():
    names = [
        "every row three times",
        "a plug-in that ignores the site",
        "1 useful feature of 20, 2,000 rows",
    ]
    shares_differ = calibrated("noise features, class shares differ", 4, folds=5)
    rates = pd.concat([shares_differ, *(calibrated(name, 4) for name in names)])
    answers = rates.query("variant == 'answer'")
    # At 5%, more than 2 of the 16 answers would be wrong once in 23 times.
    assert 4 * answers["helped"].sum() <= 2
    assert rates["helped"].mean() <= 0.05
    assert answers["context alone"].iloc[0] == 1


def test_a_true_gain_is_found():
    rates = calibrated("a large shift by site", 3)
    assert rates.query("variant in ('normalize', 'answer')")["helped"].tolist() == [1, 1, 1]
