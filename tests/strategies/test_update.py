"""`update` on every kind of strategy."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from statsmodels.stats.weightstats import DescrStatsW

import ctxnorm as cn
from tests.strategies.normalizing.test_mixture import MEANS, mixture, sites
from tests.strategies.test_contract import TRAIN, Recenter

RELEASED = Path(__file__).parents[1] / "released" / "model_file_1"


class Squashed(cn.ContextualNormalizer):
    def transform_context(self, X, estimate):
        return np.tanh(super().transform_context(X, estimate))


def normalizer(**arguments):
    return cn.ContextualNormalizer("site", **{"memory_rows": 1000} | arguments)


def table(names, rows=30, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    site = np.tile(list(names), rows)
    level = np.array([ord(name) % 5 for name in site])[:, None]
    values = shift + level + random.normal(size=(len(site), 3)) * (1 + level / 4)
    values[random.random(values.shape) < 0.03] = np.nan
    return pd.DataFrame(values, columns=list("uvw")).assign(site=site)


def fitted(model):
    return clone(model).fit(table("abc"), np.arange(90) // 3 % 2)


def chunks(frame, size):
    return [frame[start : start + size] for start in range(0, len(frame), size)]


EXACT = {
    "zscore": normalizer(memory_rows=None),
    "center": normalizer(method="center", memory_rows=None),
    "shrunk": normalizer(shrinkage="auto", memory_rows=None),
    "baseline": normalizer(baseline=table("abc", seed=5), memory_rows=None),
    "harmonizer": cn.ContextualHarmonizer("site"),
}
FROM_ROWS = {
    **{name: normalizer(method=name) for name in ("minmax", "robust", "quantile", "mixture")},
    "wild": normalizer(ignore_wild_cells=True),
    "aligner": cn.ContextualAligner("site", memory_rows=1000),
}
PLUG_INS = {
    "subclass": Squashed("site"),
    "hooks": Recenter("site", memory_rows=1000),
}


def each(models):
    return pytest.mark.parametrize("model", models.values(), ids=models)


@each(EXACT | FROM_ROWS | PLUG_INS)
def test_chunks_equal_one_adapt_and_leave_other_contexts_alone(model):
    new, train = table("ed", seed=1), table("abc")
    new = new.fillna(0.0) if isinstance(model, Recenter) else new
    streamed = (
        fitted(model).adapt(new[:20].query("site == 'e'")).update(new[:20].query("site == 'd'"))
    )
    for chunk in chunks(new[20:], 13):
        streamed = pickle.loads(pickle.dumps(streamed.update(chunk)))
    assert_allclose(streamed.transform(new), fitted(model).adapt(new).transform(new), atol=1e-7)
    assert_array_equal(streamed.transform(train), fitted(model).transform(train))


@each({name: normalizer(method=name) for name in ("zscore", "minmax", "robust", "quantile")})
def test_a_training_context_ends_as_if_fit_had_seen_all_rows(model):
    more = table("bz", seed=1, shift=3)
    whole = pd.concat([table("abc"), more])
    assert_allclose(fitted(model).update(more).transform(whole), clone(model).fit_transform(whole))


def test_a_plug_in_adds_rows_to_a_training_context():
    row = pd.DataFrame({"site": ["a"], "x": [7]})
    # The mean of a is now 3, and the centre stays 6.
    assert Recenter("site", memory_rows=1000).fit(TRAIN).update(row).transform(row)[
        "x"
    ].tolist() == [10]


def test_forgetting_gives_weighted_moments():
    train, stream = table("ab").dropna(), table("a", 40, seed=1, shift=5).dropna()
    model, weights = normalizer().fit(train), np.ones((train["site"] == "a").sum())
    for chunk in chunks(stream, 7):
        model.update(chunk, forget=0.05)
        weights = np.append(weights * 0.95 ** len(chunk), np.ones(len(chunk)))
    peer = DescrStatsW(
        pd.concat([train, stream]).query("site == 'a'")[list("uvw")], weights, ddof=1
    )
    assert_allclose(model.location_[0], peer.mean)
    assert_allclose(model.scale_[0], peer.std)


def test_fast_forgetting_keeps_a_centre_of_its_own():
    model = normalizer(shrinkage=1e-9).fit(TRAIN)
    for value in (100, 102) * 20:
        model.update(pd.DataFrame({"site": ["a"], "x": [value]}), forget=0.75)
    assert model.location_[0, 0] == pytest.approx((102 + 100 / 4) / (1 + 1 / 4))


@each(EXACT | FROM_ROWS)
def test_forgetting_follows_drift_whatever_the_order_within_calls(model):
    stream, later = table("a", 300, seed=1, shift=4), table("a", 200, seed=2, shift=4)
    forward, backward, stiff = fitted(model), fitted(model), fitted(model)
    for chunk in [table("a", 300, seed=3), *chunks(stream, 150)]:
        forward.update(chunk, forget=0.02)
        backward.update(chunk[::-1], forget=0.02)
        stiff.update(chunk)
    wanted = fitted(model).adapt(stream.assign(site="z")).transform(later.assign(site="z"))
    errors = [(each.transform(later) - wanted).abs().mean(axis=None) for each in (forward, stiff)]
    assert errors[0] < errors[1] / 3
    assert_allclose(forward.transform(later), backward.transform(later), atol=1e-7)


@each(
    {
        "zscore": normalizer(),
        "robust": normalizer(method="robust"),
        "hooks": Recenter("site", memory_rows=1000),
    }
)
def test_memory_does_not_grow_with_the_stream(model):
    model, sizes = fitted(model), []
    for seed in range(8):
        sizes.append(len(pickle.dumps(model.update(table("az", 600, seed)))))
    assert sizes[-1] <= 1.01 * sizes[1]


def holds(model, value):
    return np.float64(value).tobytes() in pickle.dumps(model)


ROW_FREE = EXACT | FROM_ROWS | PLUG_INS
del ROW_FREE["quantile"], ROW_FREE["baseline"]
ROW_FREE |= {"class": normalizer(baseline=0), "linear": normalizer(regressor="linear")}


@each(ROW_FREE)
def test_no_rows_are_kept_unless_asked_for(model):
    if "memory_rows" in model.get_params():
        model = clone(model).set_params(memory_rows=None)
    model, new = fitted(model), table("z", seed=1)
    if not model.needs_labels or model.method == "mixture":
        model.adapt(new)
    # A context's extremes and middle are statistics, so these lie between them.
    for rows in (table("abc").query("site == 'a'"), new):
        values = np.sort(rows["u"].dropna())[[3, 5, 7, 9, -4, -6]]
        assert not any(holds(model, value) for value in values)


@each({"robust": normalizer(method="robust"), "hooks": Recenter("site", memory_rows=1000)})
def test_without_kept_rows_only_the_contexts_of_update_go_on(model):
    assert holds(fitted(model), table("abc")["u"][0])
    model, stream = fitted(clone(model).set_params(memory_rows=None)), table("y").dropna()
    expected = fitted(model).adapt(stream).transform(stream)
    model.update(stream[:9]).adapt(table("z"))
    assert_allclose(model.update(stream[9:]).transform(stream), expected)
    with pytest.raises(ValueError, match=r"'a', 'z' cannot be updated.*memory_rows=1000"):
        model.update(table("ayz"))


def test_fit_keeps_a_bounded_sample_of_a_large_context():
    small, large = (normalizer(method="robust").fit(table("a", rows)) for rows in (2000, 20_000))
    assert len(pickle.dumps(large)) <= 1.01 * len(pickle.dumps(small))
    # Two thousand more rows are one in eleven, though only a thousand were kept.
    moved = large.update(table("a", 2000, shift=100)).location_ - small.location_
    assert_allclose(moved, 0.19, atol=0.15)


def test_labelled_rows_settle_what_the_mixture_cannot_tell():
    train, y, _ = sites([[0, 1, 2, 3]] * 12)
    names = np.array(list("pqrs"), dtype=object)
    # Rows of class q, moved to where class p usually lies.
    new = pd.DataFrame(np.random.default_rng(1).normal(MEANS[0], 0.5, (30, 2)), columns=["a", "b"])
    new = new.assign(site=99)
    model = mixture().fit(train, names[y])
    centers = model.transform(train).groupby(y).mean().to_numpy()

    def nearest():
        return np.linalg.norm(model.transform(new).mean().to_numpy() - centers, axis=1).argmin()

    model.update(new[2:])
    assert nearest() == 0
    model.update(new[:3], ["q", np.nan, "q"])
    assert nearest() == 1
    with pytest.raises(ValueError, match="'t', which is no class of the training rows"):
        model.update(new[:2], ["t", None])


def test_a_training_context_of_the_mixture_keeps_its_labels():
    train, y, _ = sites([[0, 1, 2, 3]] * 8 + [[1]])
    model = mixture().set_params(memory_rows=1000).fit(train, y)
    before = model.transform(train)
    assert_allclose(model.update(train[-1:]).transform(train), before, atol=0.05)


def test_a_baseline_class_learns_only_from_its_own_rows():
    model = normalizer(baseline="ok", method="center").fit(TRAIN, ["ok"] * 4)
    new = pd.DataFrame({"site": list("acccd"), "x": [7, 20, 500, 30, 1]})
    with pytest.warns(cn.ContextWarning, match="'d' has no baseline row yet"):
        model.update(new, ["ok", "ok", "bad", "ok", None])
    assert model.location_.tolist() == [[3], [11], [25]]
    with pytest.raises(ValueError, match="update needs y"):
        model.update(new)


def test_the_harmonizer_holds_the_covariates_effects_fixed():
    train, new = (part.assign(age=np.arange(len(part)) % 7) for part in (table("abc"), table("z")))
    model = cn.ContextualHarmonizer("site", covariates="age", reference="a")
    streamed = clone(model).fit(train).update(new[:9]).update(new[9:])
    assert_allclose(streamed.transform(new), model.fit(train).adapt(new).transform(new))
    with pytest.raises(ValueError, match="reference 'a' cannot be updated"):
        model.update(train)


def test_bins_chunks_and_partial_fit_go_with_it():
    rows = table("a", 90).fillna(0).assign(site=np.linspace(0, 1, 90))
    binned = normalizer(bins=2).fit(rows)
    assert_allclose(binned.location_.copy(), binned.update(rows).location_)
    new = table("z", seed=1)
    model = normalizer().partial_fit(table("ab")).adapt_in_chunks(chunks(new[:20], 9))
    assert_allclose(model.update(new[20:]).location_[2], new[list("uvw")].mean())
    model.partial_fit(table("z", seed=2)).update(new)
    assert_allclose(model.location_[2], pd.concat([table("z", seed=2), new])[list("uvw")].mean())


@pytest.mark.parametrize(
    ("model", "call", "message"),
    [
        (normalizer(), {"forget": 1}, "forget must be"),
        (normalizer(), {"y": [0, 1]}, "inconsistent numbers"),
        (normalizer(regressor="linear"), {}, "cannot add rows to a regressor"),
    ],
)
def test_a_refused_call_changes_nothing(model, call, message):
    model = fitted(model)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.update(table("az"), **call)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "kind", [cn.ContextualWeighter, cn.ContextualExpander, cn.NearestNeighborImputer]
)
def test_a_strategy_that_needs_no_rows_stays_as_it_is(kind):
    model, new = fitted(kind("site")), table("az", shift=9)
    before = model.transform(new)
    assert_array_equal(model.update(new).transform(new), before)


@each(EXACT | FROM_ROWS)
def test_a_model_file_holds_the_result_and_no_rows(model, tmp_path):
    first, second = table("az", seed=1), table("az", seed=2)
    is_exact, model = model in EXACT.values(), fitted(model).update(first)
    loaded = cn.load_model(cn.save_model(model, tmp_path / "model.json"))
    assert_array_equal(loaded.transform(second), model.transform(second))
    if not is_exact:
        with pytest.raises(ValueError, match="'a', 'z' cannot be updated, since its earlier rows"):
            loaded.update(second)
        second = table("y")
    assert_allclose(loaded.update(second).transform(second), model.update(second).transform(second))


@pytest.mark.parametrize("name", ["zscore", "harmonizer", "mixture"])
def test_an_earlier_model_file_takes_new_contexts(name):
    model, rows = cn.load_model(RELEASED / f"{name}.json"), pd.read_csv(RELEASED / "table.csv")
    new = rows[model.feature_names_in_].assign(site="later")
    expected = cn.load_model(RELEASED / f"{name}.json").adapt(new).transform(new)
    pd.testing.assert_frame_equal(model.update(new[:12]).update(new[12:]).transform(new), expected)
