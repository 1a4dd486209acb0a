"""`ctxnorm normalize` from file to file, as a whole process, beside Polars and pandas."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import Case, Contender

_ROWS_AT_ONCE = 200_000
_PROGRAMS = {
    "Polars": """
import sys, polars as pl
x = pl.exclude("site")
scores = ((x - x.mean()) / x.std()).over("site")
pl.read_csv(sys.argv[1]).with_columns(scores).write_csv(sys.argv[2])
""",
    "pandas": """
import sys, pandas as pd
table = pd.read_csv(sys.argv[1], index_col="site")
sites = table.groupby("site")
((table - sites.transform("mean")) / sites.transform("std")).to_csv(sys.argv[2])
""",
}


def cases(quick: bool) -> Iterator[Case]:
    rows, columns = (50_000, 2000) if quick else (1_000_000, 20_000)
    for shape, n_sites, peers in (
        ((rows, 20), 50, ["Polars"]),
        ((10 * rows, 20), 50, []),
        ((200, columns), 5, ["Polars", "pandas"]),
        ((200, columns // 10), 5, ["Polars", "pandas"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            name = f"{shape[0]:,} x {shape[1]:,}, {n_sites} contexts"
            contenders = partial(_contenders, Path(folder), shape, n_sites, peers)
            yield Case(name, contenders, _agreement, most_repeats=3)


def _contenders(
    folder: Path, shape: tuple[int, int], n_sites: int, peers: list[str]
) -> list[Contender]:
    source, random = folder / "in.csv", np.random.default_rng(0)
    with source.open("wb") as file:
        for start in range(0, shape[0], _ROWS_AT_ONCE):
            n_rows = min(_ROWS_AT_ONCE, shape[0] - start)
            sites = pl.Series("site", [f"s{at}" for at in random.integers(n_sites, size=n_rows)])
            table = pl.DataFrame(random.normal(size=(n_rows, shape[1]))).insert_column(0, sites)
            table.write_csv(file, include_header=not start)

    def run(arguments: list[str], out: Path, _: None) -> Path:
        subprocess.run([sys.executable, *arguments, out], check=True, capture_output=True)
        return out

    ours = ["-m", "ctxnorm", "normalize", str(source), "--context", "site", "--out"]
    commands = {"ctxnorm": ours} | {name: ["-c", _PROGRAMS[name], str(source)] for name in peers}
    return [
        # Without a peer, the case is there for its memory, and takes long. So does pandas.
        Contender(
            name,
            partial(run, arguments, folder / f"{name}.csv"),
            runs_once=not peers or name == "pandas",
            is_process=True,
        )
        for name, arguments in commands.items()
    ]


def _agreement(ours: Path, theirs: Path) -> float:
    first, second = (pd.read_csv(path, nrows=50).iloc[:, 1:].to_numpy() for path in (ours, theirs))
    return float(np.isclose(first, second).mean())
