import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import ctxnorm
from ctxnorm.strategies.plugin_files import run_file

ROWS = np.arange(48)
TABLE = pd.DataFrame({"x": np.sin(ROWS) + ROWS % 2, "site": ROWS // 16, "y": ROWS % 2})
PLUGIN = """
import ctxnorm
from helpers import Offset

class Shift(ctxnorm.ContextualTransformer):
    def fit_reference(self, X, context, y):
        self.offset_ = Offset(X.mean())

    def transform_context(self, X, estimate):
        import lazy.factor

        assert isinstance(self.offset_, Offset)
        return (X - self.offset_.by) * lazy.factor.FACTOR

if __name__ == "__main__":
    raise SystemExit("This is no script.")
"""
HELPERS = """
from __future__ import annotations
from dataclasses import dataclass

@dataclass
class Offset:
    by: float
"""


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    return folder / next(iter(files))


def shifting(folder, factor=2):
    files = {"mine.py": PLUGIN, "helpers.py": HELPERS, "lazy/factor.py": f"FACTOR = {factor}"}
    return f"{write(folder, files)}:Shift"


def ablation(plugin, **settings):
    settings |= {"strategy": ["none", plugin], "classifier": "nn", "folds": 2}
    return ctxnorm.ablate(TABLE, target="y", context="site", **settings)


def in_new_process(code, folder):
    command = [sys.executable, "-c", f"import joblib, pickle; {code}"]
    environment = os.environ | {"PYTHONPATH": str(Path(ctxnorm.__file__).parents[1])}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_a_saved_pipeline_needs_no_files(tmp_path):
    saved = {}
    for library in (joblib, pickle):
        # Each has a plug-in of its own, so that loading one cannot serve the other.
        plugin = shifting(tmp_path / "code")
        saved[library] = ablation(plugin).pipeline("shift").fit(TABLE, TABLE["y"])
        with (tmp_path / library.__name__).open("wb") as file:
            library.dump((saved[library], TABLE), file)
    shutil.rmtree(tmp_path / "code")
    finished = in_new_process(
        "loaded = [each.load(open(each.__name__, 'rb')) for each in (joblib, pickle)]; "
        "print([pickle.loads(pickle.dumps(model)).predict(X).tolist() for model, X in loaded])",
        tmp_path,
    )
    expected = [pipeline.predict(TABLE).tolist() for pipeline in saved.values()]
    assert finished.stdout.strip() == str(expected), finished.stderr


def test_a_stored_copy_that_cannot_run_names_its_file(tmp_path):
    source = "from pathlib import Path\nPath(__file__).with_name('data').stat()\nclass A: ..."
    path = write(tmp_path, {"mine.py": source, "data": ""})
    joblib.dump(run_file(path).A(), tmp_path / "model")
    (tmp_path / "data").unlink()
    last = in_new_process("joblib.load('model')", tmp_path).stderr.splitlines()[-1]
    assert f"{path} cannot be run here: FileNotFoundError" in last


def test_a_plugin_can_send_its_own_functions_to_workers(tmp_path):
    files = {"mine.py": "from helpers import twice", "helpers.py": "def twice(x): return 2 * x"}
    twice = joblib.delayed(run_file(write(tmp_path, files)).twice)
    assert joblib.Parallel(2)(map(twice, [1, 2])) == [2, 4]


def test_folders_are_kept_apart_and_an_edit_takes_effect(tmp_path):
    def load(folder, value):
        lazy = "def value():\n    import helpers\n    return helpers.VALUE"
        return run_file(write(tmp_path / folder, {"mine.py": lazy, "helpers.py": f"VALUE={value}"}))

    path = list(sys.path)
    modules = [load("a", 1), load("b", 2), load("a", 3)]
    assert [module.value() for module in modules] == [1, 2, 3]
    assert sys.path == path
    assert not {"mine", "helpers"} & set(sys.modules)
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize("installed", [json, joblib, ctxnorm])
def test_a_file_may_have_the_name_of_a_module_that_it_uses(tmp_path, installed):
    name = installed.__name__
    assert run_file(write(tmp_path, {f"{name}.py": f"import {name} as used"})).used is installed
    assert sys.modules[name] is installed


@pytest.mark.parametrize(
    "files",
    [
        {"my (1).v2.py": "from a import VALUE", "a.py": "from b import *", "b.py": "VALUE = 1"},
        {"mine.py": "from . import a\nVALUE = a.VALUE", "a.py": "VALUE = 1"},
        {"mine.py": "from joblib import VALUE", "joblib.py": "VALUE = 1"},
        {"mine.py": "from mine import VALUE", "mine/__init__.py": "VALUE = 1"},
        {"mine.py": "ONE = 1\nfrom a import VALUE", "a.py": "from mine import ONE as VALUE"},
        {"mine.py": "from numpy import True_ as VALUE", "numpy/notes.py": ""},
        {"mine.py": "VALUE = 1\ndef never():\n    import broken", "broken.py": "def ("},
        {
            "mine.py": "import lib as all_of_it\nVALUE = all_of_it.VALUE",
            "lib/__init__.py": "from .deep.a import VALUE",
            "lib/deep/a.py": "from lib.b import VALUE",
            "lib/b.py": "VALUE = 1",
        },
    ],
)
def test_ways_to_import(tmp_path, files):
    assert run_file(write(tmp_path, files)).VALUE == 1
