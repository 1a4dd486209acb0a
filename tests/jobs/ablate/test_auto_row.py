import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ctxnorm


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    site, y = np.repeat(np.arange(16), 12), np.tile([0, 1], 96)
    x = 3 * y + random.normal(0, 6, 16)[site] + random.normal(0, 0.4, 192)
    return pd.DataFrame({"site": site, "x": x, "y": y, "part": np.where(site < 6, "train", "test")})


def run(table, **options):
    return ctxnorm.ablate(
        table,
        target="y",
        context="site",
        split="part",
        group="site",
        strategy="normalize",
        **options,
    )


@pytest.fixture(scope="module")
def result(table):
    return run(table, classifier=["auto(budget=quick)", "nn"], same_class_mix=True, seed=3)


def test_auto_is_one_row_and_leaves_the_grid_alone(table, result):
    grid = run(table, classifier="nn", seed=3).table
    assert_frame_equal(result.table[:-1], grid)
    assert result.table.iloc[-1][["classifier", "variant"]].tolist() == ["auto", "auto"]


def test_its_row_is_what_the_estimator_gives(table, result):
    train, test = table.query("part == 'train'"), table.query("part == 'test'")
    model = ctxnorm.AutoContextClassifier(
        "site", same_class_mix=True, random_state=3, budget="quick"
    )
    model.fit(train[["site", "x"]], train["y"])
    expected = model.predict(test[["site", "x"]])
    own = result.predictions.query("classifier == 'auto'")
    assert own["predicted"].tolist() == expected.tolist()
    assert (
        result.pipeline("auto").fit(train, train["y"]).predict(test).tolist() == expected.tolist()
    )
    blind = np.mean(model.predict_blind(test[["site", "x"]]) == test["y"])
    against = result.tests.query("against == 'auto:blind'")["difference"]
    assert against.tolist() == pytest.approx([np.mean(expected == test["y"]) - blind] * 3)
    assert model.choice_["new"] in result.verdict


def test_the_output_says_what_it_rests_on_and_survives_saving(result, tmp_path, without_figures):
    assert result.verdicts.iloc[-1]["verdict"] == "helped"
    assert "unlabelled test rows" in result.table.iloc[-1]["note"]
    assert "assume that every context holds the training mix" in result.verdict
    assert repr(ctxnorm.load_result(result.save(tmp_path / "out"))) == repr(result)


def test_it_may_be_given_once(table):
    with pytest.raises(ValueError, match="once"):
        run(table, classifier=["auto", ctxnorm.AutoContextClassifier()])
