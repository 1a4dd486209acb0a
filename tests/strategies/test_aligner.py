import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import zscore
from sklearn import config_context
from sklearn.covariance import ledoit_wolf

from ctxnorm import (
    ContextualAligner,
    ContextualTransformer,
    ContextWarning,
    ablate,
    load_model,
    save_model,
)
from ctxnorm.jobs.correct.apply import apply_file
from ctxnorm.tables import Reading
from ctxnorm.testing import check_strategy


def site(name, n_rows=60, n_features=4):
    random = np.random.default_rng(ord(name))
    values = random.normal(size=(n_rows, 4)) @ random.normal(size=(4, n_features))
    values += 0.3 * random.normal(size=values.shape) + 5 * random.normal(size=n_features)
    return pd.DataFrame(values).add_prefix("x").assign(site=name)


def sites(names, **shape):
    return pd.concat([site(name, **shape) for name in names], ignore_index=True)


def features(table):
    return table.drop(columns="site").to_numpy()


def test_whitening_and_coral_give_each_context_the_promised_moments():
    table = sites("abc")
    within = np.mean([np.cov(features(site(name)).T, ddof=0) for name in "abc"], axis=0)
    promised = {"whiten": (0, np.eye(4)), "coral": (features(table).mean(axis=0), within)}
    for method, (mean, covariance) in promised.items():
        model = ContextualAligner("site", method=method, shrinkage=0, unseen="estimate").fit(table)
        for name in "az":
            output = model.transform(site(name))
            assert_allclose(output.mean(), mean, atol=1e-9)
            assert_allclose(output.cov(ddof=0), covariance, atol=1e-9)


@pytest.mark.parametrize("shape", [(60, 4), (8, 30)])
def test_whitening_equals_the_full_matrix_of_ledoit_and_wolf(shape):
    table = site("a", *shape)
    scores = zscore(features(table))
    variances, axes = np.linalg.eigh(ledoit_wolf(scores)[0])
    output = ContextualAligner("site", method="whiten").fit_transform(table)
    assert_allclose(output, scores @ (axes / np.sqrt(variances)) @ axes.T, atol=1e-9)


@pytest.mark.parametrize(
    ("shrinkage", "shape"),
    [(0, (60, 4)), (0.2, (60, 4)), (0.2, (8, 30)), ("auto", (60, 4)), ("auto", (8, 30))],
)
def test_coral_agrees_with_skada(shrinkage, shape):
    with config_context():
        skada = pytest.importorskip("skada")
    train, new = site("a", *shape), site("b", *shape)
    if is_auto := shrinkage == "auto":
        # skada finds the share on z-scores too, but takes its roots in the features' own units.
        for table in (train, new):
            table.iloc[:, :-1] = zscore(features(table))
    ours = ContextualAligner("site", shrinkage=shrinkage, standardize=is_auto, unseen="estimate")
    # skada moves its source onto its target, and leaves both centred.
    theirs = skada.CORALAdapter(reg=shrinkage).fit_transform(
        np.vstack([features(new), features(train)]), sample_domain=np.repeat([1, -1], shape[0])
    )
    expected = theirs[: len(new)] + features(train).mean(axis=0)
    assert_allclose(ours.fit(train).transform(new), expected, atol=1e-8)


def test_units_and_constant_features_change_nothing():
    table, units = sites("ab"), np.array([1e-170, 1, 1e3, 1e170])
    expected = ContextualAligner("site").fit_transform(table)
    table.iloc[:, :4] *= units
    output = ContextualAligner("site").fit_transform(table.assign(same=0.1))
    assert_allclose(output.iloc[:, :4] / units, expected)
    assert_allclose(output["same"], 0.1)


def test_gaps_stay_and_spread_nowhere():
    table = sites("ab")
    table.loc[::7, "x0"] = table.loc[table["site"] == "b", "x1"] = np.nan
    output = ContextualAligner("site").fit_transform(table)
    assert_array_equal(~np.isfinite(output), np.isnan(features(table)))


@pytest.mark.parametrize("n_rows", [1, 2])
def test_a_tiny_context_warns_and_does_not_blow_up_later_rows(n_rows):
    with pytest.warns(ContextWarning, match="fewer than 3 rows"):
        model = ContextualAligner("site", method="whiten").fit(
            pd.concat([site("a"), site("b")[:n_rows]])
        )
    assert model.transform(site("b")).abs().median().max() < 20


@pytest.mark.filterwarnings("ignore:.*fewer than 3 rows")
def test_a_tiny_context_keeps_what_its_rows_hold():
    model, rows = ContextualAligner("site", unseen="estimate").fit(site("a")), site("b")[:2]
    assert_allclose(model.transform(rows[:1]), features(rows[:1]))
    assert_allclose(np.diff(model.transform(rows), axis=0), np.diff(features(rows), axis=0))


def test_a_wide_table_needs_no_matrix_of_features_by_features():
    values = np.random.default_rng(0).normal(size=(30, 20_000))
    values[:, 0] = np.arange(30) % 2
    tracemalloc.start()
    output = ContextualAligner(0).fit_transform(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * values.nbytes
    assert np.corrcoef(output.ravel(), values[:, 1:].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("method", ["coral", "whiten"])
def test_it_passes_the_checks(method):
    check_strategy(ContextualAligner(method=method))


@pytest.mark.parametrize("wrong", [{"shrinkage": 5}, {"shrinkage": "lw"}, {"method": "pca"}])
def test_wrong_settings_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        ContextualAligner("site", **wrong).fit(site("a"))


def test_a_model_file_gives_the_same_numbers_and_can_be_applied(tmp_path):
    model, new = ContextualAligner("site", unseen="estimate").fit(sites("ab")), sites("bz")
    path = save_model(model, tmp_path / "model.json")
    assert_allclose(load_model(path).transform(new), model.transform(new), rtol=1e-12)
    new.to_csv(tmp_path / "new.csv", index=False)
    with pytest.warns(ContextWarning, match="is aligned with its own rows"):
        apply_file(path, tmp_path / "new.csv", tmp_path / "out.csv", Reading())
    assert_allclose(features(pd.read_csv(tmp_path / "out.csv")), model.transform(new), rtol=1e-6)


def mixed_sites():
    """Each site mixes two sources in its own way. The first source carries the class."""
    random, parts = np.random.default_rng(0), []
    for name in range(8):
        y, mixing = np.arange(40) % 2, 0.9 * (-1) ** name
        sources = np.column_stack([2 * y - 1 + random.normal(0, 0.3, 40), random.normal(size=40)])
        values = sources @ [[1, mixing], [mixing, 1]] + 5 * random.normal(size=2)
        parts.append(pd.DataFrame(values, columns=["a", "b"]).assign(site=name, y=y))
    return pd.concat(parts)


SETTINGS = {"target": "y", "context": "site", "holdout_contexts": True, "classifier": "mlr"}


@pytest.mark.parametrize(("method", "has_twin"), [("coral", False), ("whiten", True)])
def test_an_ablation_finds_what_only_aligning_mends(method, has_twin):
    strategy = ["normalize", f"align(method={method}, shrinkage=0)"]
    table = ablate(mixed_sites(), strategy=strategy, **SETTINGS).table.set_index("variant")
    assert table.loc["align", "accuracy"] > 0.98 > table.loc["normalize", "accuracy"] + 0.05
    assert ("control:blind+align" in table.index) == has_twin
    assert "unlabelled test rows" in table.loc["align", "note"]


def test_a_plug_in_cannot_take_its_name():
    class Align(ContextualTransformer):
        def transform_context(self, X, estimate):
            return X

    with pytest.raises(ValueError, match="Set `name` in its class"):
        ablate(mixed_sites(), strategy=["none", Align], **SETTINGS)
