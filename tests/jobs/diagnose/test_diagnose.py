"""Planted roles are found, and noise is left alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ctxnorm import ContextWarning, diagnose
from ctxnorm.core.roles import Request, Use, resolve
from ctxnorm.jobs.diagnose import permutation, searches
from ctxnorm.jobs.diagnose.diagnose import as_text
from ctxnorm.jobs.diagnose.permutation import step_down
from ctxnorm.jobs.diagnose.sample import ranked_column, read_sample
from ctxnorm.jobs.diagnose.searches import search_together

PLANTED = {"x": "primary", "c": "contextual", "noise": "irrelevant", "word": "irrelevant"}
CONTEXTS = {
    "two values": lambda random, n: random.integers(2, size=n),
    "four codes": lambda random, n: random.integers(4, size=n),
    "twenty codes": lambda random, n: random.integers(20, size=n),
    "uniform": lambda random, n: random.random(n),
    "normal": lambda random, n: random.normal(size=n),
}


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    """As many as a large table gets."""
    monkeypatch.setattr(searches, "DRAWS", searches.FEWER_DRAWS)


def planted(kind="four codes", *, n=400, spread=0.5):
    """Each value of the context meets both classes, so that the two are exactly independent."""
    random = np.random.default_rng(0)
    y, c = np.arange(n) % 2, CONTEXTS[kind](random, n // 2).repeat(2)
    x = y + 3 * c + spread * random.normal(size=n)
    noise, word = random.normal(size=n), random.choice(["a", "b", "c"], n)
    return pd.DataFrame({"x": x, "c": c, "noise": noise, "word": word, "y": y})


def roles(frame, **keywords):
    return diagnose(frame, target="y", **keywords)["role"].to_dict()


@pytest.mark.parametrize("context", [None, "c"])
@pytest.mark.parametrize("spread", [0.1, 1])
@pytest.mark.parametrize("kind", CONTEXTS)
def test_finds_planted_roles(kind, spread, context):
    table = diagnose(planted(kind, spread=spread), target="y", context=context)
    assert table["role"].to_dict() == PLANTED
    assert table["sensitive_to"].tolist() == [("c",), (), (), ()]
    assert table.at["c", "partner"] == "x"
    assert not table.at["c", "class_mix_differs"]
    assert table.at["c", "effect"] > table.at["noise", "effect"]
    assert table.attrs["ablate"]["context"] == ["c"]
    assert ("bins" in table.attrs["ablate"]) == (kind in ("uniform", "normal"))


def test_text_context_needs_no_order():
    frame = planted()
    assert roles(frame.assign(c=frame["c"].map(dict(enumerate("qazm"))))) == PLANTED


@pytest.mark.parametrize("cut", [True, False], ids=["yes or no", "continuous"])
def test_xor_pair_is_contextual(cut):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 400))
    frame = pd.DataFrame({"a": a > 0 if cut else a, "b": b > 0 if cut else b, "noise": noise})
    table = diagnose(frame.assign(y=(a > 0) ^ (b > 0)), target="y")
    assert table["role"].tolist() == ["contextual", "contextual", "irrelevant"]
    assert table["partner"].tolist() == ["b", "a", ""]


def test_a_difference_in_spread_is_primary():
    frame = planted()
    assert roles(frame.assign(z=frame["noise"] * (1 + 2 * frame["y"]))[["z", "y"]]) == {
        "z": "primary"
    }


def test_only_the_moved_feature_is_sensitive():
    frame = planted()
    table = diagnose(frame.assign(noise=frame["noise"] + frame["y"]), target="y")
    assert table.at["noise", "role"] == "primary"
    assert table.loc[["x", "noise"], "sensitive_to"].tolist() == [("c",), ()]


def test_a_context_that_changes_only_the_class_mix_moves_nothing():
    random = np.random.default_rng(0)
    site = random.integers(2, size=400)
    y = random.random(400) < 0.2 + 0.6 * site
    frame = pd.DataFrame({"x": 2 * y + random.normal(size=400), "site": site, "y": y})
    table = diagnose(frame, target="y", context="site")
    assert table.loc["site", ["role", "class_mix_differs"]].tolist() == ["primary", True]
    assert table.at["x", "sensitive_to"] == ()


@pytest.mark.filterwarnings("ignore:Column 'c' has")
@pytest.mark.parametrize(("n_ids", "rows_each"), [(60, 4), (300, 6)])
def test_numbered_subjects_named_as_the_context_are_categories(n_ids, rows_each):
    random = np.random.default_rng(0)
    c = np.arange(n_ids).repeat(rows_each)
    y = np.arange(len(c)) % 2
    x = y + random.normal(size=n_ids)[c] + 0.3 * random.normal(size=len(c))
    table = diagnose(pd.DataFrame({"x": x, "c": c, "y": y}), target="y", context="c")
    assert table["role"].tolist() == ["primary", "contextual"]
    assert table.at["c", "effect"] > 0.3
    assert table.attrs["ablate"] == {"target": "y", "context": ["c"], "holdout_contexts": True}


def noise_table(kind, random, n=120):
    y = random.choice(3, n, p=[0.8, 0.15, 0.05]) if kind == "rare" else random.integers(2, size=n)
    frame = pd.DataFrame({"a": random.exponential(size=n), "b": random.choice(list("pqr"), n)})
    if kind == "beside a feature":
        frame["feature"] = 3 * y + random.normal(size=n)
        frame.loc[(y == 1) & (random.random(n) < 0.6), "a"] = np.nan
    if kind == "groups":
        frame["g"] = np.arange(n) // 4
        y = y[frame["g"]]
        frame["a"] += 3 * random.normal(size=n)[frame["g"]]
    return frame.assign(y=y)


@pytest.mark.parametrize("kind", ["rare", "beside a feature", "groups"])
def test_error_rate_on_noise(kind):
    random, runs, alarms = np.random.default_rng(0), 80, 0
    for seed in range(runs):
        found = roles(noise_table(kind, random), group="g" if kind == "groups" else None, seed=seed)
        alarms += {found["a"], found["b"]} != {"irrelevant"}
    assert alarms <= stats.binom.ppf(0.95, runs, 0.05)


@pytest.mark.filterwarnings("ignore:Only the 10 of")
def test_error_rate_on_correlated_noise_with_screened_partners(monkeypatch):
    monkeypatch.setattr(searches, "_WORK", 1e6)
    random, runs, alarms = np.random.default_rng(0), 40, 0
    site = np.arange(60) % 3
    for seed in range(runs):
        values = random.normal(size=(60, 40)) + random.normal(size=(3, 40))[site]
        frame = pd.DataFrame(values).assign(site=site, y=random.integers(2, size=60))
        alarms += set(roles(frame, seed=seed).values()) != {"irrelevant"}
    assert alarms <= stats.binom.ppf(0.95, runs, 0.05)


def test_repeated_measurements_are_tested_as_groups():
    frame = noise_table("groups", np.random.default_rng(0)).sample(frac=1, random_state=0)
    frame["g"] += 100
    table = diagnose(frame, target="y")
    assert table.attrs["notes"][0].startswith("Each value of 'g' holds one class")
    assert set(table["role"]) == {"irrelevant"}
    assert roles(frame, independent_rows=True)["a"] != "irrelevant"


def test_noise_that_is_written_several_times_has_no_role():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(120, 4))).assign(y=random.integers(2, size=120))
    assert set(roles(pd.concat([frame] * 4)).values()) == {"irrelevant"}
    assert set(roles(pd.concat([frame] * 4), independent_rows=True).values()) != {"irrelevant"}


def test_step_down_by_hand():
    # The stronger test meets the maxima 5, 6, 4, 1; the weaker only its own draws.
    strengths = np.array([[3, 0, 4, 1], [5, 6, 0, 0], [0, 0, 0, 0]])
    assert step_down(strengths).tolist() == [0.5, 0.5, 1]


def test_p_value_and_effect_agree_with_scipy(monkeypatch):
    monkeypatch.undo()  # it takes all the draws to come this close
    counts = np.array([[60, 40], [45, 55]])
    frame = pd.DataFrame(np.argwhere(counts).repeat(counts.ravel(), axis=0), columns=["a", "y"])
    row = diagnose(frame, target="y").loc["a"]
    # Two searches share the level.
    assert row["p_value"] == pytest.approx(2 * stats.fisher_exact(counts).pvalue, abs=0.04)
    v = stats.contingency.association(counts)
    assert row["effect"] == pytest.approx(np.sqrt(v**2 - 1 / 199))


@pytest.mark.parametrize("subsample", [False, True])
def test_row_order_changes_nothing(subsample, monkeypatch):
    if subsample:
        monkeypatch.setattr(searches, "_MOST_ROWS", 300)
    frame = planted("normal")
    frame.loc[::7, ["noise", "word"]] = np.nan
    before = frame.copy()
    table = diagnose(frame, target="y")
    shuffled = diagnose(frame.sample(frac=1, random_state=0), target="y")
    pd.testing.assert_frame_equal(table, shuffled, check_exact=True)
    pd.testing.assert_frame_equal(frame, before)
    assert table.attrs == shuffled.attrs
    assert table.attrs["rows_tested"]["alone"] == (300 if subsample else 400)


def test_gaps_leave_the_roles():
    frame = planted()
    gaps = np.random.default_rng(1).random(frame.shape) < 0.1
    with pytest.warns(ContextWarning, match=f"Left out {gaps[:, -1].sum()} of 400 rows"):
        assert roles(frame.mask(gaps)) == PLANTED


@pytest.mark.parametrize("value", [1.5, "same", np.nan, None])
def test_constant_or_empty_column_is_irrelevant(value):
    table = diagnose(planted().assign(z=value), target="y")
    assert table["role"].to_dict() == PLANTED | {"z": "irrelevant"}
    assert table.loc["z", ["effect", "p_value"]].tolist() == [0, 1]


@pytest.mark.parametrize(
    "ids", [range(400), [f"r{at}" for at in range(400)], pd.date_range("2020", periods=400)]
)
def test_row_ids_are_left_out(ids):
    with pytest.warns(ContextWarning, match="'z', which looks like a row id"):
        table = diagnose(planted().assign(z=ids), target="y")
    assert table["role"].to_dict() == PLANTED
    assert table.attrs["ablate"]["ignore"] == ["z"]


def test_too_many_partners_are_cut_with_a_warning(monkeypatch):
    monkeypatch.setattr(searches, "_WORK", 1e6)
    frame = planted().join(pd.DataFrame(np.random.default_rng(1).normal(size=(400, 20))))
    with pytest.warns(ContextWarning, match="Only the 10 of 24 columns"):
        found = roles(frame)
    assert (found["x"], found["c"]) == ("primary", "contextual")


def test_a_wide_table_keeps_the_site_that_masks_its_features(monkeypatch):
    monkeypatch.setattr(searches, "_WORK", 1e6)
    monkeypatch.setattr(searches, "_MOST_AT_ONCE", 200)
    random = np.random.default_rng(0)
    site, y = np.arange(120) % 3, np.arange(120) % 2
    values = random.normal(size=(120, 300)) + 9 * random.normal(size=(3, 300))[site]
    values[:, [7, 290]] = random.normal(size=(120, 2)) + (1.5 * y + 20 * site)[:, None]
    with pytest.warns(ContextWarning, match="Only (the 10 of 301|20 of the .* contextual) columns"):
        table = diagnose(pd.DataFrame(values).assign(site=site, y=y), target="y")
    assert table.index[table["role"] == "primary"].tolist() == ["7", "290"]
    assert table.attrs["ablate"]["context"] == ["site"]
    assert table.at["7", "sensitive_to"][0] == "site"


@pytest.mark.filterwarnings("ignore:Only the 10 of")
def test_a_long_list_of_irrelevant_columns_is_cut(monkeypatch):
    monkeypatch.setattr(searches, "_WORK", 1e6)
    frame = planted(n=100).join(pd.DataFrame(np.zeros((100, 250))))
    text = as_text(diagnose(frame, target="y"), Path("a.csv"), {})
    assert text.splitlines()[13] == "The other 242 columns are irrelevant too."


def test_copies_of_a_column_in_other_batches_meet_the_same_draws(monkeypatch):
    monkeypatch.setattr(searches, "_MOST_AT_ONCE", 8)
    monkeypatch.setattr(permutation, "_MOST_CELLS_AT_ONCE", 2000)
    frame = planted(n=100)
    # Many categories make the first batches wider than the others.
    codes = [f"c{at % 49}" for at in range(100)]
    extra = dict.fromkeys("ab", codes) | dict.fromkeys("defghijk", frame["noise"])
    sample = read_sample(resolve(frame.assign(**extra), Request(target="y"), Use.DIAGNOSE))
    found = search_together(sample, list("abdefghijk"), ["x"], [], list, np.random.default_rng(0))
    assert np.ptp(found.strengths[2:]) < 1e-4


def test_scores_of_tied_values_with_gaps_agree_with_scipy():
    column = pd.Series(np.random.default_rng(0).poisson(9, 80), dtype=float).mask(lambda x: x == 9)
    variable, present = ranked_column(column, is_context=False), column.notna()
    ranks = (2 * stats.rankdata(column, nan_policy="omit") - 1) / present.sum() - 1
    np.testing.assert_allclose(variable.ranks(), ranks, atol=1e-12)
    expected = np.linalg.qr(np.vander(ranks[present], 4, increasing=True))[0][:, 1:]
    products = variable.polynomials(3)[present].T @ expected / np.sqrt(present.sum())
    np.testing.assert_allclose(abs(products), np.eye(3), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda frame: frame[:6], {}, "no class has 5 rows"),
        (lambda frame: frame.assign(y=1), {}, "only one class"),
        (lambda frame: frame.assign(c=1), {"context": "c"}, "only one value"),
        (lambda frame: frame.assign(x=np.inf), {}, "infinity"),
        (lambda frame: frame, {"context": "y"}, "both the target and the context"),
        (lambda frame: frame, {"context": "nois"}, "nearest names are 'noise'"),
        (lambda frame: frame, {"seed": -1}, "seed must be"),
        (lambda frame: planted(n=2000).assign(y=np.arange(2000) % 201), {}, "limit of 200"),
        (lambda frame: frame.join(pd.DataFrame(np.zeros((1, 60_000)))), {}, "limit of 60,000"),
        (
            lambda frame: pd.DataFrame(np.indices((1000, 1001))[0] % 200).assign(y=[0, 1] * 500),
            {},
            "limit of 200,000",
        ),
    ],
)
def test_refusals_name_the_cause(change, keywords, message):
    with pytest.raises(ValueError, match=message):
        diagnose(change(planted()), target="y", **keywords)


@pytest.mark.parametrize("context", [None, "site"])
@pytest.mark.parametrize("names", [list("abcd"), list(range(12))], ids=["text", "numbers"])
def test_a_site_that_moves_every_feature_is_offered_though_the_class_is_noise(names, context):
    random = np.random.default_rng(0)
    site = np.arange(240) % len(names)
    values = random.normal(size=(240, 3)) + 3 * random.normal(size=(len(names), 3))[site]
    frame = pd.DataFrame(values, columns=list("uvw")).assign(
        word=random.choice(["p", "q"], 240), site=np.array(names)[site], y=random.random(240) < 0.5
    )
    table = diagnose(frame, target="y", context=context)
    assert set(table["role"]) == {"irrelevant"}
    assert table["sensitive_to"].tolist() == [("site",)] * 3 + [(), ()]
    assert table.attrs["ablate"]["context"] == ["site"]
    assert "Context 'site': moves 3 of the features that" in as_text(table, Path("a.csv"), {})
    assert diagnose(frame.drop(columns="site"), target="y").attrs["contexts"] == []
