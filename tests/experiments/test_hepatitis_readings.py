"""The readings of the hepatitis protocol, against `reproduce` and against their own labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments import hepatitis_readings as readings
from experiments.hepatitis_readings import GRID, PUBLISHED

RESULTS = Path(__file__).parents[2] / "results"
OURS = {name: choices[:1] for name, choices in GRID.items()}


def counts(study):
    table = pd.read_csv(RESULTS / study / "table.csv").query("classifier == 'nn'")
    return table.set_index("variant").loc[list(PUBLISHED)]


def test_our_reading_gives_the_counts_of_reproduce():
    [(_, percent)] = readings.scores(10, OURS)
    assert (percent.sum(axis=0) * 0.55).round().tolist() == counts("hepatitis")["correct"].tolist()


def test_the_stored_readings_are_the_whole_grid_and_start_with_ours():
    stored = pd.read_csv(readings.RESULTS / "readings.csv.gz")
    assert len(stored.drop_duplicates(list(GRID))) == np.prod([len(c) for c in GRID.values()])
    found = stored.loc[0, list(PUBLISHED)].to_numpy(float)
    # One patient of the 11,000 has two neighbours at 117.2, which rounding parts in `reproduce`.
    differences = (found * 110).round() - counts("hepatitis-long")["correct"]
    assert differences.abs().sum() <= 1


@pytest.mark.parametrize(
    ("factor", "choice"), [(name, each) for name in ("gaps", "statistics") for each in GRID[name]]
)
def test_a_reading_leaks_just_what_it_is_marked_with(monkeypatch, factor, choice):
    """Change the last test rows, and see whether the distances of the other rows move."""
    drawn, measure = readings.draw_splits(1, 100, "random"), readings.distances

    def others(splits):
        seen = []
        monkeypatch.setattr(readings, "draw_splits", lambda *_: splits)
        monkeypatch.setattr(readings, "distances", lambda *a: seen.append(measure(*a)) or seen[-1])
        list(readings.scores(1, OURS | {factor: [choice]}))
        return np.array(seen)[:, :, :25]

    is_changed = np.arange(155) >= 125
    rows = drawn._replace(X=drawn.X * np.where(is_changed, 1.5, 1)[:, None])
    classes = drawn._replace(dies=drawn.dies ^ is_changed)
    before = others(drawn)
    moves = [not np.allclose(before, others(changed)) for changed in (rows, classes)]
    assert readings.leak_of([choice]) == readings.LEAKS[sum(moves)]


def test_means_of_ten_splits_are_rejected_at_the_stated_rate():
    draw = np.random.default_rng(0)
    mixing = draw.normal(size=(5, 5)) * 2
    p = [
        readings.agreement(percent[10:], percent[:10].mean(axis=0).round())
        for percent in draw.uniform(70, 80, (400, 1, 5)) + draw.normal(size=(400, 210, 5)) @ mixing
    ]
    assert 0.02 < np.mean(np.array(p) < readings.LEVEL) < 0.09
