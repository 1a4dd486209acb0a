"""The harmonizer, against the equations of Johnson, Li and Rabinovic (2007) and planted effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from ctxnorm import (
    ContextualHarmonizer,
    ContextualTransformer,
    ContextWarning,
    ablate,
    load_model,
    save_model,
)
from ctxnorm.testing import check_strategy

KEPT = ["age", "sex"]
FEATURES = [f"x{at}" for at in range(12)]


def sites(sizes=(30, 20, 45), seed=0):
    """Each site has its own ages, shift and stretch. Every feature rises by 0.1 a year."""
    random = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    age, sex = random.normal(30 + 15 * site, 8), np.arange(len(site)) % 2
    shift, stretch = random.normal(0, 2, (len(sizes), 12)), random.uniform(0.5, 2, (len(sizes), 12))
    noise = stretch[site] * random.normal(size=(len(site), 12))
    values = 50 + (age / 10 + sex)[:, None] + shift[site] + noise
    named = {"site": np.array(list("abcdef"))[site], "age": age, "sex": np.array(["f", "m"])[sex]}
    return pd.concat([pd.DataFrame(named), pd.DataFrame(values, columns=FEATURES)], axis=1)


def harmonized(table, **settings):
    return ContextualHarmonizer("site", **{"covariates": KEPT, **settings}).fit_transform(table)


def as_published(table):
    X, members = table[FEATURES].to_numpy(), pd.get_dummies(table["site"]).to_numpy(float)
    kept = np.column_stack([table["age"], table["sex"] == "m"])
    design = np.hstack([members, kept])
    slopes = np.linalg.lstsq(design, X)[0]
    sigma = (X - design @ slopes).std(axis=0)
    expected = members.mean(axis=0) @ slopes[:-2] + kept @ slopes[-2:]
    Z = (X - expected) / sigma
    for rows in members.T == 1:
        z, n = Z[rows], rows.sum()
        gamma_hat, delta = z.mean(axis=0), z.var(axis=0, ddof=1)
        tau, mean, variance = gamma_hat.var(ddof=1), delta.mean(), delta.var(ddof=1)
        lambda_, theta = (mean**2 + 2 * variance) / variance, (mean**3 + mean * variance) / variance
        for _ in range(100):
            gamma = (n * tau * gamma_hat + delta * gamma_hat.mean()) / (n * tau + delta)
            delta = (theta + ((z - gamma) ** 2).sum(axis=0) / 2) / (n / 2 + lambda_ - 1)
        Z[rows] = (z - gamma) / np.sqrt(delta)
    return Z * sigma + expected


@pytest.mark.parametrize("seed", range(4))
def test_it_gives_what_the_published_equations_give(seed):
    table = sites((4, 20, 9), seed)
    output = harmonized(table)
    assert_allclose(output[FEATURES], as_published(table), atol=1e-6)
    pd.testing.assert_frame_equal(output[KEPT], table[KEPT])


def test_neither_row_order_nor_a_feature_s_unit_matters():
    table = sites()
    shuffled = table.sample(frac=1, random_state=0).assign(x0=lambda rows: 1e-9 * rows["x0"] + 1e-6)
    again = harmonized(shuffled).sort_index().assign(x0=lambda rows: 1e9 * (rows["x0"] - 1e-6))
    assert_allclose(again[FEATURES], harmonized(table)[FEATURES], atol=1e-7)


def test_mean_only_moves_a_site_as_a_whole():
    table = sites()
    change = (harmonized(table, mean_only=True)[FEATURES] - table[FEATURES]).groupby(table["site"])
    assert_allclose(change.std(), 0, atol=1e-12)
    assert change.mean().abs().to_numpy().mean() > 0.5


def test_the_reference_stays_and_the_others_become_like_it():
    table = sites()
    output = harmonized(
        table, covariates=None, passthrough=KEPT, reference="b", empirical_bayes=False
    )[FEATURES]
    own = table.loc[table["site"] == "b", FEATURES]
    assert_array_equal(output.loc[own.index], own)
    assert_allclose(output[table["site"] == "c"].mean(), own.mean())
    assert_allclose(output[table["site"] == "c"].std(), own.std(ddof=0))
    with pytest.raises(ValueError, match="reference 'z' is no context"):
        harmonized(table, reference="z")


def test_a_spline_keeps_a_curve_that_a_line_takes_for_the_site():
    table = sites((200, 200, 200))
    curve = ((table["age"] - 45) / 10) ** 2
    table[FEATURES] = table[FEATURES].add(curve - table["age"] / 10, axis=0)

    def left_between_sites(**settings):
        rest = harmonized(table, **settings)[FEATURES].sub(curve, axis=0)
        return rest.groupby(table["site"]).mean().std().mean()

    assert left_between_sites(splines="age") < 0.2 < 0.8 < left_between_sites()


def test_gaps_stay_and_each_feature_is_fitted_on_its_own_rows():
    table = sites()
    holed = table.assign(x0=table["x0"].mask(table.index % 7 == 0))
    output = harmonized(holed, empirical_bayes=False)
    assert_allclose(output["x0"].dropna(), harmonized(holed.dropna(), empirical_bayes=False)["x0"])
    assert_allclose(output["x1"], harmonized(table, empirical_bayes=False)["x1"])
    assert_array_equal(harmonized(holed).isna(), holed.iloc[:, 1:].isna())


def test_constant_and_empty_features_stay_and_move_no_other():
    table = sites()
    output = harmonized(table.assign(flat=0.1, empty=np.nan))
    assert (output["flat"] == 0.1).all()
    assert output["empty"].isna().all()
    assert_allclose(output[FEATURES], harmonized(table)[FEATURES])


def test_a_single_feature_gets_each_site_s_own_statistics():
    table = pd.DataFrame({"site": list("aabb"), "x": [0.0, 2, 10, 16]})
    # The pooled variance is (1 + 1 + 9 + 9) / 4, and each row lies 1 / sqrt(2) deviations out.
    expected = 7 + np.sqrt(5 / 2) * np.array([-1, 1, -1, 1])
    assert_allclose(ContextualHarmonizer("site").fit_transform(table)["x"], expected)


def test_a_site_of_one_row_is_shifted_with_a_warning():
    with pytest.warns(ContextWarning, match="only one row in 'c'"):
        assert np.isfinite(harmonized(sites((30, 20, 1)))[FEATURES]).all(axis=None)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (lambda table: table["site"] == "a", "the context 'site'"),
        (lambda table: table["site"].map({"a": 1.5, "b": 3.0, "c": 3.0}), "the context 'site'"),
        (lambda table: table["sex"].mask(table["site"] == "a", "x"), "the context 'site'"),
        (lambda table: 9 * (table["site"] == "a") - table["age"], "the covariate 'age'"),
        (lambda table: 5 * (table["site"] == "a") + np.sin(table.index) / 10, "the context 'site'"),
    ],
)
def test_a_confounded_covariate_is_refused_by_name(column, cause):
    with pytest.raises(ValueError, match=f"covariate 'other' is confounded with {cause}"):
        harmonized(sites().assign(other=column), covariates=["age", "other"], passthrough="sex")


def test_a_covariate_that_barely_varies_within_sites_is_refused():
    years, u = [0, 0, 0, 5.0, 5.1, 4.9], [3.0, 3.2, 2.8, 3.1, 3.3, 2.9]
    table = pd.DataFrame({"site": list("ooonnn"), "years": years, "u": u})
    with pytest.raises(ValueError, match=r"'years' is confounded.*--covariate"):
        harmonized(table, covariates="years")


@pytest.mark.parametrize(("column", "mark"), [("x0", -9999), ("x1", 0), ("age", 999)])
def test_the_mark_of_a_gap_is_refused_unless_it_is_real(column, mark):
    table = sites()
    table.loc[3, column] = mark
    with pytest.raises(ValueError, match=f"'{column}' holds {mark} among"):
        harmonized(table)
    assert np.isfinite(harmonized(table, real=mark)[FEATURES]).all(axis=None)


def test_a_feature_whose_gaps_confound_it_is_left_alone():
    table = sites()
    nearest = (table["age"] - table.groupby("site")["age"].transform("median")).abs()
    table["x0"] = table["x0"].where(nearest.groupby(table["site"]).rank() <= 2)
    with pytest.warns(ContextWarning, match="'x0' has too few values"):
        assert_array_equal(harmonized(table)["x0"], table["x0"])


def test_a_covariate_that_repeats_others_changes_nothing():
    table = sites()
    table = table.assign(f=1 * (table["sex"] == "f"), m=1 * (table["sex"] == "m"))
    model = ContextualHarmonizer("site", covariates=["age", "f", "m"], passthrough="sex")
    assert_allclose(model.fit_transform(table)[FEATURES], harmonized(sites())[FEATURES])
    assert "'m' only repeats" in model.describe_covariates()


@pytest.mark.parametrize("covariates", [KEPT, None])
def test_a_feature_that_is_constant_in_a_site_is_left_alone_and_moves_no_other(covariates):
    table, settings = sites(), {"covariates": covariates, "passthrough": KEPT}
    zeros = table.assign(u=table["x0"].mask(table["site"] == "a", 0).mask(table.index == 0))
    model = ContextualHarmonizer("site", unseen="estimate", **settings)
    with pytest.warns(ContextWarning, match="'u' is constant within a context"):
        output = model.fit_transform(zeros)
    assert model.unchanged_.tolist() == ["u"]
    assert_array_equal(output["u"], zeros["u"])
    assert_allclose(output[FEATURES], harmonized(table, **settings)[FEATURES])

    new = zeros[30:50].assign(site="z", x0=0.0)
    for use in (model.transform, lambda rows: model.adapt(rows).transform(rows)):
        with pytest.warns(ContextWarning, match="'x0' is constant within 'z'"):
            assert_array_equal(use(new)[["x0", "u"]], new[["x0", "u"]])
    stream = new.assign(site="y")
    with pytest.warns(ContextWarning, match="'x0' is constant within 'y'"):
        assert not model.update(stream[:9]).update(stream[9:]).transform(stream)["x0"].any()
    assert model.update(stream.assign(x0=1.0)).transform(stream)["x0"].all()


def test_the_only_value_of_a_site_is_not_replaced_by_the_mean():
    table = pd.DataFrame({"site": list("aabbc"), "x": [0.0, 2, 10, 16, 50]})
    with pytest.warns(ContextWarning, match="only one row"):
        assert ContextualHarmonizer("site").fit_transform(table)["x"][4] == 50


def test_combinations_of_one_row_are_refused_and_offsets_are_added():
    table = pd.DataFrame({"chip": [1, 1, 2, 2], "pos": list("abab"), "u": [1, 4, 3, 8]})
    model = ContextualHarmonizer(["chip", "pos"])
    with pytest.raises(ValueError, match=r"4 of the 4 rows are alone.*--additive"):
        model.fit(table)
    output = model.set_params(additive=True).fit_transform(table)
    assert_allclose(output, [[4.5], [3.5], [3.5], [4.5]])
    with pytest.raises(ValueError, match="would erase every row"):
        model.fit(table[:3])


@pytest.mark.parametrize("context", [["site", "day", "room"], ["room", "day", "site"]])
def test_additive_is_least_squares_whatever_the_order_or_nesting(context, tmp_path):
    table = sites().assign(day=np.arange(95) % 5, room=lambda rows: rows["site"] == "a")
    removed = pd.get_dummies(table[["site", "day"]].astype(str)).astype(float)
    design = np.column_stack([removed, table["age"], table["sex"] == "m"])
    slopes = np.linalg.lstsq(design, table[FEATURES])[0][:-2]
    expected = table[FEATURES] - (removed - removed.mean()).to_numpy() @ slopes
    model = ContextualHarmonizer(context, covariates=KEPT, additive=True).fit(table)
    loaded = load_model(save_model(model, tmp_path / "model.json"))
    assert_allclose(loaded.transform(table)[FEATURES], expected)
    with pytest.raises(ValueError, match="'day' holds 9"):
        model.transform(table.assign(day=9))
    with pytest.raises(ValueError, match="'late' is confounded with the context"):
        model.set_params(covariates=[*KEPT, "late"]).fit(table.assign(late=table["day"] > 2))


def test_a_curve_goes_on_straight_just_beyond_its_range_and_no_further():
    table = sites().assign(age=np.tile(np.linspace(20, 50, 19), 5))
    model = ContextualHarmonizer("site", covariates=KEPT, splines="age").fit(table)
    near = model.transform(table.iloc[[0, 0, 0]].assign(age=[51, 53, 55]))
    assert_allclose(np.diff(near[FEATURES], n=2, axis=0), 0, atol=1e-9)
    with pytest.raises(ValueError, match=r"from 60 to 85.*from 20 to 50"):
        model.transform(table[:2].assign(age=[60, 85]))


def test_a_new_site_keeps_its_ages_and_moves_no_earlier_output():
    table = sites((200, 200, 200))
    old, new = table[table["site"] != "c"], table[table["site"] == "c"]
    model = ContextualHarmonizer("site", covariates=KEPT, unseen="estimate").fit(old)
    before, together = model.transform(old), model.transform(table)
    assert_array_equal(together.loc[old.index], before)
    older_by = new["age"].mean() - old["age"].mean()
    gap = together.loc[new.index, FEATURES].mean() - before[FEATURES].mean()
    assert gap.mean() == pytest.approx(older_by / 10, abs=0.15)
    model.adapt(new).set_params(unseen="error")
    assert_allclose(model.transform(new[:1])[FEATURES], together.loc[new.index[:1], FEATURES])
    assert_array_equal(model.transform(old), before)


def test_it_keeps_the_contract_of_a_strategy():
    check_strategy(ContextualHarmonizer)


def test_an_overridden_hook_is_used():
    class Untouched(ContextualHarmonizer):
        def transform_context(self, X, estimate):
            return X

    table = sites()
    output = Untouched("site", covariates=KEPT).fit_transform(table)
    assert_allclose(output[FEATURES], table[FEATURES])


def noise(seed):
    random = np.random.default_rng(seed)
    site = np.arange(120) % 20
    table = pd.DataFrame(random.normal(size=(120, 200)) + random.normal(size=(20, 200))[site])
    ill = random.permutation(120) % 2
    return table.add_prefix("x").assign(site=site, age=random.normal(size=120), ill=ill)


def test_noise_stays_at_chance_though_the_class_as_a_covariate_would_lift_it():
    honest, leaking = [], []
    for table in map(noise, range(3)):
        result = ablate(
            table, target="ill", context="site", covariate="age", strategy="none", classifier="nn"
        )
        honest.append(result.table.set_index("variant").loc["harmonize", "accuracy"])
        assert "helped" not in set(result.verdicts["verdict"])
        output = ContextualHarmonizer("site", covariates="ill").fit_transform(table)
        leaking.append(cross_val_score(LogisticRegression(), output.filter(like="x"), table["ill"]))
    assert np.mean(honest) == pytest.approx(0.5, abs=0.06)
    assert np.mean(leaking) > 0.6


@pytest.mark.parametrize("covariate", ["ill", "status"])
def test_the_target_is_refused_as_a_covariate_under_any_name(covariate):
    table = noise(0).assign(status=lambda rows: rows["ill"].map({0: "well", 1: "ill"}))
    with pytest.raises(ValueError, match=f"covariate '{covariate}' is the target.*leak"):
        ablate(table, target="ill", context="site", covariate=covariate, features="x*")


def test_no_classifier_or_control_sees_a_covariate():
    table = noise(0).assign(age=lambda rows: rows["age"] / 10 + rows["ill"])
    result = ablate(table, target="ill", context="site", covariate="age", features=["x0", "x1"])
    assert result.run["design"]["strategies"] == ["harmonize", "normalize", "weight", "expand"]
    assert result.table["accuracy"].max() < 0.7


def test_a_plug_in_cannot_take_its_name():
    class Harmonize(ContextualTransformer):
        def transform_context(self, X, estimate):
            return X

    settings = {"target": "ill", "context": "site", "features": "x0", "classifier": "nn"}
    with pytest.raises(ValueError, match="name of its own"):
        ablate(noise(0), strategy=["none", Harmonize], **settings)
