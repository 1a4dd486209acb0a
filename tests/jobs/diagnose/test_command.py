"""The command on real tables, and the ablation that it suggests."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ctxnorm import diagnose

pytestmark = pytest.mark.usefixtures("without_figures")
DATASETS = Path(__file__).parents[3] / "datasets"


def bundled(name):
    return pd.read_csv(DATASETS / f"{name}.csv")


def run_next(command, finished):
    """Run the suggested command as printed, and return its accuracies by nearest neighbour."""
    assert finished.code == 0, finished.err
    program, *words = shlex.split(finished.out.split("Run next:\n")[1])
    assert program == "ctxnorm"
    ablated = command("", *words)
    assert ablated.code == 0, ablated.err
    return pd.read_csv("ablation/table.csv").query("classifier == 'nn'").set_index("variant")


def test_on_vowel_it_suggests_the_papers_experiment(command):
    finished = command("diagnose --target vowel", DATASETS / "vowel.csv")
    roles = dict(line.split()[:2] for line in finished.out.splitlines()[1:14])
    assert roles["speaker"] == roles["sex"] == "contextual"
    assert {roles[f"f{at}"] for at in range(1, 11)} == {"primary"}
    assert "'speaker': moves 10 of 10 primary features; no clear difference" in finished.out
    correct = run_next(command, finished)["correct"]
    assert correct[["none", "normalize+weight+expand"]].tolist() == [258, 305]


def test_suggestion_keeps_reading_flags_and_odd_names(command):
    random = np.random.default_rng(0)
    y, c = np.arange(200) % 2, random.random(100).repeat(2)
    x = y + 6 * c + 0.2 * random.normal(size=200)
    frame = pd.DataFrame({"x": x, "air °C; it's": c, "id": range(200), "y": y})
    frame.to_csv("my data.csv", index=False, sep="|", encoding="latin-1")
    finished = command("diagnose --target Y --sep | --encoding latin-1", "my data.csv")
    assert "row id" in finished.err
    assert run_next(command, finished).at["normalize", "accuracy"] > 0.8


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        (None, {"context": ["speaker"], "holdout_contexts": True, "expand": ["type"]}),
        ("sex", {"context": ["sex"], "group": ["speaker"]}),
    ],
)
def test_speakers_are_held_out_whole(context, expected):
    table = diagnose(bundled("peterson_barney"), target="vowel", context=context)
    assert table.attrs["ablate"] == {"target": "vowel", **expected}


def test_penguins_differ_in_class_mix_by_island_but_not_by_sex(command):
    line = "diagnose --target species --context island"
    island, sex = [
        line
        for line in command(line, DATASETS / "penguins.csv").out.splitlines()
        if line.startswith("Context")
    ]
    assert island.startswith("Context 'island'")
    assert "the class mix differs" in island
    assert sex == "Context 'sex': moves 4 of 5 primary features; no clear difference in class mix."


def test_without_a_context_no_command_is_offered(command):
    pd.DataFrame({"x": np.linspace(0, 1, 40), "y": [0] * 20 + [1] * 20}).to_csv(
        "a.csv", index=False
    )
    finished = command("diagnose a.csv --target y")
    assert finished.code == 0
    assert "No context to try was found" in finished.out
    assert "Run next" not in finished.out


def test_a_mistake_is_one_sentence(command):
    finished = command("diagnose --target vowl", DATASETS / "vowel.csv")
    assert (finished.code, finished.out) == (2, "")
    assert finished.err.count("\n") == 1
    assert "'vowel'" in finished.err
