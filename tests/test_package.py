import ast
import os
import subprocess
import sys
import zipfile
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pandas as pd
import pytest

import ctxnorm

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"core", "tables", "statistics", "kernels", "datasets"},
    {"strategies", "classifiers"},
    {"engine", "model_file", "testing"},
    {"auto"},
    {"report"},
    {"jobs", "knn"},
    {"cli"},
    {"__init__", "__main__"},
]
# Nearest neighbour alone: the cascade takes most of the study's time, and needs no other file.
REPRODUCE = """
import runpy, ctxnorm.jobs.reproduce.paper as paper
print(paper.__file__)
paper.VOWEL.arguments["classifier"] = "nn"
runpy.run_module("ctxnorm", run_name="__main__")
"""


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def test_the_wheel_holds_one_package_that_reproduces_vowel_anywhere(wheel, tmp_path):
    top_level = {name.split("/")[0] for name in wheel.namelist()}
    assert {name for name in top_level if not name.endswith(".dist-info")} == {"ctxnorm"}
    assert "ctxnorm/py.typed" in wheel.namelist()

    wheel.extractall(tmp_path / "site")
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    printed = python("-c", REPRODUCE, "reproduce", "vowel", "--out=out", "--jobs=1", **elsewhere)
    assert printed.startswith(str(tmp_path))
    assert "305/462" in printed
    table = pd.read_csv(tmp_path / "out/vowel/table.csv").query("classifier == 'nn'")
    assert table["correct"].tolist()[:8] == [258, 269, 253, 272, 268, 295, 274, 305]
    assert (tmp_path / "out/vowel/paper.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_starts_without_the_heavy_libraries():
    loaded = python("-c", "import sys, ctxnorm.cli; print(*sys.modules)").split()
    assert not {"numpy", "pandas", "sklearn", "matplotlib", "numba"} & set(loaded)


def test_every_public_name_loads():
    assert [name for name in ctxnorm.__all__ if not hasattr(ctxnorm, name)] == []


@pytest.fixture(scope="module")
def sources():
    """By module below ``ctxnorm``: its syntax tree."""
    paths = {path.relative_to(ROOT / "ctxnorm"): path for path in ROOT.glob("ctxnorm/**/*.py")}
    return {
        ".".join(short.with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_bytes()
        )
        for short, path in paths.items()
    }


@pytest.fixture(scope="module")
def imports(sources):
    """Each pair of a module and one that it imports, also inside a function."""
    pairs = set()
    for module, tree in sources.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("ctxnorm."):
                home = node.module.removeprefix("ctxnorm.")
                inner = [f"{home}.{alias.name}" for alias in node.names]
                pairs |= {(module, name if name in sources else home) for name in inner}
    return sorted(pairs)


def test_imports_run_one_way(imports):
    level = {name: height for height, names in enumerate(LAYERS) for name in names}
    # A migration is called where something is loaded, and builds today's classes.
    tops = {pair: [name.partition(".")[0] for name in pair] for pair in imports}
    layered = {pair: names for pair, names in tops.items() if "migrations" not in names}
    assert [pair for pair, (own, other) in layered.items() if level[other] > level[own]] == []


def test_no_files_import_each_other_in_a_circle(sources, imports):
    order = TopologicalSorter()
    for pair in imports:
        order.add(*pair)
    assert set(order.static_order()) <= set(sources)


def test_a_job_does_not_import_another(imports):
    parts = [[name.split(".") for name in pair] for pair in imports]
    between = {
        (own[1], other[1])
        for own, other in parts
        if own[0] == other[0] == "jobs" and own[1] not in (other[1], "results")
    }
    assert between == {("reproduce", "ablate")}


def test_a_name_stands_for_one_class(sources):
    names = Counter(
        node.name
        for module, tree in sources.items()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not module.startswith("migrations")
    )
    assert [name for name, count in names.items() if count > 1] == []
