import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

from ctxnorm import load_result
from ctxnorm.datasets import load_penguins, load_vowel

PENGUINS = "ablate penguins.csv --target species --context island --ignore sex --ignore year"


@pytest.fixture(scope="module")
def texts():
    tables = {"vowel.csv": load_vowel(), "penguins.csv": load_penguins()}
    return {name: table.to_csv(index=False) for name, table in tables.items()}


@pytest.fixture(autouse=True)
def _files(command, without_figures, texts):
    for name, text in texts.items():
        Path(name).write_bytes(text.encode())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_ablate_on_the_vowel_file_gives_the_papers_counts(command):
    line = "ablate vowel.csv --target Vowel --context speaker --expand sex --split split"
    line += " --group speaker --out out"
    code, out, err = command(line)
    assert (code, err) == (0, f"Saved {Path('out/report.html')}\n")
    assert out.startswith("A gain from speaker is possible but not shown")
    assert "unlabelled test rows" in out
    table = pd.read_csv("out/table.csv").query("classifier == 'nn'")
    assert table["correct"].tolist()[:8] == [258, 269, 253, 272, 268, 295, 274, 305]
    stored = json.loads(Path("out/run.json").read_text())["command"]
    assert shlex.split(stored) == ["ctxnorm", *line.split()]


def test_normalizing_penguins_by_island_hurts_and_report_redraws_it(command):
    code, out, err = command(f"{PENGUINS} --classifier nn --verbose --out out")
    assert code == 0
    assert "nn, normalize: Hurt - normalization hurts" in out
    assert "Warning: The class mix differs" in err
    scores = load_result("out").table.set_index("variant")["accuracy"]
    assert scores["control:global"] > 0.96
    assert scores["normalize"] < 0.8

    before = contents("out")
    Path("out/report.html").unlink()
    assert command("report out").out == out
    assert contents("out") == before


def test_any_scikit_learn_classifier_runs_with_its_arguments(command):
    name = "sklearn.dummy.DummyClassifier(strategy=constant, constant='Gentoo')"
    line = f"{PENGUINS} --folds 2 --strategy weight --scoring balanced_accuracy --out out"
    assert command(line, "--classifier", name).code == 0
    row = load_result("out").table.iloc[0]
    assert (row["classifier"], row["correct"]) == (name, 124)
    assert row["ci_low"] <= 1 / 3 == pytest.approx(row["balanced_accuracy"])


def test_normalize_keeps_the_other_columns_and_the_order(command):
    Path("in.csv").write_text("id,site,x\n007,b,10\n008,a,1\n009,b,30\n010,a,3\n")
    assert command("normalize in.csv --context SITE --ignore id --out out.csv").code == 0
    written = pd.read_csv("out.csv", dtype={"id": str})
    assert written.columns.tolist() == ["id", "site", "x"]
    assert written["id"].tolist() == ["007", "008", "009", "010"]
    assert written["x"].round(3).tolist() == [-0.707, -0.707, 0.707, 0.707]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ablate absent.csv --target a --context b", "absent.csv"),
        ("ablate vowel.csv --target vowl --context speaker", "nearest names are 'vowel'"),
        ("ablate vowel.csv --target vowel --context f1", "--bins"),
        ("ablate vowel.csv --target vowel --context f1 --bins many", "--bins takes"),
        ("ablate vowel.csv --target vowel --context sex --split speaker", "'train' or 0"),
        (f"{PENGUINS} --classifier jungle", "'nn', 'mlr'"),
        (f"{PENGUINS} --strategy normalise", "nearest names are 'normalize'"),
        (f"{PENGUINS} --scoring f9", "'balanced_accuracy'"),
        (f"{PENGUINS} --jobs 0", "jobs"),
        ("normalize vowel.csv --context speakr", "nearest names are 'speaker'"),
        ("reproduce iris", "no study 'iris'"),
    ],
)
def test_a_mistake_gets_one_sentence_and_writes_nothing(command, line, cause):
    code, out, err = command(f"{line} --out out.csv")
    assert (code, out) == (2, "")
    [sentence] = err.splitlines()
    assert cause in sentence
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("failure", "code", "message"),
    [
        ("ZeroDivisionError('oops')", 2, "failed on fold 1: ZeroDivisionError: oops"),
        ("KeyboardInterrupt", 130, ""),
    ],
)
def test_a_run_that_stops_leaves_earlier_results_alone(command, failure, code, message):
    Path("bad.py").write_text(
        "import ctxnorm\n"
        "class Bad(ctxnorm.ContextualTransformer):\n"
        "    def fit_reference(self, X, context, y):\n"
        f"        raise {failure}\n"
    )
    command(f"{PENGUINS} --folds 2 --classifier nn --strategy weight --out out")
    before = contents("out")
    finished = command(f"{PENGUINS} --classifier nn --strategy bad.py:Bad --out out")
    assert finished.code == code
    assert message in finished.err
    assert contents("out") == before


def test_a_normalization_that_reads_the_classes_warns_of_the_leak(command):
    Path("in.csv").write_text("site,x,y\na,1,0\na,2,1\na,4,0\nb,5,1\nb,7,0\nb,8,1\n")
    line = "normalize in.csv --context site --target y --out out.csv"
    assert "would leak" in command(f"{line} --method mixture").err
    assert "would leak" not in command(line).err
