import numpy as np
import pandas as pd
import polars as pl
import pytest

from ctxnorm import ContextWarning, audit
from ctxnorm.jobs.audit import assembly, prediction
from ctxnorm.jobs.audit.variance import context_shares
from tests.jobs.audit.simulated import features, keeping_age, sites, z_scored

ROLES = {"context": "site", "covariates": "age"}


def verdicts(table):
    return table["verdict"].tolist()[1:]


def test_it_tells_corrections_apart_in_words():
    frame = sites()
    good = keeping_age(frame)
    tables = {"none": frame, "half": (good + features(frame)) / 2, "z": z_scored(frame)}
    result = audit(frame, tables | {"good": good}, **ROLES)
    assert "site remains" in result.summary["none"]
    assert "site is removed (" in result.summary["z"]
    assert "but age is lost" in result.summary["z"]
    assert "removed as far as the covariates allow" in result.summary["good"]
    assert "age is kept" in result.summary["good"]
    assert verdicts(result.context) == ["remains", "reduced", "removed", "removed"]
    assert result.context["saw_rows"].tolist() == [False, False, False, True, True]
    assert "saw these rows" in result.summary["good"]
    assert result.context["perfect_share"][0] < 0


def test_what_a_correction_makes_of_noise_is_no_success():
    frame = sites(shift=0, slope=0, gap=4, n_rows=80, n_features=100)
    result = audit(frame, keeping_age(frame), **ROLES)
    assert "nothing to remove" in result.summary["after"]
    after = result.covariates.iloc[1]
    assert min(after["score"], after["noise"]) > 0.7
    assert after["verdict"] == "suspect"
    assert "writes it into the features" in " ".join(repr(result).split())


def test_a_covariate_that_showed_only_through_the_site_is_not_lost():
    frame = sites(slope=0)
    result = audit(frame, z_scored(frame), **ROLES)
    assert result.covariates["verdict"].tolist() == ["confounded", "nothing to keep"]


def test_centring_that_marks_each_site_in_discrete_features_is_reported():
    frame = sites(shift=0, slope=0)
    frame.update((features(frame) > 1) * 1.0)
    result = audit(frame, z_scored(frame), context="site", ignore="age")
    assert verdicts(result.context) == ["introduced"]
    assert "Trees predict site better" in repr(result)


def test_a_split_judges_only_its_test_rows():
    frame = sites().assign(part=np.repeat(["train", "test"], 100))
    tables = [keeping_age(frame, slice(100)), frame]
    result = audit(frame, tables, split="part", **ROLES)
    assert result.samples.index.tolist() == list(range(100, 200))
    assert verdicts(result.context) == ["removed", "remains"]
    assert not result.context["saw_rows"].any()


def test_order_and_container_change_nothing():
    frame = sites(n_rows=60).rename(index="s{}".format)
    frame.iloc[::7, 0] = np.nan
    after = z_scored(frame)
    first = audit(frame, [after.iloc[::-1, ::-1], after.to_numpy()], context="site", ignore="age")
    turned = [pl.from_pandas(each[::-1]) for each in (frame, after)]
    second = audit(*turned, context="SITE", features="f*")
    scores = [each.context.drop(columns="table").to_numpy().astype(str) for each in (first, second)]
    assert scores[0].tolist() == scores[1][[0, 1, 1]].tolist()


def test_awkward_tables_are_sampled_and_say_so(monkeypatch):
    for module in (assembly, prediction):
        monkeypatch.setattr(module, "MOST_ROWS", 100)
    monkeypatch.setattr(assembly, "_MOST_CELLS", 800)
    frame = sites().assign(f0=0.1, f1=np.nan, sex=np.repeat(["f", "m"], 100))
    frame.loc[:2, "site"], frame.loc[5, "age"] = "tiny", np.nan
    with pytest.warns(ContextWarning, match="Left out 1 of 200 rows"):
        result = audit(frame, frame, context="site", covariates=["age", "sex"])
    notes = " ".join(result.run["notes"])
    for part in ("'tiny'", "100 of the 199 rows", "8 of the 12 features", "each gap"):
        assert part in notes
    assert result.variance["share"].isna().tolist() == 2 * ([True] * 2 + [False] * 10)


def test_rows_in_an_order_that_nothing_names_are_noticed():
    frame = sites(n_rows=60)
    with pytest.warns(ContextWarning, match="another order"):
        audit(frame, z_scored(frame).to_numpy()[::-1], context="site", ignore="age")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[1:], "has 199 rows"),
        (lambda frame: frame.drop(columns="f3"), "lacks the feature 'f3'"),
        (lambda frame: frame[::-1].reset_index(drop=True), "disagrees .* on 'site'"),
        (lambda frame: frame.assign(age=frame["age"] + 1), "disagrees .* on 'age'"),
        (lambda frame: frame.rename(index="t{}".format), "lacks the sample 's0'"),
        (lambda frame: frame.assign(f1=np.inf), "'f1' of 'after' holds an infinite"),
        (lambda frame: frame.assign(f1="x"), "'f1' of 'after' holds text"),
        (lambda frame: features(frame).to_numpy().T, "transpose it"),
        (lambda frame: "file.csv", "must be a table"),
        (lambda frame: [], "at least one"),
    ],
)
def test_a_table_that_does_not_match_is_refused(change, message):
    frame = sites().rename(index="s{}".format)
    with pytest.raises(ValueError, match=message):
        audit(frame, change(frame), **ROLES)


def test_shares_agree_with_least_squares_on_each_features_known_rows():
    frame = sites(n_rows=40, n_features=3)
    X, codes = features(frame).to_numpy(copy=True), pd.factorize(frame["site"])[0]
    X[::5, 0] = X[codes == 2, 1] = np.nan
    shares = context_shares(X, codes, frame[["age"]].to_numpy()).share
    for share, column in zip(shares, X.T, strict=True):
        known = ~np.isnan(column)
        y, age, dummies = column[known], frame["age"][known], pd.get_dummies(codes[known])
        blind, full = (
            np.linalg.lstsq(np.column_stack([each, age]), y)[1][0]
            for each in (np.ones(len(y)), dummies)
        )
        n_sites = dummies.shape[1]
        expected = blind - full - (n_sites - 1) * full / (len(y) - n_sites - 1)
        assert share == pytest.approx(expected / (len(y) * y.var()))
