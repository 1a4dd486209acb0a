"""A second table, in apply, predict and the estimators alike."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ctxnorm import ContextualHarmonizer, ContextualNormalizer, read_table

HARMONIZE = "harmonize old.csv --context site --covariate age --covariate sex --ignore y"
NORMALIZE = "normalize old.csv --context site --features u --features v --target y"
SAVED = "--out fitted.csv --save-model model.json"
APPLY = "apply model.json new.csv --out out.csv"
PREDICT = "predict old.csv new.csv --target y --context site --classifier mlr --out out.csv"


def people(sites, seed=0, n_rows=24):
    random = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sites)), n_rows)
    is_ill = np.arange(len(site)) % 2
    u, v = (30 + 3 * site + 2 * is_ill + random.normal(size=(2, len(site)))).round(2)
    return pd.DataFrame(
        {
            "site": np.array(list(sites), dtype=object)[site],
            "age": random.uniform(20, 50, len(site)).round(1),
            "sex": np.arange(len(site)) // 2 % 2,
            "u": u,
            "v": v,
            "y": np.where(is_ill, "ill", "well"),
        }
    )


OLD, NEW = people("ab"), people("a", seed=1)


def in_unit(frame, unit):
    return frame.assign(u=frame["u"].astype(str) + f" {unit}")


@pytest.fixture
def run(command):
    def both(line, old=OLD, new=NEW, fit=HARMONIZE):
        old.to_csv("old.csv", index=False)
        new.to_csv("new.csv", index=False)
        if line.startswith("apply"):
            assert (fitted := command(f"{fit} {SAVED}")).code == 0, fitted.err
        done = command(line)
        assert Path("out.csv").exists() == (done.code == 0)
        return done._replace(out=" ".join(done.out.split()))

    return both


@pytest.mark.parametrize("line", [APPLY, PREDICT])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (OLD, NEW.eval("age = 12 * age"), f"'age' runs from {12 * NEW['age'].min():g} to"),
        (OLD, NEW.eval("sex = sex + 1"), "from 1 to 2, but in training from 0 to 1"),
        (OLD, NEW.eval("u = u / 10"), "'u' runs from"),
        (in_unit(OLD, "mm"), in_unit(NEW, "cm"), "'u' is in 'cm', where"),
    ],
)
def test_other_numbers_are_refused(run, line, old, new, cause):
    done = run(line, old, new)
    assert (done.code, cause in done.err, "--extrapolate" in done.err) == (2, True, True), done.err


@pytest.mark.parametrize("line", [APPLY, PREDICT])
def test_the_flag_takes_them_as_they_are(run, line):
    new = in_unit(NEW.eval("age = 12 * age"), "cm")
    assert run(f"{line} --extrapolate", in_unit(OLD, "mm"), new).code == 0


@pytest.mark.parametrize(("line", "n_rows"), [(APPLY, 24), (PREDICT, 24), (PREDICT, 1)])
def test_the_mark_of_a_gap_is_refused_in_the_second_table_too(run, line, n_rows):
    new = NEW.assign(u=NEW["u"].mask(NEW.index == 0, -9999))[:n_rows]
    assert "--na -9999" in run(line, new=new).err
    assert run(f"{line} --real -9999", new=new).code == 0


@pytest.mark.parametrize("line", [APPLY, PREDICT])
def test_a_zero_that_is_ordinary_in_training_is_real_in_the_second_table(run, line):
    old = OLD.assign(u=OLD["u"] * (OLD.index % 8) / 7)
    assert run(line, old, NEW.assign(u=NEW["u"].mask(NEW.index == 0, 0))).code == 0


def test_predict_marks_a_new_site_with_one_rescaled_feature(run):
    in_months = people("z").eval("age = 12 * age")
    # Two sites cannot show how far sites may differ, so the ranges decide.
    assert "'age' runs from" in run(PREDICT, new=in_months).err
    done = run(PREDICT, people("abc"), in_months)
    assert "'age' is on another scale" in done.out
    assert not pd.read_csv("out.csv")["familiar"].any()


def test_predict_refuses_a_binned_context_in_another_unit(run):
    line = PREDICT.replace("site", "age --bins 2 --ignore site")
    assert "'age' runs from" in run(line, new=NEW.eval("age = 12 * age")).err


@pytest.mark.parametrize(
    "model",
    [
        ContextualHarmonizer("site", splines="age"),
        ContextualNormalizer(["site", "age"], regressor="linear"),
        ContextualNormalizer("age", bins=2, passthrough="site"),
    ],
)
def test_an_estimator_refuses_them_too(model):
    old, new = (frame[["site", "age", "u", "v"]] for frame in (OLD, NEW.eval("age = age + 40")))
    with pytest.raises(ValueError, match=r"'age' runs from 6.* to 8.* training from 2.* to 4"):
        model.fit(old).transform(new)


def test_a_numbered_sex_as_the_context_has_no_third_value():
    model = ContextualNormalizer("sex", unseen="estimate").fit(OLD[["sex", "u"]])
    with pytest.raises(ValueError, match="from 1 to 2, but in training from 0 to 1"):
        model.transform(NEW[["sex", "u"]].eval("sex = sex + 1"))


@pytest.mark.filterwarnings("ignore::ctxnorm.ContextWarning")
@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (in_unit(people(["1.1"]), "cm"), "'u' is in 'cm', where training has 'mm'"),
        (in_unit(people(["1.10"]), "mm"), r"holds 1\.10, and training had 1\.1,"),
    ],
)
def test_an_estimator_knows_what_read_table_saw(new, cause, tmp_path):
    def read(frame):
        frame[["site", "u"]].to_csv(tmp_path / "table.csv", index=False)
        return read_table(tmp_path / "table.csv", context="site")

    model = ContextualNormalizer("site").fit(read(in_unit(people(["1.1", "1.2"]), "mm")))
    with pytest.raises(ValueError, match=cause):
        model.transform(read(new))


@pytest.mark.parametrize(
    ("known", "given", "is_new"),
    [
        (["1.1", "1.2"], "1.10", True),
        (["1.10", "1.2"], "1.1", True),
        (["1.10", "1.2"], "1.10", False),
        (["1.10", "1.2"], "1.2", False),
        (["2021-04-30", "2021-05-01"], "2021/04/30 00:00", False),
    ],
)
def test_a_site_is_known_by_its_spelling_and_a_date_by_its_day(run, known, given, is_new):
    old, new = people(known, n_rows=8), people([given], seed=1, n_rows=8)
    assert ("has no training rows" in run(APPLY, old, new, NORMALIZE).err) == is_new
    assert ("New contexts:" in run(PREDICT, old, new).out) == is_new


def test_predict_leaves_out_a_feature_that_tells_nothing_of_the_new_rows(run):
    old = OLD.assign(sex=OLD["sex"].map({0: "f", 1: "m"}))
    new = NEW.assign(u=np.nan, sex=NEW["sex"].map({0: "female", 1: "male"}))
    done = run(PREDICT, old, new)
    assert "'sex', 'u' has no value, or none that training had" in done.err
    answers = pd.read_csv("out.csv")["probability_ill"]
    assert run(f"{PREDICT} --ignore u --ignore sex", old, new).out == done.out
    assert answers.equals(pd.read_csv("out.csv")["probability_ill"])


BASELINE = f"{NORMALIZE} --baseline well"
FAR = people("c", seed=2).eval("u = u - 9")


@pytest.mark.parametrize(
    ("new", "flags"),
    [
        (FAR, ""),
        (FAR.rename(columns={"y": "state"}), "--target state"),
        (FAR.drop(columns="y"), "--baseline-file controls.csv"),
    ],
)
def test_a_new_site_is_learned_from_its_own_baseline_rows(run, new, flags):
    controls = FAR.query("y == 'well'")
    controls.to_csv("controls.csv", index=False)
    assert "its own baseline rows" in run(f"{APPLY} {flags}", new=new, fit=BASELINE).err
    expected = (FAR["u"] - controls["u"].mean()) / controls["u"].std()
    assert_allclose(pd.read_csv("out.csv")["u"], expected)


@pytest.mark.parametrize("new", [FAR.drop(columns="y"), FAR.query("y == 'ill'"), FAR[:2]])
def test_without_them_it_is_refused_unless_the_pool_is_asked_for(run, command, new):
    assert "--unseen global" in run(APPLY, new=new, fit=BASELINE).err
    assert command(f"{APPLY} --unseen global").code == 0
    controls = OLD.query("y == 'well'")["u"]
    assert_allclose(pd.read_csv("out.csv")["u"], (new["u"] - controls.mean()) / controls.std())


def test_a_feature_that_a_site_lacked_is_learned_as_for_a_new_site(run):
    old = OLD.assign(u=OLD["u"].mask(OLD["site"] == "a"))
    assert run(APPLY, old, NEW.eval("u = u + 100"), NORMALIZE).code == 0
    assert_allclose(pd.read_csv("out.csv")["u"], (NEW["u"] - NEW["u"].mean()) / NEW["u"].std())
