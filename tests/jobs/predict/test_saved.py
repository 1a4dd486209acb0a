import json
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ctxnorm
from ctxnorm import AutoContextClassifier, ContextWarning, load_model, model_file, save_model
from tests.jobs.predict.test_predict import AUTO, FEATURES, FLAGS, NEW, ONE, OTHER, ROLES, TRAIN

STORED = Path(__file__).parents[2] / "released" / "model_file_2"
pytestmark = pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")


@pytest.mark.parametrize("flags", [AUTO, "--classifier mlr --strategy normalize"])
def test_apply_gives_the_file_and_the_words_of_predict(command, flags):
    TRAIN.to_csv("train.csv", index=False)
    NEW.assign(site=NEW["site"].replace({9: "9b"})).to_csv("later.csv", index=False)
    NEW.query("site == 4").to_csv("first.csv", index=False)
    line = f"predict train.csv {{}} {FLAGS} {flags} --out out.csv"
    saved = command(f"{line.format('first.csv')} --save-model model.json")
    assert "holds rows of your data" in saved.err
    direct = command(line.format("later.csv"))
    applied = command("apply model.json later.csv --out applied.csv")
    assert (applied.code, applied.out) == (0, direct.out), applied.err
    assert Path("applied.csv").read_bytes() == Path("out.csv").read_bytes()
    assert " 9b " in applied.out
    assert (
        "is for a saved correction"
        in command("apply model.json later.csv --out o.csv --unseen global").err
    )


@pytest.mark.parametrize(
    ("classifier", "strategy", "use"),
    [
        ("nn", ["normalize", "weight", "expand"], "nearest neighbours"),
        ("mlr", ["harmonize", "select"], "filling gaps"),
        ("logistic", ["align", "adjust"], "filling gaps"),
        ("svm+qda", None, "support vectors"),
        ("tree", "normalize(method=quantile)", "quantiles"),
        ("boosting(max_iter=3)", "normalize(method=mixture)", "filling gaps"),
        ("sklearn.ensemble.ExtraTreesClassifier(n_estimators=2)", "scale", "filling gaps"),
        ("sklearn.neighbors.KNeighborsClassifier", None, "nearest neighbours"),
    ],
)
def test_each_kind_of_model_answers_exactly_as_before(classifier, strategy, use, tmp_path):
    train, new = (frame.assign(c=frame["a"] > 1, d=list("uv") * 10) for frame in (ONE, OTHER))
    new.loc[0, "b"] = np.nan
    first = ctxnorm.predict(train, new, **ROLES, classifier=classifier, strategy=strategy)
    with pytest.warns(ContextWarning, match=f"holds rows of your data.*{use}"):
        path = save_model(first.model, tmp_path / "model.json")
    again = load_model(path).predict(new)
    pd.testing.assert_frame_equal(again.predictions, first.predictions, check_exact=True)
    pd.testing.assert_frame_equal(again.decisions, first.decisions)


def test_an_estimator_from_python_is_kept_and_applied(command):
    X, new = TRAIN[[*FEATURES, "site"]], NEW[[*FEATURES, "site"]]
    model = AutoContextClassifier("site", budget="quick").fit(X, TRAIN["y"])
    loaded = load_model(save_model(model, "model.json"))
    assert np.array_equal(loaded.predict_proba(new), model.predict_proba(new))
    NEW.iloc[:, ::-1].to_csv("new.csv", index=False)
    assert command("apply model.json new.csv --out out.csv").code == 0
    assert pd.read_csv("out.csv")["predicted"].tolist() == model.predict(new).tolist()


def test_a_feature_that_later_rows_lack_takes_the_validated_accuracy_away():
    model = ctxnorm.predict(TRAIN, NEW.query("site == 9"), **ROLES, classifier="mlr").model
    decisions = model.predict(NEW.query("site == 9").assign(a=np.nan)).decisions
    assert not decisions["validated"].any()
    assert decisions["accuracy"].isna().all()


@pytest.mark.filterwarnings("error::ctxnorm.ContextWarning")
def test_a_model_without_rows_says_nothing_and_code_is_refused(tmp_path):
    save_model(LogisticRegression().fit(ONE[FEATURES], ONE["y"]), tmp_path / "model.json")
    pipeline = make_pipeline(FunctionTransformer(abs), LogisticRegression())
    with pytest.raises(ValueError, match="cannot hold 'func'"):
        save_model(pipeline.fit(ONE[FEATURES], ONE["y"]), tmp_path / "other.json")


@pytest.mark.parametrize(
    "name",
    [
        "pathlib:Path",
        "ctxnorm.core.staging:Path",
        "ctxnorm.core.staging:staged",
        "ctxnorm.__main__:Anything",
        "ctxnorm.strategies.skada_strategy:SkadaStrategy",
        "sklearn.utils.parallel:Parallel",
        "ctxnorm.engine.methods:MethodPlan",
        "ctxnorm.engine.options:Options",
        "ctxnorm.jobs.predict.prediction:Learner",
        "ctxnorm.jobs.predict.validation:MethodPlan",
    ],
)
def test_a_file_can_make_only_the_parts_of_models(name, tmp_path):
    path = save_model(LogisticRegression().fit(ONE[FEATURES], ONE["y"]), tmp_path / "model.json")
    record = json.loads(path.read_text())
    record["model"]["object"][2]["dict"].append(["extra", {"object": [name, [], None]}])
    del record["sha256"]
    path.write_text(json.dumps(record | {"sha256": model_file._digest(record)}))
    with pytest.raises(ValueError, match="is damaged"):
        load_model(path)


@pytest.mark.parametrize("name", [path.stem for path in sorted(STORED.glob("*.json"))])
def test_a_stored_classifier_still_gives_its_answers(name):
    result = load_model(STORED / f"{name}.json").predict(
        pd.read_csv(STORED / "new.csv"), coverage=0.9
    )
    expected = pd.read_csv(STORED / f"{name}.csv")
    pd.testing.assert_frame_equal(result.predictions, expected, check_dtype=False, atol=1e-6)
    assert "Validated accuracy" in repr(result)


def test_another_version_of_scikit_learn_is_named(tmp_path):
    path = save_model(LogisticRegression().fit(ONE[FEATURES], ONE["y"]), tmp_path / "model.json")

    def rewrite(old, new):
        record = json.loads(path.read_text().replace(old, new))
        del record["sha256"]
        path.write_text(json.dumps(record | {"sha256": model_file._digest(record)}))

    rewrite(f'"{sklearn.__version__}"', '"0.1"')
    with pytest.warns(ContextWarning, match="scikit-learn 0.1, .* answers may differ"):
        assert load_model(path).predict(ONE[FEATURES]).tolist() == ONE["y"].tolist()
    rewrite(":LogisticRegression", ":Withdrawn")
    with pytest.raises(ValueError, match=r"cannot read it: install 0\.1"):
        load_model(path)


def test_sets_cover_a_new_site_that_lacks_a_class():
    model = ctxnorm.predict(TRAIN, OTHER, **ROLES, classifier="lda", strategy="normalize").model
    one_class = OTHER.query("y == 'yes'")
    sets = model.predict(one_class, coverage=0.9).predictions["prediction_set"]
    assert sets.str.contains("yes").mean() >= 0.8


def test_no_stored_text_is_ever_imported(tmp_path, monkeypatch):
    (tmp_path / "canary.py").write_text("Bird = None")
    monkeypatch.syspath_prepend(tmp_path)
    X, new = ONE[[*FEATURES, "site"]], OTHER[[*FEATURES, "site"]]
    steps = ctxnorm.ContextualNormalizer("site", unseen="estimate"), LogisticRegression()
    inner = make_pipeline(*steps, memory=str(tmp_path / "cache"))
    models = [
        ctxnorm.ContextualSelector(inner, context="site", unseen="estimate", keep_context=True),
        AutoContextClassifier("site", budget="quick"),
        steps[0],
    ]
    for model in models:
        text = save_model(model.fit(X, ONE["y"]), tmp_path / "model.json").read_text()
        for name in ("regressor", "scoring", "candidates"):
            text = text.replace(f'"{name}", null', f'"{name}", "canary.Bird()"')
            text = text.replace(f'"{name}": null', f'"{name}": "canary.Bird()"')
        assert "canary" in text
        record = json.loads(text)
        del record["sha256"]
        path = tmp_path / "changed.json"
        path.write_text(json.dumps(record | {"sha256": model_file._digest(record)}))
        loaded = load_model(path)
        assert "cache" not in repr(loaded.get_params())
        for method in ("predict", "transform", "adapt", "update", "fit"):
            if hasattr(loaded, method):
                # It may refuse the text, but must not act on it.
                with suppress(ValueError):
                    getattr(loaded, method)(new, *[OTHER["y"]] * (method in ("update", "fit")))
    assert "canary" not in sys.modules
