"""`ablate` with a target that is a measurement."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from ctxnorm import ContextWarning, ablate


def patients(unit=1.0):
    random = np.random.default_rng(0)
    site, age = np.arange(240) % 4, random.uniform(20, 80, 240)
    thickness = 3 - age / 100 + 0.3 * site + random.normal(0, 0.05, 240)
    columns = {"site": site, "thickness": thickness, "other": random.normal(size=240)}
    return pd.DataFrame(columns | {"age": unit * age})


def run(frame=None, **options):
    return ablate(patients() if frame is None else frame, target="age", context="site", **options)


def test_a_measurement_is_regressed_as_scikit_learn_would():
    frame, cv = patients(), KFold(4)
    result = run(cv=cv, classifier=["nn", "mlr", "sklearn.linear_model.Ridge"], strategy="select")
    table = result.table.set_index(["classifier", "variant"])
    peers = [KNeighborsRegressor(1, p=1), LinearRegression(), Ridge()]
    for name, peer in zip(result.table["classifier"].unique(), peers, strict=True):
        predicted = cross_val_predict(peer, frame[["thickness", "other"]], frame["age"], cv=cv)
        assert table.loc[(name, "none"), "r2"] == pytest.approx(r2_score(frame["age"], predicted))
        error = mean_absolute_error(frame["age"], predicted)
        assert table.loc[(name, "none"), "mae"] == pytest.approx(error)
    assert "is regressed" in result.verdict
    verdicts = result.verdicts.set_index(["classifier", "variant"])["verdict"]["mlr"]
    assert verdicts[["normalize", "weight", "select"]].tolist() == [
        "helped",
        "no evidence",
        "helped",
    ]
    rows = result.predictions.query(
        "classifier == 'nn' and variant == 'normalize+weight' and fold == 4"
    )
    model = result.pipeline("normalize+weight").fit(frame[:180], frame["age"][:180])
    assert model.predict(frame[180:]).tolist() == rows["predicted"].tolist()


@pytest.mark.parametrize("scoring", ["mae", "rmse", "neg_median_absolute_error"])
def test_a_smaller_error_is_a_gain_in_any_unit(scoring):
    plain, tiny = (run(patients(unit), scoring=scoring, classifier="mlr") for unit in (1, 1e-14))
    assert plain.verdicts["verdict"][0] == "helped"
    assert plain.verdicts["gain"][0] > 0
    assert tiny.verdicts["p_value"].tolist() == pytest.approx(plain.verdicts["p_value"].tolist())


def test_the_task_can_be_chosen():
    whole = patients().assign(age=lambda frame: frame["age"].round())
    with pytest.warns(ContextWarning):
        assert run(whole, task="classify").measure.name == "accuracy"
    decades = patients().assign(age=lambda frame: frame["age"] // 20)
    assert run(decades, classifier="mlr").measure.name == "accuracy"
    for options in ({"task": "regress"}, {"scoring": "r2"}, {"classifier": Ridge()}):
        assert run(decades, **options).measure.name == "r2"
    with pytest.raises(ValueError, match="'mae' needs a numeric outcome"):
        run(decades, task="classify", scoring="mae")


@pytest.mark.parametrize(
    "options",
    [
        {"classifier": "auto"},
        {"classifier": "logistic"},
        {"strategy": "adjust"},
        {"method": "mixture"},
        {"baseline": 30},
        {"scoring": "roc_auc"},
    ],
)
def test_what_needs_classes_refuses_a_measurement(options):
    with pytest.raises(
        ValueError, match="needs classes, but the target 'age' is taken as a measure"
    ):
        run(**options)


def test_a_stray_word_does_not_make_classes_of_a_measurement():
    ages = patients()["age"].round().astype(int).astype(str).mask(lambda age: age.index == 7, "old")
    with pytest.raises(ValueError, match="mixed with the text 'old'"):
        run(patients().assign(age=ages))


def test_a_copy_of_the_outcome_is_left_out():
    with pytest.warns(ContextWarning, match="Left out the column 'months', .* copy of the target"):
        run(patients().assign(months=lambda frame: 12 * frame["age"]), classifier="mlr")
