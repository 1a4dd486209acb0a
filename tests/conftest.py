import sys
from typing import NamedTuple

import pytest

from ctxnorm.cli import main
from ctxnorm.cli.terminal import rare_collections


class Finished(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session", autouse=True)
def _rare_collections():
    """Collect garbage as rarely as the command does, which makes figures a tenth quicker."""
    with rare_collections():
        yield


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run a ctxnorm command line in a scratch folder. Further arguments are not split."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["ctxnorm", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def without_figures(monkeypatch):
    """Save any result with all but its figures, which take nearly all of a save's time."""
    monkeypatch.setattr("ctxnorm.report.result._drawn", lambda result, name: {})


@pytest.fixture
def empty_figure_files(monkeypatch):
    """Build each figure of a save, but leave its files empty: rendering is the slow part."""
    monkeypatch.setattr(
        "ctxnorm.report.style.figure_files",
        lambda name, figure: {f"{name}.png": b"", f"{name}.pdf": b""},
    )
