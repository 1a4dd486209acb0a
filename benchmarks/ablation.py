"""The default `ctxnorm ablate` as a whole process, beside a release and a grid in scikit-learn."""

import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import grid
from benchmarks.harness import Case, Contender

RELEASE = "fe3fcc5"
_ROOT = Path(__file__).resolve().parents[1]
_MOST_QUERIES = 500
Predictions = dict[tuple[str, str], np.ndarray]


class Shape(NamedTuple):
    rows: int
    columns: int
    contexts: int = 5
    has_peers: bool = False

    def __str__(self) -> str:
        return f"{self.rows:,} x {self.columns:,}, {self.contexts} contexts"

    @property
    def is_small(self) -> bool:
        """Such a run is short, and so needs repeating."""
        return self.has_peers and self.rows * self.columns < 10_000


_SMALL = Shape(300, 8, has_peers=True)
# Each shape without peers is a tenth, or ten times, of another.
_SHAPES = [
    *(_SMALL, Shape(3000, 8), Shape(300, 80)),
    *(Shape(10_000, 20, 100), Shape(100_000, 20, 100, has_peers=True), Shape(10_000, 200, 100)),
    *(Shape(200, 2000), Shape(200, 20_000, has_peers=True), Shape(200, 200_000)),
    Shape(2000, 2000),
]
_QUICK_SHAPES = [_SMALL, Shape(300, 80)]
# Half of it is large enough to fill the caches of compiled code.
_WARM_UP = Shape(22_000, 100)


def cases(quick: bool) -> Iterator[Case]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        trees = {"ctxnorm": _ROOT} | _released(folder)
        for tree in trees.values():
            _warm_up(tree, folder, _SMALL if quick else _WARM_UP)
        until_answer = partial(_contenders, folder, _SMALL, trees, until_answer=True)
        yield Case(f"{_SMALL}, until the answer", until_answer, lambda *_: 1.0, most_repeats=3)
        for shape in _QUICK_SHAPES if quick else _SHAPES:
            facts = {"rows": shape.rows, "columns": shape.columns}
            contenders = partial(_contenders, folder, shape, trees)
            yield Case(str(shape), contenders, _agreement, facts, most_repeats=3)


def _released(folder: Path) -> dict[str, Path]:
    archive = folder / "release.zip"
    try:
        command = ["git", "archive", "--output", str(archive), RELEASE]
        subprocess.run(command, cwd=_ROOT, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        print(f"Release {RELEASE} is left out: it needs git, and a clone with its history.")
        return {}
    with zipfile.ZipFile(archive) as file:
        file.extractall(folder / RELEASE)
    return {f"release {RELEASE}": folder / RELEASE}


def _warm_up(tree: Path, folder: Path, shape: Shape) -> None:
    _write_table(folder, shape)
    _ablate(tree, folder, flags=("--folds", "2"))


def _write_table(folder: Path, shape: Shape) -> None:
    random, width = np.random.default_rng(0), shape.columns
    site, y = (random.integers(count, size=shape.rows) for count in (shape.contexts, 3))
    values = random.normal(size=(shape.rows, width))
    values += random.normal(0, 0.5 * min(20 / width, 1) ** 0.25, (3, width))[y]
    values += random.normal(size=(shape.contexts, width))[site]
    table = pl.DataFrame(values, [f"x{at}" for at in range(width)], orient="row")
    table.with_columns(site=site, y=y).write_csv(folder / "table.csv")


def _contenders(
    folder: Path, shape: Shape, trees: dict[str, Path], *, until_answer: bool = False
) -> list[Contender]:
    _write_table(folder, shape)
    contenders = [
        Contender(
            name,
            lambda _, tree=tree: _ablate(tree, folder, until_answer=until_answer),
            runs_once=not shape.is_small,
            is_process=True,
        )
        for name, tree in trees.items()
    ]
    if until_answer or not shape.has_peers:
        return contenders[: None if until_answer else 1]
    n_queries = min(shape.rows // grid.FOLDS, _MOST_QUERIES)
    peer = Contender(
        "pandas and scikit-learn",
        partial(grid.predict, n_queries),
        partial(grid.fit_all, folder / "table.csv"),
        share=n_queries / shape.rows,
        least_agreement=0.99,
        runs_once=True,
    )
    return [*contenders, peer]


def _ablate(
    tree: Path, folder: Path, *, until_answer: bool = False, flags: tuple[str, ...] = ()
) -> Path:
    out = folder / ("ours" if tree == _ROOT else "theirs")
    command = [sys.executable, "-m", "ctxnorm", "ablate", "table.csv", "--out", str(out), *flags]
    # An installed package has its bytecode.
    settings = os.environ | {"PYTHONPATH": str(tree), "PYTHONDONTWRITEBYTECODE": ""}
    with subprocess.Popen(
        [*command, "--target", "y", "--context", "site"],
        cwd=folder,
        env=settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        if until_answer and process.stdout.readline():
            process.kill()
            return out
        errors = process.communicate()[1]
    if process.returncode:
        raise SystemExit(f"ctxnorm ablate failed in {tree}:\n{errors.decode()}")
    return out


def _agreement(ours: Path, theirs: Path | Predictions) -> float:
    """The least over the variants: on all folds for a result folder, else on the rows given."""
    if theirs == ours:
        return 1.0
    own = _predictions(ours)
    if isinstance(theirs, Path):
        theirs = _predictions(theirs)
    else:
        # The shuffles differ, and so does a regression's choice among exact fits to few rows.
        is_wide = len(pd.read_csv(ours / "weights.csv")["feature"].unique()) > len(
            own["nn", "none"]
        )
        theirs = {
            key: predicted
            for key, predicted in theirs.items()
            if key[1] != "control:shuffled" and not (is_wide and key[0] == "mlr")
        }
    return min(float(np.mean(own[key][: len(each)] == each)) for key, each in theirs.items())


def _predictions(folder: Path) -> Predictions:
    keys = ["classifier", "variant"]
    table = pd.read_csv(folder / "predictions.csv.gz", usecols=[*keys, "predicted"])
    return {key: own.to_numpy() for key, own in table.groupby(keys)["predicted"]}
