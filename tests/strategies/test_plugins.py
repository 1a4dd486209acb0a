import runpy
import shutil
from pathlib import Path

import pytest
from distributed import LocalCluster
from pandas.testing import assert_frame_equal

from ctxnorm import ablate
from ctxnorm.datasets import load_vowel
from tests.strategies.test_plugin_files import ablation, shifting

EXAMPLE = Path(__file__).parents[2] / "experiments" / "median_centering.py"
PLUGIN = f"{EXAMPLE}:MedianCentering"
SPEAKERS = {"target": "vowel", "context": "speaker", "ignore": ["sex", "split"], "classifier": "nn"}
SHIFT = """
import ctxnorm

class Shift(ctxnorm.ContextualTransformer):
    def __init__(
        self, context=None, *, by=0, bins=None, unseen="error", keep_context=False, passthrough=None
    ):
        super().__init__(
            context, bins=bins, unseen=unseen, keep_context=keep_context, passthrough=passthrough
        )
        self.by = by

    def transform_context(self, X, estimate):
        return X + self.by
"""


def held_out(strategy, **more):
    return ablate(load_vowel(), **SPEAKERS, holdout_contexts=True, strategy=strategy, **more)


@pytest.fixture(scope="module")
def local():
    return held_out(["normalize", PLUGIN])


def test_a_plugin_scores_as_the_same_transform_by_hand(local):
    vowel = load_vowel()
    features = vowel.filter(regex=r"f\d")
    vowel[features.columns] -= features.groupby(vowel["speaker"]).transform("median")
    by_hand = ablate(vowel, **SPEAKERS, holdout_contexts=True, strategy="weight").table
    ours = local.table.set_index("variant")
    assert ours.loc["median_centering", "correct"] == by_hand["correct"][0]
    assert "unlabelled test rows" in ours.loc["median_centering", "note"]
    assert "median_centering" in set(local.tests["variant"]) & set(local.verdicts["variant"])


@pytest.fixture(scope="module")
def without_files(tmp_path_factory):
    """A plug-in whose folder is gone, and what it predicted while that was there."""
    folder = tmp_path_factory.mktemp("code")
    result = ablation(shifting(folder))
    strategy = type(result.pipeline("shift")["shift"])
    shutil.rmtree(folder)
    return strategy, result.predictions


def test_worker_processes_need_no_plugin_file(local, without_files):
    strategy, expected = without_files
    assert_frame_equal(held_out(["normalize", PLUGIN], jobs=2).table, local.table)
    assert_frame_equal(ablation(strategy, jobs=2).predictions, expected)


# Dask's own clean-up leaves sockets and deprecations behind.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_a_dask_cluster_gives_the_same_tables_and_needs_no_plugin_file(local, without_files):
    strategy, expected = without_files
    settings = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **settings) as cluster:
        remote = held_out(["normalize", PLUGIN], scheduler=cluster.scheduler_address)
        with pytest.raises(ValueError, match="Variant 'normalize' failed on fold 1"):
            held_out("normalize", unseen="error", scheduler=cluster.scheduler_address)
        shifted = ablation(strategy, scheduler=cluster.scheduler_address)
    assert_frame_equal(remote.table, local.table)
    assert_frame_equal(remote.predictions, local.predictions)
    assert_frame_equal(shifted.predictions, expected)


def test_an_entry_point_goes_by_its_name_and_takes_arguments(tmp_path, monkeypatch):
    (tmp_path / "shifting.py").write_text(SHIFT)
    info = tmp_path / "shifting-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shifting\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ctxnorm.strategies]\nmove = shifting:Shift\n")
    monkeypatch.syspath_prepend(tmp_path)
    result = held_out(["normalize", "move(by=2)"])
    assert result.pipeline("normalize+move")["move"].by == 2
    assert "shift" in set(held_out(["none", "shifting:Shift"]).table["variant"])


@pytest.mark.parametrize(
    ("source", "suffix", "cause"),
    [
        (SHIFT, "", "Name the strategy's class too"),
        (SHIFT, ":Shft", "nearest names are 'Shift'"),
        (SHIFT, ":Shift(amount=1)", "arguments of the strategy"),
        ("class Shift: pass", ":Shift", "subclass of ContextualTransformer"),
        ("def broken(:", ":Shift", "cannot be loaded: SyntaxError"),
    ],
)
def test_a_plugin_that_cannot_load_says_why(tmp_path, source, suffix, cause):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(ValueError, match=cause):
        held_out(f"{tmp_path / 'mine.py'}{suffix}")


def test_the_worked_example_runs(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "nn, median_centering: " in capsys.readouterr().out
