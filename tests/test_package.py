import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import ctxnorm

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"core", "tables", "statistics", "kernels", "datasets", "strategies", "classifiers"}
    | {"engine", "auto", "model_file", "migrations", "report", "jobs", "knn", "testing"},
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


def test_imports_run_one_way():
    level = {name: height for height, names in enumerate(LAYERS) for name in names}
    upward = []
    for path in (ROOT / "ctxnorm").rglob("*.py"):
        own = path.relative_to(ROOT / "ctxnorm").parts[0].removesuffix(".py")
        module = ast.parse(path.read_text(encoding="utf-8"))
        # Only while it upgrades a pickle may compat reach the classes above it.
        for node in module.body if own == "compat" else ast.walk(module):
            is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("ctxnorm.")
            if is_ours and level[node.module.split(".")[1]] > level[own]:
                upward.append((path.name, node.module))
    assert upward == []
