"""The turbine study, on a generated fleet: NASA's file is not part of the project."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from experiments import turbine
from experiments.turbine import COLUMNS, FEATURES

ROOT = Path(__file__).parents[2]
ENGINES, LIFE = 32, 90


def true_mean(fleet):
    return 2 * fleet["T2"] + 30 * fleet["mach"]


def true_deviation(fleet):
    return 1 + fleet["mach"]


def make_fleet():
    """In four flight conditions, wear adds 0, 2 or 4 true deviations to every sensor."""
    random = np.random.default_rng(0)
    unit, cycle = np.indices((ENGINES, LIFE)).reshape(2, -1) + 1
    condition = random.integers(4, size=len(unit))
    fleet = pd.DataFrame(1.0, index=range(len(unit)), columns=COLUMNS).assign(
        unit=unit,
        cycle=cycle,
        altitude=15 * condition,
        T2=520 - 20 * condition,
        mach=np.array([0, 0.3, 0.7, 0.8])[condition],
    )
    wear = 2 * np.digitize(cycle, [20, 60])
    for name in FEATURES:
        fleet[name] = random.normal(true_mean(fleet), true_deviation(fleet))
        fleet[name] += wear * true_deviation(fleet)
    return fleet


FLEET = make_fleet()
ROWS, BASELINE = turbine.choose_rows(FLEET)


def run_script(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["turbine.py", *map(str, arguments)])
        patch.setattr(turbine, "_SIZE", (ENGINES * LIFE, ENGINES))
        turbine.main()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turbine")
    FLEET.to_csv(folder / "fleet.txt.gz", sep=" ", header=False, index=False)
    run_script(folder / "fleet.txt.gz", "--out", folder)
    return folder


def scores(folder):
    table = pd.read_csv(folder / "table.csv")
    return table.set_index(["test_set", "classifier", "variant"]).sort_index()


def correct_by_peer(values, *steps):
    model = make_pipeline(*steps, KNeighborsClassifier(1, p=1))
    cold, y = ROWS["side"] == "cold", ROWS["state"]
    return sum(
        (model.fit(values[train], y[train]).predict(values[~train]) == y[~train]).sum()
        for train in (cold, ~cold)
    )


def test_states_sides_and_baseline():
    cycles = ROWS.groupby("state")["cycle"].agg(["min", "max"]).T.to_dict("list")
    assert cycles == {"healthy": [1, 15], "worn": [31, 45], "failing": [76, 90]}
    assert set(ROWS.query("side == 'cold'").eval("altitude + unit % 2")) == {31, 46}
    assert set(ROWS.query("side == 'warm'").eval("altitude + unit % 2")) == {0, 15}
    assert (len(BASELINE), BASELINE["unit"].max(), ROWS["unit"].min()) == (300, 20, 21)
    assert turbine.choose_rows(FLEET[::-1]).rows.equals(ROWS)


def test_the_mostly_healthy_set_thins_only_the_test_rows():
    for whole, thinned in zip(*turbine.swapped_splits(ROWS).values(), strict=True):
        assert np.array_equal(whole[0], thinned[0])
        assert set(thinned[1]) < set(whole[1])
        assert (ROWS["state"][thinned[1]] == "healthy").mean() == pytest.approx(0.9, abs=0.01)


def test_context_blind_rows_equal_scikit_learns(folder):
    ours, X = scores(folder).loc["whole", "nn"]["correct"], ROWS[FEATURES]
    assert ours["none"] == correct_by_peer(X)
    assert ours["global min-max"] == correct_by_peer(X, MinMaxScaler())
    assert ours["global z-score"] == correct_by_peer(X, StandardScaler())
    assert ours["baseline z-score"] == correct_by_peer(X / BASELINE[FEATURES].std())


def test_both_regressors_do_as_well_as_the_true_statistics(folder):
    ideal = ROWS[FEATURES].sub(true_mean(ROWS), axis=0).div(true_deviation(ROWS), axis=0)
    ours = scores(folder).loc["whole", "nn"]["accuracy"]
    for variant in ("contextual, linear", "contextual, nn"):
        assert ours[variant] == pytest.approx(correct_by_peer(ideal) / len(ROWS), abs=0.02)
    assert ours["global z-score"] < 0.5


def test_only_own_rows_depend_on_the_test_mix_and_say_so(folder):
    ours = scores(folder).loc["mostly healthy", "nn"]
    assert ours["accuracy"]["contextual, linear"] > 0.95
    assert ours["accuracy"]["each condition's own rows"] < 0.6
    assert ours["note"].dropna().index.tolist() == ["each condition's own rows"]
    assert (folder / "accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_the_committed_table_matches_a_separate_implementation(folder):
    committed = scores(ROOT / "results" / "turbine")
    assert committed.index.equals(scores(folder).index)
    ours = committed.loc["whole", "nn"]["accuracy"][
        ["none", "global z-score", "contextual, linear"]
    ]
    assert ours.tolist() == pytest.approx([0.329, 0.399, 0.824], abs=0.0005)


ROW = b"1 " * 26 + b"\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.txt", None, "No such file"),
        ("empty.txt", b"", "only numbers"),
        ("table.csv", b"a,b\n1,2\n", "only numbers"),
        ("picture.png", b"\x89PNG\xff\xfe", "only numbers"),
        ("RUL_FD002.txt", b"18\n79\n", "1 columns, not 26"),
        ("cut.txt", ROW + b"1 2", "row 2 lacks a number"),
        ("train_FD001.txt", ROW * 3, "3 rows of 1 engines, not"),
        ("plain.gz", ROW, "Not a gzipped file"),
        ("cut.gz", gzip.compress(ROW * 99)[:-12], "ended before"),
        ("damaged.gz", gzip.compress(ROW)[:10] + b"\xff" * 30, "Cannot read"),
        ("CMAPSSData.zip", b"PK", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_gets_the_cause_and_the_source(tmp_path, capsys, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        run_script(tmp_path / name, "--out", tmp_path / "out")
    said = capsys.readouterr().err
    assert message in said
    assert "Prognostics Data Repository" in said
    assert not (tmp_path / "out").exists()
